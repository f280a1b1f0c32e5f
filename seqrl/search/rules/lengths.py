"""Rules about where an output ends."""

import math

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.errors import require
from seqrl.search.rules.base import Rule, ban, force


class MinLength(Rule):
    """Bans EOS until the output has `min_len_a * source tokens + min_len` tokens."""

    needs_log_probs = False

    def __init__(self, min_len: int, min_len_a: float = 0.0) -> None:
        require(min_len >= 0, f"min_len must be at least 0, not {min_len}")
        require(0 <= min_len_a < math.inf, f"min_len_a must be at least 0, not {min_len_a}")
        self.min_len, self.min_len_a = min_len, min_len_a

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:
        lengths = encoded.batch.source.lengths.tolist()
        self._least = limits.new_tensor([math.ceil(self.min_len_a * length + self.min_len) for length in lengths])
        self._least.clamp_(0, encoded.vocabulary.max_length)
        if encoded.batch.room is not None:
            self._least.clamp_(max=encoded.batch.room)

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        ban(scores[:, context.vocabulary.eos], ~self.accepts_cut(context))
        return scores

    def accepts_cut(self, context: Context) -> Tensor:
        return context.outputs.lengths >= self._least[context.source]


class ExactLength(Rule):
    """That many tokens, then an EOS that costs nothing. Without a length, as many tokens in all as the source has."""

    def __init__(self, desired_length: int | None = None) -> None:
        require(
            desired_length is None or desired_length >= 1, f"desired_length must be at least 1, not {desired_length}"
        )
        self.desired_length = desired_length

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:
        lengths = encoded.batch.source.lengths
        self._wanted = lengths - 1 if self.desired_length is None else torch.full_like(lengths, self.desired_length)
        limits.copy_(self._wanted + 1)

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        due, eos = context.outputs.lengths == self._wanted[context.source], context.vocabulary.eos
        force(scores, torch.full_like(context.source, eos), due)
        ending = scores.detach()[:, eos]
        ending.masked_fill_(due & ending.isfinite(), 0)
        ban(ending, ~due)
        return scores

    def accepts_cut(self, context: Context) -> Tensor:
        return torch.zeros_like(context.alive)


class EosFactor(Rule):
    """Bans an EOS whose score is below `eos_factor` times the best one, except at the length limit."""

    def __init__(self, eos_factor: float) -> None:
        require(1 <= eos_factor < math.inf, f"eos_factor must be at least 1, not {eos_factor}")
        self.eos_factor = eos_factor

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:
        self._limits = limits

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        ending, best = scores[:, context.vocabulary.eos], scores.detach().amax(-1)
        has_room = context.outputs.lengths + 1 < self._limits[context.source]
        ban(ending, (ending < self.eos_factor * best) & (ending < best) & has_room)
        return scores
