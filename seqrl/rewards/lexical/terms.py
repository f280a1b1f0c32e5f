"""Term accuracy against a glossary."""

import warnings
from collections.abc import Sequence

from seqrl.data.glossary import Glossary
from seqrl.errors import CorpusWarning
from seqrl.records import Example
from seqrl.rewards.reward import Reward, Scorecard, Tally

NO_TERMS = "no source has a term of the glossary, so {!r} is always 1"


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
