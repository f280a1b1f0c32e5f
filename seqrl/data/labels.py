"""Texts with labels, from which a classifier learns."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from seqrl.data.readers.file_format import FileFormat, plain
from seqrl.data.readers.tables import is_table, read_roles, to_text
from seqrl.data.segments import Segments
from seqrl.errors import require
from seqrl.records import Example

LABEL_ROLES = ("text", "label")
SPOILED = "spoiled"  # a further label, of texts that seqrl makes up
MOST_LABELS = 100
NO_VALUES = {"NaN", "#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"}  # as spreadsheets write them
WITHOUT_LABELS = "For texts that are all as wanted, use the reward Wording"


@dataclass
class Labelled(Example):
    """Its `source` is the text."""

    label: str = ""


def read_labelled(path: str, format: FileFormat = FileFormat()) -> list[Labelled]:
    """A table with `text` and `label`. A row that lacks either is left out: nobody has labelled it yet.

    Labels that differ only in case, a final period or the spaces around them are one label, with its first spelling.
    """
    require(is_table(path), f"{path} is no table with the columns text and label. {WITHOUT_LABELS}")
    texts, spellings = [], dict[str, str]()
    for origin, cells in read_roles(path, format, LABEL_ROLES):
        text, label = to_text(cells["text"], format.column("text"), origin), label_in(cells["label"])
        require(plain(label) != SPOILED, f"{origin}: seqrl uses the label {SPOILED!r} itself. Call yours otherwise")
        if text and label:
            texts.append(Labelled(text, origin=origin, label=spellings.setdefault(plain(label), label)))
    require(bool(texts), f"{path} has no row with a text and a label.")
    require(
        len(spellings) <= MOST_LABELS,
        f"{path} has {len(spellings):,} different labels, and the limit is {MOST_LABELS}. Are its columns swapped?",
    )
    return texts


def readable(texts: Sequence[Labelled], segments: Segments) -> list[Labelled]:
    """Those that an encoder reads to their end, since a label may be due to any part of a text."""
    return list(compress(texts, segments.fit([(text.source,) for text in texts])))


def label_in(cell: object) -> str:
    """Where some rows have no label, pandas makes NaN of those, and 1.0 of 1."""
    is_missing = cell is None or (isinstance(cell, float) and math.isnan(cell))
    label = "" if is_missing else unicodedata.normalize("NFKC", str(cell)).strip().removesuffix(".")
    return "" if label in NO_VALUES else re.sub(r"^(-?\d+)\.0+$", r"\1", label)


def labels_of(texts: Sequence[Labelled]) -> list[str]:
    """Those of a classifier that learns from the texts, in the order of its outputs."""
    labels = sorted({text.label for text in texts})
    require(len(labels) > 1, f"every text from {texts[0].origin} on has the label {labels[0]!r}. {WITHOUT_LABELS}")
    return [*labels, SPOILED]
