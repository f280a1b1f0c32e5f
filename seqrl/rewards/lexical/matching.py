"""Rewards for matching a reference, its length or a glossary, and error rates as speech recognition counts them."""

import math
import unicodedata
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal, get_args

from rapidfuzz.distance import Levenshtein

from seqrl.data.glossary import Glossary
from seqrl.data.words import bare_words, spaced_words
from seqrl.errors import CorpusWarning, require
from seqrl.records import Example
from seqrl.rewards.lexical.sacre import is_unsplit
from seqrl.rewards.reward import Reward, Scorecard, Tally, ratio

Unit = Literal["words", "characters"]
NO_TERMS = "no source has a term of the glossary, so {!r} is always 1"


class RougeL(Reward):
    """The F-measure of the longest common subsequence of words, with the best reference.

    Case and punctuation are ignored, words are not stemmed, and letters of any script count.
    """

    needs_references = True

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        from torchmetrics.functional.text import rouge_score  # it takes a second to import

        scores = (
            rouge_score(text, example.references, normalizer=str, tokenizer=bare_words, rouge_keys="rougeL")
            for example, text in zip(examples, hypotheses, strict=True)
        )
        return [float(score["rougeL_fmeasure"]) for score in scores]


class ExactMatch(Reward):
    """1 if the output is one of the references, apart from repeated or outer spaces, and otherwise 0.

    Args:
        lowercase: Whether to ignore case.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default exact_match.
    """

    needs_references = True

    def __init__(self, *, lowercase: bool = False, weight: float = 1.0, name: str | None = None) -> None:
        super().__init__(weight, name)
        self.lowercase = lowercase

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        pairs = zip(examples, hypotheses, strict=True)
        return [float(self._words(text) in map(self._words, example.references)) for example, text in pairs]

    def _words(self, text: str) -> list[str]:
        return unicodedata.normalize("NFC", text.casefold() if self.lowercase else text).split()


class TargetLength(Reward):
    """The shorter of the output's length and the target over the longer. The target is by default a reference's.

    Args:
        length: A fixed target.
        source_ratio: The target is this times the source's length.
        unit: Whether lengths are in words or in characters.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default target_length.
    """

    def __init__(
        self,
        length: int | None = None,
        *,
        source_ratio: float | None = None,
        unit: Unit = "words",
        weight: float = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(weight, name)
        require(length is None or source_ratio is None, "length cannot be combined with source_ratio")
        for option, value in (("length", length), ("source_ratio", source_ratio)):
            require(value is None or 0 < value < math.inf, f"{option} must be above 0, not {value}")
        require(unit in get_args(Unit), f"unit is words or characters, not {unit!r}")
        self.length, self.source_ratio, self.unit = length, source_ratio, unit
        self.needs_references = length is None and source_ratio is None

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        scores = []
        for example, length in zip(examples, map(self._length, hypotheses), strict=True):
            targets = self._targets(example)
            scores.append(1.0 if length in targets else max(min(length, aim) / max(length, aim) for aim in targets))
        return scores

    def _targets(self, example: Example) -> list[float]:
        if self.source_ratio is not None:
            return [self.source_ratio * self._length(example.source)]
        return [self._length(text) for text in example.references] if self.length is None else [self.length]

    def _length(self, text: str) -> int:
        return len(spaced_words(text) if self.unit == "words" else text.strip())


class ErrorRate(Reward):
    """Minus the edits that turn an output into its nearest reference, over that one's length.

    As a metric it is minus the corpus's edits over its length, so that higher is better there too.

    Args:
        normalize: Whether to ignore case and punctuation. Chinese and Japanese characters then count as words.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default wer or cer.
    """

    needs_references = True
    highest_score = 0.0

    def __init__(self, *, normalize: bool = True, weight: float = 1.0, name: str | None = None) -> None:
        super().__init__(weight, name)
        self.normalize = normalize

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        return [-edits / max(1, length) for edits, length in map(self.count, examples, hypotheses)]

    def _tally(self, card: Scorecard) -> Tally:
        counts = map(self.count, card.examples, card.hypotheses)
        return Tally.from_counts([(-edits, length) for edits, length in counts], ratio)

    @abstractmethod
    def _units(self, text: str) -> Sequence[str]: ...

    def count(self, example: Example, hypothesis: str) -> tuple[int, int]:
        """The edits, and the reference's length."""
        units, references = self._units(hypothesis), map(self._units, example.references)
        counts = [(Levenshtein.distance(units, reference), len(reference)) for reference in references]
        return min(counts, key=lambda count: count[0] / max(1, count[1]))


class WER(ErrorRate):
    """Minus the word error rate."""

    def check(self, examples: Sequence[Example]) -> None:
        super().check(examples)
        if not self.normalize and is_unsplit(examples):
            warnings.warn(
                f"the reward {self.name!r} takes a whole Chinese or Japanese sentence for one word: "
                "leave `normalize` on, or use CER",
                stacklevel=1,
            )

    def _units(self, text: str) -> Sequence[str]:
        return bare_words(text) if self.normalize else text.split()


class CER(ErrorRate):
    """Minus the character error rate. Spaces count, unless `normalize` is on."""

    def _units(self, text: str) -> Sequence[str]:
        return "".join(bare_words(text)) if self.normalize else " ".join(text.split())


class TermAccuracy(Reward):
    """The share of the source's glossary terms that the output has, from 0 to 1. With no terms it is 1.

    Args:
        glossary: A table with the columns source, target and, optionally, case; or a TBX file.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default term_accuracy.
    """

    def __init__(self, glossary: str, *, weight: float = 1.0, name: str | None = None) -> None:
        super().__init__(weight, name)
        self.glossary = Glossary(glossary)

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        return list(map(_share, self._matches(examples, hypotheses)))

    def check(self, examples: Sequence[Example]) -> None:
        if not any(self.glossary.terms_in(example.source) for example in examples):
            warnings.warn(NO_TERMS.format(self.name), CorpusWarning, stacklevel=1)

    def _tally(self, card: Scorecard) -> Tally:
        """Matched terms over all terms. A mean over sentences would be raised by those that have none."""
        return Tally.from_counts(self._matches(card.examples, card.hypotheses), _share)

    def _matches(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[tuple[int, int]]:
        return [self.glossary.count(example.source, text) for example, text in zip(examples, hypotheses, strict=True)]


def _share(counts: Sequence[float]) -> float:
    matched, wanted = counts
    return matched / wanted if wanted else 1.0
