"""A guard against output in the wrong language."""

from collections.abc import Sequence
from typing import Any

from seqrl.errors import InputError, import_extra, require
from seqrl.languages import language_of
from seqrl.records import Example
from seqrl.rewards.guards.guard import Guard


class WrongLanguage(Guard):
    """Fires on an output that Lingua takes for another language. It needs `pip install 'seqrl[language]'`.

    Args:
        language: The output's language, as in de, deu, de_DE or deu_Latn. By default the example's `target_lang`.
        candidates: The only other languages to consider, which is faster and takes less memory. By default all 75.
        odds: How many times as likely another language must be. Short texts look like several.
    """

    def __init__(self, language: str | None = None, candidates: list[str] | None = None, odds: float = 3.0) -> None:
        lingua = import_extra("lingua", "language", "the guard 'wrong_language'")
        require(odds >= 1, f"odds must be at least 1, not {odds}")
        self.language, self.odds = language, odds
        self._builder = lingua.LanguageDetectorBuilder
        known = lingua.Language.all()
        self._by_code = {language_of(language.iso_code_639_1.name): language for language in known}
        self._candidates = known if candidates is None else {self._find(code) for code in candidates}
        self._detectors: dict[str, Any] = {}

    def check(self, examples: Sequence[Example]) -> None:
        for code in {self._code(example) for example in examples}:
            others = self._candidates - {self._find(code)}
            require(bool(others), f"the guard 'wrong_language' needs another language than {code!r} in `candidates`")

    def fires(self, example: Example, hypothesis: str) -> bool:
        wanted = self._find(code := self._code(example))
        if code not in self._detectors:
            self._detectors[code] = self._builder.from_languages(*self._candidates | {wanted}).build()
        guesses = self._detectors[code].compute_language_confidence_values(hypothesis)
        confidence = {guess.language: guess.value for guess in guesses}
        return bool(max(confidence.values()) > self.odds * confidence[wanted])

    def _code(self, example: Example) -> str:
        if (code := self.language or example.target_lang) is None:
            raise InputError("the guard 'wrong_language' needs its `language`, or the translator's target_lang")
        return code

    def _find(self, code: str) -> Any:
        language = self._by_code.get(language_of(code))
        require(language is not None, f"the guard 'wrong_language' does not know the language {code!r}")
        return language
