"""The table of scores that a command ends with."""

from collections.abc import Mapping

from tabulate import tabulate

from seqrl.lightning.evaluation import SHORTFALL, Evaluation
from seqrl.rewards.lexical.corpus import TITLES


def score_table(
    columns: Mapping[str, Mapping[str, Evaluation]], p_values: Mapping[str, Mapping[str, float]] | None = None
) -> str:
    """A column for each set of evaluations by split, and a row for each metric that the last column has.

    `p_values` are by split and metric.
    """
    rows = []
    for split, evaluation in list(columns.values())[-1].items():
        for name in evaluation.metrics:
            values = [column[split].metrics[name] for column in columns.values()]
            if (name != "truncated" or any(values)) and name != SHORTFALL:
                metric, _, corpus = name.partition("/")
                cells = [f"{value:.{2 if metric in TITLES else 3}f}" for value in values]
                title = f"{split} {TITLES.get(metric, metric)} {corpus}".strip()
                if p_values is not None:
                    cells.append(f"{p_values[split][name]:.3f}" if name in p_values[split] else "")
                rows.append([title, *cells, evaluation.signatures.get(name, "")])
    titles = [*columns, *["p"] * (p_values is not None)]
    alignment = ("left", *["right"] * len(titles), "left")
    headers = ["", *titles, "signature" if any(row[-1] for row in rows) else ""]
    return tabulate(rows, headers, disable_numparse=True, colalign=alignment) if rows else ""
