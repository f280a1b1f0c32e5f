"""XLIFF 1.2, with the dialects of Trados and memoQ, and XLIFF 2. Each segment is a unit."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.data.catalogues.inline import Segment, has_unclosed_protection, has_words
from seqrl.data.catalogues.text_file import Edit
from seqrl.data.catalogues.unit import AUTHOR, Catalogue, Filling, State
from seqrl.data.catalogues.xml_tree import Element, XmlFile, escaped, new_element
from seqrl.errors import InputError, require
from seqrl.languages import parse_code

log = logging.getLogger(__name__)

UNITS = ("trans-unit", "unit")
INHERITED = ("translate", "maxwidth", "size-unit", "original")
FOR_REVIEW = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
UNIT_FOR_REVIEW = {"approved": "no", "mq:status": "MachineTranslated"}  # where a unit has these
TRADOS_DRAFT = {"conf": "Draft", "origin": "mt", "origin-system": AUTHOR, "percent": None}
TRADOS_FINISHED = ("Translated", "ApprovedTranslation", "ApprovedSignOff")
MEMOQ_FINISHED = ("ManuallyConfirmed", "Reviewer1Confirmed", "Proofread")
FOR_REVIEW_2 = {"state": "translated", "subState": f"{AUTHOR}:needs-review"}
DOUBTS = ("fuzzy-match", "leveraged-mt", "mt-suggestion", "tm-suggestion", "rejected-")  # how such a qualifier starts


@dataclass(slots=True)
class Slot:
    """A segment of a unit, in either version."""

    source: Element
    target: Element | None
    state: State | None  # as the file has it, whatever the target is
    holder: Element | None = None  # of the state, where each segment has its own


class Xliff(Catalogue):
    def _read(self) -> None:
        self._file = XmlFile(self.path, self.format)
        root = self._file.root
        require(root.name == "xliff", f"{self.path}:{root.line}: expected the element xliff, not {root.name}.")
        self._is_2 = root.get("version").startswith("2")
        self._slots, self._edits = (_slots_2, _edits_2) if self._is_2 else (_slots_1, _edits_1)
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
            log.warning("%s:%d: %d limit(s) are not in characters, and are not read.", self.path, lines[0], len(lines))

    def _add_unit(self, element: Element, settings: Mapping[str, str]) -> None:
        where, name = f"{self.path}:{element.line}: the unit {element.get('id')!r}", element.get("id")
        fits = element.name == UNITS[self._is_2]
        require(fits, f"{where} is a {element.name}, which XLIFF {self._file.root.get('version')} does not have.")
        slots, places = self._slots(element, where), {}
        segments = [Segment(self._file, element, slot.source) for slot in slots]
        limit, total = self._limit(element, settings, where), sum(len(slot.source.text()) for slot in slots)
        for place, (slot, segment) in enumerate(zip(slots, segments, strict=True)):
            if not has_words(segment.source):
                continue
            target = segment.text_of(slot.target)
            target = target if has_words(target) else ""
            share = limit and max(1, limit * len(slot.source.text()) // max(1, total))
            extra = {"unit": name, "resname": element.get("resname") or element.get("name")}
            extra |= {"maxwidth": str(share or ""), **segment.columns}
            places[place], key = len(self.units), (settings.get("original"), name, place)
            state = _state("locked" if settings.get("translate") == "no" else slot.state, segment.source, target)
            self._add(segment.source, slot.source.line, key, extra, target, state)
        self._elements.append((element, places))

    def _limit(self, element: Element, settings: Mapping[str, str], where: str) -> int:
        """In characters, or 0. The standard's default unit is the pixel, but files that name none mean characters."""
        named = {name.rpartition(":")[2]: value for name, value in element.attributes.items()}
        width = settings.get("maxwidth") or named.get("sizeRestriction")
        is_in_characters = settings.get("size-unit", "char") in ("char", "xliff:codepoints")
        if (width and not is_in_characters) or named.keys() & {"maxbytes", "storageRestriction"}:
            self._in_other_units.append(element.line)
        limit = ((is_in_characters and width) or named.get("maxlengthchars", "")).rpartition(",")[2].strip()
        require(bool(re.fullmatch(r"[0-9]{0,9}|-1|\*", limit)), f"{where} has the limit {limit!r}, which is no number.")
        return int(limit) if limit.isdigit() else 0

    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        edits = list(self._language_edits()) if fillings else []
        for element, places in self._elements:
            if new := {place: fillings[unit] for place, unit in places.items() if unit in fillings}:
                slots = self._slots(element, "")
                segments = {place: Segment(self._file, element, slots[place].source) for place in new}
                contents = {place: segments[place].markup(new[place], self._file.newline) for place in new}
                notes = [f"segment {n + 1}: " * (len(slots) > 1) + note for n in new for note in new[n].notes]
                edits += self._edits(self._file, element, slots, contents, notes)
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
        language = self.language or (self.languages[1] and parse_code(self.languages[1]).tag)
        if not language and self._is_2:  # which demands one
            log.warning("%s names no target language, so the output says und. Set target_lang.", self.path)
            language = "und"
        for holder in self._holders:
            if language and not holder.get(self._language_attribute):
                yield self._file.setting(holder, {self._language_attribute: language})


