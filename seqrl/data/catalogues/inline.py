"""A segment's inline elements as short tags in its text, and those tags as the elements again."""

import html
import re
from collections.abc import Iterator
from xml.sax.saxutils import escape

from seqrl.data.catalogues.unit import CONTROL, Filling
from seqrl.data.catalogues.xml_tree import Element, Tree, escaped
from seqrl.data.words import MARKUP_COLUMN
from seqrl.protect.spans import KEPT_ORDER, Syntax, find_spans
from seqrl.protect.taking_out import goes_by_order

AROUND_TEXT = ("g", "pc", "mrk", "hi")  # any other holds code, or nothing
OPENED_BY = {"ept": "bpt", "ex": "bx", "ec": "sc", "em": "sm"}
PAIRED_BY = ("startRef", "rid", "i", "id")
NAMED_BY = ("id", "startRef", "mid", "x", "i")
_TAG = re.compile(rf'(<[\w.-]+ id="\d+"(?:{KEPT_ORDER})?/?>|</[\w.-]+>)')
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")


class Segment:
    """Numbers the inline elements of a source. Its target's get the same numbers. Plain text has no entities."""

    def __init__(self, file: Tree, unit: Element, source: Element, is_plain: bool = False) -> None:
        self._is_plain, self.columns = is_plain, {} if is_plain else {MARKUP_COLUMN: "xml"}
        self._file, self._ordered = file, _ordered_codes(unit, source)
        self._kept: set[int] = set()  # the numbers of those codes
        self._by_markup: dict[tuple[str, str], int] = {}
        self._by_name: dict[tuple[str, str], int] = {}
        self._source_names: dict[tuple[str, str], int] = {}  # a target's code may differ from the source's
        self._markup: dict[str, tuple[str, str]] = {}  # for each opening or empty tag: how it starts and ends
        self.source = self.text_of(source)
        self._source_names = self._by_name.copy()

    def text_of(self, element: Element | None) -> str:
        return "" if element is None else "".join(self._parts(element))

    def markup(self, filling: Filling, newline: str) -> str:
        """The content of a target. It has each of the source's elements, whatever the translation lacks."""
        if self._is_plain:
            return escaped(filling.text).replace("\n", newline)
        parts, original = _TAG.split(filling.text), _TAG.split(self.source)
        if _order_of(parts[1::2]) != _order_of(original[1::2]) or not _is_nested(parts[1::2]):
            first = next((place for place in range(0, len(original), 2) if original[place].strip()), 0)
            known = set(original[1::2])
            text = "".join(part for place, part in enumerate(parts) if place % 2 == 0 or part not in known)
            parts = [part if place % 2 else text * (place == first) for place, part in enumerate(original)]
            if known:
                filling.notes.append("the translation lacked or misplaced inline elements, so they stand at its edges")
        if any(re.search("[&<]", _ENTITY.sub("", text)) for text in parts[::2]):
            filling.notes.append("the translation has an & or < that is no markup, and is kept as text")
        written, closers = [], list[str]()
        for place, part in enumerate(parts):
            if place % 2 == 0:
                text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), part)
                written.append(escaped(CONTROL.sub("", text)).replace("\n", newline))
            elif part.startswith("</"):
                written.append(closers.pop())
            else:
                written.append(self._markup[part][0])
                closers += [] if part.endswith("/>") else [self._markup[part][1]]
        return "".join(written)

    def _parts(self, parent: Element) -> Iterator[str]:
        ends = _pairs(parent)
        starts = {end: start for start, end in ends.items()}
        content = iter(parent.content)
        for part in content:
            if isinstance(part, str):
                yield part if self._is_plain else escape(part).replace("&gt;", ">").replace("]]>", "]]&gt;")
            elif part.name == "sm" and part in ends and _is_protected(part):
                yield self._tag(part, self._file.raw(part.start, ends[part].end), "")
                while next(content) is not ends[part]:
                    pass
            elif part in starts:
                yield f"</{starts[part].name}>"
            elif part in ends:
                yield self._tag(part, self._whole(part), self._whole(ends[part]))
            elif part.name in AROUND_TEXT and part.content and not _is_protected(part):
                yield self._tag(part, self._file.start_tag(part), f"</{part.tag}>")
                yield from self._parts(part)
                yield f"</{part.name}>"
            else:
                yield self._tag(part, self._whole(part), "")

    def _whole(self, element: Element) -> str:
        return self._file.raw(element.start, element.end)

    def _tag(self, element: Element, start: str, end: str) -> str:
        name = element.name, next(filter(None, map(element.get, NAMED_BY)), start)
        number = self._by_markup.get((start, end)) or self._source_names.get(name)
        if number is None:
            number = self._by_markup[start, end] = len(self._by_markup) + 1
            self._by_name.setdefault(name, number)
        self._kept |= {number} if element in self._ordered else set()
        tag = f'<{element.name} id="{number}"{KEPT_ORDER * (number in self._kept)}{"" if end else "/"}>'
        self._markup.setdefault(tag, (start, end))
        return tag


