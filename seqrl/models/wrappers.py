"""Translators around others: what they share, and the one with a model for each language pair."""

import re
from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from pathlib import Path

from torch import nn

from seqrl.core.encoded import Encoded
from seqrl.core.translator import Translator
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import InputError, require
from seqrl.hf.folders import model_folder
from seqrl.records import Batch, Example


class Wrapper(Translator):
    """Reads text as the first of its translators does, within the limit of each. A subclass registers the modules."""

    def __init__(self, translators: Sequence[Translator]) -> None:
        super().__init__()
        self.source_lang, self.target_lang = translators[0].source_lang, translators[0].target_lang
        self.max_length = min(translator.max_length for translator in translators)
        self.hears, self.lookback = translators[0].hears, translators[0].lookback
        self._translators = list(translators)

    @property
    def layout(self) -> Mapping[str, object]:
        return self._reader.layout

    @property
    def splits_sentences(self) -> bool:
        return all(member.splits_sentences for member in self._translators)

    def read(self, examples: Iterable[Example]) -> Iterator[Example]:
        return self._reader.read(examples)

    def as_seen(self, example: Example) -> Example:
        return self._reader.as_seen(example)

    def batch_keys(self, examples: Sequence[Example]) -> Sequence[Hashable] | None:
        return self._reader.batch_keys(examples)

    def collate(self, examples: Sequence[Example]) -> Batch:
        return self._reader.collate(self.with_languages(examples))

    def lengths(self, examples: Sequence[Example]) -> list[int]:
        return self._reader.lengths(examples)

    def unknown(self, characters: Sequence[str]) -> list[str]:
        return self._translators[0].unknown(characters)

    @property
    def _reader(self) -> Translator:
        return min(self._translators, key=lambda member: member.max_length)


class PerPair(Translator):
    """Gives each sentence to the model of its languages. The models may have different vocabularies.

    Args:
        translators: Each with its `source_lang` and `target_lang`.
        source_lang: For sentences that name none. It may stay open where the other language decides.
        target_lang: The same.
    """

    def __init__(
        self, translators: list[Translator], source_lang: str | None = None, target_lang: str | None = None
    ) -> None:
        super().__init__()
        require(bool(translators), "PerPair needs at least one model")
        self._by_pair = {f"{member.source_lang or ''}-{member.target_lang or ''}": member for member in translators}
        require(
            len(self._by_pair) == len(translators) and all(re.fullmatch(r"\w[\w-]*-\w+", p) for p in self._by_pair),
            f"each model needs a source_lang and a target_lang of its own, and they have {', '.join(self._by_pair)}",
        )
        kinds = {(member.hears, member.lookback) for member in translators}
        require(len(kinds) == 1, "the models of all pairs must take the same kind of source and of context")
        [(self.hears, self.lookback)] = kinds
        self.members, self.source_lang, self.target_lang = nn.ModuleList(translators), source_lang, target_lang
        self.max_length = min(member.max_length for member in translators)

    @property
    def vocabulary(self) -> Vocabulary:
        raise InputError("a model for each pair has no one vocabulary: make ensembles or fusion of each pair's model")

    def vocabulary_for(self, example: Example) -> Vocabulary:
        return self._member(example).vocabulary

    @property
    def layout(self) -> Mapping[str, object]:
        """Every option that any of the models has."""
        return dict(ChainMap(*(dict(member.layout) for member in self._by_pair.values())))

    @property
    def splits_sentences(self) -> bool:
        return all(member.splits_sentences for member in self._by_pair.values())

    def unknown(self, characters: Sequence[str]) -> list[str]:
        for member in self._by_pair.values():
            characters = member.unknown(characters)
        return list(characters)

    def with_languages(self, examples: Sequence[Example]) -> list[Example]:
        return [self._member(e).with_languages([e])[0] if e.source else e for e in examples]

    def read(self, examples: Iterable[Example]) -> Iterator[Example]:
        runs = groupby(examples, lambda example: self._member(example) if example.source else None)
        return chain.from_iterable(run if member is None else member.read(self._named(run)) for member, run in runs)

    def as_seen(self, example: Example) -> Example:
        [named] = self.with_languages([example])
        return self._member(named).as_seen(named)

    def batch_keys(self, examples: Sequence[Example]) -> Sequence[Hashable]:
        return [self._batch_key(example) if example.source else None for example in examples]

    def collate(self, examples: Sequence[Example]) -> Batch:
        member, *others = dict.fromkeys(self._member(example) for example in examples if example.source) or self._first
        require(not others, "examples with different `batch_keys` cannot share a batch")
        return member.collate(examples)

    def lengths(self, examples: Sequence[Example]) -> list[int]:
        runs = groupby(examples, lambda example: self._member(example) if example.source else self._first[0])
        return [length for member, run in runs for length in member.lengths(list(run))]

    def encode(self, batch: Batch, dropout: bool = False) -> Encoded:
        return self._member(batch.examples[0]).encode(batch, dropout)

    def save(self, folder: str | Path) -> None:
        """Write each model into a subfolder such as en-de."""
        for pair, member in self._by_pair.items():
            member.save(Path(folder, pair))

    @property
    def _first(self) -> list[Translator]:
        """Where the pair does not matter."""
        return list(self._by_pair.values())[:1]

    def _batch_key(self, example: Example) -> Hashable:
        member = self._member(example)
        return member.source_lang, member.target_lang, *(member.batch_keys([example]) or ())

    def _named(self, examples: Iterable[Example]) -> Iterator[Example]:
        return (self.with_languages([example])[0] for example in examples)

    def _member(self, example: Example) -> Translator:
        source, target = example.source_lang or self.source_lang, example.target_lang or self.target_lang
        fitting = [
            m for m in self._by_pair.values() if source in (None, m.source_lang) and target in (None, m.target_lang)
        ]
        if len(fitting) != 1:
            wanted = f"source_lang {source!r} and target_lang {target!r}"
            raise InputError(f"{example.describe()}: {wanted} must pick one of the pairs {', '.join(self._by_pair)}")
        return fitting[0]


def saved_pairs(name: str) -> list[str]:
    """The models' folders, if `name` is a folder or a run that `PerPair` saved."""
    folder = Path(model_folder(name))
    return [] if (folder / "config.json").exists() else sorted(str(p.parent) for p in folder.glob("*-*/config.json"))
