"""What every format offers: its units, and the same file with translations filled in."""

import html
import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from json import dumps
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.data.catalogues.text_file import head_of
from seqrl.data.readers.file_format import FileFormat
from seqrl.data.readers.languages import Pair
from seqrl.data.readers.lines import stream_lines
from seqrl.data.readers.tables import parse_json_line
from seqrl.data.words import CUE_TAG
from seqrl.errors import InputError, require
from seqrl.protect.choices import notes_on, numeral_for, source_of_form
from seqrl.protect.spans import PLURAL_COUNT, find_spans
from seqrl.records import Example

# Only an open unit is translated, and only a finished one is learnt from. Any other's text may be a person's.
State = Literal["open", "unreviewed", "finished", "locked"]
AUTHOR = "seqrl"  # of notes
CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_COUNT = re.compile(r"%.*(?:[diu]|<PRI\w+>)|.*[({<]\s*(?:n|num\w*|count)\b.*")  # an integer, or one with such a name


@dataclass(slots=True)
class Unit:
    example: Example  # without references
    keys: tuple[Hashable, ...]  # of the texts that translate it in another file; several if it spans cues
    target: str = ""
    state: State = "open"
    note: str = ""  # that any new translation of it gets


@dataclass(slots=True)
class Filling:
    """A unit's new translation. A format adds to its notes what it had to mend."""

    text: str
    notes: list[str] = field(default_factory=list)
    is_whole: bool = True  # or else it is cut, has a gap or is empty
    is_written: bool = True  # which `Catalogue.filled` decides


class Form(NamedTuple):
    """What is translated for a message, or for one of its plural forms."""

    source: str
    columns: Mapping[str, str] = {}


@dataclass
class Draft:
    unit: str
    source: str
    text: str
    notes: list[str]


class Drafts:
    """seqrl's translations in a file that cannot mark them. A hidden file beside it lists them, with their notes."""

    def __init__(self, file: Path) -> None:
        self.path = file.with_name(f".{file.name:.200}.seqrl")
        self._drafts: list[Draft] = []
        for number, line in enumerate(stream_lines(self.path) if self.path.is_file() else (), start=1):
            try:
                self._drafts += [Draft(**parse_json_line(line, f"{self.path}:{number}"))] if line.strip() else []
            except TypeError:
                raise InputError(f"{self.path}:{number}: expected a draft's unit, source, text and notes.") from None
        self._wordings = {_wording(draft.text) for draft in self._drafts}
        self._latest = {draft.unit: draft for draft in self._drafts}

    def __contains__(self, text: str) -> bool:
        """A translation whose words a person has changed is no longer a draft."""
        return bool(self._wordings) and _wording(text) in self._wordings

    def is_outdated(self, unit: str, source: str, text: str) -> bool:
        """Whether the text is still a draft, of a source that the unit no longer has."""
        draft = self._latest.get(unit)
        return draft is not None and draft.text == text and draft.source != source

    def with_further(self, drafts: Iterable[Draft]) -> bytes:
        """The list's new content, with the latest last."""
        lines = [dumps(asdict(draft), ensure_ascii=False) for draft in [*self._drafts, *drafts]]
        return "".join(f"{line}\n" for line in reversed(dict.fromkeys(reversed(lines)))).encode()


