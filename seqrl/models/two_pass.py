"""One encoder and two decoders, of which the second also attends to the first one's states.

An output holds the draft, with ids beyond the vocabulary, and then the text.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional as F

from seqrl.core.encoded import Chunk, Encoded, Prefixes
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import InputError, require
from seqrl.hf.anatomy import decoder_table, output_layer
from seqrl.hf.folders import model_folder
from seqrl.hf.loading import loading
from seqrl.models.auto import AutoTranslator
from seqrl.models.selfcheck import mismatch
from seqrl.models.tuned.attention import Memory, Packing, bias_hiding
from seqrl.models.tuned.encoded import Decoder, Sources, TunedEncoded
from seqrl.models.tuned.families import network_of
from seqrl.models.tuned.network import Attend, Network, Stack
from seqrl.models.tuned.workspace import Workspace
from seqrl.models.wrappers import Wrapper
from seqrl.nn.linear import Linears
from seqrl.records import Batch, Example, Hypotheses, Sequences, TokenScores
from seqrl.search.finished import best_first, side_by_side
from seqrl.search.loop import Loop
from seqrl.search.plan import Plan
from seqrl.search.policy import Policy, WithPolicy, score_pass
from seqrl.search.two_phase import Competing

SECOND, WEIGHTS = "second", "two_pass.safetensors"  # in a saved folder: the plain model, and all other weights
COLUMN = "draft"


class TwoPass(Wrapper):
    """A first decoder writes a transcript or a draft, and a second translates from the source and the first's states.

    Both start as the pretrained decoder. The first learns the corpus's `draft` column or, without one, the reference.

    Args:
        name: A pretrained encoder-decoder, by hub name or folder, or a run of this class.
        source_prefix: Text put before each source, such as "translate English to German: ".
        source_lang: The source's language code, which multilingual models need.
        target_lang: The target's language code. It also picks BLEU's tokenizer, for any model.
        max_length: The most tokens of a source, a draft or a target.
        dropout: The main dropout rate, and a cap on the model's other ones. The default is the model's own.
        split_sentences: Translate a text's sentences apart, and join the results. By default on for a translation.
    """

    def __init__(
        self,
        name: str,
        source_prefix: str | None = None,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        max_length: int | None = None,
        dropout: float | None = None,
        split_sentences: bool | None = None,
    ) -> None:
        folder = Path(model_folder(name))
        plain = AutoTranslator(
            str(folder / SECOND) if is_two_pass(name) else name,
            source_prefix,
            source_lang=source_lang,
            target_lang=target_lang,
            max_length=max_length,
            dropout=dropout,
            protect=False,
            split_sentences=split_sentences,
        )
        super().__init__([plain])
        for option in ("tags", "wait_k", "context", "protect_terms", "protect_pattern"):
            require(not plain.layout.get(option), f"{name} was saved with {option}, which TwoPass does not take")
        model = plain.model
        problem = mismatch(model, TunedEncoded, plain.codec)
        require(problem is None, f"TwoPass needs one of the families that seqrl runs itself. For {name}, {problem}")
        shared = [*model.get_encoder().parameters(), decoder_table(model).weight, output_layer(model).weight]
        self.second = plain
        self.first = deepcopy(model, {id(weight): weight for weight in shared})
        self.draft_attention = DraftAttention(network_of(model))
        if is_two_pass(name):
            self._load(folder / WEIGHTS)

    @property
    def vocabulary(self) -> Vocabulary:
        return replace(self.second.vocabulary, only_text=False)

    @property
    def layout(self) -> Mapping[str, object]:
        return {**super().layout, "two passes": True}

    def read(self, examples: Iterable[Example]) -> Iterator[Example]:
        for example in super().read(examples):
            _draft_of(example)
            yield example

    def collate(self, examples: Sequence[Example]) -> Batch:
        batch = super().collate(examples)
        if batch.target is None:
            return batch
        vocabulary, room = self.vocabulary, self.max_length - batch.prompt.size(1)
        drafts = [[*tokens, vocabulary.eos] for tokens in vocabulary.tokenize(list(map(_draft_of, examples)))]
        for example, draft in zip(examples, drafts, strict=True):
            require(len(draft) <= room, f"the draft of {example.describe()} has {len(draft)} tokens, and {room} fit")
        return replace(batch, target=_joined(Sequences.pad(drafts, vocabulary.pad), batch.target, vocabulary))

    def lengths(self, examples: Sequence[Example]) -> list[int]:
        with_drafts = [replace(example, references=[_draft_of(example)]) for example in examples]
        return list(map(max, super().lengths(examples), super().lengths(with_drafts)))

    def encode(self, batch: Batch, dropout: bool = False) -> Encoded:
        first, second = (network_of(model).for_pass(dropout, False) for model in (self.first, self.second.model))
        return FirstPass(first, second, self.draft_attention, batch, self.vocabulary, TwoPasses)

    def save(self, folder: str | Path) -> None:
        self.second.save(Path(folder, SECOND))
        weights = {name: weight.detach().cpu() for name, weight in self._added().items()}
        Path(folder, WEIGHTS).write_bytes(save(weights))  # save_file ignores the umask

    def _added(self) -> dict[str, nn.Parameter]:
        """The weights that the plain model lacks. A shared one is listed under its first name only."""
        return {name: weight for name, weight in self.named_parameters() if not name.startswith("second.")}

    @torch.no_grad()
    def _load(self, path: Path) -> None:
        with loading("weights", str(path)):
            saved = load_file(path)
        shapes, wanted = ({name: weight.shape for name, weight in state.items()} for state in (saved, self._added()))
        require(shapes == wanted, f"{path} does not fit the model in {path.with_name(SECOND)}")
        for name, weight in self._added().items():
            weight.copy_(saved[name])


def is_two_pass(name: str) -> bool:
    return Path(model_folder(name), WEIGHTS).exists()


def _draft_of(example: Example) -> str:
    if not (example.references and example.source):
        return ""
    draft = example.extra.get(COLUMN, example.references[0])
    is_given = COLUMN not in example.extra or (isinstance(draft, str) and bool(draft.strip()))
    require(is_given, f"{example.describe()} has no text in the column {COLUMN}")
    return str(draft)


class DraftAttention(nn.Module):
    """Each layer's keys and values for a draft. They start at zero, which leaves the pretrained decoder as it is."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        shape = network.decoder.heads * network.decoder.head_size, network.head.weights[0].size(1)
        self.key_weights = nn.ParameterList(torch.zeros(shape) for _ in network.memory)
        self.value_weights = nn.ParameterList(torch.zeros(shape) for _ in network.memory)

    def projections(self) -> list[Linears]:
        return [Linears(list(pair), [None, None]) for pair in zip(self.key_weights, self.value_weights, strict=True)]


