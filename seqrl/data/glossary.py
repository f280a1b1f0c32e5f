"""A glossary: its table or TBX termbase, which of its terms a source holds, and whether an output uses them."""

import logging
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from babel import Locale

from seqrl.data.catalogues.xlsx import first_rows, read_workbook
from seqrl.data.catalogues.xml_tree import Element, XmlFile
from seqrl.data.readers.delimited import possible_headers, read_delimited
from seqrl.data.readers.file_format import Columns, Fields, FileFormat, plain, suffix_of
from seqrl.data.readers.languages import Pair, language_pair
from seqrl.data.readers.tables import RecordReader
from seqrl.data.terms import Matcher, Reading, Term, tidied
from seqrl.errors import InputError, require
from seqrl.languages import language_of
from seqrl.records import Example

log = logging.getLogger(__name__)

CASE_RULES = {"": False, "insensitive": False, "sensitive": True}
NOT_TO_BE_USED = ("deprecated", "superseded", "notrecommended", "obsolete", "forbidden")  # how such a status starts
STATUS_NOTES = ("administrativeStatus", "normativeAuthorization", "usageStatus", "status")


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
            entries = _read_tbx(Path(path), (source_lang, target_lang))
            self.terms = [Term((source,), tuple(targets), False) for source, targets in entries]
        else:
            self.terms = list(_terms_of_table(Path(path), format, (source_lang, target_lang)))
        require(bool(self.terms), f"{path} has a header but no rows.")
        listed = [(form, term) for term in self.terms for form in term.sources]
        inflected = [(other, term) for form, term in listed for other in _inflections(form)]
        self._sources = Matcher(listed + inflected)  # in this order, so that a term "docking" wins over "dock"
        self._targets = Matcher.of_targets(self.terms)
        self._target_forms = [form for term in self.terms for form in term.targets]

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
            forms = term.forms(text[0].isupper(), self._target_forms)
            by_targets.setdefault((term.targets, term.case_sensitive), []).extend(forms)
        added = [list(dict.fromkeys(forms)) for forms in by_targets.values()]
        return replace(example, constraints=[*example.constraints, *added])


def _inflections(form: str) -> list[str]:
    """English endings. Allowing any few letters would find "fee" in "feel"."""
    if re.search("[^aeiou]y$", form):
        return [f"{form[:-1]}ies", f"{form[:-1]}ied", f"{form}s", f"{form}ing"]
    if re.search("[^e]e$", form):
        return [f"{form}s", f"{form}d", f"{form[:-1]}ing"]
    return [form + ending for ending in ("s", "es", "ed", "ing")]


def _terms_of_table(path: Path, format: FileFormat, languages: Pair) -> Iterator[Term]:
    rows: Iterator[tuple[object, Fields]]
    is_workbook = suffix_of(path) == ".xlsx"
    head = first_rows(path) if is_workbook else possible_headers(path, format.encoding)
    format = FileFormat(_columns(path, [list(map(plain, cells)) for cells in head], format, languages), format.encoding)
    if is_workbook:
        _, sheets = read_workbook(path, format, ["source"])
        rows = ((f"{sheet.title}!{number}", sheet.fields(cells)) for sheet in sheets for number, cells in sheet.rows)
    else:
        rows = read_delimited(path, format, ["source"])
    reader, first_lines = RecordReader(format), dict[tuple[str, bool], object]()
    for line, fields in rows:
        yield (term := _term(reader.rename(fields), f"{path}:{line}"))
        for form in term.sources:
            first = first_lines.setdefault((Reading(term.case_sensitive)(form), term.case_sensitive), line)
            require(first == line, f"{path}:{line}: {form!r} is on line {first} too. Join its targets with |.")


def _term(fields: Fields, origin: str) -> Term:
    def forms(role: str) -> tuple[str, ...]:
        listed = [tidied(form) for name, cell in fields if name == role for form in cell.split("|")]
        require(any(listed), f"{origin}: the term has no {role!r}.")
        return tuple(filter(None, listed))

    case = plain(unicodedata.normalize("NFKC", dict(fields).get("case", ""))).removesuffix(".")
    require(case in CASE_RULES, f"{origin}: 'case' must be sensitive, insensitive or empty, not {case!r}.")
    return Term(forms("source"), forms("target"), CASE_RULES[case])


