"""A plot of the table that `compare` writes."""

import csv
import io
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from seqrl.rewards.lexical.corpus import TITLES


def plot_scores(table: Path, without: str = "") -> str:
    """An SVG with a panel for each metric: each system's mean and deviation, and a line at the first one's."""
    with table.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] != "length_ratio"]
    metrics = list(dict.fromkeys(row["metric"] for row in rows))
    names = [row["system"].removeprefix(without) for row in rows if row["metric"] == metrics[0]]
    style: Any = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "seqrl", "text.parse_math": False}
    with matplotlib.rc_context(style):
        figure = Figure(figsize=(3 * len(metrics), 0.8 + 0.3 * len(names)))
        for axes, metric in zip(figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0], metrics, strict=True):
            means, deviations = (
                [float(r[key] or 0) for r in rows if r["metric"] == metric] for key in ("mean", "deviation")
            )
            axes.axvline(means[0], color="#999999", linewidth=1)
            axes.errorbar(means, range(len(names)), xerr=deviations, fmt="o", color="#0072b2", capsize=3)
            axes.set(title=TITLES.get(metric, metric), ylim=(len(names) - 0.5, -0.5))
            axes.set_yticks(range(len(names)), names)
            axes.spines[["top", "right"]].set_visible(False)
        image = io.StringIO()
        figure.savefig(image, format="svg", bbox_inches="tight", metadata={"Date": None})
    return image.getvalue()
