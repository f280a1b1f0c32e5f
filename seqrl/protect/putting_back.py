"""Puts a source's spans into its translation: each exactly once, whatever the model has written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from seqrl.protect.spans import SPACING, find_spans
from seqrl.protect.taking_out import NUMERAL, STAND_IN, Protected, Slot, size

Alignment = Sequence[tuple[float, float]]
"""For each token of a translation, where it stands and where its source does, as shares of the two texts."""

CLOSING = ".,:;!?)]…“”«»\"'"
_LOOKALIKES = {"{": "(", "}": ")", "@": "\uff20", "|": "\uff5c", "\\": "\uff3c"}  # which are no syntax
# A model may spell out the numeral 1, as in "Il y a une minute".
_WORD_FOR_1 = re.compile(r"(?i)\b(?:one|un[aeo]?|uma?|o|ein(?:e[mnrs]?)?|[eé][eé]n|jede?n\w*|оди?н\w*)\b")
NEIGHBOUR = 0.25  # what it is worth that a gap has the same punctuation or word beside it as the span had


@dataclass
class _Mark:
    """A slot in the translation."""

    slot: int
    start: int
    end: int  # the same as the start, if the model did not write it


def put_back(translation: str, found: Protected, alignment: Alignment = ()) -> str:
    """The translation of `found.text` with the source's spans, which `take_out` has found.

    A stand-in that is missing, or stands where it must not, is placed by the `alignment` and the words around it.

    Args:
        translation: What the model wrote for `found.text`.
        found: What `take_out` gave.
        alignment: For each token of the translation, a pair: where it stands, and where its source does, as shares of
            the two texts from 0 to 1. Without it, both texts are taken to run in the same order.
    """
    if not found.has_words:
        return found.source
    for plain, written in found.typography.items():
        translation = translation.replace(plain, written)
    text, marks = _read(_with_numeral(translation, found, alignment), found)
    if not (completed := _completed(text, marks, found, alignment)) and marks:  # then the source's own order is safe
        text = "".join(_between(text, marks)).replace("  ", " ")
    marks = completed or _completed(text, [], found, alignment, in_order=True)
    parts = _with_accelerator([_harmless(part, found) for part in _between(text, marks)], found.accelerator)
    slots, texts = [found.slots[mark.slot] for mark in marks], _span_texts(found, [mark.slot for mark in marks])
    for place, (mark, slot) in enumerate(zip(marks, slots, strict=True)):
        if mark.start == mark.end:
            _make_room(parts, place, slot, found.source)
    for place, slot in enumerate(slots):
        parts[place] = parts[place].rstrip() if slot.glued[0] else parts[place]
        parts[place + 1] = _glued(parts[place + 1], slot, found.source) if slot.glued[1] else parts[place + 1]
    parts[0] = parts[0].lstrip()
    parts[-1] = parts[-1].rstrip()
    pairs = zip(parts, [*texts, found.edges[1]], strict=True)
    return found.edges[0] + "".join(_quoted(part, span, found) + span for part, span in pairs)


def placed(translation: str, protected: Protected) -> list[int]:
    """The slots that the model has placed, in its order."""
    return [mark.slot for mark in _read(translation, protected)[1]]


def _with_numeral(translation: str, protected: Protected, alignment: Alignment) -> str:
    """With the stand-in 1 in the place of its word, or the text would have both."""
    slot = next((number for number, slot in enumerate(protected.slots) if slot.stand_in == "1"), None)
    if slot is None or "1" in re.findall(NUMERAL, translation) or not (words := [*_WORD_FOR_1.finditer(translation)]):
        return translation
    word = min(words, key=lambda word: _cost(translation, word.start(), protected, slot, alignment))
    return f"{translation[: word.start()]}1{translation[word.end() :]}"


def _read(translation: str, protected: Protected) -> tuple[str, list[_Mark]]:
    """The translation without the stand-ins that must not stand where they do, and the others."""
    numbers = {slot.stand_in: number for number, slot in enumerate(protected.slots) if slot.stand_in}
    if not numbers:
        return translation, []
    text, marks = "", list[_Mark]()
    in_source = re.sub("[-.]", "", protected.text).upper()  # x86 may come back as X86, and X.509 as X509
    for place, part in enumerate(re.split(rf"({STAND_IN}[0-9]+|{NUMERAL})", translation)):
        if place % 2 == 0 or (part not in numbers and (part in in_source or part.isdigit())):
            text += part.lstrip() if text.endswith(" ") else part
        elif part in numbers and protected.allows([*(mark.slot for mark in marks), numbers[part]]):
            marks.append(_Mark(numbers[part], len(text), len(text := text + part)))
    return text, marks


def _between(text: str, marks: list[_Mark]) -> list[str]:
    bounds = zip([0, *(mark.end for mark in marks)], [*(mark.start for mark in marks), len(text)], strict=True)
    return [text[start:end] for start, end in bounds]


def _completed(
    text: str, marks: list[_Mark], protected: Protected, alignment: Alignment, in_order: bool = False
) -> list[_Mark]:
    """With each missing slot in the best gap that its order allows. Empty if one has none: never `in_order`."""
    gaps = {0, len(text), *(edge for mark in marks for edge in (mark.start, mark.end))}
    gaps |= {edge for word in re.finditer(r"\w[\w'\u2019-]*|\S", text) for edge in word.span()}
    gaps -= {at for mark in marks for at in range(mark.start + 1, mark.end)}
    for number in sorted(set(range(len(protected.slots))) - {mark.slot for mark in marks}):
        costs = {gap: _cost(text, gap, protected, number, alignment) for gap in gaps}
        options = (
            [*marks[:place], _Mark(number, gap, gap), *marks[place:]]
            for gap in sorted(gaps, key=lambda gap: (costs[gap], gap))
            for place in range(len(marks), len(marks) - 1 if in_order else -1, -1)
            if (not place or marks[place - 1].end <= gap) and (place == len(marks) or gap <= marks[place].start)
        )
        allowed = (option for option in options if protected.allows([mark.slot for mark in option]))
        if not (marks := next(allowed, [])):
            break
    return marks


def _cost(text: str, gap: int, protected: Protected, number: int, alignment: Alignment) -> float:
    """The share of the translation that a gap puts on the wrong side of a slot."""
    slot, place = protected.slots[number], size(text[:gap]) / max(1, size(text))
    wrong = sum((written < place) != (source < slot.place) for written, source in alignment)
    cost = (wrong / len(alignment) + 0.5 * abs(place - slot.place)) if alignment else abs(place - slot.place)
    here = text[:gap], text[gap:]
    there = protected.source[: slot.spans[0].start], protected.source[slot.spans[-1].end :]
    cost -= NEIGHBOUR * sum(bool(a) and a == b for a, b in zip(_beside(*here), _beside(*there), strict=True))
    is_inside = 0 < gap < len(text) and " " not in text[gap - 1 : gap + 1]  # as between a word and its comma
    return cost + (1.0 if not slot.stand_in and (is_inside or place in (0, 1)) else 0.01 * is_inside)


def _beside(before: str, after: str) -> tuple[str, str]:
    """The word or the mark on each side. All quotation marks are alike."""
    left, right = re.findall(r"\w+|\S", before[-40:])[-1:], re.findall(r"\w+|\S", after[:40])[:1]
    left, right = ([re.sub("[\"'`«»\u2018-\u201f]", '"', word) for word in words] for words in (left, right))
    return "".join(left), "".join(right)


def _make_room(parts: list[str], place: int, slot: Slot, source: str) -> None:
    """Spaces around a slot that the model did not write, but none towards the punctuation that it touched."""
    left, right = parts[place], parts[place + 1]
    if slot.glued[0] is not None or _beside(left[-1:], "") != _beside(source[: slot.spans[0].start], ""):
        parts[place] = left.rstrip() + " "
    if not right.lstrip().startswith(tuple(".,:;!?" if slot.glued[1] is False else CLOSING)):
        parts[place + 1] = " " + right.lstrip()


def _glued(text: str, slot: Slot, source: str) -> str:
    """What follows an opening tag. A model takes its stand-in for a name, and may join the next word on by a hyphen."""
    has_own = source.startswith("-", slot.spans[-1].end) or slot.spans[-1].kind != "tag"
    return text.lstrip() if has_own else re.sub(r"^-(?=[^\W\d])", "", text.lstrip())


def _span_texts(protected: Protected, order: list[int]) -> list[str]:
    """Those of the slots, with numbers for printf arguments whose order has changed."""
    written = [span for number in order for span in protected.slots[number].spans if span in protected.numbered]
    numbers = {span: n for n, span in enumerate(protected.numbered, 1)} if written != protected.numbered else {}
    return [
        "".join(f"%{numbers[s]}${s.text[1:]}" if s in numbers else s.text for s in protected.slots[number].spans)
        for number in order
    ]


def _harmless(text: str, protected: Protected) -> str:
    """What the model wrote, with nothing in it that the source's program would take for a span."""
    syntax, kinds = protected.syntax, {span.kind for slot in protected.slots for span in slot.spans}
    harmless = {"percent"} | ({"qt"} - kinds)  # Turkish writes a percentage as %50
    while span := next((span for span in find_spans(text) if span.kind not in harmless), None):
        text = text[: span.start] + " " * (span.kind == SPACING) + text[span.end :]
    if syntax.doubles_percent:
        text = text.replace("%", "%%")
    text = text.translate({ord(sign): _LOOKALIKES[sign] for sign in syntax.reserved})
    if syntax.quoting == "icu":
        text = re.sub("<" if "#" in protected.text else "[<#]", "", text)
    if syntax.has_markup:
        text = text if "&" in protected.text else text.replace("&", "&amp;")
        text = text.replace("<", "&lt;")
    return text


