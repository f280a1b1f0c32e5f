"""The interface of a strategy, and the simplest one."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.search.beams import Beams, Choice
from seqrl.search.block_topk import top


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
