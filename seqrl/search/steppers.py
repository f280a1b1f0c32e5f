"""Steppers that add something to any model's."""

import torch
from torch import Tensor

from seqrl.core.encoded import Encoded, Step, Stepper
from seqrl.core.prefix_tree import Prefixes
from seqrl.records import Sequences


class Covering(Stepper):
    """Gives, in place of each step's attention, its sum over the row's steps so far."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self._coverage: Tensor | None = None

    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        step = self._stepper.advance(tokens, parents)
        assert step.attention is not None
        self._coverage = step.attention if self._coverage is None else self._coverage[parents] + step.attention
        return Step(step.logits, self._coverage)


class Uncached(Stepper):
    """Teacher-forces the whole output at every step."""

    def __init__(self, encoded: Encoded, rows_per_source: int, temperatures: Tensor | None) -> None:
        self._encoded, self._width, self._temperatures = encoded, rows_per_source, temperatures
        self._inputs = encoded.batch.prompt[:, :0]  # [N, 1 + t] the prompt's last token, then the output
        self._sources = torch.arange(len(self._inputs), device=self._inputs.device)

    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        self._sources = sources = self._sources[parents]
        self._inputs = inputs = torch.cat([self._inputs[parents], tokens[:, None]], dim=1)
        at = sources, (sources[:, None] == sources).tril(-1).sum(-1)
        targets = inputs.new_zeros(len(self._encoded.batch), self._width, inputs.size(1))
        lengths = targets[..., 0].clone()
        targets[at], lengths[at] = inputs.roll(-1, dims=1), inputs.size(1)  # any token stands for the next one
        prefixes = Prefixes.of(Sequences(targets, lengths))
        return Step(self._encoded.force(prefixes, self._temperatures)(prefixes.index[at][:, -1]))
