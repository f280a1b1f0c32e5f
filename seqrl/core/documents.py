"""Which sentences belong to one document, and what a translator is told of the earlier ones."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from operator import attrgetter
from typing import Literal, get_args

from seqrl.errors import require
from seqrl.records import Example

ContextSide = Literal["sources", "outputs"]
_belonging = attrgetter("document", "corpus", "source_lang", "target_lang")


def continues(previous: Example | None, example: Example) -> bool:
    """A document ends at a blank source, and where the document's id, the corpus or a language changes."""
    if previous is None or not (previous.source.strip() and example.source.strip()):
        return False
    return _belonging(previous) == _belonging(example)


def documents(examples: Sequence[Example]) -> list[list[int]]:
    """The places of each document's sentences."""
    by_document: list[list[int]] = []
    for place, example in enumerate(examples):
        if not continues(examples[place - 1] if place else None, example):
            by_document.append([])
        by_document[-1].append(place)
    return by_document


@dataclass(frozen=True)
class Lookback:
    """Each sentence is conditioned on the `size` sources or outputs before it."""

    side: ContextSide
    size: int = 1

    def __post_init__(self) -> None:
        require(self.side in get_args(ContextSide), f"context is sources or outputs, not {self.side!r}")
        require(self.size >= 1, f"context_size must be at least 1, not {self.size}")

    def attach(self, examples: Iterable[Example]) -> Iterator[Example]:
        """Gives a context to each example without one. References stand in for outputs, until a search makes those."""
        history = History(self.size)
        for example in examples:
            context = history.before(example)
            yield example if example.context is not None else replace(example, context=context)
            history.add(example, [example.source] if self.side == "sources" else example.references[:1])

    def waves(self, corpus: Sequence[Example], output: Callable[[int], str] | None) -> Iterator[dict[int, Example]]:
        """Every document's n-th sentence in turn, with the outputs before it as its context."""
        before: dict[int, Example] = {}
        for places in zip_longest(*documents(corpus)):
            wave = {place: corpus[place] for place in places if place is not None}
            for place in wave:
                if before and output is not None:
                    context = [*(before[place - 1].context or ()), output(place - 1)]
                    wave[place] = replace(wave[place], context=context[-self.size :])
            before = wave
            yield wave


class History:
    """The latest texts of the document that is being read."""

    def __init__(self, size: int) -> None:
        self._texts: deque[str] = deque(maxlen=size)
        self._previous: Example | None = None

    def before(self, example: Example) -> list[str]:
        return list(self._texts) if continues(self._previous, example) else []

    def add(self, example: Example, texts: Iterable[str]) -> None:
        if not continues(self._previous, example):
            self._texts.clear()
        self._texts.extend(texts)
        self._previous = example
