"""Attention to several spans of tokens, each of which is held once however many rows read it.

A row attends to each span apart, and the results are weighed by their softmax denominators, as in Hydragen (Juravsky et
al. 2024). Shapes: a span has G lines of L tokens, and at most Q rows read one line.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from seqrl.models.tuned.attention import Packing
from seqrl.models.tuned.llama.network import Llama, capped
from seqrl.models.tuned.steppers import SHORT_SOURCE
from seqrl.models.tuned.workspace import Workspace

NEVER = 2**40  # the position of padding, which no token is late enough to see
HIDDEN = -1e30  # not -inf, because a window or padding can hide a whole line from a row


@dataclass
class Span:
    """Tokens that have been read: one line for an instruction that all prompts share, or one for each prompt."""

    layers: Sequence[Sequence[Tensor]]  # keys and values [G, key heads, L, D]
    positions: Tensor  # [G, L]

    def select(self, lines: Tensor) -> "Span":
        return Span([[part[lines] for part in layer] for layer in self.layers], self.positions[lines])

    def held(self, space: Workspace) -> "Span":
        """In the workspace, padded to a rounded length."""
        more = space.rounded(self.positions.size(1), SHORT_SOURCE) - self.positions.size(1)
        layers = [[space.hold(F.pad(part, (0, 0, 0, more)) if more else part) for part in both] for both in self.layers]
        return Span(layers, space.hold(F.pad(self.positions, (0, more), value=NEVER)))


class Attention:
    """For rows at `positions` [N]. They read the `earlier` spans, and then one whose tokens come with each call.

    Each packing says which of a span's lines the rows read.
    """

    def __init__(
        self,
        network: Llama,
        positions: Tensor,
        earlier: Sequence[tuple[Span, Packing]],
        own_positions: Tensor,
        own_readers: Packing,
    ) -> None:
        self._network, self._spans = network, [span for span, _ in earlier]
        self._readers = [*(readers for _, readers in earlier), own_readers]
        lines = zip(self._readers, [*(span.positions for span in self._spans), own_positions], strict=True)
        distances = [readers.pad(positions)[:, :, None] - theirs[:, None] for readers, theirs in lines]  # [G, Q, L]
        self._biases = {
            window: [HIDDEN * ((own < 0) | (own >= (window or NEVER)))[:, None, :, None] for own in distances]
            for window in {layer.window for layer in network.layers}
        }

    def __call__(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """[N, H * D] for queries [N, H, D], given the last span's keys and values [G, key heads, L, D]."""
        network = self._network
        queries = queries.float() * network.attention_scale
        queries = queries.view(len(queries), network.key_heads, -1, network.head_size)
        spans = [*(span.layers[layer] for span in self._spans), (keys, values)]
        biases = self._biases[network.layers[layer].window]
        with torch.autocast(queries.device.type, enabled=False):
            found = [self._within(queries, *parts) for parts in zip(spans, self._readers, biases, strict=True)]
        sums, tops = torch.stack(found).split_with_sizes([network.head_size + 1, 1], dim=-1)
        total = (sums * tops.detach().softmax(0)).sum(0)
        return (total[..., :-1] / total[..., -1:]).flatten(1)

    def _within(self, queries: Tensor, span: Sequence[Tensor], readers: Packing, bias: Tensor) -> Tensor:
        """[N, key heads, group, D + 2]: the weighted sum of one span's values, the weights' sum, and the top score.

        A weight is exp(score − top score).
        """
        network, (keys, values) = self._network, span
        grid = readers.pad(queries).transpose(1, 2)  # [G, key heads, Q, group, D]
        # Qwen 2's scores reach thousands, where half precision would round their differences away.
        scores = (grid.flatten(2, 3) @ keys.float().mT).view(*grid.shape[:-1], -1)
        scores = bias + (scores if network.attention_cap is None else capped(scores, network.attention_cap))
        top = scores.detach().amax(-1, keepdim=True)
        weights = scores.sub_(top).exp_()
        dropped = F.dropout(weights, network.attention_dropout) if network.attention_dropout else weights
        mixed = (dropped.flatten(2, 3).to(values.dtype) @ values).view(grid.shape)
        return readers.pack(torch.cat([mixed, weights.sum(-1, keepdim=True), top], dim=-1).transpose(1, 2))
