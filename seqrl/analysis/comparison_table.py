"""The columns that `compare` and `sweep` print, and write as CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from statistics import fmean

from tabulate import tabulate

from seqrl.analysis.seed_groups import System
from seqrl.analysis.significance import Measure, Result
from seqrl.rewards.lexical.corpus import TITLES

Results = Mapping[Measure, Sequence[Result]]  # one for each system


def is_trained_on(system: System, measure: Measure) -> bool:
    return any(measure.measures in record.trained_on for record in system.records)


def _seconds(system: System, clock: str = "seconds") -> float | None:
    times = [getattr(record, clock) for record in system.records]
    return fmean(times) if times and None not in times else None


def table(systems: Sequence[System], results: Results) -> str:
    columns = [("system", [system.name for system in systems]), ("runs", [str(len(system.runs)) for system in systems])]
    for measure, by_system in results.items():
        cells = [_cell(measure, system, result) for system, result in zip(systems, by_system, strict=True)]
        columns.append((TITLES.get(measure.name, measure.name), cells))
        if measure.measures:
            columns.append(("p", ["" if one.p_value is None else f"{one.p_value:.3f}" for one in by_system]))
    for title, clock in (("training", "seconds"), ("CPU", "cpu_seconds")):
        times = [_seconds(system, clock) for system in systems]
        columns.append((title, ["" if time is None else "{}:{:02}".format(*divmod(round(time), 60)) for time in times]))
    headers, cells_by_column = zip(*((title, cells) for title, cells in columns if any(cells)), strict=True)
    return tabulate(list(zip(*cells_by_column, strict=True)), headers, disable_numparse=True)


def _cell(measure: Measure, system: System, result: Result) -> str:
    digits = 2 if measure.name in TITLES else 3
    spread = "" if result.deviation is None else f" ± {result.deviation:.{digits}f}"
    return f"{result.mean:.{digits}f}{spread}" + "*" * is_trained_on(system, measure)


def csv_lines(systems: Sequence[System], results: Results) -> list[str]:
    """A row for each system and metric."""
    rows: list[list[object]] = [["system", "runs", "seconds", "metric", "mean", "deviation", "p", "trained_on"]]
    for place, system in enumerate(systems):
        for measure, by_system in results.items():
            result, start = by_system[place], [system.name, len(system.runs), _seconds(system), measure.name]
            rows.append([*start, result.mean, result.deviation, result.p_value, is_trained_on(system, measure)])
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell) for cell in row] for row in rows)
    return text.getvalue().split("\r\n")[:-1]


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    if isinstance(cell, float):
        return f"{cell:.6g}"
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
