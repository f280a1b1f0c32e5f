"""Files that hold a text for each language, as TMX, a termbase and Hugging Face's `translation` field do."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from seqrl.data.readers.file_format import Fields, FileFormat
from seqrl.errors import InputError, require
from seqrl.languages import find_language, language_of

log = logging.getLogger(__name__)

Pair = tuple[str | None, str | None]  # a source's and a target's language, where they are known
SET_COLUMNS = "Set columns.source and columns.target."


def language_pair(codes: Collection[str], wanted: Pair, declared_source: str | None = None) -> tuple[str, str] | None:
    """The two of a file's codes to read. None if that would take a guess, as when it lacks a wanted language."""
    source, target = (find_language(code, codes) for code in wanted)
    if (wanted[0] and not source) or (wanted[1] and not target):
        return None
    sources = [code for code in codes if code != target]
    source = source or (sources[0] if len(sources) == 1 else find_language(declared_source, sources))
    targets = [target] if target else [code for code in codes if code != source]
    return (source, targets[0]) if source and len(targets) == 1 else None


class LanguagePicker:
    """Settles on two languages at the first row that has several, so that a corpus never mixes pairs."""

    def __init__(self, format: FileFormat, hints: Pair) -> None:
        self._named = [str((format.columns or {}).get(role, "")) for role in ("source", "target")]
        self._wanted = self._named[0] or hints[0], self._named[1] or hints[1]
        self._is_settled = False
        self._lone: tuple[str, str] | None = None  # a language that passed for the source's, and its first row

    def __call__(self, texts: Mapping[str, Any], origin: str, declared_source: str | None = None) -> Fields:
        """A row that lacks one of the two has an empty side."""
        if not self._is_settled and len(texts) > 1:
            self._settle(texts, origin, declared_source)
        source, target = (find_language(code, texts) for code in self._wanted)
        if texts and not (self._is_settled or self._named[0] or target):  # the file may have one language
            [source] = texts
            self._lone = self._lone or (source, origin)
            self._check_lone(source)
        return [("source", texts.get(source or "", "")), ("target", texts.get(target or "", ""))]

    def _settle(self, codes: Collection[str], origin: str, declared_source: str | None) -> None:
        in_later_rows = [name for name in self._named if name and not find_language(name, codes)]
        if not (pair := language_pair([*codes, *in_later_rows], self._wanted, declared_source)):
            raise InputError(f"{origin}: which of the languages {', '.join(codes)} are wanted? {SET_COLUMNS}")
        log.info("%s: reading %s as the source and %s as the target.", origin, *pair)
        self._wanted, self._is_settled = (self._named[0] or pair[0], self._named[1] or pair[1]), True
        self._check_lone(pair[0])

    def _check_lone(self, source: str) -> None:
        code, origin = self._lone or (source, "")
        problem = f"{origin}: this has only {code!r}, but later sources are in {source!r}. {SET_COLUMNS}"
        require(language_of(code) == language_of(source), problem)
