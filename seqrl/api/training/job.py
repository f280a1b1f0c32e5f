"""`fit`, `validate`, `test` and `predict`, on LightningCLI."""

import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar

from jsonargparse import Namespace
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.callbacks import ProgressBar as AnyProgressBar
from pytorch_lightning.cli import LightningArgumentParser
from pytorch_lightning.loggers import Logger
from pytorch_lightning.loggers.logger import DummyLogger
from pytorch_lightning.utilities import rank_zero_only

from seqrl.cli.parser_errors import flags
from seqrl.cli.publishing import holdings
from seqrl.cli.training.idle_options import warn_of_flags, warn_of_settings
from seqrl.cli.training.inputs import check_not_inputs, named_inputs
from seqrl.cli.training.locating import follow_run
from seqrl.cli.training.parser import StrictCLI
from seqrl.cli.training.resuming import (
    check_checkpoint,
    check_identity,
    find_checkpoint,
    has_same_start,
    identify,
    read_with_identity,
    report_changes,
)
from seqrl.cli.training.score_table import score_table
from seqrl.core.old_run import IS_OLD_RUN
from seqrl.errors import InputError, MissedRate, if_memory_runs_out, require
from seqrl.hf.loading import MODEL_FOLDER
from seqrl.lightning import BestModel, LastCheckpoint
from seqrl.lightning.callbacks import run_folder
from seqrl.lightning.callbacks.folder_lock import holding_folder
from seqrl.lightning.callbacks.progress import ProgressBar
from seqrl.lightning.callbacks.run_record import KeepRecord
from seqrl.lightning.data.splits import Corpora
from seqrl.lightning.distributed import prepare_strategy
from seqrl.lightning.evaluation import Evaluation
from seqrl.lightning.internals import leave_signals_alone
from seqrl.lightning.modules.training import TrainingModule
from seqrl.runs import results
from seqrl.runs.atomic import write_text
from seqrl.runs.checkpoint import BEST_CHECKPOINT, CHECKPOINTS, LAST_CHECKPOINT
from seqrl.runs.migrate import NEW_DEFAULTS, is_old, migrate
from seqrl.runs.ownership import check_free, check_model_free, is_run, own_files, own_model_files
from seqrl.runs.results import REPORT_FILE, kept_outputs, write_outputs
from seqrl.search import SearchOptions

log = logging.getLogger(__name__)

MODEL_FLAG = r"--model\.(translator|encoder)(\.init_args)?(\.name)?"
DEFAULT_EPOCHS = 3
DEFAULTS = {
    "trainer.devices": 1,
    "trainer.gradient_clip_val": 1.0,
    "trainer.log_every_n_steps": 1,
    "trainer.num_sanity_val_steps": 0,  # `fit` validates the starting model in full
    "trainer.enable_model_summary": False,
}


