"""What the model rewards share: comparing an output with its source, or with the best of its references."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import chain, compress
from operator import and_
from pathlib import Path
from typing import Literal, get_args

import torch
from torch import Tensor

from seqrl.errors import require
from seqrl.hf.loading import model_folder
from seqrl.records import Example
from seqrl.rewards.neural.frozen_encoder import FrozenModel
from seqrl.rewards.reward import Reward

ComparedWith = Literal["source", "reference"]


class Evaluator(Reward):
    """A reward that scores pairs of texts. A subclass sets `frozen` and implements `compare`.

    A pair that its model cannot read whole gets the lowest score, or an output could hide anything behind the cut.
    """

    frozen: FrozenModel
    _lowest_score = 0.0

    def __init__(
        self,
        model: str,
        compare_with: ComparedWith,
        weight: float = 1.0,
        name: str | None = None,
        allow_cuts: bool | None = None,
    ) -> None:
        super().__init__(weight, name)
        require(
            compare_with in get_args(ComparedWith), f"compare_with must be source or reference, not {compare_with!r}"
        )
        self._measures = f"{type(self).name} {Path(model_folder(model)).resolve() if Path(model).is_dir() else model}"
        self.compare_with, self.allow_cuts = compare_with, allow_cuts
        self.needs_references = compare_with == "reference"

    @abstractmethod
    def compare(self, pairs: Sequence[tuple[str, ...]]) -> Tensor:
        """Scores [N] of N distinct pairs: a source or a reference, then a hypothesis, or whatever `_inputs` gives."""

    def check(self, examples: Sequence[Example]) -> None:
        super().check(examples)
        for example, has_room in zip(examples, self._have_room(examples), strict=True):
            require(
                has_room,
                f"{example.describe()} and its translation are too long for the reward {self.name!r}, which reads "
                f"{self.frozen.segments.max_length} tokens. Split or remove it, or set allow_cuts to score what fits",
            )

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        groups = [self._inputs(example, text) for example, text in zip(examples, hypotheses, strict=True)]
        # Where a whole translation has no room, one that leaves something out must not win by fitting.
        whole = list(map(and_, self._fit(groups), self._have_room(examples)))
        self.frozen.segments.cut += whole.count(False)
        pairs = list(dict.fromkeys(pair for group in compress(groups, whole) for pair in group))
        scores = dict(zip(pairs, self.compare(pairs), strict=True)) if pairs else {}
        # torch's max passes a NaN on to be reported, where Python's could hide it.
        return [
            torch.stack([scores[pair] for pair in group]).max().item() if is_whole else self._lowest_score
            for group, is_whole in zip(groups, whole, strict=True)
        ]

    def notes(self) -> dict[str, float]:
        return {f"cut/{self.name}": self.frozen.segments.cut}

    def _inputs(self, example: Example, hypothesis: str) -> list[tuple[str, ...]]:
        """What to score for one output. The best of them counts."""
        texts = example.references if self.compare_with == "reference" else [example.source]
        return [(text, hypothesis) for text in texts]

    def _model_inputs(self, pair: tuple[str, ...]) -> list[tuple[str, ...]]:
        """The texts that the model reads together, in each of its passes over a pair."""
        return [pair]

    def _fit(self, groups: Sequence[Sequence[tuple[str, ...]]]) -> list[bool]:
        """Whether each group of pairs may be scored."""
        if self.allow_cuts:
            return [True] * len(groups)
        passes = [[texts for pair in group for texts in self._model_inputs(pair)] for group in groups]
        distinct = list(dict.fromkeys(chain(*passes)))
        too_long = set(distinct) - set(compress(distinct, self.frozen.segments.fit(distinct)))
        return list(map(too_long.isdisjoint, passes))

    def _have_room(self, examples: Sequence[Example]) -> list[bool]:
        """For an output as long as the first reference or, without one, the source."""
        return self._fit([self._inputs(example, [*example.references, example.source][0]) for example in examples])
