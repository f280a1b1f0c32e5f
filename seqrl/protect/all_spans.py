"""Everything in a text that `protect` keeps: the spans that a program reads, and a user's own."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby

from seqrl.protect.characters import Place
from seqrl.protect.expression import Expression
from seqrl.protect.placeholder_syntax import ACCELERATOR, PATTERNS, Span, find_spans, tag_name
from seqrl.protect.slots import SPACING

_VERBATIM = re.compile(
    r"&(?:amp;)?(?:[a-zA-Z]\w{1,30}|#\d{1,7}|#[xX][0-9a-fA-F]{1,6});"  # an entity, perhaps escaped once more
    r"|(?:\b[a-z]{2,8}://|\bwww\.)[^\s<>\"\u00bb\u00ab\u201c\u201d]*[\w/#=]"  # a URL, without a sentence's punctuation
    r"|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"
    r"|(?<![\w%])[A-Z]:\\[^\s<>\"]*\w"  # a path on Windows
    r"|%%|%\w{3,}%(?![\w%])|%(?=\{)"  # Symfony's %name%, and Ruby's %{name}
    r"|(?<!\d)%(?:Ln|[-_0^:O]?[A-Za-z])"  # a directive of strftime, Qt's %n, or glibc's %m
    rf"|(?<=\d){PATTERNS['printf']}(?![A-Za-z])"  # IPv4%s, but not 100%ig
    r"|(?<![\w$])\$(?:t\([^()]*\)|[A-Za-z_][A-Za-z0-9_]*\$?)"  # $t(key), $NAME and $NAME$
    r"|(?<![\w$])\$[1-9](?![.,]?\d| (?:[mb]|tr)illion)"  # $1, but no sum of money
    r"|[<>{}\\^~`\u266a\u266b]"  # which many tokenizers lack
)
_SPACING = re.compile(r"(?<!\s)\s*[\t\r\n]\s*|(?<![.!?])  +|   +")
LONGEST_LABEL = 80  # characters. In a longer text, a mark is no accelerator.


def all_spans(text: str, terms: Sequence[str], pattern: str | None, unreadable: Sequence[Place] = ()) -> list[Span]:
    """From left to right. Where two overlap, the one that a program reads stays whole, and the other touches it."""
    kinds = [""] * len(text)
    verbatim = [match.span() for finder in (_VERBATIM, *_term_finders(tuple(terms))) for match in finder.finditer(text)]
    for start, end in [*verbatim, *unreadable, *(own_pattern(pattern).places(text) if pattern else ())]:
        kinds[start:end] = ["verbatim"] * (end - start)
    # A line break takes the spaces around it along. A tab or an indent would be lost in the tokenizer too.
    for start, end in (match.span() for match in _SPACING.finditer(text)):
        kinds[start:end] = [kind or SPACING for kind in kinds[start:end]]
    # The \n of C:\new is no line break.
    parsed = [_with_its_space(s, text) for s in find_spans(text) if s.text != r"\n" or not kinds[s.end - 1]]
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
        if not span.text.startswith(("</", "&lt;/")):
            stack.append(span)
            continue
        name = tag_name(span.text)
        place = next((at for at in reversed(range(len(stack))) if tag_name(stack[at].text) == name), None)
        if place is not None:
            pairs[stack[place]] = span
            del stack[place:]
    return pairs


def marks_in(text: str, spans: Sequence[Span]) -> list[range]:
    """The places of what may mark an accelerator. XML writes its & as an entity."""
    escaped = [span for span in spans if span.text == "&amp;" and text[span.end : span.end + 1].isalpha()]
    bare = (m.span() for m in ACCELERATOR.finditer(text) if not any(s.start <= m.start() < s.end for s in spans))
    return [range(*place) for place in (*bare, *((span.start, span.end) for span in escaped))]


def accelerator_in(text: str, spans: Sequence[Span]) -> range:
    """The place of a label's one mark, as in `_Open`, `E_xit` or `&File`, and not of that in `file_name` or `R&D`."""
    if len(text) > LONGEST_LABEL or len(marks := marks_in(text, spans)) != 1:
        return range(0)
    [mark] = marks
    if re.search(r"_(?!\w)", text[mark.stop :]):  # Markdown's _emphasis_
        return range(0)
    before, after = re.split(r"\W", text[: mark.start])[-1], re.split(r"\W", text[mark.stop :])[0]
    # A name's parts are longer than one letter, but for C's size_t.
    parts_a_word = text[0].isupper() and (len(before) == 1 or (len(after) == 1 and after != "t"))
    is_inside = after.islower() and not text.endswith("\n") and (before[:1].isupper() or parts_a_word)
    return mark if is_inside or not before else range(0)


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
