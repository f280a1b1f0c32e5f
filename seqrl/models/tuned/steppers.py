"""Decoding one token at a time: what that needs of either transformer, and a stepper for a CPU and one for a GPU."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from seqrl.core.encoded import Step, Stepper
from seqrl.models.tuned.attention import Packing
from seqrl.models.tuned.workspace import KeptWorkspace, Workspace
from seqrl.nn.graphs import replayable

SHORT_SOURCE = 32  # tokens. Padding a source up to that costs a GPU next to nothing.

FIRST_CAPACITY = 32  # tokens; a full cache doubles
TOKEN_IDS = 2**32  # more than any vocabulary has


class Prediction(NamedTuple):
    states: Tensor  # [N, width]
    attention: Tensor | None = None  # [N, S] on request, as in `Step`


class Snapshot(ABC):
    """A decoder's weights as they are at the start of a search, and the sources that its rows continue."""

    owner: nn.Module  # of the weights
    sources: int
    has_dropout: bool
    gives_attention: bool = False

    @abstractmethod
    def move_into(self, space: Workspace) -> None:
        """Put there all that `states` reads, at its rounded sizes. A stepper does that first."""

    @abstractmethod
    def new_cache(self, rows: int, capacity: int, space: Workspace) -> Tensor:
        """[layers, 2, rows, ..., capacity, width], for the keys and values of each row's own tokens."""

    @abstractmethod
    def keep(self, sources: Tensor) -> None:
        """Forget all other sources."""

    @abstractmethod
    def states(self, tokens: Tensor, by_source: Packing, cache: Tensor, position: Tensor) -> Prediction:
        """What follows `tokens` [N], which go into the `cache` at `position` [1]. What lies beyond is not read."""

    @abstractmethod
    def logits(self, states: Tensor) -> Tensor:
        """[N, V]"""

    def _round_sources(self, space: Workspace, device: torch.device) -> None:
        if (count := space.rounded(self.sources)) > self.sources:
            self.keep(torch.arange(count, device=device).clamp(max=self.sources - 1))


def store(cache: Tensor, position: Tensor, keys: Tensor, values: Tensor) -> None:
    """Write keys and values [N, ..., width] into one layer's cache [2, N, ..., capacity, width] at `position` [1]."""
    for past, new in zip(cache, (keys, values), strict=True):
        past.index_copy_(-2, position, new.to(cache.dtype).unsqueeze(-2))


class TunedStepper(Stepper):
    """A cache with a place for each row, of which the first `_length` tokens are filled."""

    _places: Tensor  # [N] the place of each of the caller's rows

    def __init__(self, model: Snapshot, rows_per_source: int, space: Workspace) -> None:
        with torch.no_grad():
            model.move_into(space)
        self._model, self._workspace, self._length, self._must_grow = model, space, 0, False
        self._cache = model.new_cache(model.sources * rows_per_source, 0, space)

    def grow_next(self) -> None:
        """Treat the cache as full, so that a check need not fill it."""
        self._must_grow = True

    def _make_room(self, places: int) -> bool:
        """Make room for one more token, keeping the first `places`, and tell whether that replaced the cache."""
        full, length = self._cache, self._length
        if length < full.size(-2) and not self._must_grow:
            return False
        self._cache = self._model.new_cache(full.size(2), max(FIRST_CAPACITY, 2 * full.size(-2)), self._workspace)
        self._cache[:, :, :places, ..., :length, :] = full[:, :, :places, ..., :length, :]
        self._must_grow = False
        return True


