"""REINFORCE with a choice of baseline, and the baselines as pure functions.

An advantage [B, K] is how much better each of a source's K samples did than the baseline. A reward of NaN marks a
sample that nothing has scored. It gets the advantage 0, and stays out of the baseline.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Literal, get_args

from torch import Tensor

from seqrl.criteria.criterion import Criterion, centered
from seqrl.criteria.losses import clipped_surrogate, reinforce
from seqrl.errors import require
from seqrl.records import Loss, Rollout, TokenScores

Normalization = Literal["sequence", "token"]


class Reinforce(Criterion):
    """Makes samples more likely in proportion to their advantage. A subclass defines the advantage.

        loss = −advantage · log p(sample), as a mean over the samples

    The samples must be the model's own, so a beam search and `seq_keep_reference` are refused.

    Args:
        rl_len_penalty: A sample's log-probability is divided by its length to this power. Any value but 0 is biased.
        normalization: Divide the batch's loss by its number of samples, or by their tokens, which is biased.
        updates_per_rollout: Above 1, the same samples serve that many updates, through the clipped surrogate.
        clip: How far those updates may move a token's probability, as a share of the sampler's.
    """

    def __init__(
        self,
        *,
        rl_len_penalty: float = 0.0,
        normalization: Normalization = "sequence",
        updates_per_rollout: int = 1,
        clip: float = 0.2,
    ) -> None:
        require(math.isfinite(rl_len_penalty), f"rl_len_penalty must be finite, not {rl_len_penalty}")
        require(normalization in get_args(Normalization), f"normalization is sequence or token, not {normalization!r}")
        require(updates_per_rollout >= 1, f"updates_per_rollout must be at least 1, not {updates_per_rollout}")
        require(clip > 0, f"clip must be above 0, not {clip}")
        self.rl_len_penalty, self.normalization = rl_len_penalty, normalization
        self.updates_per_rollout, self.clip = updates_per_rollout, clip

    @abstractmethod
    def advantages(self, rollout: Rollout) -> Tensor:
        """[B, K]. NaN, which follows from the reward of an unscored sample, counts as 0."""

    def __call__(self, scores: TokenScores, rollout: Rollout) -> Loss:
        advantages, samples = self.advantages(rollout).nan_to_num(), rollout.samples
        if self.updates_per_rollout == 1:
            loss = reinforce(scores.log_probs, scores.mask, advantages, self.rl_len_penalty)
        else:
            loss = clipped_surrogate(
                scores.log_probs, samples.log_probs, scores.mask, advantages, self.clip, self.rl_len_penalty
            )
        return Loss(loss.total, samples.lengths.sum()) if self.normalization == "token" else loss

    def uses(self, rollout: Rollout) -> Tensor:
        return self.advantages(rollout).nan_to_num() != 0


class NoBaseline(Reinforce):
    """REINFORCE as first published (Williams 1992). It is unbiased, and has the noisiest gradient.

    advantage = r
    """

    def advantages(self, rollout: Rollout) -> Tensor:
        return rollout.rewards


class MovingAverage(Reinforce):
    """REINFORCE against earlier steps (Williams 1992). It is unbiased, and works with one sample of each source.

        advantage = r − the moving average of the earlier rollouts' mean rewards, which is 0 at first

    Args:
        decay: Each rollout weighs this times as much as the one after it.
        rl_len_penalty: A sample's log-probability is divided by its length to this power. Any value but 0 is biased.
        normalization: Divide the batch's loss by its number of samples, or by their tokens, which is biased.
        updates_per_rollout: Above 1, the same samples serve that many updates, through the clipped surrogate.
        clip: How far those updates may move a token's probability, as a share of the sampler's.
    """

    def __init__(
        self,
        decay: float = 0.9,
        *,
        rl_len_penalty: float = 0.0,
        normalization: Normalization = "sequence",
        updates_per_rollout: int = 1,
        clip: float = 0.2,
    ) -> None:
        super().__init__(
            rl_len_penalty=rl_len_penalty,
            normalization=normalization,
            updates_per_rollout=updates_per_rollout,
            clip=clip,
        )
        require(0 <= decay <= 1, f"decay must be between 0 and 1, not {decay}")
        self.decay, self.average, self._weight = decay, 0.0, 0.0

    def advantages(self, rollout: Rollout) -> Tensor:
        return rollout.rewards - self.average

    def observe(self, rollout: Rollout) -> None:
        if not math.isnan(mean := float(rollout.rewards.nanmean())):
            self._weight = self.decay * self._weight + 1
            self.average += (mean - self.average) / self._weight

    def state_dict(self) -> dict[str, Any]:
        return {"average": self.average, "weight": self._weight}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.average, self._weight = state.get("average", 0.0), state.get("weight", 0.0)


class SelfCritical(Reinforce):
    """REINFORCE against the greedy output (Rennie et al. 2017). It is unbiased, and works with one sample.

    advantage = r − r(greedy)
    """

    needs_greedy = True

    def advantages(self, rollout: Rollout) -> Tensor:
        assert rollout.greedy_rewards is not None
        return self_critical(rollout.rewards, rollout.greedy_rewards)


class LeaveOneOut(Reinforce):
    """REINFORCE against a source's other samples (Kool et al. 2019). It is unbiased, and needs at least two.

    advantage = r − the mean reward of the other samples
    """

    min_samples = 2

    def advantages(self, rollout: Rollout) -> Tensor:
        return leave_one_out(rollout.rewards)


class GroupNormalized(Reinforce):
    """GRPO's advantage (Shao et al. 2024). It is biased, but does not depend on the reward's scale.

        advantage = (r − mean) / (standard deviation + 1e-4), over a source's samples

    GRPO as published also has an `rl_len_penalty` of 1.
    """

    min_samples = 2

    def advantages(self, rollout: Rollout) -> Tensor:
        return group_normalized(rollout.rewards)


def self_critical(rewards: Tensor, greedy_rewards: Tensor) -> Tensor:
    """Each sample's reward less that of the greedy output (Rennie et al. 2017). It keeps the gradient unbiased.

        advantage = r − r(greedy)

    Args:
        rewards: [B, K] of the samples.
        greedy_rewards: [B] of each source's greedy output.

    Returns:
        [B, K] the advantages.
    """
    require(
        rewards.dim() == 2 and greedy_rewards.shape == rewards.shape[:1],
        f"rewards must be [B, K] and greedy_rewards [B], not {list(rewards.shape)} and {list(greedy_rewards.shape)}",
    )
    return (rewards - greedy_rewards[:, None]).nan_to_num()


def leave_one_out(rewards: Tensor) -> Tensor:
    """Each sample's reward less the mean of the others' (Kool et al. 2019). It keeps the gradient unbiased.

        advantage = r − (Σ r − r) / (K − 1)

    Args:
        rewards: [B, K] of at least two independent samples of each source.

    Returns:
        [B, K] the advantages.
    """
    scored = _count_scored(rewards)
    return centered(rewards) * (scored / (scored - 1).clamp(min=1))


def group_normalized(rewards: Tensor, epsilon: float = 1e-4) -> Tensor:
    """Rewards standardised over each source's samples, as in GRPO (Shao et al. 2024).

        advantage = (r − mean) / (standard deviation + epsilon)

    It is biased: every source weighs about the same, however little its samples' rewards differ.

    Args:
        rewards: [B, K] of at least two samples of each source.
        epsilon: Keeps the result finite where all rewards are equal.

    Returns:
        [B, K] the advantages.
    """
    scored, deviations = _count_scored(rewards), centered(rewards)
    variance = deviations.square().sum(-1, keepdim=True) / (scored - 1).clamp(min=1)
    return deviations / (variance.sqrt() + epsilon)


def _count_scored(rewards: Tensor) -> Tensor:
    """[B, 1]"""
    require(
        rewards.dim() == 2 and rewards.size(1) >= 2,
        f"this baseline needs rewards [B, K] with K of at least 2, not {list(rewards.shape)}",
    )
    return (~rewards.isnan()).sum(-1, keepdim=True).to(rewards.dtype)
