"""The words that a model has begun to write far more often than anything calls for."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from seqrl.data.words import bare_words
from seqrl.records import Example

SHOWN = 10
LEAST_FACTOR, STANDARD_ERRORS = 1.5, 2  # by which a word's count must exceed each of the others


@dataclass(frozen=True)
class Overused:
    """How often a word comes in each kind of text, and the output in which it is least called for."""

    word: str
    after: int
    before: int
    sources: int
    references: float | None  # with several for a source, their mean
    source: str
    output: str


def overused(examples: Sequence[Example], before: Sequence[str], after: Sequence[str]) -> list[Overused]:
    """The most overused first."""
    references = defaultdict[str, float](float)
    for example in examples:
        for word, count in _counts(*example.references).items():
            references[word] += count / len(example.references)
    new, old, sources = (_counts(*texts) for texts in (after, before, [example.source for example in examples]))
    excesses = {}
    for word, count in new.items():
        usual = max(old[word], sources[word], references[word])
        # Two counts that differ by chance alone have their sum as the variance of their difference.
        if count >= LEAST_FACTOR * usual and count - usual >= STANDARD_ERRORS * math.sqrt(count + usual):
            excesses[word] = (count - usual) / math.sqrt(count + usual)
    has_references, words = any(example.references for example in examples), []
    for word in sorted(excesses, key=excesses.__getitem__, reverse=True)[:SHOWN]:
        rows = ((example, text) for example, text in zip(examples, after, strict=True) if word in bare_words(text))
        example, text = max(rows, key=lambda row: _uncalled_for(word, *row))
        counts = new[word], old[word], sources[word], references[word] if has_references else None
        words.append(Overused(word, *counts, example.source, text))
    return words


def _counts(*texts: str) -> Counter[str]:
    return Counter(word for text in texts for word in bare_words(text))


def _uncalled_for(word: str, example: Example, text: str) -> int:
    return _counts(text)[word] - max(_counts(other)[word] for other in (example.source, *example.references))
