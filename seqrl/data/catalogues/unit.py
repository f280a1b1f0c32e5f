"""What every format offers: its units, and the same file with translations filled in."""

import logging
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from seqrl.data.readers.file_format import FileFormat
from seqrl.data.readers.languages import Pair
from seqrl.records import Example

log = logging.getLogger(__name__)

# Only an open unit is translated, and only a finished one is learnt from. An open one may hold a fuzzy match.
State = Literal["open", "unreviewed", "finished", "locked"]
AUTHOR = "seqrl"  # of notes
CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass(slots=True)
class Unit:
    example: Example  # without references
    keys: tuple[Hashable, ...]  # of the texts that translate it in another file; several if it spans cues
    target: str = ""
    state: State = "open"


@dataclass(slots=True)
class Filling:
    """A unit's new translation. A format adds to its notes what it had to mend."""

    text: str
    notes: list[str] = field(default_factory=list)


class Catalogue(ABC):
    """A file, read whole. A subclass fills `units` when it is made, so that a broken file is refused at once."""

    is_bilingual: ClassVar[bool] = True  # or else a translation takes its source's place

    def __init__(self, path: Path, format: FileFormat, languages: Pair) -> None:
        self.path, self.format, self.languages = path, format, languages
        self.units: list[Unit] = []
        self.language: str | None = None  # of the translations, if the file says
        self.holds_notes = True
        self._seen: Counter[Hashable] = Counter()
        self._read()

    @abstractmethod
    def _read(self) -> None: ...

    @abstractmethod
    def _write(self, fillings: Mapping[int, Filling]) -> bytes: ...

    def filled(self, fillings: Mapping[int, Filling]) -> bytes:
        """The file with these translations, which are given by their unit's place."""
        for place, filling in fillings.items():
            _mend(filling, self.units[place].example.source)
        data = self._write(fillings)
        noted = [(self.units[place].example.origin, one.notes) for place, one in fillings.items() if one.notes]
        if noted and self.holds_notes:
            origins = list(dict.fromkeys(origin for origin, _ in noted))
            first = ", ".join(origins[:3]) + ", ..." * (len(origins) > 3)
            log.warning("%s unit(s) have a note from %s in the output: %s", f"{len(noted):,}", AUTHOR, first)
        for origin, notes in () if self.holds_notes else noted:
            log.warning("%s: %s.", origin, "; ".join(notes))
        return data

    def texts(self, finished_only: bool) -> dict[Hashable, str]:
        """By key, what this file gives as the translation of another."""
        if not self.is_bilingual:
            return {unit.keys[0]: unit.example.source for unit in self.units}
        return {unit.keys[0]: unit.target for unit in self.units if unit.state == "finished" or not finished_only}

    def _add(self, source: str, line: object, key: Hashable, extra: dict[str, Any], target: str, state: State) -> None:
        example = Example(source, [], extra, len(self.units), f"{self.path}:{line}")
        self.units.append(Unit(example, (self._unique(key),), target, state))

    def _unique(self, key: Hashable) -> Hashable:
        self._seen[key] += 1
        return key, self._seen[key]


def _mend(filling: Filling, source: str) -> None:
    """Programs rely on the white space around a string, and models drop it."""
    if foreign := set(CONTROL.findall(filling.text)).difference(source):
        filling.text = filling.text.translate(dict.fromkeys(map(ord, foreign)))
        filling.notes.append("control characters are left out")
    if not filling.text.strip():
        filling.text = source
        filling.notes.append("the translation was empty, so this is the source")
    filling.text = source[: len(source) - len(source.lstrip())] + filling.text.strip() + source[len(source.rstrip()) :]
