"""A decoder-only model reads a batch's prompts once, and continues them in a search or by teacher forcing.

Tokens lie in spans, each of which is held once however many rows read it. A row attends to each span apart, and the
results are weighed by their softmax denominators, as in Hydragen (Juravsky et al. 2024). Shapes: a span has G lines of
L tokens, and at most Q rows read one line.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqrl.core.encoded import Chunk, Prefixes, Stepper, Tempered
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import require
from seqrl.models.tuned.attention import Packing
from seqrl.models.tuned.encoded import Tuned, stepper_for
from seqrl.models.tuned.families import llama_of
from seqrl.models.tuned.llama_network import Llama, capped
from seqrl.models.tuned.steppers import SHORT_SOURCE, Prediction, Snapshot, store
from seqrl.models.tuned.workspace import Workspace
from seqrl.records import Batch, Sequences

NEVER = 2**40  # the position of padding, which no token is late enough to see
HIDDEN = -1e30  # not -inf, because a window or padding can hide a whole line from a row

NO_ATTENTION = "coverage and alignments need attention to a source, which a decoder-only model does not have"


@dataclass
class Span:
    """Tokens that have been read: one line for an instruction that all prompts share, or one for each prompt."""

    layers: Sequence[Sequence[Tensor]]  # keys and values [G, key heads, L, D]
    positions: Tensor  # [G, L]

    def select(self, lines: Tensor) -> "Span":
        return Span([[part[lines] for part in layer] for layer in self.layers], self.positions[lines])

    def held(self, space: Workspace) -> "Span":
        """In the workspace, padded to a rounded length."""
        more = space.rounded(self.positions.size(1), SHORT_SOURCE) - self.positions.size(1)
        layers = [[space.hold(F.pad(part, (0, 0, 0, more)) if more else part) for part in both] for both in self.layers]
        return Span(layers, space.hold(F.pad(self.positions, (0, more), value=NEVER)))


class Attention:
    """For rows at `positions` [N]. They read the `earlier` spans, and then one whose tokens come with each call.

    Each packing says which of a span's lines the rows read.
    """

    def __init__(
        self,
        network: Llama,
        positions: Tensor,
        earlier: Sequence[tuple[Span, Packing]],
        own_positions: Tensor,
        own_readers: Packing,
    ) -> None:
        self._network, self._spans = network, [span for span, _ in earlier]
        self._readers = [*(readers for _, readers in earlier), own_readers]
        lines = zip(self._readers, [*(span.positions for span in self._spans), own_positions], strict=True)
        distances = [readers.pad(positions)[:, :, None] - theirs[:, None] for readers, theirs in lines]  # [G, Q, L]

        def bias(distance: Tensor, window: int | None) -> Tensor:
            is_hidden = (distance < 0) | (distance >= (window or NEVER))
            return HIDDEN * is_hidden[:, None, :, None]

        windows = {layer.window for layer in network.layers}
        self._biases = {window: [bias(distance, window) for distance in distances] for window in windows}

    def __call__(self, layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """[N, H * D] for queries [N, H, D], given the last span's keys and values [G, key heads, L, D]."""
        network = self._network
        queries = queries.float() * network.attention_scale
        queries = queries.view(len(queries), network.key_heads, -1, network.head_size)
        spans = [*(span.layers[layer] for span in self._spans), (keys, values)]
        biases = self._biases[network.layers[layer].window]
        with torch.autocast(queries.device.type, enabled=False):
            by_span = [self._within(queries, *parts) for parts in zip(spans, self._readers, biases, strict=True)]
        sums, tops = torch.stack(by_span).split_with_sizes([network.head_size + 1, 1], dim=-1)
        total = (sums * tops.detach().softmax(0)).sum(0)
        return (total[..., :-1] / total[..., -1:]).flatten(1)

    def _within(self, queries: Tensor, span: Sequence[Tensor], readers: Packing, bias: Tensor) -> Tensor:
        """[N, key heads, group, D + 2]: the weighted sum of one span's values, the weights' sum, and the top score.

        A weight is exp(score − top score).
        """
        network, (keys, values) = self._network, span
        grid = readers.pad(queries).transpose(1, 2)  # [G, key heads, Q, group, D]
        # Qwen 2's scores reach thousands, where half precision would round their differences away.
        scores = (grid.flatten(2, 3) @ keys.float().mT).view(*grid.shape[:-1], -1)
        scores = bias + (scores if network.attention_cap is None else capped(scores, network.attention_cap))
        top = scores.detach().amax(-1, keepdim=True)
        weights = scores.sub_(top).exp_()
        dropped = F.dropout(weights, network.attention_dropout) if network.attention_dropout else weights
        mixed = (dropped.flatten(2, 3).to(values.dtype) @ values).view(grid.shape)
        return readers.pack(torch.cat([mixed, weights.sum(-1, keepdim=True), top], dim=-1).transpose(1, 2))


@dataclass
class Prompts:
    """The keys and values of B prompts, as far as they have been read."""

    lengths: Tensor  # [B]
    instruction: Span | None = None  # what all of them begin with
    rest: Span | None = None

    def read_by(self, by_source: Packing) -> list[tuple[Span, Packing]]:
        rows = torch.arange(len(by_source.cells), device=by_source.cells.device)
        spans = (self.instruction, Packing(rows, rows[None])), (self.rest, by_source)
        return [(span, readers) for span, readers in spans if span is not None]

    def select(self, sources: Tensor) -> "Prompts":
        return Prompts(self.lengths[sources], self.instruction, self.rest and self.rest.select(sources))

    def held(self, space: Workspace) -> "Prompts":
        instruction, rest = (span and span.held(space) for span in (self.instruction, self.rest))
        return Prompts(space.hold(self.lengths), instruction, rest)


