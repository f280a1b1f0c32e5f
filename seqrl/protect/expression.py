"""A user's regular expression, which may be wrong or take for ever."""

from collections.abc import Sequence
from unicodedata import normalize

import regex

from seqrl.errors import InputError, require

MOST_SECONDS = 2.0  # for one text


class Expression:
    """`owner` names it in messages."""

    def __init__(self, pattern: str, owner: str) -> None:
        require(
            "\b" not in pattern,
            f"{owner} holds a backspace: between double quotes, YAML reads \\b as one. Use single quotes",
        )
        try:
            self._compiled = regex.compile(normalize("NFC", pattern))  # so that "ü" is one character on both sides
        except (regex.error, RecursionError) as error:
            raise InputError(f"{owner} is no regular expression: {error}") from error
        self._owner = owner

    def matches(self, text: str) -> list[str]:
        text = normalize("NFC", text)
        return [text[start:end] for start, end in self.places(text)]

    def places(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in self._all(text)]

    def replaced(self, text: str, replacement: str, kept: Sequence[tuple[int, int]] = ()) -> str:
        """With each match replaced, unless it reaches into one of the places that are `kept`."""
        for match in reversed(self._all(text)):
            if not any(start < match.end() and match.start() < end for start, end in kept):
                text = text[: match.start()] + match.expand(replacement) + text[match.end() :]
        return text

    def check_replacement(self, replacement: str) -> None:
        try:
            regex.match(f"|{self._compiled.pattern}", "").expand(replacement)  # type: ignore[union-attr]
        except (regex.error, IndexError) as error:
            raise InputError(f"{replacement!r} cannot replace the matches of {self._owner}: {error}") from error

    def _all(self, text: str) -> list[regex.Match[str]]:
        try:
            return list(self._compiled.finditer(text, timeout=MOST_SECONDS))
        except TimeoutError:
            raise InputError(
                f"{self._owner} took over {MOST_SECONDS:g} seconds on {text!r:.60}. Avoid a repeat inside a repeat"
            ) from None