@dataclass(kw_only=True)
class TwoMemories(Memory):
    """Each layer's queries attend to the source and to the draft apart, and the two results are added."""

    draft: Memory

    def attention(
        self, decoder: Stack, by_source: Packing, positions: Tensor, weights: list[Tensor] | None = None
    ) -> Attend:
        to_source = super().attention(decoder, by_source, positions, weights)
        to_draft = self.draft.attention(decoder, by_source, positions)
        return lambda layer, queries: to_source(layer, queries) + to_draft(layer, queries)

    def select(self, sources: Tensor) -> Memory:
        return TwoMemories(**vars(super().select(sources)), draft=self.draft.select(sources))

    def held(self, space: Workspace, least_length: int | None) -> Memory:
        return TwoMemories(**vars(super().held(space, least_length)), draft=self.draft.held(space, least_length))

    def float(self) -> Memory:
        return TwoMemories(**vars(super().float()), draft=self.draft.float())


class FirstPass(Decoder, WithPolicy):
    def __init__(
        self,
        first: Network,
        second: Network,
        attention: DraftAttention,
        batch: Batch,
        vocabulary: Vocabulary,
        policy: type[Policy],
    ) -> None:
        self._sources, self._second, self._attention = Sources.read(second, batch), second, attention
        super().__init__(first, self._sources.memory(first), batch, vocabulary)
        self.policy = policy

    def second_pass(self, drafts: Prefixes, states: Tensor) -> Decoder:
        """B * K sources, one for each draft [B, K, T], given the `states` [N, width] of its prefixes."""
        count, index, network = drafts.index.size(1), drafts.index.flatten(0, 1), self._second
        # A missing draft shows any one state, because attention to nothing is NaN.
        mask = Sequences(index, drafts.targets.lengths.flatten().clamp(min=1)).mask
        bias = bias_hiding(~mask[:, None, None], self.memory.bias.dtype)
        # The families' last states differ a hundredfold in size.
        read = Sources(F.rms_norm(states, states.shape[-1:]), Packing(drafts.positions, index), bias)
        draft = read.memory(replace(network, memory=self._attention.projections()))
        owners = torch.arange(len(index), device=index.device) // count
        memory = TwoMemories(**vars(self._sources.memory(network).select(owners)), draft=draft)
        return Decoder(network, memory, replace(self.batch, prompt=self.batch.prompt[owners]), self.vocabulary)


