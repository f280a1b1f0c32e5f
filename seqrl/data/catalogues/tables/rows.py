"""What tables share: a row is a unit, which is finished if it has a target that is no draft."""

from dataclasses import replace

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.data.catalogues.unit import Catalogue, Filling, State, Unit
from seqrl.data.readers.examples import to_example
from seqrl.data.readers.file_format import DRAFT, NOTE_COLUMN, Fields
from seqrl.records import Example


class Table(Catalogue):
    def _add_row(self, fields: Fields, line: object) -> bool:
        """Whether the row has a source, and so is a unit."""
        example = to_example(fields, len(self.units), f"{self.path}:{line}")
        if example.source:
            target, *others = example.references or [""]
            key = self._unique(example.source)
            is_draft = is_noted(example) or target in self.drafts
            state: State = ("unreviewed" if is_draft else "finished") if target else "open"
            self.units.append(Unit(replace(example, references=others), (key,), target, state))
        return bool(example.source)


def is_noted(row: Example) -> bool:
    note = str(row.extra.get(NOTE_COLUMN) or "").strip()
    return bool(row.references) and (note == DRAFT if IS_OLD_RUN.get() else bool(note))


def note_of(filling: Filling) -> str:
    return "; ".join(filling.notes) or DRAFT


def place_of(names: list[str], name: str) -> int:
    """That of a column, which is added to `names` if they lack it."""
    names += [] if name in names else [name]
    return names.index(name)
