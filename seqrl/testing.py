"""The exact-gradient check, for people who write a criterion of their own. It needs only torch."""

from itertools import product

import torch
from torch import Tensor

from seqrl.criteria import Criterion
from seqrl.errors import require
from seqrl.records import Hypotheses, Rollout, Sequences, TokenScores

__all__ = ["assert_unbiased", "gradient_error"]

EOS, TOKENS = 0, 3
OUTPUTS = [(EOS,), *product(range(1, TOKENS), range(TOKENS))]  # all 7; the length limit cuts those without an EOS
CERTAIN = len(OUTPUTS)  # the other source's output
MOST_SAMPLES = 4


def assert_unbiased(criterion: Criterion, samples: int | None = None, tolerance: float = 1e-6) -> None:
    """Fail unless the criterion's expected gradient is that of minus the expected reward."""
    error = gradient_error(criterion, samples)
    if not error <= tolerance:
        raise AssertionError(
            f"the expected gradient of {type(criterion).__name__} is off by {error:.3g} times the exact one's size. "
            "A flipped sign gives 2, and no gradient gives 1"
        )


def gradient_error(criterion: Criterion, samples: int | None = None, seed: int = 0) -> float:
    """‖expected gradient − exact gradient‖ / ‖exact gradient‖, on a random model with seven outputs.

    Every rollout of `samples` samples is listed with its probability, so nothing is estimated. The batch has another
    source, whose one output is certain, to show a criterion that mixes up its sources. The criterion is told of one
    earlier rollout first, and may keep that in its state.
    """
    samples = max(2, criterion.min_samples) if samples is None else samples
    require(
        criterion.min_samples <= samples <= MOST_SAMPLES,
        f"samples must be from {criterion.min_samples} to {MOST_SAMPLES}, not {samples}",
    )
    generator = torch.Generator().manual_seed(seed)
    # The model is a table: a row for the start, which is the EOS's, and one after each other token.
    logits = torch.randn(TOKENS, TOKENS, dtype=torch.float64, generator=generator).requires_grad_()
    rewards = torch.rand(CERTAIN + 1, dtype=torch.float64, generator=generator)
    outputs = Sequences.pad([*OUTPUTS, (EOS,)], EOS)
    before = torch.cat([torch.full_like(outputs.tokens[:, :1], EOS), outputs.tokens[:, :-1]], dim=1)
    log_probs = logits.log_softmax(-1)[before, outputs.tokens] * outputs.mask  # [8, T]
    log_probs[CERTAIN] = 0
    probabilities = log_probs.sum(-1).exp()
    greedy = _greedy(logits)

    def rollout_of(drawn: Tensor) -> Rollout:
        tokens, lengths, drawn_log_probs = outputs.tokens[drawn], outputs.lengths[drawn], log_probs.detach()[drawn]
        ended = (tokens == EOS).any(-1)
        hypotheses = Hypotheses(tokens, lengths, drawn_log_probs, drawn_log_probs.sum(-1), ended, 0 * lengths)
        return Rollout(hypotheses, rewards[drawn], rewards[[CERTAIN, greedy]] if criterion.needs_greedy else None)

    every = torch.tensor([([CERTAIN] * samples, row) for row in product(range(CERTAIN), repeat=samples)])  # [n, 2, K]
    criterion.observe(rollout_of(every[1]))
    expected_loss = 0 * logits.sum()
    for drawn in every:
        rollout = rollout_of(drawn)
        mask = rollout.samples.mask & criterion.uses(rollout)[..., None]
        scores = TokenScores(log_probs[drawn] * mask, mask, starting_log_probs=rollout.samples.log_probs * mask)
        expected_loss = expected_loss + probabilities.detach()[drawn].prod() * criterion(scores, rollout).mean
    [expected] = torch.autograd.grad(expected_loss, logits, retain_graph=True)
    [exact] = torch.autograd.grad(-probabilities @ rewards / 2, logits)
    return float((expected - exact).norm() / exact.norm())


def _greedy(logits: Tensor) -> int:
    first = int(logits[EOS].argmax())
    return OUTPUTS.index((first,) if first == EOS else (first, int(logits[first].argmax())))
