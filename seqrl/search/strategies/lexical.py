"""Beam search whose outputs contain given phrases, by dynamic beam allocation (Post and Vilar 2018, Hu et al. 2019)."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.core.vocabulary import Vocabulary
from seqrl.data.terms import splits_a_word
from seqrl.records import Example, Sequences
from seqrl.search.beams import Beams, Choice
from seqrl.search.rules.base import ban
from seqrl.search.strategies.base import Strategy, top
from seqrl.search.strategies.beam import Beam, best_candidates, best_children
from seqrl.search.strategies.forms import Form, Reading, Tokens, writable_forms

_PART_OF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"

OFFERS = 2  # of each kind of token that leads into a phrase, so that a step's work does not grow with their number


@dataclass
class Progress:
    """How far an output has come with the phrases that it must contain."""

    due: list[int] = field(default_factory=list)  # the constraints that may be met next; none once all are
    continuations: list[int] = field(default_factory=list)  # the tokens that go on with a phrase that is under way
    bank: int = 0  # how many constraints are met, and one more if a phrase is under way
    tokens_met: int = 0  # those of the constraints that are met, and of the phrase that is furthest under way


class Phrases:
    """The constraints of one example. Progress is read off the output, so nothing has to travel with the rows.

    Its text decides whether a phrase is met. The phrase's own tokens only show the search one way to write it.
    """

    def __init__(self, example: Example, vocabulary: Vocabulary, ordered: bool) -> None:
        self._vocabulary, self._ordered = vocabulary, ordered
        self._constraints = writable_forms(example, vocabulary)
        self._readings = {form.reading for forms in self._constraints for form in forms}
        self._weights = [max(len(way) for form in forms for way in form.spellings) for forms in self._constraints]
        self._longest = max(self._weights, default=0)
        self._by_start: dict[Tokens, list[tuple[int, Tokens]]] = {}
        for place, forms in enumerate(self._constraints):
            for spelling in (way for form in forms for way in form.spellings):
                for length in range(1, len(spelling)):
                    self._by_start.setdefault(spelling[:length], []).append((place, spelling))
        self._spaced = {form.spaced for forms in self._constraints for form in forms}
        self._latest: dict[Tokens, Progress] = {}  # a search asks three times about each row that it keeps

    def progress(self, output: Tokens) -> Progress:
        if not self._constraints:
            return Progress()
        if output not in self._latest:
            if len(output) != len(next(iter(self._latest), output)):
                self._latest.clear()
            self._latest[output] = self._progress(output)
        return self._latest[output]

    def _progress(self, output: Tokens) -> Progress:
        met = self._met(output)
        due = [place for place, is_met in enumerate(met) if not is_met][: 1 if self._ordered else None]
        under_way = list(self._under_way(output, set(due)))
        tokens_met = sum(weight for weight, is_met in zip(self._weights, met, strict=True) if is_met)
        tokens_met += max((length for length, _ in under_way), default=0)
        continuations = [spelling[length] for length, spelling in under_way]
        return Progress(due, continuations, sum(met) + bool(under_way), tokens_met)

    def first_tokens(self, progress: Progress) -> tuple[list[int], list[int]]:
        """Those that begin a phrase that is due: with a space, and without one."""
        forms = [form for place in progress.due for form in self._constraints[place]]
        return [form.spaced[0] for form in forms if form.spaced], [form.joined[0] for form in forms if form.joined]

    def _met(self, output: Tokens) -> list[bool]:
        [text] = self._vocabulary.texts([[token for token in output if token != self._vocabulary.eos]])
        if text.endswith(_PART_OF_A_CHARACTER):
            text = text.rstrip(_PART_OF_A_CHARACTER) + "x"  # it may turn out to be a letter of the last word
        texts, start, met = {reading: reading(text) for reading in self._readings}, 0, []
        for forms in self._constraints:
            ends = _ends(forms, texts, start)
            met.append(bool(ends))
            if self._ordered:
                if not ends:
                    break
                start = min(ends)
        return met + [False] * (len(self._constraints) - len(met))

    def _under_way(self, output: Tokens, due: set[int]) -> Iterator[tuple[int, Tokens]]:
        """The spellings that the output ends inside, with the number of their tokens that it has."""
        for length in range(1, min(self._longest, len(output) + 1)):
            for place, spelling in self._by_start.get(output[-length:], ()):
                # Otherwise it may have begun inside a word, or inside the phrase before it.
                is_clear = spelling in self._spaced and not self._ordered
                if place in due and (is_clear or self._met(output + spelling[length:])[place]):
                    yield length, spelling


def _ends(forms: list[Form], texts: dict[Reading, str], start: int) -> list[int]:
    return [end for form in forms if form.key in (text := texts[form.reading]) and (end := form.end_in(text, start))]


@lru_cache(maxsize=4)
def _joins_a_word(vocabulary: Vocabulary) -> Tensor:
    """[V] whether a word may still go on after this token has followed it."""
    texts = vocabulary.texts_of_tokens()
    joins = [text[:1] in ("", _PART_OF_A_CHARACTER) or splits_a_word(f"a{text}", 1) for text in texts]
    joins[vocabulary.eos] = False
    return torch.tensor(joins)


class LexicalBeam(Beam):
    """Obeys `Example.constraints`. For an example without any, it is plain beam search.

    Args:
        beam_size: The beam's width.
        ordered: Whether the phrases must come in the order given.
    """

    takes_constraints = True

    def __init__(self, beam_size: int, ordered: bool = False) -> None:
        super().__init__(beam_size)
        self.ordered = ordered

    def prepare(self, encoded: Encoded) -> None:
        examples, vocabulary = encoded.batch.examples, encoded.vocabulary
        self._encoded, self._phrases = encoded, []
        if any(example.constraints for example in examples):
            self._phrases = [Phrases(example, vocabulary, self.ordered) for example in examples]
            # Adding this is several times as fast as masking with it.
            penalties = torch.where(_joins_a_word(vocabulary), -torch.inf, 0)
            self._against_joining = penalties.to(encoded.batch.prompt.device)

    def for_drafts(self) -> Strategy | None:
        return Beam(self.width) if self._phrases else None

    def restrict(self, scores: Tensor, context: Context) -> Tensor:
        if self._phrases:
            ban(scores[:, context.vocabulary.eos], ~self.accepts_cut(context))
        return scores

    def accepts_cut(self, context: Context) -> Tensor:
        if not self._phrases:
            return super().accepts_cut(context)
        return context.alive.new_tensor([not progress.due for progress in self._progress(context)])

    def choose(self, scores: Tensor, beams: Beams) -> Choice:
        if not self._phrases:
            return super().choose(scores, beams)
        parents, tokens = self._pool(scores, beams)  # [G, C]
        groups = torch.arange(len(scores), device=scores.device)[:, None]
        same = (parents[..., None] == parents[:, None]) & (tokens[..., None] == tokens[:, None])  # [G, C, C]
        pool = Choice(parents, tokens, scores[groups, parents, tokens].masked_fill(same.tril(-1).any(-1), -torch.inf))
        candidates = beams.extend(pool)
        progress = self._progress(candidates.context(self._encoded))
        banks = tokens.new_tensor([row.bank for row in progress]).view_as(tokens)
        tokens_met = tokens.new_tensor([row.tokens_met for row in progress]).view_as(tokens)
        order = _allocate(candidates.totals, banks, tokens_met)[:, : 2 * self.width]
        return Choice(parents.gather(1, order), tokens.gather(1, order), pool.scores.gather(1, order))

    def _progress(self, context: Context) -> list[Progress]:
        """That of each row. One that has ended has nothing to meet."""
        outputs = context.outputs
        rows = zip(*(x.tolist() for x in (context.source, context.alive, outputs.tokens, outputs.lengths)), strict=True)
        return [self._phrases[n].progress(tuple(row[:end])) if alive else Progress() for n, alive, row, end in rows]

    def _pool(self, scores: Tensor, beams: Beams) -> tuple[Tensor, Tensor]:
        """Parents and tokens [G, C]: the best 2W, and each row's own offers."""
        best, tokens = best_children(scores)
        overall = best_candidates(best, tokens, beams.totals)
        # A row that has just written a glossary's term would lose it to a longer word.
        _, closing = top(scores + self._against_joining, 1)
        offers = torch.cat([tokens[..., :1], closing, self._advancing(scores, beams, tokens[..., :1])], dim=-1)
        owners = torch.arange(self.width, device=offers.device)[:, None].expand_as(offers)
        return torch.cat([overall.parents, owners.flatten(1)], 1), torch.cat([overall.tokens, offers.flatten(1)], 1)

    def _advancing(self, scores: Tensor, beams: Beams, otherwise: Tensor) -> Tensor:
        """[G, W, 3 * OFFERS] the best tokens that go on with a phrase, begin one with a space, or begin one without.

        `otherwise` [G, W, 1] fills the gaps.
        """
        context = beams.context(self._encoded)
        kinds = [
            [*sorted(set(kind)), *[-1] * OFFERS]
            for source, progress in zip(context.source.tolist(), self._progress(context), strict=True)
            for kind in (progress.continuations, *self._phrases[source].first_tokens(progress))
        ]
        tokens = Sequences.pad(kinds, -1).tokens.to(scores.device).view(*beams.totals.shape, 3, -1)
        offered = scores.gather(-1, tokens.clamp(min=0).flatten(2)).view_as(tokens).masked_fill(tokens < 0, -torch.inf)
        best = tokens.gather(-1, offered.argsort(dim=-1, descending=True, stable=True)[..., :OFFERS]).flatten(2)
        return torch.where(best < 0, otherwise, best)


def _allocate(totals: Tensor, banks: Tensor, tokens_met: Tensor) -> Tensor:
    """An order of candidates [G, C].

    The one that has come furthest is first, so that the search arrives, and the likeliest is next. The others go by how
    many likelier ones are in their bank or a higher one, and then by bank.
    """
    by_total = totals.argsort(dim=1, descending=True, stable=True)
    has_ended, banks = totals.gather(1, by_total) == -torch.inf, banks.gather(1, by_total)
    ranks = (banks[..., None] <= banks[:, None]).tril(-1).sum(-1).masked_fill(has_ended, totals.size(1))
    ranks[:, 0] = -1
    ranks.scatter_(1, tokens_met.gather(1, by_total).masked_fill(has_ended, -1).argmax(1, keepdim=True), -2)
    return by_total.gather(1, (ranks * (banks.amax() + 1) - banks).argsort(dim=1, stable=True))
