"""The interface of a strategy, the simplest one, and how they all pick tokens from a large vocabulary.

Picking takes first a block, by a vectorised reduction, and then a token inside it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.search.beams import Beams, Choice

BLOCK = 128


class Strategy(ABC):
    """Holds settings only, so that one strategy serves any number of searches.

    A source gets `groups` independent groups of `width` rows, and so `groups * width` hypotheses.
    """

    groups: int = 1
    width: int = 1
    is_random: bool = False
    renormalizes: bool = False  # whether `choose` takes its own softmax, and so does not need log-probabilities
    takes_constraints: bool = False  # whether it obeys `Example.constraints`
    expands_every_start: bool = True  # whether its first step may continue any row, and not only the first

    def prepare(self, encoded: Encoded) -> None:  # noqa: B027
        """Called on a shallow copy of the strategy, once for each batch."""

    def for_drafts(self) -> "Strategy | None":
        """The strategy of a first search without constraints, if this one has any to meet in the prepared batch."""
        return None

    def restrict(self, scores: Tensor, context: Context) -> Tensor:
        """Ban the tokens that this strategy never chooses, given the scores [N, V] that the rules left."""
        return scores

    @abstractmethod
    def choose(self, scores: Tensor, beams: Beams) -> Choice:
        """Candidates for each group, from the scores [G, W, V] of its rows' next tokens, which it may overwrite.

        Those among the first W that are an EOS end there, and the first W that are not go on.
        """

    def accepts_cut(self, context: Context) -> Tensor:
        """[N] whether outputs that the length limit cut may still be returned."""
        return torch.ones_like(context.alive)


class Greedy(Strategy):
    """The best token at each step."""

    def choose(self, scores: Tensor, beams: Beams) -> Choice:
        best, tokens = top(scores[:, 0], 1)
        return Choice(torch.zeros_like(tokens), tokens, best)


def top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` over the last dimension. The best `count` tokens lie in the `count` blocks with the highest maxima."""
    if 4 * count * BLOCK > scores.size(-1):
        return _top(scores, count)
    _, blocks = _top(_by_block(scores, torch.amax), count)
    inside, tokens = _inside(scores, blocks, beyond_end=-torch.inf)
    best, places = _top(inside, count)
    return best, tokens.gather(-1, places)


def draw(probabilities: Tensor, draws: Tensor) -> Tensor:
    """[N, 1] tokens, by the inverse of the distribution function of each row [N, V] at its draw [N] in (0, 1)."""
    blocks, rest = _invert(_by_block(probabilities, torch.sum), draws[:, None])
    inside, tokens = _inside(probabilities, blocks, beyond_end=0.0)
    return tokens.gather(-1, _invert(inside, rest)[0])


def _top(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    # `max` breaks a tie for the lowest token, as transformers' greedy search does.
    return scores.max(-1, keepdim=True) if count == 1 else scores.topk(count)


def _invert(weights: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
    """The column [N, 1] on which each draw falls, and how far into it, in (0, 1]. No draw falls on a weight of 0."""
    ends = weights.cumsum(-1)
    if not weights.is_cpu:  # a GPU sums in parallel, and its rounding alone could give a banned token some probability
        ends = ends.masked_fill(weights == 0, 0).cummax(-1).values
    thresholds = draws * ends[:, -1:]  # the sum can end below 1
    columns = torch.searchsorted(ends, thresholds).clamp(max=weights.size(-1) - 1)
    starts = torch.where(columns > 0, ends.gather(-1, (columns - 1).clamp(min=0)), 0)
    return columns, (thresholds - starts) / (ends.gather(-1, columns) - starts)


def _by_block(values: Tensor, reduce: Callable[[Tensor, int], Tensor]) -> Tensor:
    """[..., blocks] from [..., V], whose last block may be short."""
    whole, rest = values.tensor_split([values.size(-1) // BLOCK * BLOCK], dim=-1)
    reduced = reduce(whole.unflatten(-1, (whole.size(-1) // BLOCK, BLOCK)), -1)
    return torch.cat([reduced, reduce(rest, -1)[..., None]], dim=-1) if rest.size(-1) else reduced


def _inside(values: Tensor, blocks: Tensor, beyond_end: float) -> tuple[Tensor, Tensor]:
    """The values and the tokens [..., n * BLOCK] of the blocks [..., n]."""
    tokens = (blocks[..., None] * BLOCK + torch.arange(BLOCK, device=blocks.device)).flatten(-2)
    existing = tokens.clamp(max=values.size(-1) - 1)
    return values.gather(-1, existing).masked_fill_(tokens != existing, beyond_end), existing