def _units(parent: Element, settings: Mapping[str, str]) -> Iterator[tuple[Element, Mapping[str, str]]]:
    """Each with the attributes that it has or inherits."""
    if (profiles := parent.child("profiles")) and profiles.get("generalProfile"):  # XLIFF 2's unit of size
        settings = {**settings, "size-unit": profiles.get("generalProfile")}
    for child in parent.children("file", "body", "group", "bin-unit", *UNITS):
        inherited = {**settings, **{name: child.get(name) for name in INHERITED if child.get(name)}}
        yield from [(child, inherited)] if child.name in UNITS else _units(child, inherited)


def _state(stated: State | None, source: str, target: str) -> State:
    """A source that a tool has copied is no translation. Any other text may be a person's, in any state."""
    is_untouched = stated == "open" or (stated is None and not IS_OLD_RUN.get())
    if stated != "locked" and (not target or (target == source and is_untouched)):
        return "open"
    return "unreviewed" if stated == "open" else stated or "finished"


def _slots_1(unit: Element, where: str) -> list[Slot]:
    if (source := unit.child("source")) is None:
        raise InputError(f"{where} has no source.")
    target, state = unit.child("target"), _state_1(unit)
    sources, targets = _segments(unit.child("seg-source")), _segments(target)
    if not sources or (target and not targets and target.text().strip()):  # translated as a whole
        return [Slot(source, target, state)]
    by_id = {segment.get("mid"): segment for segment in targets}
    definitions = {seg.get("id"): seg for part in unit.children("seg-defs") for seg in part.children("seg")}
    slots = []
    for segment in sources:
        definition = definitions.get(segment.get("mid").replace("_x0020_", " "))
        stated = state if definition is None or state == "locked" else _trados_state(definition)
        slots.append(Slot(segment, by_id.get(segment.get("mid")), stated, definition))
    return slots


def _edits_1(
    file: XmlFile, unit: Element, slots: Sequence[Slot], contents: Mapping[int, str], notes: Sequence[str]
) -> Iterator[Edit]:
    target, last_source = unit.child("target"), unit.children("source", "seg-source")[-1]
    marks = {} if slots[0].holder else FOR_REVIEW  # Trados has a state for each segment
    if target and slots[0].source.name == "mrk" and all(slots[place].target for place in contents):
        yield file.setting(target, marks)
        yield from (file.filling(old, text) for place, text in contents.items() if (old := slots[place].target))
    else:
        content = _from_segments(file, unit, slots, contents) if slots[0].source.name == "mrk" else contents[0]
        yield file.filling(target, content, marks) if target else _new_target(file, last_source, content, marks)
    yield from (file.setting(holder, TRADOS_DRAFT) for place in contents if (holder := slots[place].holder))
    if unit_marks := {name: value for name, value in UNIT_FOR_REVIEW.items() if name in unit.attributes}:
        yield file.setting(unit, unit_marks)
    last = unit.children("source", "seg-source", "target", "note")[-1]
    for note in notes:
        yield file.after(last, new_element(f"{unit.prefix}note", escaped(note), {"from": AUTHOR}))


