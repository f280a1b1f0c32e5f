"""A glossary: which of its terms a source holds, and whether an output uses them."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from seqrl.data.catalogues.markup.tbx import read_tbx
from seqrl.data.catalogues.tables.term_rows import term_rows
from seqrl.data.readers.file_format import Fields, FileFormat, suffix_of
from seqrl.data.readers.languages import Pair
from seqrl.data.words import KANA_AND_HAN
from seqrl.errors import require
from seqrl.protect.placeholder_syntax import prose
from seqrl.records import Example

_UNSPACED = rf"{KANA_AND_HAN}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # also Thai, Lao, Burmese and Khmer
# Accents and vowel signs, up to the scripts of India. They belong to a word, but are not `\w`.
_SIGNS = "".join(sign for sign in map(chr, range(0x300, 0xE00)) if unicodedata.category(sign).startswith("M"))
_LETTER = rf"(?:[^\W{_UNSPACED}]|[{_SIGNS}])"
_WORD_OR_MARK = re.compile(rf"{_LETTER}+|\S")
_INSIDE_A_WORD = re.compile(rf"(?<={_LETTER}){_LETTER}")
CASE_RULES = {"": False, "insensitive": False, "sensitive": True}

Words = tuple[str, ...]


class TermForm(str):
    """A term's form as a constraint. A search finds it in an output's prose, as the glossary does."""

    def reading(self) -> Callable[[str], str]:
        """From a text to what is compared of it."""
        return _spaced_words if _is_literal(self) else _spaced_prose


class _AnyCaseForm(TermForm):
    def reading(self) -> Callable[[str], str]:
        return _lower_words if _is_literal(self) else _lower_prose


@dataclass(frozen=True)
class Term:
    sources: tuple[str, ...]
    targets: tuple[str, ...]  # any one of them will do
    case_sensitive: bool

    def forms(self, with_capitals: bool = False) -> list[TermForm]:
        """The targets, as the alternatives of a constraint."""
        if self.case_sensitive:
            return list(map(TermForm, self.targets))
        capitals = [form[0].upper() + form[1:] for form in self.targets if with_capitals]
        return list(map(_AnyCaseForm, [*self.targets, *capitals]))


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
        if isinstance(path, list):  # the terms themselves
            self.terms = path
        elif suffix_of(path) == ".tbx":
            entries = read_tbx(Path(path), (source_lang, target_lang))
            self.terms = [Term((source,), tuple(targets), False) for source, targets in entries]
        else:
            self.terms = list(_terms_of_table(Path(path), format, (source_lang, target_lang)))
        require(bool(self.terms), f"{path} has a header but no rows.")
        listed = [(form, term) for term in self.terms for form in term.sources]
        inflected = [(other, term) for form, term in listed for other in _inflections(form)]
        self._sources = _Index(listed + inflected)  # in this order, so that a term "docking" wins over "dock"
        self._targets = _Index([(form, term) for term in self.terms for form in term.targets])

    def terms_in(self, source: str) -> list[Term]:
        """The terms of a source, once each, in order."""
        return list(dict.fromkeys(terms[0] for _, terms in self._sources.find(source)))

    def count(self, source: str, output: str) -> tuple[int, int]:
        """How many of the source's terms the output has, and how many there are."""
        wanted = self.terms_in(source)
        used = {term for _, terms in self._targets.find(output) for term in terms}
        return len(used.intersection(wanted)), len(wanted)

    def constrain(self, example: Example) -> Example:
        """The example, with a further constraint for each of its terms."""
        found: dict[tuple[tuple[str, ...], bool], list[str]] = {}
        for words, (term, *_) in self._sources.find(example.source):
            # A term with a capital may start the output's sentence too.
            found.setdefault((term.targets, term.case_sensitive), []).extend(term.forms(words[0][0].isupper()))
        added = [list(dict.fromkeys(forms)) for forms in found.values()]
        return replace(example, constraints=[*example.constraints, *added])


class _Index:
    """Finds forms as whole words, from left to right and the longest first, so that "e-bike" is not "bike"."""

    def __init__(self, forms: list[tuple[str, Term]]) -> None:
        self._terms: dict[tuple[Words, bool], list[Term]] = {}
        for form, term in forms:
            self._terms.setdefault(_key(_words(form), term.case_sensitive), []).append(term)
        self._longest = max(len(words) for words, _ in self._terms)
        self._literal = {_key(_words(form), False) for form, _ in forms if _is_literal(form)}

    def find(self, text: str) -> list[tuple[Words, list[Term]]]:
        """Each match in the text's prose with the terms that have this form, the case-sensitive ones first."""
        as_written = list(self._find(_words(text))) if self._literal else []
        if any(_key(words, False) in self._literal for words, _ in as_written):
            return as_written
        return list(self._find(_words(prose(text))))

    def _find(self, words: Words) -> Iterator[tuple[Words, list[Term]]]:
        free = 0
        for start in range(len(words)):
            for end in range(min(start + self._longest, len(words)), start, -1):
                span = words[start:end]
                terms = [term for exact in (True, False) for term in self._terms.get(_key(span, exact), [])]
                if terms and start >= free:
                    yield span, terms
                    free = end


def splits_a_word(text: str, place: int) -> bool:
    """Whether a word goes on across this place. Where a script has no spaces, each character is a word."""
    return _INSIDE_A_WORD.match(text, place) is not None


def _words(text: str) -> Words:
    return tuple(_WORD_OR_MARK.findall(unicodedata.normalize("NFKC", text).replace("\u2019", "'")))


def _is_literal(form: str) -> bool:
    """Whether it would not survive in prose, as "R&D" and "{name}" would not."""
    return prose(form) != form


def _spaced_words(text: str) -> str:
    return " ".join(_words(text))


def _spaced_prose(text: str) -> str:
    return _spaced_words(prose(text))


def _lower_words(text: str) -> str:
    return _spaced_words(text).lower()


def _lower_prose(text: str) -> str:
    return _spaced_prose(text).lower()


def _key(words: Words, case_sensitive: bool) -> tuple[Words, bool]:
    return (words if case_sensitive else tuple(word.lower() for word in words)), case_sensitive


def _inflections(form: str) -> list[str]:
    """English endings. Allowing any few letters would find "fee" in "feel"."""
    if re.search("[^aeiou]y$", form):
        return [f"{form[:-1]}ies", f"{form[:-1]}ied", f"{form}s", f"{form}ing"]
    if re.search("[^e]e$", form):
        return [f"{form}s", f"{form}d", f"{form[:-1]}ing"]
    return [form + ending for ending in ("s", "es", "ed", "ing")]


def _terms_of_table(path: Path, format: FileFormat, languages: Pair) -> Iterator[Term]:
    first_lines: dict[tuple[Words, bool], object] = {}
    for line, fields in term_rows(path, format, languages):
        yield (term := _term(fields, f"{path}:{line}"))
        for form in term.sources:
            first = first_lines.setdefault(_key(_words(form), term.case_sensitive), line)
            require(first == line, f"{path}:{line}: {form!r} is on line {first} too. Join its targets with |.")


def _term(fields: Fields, origin: str) -> Term:
    def forms(column: str) -> tuple[str, ...]:
        found = [form.strip() for name, cell in fields if name == column for form in cell.split("|") if form.strip()]
        require(bool(found), f"{origin}: the term has no {column!r}.")
        return tuple(found)

    case = dict(fields).get("case", "").strip().lower()
    require(case in CASE_RULES, f"{origin}: 'case' must be sensitive, insensitive or empty, not {case!r}.")
    return Term(forms("source"), forms("target"), CASE_RULES[case])
