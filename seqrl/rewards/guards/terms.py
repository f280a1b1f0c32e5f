"""Guards for words: those to use, those to avoid, and those to leave as they are."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import lru_cache
from pathlib import Path

import regex

from seqrl.data.glossary import Glossary, Term
from seqrl.data.readers.file_format import Columns, FileFormat
from seqrl.data.readers.lines import read_lines
from seqrl.errors import InputError, require
from seqrl.protect.placeholder_syntax import prose
from seqrl.records import Example
from seqrl.rewards.guards.guard import Advice, Guard

SHORTEST_STEM = 4  # letters; a shorter word would be found in too many others
FEWEST_CASES = 3  # of an entry, before references can be said to contradict it
SHOWN_ENTRIES = 10
SAVED_TERMS = ".terms.jsonl"  # a glossary in a model's folder: [sources, targets, case_sensitive] on each line
INDEXED = 4  # a form's first characters, by which a long list is looked up
_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Myanmar}\p{Khmer}]]"  # of a script with spaces
_ENDING = regex.compile(rf"(?<=\w{{{SHORTEST_STEM}}})(?:e[nr]|ir|ar|[aeiouyаяоеь])$")  # noqa: RUF001


@dataclass(frozen=True)
class Wording:
    """Which spellings count as a term."""

    compounds: bool = False
    inflected: bool = False

    def find(self, forms: Sequence[str], text: str, case_sensitive: bool = False) -> list[str]:
        """The words of a text in which one of the forms stands."""
        return _expression(self, tuple(forms), case_sensitive).findall(_normal(prose(text)))

    def stems(self, form: str) -> Iterator[tuple[str, bool]]:
        """What must stand of each word, and whether an ending may follow it."""
        for word in _normal(form).split():
            inflects = self.inflected and len(word) >= SHORTEST_STEM - 1 and word[-1].isalpha()
            yield _ENDING.sub("", word) if inflects else word, inflects

    def pattern(self, form: str) -> str:
        words = [regex.escape(stem) + r"\p{L}{0,4}" * inflects for stem, inflects in self.stems(form)]
        before, after = (bool(regex.match(_LETTER, edge, regex.V1)) for edge in (form[0], form[-1]))
        rest = f"{_LETTER}*" if self.compounds and len(form) >= SHORTEST_STEM else ""
        return before * f"(?<!{_LETTER}){rest}" + r"\s+".join(words) + after * f"{rest}(?!{_LETTER})"


class _TermList:
    """Picks the few terms that a text may hold. One expression for thousands would take gigabytes."""

    def __init__(self, terms: Sequence[str], wording: Wording, case_sensitive: bool) -> None:
        self._terms, self._wording, self._case_sensitive = terms, wording, case_sensitive
        self._stems = [_folded(max((stem for stem, _ in wording.stems(term)), key=len)) for term in terms]
        self._by_start: dict[str, list[int]] = {}
        for number, stem in enumerate(self._stems):
            self._by_start.setdefault(stem[:INDEXED], []).append(number)

    def find(self, text: str) -> list[str]:
        folded = _folded(_normal(prose(text)))
        starts = {folded[place : place + size] for place in range(len(folded)) for size in range(INDEXED + 1)}
        numbers = sorted(number for start in starts for number in self._by_start.get(start, ()))
        terms = [self._terms[number] for number in numbers if self._stems[number] in folded]
        return self._wording.find(terms, text, self._case_sensitive) if terms else []


class Terms(Guard):
    """Fires on an output that lacks the translation of a glossary's term that its source has.

    Args:
        glossary: A table with the columns source, target and, optionally, case; or a TBX file.
        compounds: A term also counts inside a longer word, as Datei does in Dateiname.
        inflected: A term also counts with another ending, as erstellen does in erstellt.
        references_decide: Where there is a reference, ask only for the terms that it uses. A glossary cannot tell a
            word's senses apart, and the model then learns when a term applies.
        name: The name in the logs. By default terms.
        columns: What the table calls source and target, as in {source: English, target: French}.
        encoding: That of a text table, such as cp1252.
    """

    files = ("glossary",)

    def __init__(
        self,
        glossary: str,
        *,
        compounds: bool = False,
        inflected: bool = False,
        references_decide: bool = True,
        name: str | None = None,
        columns: Columns | None = None,
        encoding: str = "utf-8",
    ) -> None:
        self.name = name or self.name
        terms = _saved_terms(Path(glossary)) if str(glossary).endswith(SAVED_TERMS) else glossary
        self.glossary = Glossary(terms, format=FileFormat(columns, encoding))
        self._wording = Wording(compounds, inflected)
        self.uses_references = references_decide

    def wanted(self, example: Example) -> list[Term]:
        terms = self.glossary.terms_in(prose(example.source))
        if not (self.uses_references and example.references):
            return terms
        return [term for term in terms if any(self.uses(term, text) for text in example.references)]

    def uses(self, term: Term, text: str) -> bool:
        return bool(self._wording.find(term.targets, text, term.case_sensitive))

    def applies(self, example: Example) -> bool:
        return bool(self.wanted(example))

    def fires(self, example: Example, hypothesis: str) -> bool:
        return self.credit(example, hypothesis) < 1

    def credit(self, example: Example, hypothesis: str) -> float:
        used = [self.uses(term, hypothesis) for term in self.wanted(example)]
        return sum(used) / len(used) if used else 1.0

    def advise(self, example: Example, hypothesis: str) -> Advice:
        """A term that the output has keeps the form that it has there."""
        found = ((t, self._wording.find(t.targets, hypothesis, t.case_sensitive)) for t in self.wanted(example))
        return Advice(include=[words[:1] or term.targets for term, words in found])

    def _terms_only(self) -> bytes:
        """What a model's folder keeps of the glossary."""
        rows = (json.dumps(astuple(term), ensure_ascii=False) for term in self.glossary.terms)
        return "".join(f"{row}\n" for row in rows).encode()

    def remarks(self, examples: Sequence[Example]) -> list[str]:
        cases = [(term, e) for e in examples if e.references for term in self.glossary.terms_in(prose(e.source))]
        matched = Counter(term for term, _ in cases)
        used = Counter(term for term, e in cases if any(self.uses(term, text) for text in e.references))
        doubtful = [
            f"{term.sources[0]} → {term.targets[0]} ({used[term]} of {count})"
            for term, count in matched.most_common()
            if count >= FEWEST_CASES and used[term] < count / 2
        ]
        if not doubtful:
            return []
        listed = ", ".join(doubtful[:SHOWN_ENTRIES]) + ", ..." * (len(doubtful) > SHOWN_ENTRIES)
        share = (
            f"The references use {used.total() / matched.total():.0%} of the glossary's terms that their sources have"
        )
        return [f"{share}. They mostly contradict {len(doubtful)} of its entries: {listed}."]


