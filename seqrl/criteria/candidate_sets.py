"""Criteria that compare the distinct candidates of any search, and their losses as pure functions.

None estimates the gradient of the expected reward without bias, because each sees only the set.
"""

import math
from abc import abstractmethod
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from seqrl.criteria.criterion import Criterion
from seqrl.criteria.losses import check_same_shape, sequence_log_probs, summed
from seqrl.errors import require
from seqrl.records import Loss, Rollout, Sequences, TokenScores


class CandidateSet(Criterion):
    """A loss on one score for each distinct candidate. A subclass defines `loss`.

    The candidates may come from any search. A candidate's score s is its log-probability under the plain model, without
    temperature or rules, and r is its reward. y* is the first candidate with the highest reward. A source whose
    candidates all earn the same has no best one, so it gets no gradient.

    Such a loss sees only the set, so it is a biased estimate of the expected reward.

    Args:
        rl_len_penalty: A candidate's score is its log-probability over its length to this power.
    """

    needs_sampling = False
    min_samples = 2

    def __init__(self, *, rl_len_penalty: float = 1.0) -> None:
        require(math.isfinite(rl_len_penalty), f"rl_len_penalty must be finite, not {rl_len_penalty}")
        self.rl_len_penalty = rl_len_penalty

    @abstractmethod
    def loss(self, scores: Tensor, rewards: Tensor, valid: Tensor) -> Loss:
        """Each argument is [B, K]. `valid` is false for a duplicate, an unscored or a missing candidate."""

    def __call__(self, scores: TokenScores, rollout: Rollout) -> Loss:
        by_candidate = sequence_log_probs(scores.log_probs, scores.mask, self.rl_len_penalty)
        valid, ranked = _candidates(rollout)
        return self.loss(by_candidate * ranked, rollout.rewards.nan_to_num(), valid)

    def uses(self, rollout: Rollout) -> Tensor:
        valid, ranked = _candidates(rollout)
        return valid & ranked


class Risk(CandidateSet):
    """Minimum risk training: raises the expected reward within the set (Shen et al. 2016, Edunov et al. 2018).

        loss = −Σ r(y) · softmax(sharpness · s)(y)

    The defaults are Edunov's. Shen's form has `sharpness` 0.005 and `rl_len_penalty` 0, with about 100 samples at
    temperature 1, and `seq_keep_reference`.

    Args:
        sharpness: What the scores are multiplied by before the softmax.
        rl_len_penalty: A candidate's score is its log-probability over its length to this power.
    """

    def __init__(self, sharpness: float = 1.0, *, rl_len_penalty: float = 1.0) -> None:
        super().__init__(rl_len_penalty=rl_len_penalty)
        require(0 < sharpness < math.inf, f"sharpness must be above 0, not {sharpness}")
        self.sharpness = sharpness

    def loss(self, scores: Tensor, rewards: Tensor, valid: Tensor) -> Loss:
        return risk(scores, rewards, valid, self.sharpness)


class SequenceNLL(CandidateSet):
    """Raises the best candidate's share of the set's probability (Edunov et al. 2018).

    loss = −s(y*) + log Σ exp s(y)
    """

    def loss(self, scores: Tensor, rewards: Tensor, valid: Tensor) -> Loss:
        return sequence_nll(scores, rewards, valid)


class Margin(CandidateSet):
    """The best candidate's score has to lead another's by as much as its reward does.

    Args:
        margin_scale: The lead in score that each point of reward asks for.
        rl_len_penalty: A candidate's score is its log-probability over its length to this power.
    """

    def __init__(self, margin_scale: float = 1.0, *, rl_len_penalty: float = 1.0) -> None:
        super().__init__(rl_len_penalty=rl_len_penalty)
        require(0 <= margin_scale < math.inf, f"margin_scale must be at least 0, not {margin_scale}")
        self.margin_scale = margin_scale


class MaxMargin(Margin):
    """A margin over ŷ, the candidate that the model scores highest (Edunov et al. 2018).

    loss = max(0, margin_scale · (r(y*) − r(ŷ)) + s(ŷ) − s(y*))
    """

    def loss(self, scores: Tensor, rewards: Tensor, valid: Tensor) -> Loss:
        return max_margin(scores, rewards, valid, self.margin_scale)


class MultiMargin(Margin):
    """A margin over every candidate (Edunov et al. 2018).

    loss = Σ max(0, margin_scale · (r(y*) − r(y)) + s(y) − s(y*))
    """

    def loss(self, scores: Tensor, rewards: Tensor, valid: Tensor) -> Loss:
        return multi_margin(scores, rewards, valid, self.margin_scale)


