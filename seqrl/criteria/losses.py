"""Losses over tokens: cross-entropy and the policy gradients."""

import torch
from torch import Tensor

from seqrl.errors import require
from seqrl.records import Loss


def label_smoothed_cross_entropy(
    log_probs: Tensor, mean_log_probs: Tensor, mask: Tensor, label_smoothing: float = 0.1, sentence_avg: bool = False
) -> Loss:
    """Cross-entropy with label smoothing (Szegedy et al. 2016), as torch defines it.

        loss = −Σ [(1 − ε) · log p(target) + ε · mean log p]

    Args:
        log_probs: [..., T] of the target tokens.
        mean_log_probs: [..., T] the mean over the vocabulary.
        mask: [..., T] true on real tokens.
        label_smoothing: ε.
        sentence_avg: Count sentences, not tokens.

    Returns:
        The sum over the real tokens, and their number or the sentences'.
    """
    require(0 <= label_smoothing < 1, f"label_smoothing must be at least 0 and below 1, not {label_smoothing}")
    check_same_shape(log_probs=log_probs.shape, mean_log_probs=mean_log_probs.shape, mask=mask.shape)
    smoothed = (1 - label_smoothing) * log_probs + label_smoothing * mean_log_probs if label_smoothing else log_probs
    return Loss(-torch.where(mask, smoothed, 0).sum(), (mask.any(-1) if sentence_avg else mask).sum())


def reinforce(log_probs: Tensor, mask: Tensor, advantages: Tensor, rl_len_penalty: float = 0.0) -> Loss:
    """The policy gradient (Williams 1992).

        loss = −Σ advantage · log p(sample) / length^rl_len_penalty

    At `rl_len_penalty` 0, the mean's gradient is an unbiased estimate of that of minus the expected reward.

    Args:
        log_probs: [B, K, T] under the distribution that the samples were drawn from.
        mask: [B, K, T] true up to and including the EOS.
        advantages: [B, K], treated as constants.
        rl_len_penalty: 0 sums over a sample's tokens, and 1 averages.

    Returns:
        The sum over the samples, and B · K. A sample that is masked out, having no advantage, still counts.
    """
    check_same_shape(samples=log_probs.shape[:-1], advantages=advantages.shape)
    return summed(-advantages.detach() * sequence_log_probs(log_probs, mask, rl_len_penalty))


def clipped_surrogate(
    log_probs: Tensor,
    old_log_probs: Tensor,
    mask: Tensor,
    advantages: Tensor,
    clip: float = 0.2,
    rl_len_penalty: float = 0.0,
) -> Loss:
    """PPO's loss, for several updates from the same samples (Schulman et al. 2017).

        loss = −Σ min(ratio · advantage, clamp(ratio, 1 − clip, 1 + clip) · advantage)

    The sum is over tokens. The ratio is a token's probability now over that when it was drawn. While it is 1, the
    gradient is that of `reinforce`. After that it is biased.

    Args:
        log_probs: [B, K, T] under the model as it is now.
        old_log_probs: [B, K, T] under the model that drew the samples.
        mask: [B, K, T] true up to and including the EOS.
        advantages: [B, K], treated as constants.
        clip: How far ratio may move from 1 before a token stops earning more.
        rl_len_penalty: 0 sums over a sample's tokens, and 1 averages.

    Returns:
        The sum over the samples, and B · K.
    """
    check_same_shape(log_probs=log_probs.shape, old_log_probs=old_log_probs.shape, mask=mask.shape)
    check_same_shape(samples=log_probs.shape[:-1], advantages=advantages.shape)
    ratios = torch.where(mask, log_probs - old_log_probs.detach(), 0).exp()
    gains = advantages.detach()[..., None]
    pessimistic = torch.minimum(ratios * gains, ratios.clamp(1 - clip, 1 + clip) * gains)
    return summed(-sequence_log_probs(pessimistic, mask, rl_len_penalty))


def sequence_log_probs(log_probs: Tensor, mask: Tensor, rl_len_penalty: float = 0.0) -> Tensor:
    """A score for each sequence, from those of its tokens.

        s = Σ log p(token) / length^rl_len_penalty

    Args:
        log_probs: [..., T] of the tokens.
        mask: [..., T] true on real tokens.
        rl_len_penalty: 0 gives the sum, and 1 the mean.

    Returns:
        [...] the scores.
    """
    check_same_shape(log_probs=log_probs.shape, mask=mask.shape)
    normalized: Tensor = torch.where(mask, log_probs, 0).sum(-1) / mask.sum(-1).clamp(min=1) ** float(rl_len_penalty)
    return normalized


def summed(losses: Tensor) -> Loss:
    """Each element counts once."""
    return Loss(losses.sum(), losses.new_full((), losses.numel(), dtype=torch.long))


def check_same_shape(**shapes: torch.Size) -> None:
    listed = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
    require(len(set(shapes.values())) == 1, f"the shapes must agree, but are: {listed}")
