"""TSV and CSV files as people save them."""

import csv
import logging
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from pathlib import Path

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.data.readers.file_format import SEPARATORS, Fields, FileFormat, plain, suffix_of
from seqrl.data.readers.lines import LONGEST_LINE, read_lines, stream_lines
from seqrl.errors import InputError, require

log = logging.getLogger(__name__)

HEADER_WITHIN = 50  # lines
WITHOUT_HEADER = "If the table has no header, give its number there, as in columns '{source: 1, target: 2}'."
QUOTING_SHOWN_BY = 1000  # lines, from the first one with a cell that starts with a quotation mark
QUOTED_WITH_ESCAPES = re.compile(r'"[^"]*(""[^"]*)+"')
WRAPPED = re.compile(r'"[^"]*"')
NAME = re.compile(r"[^\W\d][\w-]*")

Line = tuple[int, str]
Row = tuple[int, list[str]]  # the line that it starts on, and its cells


@dataclass(frozen=True)
class Layout:
    header_line: int  # 0 without a header
    separator: str
    names: list[str]
    width: int  # the cells that each row needs; the first may have ended in separators
    quoted: bool = False

    @classmethod
    def of(cls, number: int, header: str, separator: str) -> "Layout":
        names = list(map(plain, _cells(header, separator)))
        return cls(number, separator, names, _width(names))

    def fits(self, cells: Sequence[str]) -> bool:
        return len(cells) >= self.width and not "".join(cells[len(self.names) :]).strip()


def read_delimited(
    path: Path, format: FileFormat, required: Collection[str], on_layout: Callable[[Layout], object] = id
) -> Iterator[tuple[int, Fields]]:
    """Each row's line and cells. Names are lower-cased, and unnamed columns (pandas' index) are skipped.

    `on_layout` is told how the table is laid out, before the first row.
    """
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    with ExitStack() as streams:  # or an error's traceback would keep them open

        def lines(after: int) -> Iterator[Line]:
            stream = streams.enter_context(closing(stream_lines(path, format.encoding)))
            return islice(enumerate(stream, start=1), after, None)

        head = list(islice((line for line in lines(0) if line[1].strip()), HEADER_WITHIN))
        require(bool(head), f"{path} is empty.")
        layout = _with_header(path, head, format, required) or _without_header(path, head, format, required)
        from_header = max(layout.header_line - 1, 0)
        quoted = _is_quoted(path, lines(from_header), layout) if format.quoted is None else format.quoted
        on_layout(replace(layout, quoted=quoted))
        for number, cells in (_unquote if quoted else _split)(lines(layout.header_line), layout.separator, path):
            if len(cells) != layout.width:
                _check_width(cells, layout, f"{path}:{number}")
            yield number, [field for field in zip(layout.names, cells, strict=False) if field[0]]


def possible_headers(path: Path, encoding: str) -> list[list[str]]:
    """The first lines, split at any separator."""
    lines = [line for line in read_lines(path, encoding) if line.strip()][:HEADER_WITHIN]
    return [[cell.strip('" ') for cell in re.split(f"[{''.join(SEPARATORS)}]", line)] for line in lines]


def _check_width(cells: Sequence[str], layout: Layout, origin: str) -> None:
    require(
        layout.fits(cells),
        f"{origin}: {len(cells)} {SEPARATORS.get(layout.separator[0], layout.separator)}-separated field(s), "
        f"but the table has {layout.width}. If its cells are wrapped in quotation marks, set quoted.",
    )
    require(
        not (layout.header_line and "".join(cells[layout.width :]).strip()) or IS_OLD_RUN.get(),
        f"{origin}: there is text after the last named column. If it belongs to the cell before it, "
        "put that cell in quotation marks. If not, give its column a name.",
    )


def _with_header(path: Path, head: Sequence[Line], format: FileFormat, required: Collection[str]) -> Layout | None:
    """The first row with the most of the wanted names. What is above it is a title."""
    wanted = {plain(format.column(role)) for role in (*required, "target")}
    rows = [Layout.of(*line, separator) for line in head for separator in _separators(path, line[1], format)]
    layout = max(rows, key=lambda row: len(wanted.intersection(row.names)))
    named, above = wanted.intersection(layout.names), [line for n, line in head if n < layout.header_line]
    filled = [sum(map(bool, _cells(line, layout.separator))) for line in above]
    # One name alone may be a word of the corpus, if the rows above are as wide.
    if format.is_numbered or not named or (len(named) == 1 and max(filled, default=0) >= len(layout.names) > 1):
        return None
    for role in required:
        require(plain(format.column(role)) in named, _no_column(path, layout.header_line, layout.names, format, role))
    if any(filled):
        log.info("%s: the header is on line %d, and what is above it is not read.", path, layout.header_line)
    return layout


def _separators(path: Path, line: str, format: FileFormat) -> list[str]:
    """What may separate a line's cells. A tab outranks the rest, and a space after each belongs to it."""
    if "\t" in line.rstrip() and not format.separator:
        return ["\t"]
    usual = "," if suffix_of(path) == ".csv" else "\t"
    marks = format.separator or sorted(SEPARATORS, key=usual.__ne__)
    return [mark + " " * (mark != "\t" and 0 < line.count(mark) == line.count(f"{mark} ")) for mark in marks]


