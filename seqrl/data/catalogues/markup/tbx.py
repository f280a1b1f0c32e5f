"""The terms of a TBX termbase, of the 2008 or the 2019 standard."""

import logging
from pathlib import Path

from seqrl.data.catalogues.locales import parts_of
from seqrl.data.catalogues.markup.tree import Element, XmlFile
from seqrl.data.readers.file_format import FileFormat
from seqrl.data.readers.languages import Pair, find_language
from seqrl.errors import InputError, require

log = logging.getLogger(__name__)

NOT_TO_BE_USED = ("deprecated", "superseded", "notrecommended", "obsolete", "forbidden")  # how such a status starts


def read_tbx(path: Path, languages: Pair) -> list[tuple[str, list[str]]]:
    """Each source term with its allowed targets. A term of several concepts may have those of any."""
    root = XmlFile(path, FileFormat()).root
    entries = [(entry, _sections(entry)) for entry in root.descendants("termEntry", "conceptEntry")]
    require(bool(entries), f"{path} has no term entry.")
    codes = list(dict.fromkeys(code for _, sections in entries for code in sections))
    source, target = _pair(path, codes, languages, root.get("xml:lang"))
    terms: dict[str, tuple[str, list[str]]] = {}
    lacking = []
    for entry, sections in entries:
        sources, targets = (_terms(sections.get(code, []), code == target) for code in (source, target))
        if not (sources and targets):
            lacking.append(entry.line)
            continue
        for form in sources:
            known = terms.setdefault(form.lower(), (form, []))[1]
            known += [one for one in targets if one not in known]
    require(bool(terms), f"{path} has no entry with terms in both {source} and {target}.")
    if lacking:
        log.warning("%s:%d: leaving out %d entries that lack %s or %s.", path, lacking[0], len(lacking), source, target)
    return list(terms.values())


def _pair(path: Path, codes: list[str], languages: Pair, declared: str) -> tuple[str, str]:
    source, target = (hint and find_language("-".join(parts_of(hint)), codes) for hint in languages)
    is_matched = all(found or not hint for found, hint in zip((source, target), languages, strict=True))
    others = [code for code in codes if code != target]
    source = source or (others[0] if target and len(others) == 1 else find_language(declared, others))
    others = [code for code in codes if code != source]
    if not (is_matched and source and (target or len(others) == 1)):
        raise InputError(
            f"{path}: which of the languages {', '.join(codes)} are wanted? Export two of them, with the source's as "
            "the file's xml:lang, or give seqrl translate --glossary the source_lang and target_lang."
        )
    return source, target or others[0]


def _sections(entry: Element) -> dict[str, list[Element]]:
    sections: dict[str, list[Element]] = {}
    for section in entry.children("langSet", "langSec"):
        sections.setdefault(section.get("xml:lang").lower(), []).extend(section.children("tig", "ntig", "termSec"))
    return sections


def _terms(groups: list[Element], allowed_only: bool) -> list[str]:
    found = []
    for group in groups:
        notes = group.descendants("termNote", "administrativeStatus", "normativeAuthorization")
        if not (allowed_only and any(note.text().strip().lower().startswith(NOT_TO_BE_USED) for note in notes)):
            found += [" ".join(term.text().split()) for term in group.descendants("term")]
    return list(filter(None, found))
