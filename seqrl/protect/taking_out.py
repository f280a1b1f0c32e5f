"""Replaces a text's spans with stand-ins: words that a pretrained model copies into its translation."""

import re
from collections.abc import Sequence
from itertools import count, islice
from typing import Any

import regex

from seqrl.errors import require
from seqrl.protect.all_spans import accelerator_in, all_spans, marks_in, tag_pairs
from seqrl.protect.characters import alphabet_of, is_foreign, spelled_out
from seqrl.protect.placeholder_syntax import ARGUMENT_NUMBER, PATTERNS, Span
from seqrl.protect.slots import SPACING, STAND_IN, Protected, Slot, size

MOST_SPANS = 200  # in one text
_UNNUMBERED = re.compile(rf"(?!%\d+\$|%\(){PATTERNS['printf']}|\{{[}}:!]")  # an argument that goes by its order
_TARGET_TAG = re.compile(r">>\w+<<|<2[a-z]{2,3}(?:_\w+)?>")  # from which Marian and MADLAD learn the language
_EMOJI = regex.compile(r"(?:(?![©®™])(?=[\p{Extended_Pictographic}\p{Regional_Indicator}\u25a0-\u27bf·])\X)+")


def take_out(
    text: str, terms: Sequence[str] = (), pattern: str | None = None, numbers: bool = False, tokenizer: Any = None
) -> Protected:
    """The source as a model should see it, in `.text`, with all that `put_back` needs.

    Args:
        text: The source.
        terms: Words that must not be translated.
        pattern: A regular expression for further spans.
        numbers: Whether printf arguments may get numbers, as in C's %2$s. Otherwise they keep their order.
        tokenizer: The model's Hugging Face tokenizer. The signs and words that it cannot read are then spans too.
    """
    alphabet = None if tokenizer is None else alphabet_of(tokenizer)
    unreadable = alphabet.unreadable(text) if alphabet else []
    tag = _TARGET_TAG.match(text)
    spans = [span for span in all_spans(text, terms, pattern, unreadable) if not tag or span.start >= tag.end()]
    require(len(spans) <= MOST_SPANS, f"protect takes {MOST_SPANS} spans in a text, and this has {len(spans):,}")
    mark, pairs = accelerator_in(text, spans), tag_pairs(spans)
    start, end, spans = _without_edges(text, [span for span in spans if span.start not in mark], pairs)
    found, runs = Protected(text, terms, pattern), _runs(spans, pairs)
    found.edges, found.accelerator = (text[:start], text[end:]), text[mark.start : mark.stop + 1] if mark else ""
    stand_ins = iter(_stand_ins(text, sum(run[0].kind != SPACING for run in runs)))
    found.slots = [Slot(run, "" if run[0].kind == SPACING else next(stand_ins)) for run in runs]
    slot_of = {span: number for number, slot in enumerate(found.slots) for span in slot.spans}
    found.pairs = [(slot_of[a], slot_of[b]) for a, b in pairs.items() if a in slot_of and slot_of[a] != slot_of[b]]

    unnumbered = [span for span in spans if span.kind == "printf" and not re.search(r"[$(]", span.text)]
    # All arguments need a number or none, and one such as that of <a href="%s"> would get none.
    are_all = text.replace("%%", "").count("%") == len(unnumbered)
    found.numbered = unnumbered if numbers and are_all and not any("*" in span.text for span in unnumbered) else []
    ordered = [span for span in spans if _UNNUMBERED.search(span.text) and span not in found.numbered]
    if any(span.kind == "choice" for span in spans):  # nothing may leave its branch
        ordered = spans
    found.chain = sorted({slot_of[span] for span in ordered})

    placed = [(slot.spans[0].start, slot.spans[-1].end, slot.stand_in) for slot in found.slots]
    found.text, offsets = _joined(text, start, end, placed, mark)
    for number, (slot, offset) in enumerate(zip(found.slots, offsets, strict=True)):
        slot.place = (size(found.text[:offset]) + size(slot.stand_in) / 2) / max(1, size(found.text))
        slot.glued = _glue(found, number)
    if alphabet:
        found.text, found.typography = found.text.translate(alphabet.plain_marks(text)), alphabet.typography(text)
        found.unreadable = [text[first:last] for first, last in unreadable]
        found.is_foreign = is_foreign(text, unreadable)
    return found


