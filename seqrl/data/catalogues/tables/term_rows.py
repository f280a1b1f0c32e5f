"""The rows of a glossary's table, whichever way its header names the two languages."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from babel import Locale

from seqrl.data.catalogues.locales import language_of
from seqrl.data.catalogues.tables.sheets import first_rows, read_workbook
from seqrl.data.readers.delimited import HEADER_WITHIN, read_delimited
from seqrl.data.readers.file_format import SEPARATORS, Columns, Fields, FileFormat, plain, suffix_of
from seqrl.data.readers.languages import Pair
from seqrl.data.readers.lines import read_lines
from seqrl.data.readers.tables import RecordReader
from seqrl.errors import InputError, require

log = logging.getLogger(__name__)


def term_rows(path: Path, format: FileFormat, languages: Pair) -> Iterator[tuple[object, Fields]]:
    """Each row's place and fields. `format` may be meant for a corpus, so a glossary's own header comes first."""
    is_workbook = suffix_of(path) == ".xlsx"
    head = first_rows(path) if is_workbook else _first_lines(path, format.encoding)
    format = FileFormat(_columns(path, [list(map(plain, cells)) for cells in head], format, languages), format.encoding)
    rename = RecordReader(format).rename
    if not is_workbook:
        return ((line, rename(fields)) for line, fields in read_delimited(path, format, ["source"]))
    _, sheets = read_workbook(path, format, ["source"])
    return ((f"{sheet.title}!{n}", rename(sheet.fields(cells))) for sheet in sheets for n, cells in sheet.rows)


def _first_lines(path: Path, encoding: str) -> list[list[str]]:
    texts = list(filter(str.strip, read_lines(path, encoding)))
    with suppress(UnicodeError):  # the encoding may have been set for another file
        text = "".join(texts)
        is_misread = not text.isascii() and text.encode(encoding).decode().removeprefix("\ufeff") != text
        require(not is_misread, f"{path} is UTF-8, but encoding is {encoding}. Save all the files in one encoding.")
    return [[cell.strip('" ') for cell in re.split(f"[{''.join(SEPARATORS)}]", line)] for line in texts[:HEADER_WITHIN]]


def _columns(path: Path, head: list[list[str]], format: FileFormat, languages: Pair) -> Columns:
    require(bool(head), f"{path} is empty.")
    if any({"source", "target"} <= set(cells) for cells in head):
        return {"source": "source"}
    given = {role: format.column(role) for role in ("source", "target")}
    if any(set(map(plain, given.values())) <= set(cells) for cells in head):
        return dict(given)
    codes = {plain(name): code for code, name in Locale("en").languages.items() if len(language_of(code)) == 2}
    for cells in head:
        if len(named := {language_of(codes[cell]): cell for cell in cells if cell in codes}) > 1:
            return _two_languages(path, named, languages)
    if format.is_numbered:
        return format.only("source", "target").columns or {}
    raise InputError(f"{path}: a glossary needs the header source, target; found {head[0]!r:.150}.")


def _two_languages(path: Path, named: dict[str, str], languages: Pair) -> Columns:
    """Without `languages`, only a header that starts with English shows the direction."""
    hints = [code and language_of(code) for code in languages]
    others = [code for code in named if code not in hints]
    is_matched = set(filter(None, hints)) <= set(named) and hints.count(None) in (0, len(others))
    require(
        is_matched and (any(hints) or others[0] == "en"),
        f"{path}: which of {', '.join(named.values())} are the source and the target? Set columns, or head them so.",
    )
    source, target = (named[hint or others.pop(0)] for hint in hints)
    log.info("%s: reading %s as the source and %s as the target.", path, source, target)
    return {"source": source, "target": target}