class TwoPasses(Policy):
    """Both passes share the strategy, the temperature and the length limit. Rules and constraints are for the text."""

    def __init__(self, encoded: Encoded) -> None:
        if not isinstance(encoded, FirstPass):
            raise InputError("a two-pass model cannot be the second of two phases")
        super().__init__(encoded)
        self._first = copy(encoded)
        self._first.batch = replace(self.batch, examples=[replace(e, constraints=()) for e in self.batch.examples])

    def search(self, loop: Loop, seed: int | None = None, starts: Tensor | None = None) -> Hypotheses:
        """Each sample has a draft of its own, and each of a beam's drafts gets a beam. Their two scores are added."""
        loop, seed = replace(loop, use_cache=True), loop.seed if seed is None else seed
        drafts = loop.run(Plan(_for_drafts(loop), self._first), seed)
        seed = None if seed is None else hash((seed, 2))  # the same draws again would not be a sample
        if loop.strategy.width == 1:
            texts = self._continued(drafts, slice(0, None), loop, seed)
        else:  # one beam for all would fill up with one text, which several drafts lead to
            columns = drafts.valid.any(0).nonzero()[:, 0].tolist()
            beams = [self._continued(drafts, slice(n, n + 1), loop, seed) for n in columns]
            texts = _best_texts(beams, self.vocabulary.pad)
        their_drafts = torch.arange(len(self.batch), device=texts.origins.device)[:, None], texts.origins
        lengths = drafts.lengths[their_drafts] * texts.valid
        both = _joined(Sequences(drafts.tokens[their_drafts], lengths), texts, self.vocabulary)
        log_probs = _after(drafts.log_probs[their_drafts], lengths, texts.log_probs, both.mask)
        return replace(texts, tokens=both.tokens, lengths=both.lengths, log_probs=log_probs)

    def score(
        self, outputs: Sequences, loop: Loop | None = None, entropy: bool = False, start: Self | None = None
    ) -> TokenScores:
        drafts, texts = Prefixes.of(self._drafts(outputs)), self.written(outputs)
        apart = Prefixes.of(_as_sources(texts))  # texts that start alike differ in their drafts

        def passes(policy: Self) -> list[Callable[..., Callable[[Chunk], Tensor]]]:
            states = policy._first.states(drafts)
            second = policy._first.second_pass(drafts, states)
            return [partial(policy._first.head, states), partial(_force, second, apart)]

        trained, starting = passes(self), [None, None] if start is None else passes(start)
        for_drafts = None if loop is None else _for_drafts(loop)
        first = score_pass(self._first, drafts, for_drafts, entropy, trained[0], starting[0])
        prefixes = Prefixes(texts, apart.positions, apart.index.view_as(texts.tokens))
        second = score_pass(self.encoded, prefixes, loop, entropy, trained[1], starting[1])
        parts = {name: part for name, part in vars(first).items() if part is not None and name != "mask"}
        lengths, mask = drafts.targets.lengths, outputs.mask
        return TokenScores(mask=mask, **{k: _after(part, lengths, vars(second)[k], mask) for k, part in parts.items()})

    def written(self, outputs: Sequences) -> Sequences:
        skipped = self._drafts(outputs).lengths
        lengths = outputs.lengths - skipped
        places = skipped[..., None] + torch.arange(max(1, int(lengths.max())), device=skipped.device)
        tokens = outputs.tokens.gather(-1, places.clamp(max=outputs.tokens.size(-1) - 1))
        return self._padded(tokens, lengths)

    def attention(self, outputs: Sequences) -> Tensor:
        second = self._second_pass(self._drafts(outputs))
        weights = Policy(second).attention(_as_sources(self.written(outputs)))  # [B * K, 1, T, S]
        return weights.view(*outputs.lengths.shape, *weights.shape[2:])

    def remarks(self, outputs: Hypotheses) -> dict[str, list[list[Any]]]:
        return {"transcript": self.vocabulary.detokenize(self._drafts(outputs))}

    def _continued(self, drafts: Hypotheses, columns: slice, loop: Loop, seed: int | None) -> Hypotheses:
        """The texts that follow some of each source's drafts."""
        drafts = drafts.columns(columns)
        with torch.no_grad():
            second = Competing(self._second_pass(drafts), self.batch, loop.strategy.width)
        texts = loop.run(Plan(loop, second), seed, torch.zeros_like(drafts.scores))
        scores = texts.scores + drafts.scores.gather(1, texts.origins)
        return replace(texts, scores=scores, origins=texts.origins + columns.start).only(scores > -torch.inf)

    def _second_pass(self, drafts: Sequences) -> Decoder:
        prefixes = Prefixes.of(drafts)
        return self._first.second_pass(prefixes, self._first.states(prefixes))

    def _drafts(self, outputs: Sequences) -> Sequences:
        lengths = (outputs.mask & (outputs.tokens >= self.vocabulary.size)).sum(-1)
        return self._padded(outputs.tokens[..., : max(1, int(lengths.max()))] - self.vocabulary.size, lengths)

    def _padded(self, tokens: Tensor, lengths: Tensor) -> Sequences:
        return Sequences(tokens.masked_fill(~Sequences(tokens, lengths).mask, self.vocabulary.pad), lengths)


