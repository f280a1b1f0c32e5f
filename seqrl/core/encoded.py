"""What the search loop and teacher forcing need from a model, and what they tell a rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from seqrl.core.vocabulary import Vocabulary
from seqrl.records import Batch, Sequences

Chunk = slice | Tensor  # some of the prefixes


@dataclass
class Prefixes:
    """The N distinct prefixes from which the real tokens of `targets` [B, K, T] are predicted, by source.

    Targets of one source that start alike share their prefixes, so identical samples cost as much as one.
    """

    targets: Sequences
    positions: Tensor  # [N] a place where each prefix predicts, as an index into the flattened [B, K, T]
    index: Tensor  # [B, K, T] the prefix that predicts each token; on padding, any prefix

    @classmethod
    def of(cls, targets: Sequences) -> "Prefixes":
        sources, samples, width = targets.tokens.shape
        rows = torch.arange(sources * samples, device=targets.tokens.device)
        # Each target behind its source's number, so that column t completes the prefix that predicts token t.
        tokens = targets.tokens.masked_fill(~targets.mask, -1).flatten(0, 1)
        keys, ranks = torch.cat([rows[:, None] // samples, tokens], dim=1).unique(dim=0, return_inverse=True)
        # In this sorted order, a prefix is either that of the target above, or new.
        real = keys[:, 1:] >= 0
        new = real.clone()
        new[1:] &= ~((keys[1:] == keys[:-1])[:, :-1] & real[:-1]).cummin(1).values
        numbers = new.flatten().cumsum(0).view_as(new) - 1
        index = (numbers * new).cummax(0).values[ranks]
        first_rows = rows.new_empty(len(keys)).scatter_reduce_(0, ranks, rows, "amin", include_self=False)
        rank, column = new.nonzero().T
        return cls(targets, first_rows[rank] * width + column, index.view_as(targets.tokens))

    def __len__(self) -> int:
        return len(self.positions)

    def locate(self, chunk: Chunk) -> tuple[Tensor, Tensor]:
        """Each prefix's row in the flattened [B * K], and its length."""
        positions, width = self.positions[chunk], self.index.size(-1)
        return positions // width, positions % width

    def sources(self, chunk: Chunk) -> Tensor:
        """Each prefix's place in the batch."""
        return self.positions[chunk] // self.index[0].numel()

    def decoder_inputs(self, prompt: Tensor) -> Tensor:
        """[B, K, P + T - 1]: the prompt [B, P], then every target token but the last."""
        return self._after(prompt)[..., :-1]

    def behind(self, lead: Tensor) -> "Prefixes":
        """The prefixes of the same targets, with the tokens `lead` [B, n] put in front of each that is not empty."""
        lengths, count = self.targets.lengths, lead.size(1)
        return Prefixes.of(Sequences(self._after(lead), lengths + count * (lengths > 0))) if count else self

    def _after(self, lead: Tensor) -> Tensor:
        tokens = self.targets.tokens
        return torch.cat([lead[:, None].expand(-1, tokens.size(1), -1), tokens], dim=-1)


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

    def expect_no_forks(self) -> None:  # noqa: B027
        """A promise that no later step repeats a parent. A stepper on a GPU could not see that without waiting."""


class Tempered(Stepper):
    """Divides a stepper's logits by each source's temperature [B]."""

    def __init__(self, stepper: Stepper, temperatures: Tensor) -> None:
        self._stepper, self._temperatures = stepper, temperatures

    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        step, self._temperatures = self._stepper.advance(tokens, parents), self._temperatures[parents]
        return replace(step, logits=step.logits.float().div_(self._temperatures[:, None]))

    def expect_no_forks(self) -> None:
        self._stepper.expect_no_forks()


class Encoded(ABC):
    """A batch that a translator has read once, and can now continue any number of times."""

    batch: Batch
    vocabulary: Vocabulary
    gives_scores: bool = False  # whether its logits are final, so that a beam search must not normalise them

    @abstractmethod
    def start(self, rows_per_source: int, temperatures: Tensor | None = None, attention: bool = False) -> Stepper:
        """Begin a search in which no source has more rows than that at once. `temperatures` [B] divide the logits."""

    @abstractmethod
    def force(self, prefixes: Prefixes, temperatures: Tensor | None = None) -> Callable[[Chunk], Tensor]:
        """Teacher-force, and return a function from a slice of n prefixes to their logits [n, V] over `temperatures`.

        The caller may overwrite the logits, and may ask for a slice again during the backward pass.
        """