class SoftmaxMargin(Margin):
    """`SequenceNLL` in which worse candidates get a head start (Edunov et al. 2018).

    loss = −s(y*) + log Σ exp(s(y) + margin_scale · (r(y*) − r(y)))
    """

    def loss(self, scores: Tensor, rewards: Tensor, valid: Tensor) -> Loss:
        return softmax_margin(scores, rewards, valid, self.margin_scale)


class BestOfK(CandidateSet):
    """Likelihood training on each source's best candidate (Dong et al. 2023). Only that one is scored.

    loss = −s(y*)
    """

    def loss(self, scores: Tensor, rewards: Tensor, valid: Tensor) -> Loss:
        return best_of_k(scores, rewards, valid)

    def uses(self, rollout: Rollout) -> Tensor:
        valid = super().uses(rollout)
        return _is_best(rollout.rewards, valid) & valid


class Preference(CandidateSet):
    """Online DPO on each source's best and worst candidate (Rafailov et al. 2023, Guo et al. 2024).

        loss = −log σ(beta · (Δ(y*) − Δ(worst)))

    Δ is s less the starting model's s, so it keeps a copy of that model.

    Args:
        beta: The larger it is, the sooner a pair stops moving the model away from its start.
        rl_len_penalty: A candidate's log-ratio is divided by its length to this power.
    """

    needs_starting_model = True

    def __init__(self, beta: float = 0.1, *, rl_len_penalty: float = 0.0) -> None:
        super().__init__(rl_len_penalty=rl_len_penalty)
        require(0 < beta < math.inf, f"beta must be above 0, not {beta}")
        self.beta = beta

    def __call__(self, scores: TokenScores, rollout: Rollout) -> Loss:
        assert scores.starting_log_probs is not None
        return super().__call__(replace(scores, log_probs=scores.log_probs - scores.starting_log_probs), rollout)

    def loss(self, scores: Tensor, rewards: Tensor, valid: Tensor) -> Loss:
        return preference(scores, rewards, valid, self.beta)

    def uses(self, rollout: Rollout) -> Tensor:
        valid = super().uses(rollout)
        return _is_best(rollout.rewards, valid) ^ _is_best(-rollout.rewards, valid)


def _candidates(rollout: Rollout) -> tuple[Tensor, Tensor]:
    """[B, K] the distinct candidates, and [B, 1] whether their rewards differ. If not, the first stands for all."""
    valid = distinct(rollout.samples) & ~rollout.rewards.isnan()
    is_best = _is_best(rollout.rewards, valid)
    ranked = (is_best != _is_best(-rollout.rewards, valid)).any(-1, keepdim=True)
    return valid.where(ranked, is_best), ranked


def _is_best(rewards: Tensor, valid: Tensor) -> Tensor:
    return torch.zeros_like(valid).scatter_(-1, _best(rewards, valid), True)


def distinct(candidates: Sequences) -> Tensor:
    """Finds each source's candidates that repeat no earlier one, and are not empty.

    Args:
        candidates: [B, K, T] their tokens and lengths.

    Returns:
        [B, K] true for those, to serve as a loss's `valid`.
    """
    tokens = candidates.tokens.masked_fill(~candidates.mask, -1)
    sources = torch.arange(len(tokens), device=tokens.device)[:, None, None].expand(-1, tokens.size(1), 1)
    kinds = torch.cat([sources, tokens], -1).flatten(0, 1).unique(dim=0, return_inverse=True)[1]
    kinds = kinds.view_as(candidates.lengths)
    has_earlier = (kinds[:, :, None] == kinds[:, None]).tril(-1).any(-1)
    first: Tensor = ~has_earlier & (candidates.lengths > 0)
    return first


def _best(values: Tensor, valid: Tensor) -> Tensor:
    """[B, 1] the place of each source's first valid candidate with the highest value."""
    return values.masked_fill(~valid, -torch.inf).argmax(-1, keepdim=True)


def risk(scores: Tensor, rewards: Tensor, valid: Tensor, sharpness: float = 1.0) -> Loss:
    """Minus the expected reward within the set (Shen et al. 2016).

        loss = −Σ r(y) · softmax(sharpness · s)(y)

    Args:
        scores: [B, K] s(y), with gradient, such as `sequence_log_probs` gives.
        rewards: [B, K] r(y). y* is the first candidate with the highest.
        valid: [B, K] true for the candidates that are in the set.
        sharpness: The lower it is, the more evenly the candidates count.

    Returns:
        The sum over the B sources, and their number.
    """
    check_same_shape(scores=scores.shape, rewards=rewards.shape, valid=valid.shape)
    shares = (sharpness * scores).masked_fill(~valid, -torch.inf).softmax(-1)
    return summed(-(shares * rewards.detach().where(valid, 0)).sum(-1))


