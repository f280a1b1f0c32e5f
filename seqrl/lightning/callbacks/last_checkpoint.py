"""Saves a run at the moments from which it can go on exactly, and before a signal or an exception ends it."""

import logging
import math
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from copy import copy, deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import WeightAveraging
from torch import Tensor

from seqrl.errors import InputError, require
from seqrl.lightning.callbacks.run_folder import HoldsFolder
from seqrl.lightning.distributed import gather
from seqrl.lightning.internals import callbacks_of, checkpoint_in_memory, is_accumulating, is_validation_due, note_loops
from seqrl.lightning.modules.training import TrainingModule
from seqrl.lightning.sharding import Sharding
from seqrl.runs.atomic import locked
from seqrl.runs.checkpoint import LAST_CHECKPOINT
from seqrl.runs.ownership import is_run
from seqrl.runs.results import config_path

log = logging.getLogger(__name__)

# SIGUSR1 is SLURM's warning, on which Lightning would save in the middle of a step.
SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1") if hasattr(signal, name)]

LARGEST_COPIED = 2**16  # numbers in a tensor. Larger ones are weights, or are taken to change only with them.
STILL = ("optimizer_states", "export")  # the parts of a checkpoint that no batch changes before its update


class LastCheckpoint(HoldsFolder):
    """Writes `checkpoints/last.ckpt` before each validation, after each epoch, at the end, and on a signal or an error.

    Args:
        every_minutes: Also save once this much time has passed since the last save.
        every_n_steps: Also save after every N updates.
    """

    def __init__(self, every_minutes: float | None = 30, every_n_steps: int | None = None) -> None:
        require(every_minutes is None or every_minutes > 0, f"last.every_minutes must be above 0, not {every_minutes}")
        require(every_n_steps is None or every_n_steps > 0, f"last.every_n_steps must be above 0, not {every_n_steps}")
        self._interval, self._every_n_steps = 60 * (every_minutes or math.inf), every_n_steps
        self._handlers: dict[int, Any] = {}
        self._signal, self._saved_step, self._is_trial = 0, 0, False
        self._update: WholeUpdate | None = None  # during training

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_fit_start(trainer, pl_module)
        self._root = Path(trainer.strategy.broadcast(trainer.default_root_dir))  # the first process's
        self._path, self._saved_step, self._signal = self._root / LAST_CHECKPOINT, 0, 0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._first_step = self._saved_step = trainer.global_step
        self._saved_at, self._is_owed = time.monotonic(), False
        self._is_trial = bool(getattr(trainer, "fast_dev_run", False))  # which must not replace a run's checkpoint
        has_all = isinstance(module, TrainingModule) and not isinstance(trainer.strategy, Sharding)  # to save alone
        self._update = WholeUpdate(trainer) if has_all and not self._is_trial else None
        if threading.current_thread() is threading.main_thread():
            heeded = [number for number in SIGNALS if not _is_under_nohup(number)]
            self._handlers = {number: signal.signal(number, self._note) for number in heeded}

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int) -> None:
        if batch_idx % trainer.accumulate_grad_batches == 0:
            is_round = self._every_n_steps is not None and trainer.global_step % self._every_n_steps == 0
            is_late = time.monotonic() - self._saved_at > self._interval
            self._save_if(trainer, (batch_idx == 0 or self._is_owed or is_round or is_late) and _is_healthy(module))

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._is_owed = True
            if not is_accumulating(trainer):
                self._save_if(trainer, _is_healthy(module))

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._save_if(trainer, True, again=True)  # a validation may have been made since the last save
        self._end_training()
        if self._signal:  # it came during the save
            raise SystemExit(128 + self._signal)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        try:
            is_news = trainer.global_step != self._saved_step and _is_healthy(pl_module) and self._save_alone(trainer)
        except Exception as error:  # it must not hide the one that ends the run
            log.warning("Step %d could not be saved: %s", trainer.global_step, error)
            is_news = False
        self._end_training()
        if self._signal or (self._saved_step and _is_healthy(pl_module)):
            cause = signal.Signals(self._signal).name if self._signal else "an error"
            message = f"Stopped by {cause} after step {trainer.global_step}. {self._advice(trainer)}".strip()
            log.warning("%s", message, extra={"any_rank": is_news})
            if not isinstance(exception, InputError | SystemExit):
                exception.add_note(message)  # below its long traceback
        super().on_exception(trainer, pl_module, exception)

    def save(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(Path(trainer.default_root_dir, LAST_CHECKPOINT), weights_only=False)
        self._saved_step, self._saved_at = trainer.global_step, time.monotonic()

    def _save_if(self, trainer: Trainer, is_due: bool, again: bool = False) -> None:
        """Clocks differ, and a signal may reach only one process, so all of them act on what any one has seen."""
        failure = self._update.failure if self._update else None
        dues, signals, failed = zip(*gather(trainer, (is_due, self._signal, failure is not None)), strict=True)
        self._is_owed, self._signal, step = False, max(self._signal, *signals), trainer.global_step
        is_wanted = any(dues) or any(signals) or (any(failed) and _is_healthy(trainer.lightning_module))
        if is_wanted and step != (self._first_step if again else self._saved_step) and step > 0 and not self._is_trial:
            self.save(trainer)
        if failure is not None:
            raise failure
        if any(signals):
            raise SystemExit(128 + max(signals))
        require(not any(failed), "a callback has failed in another process")

    def _save_alone(self, trainer: Trainer) -> bool:
        """The other processes may be waiting for this one, or dead. So each that fails saves for all, in turn."""
        if self._update is None or (checkpoint := self._update.checkpoint()) is None:
            return False
        with locked(self._path.parent, wait=True):
            trainer.strategy.checkpoint_io.save_checkpoint(checkpoint, self._path)
        self._saved_step = checkpoint["global_step"]
        return True

    def _advice(self, trainer: Trainer) -> str:
        if not self._saved_step or not self._path.exists():
            return ""
        start = "To go on" if self._saved_step == trainer.global_step else f"To go on from step {self._saved_step}"
        if not is_run(self._root):
            return f"{start}, give fit ckpt_path={str(self._path)!r}"
        return f"{start}: seqrl fit --config {shlex.quote(str(config_path(self._root)))} --ckpt_path last"

    def _note(self, number: int, _: Any) -> None:
        self._signal = number
        if number == signal.SIGINT and "ipykernel" not in sys.modules:  # or it would end a notebook's kernel
            signal.signal(number, signal.SIG_DFL)  # a second Ctrl-C does not wait

    def _end_training(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        if self._update is not None:
            self._update.detach()
            self._update = None


def _is_healthy(module: LightningModule) -> bool:
    """A run that is diverging keeps its earlier checkpoint."""
    return not getattr(module, "skipped", {}).get("in_a_row")


def _is_under_nohup(number: signal.Signals) -> bool:
    return number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN


class WholeUpdate:
    """Makes a checkpoint in memory after each update, to be saved if an exception cuts the next one short.

    It shares the weights, which stand still until the next update.

    Until `detach`, an exception in `on_train_batch_end` waits in `failure`: the update is made by then, so the other
    callbacks and the logs have to see it.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.failure: Exception | None = None
        self._trainer, self._undo = trainer, ExitStack()
        self._kept: dict[str, Any] | None = None
        for callback in callbacks_of(trainer):
            self._wrap(callback, "on_train_batch_end", self._deferring)
        self._wrap(trainer.lightning_module, "on_train_batch_end", self._keeping)  # Lightning calls it after theirs
        self._wrap(trainer.lightning_module, "configure_gradient_clipping", self._forgetting)  # the weights move next

    def detach(self) -> None:
        self._undo.close()

    def checkpoint(self) -> dict[str, Any] | None:
        """It needs no other process. None if the weights are not those of a whole update."""
        trainer, checkpoint = self._trainer, self._kept
        callbacks = callbacks_of(trainer)
        is_averaged = trainer.validating and any(isinstance(callback, WeightAveraging) for callback in callbacks)
        if checkpoint is None or is_averaged:
            return None
        note_loops(trainer, checkpoint)  # `Position` sets them right
        for callback in callbacks:
            callback.on_save_checkpoint(trainer, trainer.lightning_module, checkpoint)
        if "position" in checkpoint:
            checkpoint["position"]["before_validation"] = self._before_validation
        return checkpoint

    def _wrap(self, owner: object, name: str, wrapper: Callable[..., None]) -> None:
        attributes = vars(owner)
        if name in attributes:
            self._undo.callback(attributes.update, {name: attributes[name]})
        else:
            self._undo.callback(attributes.pop, name)
        attributes[name] = partial(wrapper, getattr(owner, name))

    def _deferring(self, hook: Callable[..., None], *arguments: Any) -> None:
        try:
            hook(*arguments)
        except Exception as error:
            if is_accumulating(self._trainer):
                raise
            self.failure = self.failure or error

    def _forgetting(self, hook: Callable[..., None], *arguments: Any, **options: Any) -> None:
        hook(*arguments, **options)
        self._kept = None

    def _keeping(self, hook: Callable[..., None], *arguments: Any) -> None:
        self._deferring(hook, *arguments)
        if is_accumulating(self._trainer):
            return
        checkpoint, self._before_validation = checkpoint_in_memory(self._trainer), is_validation_due(self._trainer)
        self._kept = {key: part if key in STILL else _copied(part) for key, part in checkpoint.items()}


def _copied(state: Any) -> Any:
    if isinstance(state, Tensor):
        return state.detach().clone() if state.numel() <= LARGEST_COPIED else state
    if isinstance(state, dict):
        copied = copy(state)  # a `state_dict` has attributes too
        copied.update((key, _copied(value)) for key, value in state.items())
        return copied
    return type(state)(map(_copied, state)) if type(state) in (list, tuple) else deepcopy(state)
