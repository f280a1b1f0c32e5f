"""A Llama-style decoder on packed rows: tensors are [N, ...], with one row for each real token and none for padding."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from seqrl.models.tuned.network import Transform
from seqrl.nn.linear import Linears, Project, compute_dtype

NO_ROTARY = "none"

Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""From a layer's number, queries [N, H, D], and keys and values [N, key heads, D], to [N, H * D]."""


@dataclass(frozen=True)
class Rotary:
    """Positions as rotations. A scaling, such as Llama 3's or YaRN, has already changed both fields."""

    frequencies: Tensor  # [D / 2]
    scale: float

    def at(self, positions: Tensor) -> Transform:
        """Rotates heads [N, H, D] at `positions` [N]. Each number of a head's first half has a mate in the second."""
        angles = positions[:, None, None] * self.frequencies.float()
        cos, sin = self.scale * angles.cos(), self.scale * angles.sin()
        cos, sin = torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)
        return lambda heads: torch.addcmul(heads * cos, heads.roll(heads.size(-1) // 2, -1), sin)


@dataclass(frozen=True)
class Layer:
    """A family that lacks one of the norms leaves the rows `unchanged` there."""

    before_attention: Transform
    queries_keys_values: Project
    query_norm: Transform
    key_norm: Transform
    rotary: str  # its name in the network
    window: int | None  # how many tokens a token sees, with itself
    output: Project
    after_attention: Transform
    before_feed_forward: Transform
    gate_and_up: Project
    down: Project
    after_feed_forward: Transform


@dataclass(frozen=True)
class Llama:
    """References to a model's parameters, arranged in one way for every family, as in `Network`."""

    owner: nn.Module
    embed: Transform
    layers: Sequence[Layer]
    finish: Transform
    head: Project
    rotaries: Mapping[str, Rotary]
    activation: Transform
    key_heads: int  # each serves an equal group of the query heads
    head_size: int
    attention_scale: float
    attention_dtype: torch.dtype
    attention_dropout: float
    attention_cap: float | None
    logit_cap: float | None
    recompute: bool = False  # whether the backward pass computes each layer again, to save memory

    def __call__(self, tokens: Tensor, positions: Tensor, attend: Attend) -> tuple[Tensor, list[list[Tensor]]]:
        """States [N, width], and each layer's keys and values. Only `attend` knows which rows belong together."""
        rotations = {name: rotary.at(positions) for name, rotary in self.rotaries.items()} | {NO_ROTARY: unchanged}
        rows, kept = self.embed(tokens), []
        for number, layer in enumerate(self.layers):
            run = partial(self._layer, layer, rotations[layer.rotary], partial(attend, number))
            rows, *keys_and_values = checkpoint(run, rows, use_reentrant=False) if self.recompute else run(rows)
            kept.append(keys_and_values)
        return self.finish(rows), kept

    def _layer(self, layer: Layer, rotate: Transform, attend: Callable[..., Tensor], rows: Tensor) -> Sequence[Tensor]:
        parts = layer.queries_keys_values(layer.before_attention(rows))
        queries, keys, values = (part.view(len(rows), -1, self.head_size) for part in parts)
        queries, keys = rotate(layer.query_norm(queries)), rotate(layer.key_norm(keys))
        keys, values = keys.to(self.attention_dtype), values.to(self.attention_dtype)
        [change] = layer.output(attend(queries, keys, values))
        rows = rows + layer.after_attention(change)

        gate, up = layer.gate_and_up(layer.before_feed_forward(rows))
        [change] = layer.down(self.activation(gate) * up)
        return rows + layer.after_feed_forward(change), keys, values

    def logits(self, states: Tensor, temperatures: Tensor | None = None) -> Tensor:
        """[n, V], over `temperatures` [n]."""
        if self.logit_cap is None:  # dividing what goes into the head spares the backward pass a copy of the logits
            return self.head(states if temperatures is None else states / temperatures[:, None])[0]
        logits = capped(self.head(states)[0], self.logit_cap)
        return logits if temperatures is None else logits / temperatures[:, None]

    def snapshot(self, hold: Transform) -> "Llama":
        """The network for one search."""
        layers = [Layer(**{name: _fixed(part, hold) for name, part in vars(layer).items()}) for layer in self.layers]
        return replace(self, layers=layers, head=_fixed(self.head, unchanged), recompute=False)


def unchanged(rows: Tensor) -> Tensor:
    return rows


def capped(scores: Tensor, cap: float) -> Tensor:
    """Gemma 2 keeps its scores between −cap and cap."""
    return cap * (scores / cap).tanh()


def _fixed(part: Any, hold: Transform) -> Any:
    """A GPU gains little from a copy in another layout, and a large model leaves no room for one."""
    if not isinstance(part, Linears):
        return part
    weight = part.weights[0]
    return part.snapshot(hold) if weight.is_cpu or compute_dtype(weight) != weight.dtype else part
