"""XLIFF 1.2, with the dialects of Trados and memoQ, and XLIFF 2. Each segment is a unit."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from seqrl.data.catalogues.locales import parts_of
from seqrl.data.catalogues.markup import xliff1, xliff2
from seqrl.data.catalogues.markup.inline import Segment, has_words
from seqrl.data.catalogues.markup.tree import Edit, Element, XmlFile
from seqrl.data.catalogues.unit import Catalogue, Filling, State
from seqrl.data.shown_text import MARKUP_COLUMN
from seqrl.errors import require

log = logging.getLogger(__name__)

UNITS = ("trans-unit", "unit")
INHERITED = ("translate", "maxwidth", "size-unit", "original")


class Xliff(Catalogue):
    def _read(self) -> None:
        self._file = XmlFile(self.path, self.format)
        root = self._file.root
        require(root.name == "xliff", f"{self.path}:{root.line}: expected the element xliff, not {root.name}.")
        self._is_2 = root.get("version").startswith("2")
        self._version = xliff2 if self._is_2 else xliff1
        self._holders = [root] if self._is_2 else root.children("file")  # of the languages
        self._language_attribute = "trgLang" if self._is_2 else "target-language"
        named = sorted({holder.get(self._language_attribute).lower() for holder in self._holders} - {"", "und"})
        require(len(named) < 2, f"{self.path} has several target languages: {', '.join(named)}. Split it.")
        self.language = named[0] if named else None
        self._elements: list[tuple[Element, dict[int, int]]] = []  # with each segment's place, and its unit's
        self._in_other_units: list[int] = []
        for element, settings in _units(root, {}):
            self._add_unit(element, settings)
        if lines := self._in_other_units:
            log.warning(
                "%s:%d: maxwidth is not in characters, and is not read, in %d unit(s).", self.path, lines[0], len(lines)
            )

    def _add_unit(self, element: Element, settings: Mapping[str, str]) -> None:
        where, name = f"{self.path}:{element.line}: the unit {element.get('id')!r}", element.get("id")
        is_own = element.name == UNITS[self._is_2]
        require(is_own, f"{where} is a {element.name}, which XLIFF {self._file.root.get('version')} does not have.")
        slots, places = self._version.slots(element, where), {}
        segments = [Segment(self._file, slot.source) for slot in slots]
        limit, total = self._limit(element, settings, where), sum(len(slot.source.text()) for slot in slots)
        for place, (slot, segment) in enumerate(zip(slots, segments, strict=True)):
            if not has_words(segment.source):
                continue
            target = segment.text_of(slot.target)
            target = target if has_words(target) else ""
            # A source that a tool has copied is no translation. Any other text may be a person's, in any state.
            is_open = not target or (target == segment.source and slot.state == "open")
            state: State = "unreviewed" if slot.state == "open" else slot.state
            state = "open" if is_open and state != "locked" else state
            share = limit and max(1, limit * len(slot.source.text()) // max(1, total))
            extra = {"unit": name, "resname": element.get("resname") or element.get("name")}
            extra |= {"maxwidth": str(share or ""), MARKUP_COLUMN: "xml"}
            places[place], key = len(self.units), (settings.get("original"), name, place)
            state = "locked" if settings.get("translate") == "no" else state
            self._add(segment.source, slot.source.line, key, extra, target, state)
        self._elements.append((element, places))

    def _limit(self, element: Element, settings: Mapping[str, str], where: str) -> int:
        """In characters, or 0. The standard's default unit is the pixel, but files that name none mean characters."""
        if "maxwidth" in settings and settings.get("size-unit", "char") != "char":
            self._in_other_units.append(element.line)
            return 0
        others = (v for key, v in element.attributes.items() if key.endswith((":sizeRestriction", ":maxlengthchars")))
        limit = settings.get("maxwidth", next(others, "")).rpartition(",")[2].strip()
        require(bool(re.fullmatch(r"[0-9]{0,9}|-1|\*", limit)), f"{where} has the limit {limit!r}, which is no number.")
        return int(limit) if limit.isdigit() else 0

    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        edits = list(self._language_edits()) if fillings else []
        for element, places in self._elements:
            if own := {place: fillings[unit] for place, unit in places.items() if unit in fillings}:
                slots = self._version.slots(element, "")
                contents = {n: Segment(self._file, slots[n].source).markup(filling) for n, filling in own.items()}
                named = len(slots) > 1
                notes = [f"segment {n + 1}: " * named + note for n, filling in own.items() for note in filling.notes]
                edits += self._version.edits(self._file, element, slots, contents, notes)
        return self._file.saved(edits)

    def _lacking(self, places: list[int], output: Self) -> list[int]:
        """An id may have got another source."""
        sources = {unit.keys: unit.example.source.split() for unit in output.units}
        return [place for place, unit in enumerate(self.units) if sources.get(unit.keys) != unit.example.source.split()]

    def _appended(self, places: Sequence[int], output: Self) -> bytes | None:
        """Only new units of a single file, and outside of groups, from which they would inherit."""
        lacking, known = set(places), {element.get("id") for element, _ in output._elements}
        new = [element for element, units in self._elements if lacking.intersection(units.values())]
        ours, theirs = self._outermost(), output._outermost()
        is_alike = self._context() == output._context()
        if not (is_alike and theirs and set(new) <= set(ours)) or known & {element.get("id") for element in new}:
            return None
        return output._file.saved(output._file.after(theirs[-1], self._file.raw(e.start, e.end)) for e in new)

    def _outermost(self) -> list[Element]:
        """The units and groups at the top, if there is one file."""
        files = self._file.root.children("file")
        return (files[0].child("body") or files[0]).children("group", *UNITS) if len(files) == 1 else []

    def _context(self) -> list[dict[str, str]]:
        """What gives a unit's markup its meaning."""
        return [
            {name: value for name, value in element.attributes.items() if name.startswith(("xmlns", *INHERITED))}
            for element in [self._file.root, *self._file.root.children("file")]
        ]

    def _language_edits(self) -> Iterator[Edit]:
        language = self.language or (self.languages[1] and "-".join(parts_of(self.languages[1])))
        if not language and self._is_2:  # which demands one
            log.warning("%s names no target language, so the output says und. Set target_lang.", self.path)
            language = "und"
        for holder in self._holders:
            if language and not holder.get(self._language_attribute):
                yield self._file.setting(holder, {self._language_attribute: language})


def _units(parent: Element, settings: Mapping[str, str]) -> Iterator[tuple[Element, Mapping[str, str]]]:
    """Each with the attributes that it has or inherits."""
    for child in parent.children("file", "body", "group", *UNITS):
        own = {**settings, **{name: child.get(name) for name in INHERITED if child.get(name)}}
        yield from [(child, own)] if child.name in UNITS else _units(child, own)
