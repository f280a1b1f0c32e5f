"""What search and the objective need from a model, and what they tell a rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from seqrl.core.documents import Lookback
from seqrl.core.prefix_tree import Chunk, Prefixes
from seqrl.core.vocabulary import Vocabulary
from seqrl.nn.casting import KeepsFrequencies
from seqrl.records import Batch, Example, Sequences


@dataclass
class Step:
    """A model's prediction for the next token of N rows."""

    logits: Tensor  # [N, V]; the caller may overwrite them
    attention: Tensor | None = None  # [N, S] on request: the last layer's cross-attention, averaged over its heads


@dataclass
class Context:
    """What is known about N rows whose next token is being scored, in a search and in the loss alike."""

    batch: Batch
    vocabulary: Vocabulary
    source: Tensor  # [N] each row's place in the batch
    outputs: Sequences  # [N, T] the tokens so far, without the prompt
    alive: Tensor  # [N] false for a row that has ended and only waits to be dropped
    chosen: tuple[Tensor, Tensor] | None = None  # when re-scoring: rows [M] and the tokens [M] that followed them
    coverage: Tensor | None = None  # [N, S] the attention on each source token so far, in a search whose rules need it

    @property
    def history(self) -> Sequences:
        """[N, P + T] the decoder's input so far: the prompt, then the output."""
        prompt = self.batch.prompt[self.source]
        return Sequences(torch.cat([prompt, self.outputs.tokens], dim=1), prompt.size(1) + self.outputs.lengths)


class Stepper(ABC):
    """Decodes one token at a time. It owns the cache, and lives for one search."""

    @abstractmethod
    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        """Make N new rows: row i is the last step's row `parents[i]`, followed by `tokens[i]`.

        Repeating a parent forks it, and omitting one drops it. Before the first step there is one row per source,
        which holds all of the prompt but its last token.
        """


class Tempered(Stepper):
    """Divides a stepper's logits by each source's temperature [B]."""

    def __init__(self, stepper: Stepper, temperatures: Tensor) -> None:
        self._stepper, self._temperatures = stepper, temperatures

    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        step, self._temperatures = self._stepper.advance(tokens, parents), self._temperatures[parents]
        return replace(step, logits=step.logits.float().div_(self._temperatures[:, None]))


class Encoded(ABC):
    """A batch that a translator has read once, and can now continue any number of times."""

    batch: Batch
    vocabulary: Vocabulary
    gives_scores: bool = False  # whether its logits are final, so that a beam search must not normalise them
    head_starts: Tensor | None = None  # [B, k] the scores of k rows with which each source starts, in place of one

    @abstractmethod
    def start(self, rows_per_source: int, temperatures: Tensor | None = None, attention: bool = False) -> Stepper:
        """Begin a search in which no source has more rows than that at once. `temperatures` [B] divide the logits."""

    @abstractmethod
    def force(self, prefixes: Prefixes, temperatures: Tensor | None = None) -> Callable[[Chunk], Tensor]:
        """Teacher-force, and return a function from a slice of n prefixes to their logits [n, V] over `temperatures`.

        The caller may overwrite the logits, and may ask for a slice again during the backward pass.
        """


class Translator(KeepsFrequencies, ABC):
    """A model with its tokenizer: text to ids, ids to predictions, and ids back to text."""

    source_lang: str | None = None
    target_lang: str | None = None
    max_length: int  # the most tokens of a source or a target
    hears: bool = False  # whether a source is an audio file
    lookback: Lookback | None = None  # what it is told of the sentences before

    @property
    def reads_outputs(self) -> bool:
        return self.lookback is not None and self.lookback.side == "outputs"

    @property
    def layout(self) -> Mapping[str, object]:
        """How it reads an example, by option. Translators with one layout can share a batch."""
        return {}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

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

    def read(self, examples: Iterable[Example]) -> Iterator[Example]:
        """A corpus, in order, with what each example needs of its surroundings. One that is unusable is refused."""
        return iter(examples) if self.lookback is None else self.lookback.attach(examples)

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

    @abstractmethod
    def encode(self, batch: Batch, dropout: bool = False) -> Encoded:
        """Read the sources. `dropout` holds for all that follows from the result, whatever the module's mode is."""

    @abstractmethod
    def save(self, folder: str | Path) -> None:
        """Write a folder from which the model can be loaded again."""

    def save_settings(self, folder: Path) -> None:
        """Write all of that folder but the weights, if it is one Hugging Face model's. Checkpoints keep the files."""

    def frozen_copy(self) -> Self:
        """The translator as it is now. Weights that are not trained are shared, and take no more memory."""
        shared = {id(parameter): parameter for parameter in self.parameters() if not parameter.requires_grad}
        return deepcopy(self, shared).requires_grad_(False)