def _ordered_codes(unit: Element, source: Element) -> set[Element]:
    """Those that say so, that hold an argument without a number, or that are half of a span which overlaps another."""
    ordered, arguments, parents = set(), 0, [source] if source.children() else []
    for parent in parents:
        ends = _pairs(parent)
        halves = set(parent.children(*OPENED_BY, *OPENED_BY.values())) - {*ends, *ends.values()}
        arguments += sum(_unnumbered(part) for part in parent.content if isinstance(part, str))
        for code in parent.children():
            texts = [*code.attributes.values(), "" if code.name in AROUND_TEXT else code.text()]
            texts += [data.text() for data in unit.descendants("data") if data.get("id") in texts]
            if code in halves or code.get("canReorder") in ("no", "firstNo") or any(map(_unnumbered, texts)):
                ordered.add(code)
        parents += parent.children(*AROUND_TEXT)
    return ordered if len(ordered) + arguments > 1 else set()


def _unnumbered(text: str) -> int:
    return sum(goes_by_order(span, Syntax()) for span in find_spans(text))


def _order_of(tags: list[str]) -> list[str]:
    """The same for all orders that are allowed."""
    return sorted(tags, key=lambda tag: "" if KEPT_ORDER in tag else tag)


def _is_protected(element: Element) -> bool:
    return element.get("translate") == "no" or element.get("mtype") == "protected"


def _pairs(parent: Element) -> dict[Element, Element]:
    """The codes that open a span, each with the one that closes it. Of spans that overlap, one is left as two codes."""
    pairs: dict[Element, Element] = {}
    waiting: list[tuple[tuple[str, str], Element]] = []
    for child in parent.children(*OPENED_BY, *OPENED_BY.values()):
        key = OPENED_BY.get(child.name, child.name), next(filter(None, map(child.get, PAIRED_BY)), "")
        if child.name not in OPENED_BY:
            waiting.append((key, child))
        elif places := [place for place, (other, _) in enumerate(waiting) if other == key]:
            pairs[waiting[places[-1]][1]] = child
            del waiting[places[-1] :]
    return pairs


def _is_nested(tags: list[str]) -> bool:
    names: list[str] = []
    for tag in tags:
        if tag.startswith("</"):
            if not names or names.pop() != tag[2:-1]:
                return False
        elif not tag.endswith("/>"):
            names.append(tag[1:].partition(" ")[0])
    return not names


def has_unclosed_protection(parent: Element) -> bool:
    """Whether a span that must not be translated starts here and ends elsewhere, so that no one tag can hold it."""
    ends = _pairs(parent)
    starts_one = any(_is_protected(start) and start not in ends for start in parent.children("sm"))
    return starts_one or any(map(has_unclosed_protection, parent.children(*AROUND_TEXT)))


def has_words(text: str) -> bool:
    """Whether a segment's text is more than tags and spaces."""
    return bool(_TAG.sub("", text).strip())
