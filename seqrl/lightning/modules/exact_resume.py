"""Where in its data a run is, so that it resumes with the very next batch."""

import logging
from math import ceil
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from seqrl.lightning.internals import batches_done, is_accumulating, load_training_data, resume_at
from seqrl.lightning.loaders import TrainingBatches

log = logging.getLogger(__name__)


class Position(Callback):
    """Notes the place of each update, and sets Lightning's loop to it when a run is resumed.

    Lightning's own counters depend on which hook saved the checkpoint, and some of them skip or repeat batches.
    """

    def __init__(self) -> None:
        self._place: dict[str, int] = {}
        self._validated = False
        self.extra_steps = 0  # that a resumed run has made beyond what its place says, if its epochs were longer

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, _: Any, __: Any, batch_idx: int) -> None:
        self._validated = False
        if not is_accumulating(trainer) and isinstance(trainer.train_dataloader, TrainingBatches):
            self._place = {
                "epoch": trainer.current_epoch,
                "done": batch_idx + 1,
                "of": int(trainer.num_training_batches),
                "in_all": batches_done(trainer)[1],
            }

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._validated = True

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self._place:
            checkpoint["position"] = self._place | {"before_validation": trainer.validating and not self._validated}

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit" or not (place := checkpoint.get("position")):
            return
        load_training_data(trainer)
        batches, accumulated = trainer.num_training_batches, trainer.accumulate_grad_batches
        if not isinstance(trainer.train_dataloader, TrainingBatches):
            return
        epoch, done = place["epoch"], place["done"] * int(batches) // place["of"]
        if batches != place["of"]:
            log.info("An epoch now has %d batches, not %d. The run goes on as far into it.", batches, place["of"])
        done -= done % accumulated if done < batches else 0
        self._place = {"epoch": epoch, "done": done, "of": int(batches), "in_all": place["in_all"]}
        self.extra_steps = checkpoint["global_step"] - epoch * ceil(batches / accumulated) - ceil(done / accumulated)
        if done == batches and not place["before_validation"]:
            epoch, done = epoch + 1, 0
        resume_at(checkpoint, epoch, done, int(batches), place["in_all"], place["before_validation"])
