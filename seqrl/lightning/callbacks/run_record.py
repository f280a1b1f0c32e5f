"""Callbacks that write what a run did into its folder, and `with_run_folder`, which gives them to any trainer."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from operator import sub
from pathlib import Path
from typing import Any

import yaml
from pytorch_lightning import Callback, LightningModule, Trainer

from seqrl.errors import InputError, require
from seqrl.lightning.callbacks.best_model import BestModel
from seqrl.lightning.callbacks.decoding import DecodingCallback
from seqrl.lightning.callbacks.own_evaluator import OwnEvaluator
from seqrl.lightning.callbacks.run_folder import HoldsFolder, OpenRunFolder, check_writable, holds_a_run
from seqrl.lightning.data.splits import Corpora
from seqrl.lightning.distributed import gather
from seqrl.lightning.internals import callbacks_of
from seqrl.lightning.modules.translator import TranslatorModule
from seqrl.objective import Objective, Outcome
from seqrl.records import Batch
from seqrl.rewards import AtLeast
from seqrl.runs.atomic import append_text
from seqrl.runs.checkpoint import CHECKPOINTS
from seqrl.runs.ownership import check_free
from seqrl.runs.results import METRICS_FILE, RECORD_FILE, ROLLOUTS_FILE, RunRecord, hash_files, json_line, write_outputs

WRITE_EVERY = 60  # seconds


def with_run_folder(
    callbacks: Sequence[Callback] = (), *, config: Mapping[str, Any] | None = None, overwrite: bool = False
) -> list[Callback]:
    """The callbacks, among others that make the trainer's `default_root_dir` a run that `report` and `compare` read.

    Args:
        callbacks: With a `DecodingCallback` and a `BestModel`, the best model's outputs are kept too.
        config: Plain values that describe the run, for its `config.yaml`.
        overwrite: Replace an earlier run, unless the trainer resumes from one of its checkpoints.
    """
    folder = _TrainersFolder(config, overwrite)
    decoding = [callback for callback in callbacks if isinstance(callback, DecodingCallback)]
    decoding = [callback for callback in decoding if callback.every_n_steps is None]
    best = [callback for callback in callbacks if isinstance(callback, BestModel)]
    outputs = [KeepBestOutputs(folder, decoding[0], best[0])] if decoding and best else []
    return [folder, *callbacks, *outputs, KeepRecord(folder)]


class _TrainersFolder(OpenRunFolder, HoldsFolder):
    """Learns from the trainer what the command line knows before there is one."""

    def __init__(self, config: Mapping[str, Any] | None, overwrite: bool) -> None:
        super().__init__(Path(), yaml.safe_dump(dict(config or {}), allow_unicode=True), False, RunRecord.begin([]))
        self._has_config, self._overwrite = config is not None, overwrite

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if getattr(trainer, "fast_dev_run", False):
            return
        require(not self.opened, "the callbacks of with_run_folder serve one fit: call it again for another")
        self.root, checkpoint = Path(trainer.default_root_dir), trainer.ckpt_path
        check_writable(self.root)
        super().on_fit_start(trainer, pl_module)
        checkpoints = (self.root / CHECKPOINTS).resolve()
        self.resuming = checkpoint is not None and Path(checkpoint).resolve().is_relative_to(checkpoints)
        require(
            self.resuming or self._overwrite or not holds_a_run(self.root),
            f"{self.root} holds an earlier run. Choose another default_root_dir, resume it, or pass overwrite=True",
        )
        check_free(self.root, [RECORD_FILE, METRICS_FILE])
        if isinstance(data := getattr(trainer, "datamodule", None), Corpora):
            self.record.data = hash_files(data.paths())

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(trainer, module, checkpoint)
        self.identity = checkpoint.get("run", {})  # so that the command line can go on checking it

    def open(self, trainer: Trainer) -> None:
        if not getattr(trainer, "fast_dev_run", False):
            super().open(trainer)

    def _write_config(self) -> None:
        if self._has_config or not self.resuming:
            super()._write_config()


class KeepRecord(Callback):
    """Times the run, and writes `run.json`."""

    def __init__(self, folder: OpenRunFolder) -> None:
        self._folder, self._record = folder, folder.record
        self._rewarded: set[str] = set()
        self._inner: dict[str, float] = {}  # the seconds of a step's own phases, which are moved from it
        self._lap_began, self._written_at = time.perf_counter(), -float("inf")
        self._cpu_began = time.process_time()  # of the step
        self._evaluator_cost = [0.0, 0.0]  # the seconds and CPU seconds of making it that the record has

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._lap_began = time.perf_counter()
        if isinstance(module, TranslatorModule):
            self._rewarded, self._inner = set(_rewarded(module.objective)), module.objective.stopwatch.seconds
        if trainer.strategy.root_device.type != "cpu":
            self._record.cpu_seconds = None
        elif not self._record.seconds:  # or it goes on from steps whose CPU time may be unknown
            self._record.cpu_seconds = 0.0
        # A resumed run has counted its evaluator, unless it has a new one, as after a sweep's shared first phase.
        costs = [callback.cost for callback in callbacks_of(trainer) if isinstance(callback, OwnEvaluator)]
        if any(cost := [sum(column) for column in zip(*costs, strict=True)]):
            self._charge(*map(sub, cost, self._evaluator_cost))
            self._evaluator_cost, self._record.phases["making the evaluator"] = cost, cost[0]

    def on_train_batch_start(self, *_: Any) -> None:
        self._lap("data and saving")
        self._cpu_began = time.process_time()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        if self._rewarded and outputs["outcome"].rollout is not None:
            self._record.trained_on = sorted({*self._rewarded, *self._record.trained_on})
        self._charge(self._lap("gradients and updates"), time.process_time() - self._cpu_began)
        while self._inner:
            phase, seconds = self._inner.popitem()
            self._add(phase, seconds)
            self._add("gradients and updates", -seconds)
        if self._lap_began - self._written_at > WRITE_EVERY:
            self._write(trainer)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self._folder.opened:
            self._lap("data and saving")

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._folder.opened:
            self._lap("validation")
            self._write(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._write(trainer)

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        with suppress(InputError):  # a full disk must not hide why the run ends
            self._write(trainer)

    def state_dict(self) -> dict[str, Any]:
        state = {name: copy(getattr(self._record, name)) for name in ("seconds", "cpu_seconds", "phases", "trained_on")}
        return state | {"evaluator_cost": self._evaluator_cost}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = {"cpu_seconds": None} | state_dict
        self._evaluator_cost = state.pop("evaluator_cost", None) or [0.0, 0.0]
        vars(self._record).update(state)

    def _charge(self, seconds: float, cpu_seconds: float) -> None:
        self._record.seconds += seconds
        if self._record.cpu_seconds is not None:
            self._record.cpu_seconds += cpu_seconds

    def _lap(self, phase: str) -> float:
        began, self._lap_began = self._lap_began, time.perf_counter()
        self._add(phase, self._lap_began - began)
        return self._lap_began - began

    def _add(self, phase: str, seconds: float) -> None:
        self._record.phases[phase] = self._record.phases.get(phase, 0.0) + seconds

    def _write(self, trainer: Trainer) -> None:
        if self._folder.opened and trainer.is_global_zero:
            self._record.steps, self._written_at = trainer.global_step, time.perf_counter()
            self._record.write(self._folder.root)


def _rewarded(objective: Objective) -> Iterable[str]:
    """What a run learns from."""
    if objective.control is None:
        guards = [requirement.guard for requirement in objective.requirements]
        required = [guard.reward for guard in guards if isinstance(guard, AtLeast)]
        rewards = [*objective.job.rewards_in_use, *required]
        yield from (part.measures for reward in rewards for part in reward.parts() if part.weight)
        yield from (f"the requirement {name}" for name in objective.requirements.by_name)


class KeepBestOutputs(Callback):
    """Writes the validation's outputs whenever the best model changes, so that a live run can be read."""

    def __init__(self, folder: OpenRunFolder, decoding: DecodingCallback, best: BestModel) -> None:
        self._folder, self._decoding, self._best = folder, decoding, best
        self._written = -1

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        is_new = self._best.step == trainer.global_step != self._written
        if self._folder.opened and is_new and trainer.is_global_zero and not trainer.sanity_checking:
            self._written = trainer.global_step
            write_outputs(self._folder.root, "val", self._decoding.latest["val"].outputs)


