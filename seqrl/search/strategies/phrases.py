"""How far an output has come with the phrases that it must contain.

Its text decides whether a phrase is met. The phrase's own tokens only show the search one way to write it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import torch
from torch import Tensor

from seqrl.core.vocabulary import Vocabulary
from seqrl.data.terms import splits_a_word
from seqrl.records import Example
from seqrl.search.strategies.forms import Form, Reading, Tokens, writable_forms

_PART_OF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"


@dataclass
class Progress:
    due: list[int] = field(default_factory=list)  # the constraints that may be met next; none once all are
    continuations: list[int] = field(default_factory=list)  # the tokens that go on with a phrase that is under way
    bank: int = 0  # how many constraints are met, and one more if a phrase is under way
    tokens_met: int = 0  # those of the constraints that are met, and of the phrase that is furthest under way


class Phrases:
    """The constraints of one example. Progress is read off the output, so nothing has to travel with the rows."""

    def __init__(self, example: Example, vocabulary: Vocabulary, ordered: bool) -> None:
        self._vocabulary, self._ordered = vocabulary, ordered
        self._constraints = writable_forms(example, vocabulary)
        self._readings = {form.reading for forms in self._constraints for form in forms}
        self._weights = [max(len(way) for form in forms for way in form.spellings) for forms in self._constraints]
        self._longest = max(self._weights, default=0)
        self._by_start: dict[Tokens, list[tuple[int, Tokens]]] = {}
        for place, forms in enumerate(self._constraints):
            for spelling in (way for form in forms for way in form.spellings):
                for length in range(1, len(spelling)):
                    self._by_start.setdefault(spelling[:length], []).append((place, spelling))
        self._spaced = {form.spaced for forms in self._constraints for form in forms}
        self._latest: dict[Tokens, Progress] = {}  # a search asks three times about each row that it keeps

    def progress(self, output: Tokens) -> Progress:
        if not self._constraints:
            return Progress()
        if output not in self._latest:
            if len(output) != len(next(iter(self._latest), output)):
                self._latest.clear()
            self._latest[output] = self._progress(output)
        return self._latest[output]

    def _progress(self, output: Tokens) -> Progress:
        met = self._met(output)
        due = [place for place, is_met in enumerate(met) if not is_met][: 1 if self._ordered else None]
        under_way = list(self._under_way(output, set(due)))
        tokens_met = sum(weight for weight, is_met in zip(self._weights, met, strict=True) if is_met)
        tokens_met += max((length for length, _ in under_way), default=0)
        continuations = [spelling[length] for length, spelling in under_way]
        return Progress(due, continuations, sum(met) + bool(under_way), tokens_met)

    def first_tokens(self, progress: Progress) -> tuple[list[int], list[int]]:
        """Those that begin a phrase that is due: with a space, and without one."""
        forms = [form for place in progress.due for form in self._constraints[place]]
        return [form.spaced[0] for form in forms if form.spaced], [form.joined[0] for form in forms if form.joined]

    def _met(self, output: Tokens) -> list[bool]:
        [text] = self._vocabulary.texts([[token for token in output if token != self._vocabulary.eos]])
        if text.endswith(_PART_OF_A_CHARACTER):
            text = text.rstrip(_PART_OF_A_CHARACTER) + "x"  # it may turn out to be a letter of the last word
        texts, start, met = {reading: reading(text) for reading in self._readings}, 0, []
        for forms in self._constraints:
            ends = _ends(forms, texts, start)
            met.append(bool(ends))
            if self._ordered:
                if not ends:
                    break
                start = min(ends)
        return met + [False] * (len(self._constraints) - len(met))

    def _under_way(self, output: Tokens, due: set[int]) -> Iterator[tuple[int, Tokens]]:
        """The spellings that the output ends inside, with the number of their tokens that it has."""
        for length in range(1, min(self._longest, len(output) + 1)):
            for place, spelling in self._by_start.get(output[-length:], ()):
                # Otherwise it may have begun inside a word, or inside the phrase before it.
                is_clear = spelling in self._spaced and not self._ordered
                if place in due and (is_clear or self._met(output + spelling[length:])[place]):
                    yield length, spelling


def _ends(forms: list[Form], texts: dict[Reading, str], start: int) -> list[int]:
    return [end for form in forms if form.key in (text := texts[form.reading]) and (end := form.end_in(text, start))]


@lru_cache(maxsize=4)
def joins_a_word(vocabulary: Vocabulary) -> Tensor:
    """[V] whether a word may still go on after this token has followed it."""
    texts = vocabulary.texts_of_tokens()
    joins = [text[:1] in ("", _PART_OF_A_CHARACTER) or splits_a_word(f"a{text}", 1) for text in texts]
    joins[vocabulary.eos] = False
    return torch.tensor(joins)
