"""The terms of a TBX termbase, of the 2008 or the 2019 standard."""

import logging
from pathlib import Path

from seqrl.data.catalogues.xml_tree import Element, XmlFile
from seqrl.data.readers.file_format import FileFormat
from seqrl.data.readers.languages import Pair, language_pair
from seqrl.data.terms import tidied
from seqrl.errors import InputError, require

log = logging.getLogger(__name__)

NOT_TO_BE_USED = ("deprecated", "superseded", "notrecommended", "obsolete", "forbidden")  # how such a status starts
STATUS_NOTES = ("administrativeStatus", "normativeAuthorization", "usageStatus", "status")


def read_tbx(path: Path, languages: Pair) -> list[tuple[str, list[str]]]:
    """Each source term with its allowed targets, the preferred first. A term of several concepts has those of all."""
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
        sources, targets = (_terms(sections.get(code, []), code == target) for code in (source, target))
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


def _terms(groups: list[Element], allowed_only: bool) -> list[str]:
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
