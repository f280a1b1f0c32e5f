"""Keeps the best model of a run, and stops a run that no longer improves."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, cast

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import WeightAveraging

from seqrl.errors import require
from seqrl.lightning.callbacks.run_folder import HoldsFolder
from seqrl.lightning.evaluation import UNRANKED, Ranking
from seqrl.lightning.internals import callbacks_of
from seqrl.lightning.modules.training import TrainingModule
from seqrl.lightning.sharding import exact_weights
from seqrl.runs.checkpoint import BEST_CHECKPOINT
from seqrl.runs.ownership import check_model_free, complete_ledger, own_model_files, replacing_model

log = logging.getLogger(__name__)

LOWER_IS_BETTER = ("loss", "perplexity", "/truncated", "/lag", "/damage")


class BestModel(HoldsFolder, Ranking):
    """After each validation that improves `monitor`, writes `model/` and `checkpoints/best.ckpt`.

    Requirements come first: `monitor` chooses among the models that meet them all, or miss them by the least.

    Args:
        monitor: The metric that picks the best model, such as val/bleu, val/chrf or val/NAME of a watched reward.
        mode: Whether the highest or the lowest value is best. By default min for a loss, perplexity, truncated, lag
            or damage.
        patience: Stop after this many validations in a row without improvement.
    """

    def __init__(
        self, monitor: str = "val/bleu", mode: Literal["min", "max"] | None = None, patience: int | None = None
    ) -> None:
        require(patience is None or patience >= 1, f"patience must be at least 1, not {patience}")
        is_lower_better = mode == "min" or (mode is None and monitor.endswith(LOWER_IS_BETTER))
        super().__init__(monitor, -1 if is_lower_better else 1, patience)
        self.step = 0  # of the best model
        self.validated_at = 0
        self.is_closed = False  # once it is, a model is saved only if there is none

    @property
    def score(self) -> float:
        """The best model's. It is signed, so that higher is better."""
        return self.best_rank[1]

    @property
    def has_chosen(self) -> bool:
        """Until a validation gives a number, `model/` is only the latest."""
        return self.score > -math.inf

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if getattr(trainer, "fast_dev_run", False):
            return
        super().on_fit_start(trainer, pl_module)
        check_model_free(Path(trainer.default_root_dir))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking or getattr(trainer, "fast_dev_run", False):
            return
        # The model that a run starts from is no candidate: `model/` always holds trained weights.
        if trainer.global_step <= max(self.validated_at, getattr(pl_module, "skipped", {}).get("in_all", 0)):
            return
        self.validated_at = trainer.global_step
        require(self.monitor in trainer.callback_metrics, f"monitor: nothing called {self.monitor!r} was logged")
        if (rank := self.rank_of(trainer.callback_metrics)) == UNRANKED:
            value = float(trainer.callback_metrics[self.monitor])
            log.warning("%s is %s at step %d, so it cannot choose that model.", self.monitor, value, self.validated_at)
        # A run that is resumed into a new folder knows a best score, but does not have that model.
        root = Path(trainer.default_root_dir)
        has_model = trainer.strategy.broadcast(trainer.is_global_zero and bool(own_model_files(root)))
        if not has_model:
            self.best_rank = UNRANKED
        is_open = not self.is_closed or not has_model
        is_better = self.enter(rank if is_open else UNRANKED)
        if is_better or (is_open and not self.has_chosen):
            self.save(trainer)
        self._stop_if_out_of_patience(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_if_out_of_patience(trainer)  # a resumed run may be

    def _stop_if_out_of_patience(self, trainer: Trainer) -> None:
        if self.is_out_of_patience:
            log.info("Stopping early: %s has not improved since step %d.", self.monitor, self.step)
            trainer.should_stop = True

    def save(self, trainer: Trainer) -> None:
        """Make the current weights the run's model."""
        self.step = trainer.global_step
        root = Path(trainer.default_root_dir)
        if trainer.is_global_zero:
            check_model_free(root)
            complete_ledger(root)
        with _as_validated(trainer):
            trainer.save_checkpoint(root / BEST_CHECKPOINT, weights_only=True)
            with exact_weights(trainer):
                if trainer.is_global_zero:
                    with replacing_model(root) as folder:
                        cast(TrainingModule, trainer.lightning_module).save(folder)

    def state_dict(self) -> dict[str, Any]:
        progress = {"score": self.score, "step": self.step, "validated_at": self.validated_at, "waited": self.waited}
        return {"monitor": self.monitor, "sign": self.sign, "shortfall": -self.best_rank[0], **progress}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        stored = state_dict["monitor"]
        require(
            state_dict["validated_at"] == 0 or (stored, state_dict["sign"]) == (self.monitor, self.sign),
            f"monitor and mode cannot change when a run is resumed: its best model was picked by {stored}",
        )
        score, self.step = state_dict["score"], state_dict["step"]
        self.best_rank = (-state_dict.get("shortfall", 0.0), score) if score > -math.inf else UNRANKED
        self.validated_at, self.waited = state_dict["validated_at"], state_dict["waited"]


@contextmanager
def _as_validated(trainer: Trainer) -> Iterator[None]:
    """Lightning's weight averaging has put the training weights back by the time that a validation ends."""
    averaging = [callback for callback in callbacks_of(trainer) if isinstance(callback, WeightAveraging)]
    for callback in averaging:
        callback.on_validation_epoch_start(trainer, trainer.lightning_module)
    try:
        yield
    finally:
        for callback in averaging:
            callback.on_validation_epoch_end(trainer, trainer.lightning_module)
