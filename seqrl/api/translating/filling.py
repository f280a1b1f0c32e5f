"""The format `same`: the input's files, or their earlier outputs, with translations in their open units."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from time import monotonic

from seqrl.api.files import exit_on_signals, flaws_of, has_content, is_stream, write_bytes
from seqrl.api.models import check_language
from seqrl.api.translating.options import TranslateOptions, outputs
from seqrl.data.catalogues.opening import open_catalogues
from seqrl.data.catalogues.unit import Catalogue, Draft, Drafts, Filling, Unit
from seqrl.data.readers.file_format import suffix_of
from seqrl.data.readers.lines import opened
from seqrl.data.translate_input import with_search_fields
from seqrl.records import Example
from seqrl.search import Translation

log = logging.getLogger(__name__)

SAVE_EVERY = 300  # seconds, for a process that is killed outright


class Job:
    """One input file and its output. That is read anew when it has changed, since a person may be at work on it."""

    def __init__(self, source: Catalogue, path: Path | None, overwrite: bool, keep_incomplete: bool) -> None:
        self._source, self._path = source, path
        self._overwrite, self._keep_incomplete = overwrite, keep_incomplete
        self.is_kept = path is not None and not is_stream(path)
        self._earlier: tuple[object, Catalogue] | None = None  # with the version of its file
        self.translations: dict[Hashable, Translation] = {}
        self.saved: dict[Hashable, tuple[Example, Filling]] = {}
        self._additions()
        self.file()

    @property
    def language(self) -> str | None:
        return (self._output() or self._source).language or self._source.language

    def file(self) -> Catalogue:
        """The one whose open units are to be translated."""
        earlier = self._output()
        return self._source if earlier is None else self._source.continued_in(earlier)

    def start(self) -> None:
        """Gives an earlier output the input's new units."""
        self.file().check_fillable()
        if additions := self._additions():
            write_bytes([additions], self._path)
            self.file().check_fillable()

    def save(self) -> None:
        file = self.file()
        waiting = {place: _identity(unit) for place, unit in enumerate(file.units) if unit.state == "open"}
        fillings = {
            place: _filling(self.translations[key]) for place, key in waiting.items() if key in self.translations
        }
        if not fillings and file.is_bilingual and self._output() is not None:
            return
        data = file.filled(fillings, self._keep_incomplete)
        results = {waiting[place]: (file.units[place].example, filling) for place, filling in fillings.items()}
        if self._path is not None and self.is_kept and not file.marks_drafts:
            _list_drafts(self._path, results.values())
        if self._path is None or self._output() is None or data != _content(self._path):
            write_bytes([data], self._path)
        self.saved |= results

    def _additions(self) -> bytes | None:
        earlier = self._output()
        return None if earlier is None else self._source.added_to(earlier)

    def _output(self) -> Catalogue | None:
        """None also for a mere copy of the input."""
        path, source = self._path, self._source
        if path is None or self._overwrite or not has_content(path):
            return None
        version = path.stat().st_mtime_ns, path.stat().st_size, path.stat().st_ino
        if self._earlier is None or self._earlier[0] != version:
            if not source.is_bilingual and _content(path) == _content(source.path):
                return None
            self._earlier = version, source.opening(path)
            check_language(source.language, self._earlier[1].language, f"{source.path} is for")
        return self._earlier[1]


