"""The callbacks that make a run's folder, for a trainer that is built in Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pytorch_lightning import Callback, LightningModule, Trainer

from seqrl.errors import require
from seqrl.lightning.callbacks.best_model import BestModel
from seqrl.lightning.callbacks.decoding import DecodingCallback
from seqrl.lightning.callbacks.folder_lock import HoldsFolder
from seqrl.lightning.callbacks.run_folder import OpenRunFolder, check_writable, holds_a_run
from seqrl.lightning.callbacks.run_record import KeepBestOutputs, KeepRecord
from seqrl.lightning.data.splits import Corpora
from seqrl.runs.checkpoint import CHECKPOINTS
from seqrl.runs.ownership import check_free
from seqrl.runs.results import METRICS_FILE, RECORD_FILE, RunRecord, hash_files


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
    decoding = [one for one in callbacks if isinstance(one, DecodingCallback) and one.every_n_steps is None]
    best = [one for one in callbacks if isinstance(one, BestModel)]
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
        own = (self.root / CHECKPOINTS).resolve()
        self.resuming = checkpoint is not None and Path(checkpoint).resolve().is_relative_to(own)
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