def _columns(path: Path, head: list[list[str]], format: FileFormat, languages: Pair) -> Columns:
    """`format` may be meant for a corpus, so a glossary's own header comes first."""
    require(bool(head), f"{path} is empty.")
    for names in (("source", "target"), (format.column("source"), format.column("target"))):
        if not names[0].isdigit() and any(set(map(plain, names)) <= set(cells) for cells in head):
            return {"source": names[0], "target": names[1]}
    codes = {plain(name): code for code, name in Locale("en").languages.items() if len(language_of(code)) == 2}
    for cells in head:
        if len(columns := {codes[cell]: cell for cell in cells if cell in codes}) > 1:
            # Without `languages`, only a header that starts with English shows the direction.
            first = next(iter(columns))
            if pair := language_pair(columns, languages, first if language_of(first) == "en" else None):
                log.info("%s: reading %r as the source and %r as the target.", path, *map(columns.get, pair))
                return {"source": columns[pair[0]], "target": columns[pair[1]]}
            listed = ", ".join(columns.values())
            raise InputError(f"{path}: which of {listed} are the source and the target? Set columns, or head them so.")
    require(format.is_numbered, f"{path}: a glossary needs the header source, target; found {head[0]!r:.150}.")
    return format.only("source", "target").columns or {}


def _read_tbx(path: Path, languages: Pair) -> list[tuple[str, list[str]]]:
    """Each source term with its allowed targets, the preferred first. A term of several concepts has those of all.

    It reads the standards of 2008 and of 2019.
    """
    root = XmlFile(path, FileFormat()).root
    entries = [(entry, _sections(entry)) for entry in root.descendants("termEntry", "conceptEntry")]
    require(bool(entries), f"{path} has no term entry.")
    codes = list(dict.fromkeys(code for _, sections in entries for code in sections))
    if (pair := language_pair(codes, languages, root.get("xml:lang"))) is None:
        raise InputError(
            f"{path}: which of the languages {', '.join(codes)} are wanted? Export two of them, with the source's as "
            "the file's xml:lang, or give seqrl translate --glossary the source_lang and target_lang."
        )
    source, target = pair
    terms: dict[str, tuple[str, list[str]]] = {}
    lacking = []
    for entry, sections in entries:
        sources, targets = (_tbx_forms(sections.get(code, []), code == target) for code in (source, target))
        if not (sources and targets):
            lacking.append(entry.line)
            continue
        for form in sources:
            known = terms.setdefault(form.lower(), (form, []))[1]
            known += [term for term in targets if term not in known]
    require(bool(terms), f"{path} has no entry with terms in both {source} and {target}.")
    if lacking:
        log.warning("%s:%d: leaving out %d entries that lack %s or %s.", path, lacking[0], len(lacking), source, target)
    return list(terms.values())


def _sections(entry: Element) -> dict[str, list[Element]]:
    sections: dict[str, list[Element]] = {}
    for section in entry.children("langSet", "langSec"):
        sections.setdefault(section.get("xml:lang").lower(), []).extend(section.children("tig", "ntig", "termSec"))
    return sections


def _tbx_forms(groups: list[Element], allowed_only: bool) -> list[str]:
    ranked = sorted(groups, key=lambda group: not _has_status(group, "preferred"))
    allowed = [group for group in ranked if not (allowed_only and _has_status(group, *NOT_TO_BE_USED))]
    return [form for group in allowed for term in group.descendants("term") if (form := tidied(term.text()))]


def _has_status(group: Element, *statuses: str) -> bool:
    """Phrase has a note for each status, which says true or false. Any other kind of note is free text."""
    for note in group.descendants("termNote", *STATUS_NOTES):
        kind, text = note.get("type") or note.name, note.text().strip().lower()
        is_status = kind in (*STATUS_NOTES, "termNote")
        if (is_status and text.startswith(statuses)) or (text == "true" and kind in statuses):
            return True
    return False
