"""What `compare` and `sweep` compare, which is runs with the seeds of a recipe together, and the table of it."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path
from statistics import fmean
from typing import Any

from tabulate import tabulate

from seqrl.analysis.significance import Measure, Result
from seqrl.data.readers.file_format import check_supported
from seqrl.data.readers.lines import read_lines
from seqrl.data.readers.tables import is_table
from seqrl.errors import InputError, require
from seqrl.records import Example
from seqrl.rewards.lexical.sacre import TITLES
from seqrl.runs.results import RunRecord, read_config, read_outputs

SEEDS = {"seed_everything", "seed"}
NO_EFFECT = {"default_root_dir", "keep_rollouts", "report", "enable_progress_bar"}

Results = Mapping[Measure, Sequence[Result]]  # one for each system


@dataclass
class Run:
    """A run's outputs, or those of a file, about which nothing else is known."""

    name: str
    hypotheses: list[str]
    examples: list[Example] | None = None
    record: RunRecord | None = None
    config: Any = None

    @classmethod
    def read(cls, name: str, split: str, encoding: str) -> "Run":
        if not (path := Path(name)).is_dir():
            check_supported(path)
            require(not is_table(path), f"{name}: give a run's folder, or plain text")
            return cls(name, read_lines(path, encoding))
        record, config, (examples, hypotheses) = RunRecord.read(path), read_config(path), read_outputs(path, split)
        return cls(str(path), hypotheses, examples, record, config)

    def check(self, corpus: Sequence[Example], corpus_name: str, with_references: bool) -> None:
        require(
            len(self.hypotheses) == len(corpus),
            f"{self.name} has {len(self.hypotheses)} outputs, but {corpus_name} has {len(corpus)} sentences",
        )
        for example, wanted in zip(self.examples or corpus, corpus, strict=True):
            if example.source != wanted.source:
                raise InputError(f"{example.describe()} translates another source than {wanted.describe()}")
            if with_references and example.references != wanted.references:
                raise InputError(
                    f"{example.origin} has other references than {wanted.origin}: choose some by --references"
                )

    def is_another_seed_of(self, other: "Run") -> bool:
        if self.record is None or other.record is None or self.record.data != other.record.data:
            return False
        if any(
            other.record.other_files.get(name, digest) != digest for name, digest in self.record.other_files.items()
        ):
            return False
        config, other_config = _without(self.config, NO_EFFECT), _without(other.config, NO_EFFECT)
        return bool(config != other_config and _without(config, SEEDS) == _without(other_config, SEEDS))


@dataclass
class System:
    """Runs that differ only by seed."""

    runs: list[Run]

    @property
    def name(self) -> str:
        names = [run.name for run in self.runs]
        shared = commonprefix(names)  # noqa: RUF071
        return names[0] if len(names) == 1 else f"{shared}{{{','.join(name[len(shared) :] for name in names)}}}"

    @property
    def records(self) -> list[RunRecord]:
        return [run.record for run in self.runs if run.record is not None]


def group(runs: Sequence[Run]) -> list[System]:
    """In the order of each system's first run."""
    systems: list[System] = []
    for run in runs:
        fitting = [system for system in systems if all(run.is_another_seed_of(other) for other in system.runs)]
        if fitting:
            fitting[0].runs.append(run)
        else:
            systems.append(System([run]))
    return systems


def _without(config: Any, keys: set[str]) -> Any:
    if not isinstance(config, dict):
        return config
    return {key: _without(value, keys) for key, value in config.items() if key not in keys}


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
            columns.append(("p", ["" if result.p_value is None else f"{result.p_value:.3f}" for result in by_system]))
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