class KeepRollouts(Callback):
    """Appends a line to `rollouts.jsonl` for each source of each new rollout."""

    def __init__(self, folder: OpenRunFolder) -> None:
        self._folder = folder
        self._lines: list[str] = []

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        self._step = trainer.global_step + 1  # the update that they go into, as in the metrics

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        self._lines += gather(trainer, "".join(map(json_line, self._rows(outputs["outcome"], batch))))
        if self._folder.opened:
            if trainer.is_global_zero and any(self._lines):
                append_text(self._folder.root / ROLLOUTS_FILE, "".join(self._lines))
            self._lines.clear()

    def _rows(self, outcome: Outcome, batch: Batch) -> Iterable[dict[str, Any]]:
        rollout, rewards = outcome.rollout, outcome.rewards
        if rollout is None or rewards is None:
            return
        columns = {"reward": rewards.total} | {f"reward/{name}": part for name, part in rewards.parts.items()}
        values = {name: column.tolist() for name, column in (columns | {"finished": rollout.samples.finished}).items()}
        for b, (example, valid) in enumerate(zip(batch.examples, rollout.valid.tolist(), strict=True)):
            samples = [
                {"text": text} | {name: None if math.isnan(rows[b][k]) else rows[b][k] for name, rows in values.items()}
                for k, text in enumerate(rollout.texts[b])
                if valid[k]
            ]
            yield {"step": self._step, "origin": example.origin, "source": example.source, "samples": samples}
