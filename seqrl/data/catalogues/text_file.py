"""A file's text, and its bytes after edits. What no edit touches stays byte for byte."""

import codecs
import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import AnyStr

from seqrl.data.readers.file_format import FileFormat
from seqrl.data.readers.lines import opened, read_text
from seqrl.errors import InputError, require

log = logging.getLogger(__name__)

MARK = "\ufeff"
HEAD = 2**16  # bytes, within which a file declares its encoding
UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
LINE = re.compile(r"([^\r\n]*)(?:\r*\n|\r|\Z)")

Edit = tuple[int, int, str]  # a start, an end, and what takes the place of the text between them


class TextFile:
    def __init__(self, path: Path, format: FileFormat, declaration: re.Pattern[bytes] | None = None) -> None:
        self.path, self.encoding = path, encoding_of(path, format, declaration)
        text = read_text(path, self.encoding)
        self._mark, self.text = MARK * text.startswith(MARK), text.removeprefix(MARK)
        require(bool(self.text.strip()), f"{path} is empty.")
        self.newline = line_break[0] if (line_break := re.search(r"\r?\n|\r", self.text)) else "\n"

    def can_hold(self, text: str) -> bool:
        return text.encode(self.encoding, "ignore") == text.encode(self.encoding, "replace")

    def widen(self, mark: str = MARK) -> None:
        """Turns to UTF-8, which is better than to lose a character."""
        log.warning("%s: the output is UTF-8, because %s lacks some of its characters.", self.path, self.encoding)
        self.encoding, self._mark = "utf-8", mark

    def encode(self, text: str, errors: str = "strict") -> bytes:
        if errors == "strict" and not self.can_hold(text):
            self.widen()
        return (self._mark + text).encode(self.encoding, errors)


def head_of(path: Path) -> bytes:
    with opened(path) as file:
        return file.read(HEAD)


def encoding_of(path: Path, format: FileFormat, declaration: re.Pattern[bytes] | None) -> str:
    """The option if it is set, or else what a PO or XML file declares. XML declares UTF-16 by its byte-order mark."""
    declared = declaration.search(head_of(path)) if declaration and format.encoding == FileFormat.encoding else None
    name = (UTF_16.get(declared[0]) or declared[1].decode()) if declared else format.encoding
    try:
        "".encode(name)
    except LookupError:
        raise InputError(f"{path}: it declares the unknown encoding {name!r}. Set encoding.") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def spliced(text: AnyStr, edits: Iterable[tuple[int, int, AnyStr]]) -> AnyStr:
    """Insertions at one place keep their order."""
    parts: list[AnyStr] = []
    at = 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        assert at <= start, "edits overlap"
        parts += [text[at:start], new]
        at = end
    parts.append(text[at:])
    return text[:0].join(parts)
