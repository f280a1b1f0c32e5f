"""A body of text as a reward, by counting its words."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice, pairwise

from seqrl.data.corpus import stream_corpus
from seqrl.data.readers.file_format import FileFormat
from seqrl.data.words import words_and_marks
from seqrl.errors import require
from seqrl.records import Example, Rewards
from seqrl.rewards.reward import Reward

FEWEST_TEXTS, MOST_TEXTS = 100, 200_000
REMEMBERED = 3200  # outputs, which are those of 50 steps by default
SMOOTHING = 0.5  # added to each count


class Wording(Reward):
    """From 0 to 1, how much more an output is worded like some texts than the other outputs of its source are.

    A word or a pair of words earns more the more often the texts have it, and the less often the model writes it. So
    no phrase goes on paying once it is as common as in the texts. It does not read the source, so use it with `keep`.

    Args:
        texts: A file with one text in each line, worded as the outputs should be. It may have 100 to 200,000.
        format: How to read it, as in {encoding: cp1252}.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default wording.
    """

    highest_score = 1.0

    def __init__(
        self, texts: str, format: FileFormat = FileFormat(), weight: float = 1.0, name: str | None = None
    ) -> None:
        super().__init__(weight, name)
        lines = (line.source for line in stream_corpus(texts, [], format) if line.source)
        kept = list(islice(lines, MOST_TEXTS + 1))
        require(len(kept) >= FEWEST_TEXTS, f"{texts} has {len(kept)} text(s), too few to count words: give thousands")
        require(len(kept) <= MOST_TEXTS, f"{texts} has over {MOST_TEXTS:,} texts, which is the limit: give a part")
        self._in_texts = _counted(kept)
        self.recent: list[str] = []  # the model's outputs, the latest last

    def remember(self, outputs: Iterable[str]) -> None:
        """After each step of training, with its samples. `fit` and the callback `RecentOutputs` do that."""
        self.recent = [*self.recent, *outputs][-REMEMBERED:]

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        """The log-odds, by naive Bayes, that each is one of the texts and not one of these or the recent outputs."""
        in_outputs, scored = _counted([*self.recent, *hypotheses]), _counted(hypotheses)
        scale = in_outputs.total() / self._in_texts.total()
        odds = {
            ngram: math.log((scale * self._in_texts[ngram] + SMOOTHING) / (in_outputs[ngram] + SMOOTHING))
            for ngram in scored
        }
        # Without this, length alone would earn or lose.
        usual = sum(count * odds[ngram] for ngram, count in scored.items()) / scored.total()
        # A word counts once alone, and once through its pairs.
        return [sum(odds[ngram] - usual for ngram in _ngrams(text)) / 2 for text in hypotheses]

    def __call__(self, examples: Sequence[Example], hypotheses: Sequence[Sequence[str]]) -> Rewards:
        odds = super().__call__(examples, hypotheses).parts[self.name]  # [B, K]
        require(odds.size(1) > 1, f"the reward {self.name!r} ranks several outputs of a source, so it is no metric")
        relative = (odds - odds.mean(1, keepdim=True)).sigmoid()  # the odds mostly tell what a source is about
        return Rewards(self.weight * relative, {self.name: relative})


def _counted(texts: Iterable[str]) -> Counter[object]:
    return Counter(chain.from_iterable(map(_ngrams, texts)))


def _ngrams(text: str) -> list[object]:
    """Its words, and their pairs with each other and with its two ends."""
    words = words_and_marks(text)
    return [*words, *pairwise(["", *words, ""])]
