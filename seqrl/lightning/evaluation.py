"""The result of scoring a corpus, and how it reaches a trainer's logs."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from seqrl.lightning.loggers import log_translations
from seqrl.records import Example
from seqrl.runs.ownership import append_to_log
from seqrl.runs.results import EXAMPLES_FILE, json_line

SHORTFALL = "requirements/shortfall"  # the metric that adds up how far each rate is missed
DAMAGE = "damage"  # the chrF that a model has lost apart from its requirements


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
        for logger in trainer.loggers if trainer.is_global_zero else []:
            log_translations(logger, self.split, self.step, self.translations)
        if folder and trainer.is_global_zero:
            lines = (json_line({"split": self.split, "step": self.step, **one}) for one in self.translations)
            append_to_log(Path(folder, EXAMPLES_FILE), "".join(lines))
