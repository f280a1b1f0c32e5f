"""What evaluators and classifiers learn from: translations that were scored or ranked, and texts with labels."""

import logging
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

from seqrl.data.readers.file_format import FileFormat, plain
from seqrl.data.readers.tables import is_table, read_roles, to_text
from seqrl.data.segments import Segments
from seqrl.errors import InputError, require
from seqrl.records import Example

log = logging.getLogger(__name__)

SCORE_ROLES, RANKING_ROLES = ("source", "hypothesis", "score"), ("source", "better", "worse")
LABEL_ROLES = ("text", "label")
SPOILED = "spoiled"  # a further label, of texts that seqrl makes up
MOST_LABELS = 100
NO_VALUES = {"NaN", "#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!"}  # as spreadsheets write them
WITHOUT_LABELS = "For texts that are all as wanted, use the reward Wording"


@dataclass
class Judgement(Example):
    """An output for a source, with a score for it, or with outputs that are worse."""

    hypothesis: str = ""
    score: float | None = None
    worse: list[str] = field(default_factory=list)


def read_scores(path: str | Path, format: FileFormat = FileFormat(), with_reference: bool = False) -> list[Judgement]:
    """Read a table with a source, a hypothesis and its score in each row. One without a hypothesis is left out."""
    rows = list(_rows(path, format, SCORE_ROLES, with_reference))
    # A comma is a decimal point unless the file has points as well, where it could group thousands.
    has_points = any("." in _numeral(cells["score"]) for _, cells in rows)
    for judgement, cells in rows:
        where = f"{judgement.origin}: the column {format.column('score')!r}"
        judgement.score = _number(cells["score"], not has_points, where)
    return [judgement for judgement, _ in rows]


def read_rankings(path: str | Path, format: FileFormat = FileFormat(), with_reference: bool = False) -> list[Judgement]:
    """Read a table with a source, a better and a worse translation in each row. One with neither is left out."""
    return [judgement for judgement, _ in _rows(path, format, RANKING_ROLES, with_reference)]


def _rows(
    path: str | Path, format: FileFormat, roles: Sequence[str], with_reference: bool
) -> Iterator[tuple[Judgement, Mapping[str, Any]]]:
    """A row without any translation may hold a spreadsheet's totals or units, in any language."""
    roles, kept, left_out = [*roles, *["target"] * with_reference], 0, []
    for index, (origin, cells) in enumerate(read_roles(path, format, roles)):
        texts = {role: to_text(cells[role], format.column(role), origin) for role in roles if role != "score"}
        hypothesis, *worse = (texts[role] for role in ("hypothesis", "better", "worse") if role in texts)
        references = [texts["target"]] if with_reference else []
        judgement = Judgement(texts["source"], references, id=index, origin=origin, hypothesis=hypothesis, worse=worse)
        if not (hypothesis or any(worse)):
            left_out.append(judgement)
            continue
        require(bool(judgement.source), f"{origin}: the column {format.column('source')!r} is empty.")
        require(
            all(references), f"{origin}: the column {format.column('target')!r} is empty, but with_reference is set."
        )
        kept += 1
        yield judgement, cells
    require(kept > 0, f"{path} has no rows with a translation.")
    if left_out:
        log.warning("Leaving out %d row(s) without a translation, such as %s.", len(left_out), left_out[0].describe())


def _numeral(value: object) -> str:
    """With full-width digits and the typographic minus as ASCII."""
    return unicodedata.normalize("NFKC", str(value)).replace("−", "-")


def _number(value: object, decimal_comma: bool, where: str) -> float:
    try:
        number = float(_numeral(value).replace(",", ".") if decimal_comma else _numeral(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        is_mixed = not decimal_comma and "," in str(value)
        advice = " The column has points too, so a comma or a point may group thousands. Remove those." * is_mixed
        raise InputError(f"{where} must hold a number, not {value!r:.50}.{advice}")
    return number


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
