"""How a file is read: what its name says, what the options add, and what must not pass for plain text."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from seqrl.errors import InputError, require

Fields = list[tuple[str, Any]]  # a row's names and values; not a dict, because a name may repeat
Columns = dict[str, str | int]
CORPUS_ROLES = ("source", "target", "document", "source_lang", "target_lang", "tags")
ROLES = (*CORPUS_ROLES, "hypothesis", "score", "better", "worse", "text", "label")
AUDIO_COLUMN = "audio"
NOTE_COLUMN = "seqrl_note"  # a row with text there holds seqrl's own translation, until a person clears it
DRAFT = "draft"  # the note of one that has no fault
TABLE_SUFFIXES = (".tsv", ".csv", ".jsonl", ".tmx", ".parquet")
CATALOGUE_SUFFIXES = (".po", ".pot", ".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".srt", ".vtt", ".json", ".xlsx")
SEPARATORS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar"}
# Their markup would pass for sentences. Not .ts, .arb, .mo or .tar, which are language codes as well.
UNSUPPORTED = {
    "translation": ".mxliff .mqxlz .txlf .ttx .tbx .sdltm .sdlppx",
    "software": ".properties .strings .stringsdict .xcstrings .resx .resw .ftl .plist",
    "subtitle": ".webvtt .ass .ssa .sbv .ttml .dfxp",
    "document": ".html .htm .xhtml .sgm .sgml .dita .idml .docx .pptx .odt .rtf .pdf .epub",
    "data": ".ndjson .xml .yaml .yml .toml .xlsm .xls .ods .arrow",
    "archive": ".zip .tgz .7z .bz2 .xz .zst",
}
MARKUP = re.compile(r'<\?xml |<!doctype |<html[ >]|msgid "|(?-i:WEBVTT)\b|\{$', re.IGNORECASE)  # as such a file starts


@dataclass(frozen=True)
class FileFormat:
    """How to read files.

    Args:
        columns: A table's column for each role, as in {source: en, target: de}. Numbers, from 1, mean no header.
        encoding: That of text files, such as cp1252 or utf-16.
        separator: What stands between a table's cells. By default the header shows it.
        quoted: Whether quotation marks wrap a table's cells, as in CSV, or are text. By default the file shows it.
    """

    columns: Columns | None = None
    encoding: str = "utf-8"
    separator: str | None = None
    quoted: bool | None = None

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise InputError(f"encoding: there is no text encoding called {self.encoding!r}") from None
        if self.separator in ("tab", "\\t"):
            object.__setattr__(self, "separator", "\t")
        require(
            self.separator is None or (len(self.separator) == 1 and self.separator not in '"\r\n'),
            f"separator is one character, or the word tab, not {self.separator!r}",
        )
        for role in self.columns or {}:
            require(role in ROLES, f"columns: there is no role {role!r}, but only {', '.join(ROLES)}")
        numbers = [column for column in (self.columns or {}).values() if isinstance(column, int)]
        require(
            len(numbers) in (0, len(self.columns or {})) and min(numbers, default=1) >= 1,
            f"columns takes either names, or numbers from 1, not {self.columns}",
        )

    @property
    def is_numbered(self) -> bool:
        return any(isinstance(column, int) for column in (self.columns or {}).values())

    def column(self, role: str) -> str:
        return str((self.columns or {}).get(role, role))

    def only(self, *roles: str) -> "FileFormat":
        """The format of a file that has no other roles."""
        return replace(self, columns={role: name for role, name in (self.columns or {}).items() if role in roles})

    def for_audio(self) -> "FileFormat":
        """A manifest's sources are in its `audio` column, unless another is named."""
        return self if self.is_numbered else replace(self, columns={"source": AUDIO_COLUMN} | (self.columns or {}))

    def with_options(self, options: Mapping[str, Any]) -> "FileFormat":
        """This format, but for those of its fields that `options` set."""
        return replace(self, **{name: options[name] for name in vars(self) if options.get(name) is not None})


def suffix_of(path: str | Path) -> str:
    """The extension that sets the format."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def plain(name: str) -> str:
    """A column's name as it is matched."""
    return name.strip().lower()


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
