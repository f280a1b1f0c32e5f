"""The side of a translator that needs no weights: from a corpus to batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from seqrl.core.documents import Lookback, documents
from seqrl.core.vocabulary import Vocabulary
from seqrl.records import Batch, Example


class Reader:
    """Takes a corpus in order, and knows which of its sentences wait for which."""

    hears: bool = False  # whether a source is an audio file
    lookback: Lookback | None = None  # what it is told of the sentences before

    @property
    def reads_outputs(self) -> bool:
        return self.lookback is not None and self.lookback.side == "outputs"

    def read(self, examples: Iterable[Example]) -> Iterator[Example]:
        """A corpus, in order, with what each example needs of its surroundings. One that is unusable is refused."""
        return iter(examples) if self.lookback is None else self.lookback.attach(examples)

    def waves(self, corpus: Sequence[Example], output: Callable[[int], str] | None) -> Iterator[dict[int, Example]]:
        """The examples that can be translated next, by their places. `output` gives that of a place in an earlier wave.

        Without it, the examples keep the context that `read` gave them.
        """
        if self.lookback is not None and self.reads_outputs:
            return self.lookback.waves(corpus, output)
        return iter([dict(enumerate(corpus))])

    def chains(self, corpus: Sequence[Example]) -> list[list[int]] | None:
        """The places of each run of sentences that wait for each other. None if no sentence waits."""
        return documents(corpus) if self.reads_outputs else None


class Collator(Reader, ABC):
    """Turns examples into token ids."""

    source_lang: str | None = None
    target_lang: str | None = None
    max_length: int  # the most tokens of a source or a target

    @property
    def layout(self) -> Mapping[str, object]:
        """How it reads an example, by option. Translators with one layout can share a batch."""
        return {}

    @property
    def splits_sentences(self) -> bool:
        """Whether a text's sentences are translated apart."""
        return False

    def with_languages(self, examples: Sequence[Example]) -> list[Example]:
        """The examples, with the translator's languages where they name none. BLEU picks its tokenizer by them."""
        return [
            replace(e, source_lang=e.source_lang or self.source_lang, target_lang=e.target_lang or self.target_lang)
            for e in examples
        ]

    @property
    @abstractmethod
    def vocabulary(self) -> Vocabulary: ...

    def vocabulary_for(self, example: Example) -> Vocabulary:
        """That of the model that translates an example."""
        return self.vocabulary

    def as_seen(self, example: Example) -> Example:
        """With the source and the references that the model gets, which under `protect` have stand-ins."""
        return example

    def batch_keys(self, examples: Sequence[Example]) -> Sequence[Hashable] | None:
        """Only examples with equal keys may share a batch. None if any may."""
        return None

    @abstractmethod
    def collate(self, examples: Sequence[Example]) -> Batch:
        """Tokenise examples into a batch on the CPU. An example that the model cannot take is refused."""

    @abstractmethod
    def lengths(self, examples: Sequence[Example]) -> list[int]:
        """The tokens of each example's source or first reference, whichever has more.

        One that the model cannot take has more than `max_length`, also where only its decoder has too few positions.
        """

    def unknown(self, characters: Sequence[str]) -> list[str]:
        """Those of the characters that the model can neither read nor write."""
        return []