def _from_segments(file: XmlFile, unit: Element, slots: Sequence[Slot], contents: Mapping[int, str]) -> str:
    """A target that has the segments of the source, and all that is between them."""
    changes, segmented = [], unit.children("seg-source")[0]
    for place, slot in enumerate(slots):
        is_copied = slot.state == "locked" or not has_words(Segment(file, unit, slot.source).source)
        kept = slot.target or (slot.source if is_copied else None)
        old = file.raw(kept.inner_start, kept.inner_end) if kept else ""
        changes.append(file.filling(slot.source, contents.get(place, old)))
    return file.edited(changes, segmented.inner_start, segmented.inner_end).decode()


def _segments(parent: Element | None) -> list[Element]:
    children = parent.children("g", "mrk") if parent else []
    return [mark for child in children for mark in ([child] if child.get("mtype") == "seg" else _segments(child))]


def _state_1(unit: Element) -> State | None:
    target = unit.child("target")
    state, qualifier = (target.get(name) if target else "" for name in ("state", "state-qualifier"))
    is_meant_blank = target and not target.text().strip() and state in ("final", "signed-off")
    if is_meant_blank or unit.get("mq:locked") in ("locked", "true"):
        return "locked"
    if unit.get("approved") == "yes" or unit.get("mq:status") in MEMOQ_FINISHED:
        return "finished"
    if state in ("new", "needs-translation") or unit.get("mq:status") == "NotStarted":
        return "open"
    if state.startswith("needs-") or unit.get("mq:status"):
        return "unreviewed"
    is_doubted = (unit.get("approved") == "no" or qualifier.startswith(DOUBTS)) and not IS_OLD_RUN.get()
    if is_doubted and state not in ("final", "signed-off"):
        return "unreviewed" if state else "open"
    return "finished" if state else None


def _trados_state(definition: Element) -> State:
    if definition.get("locked") == "true":
        return "locked"
    if definition.get("conf") in TRADOS_FINISHED:
        return "finished"
    return "unreviewed" if definition.get("conf") and definition.get("origin") != "source" else "open"


def _slots_2(unit: Element, where: str) -> list[Slot]:
    slots, is_protected = [], any(map(has_unclosed_protection, unit.descendants("source")))
    for segment in unit.children("segment"):
        if (source := segment.child("source")) is None:
            raise InputError(f"{where} has a segment without a source.")
        slots.append(Slot(source, segment.child("target"), "locked" if is_protected else _state_2(segment), segment))
    if not slots and not unit.child("ignorable"):
        raise InputError(f"{where} has no segment.")
    return slots


def _edits_2(
    file: XmlFile, unit: Element, slots: Sequence[Slot], contents: Mapping[int, str], notes: Sequence[str]
) -> Iterator[Edit]:
    if notes:
        written = [new_element(f"{unit.prefix}note", escaped(note), {"category": AUTHOR}) for note in notes]
        if (holder := unit.child("notes")) is None:
            first = unit.children("originalData", "segment", "ignorable")[0]
            yield file.before(first, new_element(f"{unit.prefix}notes", "".join(written)))
        elif earlier := holder.children():
            yield from (file.after(earlier[-1], note) for note in written)
        else:
            yield file.filling(holder, "".join(written))
    for place, content in contents.items():
        slot = slots[place]
        assert slot.holder is not None
        yield file.setting(slot.holder, FOR_REVIEW_2)
        yield file.filling(slot.target, content) if slot.target else _new_target(file, slot.source, content, {})


def _state_2(segment: Element) -> State | None:
    state, target = segment.get("state"), segment.child("target")
    if state in ("reviewed", "final"):
        return "locked" if target and not target.text().strip() else "finished"
    if state in ("initial", ""):
        return "open" if state else None
    return "unreviewed" if segment.get("subState") == FOR_REVIEW_2["subState"] else "finished"


def _new_target(file: XmlFile, source: Element, content: str, marks: Mapping[str, str]) -> Edit:
    spacing = {"xml:space": source.get("xml:space") or None}
    return file.after(source, new_element(f"{source.prefix}target", content, {**spacing, **marks}))
