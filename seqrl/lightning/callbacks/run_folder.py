"""What a run writes into its folder, and the rules: one live run in a folder, and none destroys an earlier one."""

import csv
import io
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakSet

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from seqrl.errors import InputError, require
from seqrl.lightning.evaluation import Evaluation
from seqrl.runs import results
from seqrl.runs.atomic import append_text, locked, replacing, write_text
from seqrl.runs.checkpoint import BEST_CHECKPOINT, FINE_TUNED_CHECKPOINT, LAST_CHECKPOINT
from seqrl.runs.ledger import recording
from seqrl.runs.ownership import complete_ledger, is_own, note_name, own_files, own_model_files, remove_model

log = logging.getLogger(__name__)

_holders: WeakSet[Trainer] = WeakSet()

LOGS = (results.EXAMPLES_FILE, results.ROLLOUTS_FILE, results.ALARMS_FILE)  # JSON Lines, by step


@contextmanager
def holding_folder(trainer: Trainer) -> Iterator[None]:
    """The first process holds it for all. A trainer that has it already may ask again."""
    with ExitStack() as stack:
        if trainer.is_global_zero and trainer not in _holders:
            stack.enter_context(locked(Path(trainer.default_root_dir)))
            _holders.add(trainer)
            stack.callback(_holders.discard, trainer)
        yield


class HoldsFolder(Callback):
    """A callback that writes into `default_root_dir`, and so keeps other runs out of it during `fit`."""

    _hold: ExitStack | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._hold = ExitStack()
        self._hold.enter_context(holding_folder(trainer))

    def teardown(self, *_: Any, **__: Any) -> None:
        if self._hold is not None:
            self._hold.close()
            self._hold = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown()  # Lightning does not call it then


def check_writable(root: Path) -> None:
    nearest = next(folder for folder in (root, *root.absolute().parents) if os.path.lexists(folder))
    require(
        nearest.is_dir() and os.access(nearest, os.W_OK),
        f"trainer.default_root_dir: cannot write to {root}, because {nearest} is not a writable folder",
    )


def holds_a_run(root: Path) -> bool:
    return bool(own_files(root, BEST_CHECKPOINT, LAST_CHECKPOINT) or own_model_files(root))


def check_unused(root: Path) -> None:
    if holds_a_run(root):
        with locked(root):  # which refuses first, if that run is still going
            raise InputError(
                f"{root} holds an earlier run. Choose another --trainer.default_root_dir, "
                "resume with --ckpt_path last, or replace the run with --overwrite true"
            )


def config_name(root: Path) -> str:
    """Where a run writes its options. A `config.yaml` that the user has written or edited stays."""
    name = results.config_path(root).name
    return results.SPARE_CONFIG_FILE if os.path.lexists(root / name) and not is_own(root, name) else name


class MetricsFile(Logger):
    """`metrics.csv`. Lightning's own logger deletes a resumed run's rows, and a kill can leave its file empty."""

    name, version = "", ""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._columns: list[str] = []

    @property
    def save_dir(self) -> str:
        return str(self._root)

    def log_hyperparams(self, params: Any, *_: Any, **__: Any) -> None:
        """`config.yaml` has them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {name: float(value) for name, value in metrics.items()} | {"step": step}
        if row.keys() <= set(self._columns):
            append_text(self._root / results.METRICS_FILE, self._as_text([row]))
        else:
            self.rewrite([*results.read_metrics(self._root), row])

    def rewrite(self, rows: list[dict[str, Any]]) -> None:
        self._columns = sorted({"step"}.union(*rows))
        write_text(self._root / results.METRICS_FILE, self._as_text([{name: name for name in self._columns}, *rows]))

    def _as_text(self, rows: Iterable[Mapping[str, Any]]) -> str:
        text = io.StringIO()
        csv.DictWriter(text, self._columns, lineterminator="\n").writerows(rows)
        return text.getvalue()


class OpenRunFolder(Callback):
    """Touches the folder only when the first gradient is ready, so that a run that cannot train leaves no trace."""

    def __init__(self, root: Path, config: str, resuming: bool, record: results.RunRecord) -> None:
        self.root, self.config, self.resuming, self.record = root, config, resuming, record
        self.before: Mapping[str, Evaluation] = {}  # the starting model's scores, which wait here to be logged
        self.identity: dict[str, Any] = {}  # what a resumed run may not change, or has to be told of
        self.opened = False
        self._resumed_at = (0, True)  # the checkpoint's step, and whether a validation of that step is in it

    def on_before_optimizer_step(self, trainer: Trainer, *_: Any) -> None:
        self.open(trainer)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self.open(trainer)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["run"] = self.identity

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        validated_at = checkpoint["callbacks"].get("BestModel", {}).get("validated_at")
        self._resumed_at = checkpoint["global_step"], validated_at == checkpoint["global_step"]

    def open(self, trainer: Trainer) -> None:
        if self.opened:
            return
        self.opened, metrics = True, MetricsFile(self.root)
        if trainer.is_global_zero:
            complete_ledger(self.root)
            note_name(self.root)
            self.record.steps = trainer.global_step
            self.record.write(self.root)  # first, because it makes the folder a run's
            if self.resuming:
                self._rewind(metrics)
            else:
                self._clear()
            self._write_config()
            for split, evaluation in self.before.items():
                results.write_outputs(self.root, split, evaluation.outputs, results.BEFORE_FILE)
        trainer.loggers = [metrics, *trainer.loggers]
        if not self.resuming:
            for evaluation in self.before.values():
                evaluation.log_to(trainer)

    def _write_config(self) -> None:
        if (name := config_name(self.root)) != results.config_path(self.root).name:
            log.info("%s is yours, so the run's options go into %s.", self.root / results.CONFIG_FILE, name)
        with recording(self.root, name) as new:
            new.write_text(self.config, encoding="utf-8", newline="")

    def _clear(self) -> None:
        remove_model(self.root)
        rewritten = (results.RECORD_FILE, results.CONFIG_FILE, results.SPARE_CONFIG_FILE)
        names = [name for name in results.RUN_FILES if name not in rewritten]
        for path in own_files(self.root, LAST_CHECKPOINT, BEST_CHECKPOINT, FINE_TUNED_CHECKPOINT, *names):
            path.unlink()

    def _rewind(self, metrics: MetricsFile) -> None:
        """Drops what was logged after the checkpoint, which the run will now log again."""
        metrics.rewrite(list(filter(self._is_past, results.read_metrics(self.root))))
        for path in own_files(self.root, *LOGS):
            with replacing(path) as new, new.open("w", encoding="utf-8") as file:
                file.writelines(map(results.json_line, filter(self._is_past, results.read_log(path))))
        # Those of the validation follow the best model. The others belong to a model that may be replaced.
        for path in own_files(self.root, results.OUTPUTS_FILE.format("*")):
            if path.name.split(".")[0] != results.OUTPUTS_FILE.format("val").split(".")[0]:
                path.unlink()

    def _is_past(self, row: Mapping[str, Any]) -> bool:
        step, is_validated = self._resumed_at
        of_validation = "split" in row or row.get("signal") == "chrf" or any(key.startswith("val/") for key in row)
        return bool(row["step"] <= (step - 1 if of_validation and not is_validated else step))
