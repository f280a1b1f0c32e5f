"""Translation memories. One that is filled in is read whole, and a corpus is streamed."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.data.catalogues.inline import Segment, has_words
from seqrl.data.catalogues.unit import AUTHOR, Catalogue, Filling, State
from seqrl.data.catalogues.xml_tree import Element, Tree, XmlFile, escaped, new_element
from seqrl.data.readers.file_format import DRAFT, NOTE_COLUMN, Fields, FileFormat
from seqrl.data.readers.languages import SET_COLUMNS, LanguagePicker, Pair, language_pair
from seqrl.errors import InputError, require
from seqrl.languages import find_language, parse_code
from seqrl.records import grouped

BY_MACHINE = "MT!"  # the author by which translation tools know such a text


def read_tmx(path: Path, format: FileFormat, languages: Pair) -> Iterator[tuple[int, Fields]]:
    """Each translation unit's line and texts. Several texts in the target's language are several references."""
    tree, pick, source_lang, has_units = Tree(str(path)), LanguagePicker(format, languages), None, False
    for unit in tree.stream(path, format, "header", "tu"):
        if unit.name == "header":
            source_lang = unit.get("srclang")
            continue
        (_, sources), (_, targets) = pick(_variants(unit), f"{path}:{unit.line}", source_lang)
        segment, has_units = _segment(tree, path, unit, sources, targets), True
        confirmed = [variant for variant in targets if not _is_draft(unit, variant) or IS_OLD_RUN.get()]
        texts = [segment.text_of(_seg(variant)) for variant in confirmed or targets]
        marks = [*segment.columns.items(), *([(NOTE_COLUMN, DRAFT)] if targets and not confirmed else [])]
        yield unit.line, [("source", segment.source), ("target", texts), *marks]
    require(has_units, f"{path} has no translation unit.")


class Tmx(Catalogue):
    def _read(self) -> None:
        self._file = XmlFile(self.path, self.format)
        units = list(self._file.root.descendants("tu"))
        require(bool(units), f"{self.path} has no translation unit.")
        _, self.language = codes = self._pair(units)
        self._places: list[tuple[Element, Element, Element | None]] = []  # a unit, its source and its target's variant
        for unit in units:
            variants = _variants(unit)
            sources, targets = (variants.get(find_language(code, variants) or "", []) for code in codes)
            if not has_words((segment := _segment(self._file, self.path, unit, sources, targets)).source):
                continue
            variant = next((tuv for tuv in targets if _seg(tuv).text().strip()), targets[0] if targets else None)
            target = segment.text_of(variant and _seg(variant))
            state: State = "unreviewed" if variant and _is_draft(unit, variant) else "finished"
            extra = {"unit": unit.get("tuid"), **segment.columns}
            target, state = (target, state) if has_words(target) else ("", "open")
            self._add(segment.source, unit.line, segment.source, extra, target, state)
            self._places.append((unit, _seg(sources[0]), variant))

    def _pair(self, units: list[Element]) -> tuple[str, str]:
        """Unlike a corpus, the file may not have the target's language yet."""
        codes = list({code.lower(): code for unit in units for code in _variants(unit)}.values())
        header, columns = self._file.root.child("header"), self.format.columns or {}
        source = str(columns.get("source") or self.languages[0] or "")
        target = str(columns.get("target") or parse_code(self.languages[1] or "").tag)
        new = [target] if target and not find_language(target, codes) else []
        if pair := language_pair([*codes, *new], (source, target), header.get("srclang") if header else None):
            return pair
        question = "which language is to be translated into which?"
        raise InputError(f"{self.path} has {', '.join(codes)}: {question} {SET_COLUMNS}")

    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        file, edits = self._file, []
        for place, filling in fillings.items():
            unit, source, variant = self._places[place]
            content = Segment(file, unit, source, is_plain=not source.children()).markup(filling, file.newline)
            notes = "".join(new_element(f"{unit.prefix}note", escaped(f"{AUTHOR}: {note}")) for note in filling.notes)
            if variant is None:
                last = unit.children("tuv")[-1]
                marks = {"lang" if "lang" in last.attributes else "xml:lang": self.language, "creationid": BY_MACHINE}
                edits.append(file.after(last, new_element(last.tag, notes + new_element(source.tag, content), marks)))
            else:
                edits.append(file.setting(variant, {"creationid": BY_MACHINE, "changeid": None}))
                edits += [file.before(_seg(variant), notes)] if notes else []
                edits.append(file.filling(_seg(variant), content))
        return file.saved(edits)

    def _appended(self, places: Sequence[int], output: Self) -> bytes:
        *_, last = output._file.root.descendants("tu")
        units = [self._places[place][0] for place in places]
        return output._file.saved(output._file.after(last, self._file.raw(unit.start, unit.end)) for unit in units)


def _variants(unit: Element) -> dict[str, list[Element]]:
    return grouped((variant.get("xml:lang") or variant.get("lang"), variant) for variant in unit.children("tuv"))


def _segment(tree: Tree, path: Path, unit: Element, sources: Sequence[Element], targets: Sequence[Element]) -> Segment:
    where = f"{path}:{unit.line}: the unit"
    require(all(variant.child("seg") for variant in [*sources, *targets]), f"{where} has a tuv without a seg.")
    require(len({_seg(variant).text() for variant in sources}) < 2, f"{where} has two texts in the source's language.")
    source = _seg(sources[0]) if sources else Element("seg", "seg", {}, unit.line, 0, 0)
    return Segment(tree, unit, source, is_plain=not source.children())


def _is_draft(unit: Element, variant: Element) -> bool:
    """Whether a machine was the last to write it. A variant without an author has its unit's."""
    authors = (element.get(name) for element in (variant, unit) for name in ("changeid", "creationid"))
    return next(filter(None, authors), "") == BY_MACHINE


def _seg(variant: Element) -> Element:
    return variant.children("seg")[0]