class TrainingCLI(StrictCLI, ABC):
    """The commands for one task. A subclass's docstring describes that task in the help."""

    task: ClassVar[str]
    module_class: ClassVar[type[TrainingModule]]
    data_class: ClassVar[type[Corpora[Any]]]
    model_option: ClassVar[str]  # the option that names the starting model
    memory_advice: ClassVar[str] = "lower data.batch_size, and raise trainer.accumulate_grad_batches to match"
    idle_flags: ClassVar[Mapping[str, Sequence[str]]] = {}  # the task's options that a command does not read
    datamodule: Corpora[Any]

    def __init__(self, words: list[str]) -> None:
        for handler in logging.getLogger("seqrl").handlers:
            handler.addFilter(lambda record: vars(rank_zero_only)["rank"] == 0 or bool(vars(record).get("any_rank")))
        with ExitStack() as self._until_the_end:
            super().__init__(self.module_class, self.data_class, words)

    @property
    def configs(self) -> list[Path]:
        return [Path(str(config)) for config in self.options.get("config") or [] if config is not None]

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        self.own_parser = parser
        tasks = "What to train: translator, pretraining, evaluator or classifier. The other options follow it."
        parser.add_argument("--task", type=str, default=self.task, help=tasks)
        parser.add_class_arguments(BestModel, "best")
        parser.add_class_arguments(LastCheckpoint, "last")
        parser.add_argument("--report", type=bool, default=True, help=f"Let fit end by writing {REPORT_FILE}.")
        parser.add_argument("--overwrite", type=bool, default=False, help="Let fit replace a run, and predict a file.")
        parser.set_defaults(DEFAULTS)

    def before_instantiate_classes(self) -> None:
        trainer, name = self.options.trainer, self.options.ckpt_path
        for option in ("accumulate_grad_batches", "val_check_interval", "check_val_every_n_epoch", "max_epochs"):
            require(trainer[option] != 0, f"trainer.{option} cannot be 0")
        for option in ("accumulate_grad_batches", "gradient_clip_val"):
            require((trainer[option] or 0) >= 0, f"trainer.{option} cannot be negative")
        require(name != "auto" or bool(trainer.default_root_dir), "ckpt_path auto needs trainer.default_root_dir")
        if trainer.default_root_dir and not self.given("--trainer.default_root_dir"):
            follow_run(self.options, self.configs, self._words)
        trainer.default_root_dir = trainer.default_root_dir or f"runs/{datetime.now():%Y%m%d-%H%M%S}"
        self.root, self.inputs = Path(trainer.default_root_dir).expanduser(), named_inputs(self.options)
        # A run's config names the model that it started from, which is not what its user wants to score.
        names_model = any(re.fullmatch(MODEL_FLAG, flag) for flag, _ in flags(self._words))
        self._takes_best = name is None and self.subcommand != "fit" and is_run(self.root) and not names_model
        name = "best" if self._takes_best else name
        self.checkpoint = None if name is None else find_checkpoint(str(name), self.root)
        self.stored = {} if self.checkpoint is None else read_with_identity(self.checkpoint)  # until it is checked
        self._is_old = is_old(self.stored, self.configs)
        self._until_the_end.callback(IS_OLD_RUN.reset, IS_OLD_RUN.set(self._is_old))
        if self._is_old:
            log.info("This run began under an earlier release, and keeps the defaults of that one.")
            migrate(self.options, self.stored)
        own_checkpoints = (self.root / CHECKPOINTS).resolve()
        self.resuming = self.checkpoint is not None and self.checkpoint.resolve().is_relative_to(own_checkpoints)
        self.writes_run = self.subcommand == "fit" and not trainer.fast_dev_run
        if self.writes_run:
            run_folder.check_writable(self.root)
            if not self.resuming and not self.options.overwrite:
                run_folder.check_unused(self.root)

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        self.best: BestModel = self.built.best
        self.last: LastCheckpoint = self.built.last
        given = self.built.trainer
        # These defaults follow other options, and stay out of config.yaml so that they still do when it is reused.
        if given.max_epochs is None and given.max_steps == -1:
            kwargs["max_epochs"] = -1 if given.max_time and self._follows_time() else DEFAULT_EPOCHS
        if isinstance(given.val_check_interval, int) and given.check_val_every_n_epoch == 1:
            kwargs["check_val_every_n_epoch"] = None  # count the batches across epochs
        loggers = [logger for logger in _as_list(given.logger) if isinstance(logger, Logger)]
        kwargs |= {"callbacks": self._callbacks(given), "logger": loggers, "default_root_dir": self.root}
        kwargs["enable_checkpointing"] = any(isinstance(callback, Checkpoint) for callback in kwargs["callbacks"])
        try:
            trainer = super().instantiate_trainer(**kwargs)
        except (ImportError, MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(f"trainer: {error}") from error
        prepare_strategy(trainer.strategy)
        # Lightning's handler would exit with status 0, or not at all. `LastCheckpoint` sets its own while it trains.
        leave_signals_alone(trainer)
        if self.writes_run:
            self._until_the_end.enter_context(holding_folder(trainer))
            is_new = not self.resuming and not self.options.overwrite
            require(not (is_new and run_folder.holds_a_run(self.root)), f"another run has just written {self.root}")
        self._check_inputs()
        self._warn_of_idle_options()
        return trainer

    def fit(self, **_: Any) -> None:
        self._check_monitor()
        if not self.writes_run:
            self._train()
            self._print("fast_dev_run passed, and wrote nothing.")
            return
        splits = [split for split in ("val", "test") if self._is_scored(split)]
        if "val" not in splits:
            log.info("There is no validation, so the last model is kept. For the best one, give data.val.")
        loggers, self.trainer.loggers = self.trainer.loggers, []
        self.folder.before = self._evaluate(splits)
        self._announce()
        self.trainer.loggers = loggers or [DummyLogger()]  # some callbacks need a logger before the folder opens

        self._train()
        steps = self.trainer.global_step
        require(self.folder.opened or self.resuming, "there is nothing to train: raise trainer.max_steps or max_epochs")
        if "val" in splits and self.best.validated_at < steps:
            self.folder.open(self.trainer)
            self._evaluate(["val"])  # the steps since the last validation may have made the best model
            if self.options.trainer.enable_checkpointing is not False:
                self.last.save(self.trainer)
        elif not self.folder.opened:
            log.warning("The run had already ended. To train on, raise trainer.max_steps or max_epochs.")
        if "val" not in splits:
            self.best.save(self.trainer)
        self._summarize(splits, steps)

    def validate(self, **_: Any) -> None:
        self._score("val")

    def test(self, **_: Any) -> None:
        self._score("test")

    @abstractmethod
    def _latest(self, split: str) -> Evaluation:
        """The scores of the last validation or test."""

    @abstractmethod
    def _metric_names(self) -> Sequence[str]:
        """What validation logs."""

    def _announce(self) -> None:
        """Say what the starting model's scores show, before training."""

    def _follows_time(self) -> bool:
        """Whether the learning rate can decay over `max_time`, so that a run needs no other limit."""
        return False

    def _scores(self, root: Path, splits: list[str]) -> tuple[str, dict[str, Evaluation]]:
        """The table that a run ends with, and the best model's scores."""
        after = self._of_best(root, splits)
        return score_table({"before": self.folder.before, "after": after}) if after else "", after

    def _of_best(self, root: Path, splits: list[str]) -> dict[str, Evaluation]:
        just_scored = "val" in splits and self._latest("val").step == self.best.step
        after = {"val": self._latest("val")} if just_scored else {}
        return after | self._evaluate([split for split in splits if split not in after], root / BEST_CHECKPOINT)

    def _conclude(self, root: Path, after: Mapping[str, Evaluation]) -> list[str]:
        """Say what the table of scores does not. Gives the rates that were missed."""
        return []

    def _check_model(self) -> None:
        """Fail a run whose model is known to be bad, once everything is saved."""

    def _selection(self) -> list[Any]:
        """What else decides which model is the best."""
        return []

    def _task_callbacks(self) -> list[Callback]:
        return []

    def _keepers(self) -> list[Callback]:
        return [KeepRecord(self.folder)]

    def _task_files(self) -> list[str]:
        """What `fit` will write for this task alone."""
        return []

    def _idle_options(self) -> dict[str, list[str]]:
        """Those that this run of `fit` cannot use, by the reason."""
        idle = {"when a run is resumed": ["overwrite"]} if self.resuming else {}
        if not self._is_scored("val"):
            timing = ["trainer.val_check_interval", "trainer.check_val_every_n_epoch", "trainer.num_sanity_val_steps"]
            limit = ["trainer.limit_val_batches"] if self.options.trainer.limit_val_batches else []
            idle["without validation"] = ["best.monitor", "best.mode", "alarm.chrf", *timing, *limit]
        if "test" not in self.datamodule.examples and self.options.trainer.limit_test_batches:
            idle["without data.test"] = ["trainer.limit_test_batches"]
        return idle

    def _warn_of_idle_options(self) -> None:
        warn_of_flags(self._words[0], self._words, self.idle_flags.get(self._words[0], ()))
        if self.subcommand == "fit":
            warn_of_settings(self.options, self.own_parser.get_defaults(), self._idle_options())

    def _check_inputs(self) -> None:
        stored: Mapping[str, Any] = {}
        if self.checkpoint is not None:
            is_fit = self.subcommand == "fit"
            stored = check_checkpoint(self.checkpoint, self.stored, self.model, self.model_option, is_fit)
            self.stored = {}  # or its file would stay mapped while the run replaces it
        start = self.options[self.model_option.removesuffix(".name")]
        start = start.get("init_args", start).as_dict()
        if self._takes_best:
            require(
                has_same_start(stored, identify(self.model, start, (), None)),
                f"the run in {self.root} began with another model than {start.get('name')}. "
                f"Choose one of them, with --ckpt_path best or --{self.model_option}",
            )
            log.info("Using the best model of the run in %s.", self.root)
        elif self.checkpoint is None and self.subcommand != "fit" and is_run(self.root):
            log.info("Using %s, as the flag says. For the run's model, add --ckpt_path best.", start.get("name"))
        self.datamodule.load(str(self.subcommand), self.model)
        if self.writes_run:
            limit = self.options.trainer.limit_val_batches
            search = self.options.as_dict().get("decoding", {}).get("search", {})
            # Only what was changed, so that a release with more options resumes the run.
            search = {name: value for name, value in search.items() if value != getattr(SearchOptions, name)}
            scoring = [search, limit and [limit, self.datamodule.eval_batch_size], *self._selection()]
            validation = self.datamodule.examples.get("val", ())
            record = self.folder.record
            others = results.hash_files(name for name in self.inputs if name not in record.data)
            configs = [config.resolve() for config in self.configs]
            values = (os.path.relpath(file) for file in self.option_files if file.resolve() not in configs)
            record.other_files = others | results.hash_files(values)
            record.overlaps = self.datamodule.overlaps
            now = identify(self.model, start, validation, scoring)
            now |= {"files": record.data | others, NEW_DEFAULTS: not self._is_old}
            check_identity(stored, now, self.model_option, same_folder=self.resuming)
            self._check_room()
            corpora = ("data.train", "data.parallel")
            training = [name for name, option in self.inputs.items() if option.startswith(corpora)]
            record.earlier_data = now["earlier_files"] = report_changes(stored, now, training)
            self.folder.identity = now
            record.start = {key: now[key] for key in ("name", "add_tokens", "weights", NEW_DEFAULTS)}
            if stored:
                log.info("Going on from step %d.", stored["step"])

    def _check_room(self) -> None:
        """Refuse a run that would replace one of its inputs, or a file of the user's."""
        root, trainer = self.root, self.options.trainer
        names = [run_folder.config_name(root), results.RECORD_FILE, results.METRICS_FILE, results.ALARMS_FILE]
        names += [BEST_CHECKPOINT, *self._task_files()]
        names += [REPORT_FILE] * self.options.report + [LAST_CHECKPOINT] * (trainer.enable_checkpointing is not False)
        replaced = [*(root / name for name in names), *own_files(root, *results.RUN_FILES), *own_model_files(root)]
        # A checkpoint's weights have taken the place of a resumed run's starting model.
        inputs = {name: key for name, key in self.inputs.items() if not (self.resuming and key == self.model_option)}
        check_not_inputs([root / MODEL_FOLDER, *replaced], inputs)
        check_free(root, names)
        check_model_free(root)

    def _callbacks(self, given: Namespace) -> list[Callback]:
        # Decoding comes first, while a user's weight averaging still has its weights in place.
        callbacks: list[Callback] = [*self._task_callbacks(), *_as_list(given.callbacks)]
        if given.enable_progress_bar is not False and not any(isinstance(c, AnyProgressBar) for c in callbacks):
            callbacks.append(ProgressBar())
        if self.writes_run:
            config = self.options.clone()
            config["overwrite"], config["ckpt_path"] = False, None  # so that reusing the file destroys nothing
            text = self.own_parser.dump(config, skip_unset=False, skip_validation=True)
            record = results.RunRecord.begin(self.datamodule.paths())
            self.folder = run_folder.OpenRunFolder(self.root, text, self.resuming, record)
            # In this order, the record's laps tell saving from training, and the keepers see the best model's step.
            last = [] if given.enable_checkpointing is False else [self.last]
            callbacks = [self.folder, *last, *callbacks, self.best, *self._keepers()]
        return callbacks

    def _train(self) -> None:
        with if_memory_runs_out(self.memory_advice):
            self.trainer.fit(self.model, datamodule=self.datamodule, ckpt_path=self.checkpoint, weights_only=True)

    def _summarize(self, splits: list[str], steps: int) -> None:
        self.trainer.loggers = []  # the best model's scores belong to an earlier step
        root = self.trainer.strategy.broadcast(self.root)  # by default, each process has named one after the time
        table, after = self._scores(root, splits)
        if not self.trainer.is_global_zero:
            return
        self._check_room()  # again, as the user may have added a file since
        kept = {name.partition(".")[0] for name in kept_outputs(root)}  # an ended run keeps those of its own config
        for split in after.keys() - kept:
            write_outputs(root, split, after[split].outputs)
        misses: list[str] = []
        if after:
            print("\n".join(["", table, *map(results.describe_overlap, self.datamodule.overlaps), ""]))
            misses = self._conclude(root, after)
        which = f"best by {self.best.monitor}" if "val" in splits and self.best.has_chosen else "last"
        print(f"The model ({which}, step {self.best.step} of {steps}) is in {root / MODEL_FOLDER}")
        print(holdings(root / MODEL_FOLDER), end="")
        if self.options.report:
            from seqrl.analysis.report.page import render  # it is slow to import

            write_text(root / REPORT_FILE, render([root]))
            print(f"The report is in {root / REPORT_FILE}")
        # Only the first process fails, since a launcher would kill it as soon as another one did.
        self._check_model()
        if misses:
            raise MissedRate("; ".join(misses))

    def _score(self, split: str) -> None:
        require(
            self._is_scored(split), f"nothing to score: give data.{split}, with trainer.limit_{split}_batches above 0"
        )
        self._print(score_table({"score": self._evaluate([split], self.checkpoint)}))

    def _print(self, text: str) -> None:
        if self.trainer.is_global_zero:
            print(text)

    def _evaluate(self, splits: Iterable[str], checkpoint: Path | None = None) -> dict[str, Evaluation]:
        evaluations = {}
        for split in splits:
            run = self.trainer.validate if split == "val" else self.trainer.test
            run(self.model, datamodule=self.datamodule, ckpt_path=checkpoint, verbose=False, weights_only=True)
            evaluations[split] = self._latest(split)
        return evaluations

    def _is_scored(self, split: str) -> bool:
        return split in self.datamodule.examples and self.options.trainer[f"limit_{split}_batches"] != 0

    def _check_monitor(self) -> None:
        if not self._is_scored("val"):
            require(self.best.patience is None, "best.patience needs validation: give data.val")
            return
        logged = [f"val/{name}" for name in self._metric_names()]
        require(self.best.monitor in logged, f"best.monitor is {self.best.monitor!r}, not one of {', '.join(logged)}")


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
