"""Splits a line into sentences, and joins their translations."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from sentencex import segment

from seqrl.data.shown_text import MARKUP_COLUMN
from seqrl.errors import require
from seqrl.protect import sentences as messages
from seqrl.records import Example
from seqrl.search import Translation

UNSPACED_END = re.compile("[\u3002\uff01\uff1f][\u300d\u300f\u201d\uff09]?$")  # of a Chinese or Japanese sentence


@dataclass
class Split:
    """A line's parts, which share its id and origin."""

    parts: list[Example]
    joined: Callable[[Sequence[str]], str] = "".join  # from their translations


def split(line: Example, in_sentences: bool, is_protected: bool) -> Split:
    if not is_protected:
        return Split(_sentences(line), _spaced) if in_sentences else Split([line])
    # These hold for the whole line, and no part knows its share of them.
    if line.constraints or line.prefix or (not in_sentences and any(map(line.extra.get, ("maxwidth", "duration")))):
        return Split([line])
    if len(parts := messages.split(line.source, in_sentences)) == 1:
        return Split([line])
    if line.extra.get(MARKUP_COLUMN) == "xml" and "".join(parts).count("<") > line.source.count("<"):
        return Split([line])  # an inline element must not be copied into each branch of a choice
    extra = {**line.extra, "flags": ""}  # numbers for one part's arguments would not fit the others
    return Split([replace(line, source=text, extra=extra) for text in parts[::2]], partial(messages.join, parts))


def _sentences(line: Example) -> list[Example]:
    """A prefix belongs to the first."""
    language = re.split("[-_]", line.source_lang or "en")[0].lower()
    spaced = " ".join(line.source.split())  # sentencex can panic at a space that is not ASCII
    sentences = [text.strip() for text in segment(language, spaced) if text.strip()]
    if len(sentences) < 2:
        return [line]
    require(
        not line.constraints,
        f"split_sentences cannot tell which sentence the constraints of {line.describe()} are for: use a glossary",
    )
    return [replace(line, source=text, prefix="" if n else line.prefix) for n, text in enumerate(sentences)]


def _spaced(texts: Sequence[str]) -> str:
    return "".join(text if UNSPACED_END.search(text) else f"{text} " for text in texts if text).rstrip()


def join(split: Split, parts: Sequence[Translation]) -> Translation:
    """One translation, with the mean of its sentences' scores."""
    utilities = [part.utility for part in parts if part.utility is not None]
    return replace(
        parts[0],
        text=split.joined([part.text for part in parts]),
        finished=all(part.finished for part in parts),
        gap=any(part.gap for part in parts),
        score=fmean([part.score for part in parts if part.tokens] or [0.0]),
        tokens=[token for part in parts for token in part.tokens],
        token_scores=[score for part in parts for score in part.token_scores],
        utility=fmean(utilities) if utilities else None,
    )
