"""XLSX workbooks. New cells go into the sheets' XML, since a library that saves a workbook loses parts of it."""

import io
import re
from collections.abc import Iterator, Mapping
from zipfile import ZipFile

from openpyxl.utils import column_index_from_string, get_column_letter

from seqrl.data.catalogues.markup.tree import Edit, Element, Tree, escaped, new_element
from seqrl.data.catalogues.tables.rows import Table, note_of, place_of
from seqrl.data.catalogues.tables.sheets import Sheet, read_workbook
from seqrl.data.catalogues.unit import Filling
from seqrl.data.readers.file_format import CORPUS_ROLES, NOTE_COLUMN, plain
from seqrl.data.readers.tables import RecordReader

# Excel writes a character that XML lacks as _x000B_, and so must hide text that looks like that.
SPECIAL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]|_(?=x[0-9A-Fa-f]{4}_)")


class Xlsx(Table):
    def _read(self) -> None:
        format = self.format.only(*CORPUS_ROLES)
        self._data, self._sheets = read_workbook(self.path, format, ["source"])
        self.marks_drafts, reader = not format.is_numbered, RecordReader(format)
        self._rows: dict[str, dict[int, int]] = {sheet.part: {} for sheet in self._sheets}  # by the unit's place
        for sheet in self._sheets:
            for number, cells in sheet.rows:
                if self._add_row(reader.rename(sheet.fields(cells)), f"{sheet.title}!{number}"):
                    self._rows[sheet.part][len(self.units) - 1] = number

    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        sheets, written = {sheet.part: sheet for sheet in self._sheets}, io.BytesIO()
        with ZipFile(io.BytesIO(self._data)) as old, ZipFile(written, "w") as new:
            for member in old.infolist():
                data, rows = old.read(member), self._rows.get(member.filename, {})
                if own := {number: fillings[place] for place, number in rows.items() if place in fillings}:
                    tree = Tree(data, f"{self.path}:{member.filename}")
                    data = tree.edited(self._edits(tree, sheets[member.filename], own))
                new.writestr(member, data)
        return written.getvalue()

    def _edits(self, tree: Tree, sheet: Sheet, fillings: Mapping[int, Filling]) -> Iterator[Edit]:
        names, wanted = list(sheet.names), self.format.column("target")
        column = place_of(names, plain(wanted))
        notes = place_of(names, NOTE_COLUMN) if self.marks_drafts else None
        header = {place: wanted if place == column else names[place] for place in range(len(sheet.names), len(names))}
        number = 0
        for row in tree.root.descendants("row"):
            number = int(float(row.get("r") or number + 1))
            if number == sheet.header_row and header:
                yield from _row_edits(tree, row, number, header)
            elif filling := fillings.get(number):
                if (cell := _cells(row).get(column)) and cell.child("f"):
                    filling.notes, filling.is_written = ["its target is a formula, which stays: clear that cell"], False
                    continue
                note = {} if notes is None else {notes: note_of(filling)}
                yield from _row_edits(tree, row, number, {column: filling.text} | note)
        # Readers trust the stated size.
        if (size := tree.root.child("dimension")) and (end := re.search(r"([A-Z]+)(\d+)$", size.get("ref"))):
            last = get_column_letter(max(len(names), column_index_from_string(end[1])))
            yield tree.setting(size, {"ref": f"A1:{last}{max(number, int(end[2]))}"})


def _cells(row: Element) -> dict[int, Element]:
    cells, place = {}, -1
    for cell in row.children("c"):
        place = column_index_from_string(cell.get("r").rstrip("0123456789")) - 1 if cell.get("r") else place + 1
        cells[place] = cell
    return cells


def _row_edits(tree: Tree, row: Element, number: int, texts: Mapping[int, str]) -> Iterator[Edit]:
    cells = _cells(row)
    if row.get("spans"):
        yield tree.setting(row, {"spans": None})
    for place, text in sorted(texts.items()):
        text = escaped(SPECIAL.sub(lambda found: f"_x{ord(found[0]):04X}_", text))
        # An inline string is text, even if it starts with =.
        content = new_element(f"{row.prefix}is", new_element(f"{row.prefix}t", text, {"xml:space": "preserve"}))
        attributes = {"r": f"{get_column_letter(place + 1)}{number}", "t": "inlineStr"}
        if (old := cells.get(place)) is None:
            at = next(
                (cell.start for other, cell in cells.items() if other > place), max(c.end for c in cells.values())
            )
            yield at, at, new_element(f"{row.prefix}c", content, attributes)
        elif not old.child("f"):
            yield tree.filling(old, content, attributes)
