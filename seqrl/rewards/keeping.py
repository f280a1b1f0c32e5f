"""Rewards that pay only as far as an output preserves something."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from seqrl.errors import require
from seqrl.records import Example, Rewards
from seqrl.rewards.guards.guarded import Guarded
from seqrl.rewards.reward import SCORED_AT_ONCE, Reward

KEEP = "keep"  # the name in the logs
LEVEL_QUANTILE = 0.75  # of the references' own scores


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
