"""What tables share: a row is a unit, which is finished if it has a target."""

from dataclasses import replace

from seqrl.data.catalogues.unit import AUTHOR, Catalogue, Unit
from seqrl.data.readers.examples import to_example
from seqrl.data.readers.file_format import Fields

NOTE_COLUMN = f"{AUTHOR}_note"


class Table(Catalogue):
    def _add_row(self, fields: Fields, line: object) -> bool:
        """Whether the row has a source, and so is a unit."""
        example = to_example(fields, len(self.units), f"{self.path}:{line}")
        if example.source:
            target, *others = example.references or [""]
            key = self._unique(example.source)
            self.units.append(
                Unit(replace(example, references=others), (key,), target, "finished" if target else "open")
            )
        return bool(example.source)


def place_of(names: list[str], name: str) -> int:
    """That of a column, which is added to `names` if they lack it."""
    names += [] if name in names else [name]
    return names.index(name)
