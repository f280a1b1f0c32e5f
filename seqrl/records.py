"""The records that travel between the layers.

Shapes: B sources, K hypotheses per source, N rows, S source length, T target length, P prompt length, V vocabulary.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, TypeVar

from seqrl.errors import require
from seqrl.protect.taking_out import Protected

if TYPE_CHECKING:  # and where a tensor is made, since `check` reads examples without torch
    import torch
    from torch import Tensor

__all__ = ["Batch", "Example", "Loss", "Rewards", "Rollout", "Sequences", "TokenScores"]

BLOCK = 500  # examples of a large corpus that are handled together
Item = TypeVar("Item")
Key = TypeVar("Key")


@dataclass  # not frozen: Lightning rebuilds it when it casts a batch
class Example:
    """One source with its references, as the user wrote them."""

    source: str  # text or, for a speech model, an audio file
    references: list[str] = field(default_factory=list)
    extra: Mapping[str, Any] = field(default_factory=dict)  # the corpus's other columns
    id: int = 0  # position in its corpus, from 0
    origin: str = ""  # "file:line"
    _: KW_ONLY
    source_lang: str | None = None
    target_lang: str | None = None
    source_prefix: str | None = None  # in place of the translator's
    corpus: str = ""  # its corpus's name, if there are several
    audio_path: str = ""  # in full, which tells apart two manifests' files of one name
    document: str = ""  # its document's id
    context: list[str] | None = None  # the sources or outputs before it, oldest first; `Translator.read` fills it in
    # What a search does for this example alone.
    prefix: str | Sequence[int] = ""  # text or token ids that the output begins with
    constraints: Sequence[str | Sequence[str]] = ()  # phrases that it contains; a list holds one's alternative forms
    temperature: float | None = None  # 0 takes the best token
    topk: int | None = None

    def __post_init__(self) -> None:
        require(not isinstance(self.references, str), "an example's references are a list of texts, not one string")

    def describe(self) -> str:
        """Where the example is and how it starts, for messages."""
        start = repr(self.source if len(self.source) <= 50 else self.source[:47] + "...")
        return f"{self.origin} ({start})" if self.origin else start


def by_corpus(examples: Sequence[Example]) -> dict[str, list[int]]:
    """The places of each corpus's examples."""
    return grouped((example.corpus, place) for place, example in enumerate(examples))


