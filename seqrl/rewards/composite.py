"""Rewards that are made of others: a sum, agreement among samples, and a gain that depends on what is kept."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from seqrl.errors import require
from seqrl.records import Example, Rewards
from seqrl.rewards.guards.guarded import Guarded
from seqrl.rewards.lexical.overlap import ChrF
from seqrl.rewards.reward import SCORED_AT_ONCE, Reward, Scorecard, Tally

KEEP = "keep"  # the name in the logs
LEVEL_QUANTILE = 0.75  # of the references' own scores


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


class Keeping(Reward):
    """gain · min(1, keep / level)². A copy earns nothing from the first factor, and flattery nothing from the second.

    A rewrite's gain is how far its reward is above that of its source. A translation's is its reward.
    A sum would have one weight at which the model copies, and another at which it flatters.
    """

    def __init__(self, reward: Reward, keep: Reward, level: float | None) -> None:
        require(level is None or 0 < level < math.inf, f"keep_level must be above 0, not {level}")
        require(keep.weight == 1, "keep takes no weight. To preserve more or less, set keep_level")
        keep.check_outputs(1, "keep judges one output at a time")
        self.reward, self.keep, self.level = reward, keep, level
        self.needs_references = reward.needs_references or keep.needs_references
        self.rewrites = False  # whether a source could be its own output, which the objective finds out

    def find_level(self, pairs: Sequence[Example]) -> None:
        """As much as good references preserve, unless the level is known. Without any, it is 1."""
        if self.level is not None:
            return
        pairs = [pair for pair in pairs if pair.references]
        pairs = pairs[:: len(pairs) // SCORED_AT_ONCE + 1]
        scores = self.keep.totals(pairs, [pair.references[:1] for pair in pairs]) if pairs else torch.ones(1)
        self.level = float(scores.nanquantile(LEVEL_QUANTILE))
        require(self.level > 0, f"keep must give the references more than 0, and {self.keep.name} gives {self.level:g}")

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> Tensor:
        return self(examples, [[text] for text in hypotheses]).total[:, 0]

    def parts(self) -> Iterator[Reward]:
        yield from self.reward.parts()
        yield from self.keep.parts()

    def check(self, examples: Sequence[Example]) -> None:
        self.reward.check(examples)
        self.keep.check(examples)

    @torch.inference_mode(False)  # autograd cannot save tensors that were made in inference mode
    def __call__(self, examples: Sequence[Example], hypotheses: Sequence[Sequence[str]]) -> Rewards:
        self.find_level(examples)
        assert self.level is not None
        kept, width = self.keep(examples, hypotheses), len(hypotheses[0])
        rows = zip(examples, hypotheses, strict=True)
        earned = self.reward(examples, [[*row, *[example.source] * self.rewrites] for example, row in rows])
        scores = earned.total.nan_to_num()  # [B, K], and the source's last if it was added
        # No gain is negative, since scaling a penalty down would pay for preserving less.
        floor = scores[:, width:] if self.rewrites else scores.min().clamp(max=0)
        gains = (earned.total[:, :width] - floor).clamp(min=0)  # [B, K]
        parts = {name: part[:, :width] for name, part in earned.parts.items()}
        total = gains * (kept.total / self.level).clamp(0, 1).square()
        for part in self.reward.parts() if self.rewrites else ():
            if isinstance(part, Guarded):  # or the source would be logged as an output that copies it
                earned.notes |= part.shares(examples, hypotheses)
        return Rewards(total, parts | {KEEP: kept.total}, earned.notes | kept.notes)
