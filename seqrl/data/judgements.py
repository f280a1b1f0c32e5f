"""Tables of translations that were scored or ranked, from which an evaluator learns."""

import logging
import math
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seqrl.data.readers.file_format import FileFormat
from seqrl.data.readers.tables import read_roles, to_text
from seqrl.errors import InputError, require
from seqrl.records import Example

log = logging.getLogger(__name__)

SCORE_ROLES, RANKING_ROLES = ("source", "hypothesis", "score"), ("source", "better", "worse")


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
