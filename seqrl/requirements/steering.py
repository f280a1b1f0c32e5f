"""The guards' advice on words, as a course for one source and as a rule of the search that keeps to it."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.core.translator import Translator
from seqrl.core.vocabulary import Vocabulary
from seqrl.records import Example, Sequences
from seqrl.rewards import Advice
from seqrl.search import Rule
from seqrl.search.rules.base import lower
from seqrl.search.strategies.forms import unwritable_forms

DETERRENT = 100.0  # taken from a log-probability. A ban could leave no token beside the user's own rules.
FAITH = 0.8  # the share of the probability that goes to the next token of a text to follow
LOOKBACK = 4  # the last tokens that tell where in that text an output is
START, GAP, END = -1, -2, -3  # in its tokens: before them, in place of a phrase to avoid, and after them
MOST_WORDS = 50  # of the vocabulary may meet `include_word` or `avoid_word`. More say too little to steer by.
COURSE = "seqrl course"  # the key in an example's `extra` under which the rule finds its course


@dataclass(frozen=True)
class Course:
    avoid: Sequence[str]  # phrases
    wanted: Sequence[tuple[int, ...]]  # sets of tokens, of each of which an output should have one
    followed: list[int]  # the tokens of a text to follow wherever the rest allows, if any
    longest: int  # in tokens. A search that has been led astray would ramble on to its length limit.


def steered(
    translator: Translator, example: Example, first: str, advice: Sequence[Advice], avoid: Sequence[str], follows: bool
) -> Example:
    """The example with its course, and with constraints for the phrases to include."""
    vocabulary, seen = translator.vocabulary_for(example), translator.as_seen(replace(example, references=[first]))
    avoid = [*avoid, *(word for part in advice for word in _words(vocabulary, part.avoid_word).values())]
    avoid = list(dict.fromkeys(filter(None, map(str.strip, avoid))))
    wanted = [tuple(words) for part in advice if (words := _words(vocabulary, part.include_word))]
    asked = [forms for part in advice for forms in (*part.include, _spares(vocabulary, part))]
    # A term that `protect` hides from the model is put back anyway, and would come twice.
    asked = [forms for forms in asked if not any(form in example.source and form not in seen.source for form in forms)]
    phrases = list(dict.fromkeys(filter(None, (_forms(example, vocabulary, first, forms) for forms in asked))))
    tokens, *others = vocabulary.tokenize([*seen.references, *(forms[0] for forms in phrases)])
    longest = 2 * sum(map(len, [tokens, *others])) + 10 if vocabulary.only_text else 2**62
    course = Course(avoid, wanted, _with_gaps(tokens, avoid, vocabulary) if follows else [], longest)
    extra, constraints = {**example.extra, COURSE: course}, [*example.constraints, *phrases]
    return replace(example, constraints=constraints, extra=extra, temperature=None, topk=None)


def plain_edits(vocabulary: Vocabulary, text: str, advice: Sequence[Advice], swaps: bool = False) -> list[str]:
    """The text without a final mark, or with a required word in place of the forbidden one, as far as that is advised.

    A search would run on past a banned mark, and puts a word that the model does not know anywhere. With `swaps`, a
    word that it knows is put in like that too, unless there is a choice of words, as of pronouns.
    """
    edits = [text]
    for part in advice:
        words = part.spare_words or list(_words(vocabulary, part.include_word).values())  # a sign is not spelled out
        is_one_word = all(form.startswith(min(words)) for form in words)
        if part.avoid and (spares := words if swaps and is_one_word else _spares(vocabulary, part)):
            edits = [part.replaced(edits[0], spare) for spare in spares]
        edits = [edit.removesuffix(part.avoid_ending).rstrip() for edit in edits]
    return [edit for edit in edits if edit != text]


class Steering(Rule):
    """Deters outputs from the last token of each phrase to avoid, and adds `pull` for the first token of a wanted set.

    A pull leaves it to the model where the word goes. A lexical constraint would put it anywhere, at twice the cost.
    """

    def __init__(self, pull: float) -> None:
        self._pull = pull

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:
        courses: list[Course] = [example.extra[COURSE] for example in encoded.batch.examples]
        limits.clamp_(max=limits.new_tensor([course.longest for course in courses]))
        avoided = ((b, text) for b, course in enumerate(courses) for text in course.avoid)
        banned = {(b, *row) for b, text in avoided for row in _spellings(text, encoded.vocabulary)}
        width = max(map(len, banned), default=2) - 1
        self._owners = limits.new_tensor([b for b, *_ in banned])  # [M]
        self._phrases = limits.new_tensor([[-1] * (width - len(row)) + row for _, *row in banned]).view(-1, width)
        rows = [[START] * LOOKBACK + course.followed for course in courses]
        self._followed = Sequences.pad(rows, END).tokens.to(limits.device)  # [B, LOOKBACK + L]
        self._wanted = [  # each set [n], and the sources [B] that want it
            (limits.new_tensor(tokens), limits.new_tensor([tokens in course.wanted for course in courses]).bool())
            for tokens in dict.fromkeys(tokens for course in courses for tokens in course.wanted)
        ]

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        if self._followed.size(1) > LOOKBACK:
            self._follow(scores, context)
        if len(self._owners):
            before, last = self._phrases[:, :-1], self._phrases[:, -1]
            follows = ((context.outputs.last(before.size(1))[:, None] == before) | (before < 0)).all(-1)  # [N, M]
            lower(scores, last.expand_as(follows), follows & (context.source[:, None] == self._owners), DETERRENT)
        for tokens, sources in self._wanted:
            has_one = (torch.isin(context.outputs.tokens, tokens) & context.outputs.mask).any(-1)
            scores[:, tokens] += self._pull * (sources[context.source] & ~has_one)[:, None]
        return scores

    def _follow(self, scores: Tensor, context: Context) -> None:
        """Mixes in the tokens that come after the longest match of an output's end in the text to follow."""
        followed = self._followed[context.source]
        windows, coming = followed[:, :-1].unfold(1, LOOKBACK, 1), followed[:, LOOKBACK:]  # [N, L, LOOKBACK], [N, L]
        runs = (windows == context.outputs.last(LOOKBACK)[:, None]).flip(-1).cumprod(-1).sum(-1) * (coming != END)
        is_next = (runs > 0) & (runs == runs.amax(-1, keepdim=True))
        shares = (is_next & (coming >= 0)) / is_next.sum(-1, keepdim=True).clamp(min=1)
        tokens = coming.clamp(min=0)
        shares = torch.zeros_like(scores).scatter_add_(1, tokens, shares.to(scores)).gather(1, tokens)
        plain = scores.add_(math.log(1 - FAITH)).gather(1, tokens)
        scores.scatter_(1, tokens, torch.where(plain.isneginf(), plain, plain.logaddexp((FAITH * shares).log())))


