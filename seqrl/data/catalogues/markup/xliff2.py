"""Where XLIFF 2 keeps a unit's segments, states and notes."""

from collections.abc import Iterator, Mapping, Sequence

from seqrl.data.catalogues.markup.inline import has_unclosed_protection
from seqrl.data.catalogues.markup.slot import Slot
from seqrl.data.catalogues.markup.tree import Edit, Element, XmlFile, escaped, new_element
from seqrl.data.catalogues.unit import AUTHOR, State
from seqrl.errors import InputError

FOR_REVIEW = {"state": "translated", "subState": f"{AUTHOR}:needs-review"}


def slots(unit: Element, where: str) -> list[Slot]:
    found, is_protected = [], any(map(has_unclosed_protection, unit.descendants("source")))
    for segment in unit.children("segment"):
        if (source := segment.child("source")) is None:
            raise InputError(f"{where} has a segment without a source.")
        found.append(Slot(source, segment.child("target"), "locked" if is_protected else _state(segment), segment))
    if not found and not unit.child("ignorable"):
        raise InputError(f"{where} has no segment.")
    return found


def edits(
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
        yield file.setting(slot.holder, FOR_REVIEW)
        if slot.target:
            yield file.filling(slot.target, content)
        else:
            spacing = {"xml:space": slot.source.get("xml:space") or None}
            yield file.after(slot.source, new_element(f"{unit.prefix}target", content, spacing))


def _state(segment: Element) -> State:
    state, target = segment.get("state"), segment.child("target")
    if state in ("reviewed", "final"):
        return "locked" if target and not target.text().strip() else "finished"
    if state == "initial":
        return "open"
    return "unreviewed" if segment.get("subState") == FOR_REVIEW["subState"] else "finished"
