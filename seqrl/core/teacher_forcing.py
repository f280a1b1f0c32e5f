"""Teacher forcing in chunks, so that the logits [B, K, T, V] never exist at once."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from seqrl.core.encoded import Chunk, Context, Encoded, Prefixes
from seqrl.nn.internals import is_graph_retained
from seqrl.records import Sequences, TokenScores

LOGITS_PER_CHUNK = 2**25  # 128 MB in fp32
LOGITS_IN_CACHE = 2**18  # what a CPU normalises at once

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
    with_mean = distribution is None
    wanted = {"log_probs": True, "mean_log_probs": with_mean, "entropy": entropy, "kl": starting_logits_of is not None}

    def score_chunk(chunk: slice, rows: Tensor, chosen: Tensor) -> Tensor:
        """[m, 4] for each token `chosen` after the chunk's prefix `rows`."""
        logits = logits_of(chunk).float()
        drift = None if starting_logits_of is None else starting_logits_of(chunk).detach().float()
        if drift is not None:
            torch.sub(logits.detach(), drift, out=drift)
        if distribution is not None:
            logits = distribution(logits, _context(encoded, prefixes, chunk, (rows, chosen)))
        scores: Tensor = LogProbs.apply(logits, rows, chosen, with_mean, entropy, drift)  # type: ignore[no-untyped-call]
        return scores

    scores = tokens.new_zeros(len(tokens), len(wanted), dtype=torch.float32)
    size = max(1, LOGITS_PER_CHUNK // encoded.vocabulary.size)
    for first in range(0, len(prefixes), size):
        inside = ((index >= first) & (index < first + size)).nonzero()[:, 0]
        # The backward pass begins with the last chunk, so only the others have to be computed again.
        keep = first + size >= len(prefixes) or not torch.is_grad_enabled()
        score = score_chunk if keep else partial(checkpoint, score_chunk, use_reentrant=False)
        scores[inside] = score(slice(first, first + size), index[inside] - first, tokens[inside])

    columns = scores.new_zeros(*mask.shape, len(wanted)).index_put((mask,), scores).unbind(-1)
    by_name = {name: column for name, column in zip(wanted, columns, strict=True) if wanted[name]}
    return TokenScores(mask=mask, **by_name)


def _context(encoded: Encoded, prefixes: Prefixes, chunk: slice, chosen: tuple[Tensor, Tensor]) -> Context:
    rows, lengths = prefixes.locate(chunk)
    outputs = Sequences(prefixes.targets.tokens.flatten(0, 1)[rows], lengths)
    alive = torch.ones_like(rows, dtype=torch.bool)
    return Context(encoded.batch, encoded.vocabulary, prefixes.sources(chunk), outputs, alive, chosen)


class LogProbs(torch.autograd.Function):
    """All that the losses take from logits [n, V], with a backward pass that overwrites them.

    Autograd's own version makes four tensors [n, V], and six more for a divergence. This makes none.

    For each token `chosen` [m] after its row in `rows` [m] it gives four columns, or zeros for those not asked for:
    the token's log-probability, the row's mean log-probability, its entropy, and its divergence given a `drift`.

    The drift [n, V] is how far the raw logits have moved from the starting model's. Taking it back from the final ones
    gives that model the same bans and biases, so the divergence is finite, and 0 at the start. It is overwritten.
    """

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, rows: Tensor, chosen: Tensor, mean: bool, entropy: bool, drift: Tensor | None
    ) -> Tensor:
        best, top, means, entropies, divergences = logits.new_zeros(5, len(logits))
        for part, log_probs in _normalised(logits):
            best[part], top[part] = log_probs.amax(-1), logits[part].amax(-1)
            if mean:
                means[part] = logits[part].mean(-1)
            if not entropy and drift is None:
                continue
            banned, probabilities = logits[part].isneginf(), log_probs.exp()
            if drift is not None:  # it becomes the log of the ratio of the two models' probabilities
                starting = torch.sub(logits[part], drift[part], out=drift[part]).masked_fill_(banned, -torch.inf)
                ratios = torch.sub(log_probs, starting.log_softmax(-1), out=starting).masked_fill_(banned, 0)
                divergences[part] = (probabilities * ratios).sum(-1)
            if entropy:
                entropies[part] = -(probabilities * log_probs.masked_fill_(banned, 0)).sum(-1)
        ctx.save_for_backward(logits, rows, chosen, entropies if entropy else None, divergences, drift)
        ctx.mean = mean
        picked = torch.stack([logits[rows, chosen], means[rows]], dim=-1) - top[rows, None] + best[rows, None]
        return torch.cat([picked, entropies[rows, None], divergences[rows, None]], dim=-1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        logits, rows, chosen, entropies, divergences, ratios = ctx.saved_tensors
        by_row = gradient.new_zeros(len(logits), 4).index_add_(0, rows, gradient)
        of_token, of_mean, of_entropy, of_divergence = by_row.T[..., None]
        result = torch.empty_like(logits) if is_graph_retained() else logits.detach()
        for part in _parts(logits):
            factors = -(of_token[part] + of_mean[part])
            if entropies is not None:
                log_probs = logits[part].log_softmax(-1).masked_fill_(logits[part].isneginf(), 0)
                factors = factors - of_entropy[part] * (log_probs + entropies[part, None])
            if ratios is not None:
                factors = (ratios[part] - divergences[part, None]).mul_(of_divergence[part]).add_(factors)
            torch.softmax(logits[part], -1, out=result[part]).mul_(factors)
            if ctx.mean:
                result[part].add_(of_mean[part] / logits.size(1))
        return result.index_put_((rows, chosen), gradient[:, 0], accumulate=True), None, None, None, None, None


def _parts(logits: Tensor) -> list[slice]:
    size = max(torch.get_num_threads(), LOGITS_IN_CACHE // logits.size(1)) if logits.is_cpu else len(logits)
    return [slice(first, first + size) for first in range(0, len(logits), size)]


def _normalised(logits: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Each part's log-probabilities, all in the same memory."""
    parts = _parts(logits)
    room = torch.empty_like(logits[parts[0]])
    for part in parts:
        yield part, torch.log_softmax(logits[part], -1, out=room[: len(logits[part])])
