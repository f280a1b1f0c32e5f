"""The result of scoring a corpus: how it reaches a trainer's logs, and how it ranks the model."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from seqrl.records import Example
from seqrl.runs.ownership import append_to_log
from seqrl.runs.results import EXAMPLES_FILE, json_line

SHORTFALL = "requirements/shortfall"  # the metric that adds up how far each rate is missed
DAMAGE = "damage"  # the chrF that a model has lost apart from its requirements

Rank = tuple[float, float]  # minus a model's shortfall, then its signed score. Higher is better.
UNRANKED: Rank = (-math.inf, -math.inf)


class Ranking:
    """The best of the models so far. Requirements come first, and then `monitor` times `sign`."""

    def __init__(self, monitor: str, sign: int, patience: int | None) -> None:
        self.monitor, self.sign, self.patience = monitor, sign, patience
        self.best_rank = UNRANKED
        self.waited = 0  # validations since the best
        self.may_stop = True  # whether its patience counts

    @property
    def is_out_of_patience(self) -> bool:
        return self.may_stop and self.patience is not None and self.waited >= self.patience

    def rank_of(self, metrics: Mapping[str, Tensor]) -> Rank:
        """That of a validation's logged metrics. Without a finite score it is `UNRANKED`."""
        score = self.sign * float(metrics.get(self.monitor, math.nan))
        return (-float(metrics.get(f"val/{SHORTFALL}", 0)), score) if math.isfinite(score) else UNRANKED

    def enter(self, rank: Rank) -> bool:
        """Counts a validation, and tells whether its model is the new best."""
        is_better = rank > self.best_rank
        self.best_rank, self.waited = (rank, 0) if is_better else (self.best_rank, self.waited + 1)
        return is_better


@dataclass
class Evaluation:
    """A corpus's scores at one step of training."""

    split: str  # "val" or "test"
    step: int
    metrics: dict[str, float]  # BLEU and chrF span 0 to 100
    signatures: dict[str, str] = field(default_factory=dict)  # sacreBLEU's
    translations: list[dict[str, Any]] = field(default_factory=list)  # the first few, with their sources and references
    outputs: list[tuple[Example, str]] = field(default_factory=list, repr=False)  # all of them
    findings: list[dict[str, Any]] = field(default_factory=list, repr=False)  # on each requirement
    max_damage: float = math.inf

    @property
    def is_damaged(self) -> bool:
        return self.metrics.get(DAMAGE, 0) > self.max_damage

    def report(self, module: LightningModule, headline: str = "") -> None:
        """Log the metrics, also for callbacks that monitor them. The progress bar shows the validation's `headline`."""
        for name, value in self.metrics.items():  # all processes have the same value, which a mean would round
            key = f"{self.split}/{name}"
            module.log(
                key,
                value,
                prog_bar=key == f"val/{headline}",
                logger=False,
                batch_size=1,
                sync_dist=True,
                reduce_fx="max",
            )
        self.log_to(module.trainer)

    def log_to(self, trainer: Trainer) -> None:
        """Write to the loggers directly, because Lightning drops what misses `log_every_n_steps`."""
        for logger in trainer.loggers:
            logger.log_metrics({f"{self.split}/{name}": value for name, value in self.metrics.items()}, self.step)
        if not (self.translations and trainer.loggers):
            return
        folder = trainer.log_dir  # every process has to ask
        if not trainer.is_global_zero:
            return
        for logger in trainer.loggers:
            _log_translations(logger, self.split, self.step, self.translations)
        if folder:
            lines = (json_line({"split": self.split, "step": self.step, **row}) for row in self.translations)
            append_to_log(Path(folder, EXAMPLES_FILE), "".join(lines))


def _log_translations(logger: Any, split: str, step: int, translations: Sequence[Mapping[str, Any]]) -> None:
    """For the loggers that can show text. They go by class name, as each of Lightning's two packages has its own."""
    kinds, key = {kind.__name__ for kind in type(logger).__mro__}, f"{split}/examples"
    rows = [[row["source"], row["translation"], " | ".join(row["references"])] for row in translations]
    if "TensorBoardLogger" in kinds:  # it renders Markdown, in which an indented line stays text
        lines = (f"    {line}" for row in rows for text in (*row, "") for line in text.splitlines() or [""])
        logger.experiment.add_text(key, "\n".join(lines), step)
    elif "WandbLogger" in kinds:
        logger.log_text(key, ["source", "translation", "references"], rows, step=step)
    elif "MLFlowLogger" in kinds:
        text = json.dumps(translations, ensure_ascii=False, indent=2)
        logger.experiment.log_text(logger.run_id, text, f"{key}-{step}.json")
