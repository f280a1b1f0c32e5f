"""What training and `translate` need from a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Self

import torch

from seqrl.core.documents import Lookback, documents
from seqrl.core.encoded import Encoded
from seqrl.core.vocabulary import Vocabulary
from seqrl.nn.devices import KeepsFrequencies
from seqrl.records import Batch, Example


class Collator(ABC):
    """The side of a translator that needs no weights: from a corpus, in order, to batches of token ids."""

    source_lang: str | None = None
    target_lang: str | None = None
    max_length: int  # the most tokens of a source or a target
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


class Translator(KeepsFrequencies, Collator):
    """A model with its tokenizer: text to ids, ids to predictions, and ids back to text."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def encode(self, batch: Batch, dropout: bool = False) -> Encoded:
        """Read the sources. `dropout` holds for all that follows from the result, whatever the module's mode is."""

    @abstractmethod
    def save(self, folder: str | Path) -> None:
        """Write a folder from which the model can be loaded again."""

    def save_settings(self, folder: Path) -> None:
        """Write all of that folder but the weights, if it is one Hugging Face model's. Checkpoints keep the files."""

    def expect_catalogues(self) -> None:
        """Take the defaults of a translation, since that is what the input's files ask for."""
        for part in self.modules():
            if isinstance(part, Translator) and part is not self:
                part.expect_catalogues()

    def frozen_copy(self) -> Self:
        """The translator as it is now. Weights that are not trained are shared, and take no more memory."""
        shared = {id(parameter): parameter for parameter in self.parameters() if not parameter.requires_grad}
        return deepcopy(self, shared).requires_grad_(False)
