"""Minimum Bayes risk as a reward (Kumar and Byrne 2004)."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from seqrl.errors import InputError, require
from seqrl.records import Example, Rewards
from seqrl.rewards.lexical.overlap import ChrF
from seqrl.rewards.reward import Reward

FEWEST_OUTPUTS = 3  # two would get the same score from a symmetric utility


class Consensus(Reward):
    """How well a sample agrees with the other samples of its source. It needs no references.

    Args:
        utility: Scores a sample with another as its reference. The default is chrF.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default consensus.
    """

    def __init__(self, utility: Reward | None = None, *, weight: float = 1.0, name: str | None = None) -> None:
        super().__init__(weight, name)
        self.utility = utility or ChrF()
        require(self.utility.needs_references, f"the utility of {self.name!r} must be a reward that reads a reference")

    def check(self, examples: Sequence[Example]) -> None:
        self.utility.check([replace(example, references=[example.source]) for example in examples])

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> Tensor:
        raise self._too_few(1)

    @torch.inference_mode(False)  # autograd cannot save tensors that were made in inference mode
    def __call__(self, examples: Sequence[Example], hypotheses: Sequence[Sequence[str]]) -> Rewards:
        if (count := len(hypotheses[0])) < FEWEST_OUTPUTS:
            raise self._too_few(count)
        part = expected_utilities(self.utility, examples, hypotheses).float()
        return Rewards(self.weight * part, {self.name: part})

    def _too_few(self, count: int) -> InputError:
        return InputError(
            f"the reward {self.name!r} compares a source's outputs, so it needs {FEWEST_OUTPUTS} or more, not {count}. "
            "It cannot be a metric, and in training rl_k gives their number"
        )


def expected_utilities(utility: Reward, examples: Sequence[Example], texts: Sequence[Sequence[str]]) -> Tensor:
    """[B, K] each text's mean utility with each of the others as the reference. One that comes twice counts twice."""
    pairs = [(replace(e, references=[text]), row) for e, row in zip(examples, texts, strict=True) for text in row]
    references, rows = zip(*pairs, strict=True)
    count = len(texts[0])
    table = utility(references, rows).total.double().view(len(examples), count, count)  # [B, reference, text]
    return table.masked_fill(torch.eye(count, dtype=torch.bool, device="cpu"), 0).sum(1) / max(1, count - 1)
