"""What a file's name and content cannot say about how to read it."""

import io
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
