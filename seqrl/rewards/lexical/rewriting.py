"""Measures of a rewrite. Unlike BLEU and chrF, they do not prefer a copy of the source."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, pairwise
from random import Random
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional as F

from seqrl.data.readers.file_format import plain
from seqrl.data.words import bare_words
from seqrl.records import Example
from seqrl.rewards.lexical.overlap import ChrF
from seqrl.rewards.lexical.sacre import bleu_metric, tokenizer_for
from seqrl.rewards.neural.classifier import Classifier
from seqrl.rewards.reward import Reward, Scorecard, Tally

LONGEST_NGRAM = 4
MOST_TEXTS, DECAY = 50_000, 0.1  # that the judge learns from, and its penalty on squared weights


class SARI(Reward):
    """From 0 to 1, how well an output adds, keeps and deletes what the references do (Xu et al. 2016).

    It is the mean F1 of those three over n-grams of one to four words, in lower case. As a metric it adds up the
    corpus's counts first, as EASSE does.

    Args:
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default sari.
    """

    needs_references = True

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        return [_mean_f1(_edit_counts(example, text)) for example, text in zip(examples, hypotheses, strict=True)]

    def _tally(self, card: Scorecard) -> Tally:
        counts = list(map(_edit_counts, card.examples, card.hypotheses))
        return Tally.from_counts(torch.tensor(counts, dtype=torch.float64), _mean_f1)


class WordJudge(Reward):
    """1 if an output has its label by a logistic regression on words and pairs of words, and else 0.

    It learns from a classifier's texts, but shares no weight with it, and nothing is trained on its verdicts.
    """

    name = "right"

    def __init__(self, classifier: Classifier) -> None:
        self._label_for = classifier.label_for
        texts = Random(0).sample(classifier.texts, min(len(classifier.texts), MOST_TEXTS))
        self._labels = sorted({plain(text.label) for text in texts})
        features = dict.fromkeys(feature for text in texts for feature in _features(text.source))
        self._rows = {feature: row for row, feature in enumerate(features)}
        self._weights = torch.zeros(len(features), len(self._labels), requires_grad=True)
        bags = self._bags([text.source for text in texts])
        targets = torch.tensor([self._labels.index(plain(text.label)) for text in texts])
        optimizer = torch.optim.LBFGS([self._weights], max_iter=50, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            total = (
                F.cross_entropy(self._logits(*bags), targets, reduction="sum") + DECAY * self._weights.square().sum()
            )
            total.backward()
            return total

        optimizer.step(loss)

    def check(self, examples: Sequence[Example]) -> None:
        for example in examples:
            self._label_for(example)

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        guesses = self._logits(*self._bags(hypotheses)).argmax(-1).tolist()
        rows = zip(examples, hypotheses, guesses, strict=True)
        return [float(bool(text) and self._labels[guess] == self._label_for(example)) for example, text, guess in rows]

    def _bags(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """The rows [M] of the texts' known features, and where each text's begin [N]."""
        rows = [[self._rows[feature] for feature in _features(text) if feature in self._rows] for text in texts]
        return torch.tensor(list(chain(*rows))), torch.tensor([0, *accumulate(map(len, rows[:-1]))])

    def _logits(self, rows: Tensor, starts: Tensor) -> Tensor:
        return F.embedding_bag(rows, self._weights, starts, mode="sum")


class RightChrF(Reward):
    """An output's chrF if the judge finds it right, and else 0. Without references, the source stands in for them."""

    name = "right_chrf"

    def __init__(self, judge: WordJudge) -> None:
        self._judge = judge

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        compared = [Example(example.source, example.references or [example.source]) for example in examples]
        scores = zip(self._judge.score(examples, hypotheses), ChrF().score(compared, hypotheses), strict=True)
        return [right * chrf for right, chrf in scores]


def _features(text: str) -> Iterable[object]:
    """In a fixed order. Every text has the first, whose weights are the bias."""
    words = bare_words(text)
    return dict.fromkeys([None, *words, *pairwise(words)])


def _edit_counts(example: Example, hypothesis: str) -> list[float]:
    """For each length of n-gram and each kind of edit: how many are right, the output's, and the references'."""
    tokenize = bleu_metric(tokenizer_for(example.target_lang)).tokenizer
    texts = [tokenize(text.lower()).split() for text in (example.source, hypothesis, *example.references)]
    counts: list[float] = []
    for length in range(1, LONGEST_NGRAM + 1):
        source, output, *references = (list(zip(*(words[n:] for n in range(length)), strict=False)) for words in texts)
        before, after = Counter(source * len(references)), Counter(output * len(references))
        wanted = Counter(ngram for reference in references for ngram in reference)
        added = Counter(after.keys() - before.keys()), Counter(wanted.keys() - before.keys())
        for made, due in (added, (before & after, before & wanted), (before - after, before - wanted)):
            counts += [(made & due).total(), made.total(), due.total()]
    return counts


def _mean_f1(counts: list[float]) -> float:
    edits = zip(counts[0::3], counts[1::3], counts[2::3], strict=True)
    return fmean(2 * right / (made + due) if right else 0.0 for right, made, due in edits)
