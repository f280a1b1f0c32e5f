"""Replaces a text's spans with stand-ins: words that a pretrained model copies into its translation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import regex

from seqrl.errors import require
from seqrl.protect.characters import alphabet_of, is_foreign, spelled_out
from seqrl.protect.choices import COUNT
from seqrl.protect.spans import (
    ARGUMENT_NUMBER,
    KEPT_ORDER,
    SPACING,
    Span,
    Syntax,
    find_spans,
    kept_spans,
    marks_in,
    masked,
    syntax_of,
    tag_pairs,
)

STAND_IN = "X"  # and a number. Around it, t5-small translates better than around [1], %1 or a name
NUMERAL = r"(?<![0-9X])(?<![0-9][.,])[0-9]+(?![.,]?[0-9])"  # as the stand-in of a plural's count is found
MOST_SPANS = 200  # in one text
_EMOJI = regex.compile(r"(?:(?![©®™])(?=[\p{Extended_Pictographic}\p{Regional_Indicator}\u25a0-\u27bf·])\X)+")


@dataclass
class Slot:
    """Spans that touch each other, and so move together."""

    spans: list[Span]
    stand_in: str  # the word that the model sees. Spacing has none, and is always placed by alignment.
    place: float = 0.0  # where it stands, as a share of the model's input
    # Whether its left and its right side take no space. None leaves that to the model.
    glued: tuple[bool | None, bool | None] = (False, False)


class Protected:  # no dataclass, which Lightning would rebuild when it casts a batch
    """What `take_out` makes of a source. The model translates `text`."""

    def __init__(self, source: str, syntax: Syntax, terms: Sequence[str], pattern: str | None) -> None:
        self.source, self.syntax, self.terms, self.pattern = source, syntax, terms, pattern
        self.text = ""
        self.slots: list[Slot] = []
        self.edges = "", ""  # what stands around the whole text, and needs no stand-in
        self.accelerator = ""  # its mark and letter, as in _O
        self.pairs: list[tuple[int, int]] = []  # the slots of each opening tag and its closing one
        self.chain: list[int] = []  # slots that must keep their order
        self.numbered: list[Span] = []  # printf arguments that get numbers if their order changes
        self.unreadable: list[str] = []  # the signs and words that were taken out because the tokenizer lacks them
        self.is_foreign = False  # whether those are most of the words
        self.typography: dict[str, str] = {}  # the source's spelling of what the model writes plainly, as … of ...

    @property
    def has_words(self) -> bool:
        """Without any there is nothing to translate."""
        return sum(map(str.isalpha, self.text)) > sum(STAND_IN in slot.stand_in for slot in self.slots)

    def allows(self, order: Sequence[int]) -> bool:
        """Whether these slots may stand in this order, with the others still to be placed."""
        at = {slot: place for place, slot in enumerate(order)}
        chained = [at[slot] for slot in self.chain if slot in at]
        spans = [(at[first], at[last]) for first, last in self.pairs if first in at and last in at]
        is_tangled = any(a >= b or any(a < c < b < d for c, d in spans) for a, b in spans)
        return len(at) == len(order) and chained == sorted(chained) and not is_tangled


def has_words(translation: str) -> bool:
    return any(map(str.isalpha, re.sub(rf"{STAND_IN}[0-9]+", "", translation)))


def size(text: str) -> int:
    """Without spaces, which a tokenizer adds and drops."""
    return len("".join(text.split()))


def take_out(
    text: str,
    terms: Sequence[str] = (),
    pattern: str | None = None,
    numbers: bool = False,
    tokenizer: Any = None,
    syntax: Syntax | None = None,
    phrases: Sequence[str] = (),
) -> Protected:
    """The source as a model should see it, in `.text`, with all that `put_back` needs.

    Args:
        text: The source.
        terms: Words that must not be translated.
        pattern: A regular expression for further spans.
        numbers: Whether printf arguments may get numbers, as in C's %2$s. Otherwise they keep their order.
        tokenizer: The model's Hugging Face tokenizer. The signs and words that it cannot read are then spans too.
        syntax: That of the message which the text is from. By default the text itself shows it.
        phrases: What the model will be made to write. A name among them is no span, or it would come twice.
    """
    alphabet = None if tokenizer is None else alphabet_of(tokenizer)
    unreadable = alphabet.unreadable(text) if alphabet else []
    protected = Protected(text, syntax or syntax_of(text), terms, pattern)
    spans = kept_spans(text, protected.syntax, terms, pattern, unreadable)
    require(len(spans) <= MOST_SPANS, f"protect takes {MOST_SPANS} spans in a text, and this has {len(spans):,}")
    mark = next((range(span.start, span.end) for span in spans if span.kind == "mark"), range(0))
    spans = [s for s in spans if s.kind != "mark" and not (s.kind in ("code", "name") and s.text in phrases)]
    pairs = tag_pairs(spans)
    start, end, spans = _without_edges(text, spans, pairs)
    protected.edges = text[:start], text[end:]
    protected.accelerator = text[mark.start : mark.stop + 1] if mark else ""
    runs = _runs(spans, pairs)
    protected.slots = list(map(Slot, runs, _stand_ins(text, runs, protected.syntax)))
    slot_of = {span: number for number, slot in enumerate(protected.slots) for span in slot.spans}
    protected.pairs = [(slot_of[a], slot_of[b]) for a, b in pairs.items() if a in slot_of and slot_of[a] != slot_of[b]]

    ordered = [span for span in spans if goes_by_order(span, protected.syntax)]
    # All arguments need a number or none, and one such as that of <a href="%s"> would get none.
    unnumbered = [span for span in ordered if span.kind == "printf" and "*" not in span.text]
    if (numbers or protected.syntax.numbers_arguments) and text.replace("%%", "").count("%") == len(unnumbered):
        protected.numbered, ordered = unnumbered, [span for span in ordered if span not in unnumbered]
    if any(span.kind == "choice" for span in spans):  # nothing may leave its branch
        ordered = spans
    protected.chain = sorted({slot_of[span] for span in ordered})

    placed = [(slot.spans[0].start, slot.spans[-1].end, slot.stand_in) for slot in protected.slots]
    protected.text, offsets = _joined(text, start, end, placed, mark)
    for number, (slot, offset) in enumerate(zip(protected.slots, offsets, strict=True)):
        slot.place = (size(protected.text[:offset]) + size(slot.stand_in) / 2) / max(1, size(protected.text))
        slot.glued = _glue(protected, number)
    protected.text = _unquoted(protected.text, protected.syntax)
    if alphabet:
        protected.text = protected.text.translate(alphabet.plain_marks(text))
        protected.typography = alphabet.typography(text)
        protected.unreadable = [text[first:last] for first, last in unreadable]
        protected.is_foreign = is_foreign(text, unreadable)
    return protected


def with_stand_ins(translation: str, protected: Protected) -> str:
    """A reference as the model should write it. A span that its source lacks stays as it is."""
    if protected.text == protected.source:  # nothing will be put back, so the model has to write all white space too
        return _unquoted(translation, protected.syntax)
    copies = spelled_out(protected.unreadable).finditer(translation) if protected.unreadable else ()
    copied = [match.span() for match in copies]
    spans = kept_spans(translation, protected.syntax, protected.terms, protected.pattern, copied)
    marks = (range(s.start, s.end) for s in marks_in(translation, spans) if s.text == protected.accelerator[:-1])
    mark = next(marks, range(0))
    unused = {span: slot for slot in protected.slots for span in slot.spans}
    arguments = [span for span in unused if span.kind == "printf" and "(" not in span.text]
    placed, written, edges = [], set(), "".join(protected.edges)
    for span in (span for span in spans if span.start not in mark):
        number = ARGUMENT_NUMBER.search(span.text) if span.kind == "printf" else None
        same = [other for other in unused if other.text == span.text]
        same += [other for other in arguments[int(number[0]) - 1 :][:1] if other in unused] if number else []
        if same and span.kind != SPACING:
            stand_in = unused.pop(same[0]).stand_in
            placed.append((span.start, span.end, stand_in * (stand_in not in written)))
            written.add(stand_in)
        elif span.kind == SPACING or (span.text in edges and (span.kind == "tag" or _EMOJI.fullmatch(span.text))):
            placed.append((span.start, span.end, ""))
    return _unquoted(re.sub("  +", " ", _joined(translation, 0, len(translation), placed, mark)[0]), protected.syntax)


def _unquoted(text: str, syntax: Syntax) -> str:
    return text.replace("''", "'") if syntax.quoting in ("java", "icu") else text


def goes_by_order(span: Span, syntax: Syntax) -> bool:
    """Whether it is or holds an argument with neither a name nor a number, such as %s, {} or Lisp's ~a."""
    if span.kind == "tag":
        return KEPT_ORDER in span.text or any(goes_by_order(s, syntax) for s in find_spans(span.text[1:], syntax))
    is_unnamed = span.kind == "printf" and not re.match(r"%(?:\d+\$|\(|<(?!PRI)\w+>)", span.text)
    return is_unnamed or bool(re.match(r"'?\{[}:!]|~[A-Za-z]", span.text))


