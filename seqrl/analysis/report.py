"""One self-contained page about one run or several. It reads their folders, and fills the template."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from seqrl.analysis.changes import Change, read_changes
from seqrl.analysis.plots import COLOURS, draw_curves
from seqrl.requirements.findings import exact_percent, percent
from seqrl.runs import results

# The page gets passed around, and any other text in a config may be a path, an address or a secret.
SHOWN_TEXTS = {
    *("task", "class_path", "monitor", "mode", "source_lang", "target_lang", "context", "unit"),
    *("accelerator", "strategy", "precision", "dtype", "rollout_dtype", "likelihood_steps", "control", "normalization"),
}
OWN_CLASSES = ("seqrl.", "torch.")  # of any other, such as a logger, the page shows no arguments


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
    def trained_on(self) -> list[str]:
        """An evaluator is known by its kind and its path, of which the kind is enough here."""
        has_no_path = re.compile(r"the .*|\w+ of the source").fullmatch
        names = (name if has_no_path(name) else name.partition(" ")[0] for name in self.record.trained_on)
        return list(dict.fromkeys(names))

    @property
    def latest(self) -> dict[str, Any]:
        return {name: value for row in self.metrics for name, value in row.items()}

    @property
    def first(self) -> dict[str, Any]:
        return {name: value for row in self.metrics if row["step"] == 0 for name, value in row.items()}


def render(roots: Sequence[Path]) -> str:
    above = os.path.commonpath([root.resolve().parent for root in roots])  # which the names leave out
    pages = [_read(root, above, COLOURS[number % len(COLOURS)]) for number, root in enumerate(roots)]
    curves = draw_curves([(page.metrics, page.colour, [alarm["step"] for alarm in page.alarms]) for page in pages])
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["duration"] = lambda seconds: str(timedelta(seconds=round(seconds)))
    environment.filters |= {"percent": percent, "exact_percent": exact_percent}
    environment.filters["describe_overlap"] = results.describe_overlap
    return environment.get_template("report.html").render(runs=pages, curves=curves)


def _read(root: Path, above: str, colour: str) -> RunPage:
    name, record = root.resolve().relative_to(above).as_posix(), results.RunRecord.read(root)
    config = yaml.safe_dump(_shown(results.read_config(root)), allow_unicode=True, sort_keys=False)
    alarms = list(results.read_log(root / results.ALARMS_FILE))
    return RunPage(name, colour, record, config, results.read_metrics(root), alarms, read_changes(root, record))


def _shown(value: Any, option: str = "") -> Any:
    """The part of a config that the page shows, or None."""
    if isinstance(value, list):
        return [part for part in (_shown(item, option) for item in value) if part is not None] or None
    if not isinstance(value, dict):
        return value if isinstance(value, int | float) or option in SHOWN_TEXTS else None
    if "class_path" in value and not str(value["class_path"]).startswith(OWN_CLASSES):
        return {"class_path": value["class_path"]}
    return {key: part for key in value if (part := _shown(value[key], key)) is not None} or None
