"""The guards' advice on words, as a rule of the search."""

from dataclasses import dataclass

import torch
from torch import Tensor

from seqrl.core.translator import Context, Encoded
from seqrl.search import Rule
from seqrl.search.rules.base import lower

DETERRENT = 100.0  # taken from a log-probability. A ban could leave no token beside the user's own rules.
COURSE = "seqrl course"  # the key in an example's `extra` under which the rule finds its course


@dataclass(frozen=True)
class Course:
    """What to steer one source's outputs by."""

    avoid: tuple[str, ...]  # phrases
    wanted: tuple[tuple[int, ...], ...]  # sets of tokens, of each of which an output should have one


class Steering(Rule):
    """Deters outputs from the last token of each phrase to avoid, and adds `pull` for the first token of a wanted set.

    A pull leaves it to the model where the word goes. A lexical constraint would put it anywhere, at twice the cost.
    """

    def __init__(self, pull: float) -> None:
        self._pull = pull

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:
        courses: list[Course] = [example.extra[COURSE] for example in encoded.batch.examples]
        vocabulary, banned = encoded.vocabulary, set()
        for b, text in ((b, text) for b, course in enumerate(courses) for text in course.avoid):
            # Its tokens differ at a text's start, after a space, and after a letter, where a full stop stands.
            first, spaced, letter, joined = vocabulary.tokenize([text, f" {text}", "a", f"a{text}"])
            attached = joined[len(letter) :] if joined[: len(letter)] == letter and not text[0].isalnum() else []
            banned |= {(b, *row) for row in (first, spaced, attached) if row}
        width = max(map(len, banned), default=2) - 1
        self._owners = limits.new_tensor([b for b, *_ in banned])  # [M]
        self._phrases = limits.new_tensor([[-1] * (width - len(row)) + row for _, *row in banned]).view(-1, width)
        self._wanted = [  # each set [n], and the sources [B] that want it
            (limits.new_tensor(tokens), limits.new_tensor([tokens in course.wanted for course in courses]).bool())
            for tokens in dict.fromkeys(tokens for course in courses for tokens in course.wanted)
        ]

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        if len(self._owners):
            before, last = self._phrases[:, :-1], self._phrases[:, -1]
            follows = ((context.outputs.last(before.size(1))[:, None] == before) | (before < 0)).all(-1)  # [N, M]
            lower(scores, last.expand_as(follows), follows & (context.source[:, None] == self._owners), DETERRENT)
        for tokens, sources in self._wanted:
            has_one = (torch.isin(context.outputs.tokens, tokens) & context.outputs.mask).any(-1)
            scores[:, tokens] += self._pull * (sources[context.source] & ~has_one)[:, None]
        return scores
