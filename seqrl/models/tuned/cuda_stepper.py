"""The stepper that suits a GPU: no shape depends on the tokens, so the host never waits and a step can be replayed."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from seqrl.core.encoded import Step
from seqrl.models.tuned.cpu_stepper import TunedStepper
from seqrl.models.tuned.packing import Packing
from seqrl.models.tuned.snapshot import Prediction, Snapshot
from seqrl.models.tuned.workspace import KeptWorkspace
from seqrl.nn.graphs import replayable


class FixedStepper(TunedStepper):
    """Computes `rows_per_source` places for every source at every step, whether a row is there or not."""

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
