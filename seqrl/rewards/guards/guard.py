"""The interface of a check on one output."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from seqrl.records import Example
from seqrl.rewards.reward import Named


@dataclass(frozen=True)
class Advice:
    """How a second search might find an output that passes."""

    include: Sequence[Sequence[str]] = ()  # phrases, each with its alternative forms
    avoid: Sequence[str] = ()
    include_word: Callable[[str], bool] | None = None  # any word of the model's vocabulary for which this is true
    avoid_word: Callable[[str], bool] | None = None  # and none for which this is
    avoid_ending: str = ""  # the mark with which the output ends, if it should end there without it
    spare_words: Sequence[str] = ()  # of which one is included, if no word of the vocabulary meets `include_word`


class Guard(Named, ABC):
    """Spots one kind of bad output. A subclass implements `fires`, and is logged by its name in snake case."""

    files: ClassVar[tuple[str, ...]] = ()  # the arguments that name a file, of which a saved model keeps a copy
    uses_references: bool = False  # whether they decide what it asks for, so that it asks for more without them

    @abstractmethod
    def fires(self, example: Example, hypothesis: str) -> bool: ...

    def check(self, examples: Sequence[Example]) -> None:
        """Refuse a corpus that this guard cannot judge."""

    def prepare(self, outputs: Sequence[tuple[Example, str]]) -> None:
        """Is told of outputs that it is about to be asked about, so that a model can score them in one batch."""

    def applies(self, example: Example) -> bool:
        """Whether the example counts towards a requirement's rate."""
        return True

    def credit(self, example: Example, hypothesis: str) -> float:
        """How near an output on which it fires has come to passing, from 0 to 1. Training prefers the nearer ones."""
        return 0.0

    def advise(self, example: Example, hypothesis: str) -> Advice:
        """What a search must keep to, given an earlier output. That may be one which passes, or a reference."""
        return Advice()

    def remarks(self, examples: Sequence[Example]) -> list[str]:
        """What else a user should know about the guard on this corpus, in sentences."""
        return []

    def _why(self, example: Example, hypothesis: str) -> str:
        """What a reader could not see at a glance in an output that fails."""
        return ""

    def _paths(self) -> dict[str, Path]:
        """The files that it reads, by argument."""
        named = {key: value for key, value in self._arguments().items() if key in self.files}
        return {key: self._given[2] / value for key, value in named.items() if isinstance(value, str | Path)}
