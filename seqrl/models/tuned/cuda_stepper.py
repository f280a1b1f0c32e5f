"""The stepper that suits a GPU: no shape depends on the tokens, so the host never waits and a step can be replayed."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from seqrl.core.encoded import Step
from seqrl.models.tuned.cpu_stepper import TunedStepper
from seqrl.models.tuned.cross_attention import Memory
from seqrl.models.tuned.graphs import replayable
from seqrl.models.tuned.network import Network
from seqrl.models.tuned.packing import Packing


class FixedStepper(TunedStepper):
    """Computes `rows_per_source` places for every source at every step, whether a row is there or not."""

    def __init__(self, network: Network, memory: Memory, rows_per_source: int, attention: bool) -> None:
        super().__init__(network, memory, rows_per_source, attention)
        self._width = rows_per_source
        grid = torch.arange(len(memory) * rows_per_source, device=memory.bias.device).view(len(memory), -1)
        self._by_source = Packing(grid.flatten(), grid)
        self._places = grid[:, 0]
        # What a step reads, always at the same addresses.
        self._tokens, self._parents, self._position = (grid.new_zeros(size) for size in (grid.numel(), grid.numel(), 1))
        self._step: Callable[[], Tensor]

    @torch.no_grad()
    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        parents = self._places[parents]
        self._places = Packing.by_group(parents // self._width, len(self._memory), self._width).cells
        self._tokens.index_copy_(0, self._places, tokens)
        self._parents.index_copy_(0, self._places, parents)
        self._position.fill_(self._length)
        if self._make_room(len(self._tokens)):
            self._cache[..., self._length :, :] = 0  # a mask does not hide a NaN
            # Recording runs the step on its own first, which must leave the next run's result unchanged.
            self._step = replayable(partial(self._decode, self._cache), self._cache.device)
        self._cache[..., : self._length, :] = self._cache[:, :, self._parents, : self._length]
        self._length += 1
        return Step(self._step().index_select(0, self._places), self._attention())

    def _decode(self, cache: Tensor) -> Tensor:
        decoder = self._decoder
        distances = self._position - torch.arange(cache.size(-2), device=cache.device)
        bias = cache.new_zeros(1, 1, 1, len(distances))
        if self._bias_by_distance is not None:
            bias = self._bias_by_distance.index_select(-1, distances.clamp(min=0))
        bias = bias.masked_fill(distances < 0, -torch.inf)

        def attend_self(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            cache[layer].index_copy_(2, self._position, torch.stack([keys, values])[:, :, None])
            all_keys, all_values = decoder.split_heads(cache[layer])
            return decoder.attend(queries[:, None], all_keys, all_values, bias)[:, 0]

        positions = self._position.expand_as(self._tokens)
        attend_source = self._memory.attention(decoder, self._by_source, positions, self._weights)
        return self._head(decoder(self._tokens, positions, attend_self, attend_source))[0]