def with_stand_ins(translation: str, found: Protected) -> str:
    """A reference as the model should write it. A span that its source lacks stays as it is."""
    if found.text == found.source:  # nothing will be put back, so the model has to write all white space too
        return translation
    copied = [match.span() for match in spelled_out(found.unreadable).finditer(translation)] if found.unreadable else []
    spans = all_spans(translation, found.terms, found.pattern, copied)
    marks = (at for at in marks_in(translation, spans) if translation[at.start : at.stop] == found.accelerator[:-1])
    mark = next(marks, range(0))
    spans = [span for span in spans if span.start not in mark]
    unused = {span: slot for slot in found.slots for span in slot.spans}
    arguments = [span for span in unused if span.kind == "printf" and "(" not in span.text]
    placed, written, edges = [], set(), "".join(found.edges)
    for span in spans:
        number = ARGUMENT_NUMBER.search(span.text) if span.kind == "printf" else None
        same = [own for own in unused if own.text == span.text]
        same += [own for own in arguments[int(number[1]) - 1 :][:1] if own in unused] if number else []
        if same and span.kind != SPACING:
            stand_in = unused.pop(same[0]).stand_in
            placed.append((span.start, span.end, stand_in * (stand_in not in written)))
            written.add(stand_in)
        elif span.kind == SPACING or (span.text in edges and (span.kind == "tag" or _EMOJI.fullmatch(span.text))):
            placed.append((span.start, span.end, ""))
    return re.sub("  +", " ", _joined(translation, 0, len(translation), placed, mark)[0])


def _stand_ins(text: str, wanted: int) -> list[str]:
    """None is in the text. All have one length, so that none begins another."""
    for digits in count():
        words = (f"{STAND_IN}{number}" for number in range(10**digits, 10 ** (digits + 1)))
        if len(free := list(islice((word for word in words if word not in text), wanted))) == wanted:
            break
    return free


def _without_edges(text: str, spans: list[Span], pairs: dict[Span, Span]) -> tuple[int, int, list[Span]]:
    """Where the text starts and ends inside the spacing, emoji and tags around all of it, and the spans in there."""
    start, end, spans = 0, len(text), list(spans)
    while True:
        start, end = end - len(text[start:end].lstrip()), start + len(text[start:end].rstrip())
        end = max(start, end)
        spans = [span for span in spans if span.end > start and span.start < end]
        if not spans:
            return start, end, spans
        first, last = spans[0], spans[-1]
        if (first.kind == SPACING or _is_emoji(first, spans)) and first.start <= start:
            start = first.end
        elif (last.kind == SPACING or _is_emoji(last, spans)) and last.end >= end:
            end = last.start
        elif (first.start, last.end) == (start, end) and pairs.get(first) == last:
            start, end = first.end, last.start
        else:
            return start, end, spans


def _is_emoji(span: Span, spans: list[Span]) -> bool:
    """Or a bullet, if it touches no placeholder. Given a stand-in, t5-small translates "Great job X1" as "X1"."""
    touching = (other for other in spans if other.end == span.start or other.start == span.end)
    return bool(_EMOJI.fullmatch(span.text)) and all(other.kind in (SPACING, "tag") for other in touching)


def _runs(spans: list[Span], pairs: dict[Span, Span]) -> list[list[Span]]:
    """Spans that touch, with at most one tag whose partner is elsewhere."""
    touching: list[list[Span]] = []
    for span in spans:
        before = touching[-1][-1] if touching else None
        if not (before and before.end == span.start and SPACING not in (before.kind, span.kind)):
            touching.append([])
        touching[-1].append(span)
    partners = pairs | {last: first for first, last in pairs.items()}
    runs = []
    for run in touching:
        cuts = [place for place, span in enumerate(run) if partners.get(span, span) not in run][1:]
        runs += [run[start:end] for start, end in zip([0, *cuts], [*cuts, len(run)], strict=True)]
    return runs


def _joined(text: str, start: int, end: int, placed: list[tuple[int, int, str]], mark: range) -> tuple[str, list[int]]:
    """The text with a word in each place and without the mark, and where those words begin. None touches a letter."""
    joined, offsets, needs_space = "", [], False
    for first, last, word in [*placed, (end, end, "")]:
        between = "".join(text[at] for at in range(start, first) if at not in mark)
        joined += " " * (needs_space and bool(re.match(r"\w", between))) + between
        joined += " " * (first < last and bool(re.search(r"\w$" if word else r"\S$", joined)))
        offsets.append(len(joined))
        joined, start, needs_space = joined + word, last, bool(word)
    return joined.strip(), offsets[:-1]


def _glue(found: Protected, number: int) -> tuple[bool | None, bool | None]:
    """A side that touched a word or a span must do so again, and so must the inner side of a tag."""
    slot = found.slots[number]
    start, end = slot.spans[0].start, slot.spans[-1].end
    others = {edge for one in found.slots if one is not slot for edge in (one.spans[0].start, one.spans[-1].end)}
    closes, opens = (any(pair[side] == number for pair in found.pairs) for side in (1, 0))

    def side(neighbour: str, edge: int, is_inner: bool) -> bool | None:
        if not slot.stand_in:
            return True
        if not neighbour.strip():
            return False
        return True if is_inner or edge in others or re.match(r"\w", neighbour) else None

    inside = len(found.edges[0]), len(found.source) - len(found.edges[1])
    left, right = found.source[max(start - 1, inside[0]) : start], found.source[end : min(end + 1, inside[1])]
    return side(left, start, closes), side(right, end, opens)
