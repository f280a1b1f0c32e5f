"""JSON Lines and Parquet, whose rows get a target."""

import io
import json
from collections.abc import Iterable, Mapping
from typing import Any

from seqrl.data.catalogues.tables.rows import Table, note_of
from seqrl.data.catalogues.text_file import TextFile
from seqrl.data.catalogues.unit import Filling
from seqrl.data.readers.file_format import CORPUS_ROLES, NOTE_COLUMN, plain
from seqrl.data.readers.lines import opened
from seqrl.data.readers.tables import RecordReader, records_of
from seqrl.errors import require


class _Records(Table):
    def _read(self) -> None:
        reader = RecordReader(self.format.only(*CORPUS_ROLES))
        self._rows: list[tuple[int, Mapping[str, Any]]] = []  # each unit's number, and its row
        for number, record in records_of(self.path, str(self.path), self.format.encoding):
            where = f"{self.path}:{number}"
            is_flat = not isinstance(record.get("translation"), dict)
            require(is_flat, f"{where}: a translation field cannot be filled in. Name a text file as the output.")
            if self._add_row(reader(record, where), number):
                self._rows.append((number, record))

    def _target_among(self, names: Iterable[str]) -> str:
        wanted = self.format.column("target")
        return next((name for name in names if plain(name) == plain(wanted)), wanted)


class JsonLines(_Records):
    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        file = TextFile(self.path, self.format)
        end = "\n" if "\n" in file.text else file.newline
        lines = file.text.split(end)
        for place, filling in fillings.items():
            number, record = self._rows[place]
            name = self._target_among(record)
            new = {**record, name: [filling.text] if isinstance(record.get(name), list) else filling.text}
            new |= {NOTE_COLUMN: note_of(filling)}
            line = json.dumps(new, ensure_ascii=False)
            lines[number - 1] = (line if file.can_hold(line) else json.dumps(new)) + "\r" * lines[number - 1].endswith(
                "\r"
            )
        return file.encode(end.join(lines))


class Parquet(_Records):
    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        import pyarrow
        from pyarrow import parquet

        with opened(self.path) as file:
            table = parquet.ParquetFile(file).read()
        texts = {self._rows[place][0] - 1: one.text for place, one in fillings.items()}
        notes = {self._rows[place][0] - 1: note_of(filling) for place, filling in fillings.items()}
        for name, cells in ((self._target_among(table.column_names), texts), (NOTE_COLUMN, notes)):
            if not cells:
                continue
            is_new = name not in table.column_names
            values = [None] * len(table) if is_new else table[name].to_pylist()
            is_list = any(isinstance(value, list) for value in values)
            column = [([cells[n]] if is_list else cells[n]) if n in cells else old for n, old in enumerate(values)]
            place = len(table.columns) if is_new else table.column_names.index(name)
            table = (table.add_column if is_new else table.set_column)(place, name, pyarrow.array(column))
        parquet.write_table(table, written := io.BytesIO())
        return written.getvalue()
