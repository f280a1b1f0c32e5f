"""Advantages [B, K]: how much better each of a source's K samples did than a baseline.

A reward of NaN marks a sample that nothing has scored. It gets the advantage 0, and stays out of the baseline.
"""

from torch import Tensor

from seqrl.errors import require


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


def centered(rewards: Tensor) -> Tensor:
    """Rewards [B, K] less the mean of their source's."""
    first = rewards.gather(-1, rewards.isnan().byte().argmin(-1, keepdim=True))
    shifted = rewards - first  # equal rewards then give exactly 0, which a rounded mean would not
    return (shifted - shifted.nanmean(-1, keepdim=True)).where(~rewards.isnan(), 0)


def _count_scored(rewards: Tensor) -> Tensor:
    """[B, 1]"""
    require(
        rewards.dim() == 2 and rewards.size(1) >= 2,
        f"this baseline needs rewards [B, K] with K of at least 2, not {list(rewards.shape)}",
    )
    return (~rewards.isnan()).sum(-1, keepdim=True).to(rewards.dtype)