def grouped(pairs: Iterable[tuple[Key, Item]]) -> dict[Key, list[Item]]:
    """The second of each pair, by the first."""
    groups: dict[Key, list[Item]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups


def in_blocks(items: Iterable[Item], size: int = BLOCK) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def _places(count: int, beside: Tensor) -> Tensor:
    import torch

    return torch.arange(count, device=beside.device)


@dataclass
class Sequences:
    """Token ids, padded on the right."""

    tokens: Tensor  # [..., T]
    lengths: Tensor  # [...]

    @staticmethod
    def pad(rows: Sequence[Sequence[int]], pad_id: int) -> Sequences:
        import torch

        width = max(map(len, rows))
        tokens = torch.tensor([[*row, *[pad_id] * (width - len(row))] for row in rows], dtype=torch.long)
        return Sequences(tokens, torch.tensor([len(row) for row in rows]))

    @property
    def mask(self) -> Tensor:
        """[..., T], true on real tokens. It comes from the lengths, because the pad id can be a real token too."""
        return _places(self.tokens.size(-1), self.tokens) < self.lengths[..., None]

    def last(self, count: int) -> Tensor:
        """[..., count] each row's last tokens, after as many -1 as a short row needs."""
        from torch.nn.functional import pad

        places = self.lengths[..., None] + _places(count, self.tokens)
        return pad(self.tokens, (count, 0), value=-1).gather(-1, places)

    def to(self, device: torch.device | str) -> Sequences:
        return Sequences(self.tokens.to(device), self.lengths.to(device))


@dataclass
class WaitK:
    """Step t, from 0, sees the first t + k of a source's own tokens, and all that stands before them."""

    k: int
    starts: Tensor  # [B] where each source's own tokens begin
    lengths: Tensor  # [B] how many there are, without the special ones after them

    def first_steps(self, width: int) -> Tensor:
        """[B, S] the step from which each token is visible."""
        places = _places(width, self.starts) - self.starts[:, None]
        return (places - self.k + 1).clamp(min=0)

    def lags(self, written: Tensor) -> Tensor:
        """[B, K] the average lagging in tokens (Ma et al. 2019) of outputs with `written` [B, K] tokens."""
        source, written = self.lengths[:, None], written.clamp(min=1)
        counted = written.minimum((source - self.k + 1).clamp(min=1))  # up to the first step that sees all
        return source.clamp(max=self.k) + (counted - 1) / 2 * (1 - source / written)

    def to(self, device: torch.device | str) -> WaitK:
        return WaitK(self.k, self.starts.to(device), self.lengths.to(device))


@dataclass
class Batch:
    """Examples and their token ids."""

    examples: list[Example]
    source: Sequences  # [B, S]
    prompt: Tensor  # [B, P] start and language tokens: given to the decoder, never chosen or scored
    target: Sequences | None  # [B, T] each first reference with its EOS; None unless every example has one
    places: list[int] | None = None  # where the examples stood among the caller's, if the batch is a part of those
    parallel: Batch | None = None  # other examples, which cross-entropy takes in place of these
    audio: list[Tensor] | None = None  # each one's features. `source` then has a filler for each frame with sound
    wait_k: WaitK | None = None
    room: Tensor | None = None  # [B] the most tokens of an output, if the input takes up some of the positions
    protected: list[Protected] | None = None  # with `protect`, what was taken out of each source

    def __len__(self) -> int:
        return len(self.examples)

    def to(self, device: torch.device | str) -> Batch:
        moved = {name: part.to(device) for name, part in vars(self).items() if hasattr(part, "to")}
        return replace(self, **moved, audio=self.audio and [features.to(device) for features in self.audio])


@dataclass
class Hypotheses(Sequences):
    """Search results: tokens [B, K, T] without the prompt, and lengths [B, K] that count the EOS."""

    log_probs: Tensor  # [B, K, T] each token's score in the search, 0 on padding
    scores: Tensor  # [B, K] what the hypotheses were ranked by; -inf where the search found fewer than K
    finished: Tensor  # [B, K] false where the length limit came before an EOS
    origins: Tensor  # [B, K] which of its source's starts each grew from, if the search had several, or 0

    @property
    def valid(self) -> Tensor:
        """[B, K], true where there is a hypothesis."""
        return self.scores > -math.inf

    @property
    def repeats(self) -> Tensor:
        """[B, K], true where an earlier hypothesis of the source has the same tokens."""
        return ((self.tokens[:, :, None] == self.tokens[:, None]).all(-1) & self.valid[:, None]).tril(-1).any(-1)

    def only(self, kept: Tensor) -> Self:
        """Those where `kept` [B, K] is true. The others' places stay empty."""
        scores = self.scores.masked_fill(~kept, -math.inf)
        return replace(self, lengths=self.lengths * kept, scores=scores, finished=self.finished & kept)

    def columns(self, which: slice) -> Self:
        """Some of each source's K hypotheses."""
        return self.map(lambda tensor: tensor[:, which])

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """With the same change made to each field."""
        return type(self)(**{name: change(tensor) for name, tensor in vars(self).items()})


@dataclass
class TokenScores:
    """What teacher forcing keeps of each position's distribution. Padding scores 0."""

    log_probs: Tensor  # [B, K, T] of the target token
    mask: Tensor  # [B, K, T]
    mean_log_probs: Tensor | None = None  # [B, K, T] over the vocabulary, for label smoothing
    # On request:
    entropy: Tensor | None = None  # [B, K, T]
    kl: Tensor | None = None  # [B, K, T] KL(model ‖ starting model)
    starting_log_probs: Tensor | None = None  # [B, K, T] of the target token, under the starting model


@dataclass
class Rewards:
    """Rewards of K hypotheses per source. Higher is better."""

    total: Tensor  # [B, K]
    parts: dict[str, Tensor]  # [B, K] each, unweighted, by the reward's name
    notes: dict[str, float] = field(default_factory=dict)  # what else to log, such as how often a guard fired


@dataclass
class Rollout:
    """A translator's samples and what they earned."""

    samples: Hypotheses
    rewards: Tensor  # [B, K]
    greedy_rewards: Tensor | None = None  # [B], if the criterion asked for them
    texts: list[list[str]] = field(default_factory=list)  # [B][K]
    temperature: float | None = None  # that the samples were drawn at
    updates: int = 0  # the losses that it has served so far
    weights: Tensor | None = None  # [B, K] for importance sampling, once the first loss has found them

    @property
    def valid(self) -> Tensor:
        """[B, K], false where a search found fewer than K."""
        return self.samples.lengths > 0

    def to(self, device: torch.device | str) -> Rollout:
        samples = self.samples.map(lambda tensor: tensor.to(device))
        moved: dict[str, Any] = {name: part.to(device) for name, part in vars(self).items() if hasattr(part, "device")}
        return replace(self, samples=samples, **moved)


@dataclass
class Loss:
    """A loss as a sum and a count, so that parts of a batch can be normalised together."""

    total: Tensor
    count: Tensor

    @property
    def mean(self) -> Tensor:
        return self.total / self.count.clamp(min=1)
