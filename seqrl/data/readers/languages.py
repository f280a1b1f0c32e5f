"""Rows that hold a text for each language, as in TMX and in Hugging Face's `translation` field."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from seqrl.data.readers.file_format import Fields, FileFormat
from seqrl.errors import require
from seqrl.languages import find_language as find_language
from seqrl.languages import language_of

log = logging.getLogger(__name__)

Pair = tuple[str | None, str | None]  # a source's and a target's language, where they are known


class LanguagePicker:
    """Settles on two languages at the first row that has several, so that a corpus never mixes pairs."""

    def __init__(self, format: FileFormat, hints: Pair) -> None:
        self._named = [(format.columns or {}).get(role) for role in ("source", "target")]
        self._hints = hints
        self._codes: list[str] = []
        self._assumed: tuple[str, str] | None = None  # the language that passed for the source's, and its first row

    def __call__(self, texts: Mapping[str, Any], origin: str, declared_source: str | None = None) -> Fields:
        """A row that lacks one of the two has an empty side."""
        if not self._codes and len(texts) > 1:
            self._codes = self._settle(texts, origin, declared_source)
            self._check_assumed(self._codes[0])
        codes = self._codes or [str(name or hint or "") for name, hint in zip(self._named, self._hints, strict=True)]
        found = [code if code in texts else find_language(code, texts) for code in codes]
        if texts and not self._codes and self._named[0] is None and not found[1]:  # the file may have one language
            found[0] = next(iter(texts))
            self._assumed = self._assumed or (str(found[0]), origin)
            self._check_assumed(str(found[0]))
        return [(role, texts.get(code or "", "")) for role, code in zip(("source", "target"), found, strict=True)]

    def _check_assumed(self, source: str) -> None:
        if self._assumed:
            code, origin = self._assumed
            require(
                language_of(code) == language_of(source),
                f"{origin}: this has only {code!r}, but later sources are in {source!r}. "
                "Set columns.source and columns.target.",
            )

    def _settle(self, codes: Collection[str], origin: str, declared_source: str | None) -> list[str]:
        source, target = (
            find_language(hint, codes) if name is None else str(name)
            for name, hint in zip(self._named, self._hints, strict=True)
        )
        # A language that the file lacks must not end in a guess at the direction.
        is_matched = all(found or not hint for found, hint in zip((source, target), self._hints, strict=True))
        if source is None and (target is None or len(codes) > 2):
            source = find_language(declared_source, codes)
        others = [code for code in codes if code not in (find_language(source, codes), find_language(target, codes))]
        if len(others) == 1 and len(codes) == 2:
            source, target = source or others[0], target or others[0]
        require(
            is_matched and source is not None and target is not None and len(others) < len(codes),
            f"{origin}: which of the languages {', '.join(codes)} are wanted? Set columns.source and columns.target.",
        )
        log.info("%s: reading %s as the source and %s as the target.", origin, source, target)
        return [str(source), str(target)]
