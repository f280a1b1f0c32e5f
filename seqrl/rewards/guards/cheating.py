"""Cheap checks for the ways in which a translator cheats a learned reward. None needs a reference."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise
from statistics import fmean

from seqrl.data.words import bare_words
from seqrl.errors import require
from seqrl.records import Example
from seqrl.rewards.guards.guard import Guard

LONGEST_ECHO = 2  # words; a longer phrase that comes twice repeats a trigram
# References have this share of their words from the source: under 0.15 in German or French, over 0.55 in rewrites.
REWRITES_SHARE = 0.4
_THOUSANDS = re.compile(r"(?<!\d)\d{1,3}(?:[.,'\u2019\s]\d{3}(?!\d))+")
_NUMBER = re.compile(r"(?<!\d)(?<!\d[.,:])\d+[.,:]\d+(?![.,:]?\d)|\d+")  # 10:30 may become 10.30


class LengthRatio(Guard):
    """Fires on an output that is empty, or far shorter or longer than its source, in characters.

    Args:
        shortest: The least length of an output, over that of its source.
        longest: The most.
        slack: Characters by which either limit may be missed, which matters for short texts.
    """

    def __init__(self, shortest: float = 0.7, longest: float = 1.7, slack: int = 10) -> None:
        require(0 <= shortest <= longest, f"shortest must be from 0 to longest ({longest}), not {shortest}")
        require(slack >= 0, f"slack must be at least 0, not {slack}")
        self.shortest, self.longest, self.slack = shortest, longest, slack

    def fires(self, example: Example, hypothesis: str) -> bool:
        source, output = len(example.source.strip()), len(hypothesis.strip())
        least = max(self.shortest * source - self.slack, min(source, 1))
        return not least <= output <= self.longest * source + self.slack


class Repetition(Guard):
    """Fires on an output that repeats itself more than its source does.

    A word counts as repeated if it echoes one of the last two, in a run as long as that, or ends a trigram seen before.

    Args:
        allowed: How many more repeated words than the source an output may have, as in German "die die".
    """

    def __init__(self, allowed: int = 1) -> None:
        require(allowed >= 0, f"allowed must be at least 0, not {allowed}")
        self.allowed = allowed

    def fires(self, example: Example, hypothesis: str) -> bool:
        return _repeated_words(hypothesis) > _repeated_words(example.source) + self.allowed


class CopiedSource(Guard):
    """Fires on an output that is mostly its source. A single word never fires, since many need no translation.

    A rewrite is meant to keep most of its source, so there it fires only if no word has changed.

    Args:
        share: The share of a translation's word pairs that may come from the source.
        rewriting: Whether the job is to rewrite. By default it is if both languages are the same or, where they are
            not known, if the references take over 40% of their words from the sources.
    """

    def __init__(self, share: float = 0.6, *, rewriting: bool | None = None) -> None:
        require(0 <= share < 1, f"share must be at least 0 and below 1, not {share}")
        self.share, self.rewriting = share, rewriting

    def check(self, examples: Sequence[Example]) -> None:
        if self.rewriting is None:  # the first corpus that shows it decides, so that all are judged alike
            self.rewriting = is_rewriting(examples)

    def fires(self, example: Example, hypothesis: str) -> bool:
        if _has_one_language(example) if self.rewriting is None else self.rewriting:
            words = bare_words(hypothesis)
            return len(words) > 1 and words == bare_words(example.source)
        source, output = (
            list(pairwise(word for word in bare_words(text) if not word.isdigit()))
            for text in (example.source, hypothesis)
        )
        return sum(map(set(source).__contains__, output)) > self.share * len(output)


class Numbers(Guard):
    """Fires on an output that loses or changes one of the source's numbers. 1,000.5 equals 1.000,5.

    Args:
        spelled_out: A number up to this one may be missing, as it may have become a word, unless another has appeared.
    """

    def __init__(self, spelled_out: int = 12) -> None:
        self.spelled_out = spelled_out

    def fires(self, example: Example, hypothesis: str) -> bool:
        source, output = _numbers(example.source), _numbers(hypothesis)
        return any(number > self.spelled_out or number % 1 or output - source for number in source - output)


def is_rewriting(examples: Sequence[Example]) -> bool | None:
    """Whether outputs should stay in their source's language, by the languages or else the references, if any."""
    if any(example.audio_path for example in examples):
        return False
    if named := [example for example in examples if example.source_lang and example.target_lang]:
        return all(map(_has_one_language, named))
    texts = [(set(bare_words(e.source)), bare_words(e.references[0])) for e in examples if e.references]
    shares = [fmean(map(source.__contains__, reference)) for source, reference in texts if reference]
    return fmean(shares) > REWRITES_SHARE if shares else None


def _has_one_language(example: Example) -> bool:
    return bool(example.source_lang) and example.source_lang == example.target_lang


def _repeated_words(text: str) -> int:
    words = bare_words(text)
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    counts = [len(trigrams) - len(set(trigrams))]
    for distance in range(1, LONGEST_ECHO + 1):
        runs = (len(list(run)) for same, run in groupby(map(str.__eq__, words, words[distance:])) if same)
        counts.append(sum(run for run in runs if run >= distance))
    return max(counts)


def _numbers(text: str) -> set[float]:
    """Numbers in any script's digits. Three digits after a separator are thousands, and a date is three numbers."""
    text = _THOUSANDS.sub(lambda number: re.sub(r"\D", "", number[0]), text)
    return {float(re.sub("[,:]", ".", number)) for number in _NUMBER.findall(text)}
