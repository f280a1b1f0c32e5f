"""A glossary: which of its terms a source holds, and whether an output uses them."""

import re
from dataclasses import replace
from pathlib import Path

from seqrl.data.readers.file_format import FileFormat
from seqrl.data.term_files import read_terms
from seqrl.data.terms import Matcher
from seqrl.data.terms import Term as Term
from seqrl.data.terms import TermForm as TermForm
from seqrl.data.terms import splits_a_word as splits_a_word
from seqrl.records import Example


class Glossary:
    """Reads a TSV, CSV or XLSX table with `source`, `target` and, optionally, `case`; or a TBX termbase.

    In a cell, `|` separates alternatives. A table may also be headed by the names of languages, or by the columns of
    `format`. The languages pick two from a file that has more.
    """

    def __init__(
        self,
        path: str | Path | list[Term],
        source_lang: str | None = None,
        target_lang: str | None = None,
        *,
        format: FileFormat = FileFormat(),
    ) -> None:
        self.terms = path if isinstance(path, list) else read_terms(Path(path), format, (source_lang, target_lang))
        listed = [(form, term) for term in self.terms for form in term.sources]
        inflected = [(other, term) for form, term in listed for other in _inflections(form)]
        self._sources = Matcher(listed + inflected)  # in this order, so that a term "docking" wins over "dock"
        self._targets = Matcher.of_targets(self.terms)

    def terms_in(self, source: str) -> list[Term]:
        """The terms of a source, once each, in order."""
        return list(dict.fromkeys(match.terms[0] for match in self._sources.find(source)))

    def count(self, source: str, output: str) -> tuple[int, int]:
        """How many of the source's terms the output has, and how many there are."""
        wanted = self.terms_in(source)
        return len(self._targets.terms_in(output).intersection(wanted)), len(wanted)

    def constrain(self, example: Example) -> Example:
        """The example, with a further constraint for each of its terms."""
        by_targets: dict[tuple[tuple[str, ...], bool], list[str]] = {}
        for text, (term, *_) in self._sources.find(example.source):
            # A term with a capital may start the output's sentence too.
            by_targets.setdefault((term.targets, term.case_sensitive), []).extend(term.forms(text[0].isupper()))
        added = [list(dict.fromkeys(forms)) for forms in by_targets.values()]
        return replace(example, constraints=[*example.constraints, *added])


def _inflections(form: str) -> list[str]:
    """English endings. Allowing any few letters would find "fee" in "feel"."""
    if re.search("[^aeiou]y$", form):
        return [f"{form[:-1]}ies", f"{form[:-1]}ied", f"{form}s", f"{form}ing"]
    if re.search("[^e]e$", form):
        return [f"{form}s", f"{form}d", f"{form[:-1]}ing"]
    return [form + ending for ending in ("s", "es", "ed", "ing")]