def _without_header(path: Path, head: Sequence[Line], format: FileFormat, required: Collection[str]) -> Layout:
    """Numbered columns, or else two, which are the source and the target."""
    number, first = head[0]
    marks = _separators(path, first, format)
    if suffix_of(path) == ".csv":  # its separators are common in sentences, so only one may split every line
        splitting = [mark for mark in marks if all(len(_cells(line, mark)) > 1 for _, line in head)]
        choice = " or ".join(repr(mark[0]) for mark in splitting)
        require(len(splitting) < 2, f"{path} has no header, and its cells may be separated by {choice}: set separator.")
        marks = splitting or [mark for mark in marks if mark in first] or marks
    cells = _cells(first, marks[0])
    if format.is_numbered:
        last = max(map(int, (format.columns or {}).values()))
        require(last <= len(cells), f"{path}:{number}: there is no column {last}, but only {len(cells)}.")
        return Layout(0, marks[0], [str(place + 1) for place in range(len(cells))], max(_width(cells), last))
    is_pair = _width(cells) <= 2 <= len(cells) and not format.columns and set(required) <= {"source", "target"}
    require(is_pair, f"{_no_column(path, number, cells, format, next(iter(required)))} {WITHOUT_HEADER}")
    require(
        not all(NAME.fullmatch(cell.strip()) for cell in cells[:2]),
        f"{path}:{number}: {cells[:2]} may be a header or the first pair. Set columns to {{source: {cells[0]}, "
        f"target: {cells[1]}}} or to {{source: 1, target: 2}}, or give the table the header source, target.",
    )
    if not cells[1].strip():
        log.warning("%s has no header, so line %d is a source without a target. Remove any title.", path, number)
    return Layout(0, marks[0], ["source", "target"], 2)


def _no_column(path: Path, number: int, names: Sequence[str], format: FileFormat, role: str) -> str:
    return f"{path}:{number}: no {format.column(role)!r} column; found {names!r:.150}. Name it in columns.{role}."


def _cells(line: str, separator: str) -> list[str]:
    """One line's cells, before it is known what its quotation marks mean."""
    with suppress(csv.Error):
        return next(_reader([line], separator))
    return _bare_cells(line, separator)


def _bare_cells(line: str, separator: str) -> list[str]:
    return (line.replace(separator, separator[0]) if separator[1:] else line).split(separator[0])


def _reader(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator[0], skipinitialspace=len(separator) > 1, strict=True)


def _is_quoted(path: Path, lines: Iterable[Line], layout: Layout) -> bool:
    """In most corpora a quotation mark is text, and a CSV parser would merge rows at it. Spreadsheets do quote."""
    opening = re.compile(rf'(^|{re.escape(layout.separator[0])}{" ?" * len(layout.separator[1:])})"')
    is_csv = suffix_of(path) == ".csv"
    sample = list(islice(dropwhile(lambda line: not opening.search(line[1]), lines), QUOTING_SHOWN_BY))
    if not sample:
        return False
    literal = [cells for _, cells in _split(sample, layout.separator, path)]
    if sample[0][0] == layout.header_line or any(QUOTED_WITH_ESCAPES.fullmatch(c) for row in literal for c in row):
        return True
    if sample[0][0] == 1 and len(literal) > 1 and all(WRAPPED.fullmatch(cell) for row in literal for cell in row):
        return True
    unquoted: list[list[str]] = []
    with suppress(InputError):
        unquoted = [cells for _, cells in _unquote(sample, layout.separator, path)]
    literal_fits, unquoted_fits = (bool(rows) and all(map(layout.fits, rows)) for rows in (literal, unquoted))
    if literal_fits != unquoted_fits:
        return unquoted_fits
    if literal_fits and not is_csv:
        if {len(layout.names)} == set(map(len, unquoted)) != set(map(len, literal)):  # they fit by a blank last cell
            return True
        kept = f"{path}:{sample[0][0]}: the quotation marks around a cell are kept as text."
        warnings.warn(f"{kept} If a spreadsheet added them, set quoted to true; if not, to false.", stacklevel=1)
    require(
        not (literal_fits and is_csv) or len(literal) == len(unquoted),
        f"{path}:{sample[0][0]}: from here, quotation marks may be text, or wrap a cell of several lines: set quoted.",
    )
    return is_csv


def _width(cells: Sequence[str]) -> int:
    """Without the blank cells at the end."""
    return max((place for place, cell in enumerate(cells, start=1) if cell.strip()), default=0)


def _split(lines: Iterable[Line], separator: str, _: Path) -> Iterator[Row]:
    return ((number, _bare_cells(line, separator)) for number, line in lines if line.replace(separator[0], "").strip())


def _unquote(lines: Iterable[Line], separator: str, path: Path) -> Iterator[Row]:
    numbers: list[int] = []  # of the row's lines

    def texts() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            yield line + "\n"

    try:
        for cells in _reader(texts(), separator):
            if "".join(cells).strip():
                yield numbers[0], cells
            numbers.clear()
    except csv.Error as error:
        raise InputError(
            f"{path}:{numbers[0]}: the table quotes cells as CSV does, but this row breaks the rules ({str(error)!r}). "
            "If its quotation marks are text, set quoted to false."
        ) from None