class Catalogue(ABC):
    """A file, read whole. A subclass fills `units` when it is made, so that a broken file is refused at once."""

    is_bilingual: ClassVar[bool] = True  # or else a translation takes its source's place

    def __init__(self, path: Path, format: FileFormat, languages: Pair) -> None:
        self.path, self.format, self.languages = path, format, languages
        self.units: list[Unit] = []
        self.language: str | None = None  # of the translations, if the file says
        self.marks_drafts = True  # and holds their notes; or else `drafts` does
        self._guessed_forms: list[Unit] = []  # of plurals, for want of a language
        self._seen: Counter[Hashable] = Counter()
        self._read()

    @abstractmethod
    def _read(self) -> None: ...

    @abstractmethod
    def _write(self, fillings: Mapping[int, Filling]) -> bytes: ...

    @cached_property
    def drafts(self) -> Drafts:
        return Drafts(self.path)

    def check_fillable(self) -> None:
        for unit in self._guessed_forms:
            require(
                unit.state != "open",
                f"{unit.example.origin}: this message needs the target language's plural forms, which are not known. "
                "Set target_lang" + ", or Plural-Forms in the file's header" * self.is_bilingual + ".",
            )

    def follow(self, translation: "Catalogue") -> None:  # noqa: B027
        """Takes its plural forms from a translation in another file."""

    def filled(self, fillings: Mapping[int, Filling], keep_incomplete: bool = False) -> bytes:
        """The file with these translations, by their unit's place. An incomplete one needs a file that can say so."""
        for place, filling in fillings.items():
            _mend(filling, self.units[place])
            filling.is_written = filling.is_whole or self.marks_drafts or keep_incomplete
        return self._write({place: filling for place, filling in fillings.items() if filling.is_written})

    def opening(self, output: Path) -> Self:
        """An earlier output of this file. One that had to become UTF-8 was given its byte-order mark."""
        format = replace(self.format, encoding="utf-8") if head_of(output).startswith(BOM_UTF8) else self.format
        return type(self)(output, format, (self.languages[0], self.language or self.languages[1]))

    def continued_in(self, output: Self) -> Self:
        """The file whose open units are left to do, given an earlier output. All that the output holds stands."""
        theirs = {unit.keys: unit for unit in output.units}
        for unit in self.units:
            other = theirs.get(unit.keys, unit)
            if unit.state == "finished" and other.state != "finished" and other.target != unit.target:
                raise conflict(output, f"{unit.example.describe()} has a finished translation that it lacks")
        return output

    def added_to(self, output: Self) -> bytes | None:
        """An earlier output with the units that it lacks of this file's. None if it lacks none."""
        if not self.is_bilingual:  # whose output gets a unit together with its translation
            return None
        known = {unit.keys for unit in output.units}
        places = self._lacking([place for place, unit in enumerate(self.units) if unit.keys not in known], output)
        if places and (data := self._appended(places, output)) is None:
            raise conflict(output, f"it lacks {self.units[places[0]].example.describe()}, which seqrl cannot add")
        return data if places else None

    def _lacking(self, places: list[int], output: Self) -> list[int]:
        """The units that the output has no place for, given those whose keys it lacks."""
        return places

    def _appended(self, places: Sequence[int], output: Self) -> bytes | None:
        """None if it cannot be done safely."""
        return None

    def texts(self, finished_only: bool) -> dict[Hashable, str]:
        """By key, what this file gives as the translation of another."""
        return {unit.keys[0]: unit.target for unit in self.units if unit.state == "finished" or not finished_only}

    def _add(self, source: str, line: object, key: Hashable, extra: dict[str, Any], target: str, state: State) -> Unit:
        example = Example(source, [], extra, len(self.units), f"{self.path}:{line}")
        self.units.append(unit := Unit(example, (self._unique(key),), target, state))
        return unit

    def _unique(self, key: Hashable) -> Hashable:
        self._seen[key] += 1
        return key, self._seen[key]


def conflict(output: Catalogue, why: str) -> InputError:
    return InputError(
        f"output: cannot go on with {output.path}, because {why}. Update it with your translation tool, "
        "or name another output."
    )


def plural_form(numbers: Sequence[int], singular: str, plural: str, target: str) -> Form:
    """The form that serves these numbers. A target may show the number even if it serves 1 alone."""
    in_singular, in_plural, in_target = (
        Counter(span.text for span in find_spans(text) if span.kind in ("printf", "braces", "qt", "variable"))
        for text in (singular, plural, target)
    )
    number, shows_number = next(iter(in_plural - in_singular), ""), in_target.total() > in_singular.total()
    source = source_of_form([0, 1] if numbers == [1] and shows_number else numbers, singular, plural, number)
    before_a_word = [text for text in in_plural if len(in_plural) == 1 and re.search(rf"{re.escape(text)} \w", plural)]
    count = next(filter(None, [*filter(_COUNT.fullmatch, in_plural), number, *before_a_word]), "")
    numeral = numeral_for(numbers, source != plural)
    return Form(source, {PLURAL_COUNT: f"{numeral} {count}"} if count and not IS_OLD_RUN.get() else {})


def _mend(filling: Filling, unit: Unit) -> None:
    """Programs rely on the white space around a string, and models drop it."""
    source = unit.example.source
    filling.notes += filter(None, [unit.note, *notes_on(source, filling.text)])
    if foreign := set(CONTROL.findall(filling.text)).difference(source):
        filling.text = filling.text.translate(dict.fromkeys(map(ord, foreign)))
        filling.notes.append("control characters are left out")
    if not filling.text.strip():
        filling.text, filling.is_whole = source, False
        filling.notes.append("the translation was empty")
    filling.text = source[: len(source) - len(source.lstrip())] + filling.text.strip() + source[len(source.rstrip()) :]


def _wording(text: str) -> str:
    """What stays the same when a text is escaped, or shared out over cues."""
    return "".join(filter(str.isalnum, html.unescape(CUE_TAG.sub("", text)))) or text