def _quoted(text: str, following: str, protected: Protected) -> str:
    """With apostrophes that start no quotation. Every syntax takes the curly one of d\u2019{name} for plain text."""
    quoting = protected.syntax.quoting
    if quoting == "java":
        return text.replace("'", "''")
    if quoting != "none" and following.startswith(("{", "<", "#", "'")):
        text = re.sub(r"(?<=\w)'$" if quoting == "icu" else "'$", "\u2019", text)
    return re.sub(r"(?<!\w)'|'(?!\w)", "''", text) if quoting == "icu" else text


def _with_accelerator(parts: list[str], accelerator: str) -> list[str]:
    """The mark goes before the source's letter, at a word's start if it can, or else before the first letter."""
    if not accelerator:
        return parts
    mark, letter = accelerator[:-1], re.escape(accelerator[-1])
    for wanted in (rf"(?<!\w){letter}", letter, "[a-z]", r"[^\W\d_]"):
        for place, part in enumerate(parts):
            hidden = re.sub(r"&\w+;", lambda entity: " " * len(entity[0]), part)
            if match := re.search(wanted, hidden, re.IGNORECASE):
                return [*parts[:place], part[: match.start()] + mark + part[match.start() :], *parts[place + 1 :]]
    return [*parts[:-1], f"{parts[-1]}({accelerator})"]
