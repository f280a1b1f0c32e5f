"""A translator's output tokens, and their text."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from seqrl.errors import InputError
from seqrl.records import Sequences

_ADD_TOKENS = (
    "The tokenizer lacks {}. Spell the text without them, or train on text that has them, "
    "with seqrl fit --model.translator.add_tokens."
)
_LIFT_THE_BAN = (
    "The model is barred from writing {}. Leave them out, or take their ids out of suppress_tokens "
    "in its generation_config.json."
)
_RESPELL = "The tokenizer turns them into {}. Spell them as it does."


@dataclass(frozen=True)
class Obstacle:
    """Why a model cannot write a text."""

    advice: str  # with a gap for the causes
    causes: tuple[str, ...]


def describe_obstacles(obstacles: Mapping[str, Obstacle]) -> str:
    """Every text, and each cause and remedy once."""
    causes: dict[str, list[str]] = {}
    for obstacle in obstacles.values():
        causes.setdefault(obstacle.advice, []).extend(obstacle.causes)
    remedies = (advice.format(", ".join(map(repr, dict.fromkeys(texts)))) for advice, texts in causes.items())
    return f"the model cannot write {', '.join(map(repr, obstacles))}. {' '.join(remedies)}"


@dataclass(frozen=True)
class Vocabulary:
    """What search and scoring must know about a translator's output."""

    size: int
    pad: int
    eos: int
    tokenize: Callable[[list[str]], list[list[int]]]  # target text, without special tokens
    spell: Callable[[list[int]], list[str]]  # each token's own string
    unk: int | None = None
    max_length: int | None = None  # the most tokens that the decoder has positions for, after the prompt
    write: Callable[[list[list[int]]], list[str]] | None = None  # the inverse of `tokenize`, if it can change a text
    banned: tuple[int, ...] = ()  # tokens that the model must never write, besides the padding
    banned_first: tuple[int, ...] = ()  # and those that it must not begin with
    tags: tuple[str, ...] = ()  # the values of a target factor, of which an output has one with each token
    only_text: bool = True  # false if an output holds more, such as tags. Its `Policy` then reads its ids
    other_ends: tuple[int, ...] = ()  # a chat model's further stop tokens, for which a search writes the EOS
    has_gap: Callable[[list[int]], bool] | None = None  # whether the text of these tokens lacks a character

    def detokenize(self, outputs: Sequences) -> list[list[str]]:
        """The text of outputs [B, K, T]."""
        tokens = (outputs.tokens % self.size).flatten(0, 1).tolist()  # a larger id holds more than its token
        texts = self.texts([ids[:n] for ids, n in zip(tokens, outputs.lengths.flatten().tolist(), strict=True)])
        count = outputs.lengths.size(1)
        return [[text.strip() for text in texts[start : start + count]] for start in range(0, len(texts), count)]

    def texts_of_tokens(self) -> list[str]:
        """What each token adds in the middle of a text, where a tokenizer trims no space."""
        anchor = self.tokenize(["a"])[0][-1]
        between_anchors = [[anchor, token, anchor] for token in range(self.size)]
        once, twice, *texts = self.texts([[anchor], [anchor, anchor], *between_anchors])
        before, after = len(once), len(twice) - len(once)
        return [text[before : len(text) - after] for text in texts]

    def check(self, option: str, tokens: Sequence[int]) -> None:
        for token in tokens:
            if not 0 <= token < self.size:
                raise InputError(f"{option}: the model's tokens are 0 to {self.size - 1}, not {token}")

    def exact_tokens(self, texts: list[str], what: str) -> list[list[int]]:
        """The tokens of texts that an output must hold. Those that the model cannot write are refused."""
        rows = self.tokenize(texts)
        pairs = zip(texts, rows, strict=True)
        if obstacles := {text: obstacle for text, tokens in pairs if (obstacle := self.obstacle(text, tokens))}:
            raise InputError(f"{what}: {describe_obstacles(obstacles)}")
        return rows

    def obstacle(self, text: str, tokens: Sequence[int], reading: Callable[[str], str] = str) -> Obstacle | None:
        """What keeps the model from writing a text as these tokens. `reading` gives what must be the same of it."""
        if not (unwritten := {self.unk, self.eos, self.pad}).isdisjoint(tokens):
            return Obstacle(_ADD_TOKENS, self._characters_with(unwritten, text))
        if self.is_barred(tokens):
            return Obstacle(_LIFT_THE_BAN, self._characters_with(set(self.banned), text))
        written = self.write([list(tokens)])[0] if self.write else text * bool(tokens)
        return None if _letters(reading(written)) == _letters(reading(text)) else Obstacle(_RESPELL, (written.strip(),))

    def is_barred(self, tokens: Sequence[int]) -> bool:
        return not set(tokens).isdisjoint(self.banned)

    def texts(self, rows: list[list[int]]) -> list[str]:
        """The text of each row of tokens, with any spaces at its ends."""
        if self.write is not None:
            return self.write(rows)
        return ["".join(self.spell([token for token in row if token not in (self.pad, self.eos)])) for row in rows]

    def _characters_with(self, tokens: set[int] | set[int | None], text: str) -> tuple[str, ...]:
        """Those that need one of the tokens, or the whole text if no single character does."""
        characters = list(dict.fromkeys(text))
        rows = zip(characters, self.tokenize(characters), strict=True)
        return tuple(character for character, row in rows if not tokens.isdisjoint(row)) or (text,)


def _letters(text: str) -> str:
    """A text apart from its spacing, and from how its accents are encoded."""
    return unicodedata.normalize("NFC", "".join(text.split()))
