"""The interface of a sequence-level loss."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from seqrl.records import Loss, Rollout, TokenScores


class Criterion(ABC):
    """Turns samples and their rewards into a loss. Subclass it, and name the class in YAML."""

    # True scores samples under the distribution that they were drawn from. False takes candidates from any search,
    # and scores them under the plain model.
    needs_sampling: bool = True
    needs_greedy: bool = False  # whether to decode greedily too, for `Rollout.greedy_rewards`
    needs_starting_model: bool = False  # whether to fill `TokenScores.starting_log_probs`
    min_samples: int = 1
    updates_per_rollout: int = 1

    @abstractmethod
    def __call__(self, scores: TokenScores, rollout: Rollout) -> Loss:
        """The loss, given the samples' log-probabilities [B, K, T] with gradient. Unscored ones have the reward NaN."""

    def advantages(self, rollout: Rollout) -> Tensor:
        """[B, K] how much better than the baseline each sample did, as the logs show it."""
        return centered(rollout.rewards.where(rollout.valid, torch.nan))

    def uses(self, rollout: Rollout) -> Tensor:
        """[B, K] the samples that the loss depends on. The others are not scored, and are masked out."""
        return torch.ones_like(rollout.rewards, dtype=torch.bool)

    def observe(self, rollout: Rollout) -> None:  # noqa: B027
        """Update any state. It is called once for each rollout, after its last loss."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps: tensors and plain values."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        """Restore `state_dict`. The state may be another criterion's, if that changed when the run was resumed."""


def centered(rewards: Tensor) -> Tensor:
    """Rewards [B, K] less the mean of their source's."""
    first = rewards.gather(-1, rewards.isnan().byte().argmin(-1, keepdim=True))
    shifted = rewards - first  # equal rewards then give exactly 0, which a rounded mean would not
    return (shifted - shifted.nanmean(-1, keepdim=True)).where(~rewards.isnan(), 0)
