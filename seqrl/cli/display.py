"""What the terminal shows of a run: the progress bar and the tables of scores."""

from collections.abc import Mapping
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import TQDMProgressBar
from pytorch_lightning.callbacks.progress.tqdm_progress import Tqdm
from tabulate import tabulate

from seqrl.lightning.evaluation import Evaluation
from seqrl.rewards.corpus import TITLES

SHORT_NAMES = {
    "train/sample_reward": "reward",
    "train/greedy_reward": "greedy",
}


class ProgressBar(TQDMProgressBar):
    """Lightning's bar, short enough for one line."""

    BAR_FORMAT = "{l_bar} {n_fmt}/{total_fmt} [{elapsed}<{remaining}{postfix}]"

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        metrics = trainer.progress_bar_metrics
        return {SHORT_NAMES.get(name, name.removeprefix("train/")): value for name, value in metrics.items()}

    def init_validation_tqdm(self) -> Tqdm:
        bar = super().init_validation_tqdm()
        bar.leave = False
        return bar

    def init_test_tqdm(self) -> Tqdm:
        bar = super().init_test_tqdm()
        bar.leave = False
        return bar


def score_table(columns: Mapping[str, Mapping[str, Evaluation]]) -> str:
    """A column for each set of evaluations by split, and a row for each metric that the last column has."""
    rows = []
    for split, evaluation in list(columns.values())[-1].items():
        for name in evaluation.metrics:
            values = [column[split].metrics[name] for column in columns.values()]
            if name != "truncated" or any(values):
                metric, _, corpus = name.partition("/")
                cells = [f"{value:.{2 if metric in TITLES else 3}f}" for value in values]
                title = f"{split} {TITLES.get(metric, metric)} {corpus}".strip()
                rows.append([title, *cells, evaluation.signatures.get(name, "")])
    alignment = ("left", *["right"] * len(columns), "left")
    headers = ["", *columns, "signature" if any(row[-1] for row in rows) else ""]
    return tabulate(rows, headers, disable_numparse=True, colalign=alignment) if rows else ""
