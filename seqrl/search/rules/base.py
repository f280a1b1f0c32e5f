"""The interface of a rule, and the changes of scores that rules share.

These work in place and do not tell autograd, which saves it a copy of the scores. That is exact: a banned token has no
probability and so gets no gradient anyway, and subtracting a constant leaves a gradient as it is.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.records import Example


class Rule(ABC):
    """A differentiable function of scores, output so far and source: the same in a search and in the loss."""

    # False if adding a constant to a row's scores only adds it to the result. Sampling can then skip a softmax.
    needs_log_probs: bool = True
    needs_coverage: bool = False  # whether a search has to fill `Context.coverage`

    def check(self, examples: Sequence[Example]) -> None:  # noqa: B027
        """Refuse examples that the rule cannot take. It is called before training."""

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:  # noqa: B027
        """Called on a shallow copy of the rule, once for each batch.

        `limits` [B] holds the most tokens that each source's outputs may have. A rule may change it in place.
        """

    @abstractmethod
    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        """New scores [N, V] from tempered log-probabilities [N, V], which it may overwrite. -inf bans a token."""

    def accepts_cut(self, context: Context) -> Tensor:
        """[N] whether outputs that the length limit cut still obey the rule."""
        return torch.ones_like(context.alive)

    def cuts_off(self, context: Context) -> Tensor:
        """[N] whether outputs that have just ended did so only because of the rule. They then count as cut."""
        return torch.zeros_like(context.alive)


def ban(scores: Tensor, where: Tensor | None = None) -> None:
    """Set scores, or those where `where` is true, to -inf."""
    if where is None:
        scores.detach().fill_(-torch.inf)
    else:
        scores.detach().masked_fill_(where, -torch.inf)


def lower(scores: Tensor, tokens: Tensor, where: Tensor, amount: float = torch.inf) -> None:
    """Lower the scores [N, V] of `tokens` [N, M] where `where` [N, M] is true, once however often a token is named."""
    scores = scores.detach()
    old = scores.gather(1, tokens)
    scores.scatter_reduce_(1, tokens, torch.where(where, old - amount, old), "amin")


def keep_only(scores: Tensor, rows: Tensor, tokens: Tensor) -> None:
    """Ban everything in scores [N, V] but the pairs of `rows` [M] and `tokens` [M]."""
    scores = scores.detach()
    kept = scores[rows, tokens]
    scores.fill_(-torch.inf)[rows, tokens] = kept


def force(scores: Tensor, tokens: Tensor, where: Tensor) -> None:
    """In the rows of scores [N, V] where `where` [N] is true, ban all but `tokens` [N]."""
    if where.is_cpu and not where.any():
        return  # asking would make a GPU wait
    scores = scores.detach()
    kept = scores.gather(1, tokens[:, None])
    scores.masked_fill_(where[:, None], -torch.inf).scatter_(1, tokens[:, None], kept)
