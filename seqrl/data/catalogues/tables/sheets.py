"""The tables on the sheets of an XLSX workbook."""

import io
import logging
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.cell.cell import ERROR_CODES
from openpyxl.utils.escape import unescape

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.data.readers.delimited import HEADER_WITHIN, WITHOUT_HEADER
from seqrl.data.readers.file_format import Fields, FileFormat, plain
from seqrl.data.readers.lines import opened
from seqrl.errors import InputError, require

log = logging.getLogger(__name__)

Rows = list[tuple[int, list[str]]]  # those that have text, with their numbers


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
    found, where = [], str(path)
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
                found.append((sheet.title, sheet._worksheet_path, sheet.sheet_state == "visible", rows))
    except Exception as error:  # what a damaged file raises depends on where the damage is
        raise InputError(f"{where}: this is no valid XLSX workbook, or it has a password ({error!s:.100}).") from None
    return found


def _text(value: object) -> str:
    """A formula's error, such as #N/A, is no text."""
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