def sequence_nll(scores: Tensor, rewards: Tensor, valid: Tensor) -> Loss:
    """Minus the log of the best candidate's share of the set (Edunov et al. 2018).

        loss = −s(y*) + log Σ exp s(y)

    Args:
        scores: [B, K] s(y), with gradient, such as `sequence_log_probs` gives.
        rewards: [B, K] r(y). y* is the first candidate with the highest.
        valid: [B, K] true for the candidates that are in the set.

    Returns:
        The sum over the B sources, and their number.
    """
    return softmax_margin(scores, rewards, valid, margin_scale=0.0)


def max_margin(scores: Tensor, rewards: Tensor, valid: Tensor, margin_scale: float = 1.0) -> Loss:
    """A hinge between the best candidate and ŷ, the one with the highest score (Edunov et al. 2018).

        loss = max(0, margin(ŷ) + s(ŷ) − s(y*))

    Args:
        scores: [B, K] s(y), with gradient, such as `sequence_log_probs` gives.
        rewards: [B, K] r(y). y* is the first candidate with the highest.
        valid: [B, K] true for the candidates that are in the set.
        margin_scale: margin(y) is this times r(y*) − r(y).

    Returns:
        The sum over the B sources, and their number.
    """
    return summed(_violations(scores, rewards, valid, margin_scale).gather(-1, _best(scores, valid)).relu())


def multi_margin(scores: Tensor, rewards: Tensor, valid: Tensor, margin_scale: float = 1.0) -> Loss:
    """A hinge between the best candidate and each other one (Edunov et al. 2018).

        loss = Σ max(0, margin(y) + s(y) − s(y*))

    Args:
        scores: [B, K] s(y), with gradient, such as `sequence_log_probs` gives.
        rewards: [B, K] r(y). y* is the first candidate with the highest.
        valid: [B, K] true for the candidates that are in the set.
        margin_scale: margin(y) is this times r(y*) − r(y).

    Returns:
        The sum over the B sources, and their number.
    """
    return summed(_violations(scores, rewards, valid, margin_scale).relu().sum(-1))


def softmax_margin(scores: Tensor, rewards: Tensor, valid: Tensor, margin_scale: float = 1.0) -> Loss:
    """`sequence_nll` in which worse candidates get a head start (Edunov et al. 2018).

        loss = −s(y*) + log Σ exp(s(y) + margin(y))

    Args:
        scores: [B, K] s(y), with gradient, such as `sequence_log_probs` gives.
        rewards: [B, K] r(y). y* is the first candidate with the highest.
        valid: [B, K] true for the candidates that are in the set.
        margin_scale: margin(y) is this times r(y*) − r(y).

    Returns:
        The sum over the B sources, and their number.
    """
    return summed(_violations(scores, rewards, valid, margin_scale).logsumexp(-1))


def best_of_k(scores: Tensor, rewards: Tensor, valid: Tensor) -> Loss:
    """Likelihood training on the best candidate (Dong et al. 2023).

        loss = −s(y*)

    Args:
        scores: [B, K] s(y), with gradient, such as `sequence_log_probs` gives.
        rewards: [B, K] r(y). y* is the first candidate with the highest.
        valid: [B, K] true for the candidates that are in the set.

    Returns:
        The sum over the B sources, and their number.
    """
    check_same_shape(scores=scores.shape, rewards=rewards.shape, valid=valid.shape)
    return summed(-scores.gather(-1, _best(rewards, valid)))


def preference(scores: Tensor, rewards: Tensor, valid: Tensor, beta: float = 0.1) -> Loss:
    """Prefers the best candidate to the worst. It is DPO (Rafailov et al. 2023) if s is a log-ratio to the first model.

        loss = −log σ(beta · (s(y*) − s(worst))), or 0 if all rewards are equal

    Args:
        scores: [B, K] s(y), with gradient, such as `sequence_log_probs` gives.
        rewards: [B, K] r(y). y* is the first candidate with the highest.
        valid: [B, K] true for the candidates that are in the set.
        beta: The larger it is, the sooner a pair stops moving the model.

    Returns:
        The sum over the B sources, and their number.
    """
    check_same_shape(scores=scores.shape, rewards=rewards.shape, valid=valid.shape)
    winner, loser = _best(rewards, valid), _best(-rewards, valid)
    lead = scores.gather(-1, winner) - scores.gather(-1, loser)
    return summed(-F.logsigmoid(beta * lead) * (winner != loser))


def _violations(scores: Tensor, rewards: Tensor, valid: Tensor, margin_scale: float) -> Tensor:
    """[B, K] margin(y) + s(y) − s(y*), and −inf outside the set."""
    check_same_shape(scores=scores.shape, rewards=rewards.shape, valid=valid.shape)
    target = _best(rewards, valid)
    margins = margin_scale * (rewards.gather(-1, target) - rewards).detach()
    return (margins + scores - scores.gather(-1, target)).masked_fill(~valid, -torch.inf)
