"""Units as examples, with references and outputs from their own file or from another."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from seqrl.data.catalogues.finding import is_many
from seqrl.data.catalogues.opening import open_catalogues
from seqrl.data.catalogues.subtitles import CUE_TEXTS, Subtitles, timing
from seqrl.data.catalogues.unit import Catalogue, Unit
from seqrl.data.readers.file_format import FileFormat
from seqrl.data.readers.languages import Pair
from seqrl.errors import require
from seqrl.records import Example

log = logging.getLogger(__name__)


class Units:
    """Those of a file, a folder or a glob, in order, but for the locked ones."""

    def __init__(self, name: str | Path, format: FileFormat, languages: Pair = (None, None)) -> None:
        self._name, self._format, self._languages = name, format, languages
        files = open_catalogues(name, format, languages)
        self.language = next((file.language for file in files.values() if file.language), None)
        self._is_bilingual = all(one.is_bilingual for one in files.values())
        self._units = [(_stem(key), unit) for key, one in files.items() for unit in one.units if unit.state != "locked"]
        self._locked = sum(len(one.units) for one in files.values()) - len(self._units)
        require(bool(self._units), f"{name} has only units that are locked.")

    def examples(self, references: Sequence[str | Path] = ()) -> list[Example]:
        """One for each unit. Its references are the finished translations in those files, or else its own."""
        columns = [self._texts_in(name, self._files_in(name), finished_only=True) for name in references]
        examples = []
        for place, (_, unit) in enumerate(self._units):
            own = [unit.target, *unit.example.references] if unit.state == "finished" else []
            texts = [column[place] for column in columns] if columns else own
            examples.append(replace(unit.example, references=list(filter(str.strip, texts)), id=place))
        return examples

    def corpus(self, references: Sequence[str | Path] = ()) -> Iterator[Example]:
        """The examples that have references. If none has, all are sources alone."""
        examples = self.examples(references)
        is_parallel = any(example.references for example in examples)
        left = [unit for (_, unit), e in zip(self._units, examples, strict=True) if is_parallel and not e.references]
        counts = Counter(_why_unused(unit) for unit in left) + Counter(locked=self._locked)
        if counts:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
            first = f" The first is {left[0].example.origin}." if left else ""
            numbers = f"{counts.total():,} of {len(examples) + self._locked:,}"
            log.warning("Leaving out %s units of %s: %s.%s", numbers, self._name, reasons, first)
        if not is_parallel and any(unit.target for _, unit in self._units):
            log.warning("No translation in %s is finished, so only its sources are read.", self._name)
        kept = (example for example in examples if example.references or not is_parallel)
        return (replace(example, id=place) for place, example in enumerate(kept))

    def judged(self, name: str | Path | None, references: Sequence[str | Path]) -> tuple[list[Example], list[str]]:
        """The examples, and their translations in that file or else in their own, finished or not. One may be blank."""
        examples = self.examples(references)
        if name is None:
            require(self._is_bilingual, f"{self._name} holds one language: give its translation as --hypotheses.")
            texts = [unit.target for _, unit in self._units]
            require(any(texts), f"{self._name} holds no translation: give --hypotheses.")
            return [example if references else replace(example, references=[]) for example in examples], texts
        files = self._files_in(name)
        texts = self._texts_in(name, files, finished_only=False)
        for example, (_, unit), file, text in zip(examples, self._units, files, texts, strict=True):
            if text and isinstance(file, Subtitles):  # it may share a sentence out in any way
                turns = [file.turns[key] for key in unit.keys]
                example.extra = {**example.extra, **timing(turns), CUE_TEXTS: [turn.text for turn in turns]}
        return examples, texts

    def _files_in(self, name: str | Path) -> list[Catalogue | None]:
        """For each unit, the one of those files that would hold its translation."""
        files = {_stem(key): file for key, file in open_catalogues(name, self._format, self._languages).items()}
        is_single = not is_many(name) and not is_many(self._name)
        return [next(iter(files.values())) if is_single else files.get(stem) for stem, _ in self._units]

    def _texts_in(self, name: str | Path, files: Sequence[Catalogue | None], finished_only: bool) -> list[str]:
        by_file = {file: file.texts(finished_only) if file else {} for file in set(files)}
        texts, drafts = [], 0
        for (_, unit), file in zip(self._units, files, strict=True):
            parts = [by_file[file].get(key, "") for key in unit.keys]
            is_draft = finished_only and all(parts) and file is not None and " ".join(parts) in file.drafts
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
