"""Guards for words: those to use, those to avoid, and those to leave as they are."""

import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import astuple
from pathlib import Path

from seqrl.data.glossary import Glossary
from seqrl.data.readers.file_format import Columns, FileFormat
from seqrl.data.readers.lines import read_lines
from seqrl.data.terms import Matcher, Term
from seqrl.errors import InputError, require
from seqrl.records import Example
from seqrl.rewards.guards.guard import Advice, Guard

FEWEST_CASES = 3  # of an entry, before references can be said to contradict it
SHOWN_ENTRIES = 10
SAVED_TERMS = ".terms.jsonl"  # a glossary in a model's folder: [sources, targets, case_sensitive] on each line


class _KeepsTerms(Guard):
    """Fires on an output that lacks a term which its example asks for."""

    _in_outputs: Matcher

    @abstractmethod
    def wanted(self, example: Example) -> list[Term]: ...

    def uses(self, term: Term, text: str) -> bool:
        return term in self._in_outputs.terms_in(text)

    def applies(self, example: Example) -> bool:
        return bool(self.wanted(example))

    def fires(self, example: Example, hypothesis: str) -> bool:
        return self.credit(example, hypothesis) < 1

    def credit(self, example: Example, hypothesis: str) -> float:
        wanted = self.wanted(example)
        return len(self._in_outputs.terms_in(hypothesis).intersection(wanted)) / len(wanted) if wanted else 1.0


class Terms(_KeepsTerms):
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
        self._in_sources = self.glossary
        self._in_outputs = Matcher.of_targets(self.glossary.terms, compounds, inflected)
        self.uses_references = references_decide

    def pass_over(self, names: Iterable[str]) -> None:
        """Asks for no term inside these names, as for "drive" in "Google Drive"."""
        untranslated = [Term((name,), (), case_sensitive=True) for name in names]
        self._in_sources = Glossary([*untranslated, *self.glossary.terms])

    def wanted(self, example: Example) -> list[Term]:
        terms = self._terms_in(example.source)
        return self._in_references(terms, example) if self.uses_references and example.references else terms

    def advise(self, example: Example, hypothesis: str) -> Advice:
        """A term that the output has keeps the form that it has there."""
        wanted, matches = self.wanted(example), self._in_outputs.find(hypothesis)
        spelled = {term: [match.text] for match in reversed(matches) for term in match.terms}
        # A search would take "E-Rad" for the missing "Rad".
        missing = Matcher.of_targets(term for term in wanted if term not in spelled)
        hiding = [match.text for match in matches if set(wanted).isdisjoint(match.terms) and missing.find(match.text)]
        return Advice(include=[spelled.get(term, term.targets) for term in wanted], avoid=hiding)

    def _terms_in(self, source: str) -> list[Term]:
        return [term for term in self._in_sources.terms_in(source) if term.targets]

    def _in_references(self, terms: list[Term], example: Example) -> list[Term]:
        used = {term for text in example.references if terms for term in self._in_outputs.terms_in(text)}
        return [term for term in terms if term in used]

    def terms_only(self) -> bytes:
        """What a model's folder keeps of the glossary."""
        rows = (json.dumps(astuple(term), ensure_ascii=False) for term in self.glossary.terms)
        return "".join(f"{row}\n" for row in rows).encode()

    def remarks(self, examples: Sequence[Example]) -> list[str]:
        cases = [(self._terms_in(example.source), example) for example in examples if example.references]
        matched = Counter(term for terms, _ in cases for term in terms)
        used = Counter(term for case in cases for term in self._in_references(*case))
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
        self.terms = _listed(terms, self.name)
        self._matcher = Matcher.of_targets(_as_terms(self.terms, case_sensitive), compounds, inflected)

    def fires(self, example: Example, hypothesis: str) -> bool:
        return bool(self.advise(example, hypothesis).avoid)

    def credit(self, example: Example, hypothesis: str) -> float:
        return 1 / (1 + len(self.advise(example, hypothesis).avoid))

    def advise(self, example: Example, hypothesis: str) -> Advice:
        return Advice(avoid=[match.text for match in self._matcher.find(hypothesis)])


class DoNotTranslate(_KeepsTerms):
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
        self.terms = _listed(terms, self.name)
        self._in_sources = Matcher.of_targets(_as_terms(self.terms, case_sensitive=True))
        self._in_outputs = Matcher.of_targets(_as_terms(self.terms, case_sensitive=True), compounds, inflected)

    def wanted(self, example: Example) -> list[Term]:
        return list(dict.fromkeys(match.terms[0] for match in self._in_sources.find(example.source)))

    def advise(self, example: Example, hypothesis: str) -> Advice:
        return Advice(include=[list(term.targets) for term in self.wanted(example)])


def share_names(guards: Sequence[Guard]) -> None:
    """Among guards that hold together, `Terms` gives way to `DoNotTranslate`."""
    names = [name for guard in guards if isinstance(guard, DoNotTranslate) for name in guard.terms]
    for guard in guards:
        if isinstance(guard, Terms) and names:
            guard.pass_over(names)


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
    listed = tuple(" ".join(line.split()) for line in lines if line.strip())
    require(bool(listed), f"the guard {owner!r} has no terms")
    return listed


def _as_terms(forms: Iterable[str], case_sensitive: bool) -> list[Term]:
    return [Term((form,), (form,), case_sensitive) for form in forms]
