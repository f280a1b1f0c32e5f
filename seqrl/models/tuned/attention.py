"""Attention from packed rows to packed rows: over whole sequences, and from the decoder to the sources."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from seqrl.core.encoded import Prefixes
from seqrl.models.tuned.network import Attend, Stack
from seqrl.models.tuned.workspace import Workspace

LEAST_FILLED = 0.7  # a target that fills less of its grid's width starts a narrower grid


@dataclass
class Packing:
    """Where packed rows [N, ...], which linear layers take, lie in the padded grid [R, L, ...] that attention needs.

    A row may fill several cells. Padding holds any row, and must be masked.
    """

    cells: Tensor  # [N] a cell of each row, in the flattened grid
    rows: Tensor  # [R, L] the row in each cell

    @classmethod
    def into(cls, cells: Tensor, height: int, width: int) -> "Packing":
        rows = cells.new_zeros(height * width).index_copy_(0, cells, torch.arange(len(cells), device=cells.device))
        return cls(cells, rows.view(height, width))

    @classmethod
    def by_group(cls, groups: Tensor, count: int, width: int | None = None) -> "Packing":
        """A line of the grid for each of `count` groups, given each row's group [N]. A `width` spares a GPU a wait."""
        members = groups == torch.arange(count, device=groups.device)[:, None]  # [count, N]
        ranks = members.cumsum(1).gather(0, groups[None])[0] - 1
        width = width or int(ranks.max()) + 1
        return cls.into(groups * width + ranks, count, width)

    def pad(self, packed: Tensor) -> Tensor:
        return torch.unflatten(packed.index_select(0, self.rows.flatten()), 0, self.rows.shape)

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.cells)


def bias_hiding(hidden: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)


def full_attention(stack: Stack, packing: Packing, bias: Tensor) -> Attend:
    """Each row sees its whole line of the grid, but for what `bias` [R, 1, 1 or L, L] hides."""
    bias = _with_positions(stack, bias)

    def attend(_: int, *parts: Tensor) -> Tensor:
        return packing.pack(_attend(stack, *map(packing.pad, parts), bias=bias))

    return attend


def causal_attention(stack: Stack, prefixes: Prefixes, dtype: torch.dtype) -> Attend:
    """Each prefix sees those that it continues. Targets are padded in groups of similar length."""
    owners, columns = prefixes.locate(slice(None))  # [N] the target in whose line each prefix is computed
    needed, owners = owners.unique(return_inverse=True)
    lengths, order = prefixes.targets.lengths.flatten()[needed].sort(descending=True)
    widths = _widths(lengths.tolist())  # of each line
    line_widths = lengths.new_tensor(widths)
    lines = prefixes.index.flatten(0, 1)[needed[order], : widths[0]]
    rows = lines[torch.arange(widths[0], device=lines.device) < line_widths[:, None]]  # the grids, end to end
    cells = (line_widths.cumsum(0) - line_widths)[order.argsort()][owners] + columns
    shapes = [(widths.count(width), width) for width in dict.fromkeys(widths)]
    future = torch.ones(1, 1, widths[0], widths[0], dtype=torch.bool, device=rows.device).triu(1)
    bias = _with_positions(stack, bias_hiding(future, dtype))

    def attend(_: int, *parts: Tensor) -> Tensor:
        grids = [part.index_select(0, rows).split([height * width for height, width in shapes]) for part in parts]
        mixed = [
            _attend(stack, *(part.view(height, width, -1) for part in grid), bias=bias[..., :width, :width])
            for (height, width), *grid in zip(shapes, *grids, strict=True)
        ]
        return torch.cat([grid.flatten(0, 1) for grid in mixed]).index_select(0, cells)

    return attend


def _widths(falling_lengths: list[int]) -> list[int]:
    widths = falling_lengths[:1]
    for length in falling_lengths[1:]:
        widths.append(widths[-1] if length >= LEAST_FILLED * widths[-1] else length)
    return widths


def _with_positions(stack: Stack, bias: Tensor) -> Tensor:
    if stack.position_bias is None:
        return bias
    return bias + stack.position_bias(bias.size(-1), bias.size(-1)).to(bias.dtype).contiguous()


def _attend(stack: Stack, *parts: Tensor, bias: Tensor) -> Tensor:
    queries, keys, values = parts
    return stack.attend(queries, stack.split_heads(keys), stack.split_heads(values), bias.contiguous())


@dataclass
class Memory:
    """Cross-attention keys and values, once for each source however many rows continue it."""

    layers: list[tuple[Tensor, Tensor]]  # [B, H, S, D] each
    bias: Tensor  # [B, 1, 1, S] -inf on padding
    opens: Tensor | None = None  # [B, 1, 1, S] for wait-k: the decoder's first position that sees each token

    def __len__(self) -> int:
        return len(self.bias)

    def attention(
        self, decoder: Stack, by_source: Packing, positions: Tensor, weights: list[Tensor] | None = None
    ) -> Attend:
        """Cross-attention for rows at `positions` [N], of which a source's all ask at once.

        A list given as `weights` is made to hold the last layer's attention [N, S], averaged over its heads.
        """
        bias = self.bias
        if self.opens is not None:
            bias = torch.where(self.opens > by_source.pad(positions)[:, None, :, None], -torch.inf, bias)

        def attend(layer: int, queries: Tensor) -> Tensor:
            (keys, values), queries = self.layers[layer], by_source.pad(queries)
            if weights is not None and layer == len(self.layers) - 1:
                scores = decoder.split_heads(queries.to(keys.dtype)) @ keys.mT * decoder.attention_scale + bias
                weights[:] = [by_source.pack(scores.float().softmax(-1).mean(1))]
            return by_source.pack(decoder.attend(queries, keys, values, bias))

        return attend

    def select(self, sources: Tensor) -> "Memory":
        layers = [(keys[sources], values[sources]) for keys, values in self.layers]
        return Memory(layers, self.bias[sources], None if self.opens is None else self.opens[sources])

    def held(self, space: Workspace, least_length: int | None) -> "Memory":
        """In the workspace and, given a `least_length`, padded to a rounded one."""
        length = self.bias.size(-1)
        more = 0 if least_length is None else space.rounded(length, least_length) - length

        def hold(tensor: Tensor, padding: tuple[int, ...], value: float = 0) -> Tensor:
            return space.hold(F.pad(tensor, padding, value=value) if more else tensor)

        layers = [(hold(keys, (0, 0, 0, more)), hold(values, (0, 0, 0, more))) for keys, values in self.layers]
        opens = None if self.opens is None else hold(self.opens, (0, more))
        return Memory(layers, hold(self.bias, (0, more), -torch.inf), opens)

    def float(self) -> "Memory":
        return Memory([(keys.float(), values.float()) for keys, values in self.layers], self.bias.float(), self.opens)
