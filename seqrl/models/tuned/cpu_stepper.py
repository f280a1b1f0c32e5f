"""Decoding one token at a time, and the stepper that suits a CPU."""

import torch
from torch import Tensor

from seqrl.core.encoded import Step, Stepper
from seqrl.models.tuned.cross_attention import Memory
from seqrl.models.tuned.network import Network
from seqrl.models.tuned.packing import Packing

FIRST_CAPACITY = 32  # tokens; a full cache doubles


class TunedStepper(Stepper):
    """The weights as they are at the start of a search, and a cache with a place for each row."""

    _places: Tensor  # [N] the place of each of the caller's rows

    def __init__(self, network: Network, memory: Memory, rows_per_source: int, attention: bool) -> None:
        self._weights: list[Tensor] | None = [] if attention else None  # see `Memory.attention`
        self._decoder, self._head, self._memory = network.decoder.snapshot(), network.head.snapshot(), memory
        decoder, rows = self._decoder, len(memory) * rows_per_source
        # Keys and values [layers, 2, rows, capacity, H * D], of which the first `_length` tokens are filled.
        self._cache = memory.bias.new_empty(len(memory.layers), 2, rows, 0, decoder.heads * decoder.head_size)
        self._length = 0
        self._bias_by_distance: Tensor | None = None  # [1, H, 1, capacity]

    def _attention(self) -> Tensor | None:
        return self._weights[0][self._places] if self._weights else None

    def _make_room(self, places: int) -> bool:
        """Make room for one more token, keeping the first `places`, and tell whether that replaced the cache."""
        *rows, capacity, width = self._cache.shape
        if self._length < capacity:
            return False
        capacity, full = max(FIRST_CAPACITY, 2 * capacity), self._cache
        self._cache = full.new_empty(*rows, capacity, width)
        self._cache[:, :, :places, : self._length] = full[:, :, :places]
        if self._decoder.position_bias is not None:
            self._bias_by_distance = self._decoder.position_bias(capacity, 1).mT.to(full.dtype).contiguous()
        return True


class CompactStepper(TunedStepper):
    """Computes each distinct prefix once, and keeps them in the cache's first places, copying as few as it can."""

    def __init__(self, network: Network, memory: Memory, rows_per_source: int, attention: bool) -> None:
        # Attention for single tokens is slower in bf16 on a CPU.
        super().__init__(network, memory.float(), rows_per_source, attention)
        self._vocabulary_size = len(network.head.weights[0])
        self._places = torch.arange(len(memory))
        self._sources = torch.arange(len(memory))  # [M] each place's source in `_memory`

    @torch.no_grad()
    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        size = self._vocabulary_size
        prefixes, copies = (self._places[parents] * size + tokens).unique(return_inverse=True)
        places = _settle(prefixes // size)
        self._places = places[copies]
        prefixes = prefixes[places.argsort()]
        self._inherit(prefixes // size)
        with torch.autocast("cpu", enabled=False):
            states = self._decode(prefixes % size)
            self._length += 1
            if len(states) == len(tokens):  # no row repeats another, and states are smaller to reorder than logits
                return Step(self._head(states[self._places])[0], self._attention())
            return Step(self._head(states)[0].index_select(0, self._places), self._attention())

    def _inherit(self, parents: Tensor) -> None:
        """Give each of the first M places the past of the place `parents` [M]."""
        self._make_room(len(self._sources))
        past = self._cache[..., : self._length, :]
        for place, parent in enumerate(parents.tolist()):
            if place != parent:  # `_settle` never hands out a parent's place to another's child
                past[:, :, place] = past[:, :, parent]
        self._sources = self._sources[parents]
        running, renumbered = self._sources.unique(return_inverse=True)
        if 2 * len(running) <= len(self._memory):
            self._memory, self._sources = self._memory.select(running), renumbered

    def _decode(self, tokens: Tensor) -> Tensor:
        decoder, length = self._decoder, self._length
        cache = self._cache[:, :, : len(tokens), : length + 1].flatten(0, 1)
        newest, past = cache[:, :, length].unbind(), decoder.split_heads(cache).unbind()
        bias = None if self._bias_by_distance is None else self._bias_by_distance[..., : length + 1].flip(-1)

        def attend_self(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            newest[2 * layer].copy_(keys)
            newest[2 * layer + 1].copy_(values)
            return decoder.attend(queries[:, None], past[2 * layer], past[2 * layer + 1], bias)[:, 0]

        positions, by_source = torch.full_like(tokens, length), Packing.by_group(self._sources, len(self._memory))
        attend_source = self._memory.attention(decoder, by_source, positions, self._weights)
        return decoder(tokens, positions, attend_self, attend_source)


def _settle(parents: Tensor) -> Tensor:
    """Places 0 to M − 1 for M rows, given their parents' places in order. A first child keeps its parent's place."""
    stays = (parents.diff(prepend=parents.new_tensor([-1])) > 0) & (parents < len(parents))
    free = torch.ones_like(stays).index_fill_(0, parents[stays], False)
    return parents.masked_scatter(~stays, free.nonzero())
