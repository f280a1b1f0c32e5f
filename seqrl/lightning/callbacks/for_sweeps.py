"""The callbacks that `sweep` adds to its runs."""

import time
from datetime import timedelta
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Timer

from seqrl.runs.checkpoint import PAUSED


class PauseBeforeRewards(Callback):
    """Ends a run between its two phases. One that has no first phase ends at once, and writes nothing."""

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        phases: Any = module.phases
        if phases is None or not phases.has_two:
            raise SystemExit(0)
        self._phases = phases

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._phases.is_between and batch_idx % trainer.accumulate_grad_batches == 0:
            raise SystemExit(PAUSED)  # on which `LastCheckpoint` saves


class TrainingTime(Timer):
    """A limit on the seconds in training steps. `max_time` would charge quicker steps for their many validations.

    With `of_cpu` they are CPU seconds, which do not depend on what else the machine is doing.
    """

    def __init__(self, seconds: float, of_cpu: bool = False) -> None:
        super().__init__(timedelta(seconds=seconds), verbose=False)
        self._spent, self._clock = 0.0, time.process_time if of_cpu else time.perf_counter

    def time_elapsed(self, stage: str = "train") -> float:
        return self._spent

    def on_train_batch_start(self, *_: Any) -> None:
        self._began = self._clock()

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self._spent += self._clock() - self._began
        super().on_train_batch_end(trainer, *args, **kwargs)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._spent = state_dict["time_elapsed"]["train"]
