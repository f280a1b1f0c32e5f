"""Rewards that are made of others: a weighted sum, and a sample's agreement with the other samples."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from seqrl.errors import require
from seqrl.records import Example, Rewards
from seqrl.rewards.lexical.overlap import ChrF
from seqrl.rewards.reward import Reward, Scorecard, Tally


class WeightedSum(Reward):
    """The sum of each reward times its weight. Every part is kept, unweighted, under its reward's name.

    As a metric it is the same sum of their corpus scores.

    Args:
        rewards: The rewards to add up. Their names must differ.
        weight: What the whole sum is multiplied by.
        name: The name of the whole sum.
    """

    def __init__(self, rewards: Sequence[Reward], *, weight: float = 1.0, name: str | None = None) -> None:
        super().__init__(weight, name)
        require(
            not isinstance(rewards, Reward) and all(isinstance(reward, Reward) for reward in rewards),
            "rewards is a list of Reward objects, such as [BLEU(), Function(my_function)]",
        )
        self.rewards = list(rewards)
        require(len(self.rewards) > 0, "rewards is empty: give at least one")
        self.check_parts()
        self.needs_references = any(reward.needs_references for reward in self.rewards)

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> Tensor:
        return self._add_up(examples, [[text] for text in hypotheses]).total[:, 0]

    def parts(self) -> Iterator[Reward]:
        for reward in self.rewards:
            yield from reward.parts()

    def check(self, examples: Sequence[Example]) -> None:
        for reward in self.rewards:
            reward.check(examples)

    @torch.inference_mode(False)  # autograd cannot save tensors that were made in inference mode
    def __call__(self, examples: Sequence[Example], hypotheses: Sequence[Sequence[str]]) -> Rewards:
        summed = self._add_up(examples, hypotheses)
        return replace(summed, total=self.weight * summed.total)

    def _tally(self, card: Scorecard) -> Tally:
        terms = [(reward.weight, card.tally(reward)) for reward in self.rewards if reward.weight]
        return Tally(
            len(card.examples),
            lambda times: math.fsum(weight * tally.of(times) for weight, tally in terms),
            all(tally.is_mean for _, tally in terms),
        )

    def _add_up(self, examples: Sequence[Example], hypotheses: Sequence[Sequence[str]]) -> Rewards:
        results = [reward(examples, hypotheses) for reward in self.rewards]
        weighted = [result for reward, result in zip(self.rewards, results, strict=True) if reward.weight]
        total = add_scores([result.total for result in weighted or results])
        parts = {name: part for result in results for name, part in result.parts.items()}
        return Rewards(total, parts, {name: note for result in results for name, note in result.notes.items()})


def add_scores(terms: Sequence[Tensor]) -> Tensor:
    """The sum of scores [B, K], which is NaN only where all of them are.

    Where a term has not scored an output, its mean over the source's other outputs stands in. 0 would beat any penalty.
    """
    stacked = torch.stack(list(terms))  # [terms, B, K]
    unscored = stacked.isnan()
    filled = stacked.where(~unscored, stacked.nanmean(-1, keepdim=True))
    return filled.nansum(0).masked_fill(unscored.all(0), torch.nan)


class Consensus(Reward):
    """How well a sample agrees with the other samples of its source. It needs no references.

    Args:
        utility: Scores a sample with another as its reference. The default is chrF.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default consensus.
    """

    fewest_outputs = 3  # two would get the same score from a symmetric utility

    def __init__(self, utility: Reward | None = None, *, weight: float = 1.0, name: str | None = None) -> None:
        super().__init__(weight, name)
        self.utility = utility or ChrF()
        require(self.utility.needs_references, f"the utility of {self.name!r} must be a reward that reads a reference")

    def check(self, examples: Sequence[Example]) -> None:
        self.utility.check([replace(example, references=[example.source]) for example in examples])

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> Tensor:
        return self(examples, [[text] for text in hypotheses]).total[:, 0]

    @torch.inference_mode(False)  # autograd cannot save tensors that were made in inference mode
    def __call__(self, examples: Sequence[Example], hypotheses: Sequence[Sequence[str]]) -> Rewards:
        self.check_outputs(len(hypotheses[0]))
        part = expected_utilities(self.utility, examples, hypotheses).float()
        return Rewards(self.weight * part, {self.name: part})


def expected_utilities(utility: Reward, examples: Sequence[Example], texts: Sequence[Sequence[str]]) -> Tensor:
    """[B, K] each text's mean utility with each of the others as the reference. One that comes twice counts twice.

    Minimum Bayes risk (Kumar and Byrne 2004) takes the highest.
    """
    references = [
        replace(example, references=[text]) for example, row in zip(examples, texts, strict=True) for text in row
    ]
    rows = [row for row in texts for _ in row]
    count = len(texts[0])
    table = utility(references, rows).total.double().view(len(examples), count, count)  # [B, reference, text]
    return table.masked_fill(torch.eye(count, dtype=torch.bool, device="cpu"), 0).sum(1) / max(1, count - 1)
