"""XML elements with their places in the file. expat tells them, and lxml does not."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from sys import intern
from xml.parsers import expat
from xml.sax.saxutils import escape

from seqrl.data.catalogues.text_file import TextFile, spliced
from seqrl.data.readers.file_format import FileFormat
from seqrl.errors import InputError

DECLARATION = re.compile(rb"""\A<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
DEEPEST = 200
_START_TAG = re.compile(rb"""<(?:[^>"']++|"[^"]*+"|'[^']*+')*+>""")
_ATTRIBUTE = re.compile(r"""\s+([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""")

Edit = tuple[int, int, str]  # places count the bytes of UTF-8
Attributes = Mapping[str, str | None]  # None removes one


@dataclass(slots=True, eq=False)
class Element:
    tag: str  # with any prefix
    name: str  # without
    attributes: dict[str, str]
    line: int
    start: int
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

    def __init__(self, data: bytes, name: str) -> None:
        self.data, self._name = data, name
        self._open = [Element("", "", {}, 0, 0, 0)]
        self._parser = parser = expat.ParserCreate("utf-8")
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler, parser.SkippedEntityHandler = self._declared, self._skipped
        try:
            parser.Parse(data, True)
        except expat.ExpatError as error:
            raise InputError(f"{name}:{error.lineno}: invalid XML ({expat.ErrorString(error.code)}).") from None
        finally:
            del self._parser  # or the two would keep each other alive
        [self.root] = self._open[0].children()

    def raw(self, start: int, end: int) -> str:
        return self.data[start:end].decode()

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
        return spliced(self.data[start:end], ((a - start, b - start, new.encode()) for a, b, new in edits))

    def _indent(self, element: Element) -> str:
        """The line break and spaces before an element that starts a line."""
        before = self.data[max(0, element.start - 200) : element.start]
        found = re.search(rb"(\r\n|\r|\n)[ \t]*\Z", before[len(before.rstrip()) :])
        return found[0].decode() if found else ""

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        start, line = self._parser.CurrentByteIndex, self._parser.CurrentLineNumber
        if not (found := _START_TAG.match(self.data, start)) or len(self._open) > DEEPEST:
            raise InputError(f"{self._name}:{line}: the element {tag} is nested too deeply, or comes from an entity.")
        element = Element(tag, intern(tag.rpartition(":")[2]), attributes, line, start, found.end())
        self._open[-1].content.append(element)
        self._open.append(element)

    def _end(self, _: str) -> None:
        element = self._open.pop()
        if self.data.startswith(b"/>", element.inner_start - 2):
            element.inner_end = element.end = element.inner_start
        else:
            element.inner_end = self._parser.CurrentByteIndex
            element.end = self.data.index(b">", element.inner_end) + 1

    def _text(self, text: str) -> None:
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
        super().__init__(self._file.text.encode(), str(path))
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
