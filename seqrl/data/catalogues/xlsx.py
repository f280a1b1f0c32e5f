"""XLSX workbooks. New cells go into the sheets' XML, since a library that saves a workbook loses parts of it.

openpyxl is imported where it is used, or every command would wait for it and for NumPy.
"""

import io
import logging
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.data.catalogues.tables import Table, note_of, place_of
from seqrl.data.catalogues.text_file import Edit
from seqrl.data.catalogues.unit import Filling
from seqrl.data.catalogues.xml_tree import Element, Tree, escaped, new_element
from seqrl.data.readers.delimited import HEADER_WITHIN, WITHOUT_HEADER
from seqrl.data.readers.file_format import CORPUS_ROLES, NOTE_COLUMN, Fields, FileFormat, plain
from seqrl.data.readers.lines import opened
from seqrl.data.readers.tables import RecordReader
from seqrl.errors import InputError, require

log = logging.getLogger(__name__)


Rows = list[tuple[int, list[str]]]  # those that have text, with their numbers
# Excel writes a character that XML lacks as _x000B_, and so must hide text that looks like that.
SPECIAL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]|_(?=x[0-9A-Fa-f]{4}_)")


@dataclass
class Sheet:
    title: str
    part: str  # its file in the archive
    header_row: int  # 0 without a header
    names: list[str]  # one for each column that any row uses
    rows: Rows

    def fields(self, cells: list[str]) -> Fields:
        padded = [*cells, *[""] * (len(self.names) - len(cells))]
        return [(name, cell) for name, cell in zip(self.names, padded, strict=True) if name]


def read_workbook(path: Path, format: FileFormat, required: Collection[str]) -> tuple[bytes, list[Sheet]]:
    """The file's bytes, and the visible sheets that have the required columns."""
    with opened(path) as file:
        data = file.read()
    sheets, others = [], []
    for title, part, is_visible, rows in _contents(data, path):
        if is_visible and (sheet := _table(title, part, rows, format, required)):
            sheets.append(sheet)
        elif rows:
            others.append((title, rows[0]))
    if not sheets:
        require(bool(others), f"{path} is empty.")
        (title, (number, cells)), role = others[0], next(iter(required))
        raise InputError(
            f"{path}:{title}!{number}: no {format.column(role)!r} column on a visible sheet; found {cells!r:.150}. "
            f"Name it in columns.{role}. {WITHOUT_HEADER}"
        )
    if others:
        titles = ", ".join(title for title, _ in others)
        log.warning("%s: sheets that are hidden or lack the columns are not read: %s.", path, titles)
    return data, sheets


def first_rows(path: Path) -> list[list[str]]:
    """Those of each visible sheet among which a header is looked for."""
    with opened(path) as file:
        sheets = _contents(file.read(), path)
    return [cells for _, _, is_visible, rows in sheets if is_visible for _, cells in rows[:HEADER_WITHIN]]


def _contents(data: bytes, path: Path) -> list[tuple[str, str, bool, Rows]]:
    from openpyxl import load_workbook

    contents, where = [], str(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of what it would lose in saving, which it never does here
            sheets: list[Any] = load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs state them wrongly
                rows: Rows = []
                where = f"{path}:{sheet.title}!1"
                for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
                    cells, where = list(map(_text, values)), f"{path}:{sheet.title}!{number + 1}"
                    while cells and not cells[-1]:
                        cells.pop()
                    rows += [(number, cells)] if "".join(cells).strip() else []
                contents.append((sheet.title, sheet._worksheet_path, sheet.sheet_state == "visible", rows))
    except Exception as error:  # what a damaged file raises depends on where the damage is
        raise InputError(f"{where}: this is no valid XLSX workbook, or it has a password ({error!s:.100}).") from None
    return contents


def _text(value: object) -> str:
    """A formula's error, such as #N/A, is no text."""
    from openpyxl.cell.cell import ERROR_CODES
    from openpyxl.utils.escape import unescape

    return "" if value is None or (value in ERROR_CODES and not IS_OLD_RUN.get()) else unescape(str(value))


def _table(title: str, part: str, rows: Rows, format: FileFormat, required: Collection[str]) -> Sheet | None:
    width = max((len(cells) for _, cells in rows), default=0)
    if format.is_numbered:
        names = [str(place + 1) for place in range(max(width, *map(int, (format.columns or {}).values())))]
        return Sheet(title, part, 0, names, rows) if width >= int(format.column("source")) else None
    wanted = {plain(format.column(role)) for role in required}
    heads = [(place, list(map(plain, cells))) for place, (_, cells) in enumerate(rows[:HEADER_WITHIN])]
    if not (heads := [(place, names) for place, names in heads if wanted <= set(names)]):
        return None
    place, names = max(heads, key=lambda head: plain(format.column("target")) in head[1])
    return Sheet(title, part, rows[place][0], [*names, *[""] * (width - len(names))], rows[place + 1 :])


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
                if by_row := {number: fillings[place] for place, number in rows.items() if place in fillings}:
                    tree = Tree(f"{self.path}:{member.filename}").parse(data)
                    data = tree.edited(self._edits(tree, sheets[member.filename], by_row))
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
            last = _letters(max(len(names) - 1, _place(end[1])))
            yield tree.setting(size, {"ref": f"A1:{last}{max(number, int(end[2]))}"})


def _letters(place: int) -> str:
    from openpyxl.utils import get_column_letter

    return get_column_letter(place + 1)


def _place(letters: str) -> int:
    from openpyxl.utils import column_index_from_string

    return column_index_from_string(letters) - 1


def _cells(row: Element) -> dict[int, Element]:
    cells, place = {}, -1
    for cell in row.children("c"):
        place = _place(cell.get("r").rstrip("0123456789")) if cell.get("r") else place + 1
        cells[place] = cell
    return cells


def _row_edits(tree: Tree, row: Element, number: int, texts: Mapping[int, str]) -> Iterator[Edit]:
    cells = _cells(row)
    if row.get("spans"):
        yield tree.setting(row, {"spans": None})
    for place, text in sorted(texts.items()):
        text = escaped(SPECIAL.sub(lambda sign: f"_x{ord(sign[0]):04X}_", text))
        # An inline string is text, even if it starts with =.
        content = new_element(f"{row.prefix}is", new_element(f"{row.prefix}t", text, {"xml:space": "preserve"}))
        attributes = {"r": f"{_letters(place)}{number}", "t": "inlineStr"}
        if (old := cells.get(place)) is None:
            later = (cell.start for other, cell in cells.items() if other > place)
            at = next(later, max(cell.end for cell in cells.values()))
            yield at, at, new_element(f"{row.prefix}c", content, attributes)
        elif not old.child("f"):
            yield tree.filling(old, content, attributes)
