"""What all translators around others share."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from seqrl.core.translator import Translator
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
