"""Reads the runs' folders, and fills the template."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from seqrl.analysis.report.changes import Change, read_changes
from seqrl.analysis.report.curves import COLOURS, draw_curves
from seqrl.requirements.findings import exact_percent, percent
from seqrl.runs import results


@dataclass
class RunPage:
    name: str
    colour: str
    record: results.RunRecord
    config: str
    metrics: list[dict[str, Any]]
    alarms: list[dict[str, Any]]
    changes: list[Change]

    @property
    def steps(self) -> int:
        return max((row["step"] for row in self.metrics), default=0)

    @property
    def latest(self) -> dict[str, Any]:
        return {name: value for row in self.metrics for name, value in row.items()}

    @property
    def first(self) -> dict[str, Any]:
        return {name: value for row in self.metrics if row["step"] == 0 for name, value in row.items()}


def render(roots: Sequence[Path]) -> str:
    pages = [_read(root, COLOURS[number % len(COLOURS)]) for number, root in enumerate(roots)]
    curves = draw_curves([(page.metrics, page.colour, [alarm["step"] for alarm in page.alarms]) for page in pages])
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["duration"] = lambda seconds: str(timedelta(seconds=round(seconds)))
    environment.filters |= {"percent": percent, "exact_percent": exact_percent}
    environment.filters["describe_overlap"] = results.describe_overlap
    return environment.get_template("page.html").render(runs=pages, curves=curves)


def _read(root: Path, colour: str) -> RunPage:
    record, config = (
        results.RunRecord.read(root),
        yaml.safe_dump(results.read_config(root), allow_unicode=True, sort_keys=False),
    )
    alarms = list(results.read_log(root / results.ALARMS_FILE))
    return RunPage(str(root), colour, record, config, results.read_metrics(root), alarms, read_changes(root, record))
