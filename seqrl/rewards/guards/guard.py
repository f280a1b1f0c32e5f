"""The interface of a check on one output."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from seqrl.records import Example
from seqrl.rewards.named import Named

LONGEST_ENDING = 3  # letters. More of a word are the other part of a compound.


@dataclass(frozen=True)
class Advice:
    """How a second search might find an output that passes."""

    include: Sequence[Sequence[str]] = ()  # phrases, each with its alternative forms
    avoid: Sequence[str] = ()
    include_word: Callable[[str], bool] | None = None  # any word of the model's vocabulary for which this is true
    avoid_word: Callable[[str], bool] | None = None  # and none for which this is
    avoid_ending: str = ""  # the mark with which the output ends, if it should end there without it
    spare_words: Sequence[str] = ()  # of which one is included, if no word of the vocabulary meets `include_word`
    avoids_in: Callable[[str], bool] | None = None  # whether a phrase to avoid counts in this longer word too

    def wanted_spans(self, text: str) -> list[tuple[int, int]]:
        """Where a text has what is asked for."""
        spans = _spans([*(form for forms in self.include for form in forms), *self.spare_words], text, r"(?!\w)")
        words = re.finditer(r"\w+|\S", text) if self.include_word else ()
        return spans + [word.span() for word in words if self.include_word and self.include_word(word[0])]

    def avoided_spans(self, text: str) -> list[tuple[int, int]]:
        return _spans(self.avoid, text)

    def replaced(self, text: str, word: str) -> str:
        """With this word in place of each one to avoid, and of its ending. The rest of a compound stays."""

        def replacement(old: re.Match[str]) -> str:
            if old[0] != old[2] and self.avoids_in and not self.avoids_in(old[0]):  # as "man" in "many"
                return old[0]
            before, after = (part if len(part) > LONGEST_ENDING else "" for part in old.group(1, 3))
            has_capital = old[0][0].isupper() and (old.start() == 0 or word[0].isupper())
            parts = before, word[0].upper() + word[1:] if has_capital else word, after
            return "-".join(part.capitalize() if part is after and has_capital else part for part in parts if part)

        # A phrase that has the word already, as "une char" has, is wrong in its other words. Those must not just go.
        others = [phrase.strip() for phrase in self.avoid if phrase.strip() and word not in re.findall(r"\w+", phrase)]
        phrases = "|".join(map(re.escape, others))
        return re.sub(rf"([^\W\d]*?)({phrases})([^\W\d]*)", replacement, text) if phrases else text


def _spans(phrases: Sequence[str], text: str, after: str = "") -> list[tuple[int, int]]:
    patterns = (re.escape(phrase.strip()) + after for phrase in phrases if phrase.strip())
    return [match.span() for pattern in patterns for match in re.finditer(pattern, text)]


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

    def spreads(self, example: Example, hypothesis: str) -> bool:
        """Whether an output has what the guard asks for, although it does not apply. Training can cause that."""
        return False

    def credit(self, example: Example, hypothesis: str) -> float:
        """How near an output on which it fires has come to passing, from 0 to 1. Training prefers the nearer ones."""
        return 0.0

    def advise(self, example: Example, hypothesis: str) -> Advice:
        """What a search must keep to, given an earlier output. That may be one which passes, or a reference."""
        return Advice()

    def remarks(self, examples: Sequence[Example]) -> list[str]:
        """What else a user should know about the guard on this corpus, in sentences."""
        return []

    def why(self, example: Example, hypothesis: str) -> str:
        """What a reader could not see at a glance in an output that fails."""
        return ""

    def paths(self) -> dict[str, Path]:
        """The files that it reads, by argument."""
        named = {key: value for key, value in self.given_arguments().items() if key in self.files}
        return {key: self.made_in / value for key, value in named.items() if isinstance(value, str | Path)}
