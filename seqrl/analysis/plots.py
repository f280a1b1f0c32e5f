"""The charts: a report's curves, and a sweep's scores."""

import base64
import csv
import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from seqrl.rewards.lexical.sacre import TITLES

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]  # Okabe and Ito's
STYLE: Any = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "seqrl"}
MOST_POINTS = 100  # of a line; a longer one is drawn as the means of stretches
# Metrics whose names start like these, in this order.
SHOWN = (
    *("val/requirement/", "train/requirement/", "train/multiplier/"),
    *("train/sample_reward", "train/greedy_reward", "train/reward/", "val/bleu", "val/chrf", "val/"),
    *("train/length", "train/entropy", "train/copying", "train/repetition", "train/kl", "train/guard/"),
    *("train/ce_loss", "train/loss"),
)

Line = tuple[Sequence[Mapping[str, Any]], str, Sequence[int]]  # a run's metrics, its colour, and its alarms' steps


@dataclass(frozen=True)
class Curve:
    name: str
    image: str  # an SVG file in base64


def draw_curves(lines: Sequence[Line]) -> list[Curve]:
    """A small chart for each logged metric, with a line for each run. A metric that is always 0 is left out."""
    logged = sorted({name for rows, _, _ in lines for row in rows for name, value in row.items() if value})
    names = dict.fromkeys(name for start in SHOWN for name in logged if name.startswith(start))
    if len(parts := [name for name in names if name.startswith("train/reward/")]) == 1:
        del names["train/sample_reward" if "train/sample_reward" in names else parts[0]]  # it would be the same curve
    with matplotlib.rc_context(STYLE | {"font.family": "sans-serif"}), warnings.catch_warnings(action="ignore"):
        return [Curve(name, _draw(name, lines)) for name in names]


def _draw(name: str, lines: Sequence[Line]) -> str:
    figure = Figure(figsize=(3.4, 2.0))
    axes = figure.add_axes((0.15, 0.13, 0.82, 0.8))
    for rows, colour, alarms in lines:
        points = np.array([(row["step"], row[name]) for row in rows if np.isfinite(row.get(name, np.nan))])
        if len(points):
            means = np.array([part.mean(0) for part in np.array_split(points, min(len(points), MOST_POINTS))])
            axes.plot(*means.T, color=colour, linewidth=1.4, marker="." if len(means) < 20 else "")
        for step in set(alarms):
            axes.axvline(step, color=colour, linewidth=1, linestyle=":")
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.grid(axis="y", alpha=0.3)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return base64.b64encode(image.getvalue()).decode()


def plot_scores(table: Path, without: str = "") -> str:
    """An SVG of `compare`'s table. A metric's panel has each system's mean and deviation, and a line at the first."""
    with table.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] != "length_ratio"]
    metrics = list(dict.fromkeys(row["metric"] for row in rows))
    names = [row["system"].removeprefix(without) for row in rows if row["metric"] == metrics[0]]
    with matplotlib.rc_context(STYLE | {"text.parse_math": False}):
        figure = Figure(figsize=(3 * len(metrics), 0.8 + 0.3 * len(names)))
        for axes, metric in zip(figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0], metrics, strict=True):
            means = [float(row["mean"] or 0) for row in rows if row["metric"] == metric]
            deviations = [float(row["deviation"] or 0) for row in rows if row["metric"] == metric]
            axes.axvline(means[0], color="#999999", linewidth=1)
            axes.errorbar(means, range(len(names)), xerr=deviations, fmt="o", color="#0072b2", capsize=3)
            axes.set(title=TITLES.get(metric, metric), ylim=(len(names) - 0.5, -0.5))
            axes.set_yticks(range(len(names)), names)
            axes.spines[["top", "right"]].set_visible(False)
        image = io.StringIO()
        figure.savefig(image, format="svg", bbox_inches="tight", metadata={"Date": None})
    return image.getvalue()
