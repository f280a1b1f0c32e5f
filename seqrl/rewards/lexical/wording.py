"""A body of text as a reward, by counting its words."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise

from seqrl.data.catalogues.opening import is_catalogue
from seqrl.data.corpus import stream_corpus
from seqrl.data.readers.file_format import FileFormat
from seqrl.data.readers.tables import is_table, read_roles, to_text
from seqrl.data.words import words_and_marks
from seqrl.errors import require
from seqrl.records import Example, Rewards
from seqrl.rewards.reward import Reward

FEWEST_TEXTS, MOST_TEXTS = 100, 200_000
REMEMBERED = 3200  # outputs, which are those of 50 steps by default
# Added to each count. They differ so that a made-up word, which neither side has, loses.
ADDED_TO_TEXTS, ADDED_TO_OUTPUTS = 0.5, 2.0
SHARPNESS = 0.25  # of the odds. With 0.5 they outweigh `keep`, and a model drifts from its source


class Wording(Reward):
    """From 0 to 1, how much more an output is worded like some texts than the other outputs of its source are.

    A word or a pair of words earns more the more often the texts have it, and the less often the model writes it. So
    no phrase goes on paying once it is as common as in the texts. It does not read the source, so use it with `keep`.

    Args:
        texts: A file with one text in each line, worded as the outputs should be. It may have 100 to 200,000.
        format: How to read it, as in {encoding: cp1252}, or {columns: {text: caption}} for a table.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default wording.
    """

    highest_score, fewest_outputs = 1.0, 2

    def __init__(
        self, texts: str, format: FileFormat = FileFormat(), weight: float = 1.0, name: str | None = None
    ) -> None:
        super().__init__(weight, name)
        kept = list(islice(filter(None, _read(texts, format)), MOST_TEXTS + 1))
        require(len(kept) >= FEWEST_TEXTS, f"{texts} has {len(kept)} text(s), too few to count words: give thousands")
        require(len(kept) <= MOST_TEXTS, f"{texts} has over {MOST_TEXTS:,} texts, which is the limit: give a part")
        self._in_texts = _counted(kept)
        self.recent: list[str] = []  # the model's outputs, the latest last

    def remember(self, outputs: Iterable[str]) -> None:
        """After each step of training, with its samples. `fit` and the callback `RecentOutputs` do that."""
        self.recent = [*self.recent, *outputs][-REMEMBERED:]

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        """The log-odds, by naive Bayes, that each is one of the texts and not a recent output, or else one of these."""
        in_outputs, scored = _counted(self.recent or hypotheses), _counted(hypotheses)
        scale = in_outputs.total() / self._in_texts.total()
        odds = {
            ngram: math.log((scale * self._in_texts[ngram] + ADDED_TO_TEXTS) / (in_outputs[ngram] + ADDED_TO_OUTPUTS))
            for ngram in scored
        }
        # Without this, length alone would earn or lose.
        usual = sum(count * odds[ngram] for ngram, count in scored.items()) / scored.total()
        return [SHARPNESS * sum(odds[ngram] - usual for ngram in _ngrams(text)) for text in hypotheses]

    def __call__(self, examples: Sequence[Example], hypotheses: Sequence[Sequence[str]]) -> Rewards:
        odds = super().__call__(examples, hypotheses).parts[self.name]  # [B, K]
        self.check_outputs(odds.size(1))
        relative = (odds - odds.mean(1, keepdim=True)).sigmoid()  # the odds mostly tell what a source is about
        return Rewards(self.weight * relative, {self.name: relative})


def _read(path: str, format: FileFormat) -> Iterator[str]:
    """Nothing says which side of a pair is worded as wanted, or which of a table's texts, so the user has to."""
    two_sided = f"{path} has sources and their translations. Give Wording a file with the wanted texts alone"
    require(not is_catalogue(path), two_sided)
    if is_table(path):
        require(
            "text" in (format.columns or {}),
            f"{path} is a table. If all of a column is as wanted, name that in format: {{columns: {{text: NAME}}}}",
        )
        for origin, cells in read_roles(path, format, ["text"]):
            yield to_text(cells["text"], format.column("text"), origin)
        return
    for line in stream_corpus(path, [], format):
        require(not line.references, two_sided)  # a folder may hold tables
        yield line.source


def _counted(texts: Iterable[str]) -> Counter[object]:
    return Counter(chain.from_iterable(map(_ngrams, texts)))


def _ngrams(text: str) -> list[object]:
    """Its words, and their pairs with each other and with its two ends."""
    words = words_and_marks(text)
    return [*words, *pairwise(["", *words, ""])]
