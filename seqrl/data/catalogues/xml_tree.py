"""XML elements with their places in the file. expat tells them, and lxml does not."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, takewhile
from pathlib import Path
from sys import intern
from typing import Self
from xml.parsers import expat
from xml.sax.saxutils import escape

from seqrl.data.catalogues.text_file import Edit, TextFile, encoding_of, spliced
from seqrl.data.readers.file_format import FileFormat
from seqrl.data.readers.lines import decode, opened
from seqrl.errors import InputError

log = logging.getLogger(__name__)

# One that can be read in single bytes is not UTF-16's, whatever it says.
DECLARATION = re.compile(
    rb"""\A(?:\xff\xfe|\xfe\xff|<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf-?16|ucs|unicode))([\w.-]+))"""
)
DEEPEST = 200
_START_TAG = re.compile(rb"""<(?:[^>"']++|"[^"]*+"|'[^']*+')*+>""")
_ATTRIBUTE = re.compile(r"""\s+([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""")
# XML forbids these, but tools write them where the text came from Word.
_CONTROL = re.compile(rb"[\x01-\x08\x0b\x0c\x0e-\x1f]|&#x0*((?i:[1-8bcef]|1[\da-f]));|&#0*([1-8]|1[124-9]|2\d|3[01]);")
_WORD_HYPHENS = {0x1E: b"-", 0x1F: b""}  # the non-breaking and the optional one
_FILLER = b"\x7f"

Attributes = Mapping[str, str | None]  # None removes one


@dataclass(slots=True, eq=False)
class Element:
    tag: str  # with any prefix
    name: str  # without
    attributes: dict[str, str]
    line: int
    start: int  # places count the bytes of UTF-8
    inner_start: int
    inner_end: int = 0
    end: int = 0
    content: list["Element | str"] = field(default_factory=list)

    @property
    def prefix(self) -> str:
        return self.tag.removesuffix(self.name)

    def get(self, name: str) -> str:
        return self.attributes.get(name, "")

    def children(self, *names: str) -> list["Element"]:
        return [part for part in self.content if isinstance(part, Element) and (part.name in names or not names)]

    def child(self, *names: str) -> "Element | None":
        return next(iter(self.children(*names)), None)

    def descendants(self, *names: str) -> Iterator["Element"]:
        """The outermost ones of these names."""
        for child in self.children():
            yield from [child] if child.name in names else child.descendants(*names)

    def text(self) -> str:
        return "".join(part if isinstance(part, str) else part.text() for part in self.content)


class Tree:
    """Parses XML that is in UTF-8, and makes edits to it. Nothing is read from outside it."""

    def __init__(self, name: str) -> None:
        self._name, self._data, self._has_controls = name, bytearray(), False
        self._forgotten = 0  # bytes before `_data`
        self._open = [Element("", "", {}, 0, 0, 0)]
        self._parser = parser = expat.ParserCreate("utf-8")
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler, parser.SkippedEntityHandler = self._declared, self._skipped

    def parse(self, data: bytes) -> Self:
        self._feed(data, is_last=True)
        del self._parser  # or the two would keep each other alive
        [self.root] = self._open[0].children()
        return self

    def stream(self, path: Path, format: FileFormat, *names: str) -> Iterator[Element]:
        """A file's elements of these names. Each is forgotten in turn, so the file need not fit into memory."""
        with opened(path) as file:
            for piece in chain(decode(file, self._name, encoding_of(path, format, DECLARATION)), [""]):
                self._feed(piece.encode(), is_last=not piece)
                complete = [element for element in self._open[0].descendants(*names) if element.end > self._forgotten]
                yield from complete
                if complete:
                    del self._data[: complete[-1].end - self._forgotten]
                    self._forgotten = complete[-1].end
                    for parent in takewhile(lambda element: element.name not in names, self._open):
                        del parent.content[:-1]

    def raw(self, start: int, end: int) -> str:
        return self._data[start - self._forgotten : end - self._forgotten].decode()

    def start_tag(self, element: Element, attributes: Attributes | None = None) -> str:
        """As it is written but for these attributes, and open even if the element is empty."""
        tag, left = self.raw(element.start, element.inner_start)[:-1].removesuffix("/"), dict(attributes or {})
        tag = _ATTRIBUTE.sub(lambda old: written({old[1]: left.pop(old[1])}) if old[1] in left else old[0], tag)
        return f"{tag.rstrip() if left else tag}{written(left)}>"

    def setting(self, element: Element, attributes: Attributes) -> Edit:
        end = "/>" if element.inner_start == element.end else ">"
        return element.start, element.inner_start, self.start_tag(element, attributes)[:-1] + end

    def filling(self, element: Element, content: str, attributes: Attributes | None = None) -> Edit:
        return element.start, element.end, f"{self.start_tag(element, attributes)}{content}</{element.tag}>"

    def after(self, element: Element, markup: str) -> Edit:
        return element.end, element.end, self._indent(element) + markup

    def before(self, element: Element, markup: str) -> Edit:
        return element.start, element.start, markup + self._indent(element)

    def edited(self, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> bytes:
        return spliced(bytes(self._data[start:end]), ((a - start, b - start, new.encode()) for a, b, new in edits))

    def _indent(self, element: Element) -> str:
        """The line break and spaces before an element that starts a line."""
        before = self._data[max(0, element.start - 200) : element.start]
        indent = re.search(rb"(\r\n|\r|\n)[ \t]*\Z", before[len(before.rstrip()) :])
        return indent[0].decode() if indent else ""

    def _feed(self, data: bytes, is_last: bool) -> None:
        self._data += data
        try:
            self._parser.Parse(_CONTROL.sub(self._mended, data), is_last)
        except expat.ExpatError as error:
            raise InputError(f"{self._name}:{error.lineno}: invalid XML ({expat.ErrorString(error.code)}).") from None

    def _mended(self, control: re.Match[bytes]) -> bytes:
        """What the parser gets for a control character. It is as long, so that all places hold."""
        code = int(control[1], 16) if control[1] else int(control[2] or ord(control[0]))
        if not self._has_controls:
            log.warning(
                "%s has control characters that XML forbids, such as U+%04X. Word's optional hyphen is left out, "
                "its non-breaking one is read as a hyphen, and any other as a space.",
                *(self._name, code),
            )
        self._has_controls = True
        return _WORD_HYPHENS.get(code, b" ").ljust(len(control[0]), _FILLER)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        start, line = self._parser.CurrentByteIndex, self._parser.CurrentLineNumber
        if not (markup := _START_TAG.match(self._data, start - self._forgotten)) or len(self._open) > DEEPEST:
            raise InputError(f"{self._name}:{line}: the element {tag} is nested too deeply, or comes from an entity.")
        element = Element(tag, intern(tag.rpartition(":")[2]), attributes, line, start, start + len(markup[0]))
        if markup[0].endswith(b"/>"):
            element.inner_end = element.end = element.inner_start
        self._open[-1].content.append(element)
        self._open.append(element)

    def _end(self, _: str) -> None:
        if not (element := self._open.pop()).end:
            element.inner_end = self._parser.CurrentByteIndex
            element.end = self._forgotten + self._data.index(b">", element.inner_end - self._forgotten) + 1

    def _text(self, text: str) -> None:
        text = text.replace(_FILLER.decode(), "") if self._has_controls else text
        self._open[-1].content.append(intern(text) if text.isspace() else text)

    def _declared(self, name: str, _: bool, value: str | None, *__: str | None) -> None:
        if value is None or "&" in value:  # one that holds others can grow without bounds
            self._skipped(name, False)

    def _skipped(self, name: str, _: bool) -> None:
        where = f"{self._name}:{self._parser.CurrentLineNumber}"
        raise InputError(f"{where}: the entity {name!r} is not plain text that the file itself declares.")


class XmlFile(Tree):
    def __init__(self, path: Path, format: FileFormat) -> None:
        self._file = TextFile(path, format, DECLARATION)
        super().__init__(str(path))
        self.parse(self._file.text.encode())
        self.newline, self._file.text = self._file.newline, ""

    def saved(self, edits: Iterable[Edit]) -> bytes:
        return self._file.encode(self.edited(edits).decode(), "xmlcharrefreplace")


def escaped(text: str) -> str:
    return escape(text, {"\r": "&#13;"})


def written(attributes: Attributes) -> str:
    quotes = {'"': "&quot;"}
    return "".join(f' {name}="{escape(value, quotes)}"' for name, value in attributes.items() if value is not None)


def new_element(tag: str, content: str, attributes: Attributes | None = None) -> str:
    return f"<{tag}{written(attributes or {})}>{content}</{tag}>"