def _with_gaps(tokens: list[int], avoid: Sequence[str], vocabulary: Vocabulary) -> list[int]:
    """Without each phrase to avoid, and the token before it: an article may have to change with its noun."""
    tokens, gaps = [*tokens, vocabulary.eos], set()
    for row in (row for text in avoid for row in _spellings(text, vocabulary)):
        for start in range(len(tokens)):
            if tokens[start : start + len(row)] == row:
                gaps |= set(range(start - 1, start + len(row)))
    return [GAP if place in gaps else token for place, token in enumerate(tokens)]


def _spares(vocabulary: Vocabulary, advice: Advice) -> Sequence[str]:
    return () if _words(vocabulary, advice.include_word) else advice.spare_words


def _forms(example: Example, vocabulary: Vocabulary, first: str, forms: Sequence[str]) -> tuple[str, ...]:
    """Those that the model can write, also with the sentence's capital."""
    forms = [form for form in forms if form.strip()]
    forms += [form[0].upper() + form[1:] for form in forms if form.islower() and first[:1].isupper()]
    unwritable = unwritable_forms(replace(example, constraints=[forms] if forms else []), vocabulary)
    return tuple(form for form in forms if form not in unwritable)


def _spellings(text: str, vocabulary: Vocabulary) -> list[list[int]]:
    """Its tokens at a text's start, after a space, and joined on: a word as in l'homme, or a mark after a letter."""
    joints = "'-" if text[0].isalnum() else [""]
    first, spaced, letter, *joined = vocabulary.tokenize([text, f" {text}", "a", *(f"a{j}{text}" for j in joints)])
    attached = [row[len(letter) :] for row in joined if row[: len(letter)] == letter]
    return [row for row in (first, spaced, *attached) if row]


@lru_cache(maxsize=256)
def _words(vocabulary: Vocabulary, matches: Callable[[str], bool] | None) -> dict[int, str]:
    """The tokens that begin a word, and that match."""
    texts = enumerate(_texts_of_tokens(vocabulary) if matches else ())
    words = {token: text[1:] for token, text in texts if matches and re.match(r" \S", text) and matches(text[1:])}
    return words if len(words) <= MOST_WORDS else {}


_texts_of_tokens = lru_cache(maxsize=4)(Vocabulary.texts_of_tokens)
