"""A corpus's score in a form that serves for any part or resample of it, without scoring a sentence again."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Tally:
    """The score of one output for each of N sentences."""

    size: int
    of: Callable[[Tensor], float]  # the score if each sentence comes that many times: [N], float64, not all 0
    is_mean: bool = False  # of the sentences' own scores

    @property
    def score(self) -> float:
        return self.of(torch.ones(self.size, dtype=torch.float64))

    @classmethod
    def from_counts(cls, counts: object, score: Callable[[list[float]], float]) -> "Tally":
        """For a score that follows from the sums of some counts [N, C]."""
        table = torch.as_tensor(counts, dtype=torch.float64, device="cpu")
        return cls(len(table), lambda times: score((times @ table).tolist()))

    @classmethod
    def from_mean(cls, scores: Tensor) -> "Tally":
        """Of the scores [N] that are not NaN."""
        exact, is_scored = scores.double().nan_to_num(), ~scores.isnan()
        return cls(len(exact), lambda times: float(times @ exact / times[is_scored].sum()), is_mean=True)


def ratio(sums: list[float]) -> float:
    """The first count over the second."""
    return sums[0] / max(sums[1], 1)