class CompactStepper(TunedStepper):
    """For a CPU: computes each distinct prefix once, and keeps them in the cache's first places, with few copies."""

    def __init__(self, model: Snapshot, rows_per_source: int) -> None:
        super().__init__(model, rows_per_source, Workspace())
        self._places = torch.arange(model.sources)
        self._sources = torch.arange(model.sources)  # [M] each place's source, among those that the model has kept

    @torch.no_grad()
    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        prefixes, copies = (self._places[parents] * TOKEN_IDS + tokens).unique(return_inverse=True)
        places = _settle(prefixes // TOKEN_IDS)
        self._places = places[copies]
        prefixes = prefixes[places.argsort()]
        self._inherit(prefixes // TOKEN_IDS)
        model, position = self._model, tokens.new_tensor([self._length])
        self._length += 1
        cache = self._cache[:, :, : len(prefixes), ..., : self._length, :]
        with torch.autocast("cpu", enabled=False):
            by_source = Packing.by_group(self._sources, model.sources)
            states, attention = model.states(prefixes % TOKEN_IDS, by_source, cache, position)
            attention = None if attention is None else attention[self._places]
            if len(states) == len(tokens):  # no row repeats another, and states are smaller to reorder than logits
                return Step(model.logits(states[self._places]), attention)
            return Step(model.logits(states).index_select(0, self._places), attention)

    def _inherit(self, parents: Tensor) -> None:
        """Give each of the first M places the past of the place `parents` [M]."""
        self._make_room(len(self._sources))
        past = self._cache[..., : self._length, :]
        for place, parent in enumerate(parents.tolist()):
            if place != parent:  # `_settle` never hands out a parent's place to another's child
                past[:, :, place] = past[:, :, parent]
        self._sources = self._sources[parents]
        running, renumbered = self._sources.unique(return_inverse=True)
        if 2 * len(running) <= self._model.sources:
            self._model.keep(running)
            self._sources = renumbered


def _settle(parents: Tensor) -> Tensor:
    """Places 0 to M − 1 for M rows, given their parents' places in order. A first child keeps its parent's place."""
    stays = (parents.diff(prepend=parents.new_tensor([-1])) > 0) & (parents < len(parents))
    free = torch.ones_like(stays).index_fill_(0, parents[stays], False)
    return parents.masked_scatter(~stays, free.nonzero())


class FixedStepper(TunedStepper):
    """For a GPU: computes `rows_per_source` places for every source at every step, whether a row is there or not.

    No shape depends on the tokens, so the host never waits and a step can be replayed.
    """

    def __init__(self, model: Snapshot, rows_per_source: int) -> None:
        space, real = KeptWorkspace.lend(model.owner, self), model.sources
        super().__init__(model, rows_per_source, space)  # which may add sources
        self._space, self._width = space, rows_per_source
        places = torch.arange(model.sources * rows_per_source, device=self._cache.device)
        grid = space.hold(places).view(model.sources, -1)
        self._by_source, self._places = Packing(grid.flatten(), grid), grid[:real, 0]
        self._tokens, self._position = space.hold(0 * places), space.hold(places[:1])
        self._parents, self._may_fork = 0 * places, True
        self._step: Callable[[], Prediction]

    @torch.no_grad()
    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        self._places = self._places[parents]
        if self._may_fork:
            self._give_each_row_a_place()
        self._tokens.index_copy_(0, self._places, tokens)
        self._position.fill_(self._length)
        if self._make_room(len(self._tokens)):
            self._cache[..., self._length :, :] = 0  # a mask does not hide a NaN
            self._step = self._recorded_step()
        self._length += 1
        states, attention = self._step()
        return Step(self._model.logits(states[self._places]), None if attention is None else attention[self._places])

    def expect_no_forks(self) -> None:
        self._may_fork = False

    def _give_each_row_a_place(self) -> None:
        """It copies the whole cache, since the host does not know which rows have forked."""
        parents, past = self._places, self._cache[..., : self._length, :]
        self._places = Packing.by_group(parents // self._width, self._model.sources, self._width).cells
        self._parents.index_copy_(0, self._places, parents)
        past.copy_(past[:, :, self._parents])

    def _recorded_step(self) -> Callable[[], Prediction]:
        step = partial(self._model.states, self._tokens, self._by_source, self._cache, self._position)
        if self._model.has_dropout:  # recording runs the step first, which would use up a seed's random numbers
            return step
        settings = self._width, self._model.gives_attention
        return self._space.recorded(partial(replayable, step, self._cache.device), settings)
