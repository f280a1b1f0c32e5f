"""Several rewards as one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from seqrl.errors import require
from seqrl.records import Example, Rewards
from seqrl.rewards.reward import Reward, Scorecard
from seqrl.rewards.tally import Tally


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
