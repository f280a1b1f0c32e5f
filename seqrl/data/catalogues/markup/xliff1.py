"""Where XLIFF 1.2, Trados and memoQ keep a unit's segments, states and notes."""

from collections.abc import Iterator, Mapping, Sequence

from seqrl.data.catalogues.markup.inline import Segment, has_words
from seqrl.data.catalogues.markup.slot import Slot
from seqrl.data.catalogues.markup.tree import Edit, Element, XmlFile, escaped, new_element
from seqrl.data.catalogues.unit import AUTHOR, State
from seqrl.errors import InputError

FOR_REVIEW = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
UNIT_FOR_REVIEW = {"approved": "no", "mq:status": "MachineTranslated"}  # where a unit has these
TRADOS_DRAFT = {"conf": "Draft", "origin": "mt", "origin-system": AUTHOR, "percent": None}
TRADOS_FINISHED = ("Translated", "ApprovedTranslation", "ApprovedSignOff")
MEMOQ_FINISHED = ("ManuallyConfirmed", "Reviewer1Confirmed", "Proofread")


def slots(unit: Element, where: str) -> list[Slot]:
    if (source := unit.child("source")) is None:
        raise InputError(f"{where} has no source.")
    target, state = unit.child("target"), _state(unit)
    sources, targets = _segments(unit.child("seg-source")), _segments(target)
    if not sources or (target and not targets and target.text().strip()):  # translated as a whole
        return [Slot(source, target, state)]
    by_id = {segment.get("mid"): segment for segment in targets}
    definitions = {seg.get("id"): seg for part in unit.children("seg-defs") for seg in part.children("seg")}
    found = []
    for segment in sources:
        definition = definitions.get(segment.get("mid").replace("_x0020_", " "))
        own = state if definition is None or state == "locked" else _trados_state(definition)
        found.append(Slot(segment, by_id.get(segment.get("mid")), own, definition))
    return found


def edits(
    file: XmlFile, unit: Element, slots: Sequence[Slot], contents: Mapping[int, str], notes: Sequence[str]
) -> Iterator[Edit]:
    target, last_source = unit.child("target"), unit.children("source", "seg-source")[-1]
    marks = {} if slots[0].holder else FOR_REVIEW  # Trados has a state for each segment
    if target and slots[0].source.name == "mrk" and all(slots[place].target for place in contents):
        yield file.setting(target, marks)
        yield from (file.filling(old, text) for place, text in contents.items() if (old := slots[place].target))
    else:
        content = _from_segments(file, last_source, slots, contents) if slots[0].source.name == "mrk" else contents[0]
        if target:
            yield file.filling(target, content, marks)
        else:
            spacing = {"xml:space": last_source.get("xml:space") or None}
            yield file.after(last_source, new_element(f"{unit.prefix}target", content, spacing | marks))
    yield from (file.setting(holder, TRADOS_DRAFT) for place in contents if (holder := slots[place].holder))
    if own := {name: value for name, value in UNIT_FOR_REVIEW.items() if name in unit.attributes}:
        yield file.setting(unit, own)
    last = unit.children("source", "seg-source", "target", "note")[-1]
    for note in notes:
        yield file.after(last, new_element(f"{unit.prefix}note", escaped(note), {"from": AUTHOR}))


def _from_segments(file: XmlFile, segmented: Element, slots: Sequence[Slot], contents: Mapping[int, str]) -> str:
    """A target that has the segments of the source, and all that is between them."""
    changes = []
    for place, slot in enumerate(slots):
        is_copied = slot.state == "locked" or not has_words(Segment(file, slot.source).source)
        kept = slot.target or (slot.source if is_copied else None)
        old = file.raw(kept.inner_start, kept.inner_end) if kept else ""
        changes.append(file.filling(slot.source, contents.get(place, old)))
    return file.edited(changes, segmented.inner_start, segmented.inner_end).decode()


def _segments(parent: Element | None) -> list[Element]:
    children = parent.children("g", "mrk") if parent else []
    return [one for child in children for one in ([child] if child.get("mtype") == "seg" else _segments(child))]


def _state(unit: Element) -> State:
    state = target.get("state") if (target := unit.child("target")) else ""
    is_meant_blank = target and not target.text().strip() and state in ("final", "signed-off")
    if is_meant_blank or unit.get("mq:locked") in ("locked", "true"):
        return "locked"
    if unit.get("approved") == "yes" or unit.get("mq:status") in MEMOQ_FINISHED:
        return "finished"
    if state in ("new", "needs-translation") or unit.get("mq:status") == "NotStarted":
        return "open"
    return "unreviewed" if state.startswith("needs-") or unit.get("mq:status") else "finished"


def _trados_state(definition: Element) -> State:
    if definition.get("locked") == "true":
        return "locked"
    if definition.get("conf") in TRADOS_FINISHED:
        return "finished"
    return "unreviewed" if definition.get("conf") and definition.get("origin") != "source" else "open"
