"""Everything in a text that `protect` keeps: the spans that a program reads, and a user's own."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby

from seqrl.protect.expression import Expression
from seqrl.protect.slots import SPACING
from seqrl.protect.spans import ACCELERATOR, Span, find_spans, tag_name

_VERBATIM = re.compile(
    r"&(?:[a-zA-Z]\w{1,30}|#\d{1,7}|#[xX][0-9a-fA-F]{1,6});"  # an entity
    r"|(?:\b[a-z]{2,8}://|\bwww\.)[^\s<>\"\u00bb\u00ab\u201c\u201d]*[\w/#=]"  # a URL, without a sentence's punctuation
    r"|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"
    r"|[<>{}\\^~`]"  # which many tokenizers lack
)
_SPACING = re.compile(r"\s*[\t\r\n]\s*|(?<![.!?])  +")
LONGEST_LABEL = 80  # characters. In a longer text, a mark is no accelerator.


def all_spans(text: str, terms: Sequence[str], pattern: str | None) -> list[Span]:
    """From left to right. Where two overlap, the one that a program reads stays whole, and the other touches it."""
    parsed = [_with_its_space(span, text) for span in find_spans(text)]
    kinds = [""] * len(text)
    verbatim = [match.span() for finder in (_VERBATIM, *_term_finders(tuple(terms))) for match in finder.finditer(text)]
    for start, end in [*verbatim, *(own_pattern(pattern).places(text) if pattern else ())]:
        kinds[start:end] = ["verbatim"] * (end - start)
    # A line break takes the spaces around it along. A tab or an indent would be lost in the tokenizer too.
    for start, end in (match.span() for match in _SPACING.finditer(text)):
        kinds[start:end] = [kind or SPACING for kind in kinds[start:end]]
    for span in parsed:
        kinds[span.start : span.end] = [SPACING if span.kind == SPACING else ""] * len(span.text)
    spans, at = [span for span in parsed if span.kind != SPACING], 0
    for kind, run in groupby(kinds):
        start, at = at, at + len(list(run))
        spans += [Span(kind, start, text[start:at])] * bool(kind)
    return sorted(spans, key=lambda span: span.start)


def tag_pairs(spans: Sequence[Span]) -> dict[Span, Span]:
    """Each closing tag by its opening one. Pairs never cross: a tag that would, or is never closed, is in none."""
    pairs: dict[Span, Span] = {}
    opened: dict[tuple[object, ...], list[Span]] = {}  # each branch of a choice has its own
    for span in (span for span in spans if span.kind == "tag" and not span.text.endswith("/>")):
        stack = opened.setdefault(span.within, [])
        if not span.text.startswith("</"):
            stack.append(span)
        elif places := [place for place, tag in enumerate(stack) if tag_name(tag.text) == tag_name(span.text)]:
            pairs[stack[places[-1]]] = span
            del stack[places[-1] :]
    return pairs


def accelerator_in(text: str, spans: Sequence[Span]) -> int | None:
    """The place of a label's one mark, as in `_Open`, `E_xit` or `&File`, and not of that in `file_name` or `R&D`."""
    if len(text) > LONGEST_LABEL:
        return None
    marks = [m.start() for m in ACCELERATOR.finditer(text) if not any(s.start <= m.start() < s.end for s in spans)]
    if len(marks) != 1:
        return None
    [at] = marks
    before, after = re.split(r"\W", text[:at])[-1], re.split(r"\W", text[at + 1 :])[0]
    return at if not before or (before[0].isupper() and after.islower()) else None


def _with_its_space(span: Span, text: str) -> Span:
    """No word may come between the branches of a choice, so those must touch."""
    start = len(text[: span.start].rstrip()) if span.kind in ("branch", "choice_end") else span.start
    return replace(span, start=start, text=text[start : span.end])


@lru_cache(maxsize=8)
def own_pattern(pattern: str) -> Expression:
    return Expression(pattern, "protect_pattern")


@lru_cache(maxsize=8)
def _term_finders(terms: tuple[str, ...]) -> list[re.Pattern[str]]:
    longest_first = sorted(filter(None, map(str.strip, terms)), key=len, reverse=True)
    return [re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)")] if longest_first else []
