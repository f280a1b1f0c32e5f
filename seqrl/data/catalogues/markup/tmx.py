"""A translation memory that is to be filled in. As a corpus, `readers/tmx.py` streams it."""

from collections.abc import Mapping, Sequence
from typing import Self

from seqrl.data.catalogues.locales import parts_of
from seqrl.data.catalogues.markup.inline import Segment, has_words
from seqrl.data.catalogues.markup.tree import Element, XmlFile, escaped, new_element
from seqrl.data.catalogues.unit import AUTHOR, Catalogue, Filling, State
from seqrl.data.readers.languages import find_language
from seqrl.data.readers.tmx import BY_MACHINE, is_draft
from seqrl.data.shown_text import MARKUP_COLUMN
from seqrl.errors import InputError, require


class Tmx(Catalogue):
    def _read(self) -> None:
        self._file = XmlFile(self.path, self.format)
        units = list(self._file.root.descendants("tu"))
        require(bool(units), f"{self.path} has no translation unit.")
        source_code, self.language = self._pair(units)
        self._places: list[tuple[Element, Element, Element | None]] = []  # a unit, its source and its target's variant
        for unit in units:
            sources, targets = _variants(unit, source_code), _variants(unit, self.language)
            where = f"{self.path}:{unit.line}: the unit"
            require(all(variant.child("seg") for variant in [*sources, *targets]), f"{where} has a tuv without a seg.")
            require(
                len({variant.text() for variant in sources}) < 2, f"{where} has two texts in the source's language."
            )
            if not sources or not has_words((segment := Segment(self._file, _seg(sources[0]))).source):
                continue
            variant = next((one for one in targets if _seg(one).text().strip()), targets[0] if targets else None)
            target = segment.text_of(variant and _seg(variant))
            state: State = "unreviewed" if variant and is_draft(variant.attributes) else "finished"
            extra = {"unit": unit.get("tuid"), MARKUP_COLUMN: "xml"}
            target, state = (target, state) if has_words(target) else ("", "open")
            self._add(segment.source, unit.line, segment.source, extra, target, state)
            self._places.append((unit, _seg(sources[0]), variant))

    def _pair(self, units: list[Element]) -> tuple[str, str]:
        """Unlike a corpus, the file may not have the target's language yet."""
        codes = list({code.lower(): code for u in units for code in map(_code, u.children("tuv"))}.values())
        header, columns = self._file.root.child("header"), self.format.columns or {}
        source, target = (
            str(columns.get(role) or "-".join(parts_of(hint or "")))
            for role, hint in zip(("source", "target"), self.languages, strict=True)
        )
        target = find_language(target, codes) or target
        others = [code for code in codes if code != target]
        declared = header.get("srclang") if header else ""
        found = others[0] if len(others) == 1 and not source else find_language(source or declared, others)
        others = [code for code in others if code != found]
        if found is None or not (target or len(others) == 1):
            raise InputError(
                f"{self.path} has {', '.join(codes)}: which language is to be translated into which? "
                "Set columns.source and columns.target."
            )
        return found, target or others[0]

    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        file, edits = self._file, []
        for place, filling in fillings.items():
            unit, source, variant = self._places[place]
            content = Segment(file, source).markup(filling)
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


def _code(variant: Element) -> str:
    return variant.get("xml:lang") or variant.get("lang")


def _variants(unit: Element, code: str) -> list[Element]:
    variants = unit.children("tuv")
    found = find_language(code, set(map(_code, variants)))
    return [variant for variant in variants if _code(variant) == found]


def _seg(variant: Element) -> Element:
    return variant.children("seg")[0]
