"""Rollouts in a lower precision than the learner's, and the importance weights that make up for it.

A sample y weighs min(learner(y) / sampler(y), cap). That is truncated importance sampling (Ionides 2008) on whole
outputs, as in verl. Without truncation the expected gradient is the one that the learner's own samples would give.
"""

import logging
import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from statistics import fmean
from typing import Literal, get_args

import torch
from torch import Tensor

from seqrl.criteria import Criterion
from seqrl.errors import require
from seqrl.records import Rollout, TokenScores

log = logging.getLogger(__name__)

RolloutDtype = Literal["bfloat16", "float16"]
DEFAULT_CAP = 2.0
WINDOW = 5  # steps. The gap has grown if the last so many have GROWTH times that of the first, and over LEAST_GAP.
GROWTH, LEAST_GAP = 3, 0.02


class RolloutPrecision:
    def __init__(self, dtype: RolloutDtype | None, cap: float | None, criterion: Criterion) -> None:
        known = get_args(RolloutDtype)
        require(dtype is None or dtype in known, f"rollout_dtype is {' or '.join(known)}, not {dtype!r}")
        require(cap is None or cap >= 1, f"importance_cap must be at least 1, not {cap}")
        require(
            cap is None or criterion.needs_sampling,
            f"importance_cap does not apply to {type(criterion).__name__}, which takes candidates from any search",
        )
        self._dtype, self._cap = dtype, cap or (DEFAULT_CAP if dtype and criterion.needs_sampling else None)
        self._gaps: list[float] | None = []  # of the first steps and the last, until the warning has been given
        self.metrics: dict[str, Tensor] = {}  # of the latest rollout

    def sampling(self, device: torch.device) -> AbstractContextManager[object]:
        return nullcontext() if self._dtype is None else torch.autocast(device.type, getattr(torch, self._dtype))

    def corrected(self, scores: TokenScores, rollout: Rollout) -> TokenScores:
        """The same values, with each sample's gradient times its weight. So it serves every criterion.

        The first call for a rollout fixes its weights, and makes the learner the model that later updates are clipped
        against.
        """
        if self._cap is None:
            return scores
        if rollout.weights is None:
            gaps = (scores.log_probs.detach() - rollout.samples.log_probs) * scores.mask  # [B, K, T]
            rollout.weights = gaps.sum(-1).exp().clamp(max=self._cap)
            rollout.samples = replace(rollout.samples, log_probs=rollout.samples.log_probs + gaps)
            is_capped = gaps.sum(-1)[scores.mask.any(-1)] > math.log(self._cap)
            self.metrics = {"sampler_gap": gaps[scores.mask].abs().mean(), "capped": is_capped.float().mean()}
            self._watch(float(self.metrics["sampler_gap"]))
        weights, parts = rollout.weights[..., None], vars(scores).items()
        moving = {name: part for name, part in parts if part is not None and part.requires_grad}
        return replace(scores, **{name: part.detach().lerp(part, weights) for name, part in moving.items()})

    def _watch(self, gap: float) -> None:
        if self._gaps is None:
            return
        self._gaps = [*self._gaps[:WINDOW], *[*self._gaps[WINDOW:], gap][-WINDOW:]]
        first, last = fmean(self._gaps[:WINDOW]), fmean(self._gaps[-WINDOW:])
        if last > max(GROWTH * first, LEAST_GAP):
            log.warning(
                "The gap between the sampler's and the learner's log-probabilities has grown from %.3f to %.3f. "
                "If train/capped rises too, the gradient is biased: sample in the learner's precision.",
                *(first, last),
            )
            self._gaps = None