def _stand_ins(text: str, runs: list[list[Span]], syntax: Syntax) -> list[str]:
    """One for each run, and none that is in the text. All names have one length, so that none begins another."""
    words = {place: "" for place, run in enumerate(runs) if run[0].kind == SPACING}
    spans = [span for run in runs for span in run]
    for place, run in enumerate(runs):
        numeral = _numeral(run, syntax)
        if numeral and numeral not in (*words.values(), *re.findall(NUMERAL, masked(text, spans))):
            words[place] = numeral
    unnamed = [place for place in range(len(runs)) if place not in words]
    for digits in count():
        names = (f"{STAND_IN}{number}" for number in range(10**digits, 10 ** (digits + 1)))
        if len(free := list(islice((name for name in names if name not in text), len(unnamed)))) == len(unnamed):
            break
    return [word for _, word in sorted([*words.items(), *zip(unnamed, free, strict=True)])]


def _numeral(run: list[Span], syntax: Syntax) -> str:
    """That for a plural's count, perhaps between tags. A model would take a name for part of the noun."""
    written = "".join(span.text for span in run if span.kind != "tag")
    if in_branch := COUNT.fullmatch(written):
        return in_branch[1]
    numeral, _, placeholder = syntax.plural_count.partition(" ")
    return numeral * (written == placeholder)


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


def _glue(protected: Protected, number: int) -> tuple[bool | None, bool | None]:
    """A side that touched a word or a span must do so again, and so must the inner side of a tag."""
    slot = protected.slots[number]
    start, end = slot.spans[0].start, slot.spans[-1].end
    other_slots = (other for other in protected.slots if other is not slot)
    others = {edge for other in other_slots for edge in (other.spans[0].start, other.spans[-1].end)}
    closes, opens = (any(pair[side] == number for pair in protected.pairs) for side in (1, 0))

    def side(neighbour: str, edge: int, is_inner: bool) -> bool | None:
        if not slot.stand_in:
            return True
        if not neighbour.strip():
            return False
        return True if is_inner or edge in others or re.match(r"\w", neighbour) else None

    inside = len(protected.edges[0]), len(protected.source) - len(protected.edges[1])
    left, right = protected.source[max(start - 1, inside[0]) : start], protected.source[end : min(end + 1, inside[1])]
    return side(left, start, closes), side(right, end, opens)