class Filler:
    """Reads the files when it is made."""

    def __init__(self, options: TranslateOptions) -> None:
        self._options = options
        self._outputs = {} if options.output == "-" else outputs(options.input, str(options.output))
        self._open(options.target_lang)

    def _open(self, language: str | None) -> None:
        options = self._options
        files = open_catalogues(options.input, options.file_format, (options.source_lang, language))
        self._jobs = [
            Job(file, self._outputs.get(key), options.overwrite, options.keep_incomplete) for key, file in files.items()
        ]

    @property
    def language(self) -> str | None:
        return next(filter(None, (job.language for job in self._jobs)), None)

    @property
    def sources(self) -> list[Example]:
        return [unit.example for job in self._jobs for unit in job.file().units]

    @property
    def standing(self) -> list[Unit]:
        """Those that have their translation already."""
        units = (unit for job in self._jobs for unit in job.file().units)
        return [unit for unit in units if unit.target and unit.state in ("unreviewed", "finished")]

    def start(self, language: str | None) -> list[Example]:
        """What is to be translated into the model's language, which a template needs for its plural forms."""
        for job in self._jobs:
            check_language(language, job.language)
        if language and not self._options.target_lang and not all(job.language for job in self._jobs):
            self._open(language)
        for job in self._jobs:
            job.start()
        units = [(job, unit, file.path) for job in self._jobs for file in [job.file()] for unit in file.units]
        states = Counter(unit.state for _, unit, _ in units)
        left = ", ".join(f"{count:,} {state}" for state, count in states.items() if state != "open")
        numbers = f"{states['open']:,} of {len(units):,}"
        log.info("Translating %s units.%s", numbers, left and f" Left alone: {left}.")
        self._waiting = [(job, unit, path) for job, unit, path in units if unit.state == "open"]
        return [
            replace(with_search_fields(unit.example) if suffix_of(path) == ".jsonl" else unit.example, id=number)
            for number, (_, unit, path) in enumerate(self._waiting)
        ]

    def write(self, translations: Iterable[tuple[int, Translation]]) -> None:
        """Takes them by their examples' ids, in any order. Whatever stops the work, those that have come are saved."""
        last_save = monotonic()
        with exit_on_signals():
            try:
                for number, translation in translations:
                    job, unit, _ = self._waiting[number]
                    job.translations[_identity(unit)] = translation
                    if monotonic() - last_save > SAVE_EVERY:
                        self._save_begun()
                        last_save = monotonic()
                for job in self._jobs:
                    job.save()
            except BaseException:
                self._save_begun()
                kept = sum(filling.is_written for job in self._jobs for _, filling in job.saved.values())
                how = "Run it again" + " without --overwrite" * self._options.overwrite + " to go on."
                log.warning("Stopped before the end. %s new translation(s) are in the output. %s", f"{kept:,}", how)
                raise

    def report(self) -> list[str]:
        """Sums up the notes, and says of each translation that was left out where and why."""
        results = sorted((pair for job in self._jobs for pair in job.saved.values()), key=lambda pair: pair[0].id)
        lines = [(filling, f"{example.origin}: {'; '.join(filling.notes)}") for example, filling in results]
        if noted := [line for filling, line in lines if filling.notes and filling.is_written]:
            where = "the output, or in the hidden .seqrl file beside it"
            log.warning("%s unit(s) have a note in %s. The first is %s.", f"{len(noted):,}", where, noted[0])
        return [line for filling, line in lines if not filling.is_written]

    def _save_begun(self) -> None:
        for job in self._jobs:
            if job.is_kept and job.translations.keys() - job.saved.keys():
                job.save()


def _content(path: Path) -> bytes:
    with opened(path) as file:
        return file.read()


def _identity(unit: Unit) -> Hashable:
    return unit.keys, unit.example.source


def _filling(translation: Translation) -> Filling:
    flaws = flaws_of(translation)
    misses = [f"misses the requirement {name}" for name in translation.fails or ()]
    # A text that is forced to fit may have lost its meaning.
    changes = [] if translation.unmended is None else [f"changed to meet a requirement, from {translation.unmended!r}"]
    return Filling(translation.text, [*flaws, *misses, *changes], is_whole=not flaws)


def _list_drafts(path: Path, results: Iterable[tuple[Example, Filling]]) -> None:
    new = [
        Draft(example.extra.get("unit", example.origin), example.source, filling.text, filling.notes)
        for example, filling in results
        if filling.is_written
    ]
    if new:
        write_bytes([(drafts := Drafts(path)).with_further(new)], drafts.path)
