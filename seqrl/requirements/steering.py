"""The guards' advice on words, as a rule of the search."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.core.vocabulary import Vocabulary
from seqrl.records import Sequences
from seqrl.search import Rule
from seqrl.search.rules.base import lower

DETERRENT = 100.0  # taken from a log-probability. A ban could leave no token beside the user's own rules.
# The share of the probability that goes to the next token of a text to follow.
FAITH = 0.8
START, GAP, END = -1, -2, -3  # in that text's tokens: before them, in place of a phrase to avoid, and after them
LOOKBACK = 4  # the last tokens that tell where in that text an output is
COURSE = "seqrl course"  # the key in an example's `extra` under which the rule finds its course


@dataclass(frozen=True)
class Course:
    """What to steer one source's outputs by."""

    avoid: tuple[str, ...]  # phrases
    wanted: tuple[tuple[int, ...], ...]  # sets of tokens, of each of which an output should have one
    endings: Mapping[str, int]  # marks that an output should end before, once it has had so many of them
    model: tuple[int, ...] = ()  # the tokens of a text to follow wherever the rest allows


class Steering(Rule):
    """Deters outputs from the last token of each phrase to avoid, and adds `pull` for the first token of a wanted set.

    A pull leaves it to the model where the word goes. A lexical constraint would put it anywhere, at twice the cost.
    The EOS takes over the probability of a final mark. If that were only banned, an output would run on.
    """

    def __init__(self, pull: float) -> None:
        self._pull = pull

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:
        courses: list[Course] = [example.extra[COURSE] for example in encoded.batch.examples]
        vocabulary, banned = encoded.vocabulary, set()
        for b, text in ((b, text) for b, course in enumerate(courses) for text in course.avoid):
            banned |= {(b, *row) for row in _spellings(text, vocabulary)}
        width = max(map(len, banned), default=2) - 1
        self._owners = limits.new_tensor([b for b, *_ in banned])  # [M]
        self._phrases = limits.new_tensor([[-1] * (width - len(row)) + row for _, *row in banned]).view(-1, width)
        ends = {
            (b, row[-1], count)
            for b, course in enumerate(courses)
            for mark, count in course.endings.items()
            for row in _spellings(mark, vocabulary)
        }
        self._ends = limits.new_tensor(sorted(ends)).view(-1, 3).T  # [3, E] a source, a token, and how many may come
        rows = [[START] * LOOKBACK + _with_gaps(course, vocabulary) for course in courses]
        self._models = Sequences.pad(rows, END).tokens.to(limits.device)  # [B, LOOKBACK + L]
        self._wanted = [  # each set [n], and the sources [B] that want it
            (limits.new_tensor(tokens), limits.new_tensor([tokens in course.wanted for course in courses]).bool())
            for tokens in dict.fromkeys(tokens for course in courses for tokens in course.wanted)
        ]

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        if self._models.size(1) > LOOKBACK:
            self._follow(scores, context)
        if len(self._owners):
            before, last = self._phrases[:, :-1], self._phrases[:, -1]
            follows = ((context.outputs.last(before.size(1))[:, None] == before) | (before < 0)).all(-1)  # [N, M]
            lower(scores, last.expand_as(follows), follows & (context.source[:, None] == self._owners), DETERRENT)
        for tokens, sources in self._wanted:
            has_one = (torch.isin(context.outputs.tokens, tokens) & context.outputs.mask).any(-1)
            scores[:, tokens] += self._pull * (sources[context.source] & ~has_one)[:, None]
        if self._ends.numel():
            self._end_early(scores, context)
        return scores

    def _follow(self, scores: Tensor, context: Context) -> None:
        """Mixes in the tokens that come after the longest match of an output's end in its model."""
        models = self._models[context.source]
        windows, coming = models[:, :-1].unfold(1, LOOKBACK, 1), models[:, LOOKBACK:]  # [N, L, LOOKBACK] and [N, L]
        runs = (windows == context.outputs.last(LOOKBACK)[:, None]).flip(-1).cumprod(-1).sum(-1) * (coming != END)
        is_next = (runs > 0) & (runs == runs.amax(-1, keepdim=True))
        shares = (is_next & (coming >= 0)) / is_next.sum(-1, keepdim=True).clamp(min=1)
        tokens = coming.clamp(min=0)
        shares = torch.zeros_like(scores).scatter_add_(1, tokens, shares.to(scores)).gather(1, tokens)
        own = scores.add_(math.log(1 - FAITH)).gather(1, tokens)
        scores.scatter_(1, tokens, torch.where(own.isneginf(), own, own.logaddexp((FAITH * shares).log())))

    def _end_early(self, scores: Tensor, context: Context) -> None:
        (owners, marks, allowed), outputs, eos = self._ends, context.outputs, context.vocabulary.eos
        had = ((outputs.tokens[..., None] == marks) & outputs.mask[..., None]).sum(1)  # [N, E]
        is_due = (context.source[:, None] == owners) & (had >= allowed)
        spilled = scores[:, marks].masked_fill(~is_due, -torch.inf).logsumexp(-1)
        scores[:, eos] = torch.where(scores[:, eos].isneginf(), scores[:, eos], spilled.logaddexp(scores[:, eos]))
        lower(scores, marks.expand_as(is_due), is_due, DETERRENT)


def _with_gaps(course: Course, vocabulary: Vocabulary) -> list[int]:
    """Without each phrase to avoid, and the token before it: an article may have to change with its noun."""
    if not course.model:
        return []
    tokens, gaps = [*course.model, vocabulary.eos], set()
    for row in (row for text in course.avoid for row in _spellings(text, vocabulary)):
        for start in range(len(tokens)):
            if tokens[start : start + len(row)] == row:
                gaps |= set(range(start - 1, start + len(row)))
    return [GAP if place in gaps else token for place, token in enumerate(tokens)]


def _spellings(text: str, vocabulary: Vocabulary) -> list[list[int]]:
    """Its tokens at a text's start, after a space, and joined on: a word as in l'homme, or a mark after a letter."""
    joint = "'" * text[0].isalnum()
    first, spaced, letter, joined = vocabulary.tokenize([text, f" {text}", "a", f"a{joint}{text}"])
    attached = joined[len(letter) :] if joined[: len(letter)] == letter else []
    return [row for row in (first, spaced, attached) if row]