def _joined(drafts: Sequences, texts: Sequences, vocabulary: Vocabulary) -> Sequences:
    lengths = drafts.lengths + texts.lengths
    mask = torch.arange(int(lengths.max()), device=lengths.device) < lengths[..., None]
    tokens = _after(drafts.tokens + vocabulary.size, drafts.lengths, texts.tokens, mask)
    return Sequences(tokens.masked_fill(~mask, vocabulary.pad), lengths)


def _best_texts(beams: list[Hypotheses], pad: int) -> Hypotheses:
    """As many different texts as one beam has, each after its best draft."""
    width, count = max(beam.tokens.size(-1) for beam in beams), beams[0].scores.size(1)
    for beam in beams:
        room = 0, width - beam.tokens.size(-1)
        beam.tokens, beam.log_probs = F.pad(beam.tokens, room, value=pad), F.pad(beam.log_probs, room)
    every = best_first(side_by_side(beams), count * len(beams))
    return best_first(every.only(~every.repeats), count)


def _after(first: Tensor, lengths: Tensor, second: Tensor, mask: Tensor) -> Tensor:
    """[..., T] as `mask`, and 0 outside it: the `lengths` [...] first of each row of `first`, and then `second`'s."""
    columns, lengths = torch.arange(mask.size(-1), device=mask.device), lengths[..., None]
    places = torch.where(columns < lengths, columns, columns - lengths + first.size(-1))
    return torch.cat([first, second], -1).gather(-1, places * mask).masked_fill(~mask, 0)


def _as_sources(texts: Sequences) -> Sequences:
    """[B * K, 1, T] from [B, K, T]."""
    return Sequences(texts.tokens.flatten(0, 1)[:, None], texts.lengths.flatten()[:, None])


def _for_drafts(loop: Loop) -> Loop:
    return replace(loop, rules=(), eos=None)


def _force(
    second: Decoder, apart: Prefixes, prefixes: Prefixes, temperatures: Tensor | None
) -> Callable[[Chunk], Tensor]:
    """`apart` are the same prefixes, with a source for each draft."""
    return second.head(second.states(apart), prefixes, temperatures)
