"""Teacher forcing in chunks, so that the logits [B, K, T, V] never exist at once."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from seqrl.core.encoded import Context, Encoded
from seqrl.core.prefix_tree import Chunk, Prefixes
from seqrl.nn.internals import is_graph_retained
from seqrl.records import Sequences, TokenScores

LOGITS_PER_CHUNK = 2**25  # 128 MB in fp32
LOGITS_IN_CACHE = 2**20  # what a CPU normalises at once

Distribution = Callable[[Tensor, Context], Tensor]
"""From tempered logits [N, V], which it may overwrite, to the logits [N, V] of the distribution to score under."""


def score_tokens(
    encoded: Encoded,
    prefixes: Prefixes,
    logits_of: Callable[[Chunk], Tensor],
    distribution: Distribution | None = None,
    entropy: bool = False,
    starting_logits_of: Callable[[Chunk], Tensor] | None = None,
) -> TokenScores:
    """Score the prefixes' targets under `distribution`, or under the raw logits, for which the mean is kept as well.

    `entropy` adds each position's entropy, and `starting_logits_of`, a frozen model's, the divergence from it.
    """
    targets = prefixes.targets
    mask = targets.mask
    index, tokens = prefixes.index[mask], targets.tokens[mask]  # [M] one per real token
    names = ["log_probs", "mean_log_probs"] + ["entropy"] * entropy + ["kl"] * (starting_logits_of is not None)

    def score_chunk(chunk: slice, rows: Tensor, chosen: Tensor) -> Tensor:
        """[m, names] for each token `chosen` after the chunk's prefix `rows`."""
        logits = logits_of(chunk).float()
        drift = None if starting_logits_of is None else logits.detach() - starting_logits_of(chunk).float()
        if distribution is not None:
            logits = distribution(logits, _context(encoded, prefixes, chunk, (rows, chosen)))
        sums = [total[rows, None] for total in _sums_over_tokens(logits, entropy, drift)]
        scores = _LogProbs.apply(logits, rows, chosen, distribution is None)  # type: ignore[no-untyped-call]
        return torch.cat([scores, *sums], dim=1)

    scores = tokens.new_zeros(len(tokens), len(names), dtype=torch.float32)
    size = max(1, LOGITS_PER_CHUNK // encoded.vocabulary.size)
    for first in range(0, len(prefixes), size):
        inside = ((index >= first) & (index < first + size)).nonzero()[:, 0]
        # The backward pass begins with the last chunk, so only the others have to be computed again.
        keep = first + size >= len(prefixes) or not torch.is_grad_enabled()
        score = score_chunk if keep else partial(checkpoint, score_chunk, use_reentrant=False)
        scores[inside] = score(slice(first, first + size), index[inside] - first, tokens[inside])

    columns = scores.new_zeros(*mask.shape, len(names)).index_put((mask,), scores).unbind(-1)
    found = TokenScores(mask=mask, **dict(zip(names, columns, strict=True)))
    return found if distribution is None else replace(found, mean_log_probs=None)


def _sums_over_tokens(logits: Tensor, entropy: bool, drift: Tensor | None) -> list[Tensor]:
    """[n] each, over the tokens that `logits` [n, V] allow: the entropy if wanted, and the divergence given a `drift`.

    That is how far the raw logits have moved from the starting model's. Taking it back from the final ones gives that
    model the same bans and biases, so the divergence is finite, and 0 at the start.
    """
    if not entropy and drift is None:
        return []
    banned, log_probs = logits.isneginf(), logits.log_softmax(-1)
    terms = [-log_probs] if entropy else []
    if drift is not None:
        terms.append(log_probs - (logits.detach() - drift).masked_fill_(banned, -torch.inf).log_softmax(-1))
    probabilities = log_probs.exp()
    return [(probabilities * term.masked_fill_(banned, 0)).sum(-1) for term in terms]


def _context(encoded: Encoded, prefixes: Prefixes, chunk: slice, chosen: tuple[Tensor, Tensor]) -> Context:
    rows, lengths = prefixes.locate(chunk)
    outputs = Sequences(prefixes.targets.tokens.flatten(0, 1)[rows], lengths)
    alive = torch.ones_like(rows, dtype=torch.bool)
    return Context(encoded.batch, encoded.vocabulary, prefixes.sources(chunk), outputs, alive, chosen)


class _LogProbs(torch.autograd.Function):
    """`log_softmax`, indexed and averaged. Autograd's own version makes four tensors [n, V], and this makes none."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, rows: Tensor, chosen: Tensor, with_mean: bool) -> Tensor:
        ctx.save_for_backward(logits, rows, chosen)
        ctx.with_mean = with_mean
        parts = logits.split(max(1, LOGITS_IN_CACHE // logits.size(1))) if logits.is_cpu else [logits]
        best_log_probs = torch.cat([part.log_softmax(-1).amax(-1) for part in parts])
        means = logits.mean(-1) if with_mean else torch.zeros_like(best_log_probs)
        picked = torch.stack([logits[rows, chosen], means[rows]], dim=-1)
        return picked - logits.amax(-1)[rows, None] + best_log_probs[rows, None]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        logits, rows, chosen = ctx.saved_tensors
        by_row = gradient.new_zeros(len(logits), 2).index_add_(0, rows, gradient)
        result = torch.softmax(logits, -1, out=None if is_graph_retained() else logits.detach())
        result *= -by_row.sum(-1, keepdim=True)
        if ctx.with_mean:
            result += by_row[:, 1:] / logits.size(1)
        return result.index_put_((rows, chosen), gradient[:, 0], accumulate=True), None, None, None
