"""What must not pass for plain text, since its markup would be translated, scored or learnt with its sentences."""

import re
from pathlib import Path

from seqrl.data.readers.file_format import CATALOGUE_SUFFIXES, SEPARATORS, TABLE_SUFFIXES, FileFormat, plain, suffix_of
from seqrl.errors import require

# Not .ts, .arb, .mo or .tar, which are language codes as well.
UNSUPPORTED = {
    "translation": ".mxliff .mqxlz .txlf .ttx .tbx .sdltm .sdlppx",
    "software": ".properties .strings .stringsdict .xcstrings .resx .resw .ftl .plist",
    "subtitle": ".webvtt .ass .ssa .sbv .ttml .dfxp",
    "document": ".html .htm .xhtml .sgm .sgml .dita .idml .docx .pptx .odt .rtf .pdf .epub",
    "data": ".ndjson .xml .yaml .yml .toml .xlsm .xls .ods .arrow",
    "archive": ".zip .tgz .7z .bz2 .xz .zst",
}
MARKUP = re.compile(r'<\?xml |<!doctype |<html[ >]|msgid "|(?-i:WEBVTT)\b|\{$', re.IGNORECASE)  # as such a file starts


def check_supported(path: str | Path) -> None:
    suffix = suffix_of(path)
    require(
        suffix not in CATALOGUE_SUFFIXES,
        f"{path}: {suffix} files are not supported here. Use line-aligned text or {', '.join(TABLE_SUFFIXES)}.",
    )
    formats = ", ".join((*TABLE_SUFFIXES, *CATALOGUE_SUFFIXES))
    require(
        not any(suffix in suffixes.split() for suffixes in UNSUPPORTED.values()),
        f"{path}: {suffix} files are not supported. Use line-aligned text or {formats}.",
    )


def check_first_line(line: str, origin: str, format: FileFormat) -> None:
    """Spreadsheets save tables as .txt, and standard input has no name."""
    require(
        not MARKUP.match(line.strip()),
        f"{origin}: {line.strip()[:20]!r} starts a structured file. Use plain text, or its format's extension.",
    )
    advice = "but only a file whose name ends in .tsv or .csv is read as one."
    named = {plain(str(name)) for name in (format.columns or {}).values()}
    for separator in format.separator or SEPARATORS:
        cells = [plain(cell.strip(' "')) for cell in line.split(separator)]
        is_header = {"source", "target"} <= set(cells) or (bool(named) and named <= set(cells))
        require(len(cells) == 1 or not is_header, f"{origin}: this is a table's header, {advice}")
    if format.is_numbered:
        separator = format.separator or "\t"
        punctuation = 0 if separator == "\t" else line.count(f"{separator} ")  # the options may be another file's
        is_row = line.count(separator) - punctuation + 1 >= max(2, *map(int, named))
        require(not is_row, f"{origin}: columns is set and this is a table's row, {advice}")
