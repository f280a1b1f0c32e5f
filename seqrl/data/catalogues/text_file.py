"""A file's text, and its bytes after edits. What no edit touches stays byte for byte."""

import codecs
import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import AnyStr

from seqrl.data.readers.file_format import FileFormat
from seqrl.data.readers.lines import opened
from seqrl.errors import InputError, require

log = logging.getLogger(__name__)

# UTF-32's first, as one of them starts like UTF-16's.
MARKS = {"\ufeff".encode(name): name for name in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")}
LINE = re.compile(r"([^\r\n]*)(?:\r*\n|\r|\Z)")
_BREAK = re.compile(r"\r?\n|\r")


class TextFile:
    """The encoding is that of a byte-order mark, or the option's, or what `declaration` finds, or UTF-8."""

    def __init__(self, path: Path, format: FileFormat, declaration: re.Pattern[bytes] | None = None) -> None:
        with opened(path) as file:
            data = file.read()
        self.path = path
        self._mark = next((mark for mark in MARKS if data.startswith(mark)), b"")
        data = data[len(self._mark) :]
        self.encoding = MARKS.get(self._mark) or self._chosen(format, declaration and declaration.search(data))
        try:
            self.text = data.decode(self.encoding)
        except UnicodeDecodeError as error:
            line = data[: error.start].decode(self.encoding, "replace").count("\n") + 1
            raise InputError(
                f"{path}:{line}: byte {data[error.start]:#x} is not valid {self.encoding.upper()}. "
                "Save the file as UTF-8, or set encoding, such as cp1252 or utf-16."
            ) from None
        require(bool(self.text.strip()), f"{path} is empty.")
        if (place := self.text.find("\0")) >= 0:
            raise InputError(f"{path}:{self.line_at(place)}: a NUL byte, as in UTF-16 or binary files. Set encoding.")
        self.newline = found[0] if (found := _BREAK.search(self.text)) else "\n"

    def line_at(self, place: int) -> int:
        return len(_BREAK.findall(self.text, 0, place)) + 1

    def can_hold(self, text: str) -> bool:
        try:
            text.encode(self.encoding)
        except UnicodeEncodeError:
            return False
        return True

    def widen(self, mark: bool = True) -> None:
        """Turns to UTF-8, which is better than to lose a character."""
        log.warning("%s: the output is UTF-8, because %s lacks some of its characters.", self.path, self.encoding)
        self.encoding, self._mark = "utf-8", codecs.BOM_UTF8 * mark

    def encode(self, text: str, errors: str = "strict") -> bytes:
        if errors == "strict" and not self.can_hold(text):
            self.widen()
        return self._mark + text.encode(self.encoding, errors)

    def _chosen(self, format: FileFormat, declared: re.Match[bytes] | None) -> str:
        is_declared = declared is not None and format.encoding == FileFormat.encoding
        name = declared[1].decode() if declared and is_declared else format.encoding
        try:
            "".encode(name)
        except LookupError:
            raise InputError(f"{self.path}: it declares the unknown encoding {name!r}. Set encoding.") from None
        name = codecs.lookup(name).name
        # A declaration that is spelled in single bytes is not UTF-16's: an editor has saved the file anew.
        if name == "utf-8-sig" or (is_declared and name.startswith(("utf-16", "utf-32"))):
            return "utf-8"
        return f"{name}-le" if name in ("utf-16", "utf-32") else name


def spliced(text: AnyStr, edits: Iterable[tuple[int, int, AnyStr]]) -> AnyStr:
    """Each edit replaces the text from a start to an end. Insertions at one place keep their order."""
    parts: list[AnyStr] = []
    at = 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        assert at <= start, "edits overlap"
        parts += [text[at:start], new]
        at = end
    parts.append(text[at:])
    return text[:0].join(parts)
