"""Tables, whose rows are units: CSV and TSV, with only the new cells changed, JSON Lines and Parquet."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.data.catalogues.text_file import Edit, TextFile, spliced
from seqrl.data.catalogues.unit import Catalogue, Filling, State, Unit
from seqrl.data.readers.delimited import Layout, read_delimited
from seqrl.data.readers.file_format import CORPUS_ROLES, DRAFT, NOTE_COLUMN, Fields, plain, suffix_of
from seqrl.data.readers.lines import opened
from seqrl.data.readers.tables import RecordReader, records_of, to_example
from seqrl.errors import require
from seqrl.records import Example

FORMULA = re.compile(r"(?![-+]?[\d.,]+\Z)\s*[-=+@]")  # as a spreadsheet sees it; a number is none


class Table(Catalogue):
    def _add_row(self, fields: Fields, line: object) -> bool:
        """Whether the row has a source, and so is a unit."""
        example = to_example(fields, len(self.units), f"{self.path}:{line}")
        if example.source:
            target, *others = example.references or [""]
            key = self._unique(example.source)
            is_draft = is_noted(example) or target in self.drafts
            state: State = ("unreviewed" if is_draft else "finished") if target else "open"
            self.units.append(Unit(replace(example, references=others), (key,), target, state))
        return bool(example.source)


def is_noted(row: Example) -> bool:
    note = str(row.extra.get(NOTE_COLUMN) or "").strip()
    return bool(row.references) and (note == DRAFT if IS_OLD_RUN.get() else bool(note))


def note_of(filling: Filling) -> str:
    return "; ".join(filling.notes) or DRAFT


def place_of(names: list[str], name: str) -> int:
    """That of a column, which is added to `names` if they lack it."""
    names += [] if name in names else [name]
    return names.index(name)


class Delimited(Table):
    def _read(self) -> None:
        self._file, layouts = TextFile(self.path, self.format), list[Layout]()
        format = replace(self.format.only(*CORPUS_ROLES), encoding=self._file.encoding)
        reader, self._lines, self._all_lines = RecordReader(format), [], []  # of the units, and of any row
        for line, fields in read_delimited(self.path, format, ["source"], layouts.append):
            self._all_lines.append(line)
            if self._add_row(reader.rename(fields), line):
                self._lines.append(line)
        for unit in self.units:
            if unit.target.startswith("'") and FORMULA.match(unit.target, 1):
                unit.target = unit.target[1:]
        [self._layout] = layouts
        self.marks_drafts = bool(self._layout.header_line)
        text, separator = self._file.text, re.escape(self._layout.separator[0])
        self._gap = re.compile(separator + " *" * (len(self._layout.separator) > 1))
        self._end = "\n" if "\n" in text.strip() or "\r" not in text.strip() else "\r"
        bare = rf"(?:(?!\r*(?:{self._end}|\Z))[^{separator}])*+"
        self._cell = re.compile(rf'"(?:[^"]++|"")*+"|{bare}' if self._layout.quoted else bare)
        # A table that has no marks around cells yet can get some, unless it is a plain TSV.
        has_marks = re.search(rf'(?:^|\r|{self._gap.pattern})"', text, re.MULTILINE) is not None
        is_csv = suffix_of(self.path) == ".csv" or self._layout.separator != "\t"
        self._may_quote = self._layout.quoted or (format.quoted is None and not has_marks and is_csv)

    @cached_property
    def _starts(self) -> list[int]:
        """By line number."""
        return [0, 0, *(end.end() for end in re.finditer(self._end, self._file.text))]

    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        layout = self._layout
        names, wanted = list(layout.names), self.format.column("target")
        column = place_of(names, plain(wanted))
        rows = {self._lines[place]: {column: self._safe(new.text, new.notes)} for place, new in fillings.items()}
        for place, filling in fillings.items() if self.marks_drafts else ():
            rows[self._lines[place]][place_of(names, NOTE_COLUMN)] = self._safe(note_of(filling), [])
        if rows and layout.header_line:
            added = range(len(layout.names), len(names))
            rows[layout.header_line] = {place: wanted if place == column else names[place] for place in added}
        if rows and len(names) > len(layout.names):  # every row must be as wide as the header
            for line in self._all_lines:
                rows.setdefault(line, {}).setdefault(len(names) - 1, "")
        edits = [edit for line, cells in rows.items() for edit in self._edits(line, cells)]
        return self._file.encode(spliced(self._file.text, edits))

    def _appended(self, places: Sequence[int], output: Self) -> bytes | None:
        """Rows pair up by their sources. So one whose source has changed, or that shares it, could end up twice."""
        ours, theirs, known = self._layout, output._layout, {unit.example.source for unit in output.units}
        is_alike = ours.separator == theirs.separator and ours.names == theirs.names[: len(ours.names)]
        is_grown = len(output.units) + len(places) == len(self.units)
        if not (is_alike and is_grown) or any(self.units[place].example.source in known for place in places):
            return None
        lines = [output._file.text.rstrip("\r\n")]
        for spans in (self._spans(self._lines[place]) for place in places):
            lines.append(
                self._file.text[spans[0][0] : spans[-1][1]] + ours.separator * (len(theirs.names) - len(spans))
            )
        return output._file.encode("".join(line + output._file.newline for line in lines))

    def _safe(self, text: str, notes: list[str]) -> str:
        if FORMULA.match(text):
            text = f"'{text}"
            notes.append("an apostrophe keeps a spreadsheet from reading the translation as a formula")
        breaking = re.compile(rf"[\r\n{re.escape(self._layout.separator[0])}]")
        if not self._may_quote and breaking.search(text):
            text = breaking.sub(" ", text)
            notes.append("a separator or line break is written as a space because the table does not quote its cells")
        return text

    def _spans(self, line: int) -> list[tuple[int, int]]:
        """Those of the cells of the row that starts there."""
        text, start, spans = self._file.text, self._starts[line], []
        while cell := self._cell.match(text, start):
            spans.append(cell.span())
            if not (gap := self._gap.match(text, cell.end())):
                break
            start = gap.end()
        return spans

    def _edits(self, line: int, cells: Mapping[int, str]) -> Iterator[Edit]:
        text, separator, spans = self._file.text, self._layout.separator, self._spans(line)
        quotes_all = self._layout.quoted and all(text[start] == '"' for start, end in spans if start < end)

        def written(cell: str) -> str:
            is_special = any(mark in cell for mark in (separator[0], '"', "\r", "\n")) or cell.startswith(" ")
            return '"' + cell.replace('"', '""') + '"' if self._may_quote and (quotes_all or is_special) else cell

        yield from ((*spans[place], written(cell)) for place, cell in cells.items() if place < len(spans) and cell)
        added = range(len(spans), max(cells, default=0) + 1)
        yield spans[-1][1], spans[-1][1], "".join(separator + written(cells.get(place, "")) for place in added)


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
            line = json.dumps(new, ensure_ascii=not file.can_hold(json.dumps(new, ensure_ascii=False)))
            lines[number - 1] = line + "\r" * lines[number - 1].endswith("\r")
        return file.encode(end.join(lines))


class Parquet(_Records):
    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        import pyarrow
        from pyarrow import parquet

        with opened(self.path) as file:
            table = parquet.ParquetFile(file).read()
        texts = {self._rows[place][0] - 1: filling.text for place, filling in fillings.items()}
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
