"""Beam search, plain and diverse."""

import math

import torch
from torch import Tensor

from seqrl.errors import require
from seqrl.search.beams import Beams, Choice
from seqrl.search.strategies.base import Strategy, top


class Beam(Strategy):
    """Beam search. It offers 2W candidates, so that W go on even if every row's best token is the EOS."""

    def __init__(self, beam_size: int) -> None:
        require(beam_size >= 1, f"beam_size must be at least 1, not {beam_size}")
        self.width = beam_size

    def choose(self, scores: Tensor, beams: Beams) -> Choice:
        return best_candidates(*best_children(scores), beams.totals)


class DiverseSiblings(Beam):
    """From the second step on, a row's r-th best child loses r times `diversity_rate` (Li et al. 2016)."""

    def __init__(self, beam_size: int, diversity_rate: float) -> None:
        super().__init__(beam_size)
        require(0 <= diversity_rate < math.inf, f"diversity_rate must be at least 0, not {diversity_rate}")
        self.diversity_rate = diversity_rate

    def choose(self, scores: Tensor, beams: Beams) -> Choice:
        best, tokens = best_children(scores)
        if beams.step:
            best = best - self.diversity_rate * torch.arange(1, best.size(-1) + 1, device=best.device)
        return best_candidates(best, tokens, beams.totals)


class DiverseBeam(Beam):
    """Parts of the beam choose in turn, and pay for tokens that earlier parts offered (Vijayakumar et al. 2018)."""

    expands_every_start = False

    def __init__(self, beam_size: int, diverse_beam_groups: int, diverse_beam_strength: float = 0.5) -> None:
        super().__init__(beam_size)
        require(
            diverse_beam_groups >= 1 and beam_size % diverse_beam_groups == 0,
            f"diverse_beam_groups ({diverse_beam_groups}) must divide beam_size ({beam_size})",
        )
        require(
            0 <= diverse_beam_strength < math.inf,
            f"diverse_beam_strength must be at least 0, not {diverse_beam_strength}",
        )
        self.parts, self.strength = diverse_beam_groups, diverse_beam_strength

    def choose(self, scores: Tensor, beams: Beams) -> Choice:
        counts, choices = torch.zeros_like(scores[:, 0]), []  # [G, V]
        for part in range(self.parts):
            first = part if beams.step else 0  # every part starts from the one empty row
            rows = slice(first, None, self.parts)
            penalized = scores[:, rows] - self.strength * counts[:, None]
            choice = best_candidates(*best_children(penalized), beams.totals[:, rows])
            real = (beams.totals[:, rows].gather(1, choice.parents) + choice.scores).isfinite()
            counts.scatter_add_(1, choice.tokens, real.to(counts.dtype))
            choices.append((choice.parents * self.parts + first, choice.tokens, choice.scores))
        return Choice(*(torch.stack(field, dim=-1).flatten(1) for field in zip(*choices, strict=True)))


def best_children(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The scores and tokens [G, W, 2W] of each row's best children, from scores [G, W, V]."""
    return top(scores, min(2 * scores.size(1), scores.size(2)))


def best_candidates(scores: Tensor, tokens: Tensor, totals: Tensor) -> Choice:
    """Each group's best 2W of the children [G, W, n] of rows with `totals` [G, W]."""
    sums = torch.where(totals[..., None] > -torch.inf, totals[..., None] + scores, -torch.inf)
    order = sums.flatten(1).topk(2 * totals.size(1)).indices
    return Choice(order // scores.size(-1), tokens.flatten(1).gather(1, order), scores.flatten(1).gather(1, order))