class ForbiddenTerms(Guard):
    """Fires on an output that has one of the terms.

    Args:
        terms: A list, or a text file with one on each line.
        compounds: A term also counts inside a longer word.
        inflected: A term also counts with another ending.
        case_sensitive: Whether a term counts only as it is written.
        name: The name in the logs. By default forbidden_terms.
    """

    files = ("terms",)

    def __init__(
        self,
        terms: list[str] | str,
        *,
        compounds: bool = False,
        inflected: bool = False,
        case_sensitive: bool = False,
        name: str | None = None,
    ) -> None:
        self.name = name or self.name
        self.terms, self.case_sensitive = _listed(terms, self.name), case_sensitive
        self._list = _TermList(self.terms, Wording(compounds, inflected), case_sensitive)

    def fires(self, example: Example, hypothesis: str) -> bool:
        return bool(self.advise(example, hypothesis).avoid)

    def credit(self, example: Example, hypothesis: str) -> float:
        return 1 / (1 + len(self.advise(example, hypothesis).avoid))

    def advise(self, example: Example, hypothesis: str) -> Advice:
        return Advice(avoid=self._list.find(hypothesis))


class DoNotTranslate(Guard):
    """Fires on an output that lacks one of the terms that its source has, in the same spelling and case.

    Args:
        terms: A list, such as of product names, or a text file with one on each line.
        compounds: In the output, a term also counts inside a longer word.
        inflected: In the output, a term also counts with another ending.
        name: The name in the logs. By default do_not_translate.
    """

    files = ("terms",)

    def __init__(
        self, terms: list[str] | str, *, compounds: bool = False, inflected: bool = False, name: str | None = None
    ) -> None:
        self.name = name or self.name
        self.terms, self._wording = _listed(terms, self.name), Wording(compounds, inflected)
        self._in_sources = _TermList(self.terms, Wording(), case_sensitive=True)

    def applies(self, example: Example) -> bool:
        return bool(self._wanted(example))

    def fires(self, example: Example, hypothesis: str) -> bool:
        return self.credit(example, hypothesis) < 1

    def credit(self, example: Example, hypothesis: str) -> float:
        kept = [bool(self._wording.find([term], hypothesis, case_sensitive=True)) for term in self._wanted(example)]
        return sum(kept) / len(kept) if kept else 1.0

    def advise(self, example: Example, hypothesis: str) -> Advice:
        return Advice(include=[[term] for term in self._wanted(example)])

    def _wanted(self, example: Example) -> list[str]:
        return list(dict.fromkeys(self._in_sources.find(example.source)))


def _saved_terms(path: Path) -> list[Term]:
    try:
        rows = map(json.loads, path.read_bytes().splitlines())
        terms = [Term(tuple(sources), tuple(targets), bool(case)) for sources, targets, case in rows]
        is_whole = all(forms and all(map(str.strip, forms)) for term in terms for forms in (term.sources, term.targets))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged") from error
    require(is_whole and bool(terms), f"{path} is damaged")
    return terms


def _listed(terms: list[str] | str, owner: str) -> tuple[str, ...]:
    lines = read_lines(Path(terms)) if isinstance(terms, str | Path) else terms
    listed = tuple(line.strip() for line in lines if line.strip())
    require(bool(listed), f"the guard {owner!r} has no terms")
    return listed


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\u2019", "'")


def _folded(text: str) -> str:
    """Equal for all that an expression takes for equal without case, which includes the Turkish kinds of i."""
    return text.casefold().replace("\u0131", "i").replace("\u0307", "")


@lru_cache(maxsize=10_000)
def _expression(wording: Wording, forms: tuple[str, ...], case_sensitive: bool) -> regex.Pattern[str]:
    patterns = map(wording.pattern, sorted(forms, key=len, reverse=True))  # so that the longest term wins
    return regex.compile("|".join(patterns), regex.V1 | (0 if case_sensitive else regex.IGNORECASE))
