"""A user's regular expression, which may be wrong or take for ever."""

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
        try:
            return [match.span() for match in self._compiled.finditer(text, timeout=MOST_SECONDS)]
        except TimeoutError:
            raise InputError(
                f"{self._owner} took over {MOST_SECONDS:g} seconds on {text!r:.60}. Avoid a repeat inside a repeat"
            ) from None
