"""Units as examples, with references and outputs from their own file or from another."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from seqrl.data.catalogues.opening import is_many, open_catalogues
from seqrl.data.catalogues.subtitles import CUE_TEXTS, Subtitles, timing
from seqrl.data.catalogues.unit import Catalogue, Unit
from seqrl.data.readers.file_format import FileFormat
from seqrl.data.readers.languages import Pair
from seqrl.errors import require
from seqrl.records import Example

log = logging.getLogger(__name__)

Translations = dict[str, Catalogue]  # by the name of the file that each translates


class Units:
    """Those of a file, a folder or a glob, in order, but for the locked ones."""

    def __init__(self, name: str | Path, format: FileFormat, languages: Pair = (None, None)) -> None:
        self._name, self._format, self._languages = name, format, languages
        self._files = [(_stem(key), file) for key, file in open_catalogues(name, format, languages).items()]
        self.language = next((file.language for _, file in self._files if file.language), None)
        require(bool(self._units()), f"{name} has only units that are locked.")

    def examples(self, references: Sequence[str | Path] = ()) -> list[Example]:
        """One for each unit. Its references are the finished translations in those files, or else its own."""
        translations = list(map(self._translations, references))
        self._follow(translations[0] if translations else {})
        return self._examples(references, translations)

    def _examples(self, names: Sequence[str | Path], translations: Sequence[Translations]) -> list[Example]:
        columns = [self._texts_in(*column, finished_only=True) for column in zip(names, translations, strict=True)]
        examples = []
        for place, (_, unit) in enumerate(self._units()):
            finished = [unit.target, *unit.example.references] if unit.state == "finished" else []
            texts = [column[place] for column in columns] if columns else finished
            examples.append(replace(unit.example, references=list(filter(str.strip, texts)), id=place))
        return examples

    def corpus(self, references: Sequence[str | Path] = ()) -> Iterator[Example]:
        """The examples that have references. If none has, all are sources alone."""
        examples = self.examples(references)
        is_parallel = any(example.references for example in examples)
        units, total = [unit for _, unit in self._units()], sum(len(file.units) for _, file in self._files)
        left = [unit for unit, example in zip(units, examples, strict=True) if is_parallel and not example.references]
        counts = Counter(_why_unused(unit) for unit in left) + Counter(locked=total - len(units))
        if counts:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
            first = f" The first is {left[0].example.origin}." if left else ""
            log.warning(
                "Leaving out %s units of %s: %s.%s", f"{counts.total():,} of {total:,}", self._name, reasons, first
            )
        if not is_parallel and any(unit.target for unit in units):
            log.warning("No translation in %s is finished, so only its sources are read.", self._name)
        kept = (example for example in examples if example.references or not is_parallel)
        return (replace(example, id=place) for place, example in enumerate(kept))

    def judged(self, name: str | Path | None, references: Sequence[str | Path]) -> tuple[list[Example], list[str]]:
        """The examples, and their translations in that file or else in their own, finished or not. One may be blank."""
        if name is None:
            is_bilingual = all(file.is_bilingual for _, file in self._files)
            require(is_bilingual, f"{self._name} holds one language: give its translation as --hypotheses.")
            examples, texts = self.examples(references), [unit.target for _, unit in self._units()]
            require(any(texts), f"{self._name} holds no translation: give --hypotheses.")
            for example in examples:
                example.references = example.references if references else []
                example.target_lang = example.target_lang or self.language
            return examples, texts
        self._follow(translations := self._translations(name))
        examples = self._examples(references, list(map(self._translations, references)))
        texts = self._texts_in(name, translations, finished_only=False)
        for example, (stem, unit), text in zip(examples, self._units(), texts, strict=True):
            file = translations.get(stem)
            example.target_lang = example.target_lang or (file.language if file else None)
            if text and isinstance(file, Subtitles):  # it may share a sentence out in any way
                turns = [file.turns[key] for key in unit.keys]
                example.extra = {**example.extra, **timing(turns), CUE_TEXTS: [turn.text for turn in turns]}
        return examples, texts

    def _units(self) -> list[tuple[str, Unit]]:
        return [(stem, unit) for stem, file in self._files for unit in file.units if unit.state != "locked"]

    def _translations(self, name: str | Path) -> Translations:
        files = {_stem(key): file for key, file in open_catalogues(name, self._format, self._languages).items()}
        return files if is_many(name) or is_many(self._name) else {self._files[0][0]: files.popitem()[1]}

    def _follow(self, translations: Translations) -> None:
        for stem, file in self._files:
            if stem in translations:
                file.follow(translations[stem])

    def _texts_in(self, name: str | Path, translations: Translations, finished_only: bool) -> list[str]:
        by_stem = {stem: file.texts(finished_only) for stem, file in translations.items()}
        texts, drafts = [], 0
        for stem, unit in self._units():
            parts = [by_stem.get(stem, {}).get(key, "") for key in unit.keys]
            is_draft = finished_only and all(parts) and " ".join(parts) in translations[stem].drafts
            texts.append(" ".join(parts) if all(parts) and not is_draft else "")
            drafts += is_draft
        require(any(texts), f"{name} has no {'finished ' * finished_only}translation of a unit of {self._name}.")
        if drafts:
            log.warning("%s translation(s) in %s are seqrl's own drafts, and no references.", f"{drafts:,}", name)
        return texts


def _why_unused(unit: Unit) -> str:
    return "fuzzy or unreviewed" if unit.target and unit.state != "finished" else "untranslated"


def _stem(path: Path) -> str:
    """A template and its translation differ in their extension."""
    return str(translated_name(path)).removesuffix(".gz")


def translated_name(path: Path) -> Path:
    name = path.name
    for ending in (".pot", ".pot.gz"):
        name = name[: -len(ending)] + ending.replace("pot", "po") if name.lower().endswith(ending) else name
    return path.with_name(name)
