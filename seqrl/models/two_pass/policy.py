"""Searching and scoring in two passes. An output holds the draft, with ids beyond the vocabulary, and then the text."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from seqrl.core.encoded import Encoded
from seqrl.core.prefix_tree import Chunk, Prefixes
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import InputError
from seqrl.models.tuned.encoded import Decoder
from seqrl.models.two_pass.decoders import FirstPass
from seqrl.records import Hypotheses, Sequences, TokenScores
from seqrl.search.finished import best_first
from seqrl.search.inference.two_phase import Competing
from seqrl.search.loop import Loop
from seqrl.search.plan import Plan
from seqrl.search.policy import Policy, score_pass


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
            found = self._continued(drafts, slice(0, None), loop, seed)
        else:  # one beam for all would fill up with one text, which several drafts lead to
            columns = drafts.valid.any(0).nonzero()[:, 0].tolist()
            beams = [self._continued(drafts, slice(n, n + 1), loop, seed) for n in columns]
            found = _best_texts(beams, self.vocabulary.pad)
        own = torch.arange(len(self.batch), device=found.origins.device)[:, None], found.origins
        lengths = drafts.lengths[own] * found.valid
        both = joined(Sequences(drafts.tokens[own], lengths), found, self.vocabulary)
        log_probs = _after(drafts.log_probs[own], lengths, found.log_probs, both.mask)
        return replace(found, tokens=both.tokens, lengths=both.lengths, log_probs=log_probs)

    def score(
        self, outputs: Sequences, loop: Loop | None = None, entropy: bool = False, start: Self | None = None
    ) -> TokenScores:
        drafts, texts = Prefixes.of(self._drafts(outputs)), self.written(outputs)
        apart = Prefixes.of(_as_sources(texts))  # texts that start alike differ in their drafts

        def passes(policy: Self) -> list[Callable[..., Callable[[Chunk], Tensor]]]:
            states = policy._first.states(drafts)
            second = policy._first.second_pass(drafts, states)
            return [partial(policy._first.head, states), partial(_force, second, apart)]

        own, starting = passes(self), [None, None] if start is None else passes(start)
        for_drafts = None if loop is None else _for_drafts(loop)
        first = score_pass(self._first, drafts, for_drafts, entropy, own[0], starting[0])
        prefixes = Prefixes(texts, apart.positions, apart.index.view_as(texts.tokens))
        second = score_pass(self.encoded, prefixes, loop, entropy, own[1], starting[1])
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
        found = loop.run(Plan(loop, second), seed, torch.zeros_like(drafts.scores))
        scores = found.scores + drafts.scores.gather(1, found.origins)
        return replace(found, scores=scores, origins=found.origins + columns.start).only(scores > -torch.inf)

    def _second_pass(self, drafts: Sequences) -> Decoder:
        prefixes = Prefixes.of(drafts)
        return self._first.second_pass(prefixes, self._first.states(prefixes))

    def _drafts(self, outputs: Sequences) -> Sequences:
        lengths = (outputs.mask & (outputs.tokens >= self.vocabulary.size)).sum(-1)
        return self._padded(outputs.tokens[..., : max(1, int(lengths.max()))] - self.vocabulary.size, lengths)

    def _padded(self, tokens: Tensor, lengths: Tensor) -> Sequences:
        return Sequences(tokens.masked_fill(~Sequences(tokens, lengths).mask, self.vocabulary.pad), lengths)


def joined(drafts: Sequences, texts: Sequences, vocabulary: Vocabulary) -> Sequences:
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
    every = Hypotheses(**{name: torch.cat([vars(beam)[name] for beam in beams], 1) for name in vars(beams[0])})
    every = best_first(every, count * len(beams))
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