class TunedCausalEncoded(Tuned):
    """It has read each prompt but for its last token, which is the first input of every output."""

    def __init__(
        self, model: nn.Module, batch: Batch, vocabulary: Vocabulary, dropout: bool, recompute: bool = False
    ) -> None:
        self.batch, self.vocabulary = batch, vocabulary
        self._network = llama_of(model, dropout, recompute and torch.is_grad_enabled())
        tokens, lengths = batch.source.tokens, batch.source.lengths - 1
        shared = int(((tokens == tokens[0]) & Sequences(tokens, lengths).mask).all(0).cumprod(0).sum())
        starts = torch.full_like(lengths, shared)
        instruction = self._read(Sequences(tokens[:1, :shared], starts[:1]), Prompts(0 * starts[:1]))
        rest = self._read(Sequences(tokens[:, shared:-1], lengths - shared), Prompts(starts, instruction))
        self._prompts = Prompts(lengths, instruction, rest)

    def start(self, rows_per_source: int, temperatures: Tensor | None = None, attention: bool = False) -> Stepper:
        require(not attention, NO_ATTENTION)
        stepper = stepper_for(_Snapshot(self._network, self._prompts), rows_per_source, self.batch.prompt)
        return stepper if temperatures is None else Tempered(stepper, temperatures)

    def force(self, prefixes: Prefixes, temperatures: Tensor | None = None) -> Callable[[Chunk], Tensor]:
        (owners, columns), sources = prefixes.locate(slice(None)), prefixes.sources(slice(None))
        needed, owners = owners.unique(return_inverse=True)  # a target that repeats another's start needs no line
        lengths = prefixes.targets.lengths.flatten()[needed]
        width = int(lengths.max())
        lines = Packing(owners * width + columns, prefixes.index.flatten(0, 1)[needed, :width])
        tokens = prefixes.decoder_inputs(self.batch.prompt).flatten()[prefixes.positions]
        states, *_ = self._continue(self._prompts, sources, tokens, lines, lengths)
        return lambda chunk: self._network.logits(
            states[chunk], None if temperatures is None else temperatures[sources[chunk]]
        )

    def _read(self, texts: Sequences, prompts: Prompts) -> Span | None:
        """The span of one text [B, L] behind each of the prompts. None if all are empty."""
        cells = texts.mask.flatten().nonzero()[:, 0]
        if not len(cells):
            return None
        lines = Packing.into(cells, *texts.tokens.shape)
        sources, tokens = cells // lines.rows.size(1), lines.pack(texts.tokens)
        _, layers, positions = self._continue(prompts, sources, tokens, lines, texts.lengths)
        return Span([[_in_lines(lines, part) for part in layer] for layer in layers], positions)

    def _continue(
        self, prompts: Prompts, sources: Tensor, tokens: Tensor, lines: Packing, lengths: Tensor
    ) -> tuple[Tensor, list[list[Tensor]], Tensor]:
        """Runs `tokens` [N] behind the prompts `sources` [N]. They lie in G `lines`, of `lengths` [G].

        Gives what the network does, and the lines' positions [G, L].
        """
        positions = prompts.lengths[sources] + lines.cells % lines.rows.size(1)
        own_positions = lines.pad(positions).masked_fill(~Sequences(lines.rows, lengths).mask, NEVER)
        earlier = prompts.read_by(Packing.by_group(sources, len(prompts.lengths)))
        attention = Attention(self._network, positions, earlier, own_positions, lines)

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            return attention(layer, queries, _in_lines(lines, keys), _in_lines(lines, values))

        return *self._network(tokens, positions, attend), own_positions


class _Snapshot(Snapshot):
    def __init__(self, network: Llama, prompts: Prompts) -> None:
        self._network, self._prompts, self.sources = network, prompts, len(prompts.lengths)
        self.owner, self.has_dropout = network.owner, network.attention_dropout > 0

    def move_into(self, space: Workspace) -> None:
        self._network = self._network.snapshot(space.hold)
        self._round_sources(space, self._prompts.lengths.device)
        self._prompts = self._prompts.held(space)

    def new_cache(self, rows: int, capacity: int, space: Workspace) -> Tensor:
        network = self._network
        shape = len(network.layers), 2, rows, network.key_heads, capacity, network.head_size
        return space.empty(self._prompts.lengths, shape, network.attention_dtype)

    def keep(self, sources: Tensor) -> None:
        self._prompts, self.sources = self._prompts.select(sources), len(sources)

    def states(self, tokens: Tensor, by_source: Packing, cache: Tensor, position: Tensor) -> Prediction:
        starts = self._prompts.lengths[by_source.cells // by_source.rows.size(1)]  # [N]
        own_positions = starts[:, None] + torch.arange(cache.size(-2), device=cache.device)
        rows, layers = torch.arange(len(tokens), device=cache.device), cache.unbind()
        earlier = self._prompts.read_by(by_source)
        attention = Attention(self._network, starts + position, earlier, own_positions, Packing(rows, rows[:, None]))

        def attend(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            store(layers[layer], position, keys, values)
            return attention(layer, queries, *layers[layer].unbind())

        return Prediction(self._network(tokens, starts + position, attend)[0])

    def logits(self, states: Tensor) -> Tensor:
        return self._network.logits(states)


def _in_lines(lines: Packing, heads: Tensor) -> Tensor:
    """[G, key heads, L, D] from [N, key heads, D]."""
    return lines.pad(heads).transpose(1, 2).contiguous()
