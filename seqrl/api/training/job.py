"""The steps of `fit`, `validate` and `test`, which are the same for every task. Read it from `run` down."""

import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, cast

import yaml
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.callbacks import ProgressBar as AnyProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.loggers.logger import DummyLogger
from pytorch_lightning.utilities import rank_zero_only

from seqrl.api.messages import show
from seqrl.api.models import holdings
from seqrl.api.training import defaults, idle_options
from seqrl.api.training.location import Location
from seqrl.api.training.request import Request, common_parser
from seqrl.api.training.resuming import Start, read_with_identity
from seqrl.api.training.summary import Run, Verdict, score_table
from seqrl.api.values import as_list
from seqrl.errors import InputError, if_memory_runs_out, require
from seqrl.lightning import BestModel, LastCheckpoint, with_run_folder
from seqrl.lightning.callbacks import run_folder
from seqrl.lightning.callbacks.progress import ProgressBar, ProgressLines
from seqrl.lightning.callbacks.run_record import KeepRecord
from seqrl.lightning.data.splits import Corpora
from seqrl.lightning.distributed import prepare_strategy
from seqrl.lightning.evaluation import Evaluation
from seqrl.lightning.internals import leave_signals_alone
from seqrl.lightning.modules.training import TrainingModule
from seqrl.options import Parser
from seqrl.progress import is_log
from seqrl.runs.atomic import write_text
from seqrl.runs.checkpoint import BEST_CHECKPOINT, LAST_CHECKPOINT
from seqrl.runs.migrate import migrated
from seqrl.runs.ownership import remove_model
from seqrl.runs.results import REPORT_FILE, RunRecord, describe_overlap, kept_outputs, write_outputs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parts:
    """What `fit` would train, for a trainer of your own."""

    module: TrainingModule  # for a translator, a TranslatorModule
    data: Corpora[Any]  # its data module
    trainer_options: dict[str, Any]  # the arguments of Trainer, with the callbacks


class Job(ABC):
    """One command on one task. A subclass's docstring describes that task in the help."""

    task: ClassVar[str]
    module_class: ClassVar[type[TrainingModule]]
    data_class: ClassVar[type[Corpora[Any]]]
    model_option: ClassVar[str]  # the option that names the starting model
    memory_advice: ClassVar[str] = "lower data.batch_size, and raise trainer.accumulate_grad_batches to match"
    idle_flags: ClassVar[Mapping[str, Sequence[str]]] = {}  # the task's options that a command does not read
    linked: ClassVar[Sequence[str]] = ()  # the module's arguments that come from elsewhere than its options
    datamodule: Corpora[Any]

    def __init__(self, request: Request) -> None:
        self.request, self.command, self.options = request, request.command, request.options
        self.writes_run = self.command == "fit" and not self.options.trainer.fast_dev_run
        self._keeps_last = self.options.trainer.enable_checkpointing is not False
        self._until_the_end = ExitStack()
        for handler in logging.getLogger("seqrl").handlers:
            handler.addFilter(lambda record: vars(rank_zero_only)["rank"] == 0 or bool(vars(record).get("any_rank")))

    @classmethod
    def new_parser(cls, command: str) -> Parser:
        parser = common_parser(command, cls.task, cls.module_class, cls.data_class, cls.linked)
        parser.description = cls.__doc__
        return parser

    def run(self) -> Run | None:
        """Only `fit` has a result."""
        with self._until_the_end:
            self._settle_options()
            self._build()
            self._make_trainer()
            self._check_inputs()
            idle_options.warn_of_flags(self.request, self.idle_flags.get(self.command, ()))
            return cast(Run | None, getattr(self, self.command)())

    def parts(self) -> Parts:
        with self._until_the_end:
            self._settle_options()
            self._build()
            self.writes_run = False  # the trainer's callbacks will
            options = self._trainer_options()
            options["callbacks"] = with_run_folder(
                [*options["callbacks"], self.best, self.last],
                config=yaml.safe_load(self.request.as_yaml()),
                overwrite=self.options.overwrite,
            )
            return Parts(self.model, self.datamodule, options | {"enable_checkpointing": True})

    # Getting ready

    def _settle_options(self) -> None:
        """Finds the run's folder and the checkpoint, and refuses what can be refused before a model loads."""
        self.request.check()
        if (seed := self.options.seed_everything) is not False:
            self.options.seed_everything = seed_everything(None if seed is True else seed, workers=True)
        self.location = Location(self.request)
        self.root, self.stored = self.location.root, read_with_identity(self.location.checkpoint)
        self._until_the_end.enter_context(migrated(self.options, self.stored, self.request.configs))
        self._needs_new_folder = not (self.location.is_resumed or self.options.overwrite)
        if self.writes_run:
            run_folder.check_writable(self.root)
            if self._needs_new_folder:
                run_folder.check_unused(self.root)

    def _build(self) -> None:
        self.request.keep_tables(self.root)
        self.inputs, built = self.request.inputs(), self.request.built
        self.datamodule = self.data_class(**built("data"))
        self.model = self._make_module()
        self.best, self.last = BestModel(**built("best")), LastCheckpoint(**built("last"))

    def _make_trainer(self) -> None:
        options = self._trainer_options()
        try:
            self.trainer = Trainer(**options)
        except (ImportError, MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(f"trainer: {error}") from error
        prepare_strategy(self.trainer.strategy)
        # Lightning's handler would exit with status 0, or not at all. `LastCheckpoint` sets its own while it trains.
        leave_signals_alone(self.trainer)
        if self.writes_run:
            self._until_the_end.enter_context(run_folder.holding_folder(self.trainer))
            is_taken = self._needs_new_folder and run_folder.holds_a_run(self.root)
            require(not is_taken, f"another run has just written {self.root}")

    def _trainer_options(self) -> dict[str, Any]:
        options: dict[str, Any] = self.request.built("trainer")
        defaults.fill_limits(options, self._follows_time())
        loggers = [logger for logger in as_list(options["logger"]) if isinstance(logger, Logger)]
        callbacks = self._callbacks(as_list(options["callbacks"]))
        options["enable_checkpointing"] = any(isinstance(callback, Checkpoint) for callback in callbacks)
        return options | {"callbacks": callbacks, "logger": loggers, "default_root_dir": self.root}

    def _callbacks(self, users_callbacks: list[Callback]) -> list[Callback]:
        # Decoding comes first, while a user's weight averaging still has its weights in place.
        callbacks = [*self._task_callbacks(), *users_callbacks]
        has_bar = any(isinstance(callback, AnyProgressBar) for callback in callbacks)
        if self.options.trainer.enable_progress_bar is not False and not has_bar:
            callbacks.append(ProgressLines() if is_log(sys.stdout) else ProgressBar())
        if not self.writes_run:
            return callbacks
        record = RunRecord.begin(self.datamodule.paths())
        self.folder = run_folder.OpenRunFolder(self.root, self.request.as_yaml(), self.location.is_resumed, record)
        # In this order, the record's laps tell saving from training, and the keepers see the best model's step.
        last = [self.last] if self._keeps_last else []
        return [self.folder, *last, *callbacks, self.best, *self._keepers(), KeepRecord(self.folder)]

    def _check_inputs(self) -> None:
        start = Start(self.request, self.location, self.stored, self.model, self.model_option)
        self.stored = {}  # or its file would stay mapped while the run replaces it
        self.datamodule.load(self.command, self.model)
        limits = {split: self.options.trainer[f"limit_{split}_batches"] for split in ("val", "test")}
        self.scored = [split for split, limit in limits.items() if split in self.datamodule.examples and limit != 0]
        if self.writes_run:
            self._check_room()
            start.record(self.folder, self.datamodule, self.inputs, self._selection())

    def _check_room(self) -> None:
        files = self._task_files() + [REPORT_FILE] * self.options.report + [LAST_CHECKPOINT] * self._keeps_last
        # A checkpoint's weights have taken the place of a resumed run's starting model.
        unread = self.model_option if self.location.is_resumed else None
        self.location.check_room(files, {name: option for name, option in self.inputs.items() if option != unread})

    # The commands

    def fit(self) -> Run:
        idle = idle_options.of_run(self.options, self.location.is_resumed, self.scored, self.datamodule.examples)
        idle_options.warn_of_settings(self.request, idle | self._idle_options())
        self._check_monitor()
        if not self.writes_run:
            self._train()
            self._show("fast_dev_run passed, and wrote nothing.")
            return Run(self.root, 0, {}, {}, [])
        validates = "val" in self.scored
        if not validates:
            log.info("There is no validation, so the last model is kept. For the best one, give data.val.")
        loggers, self.trainer.loggers = self.trainer.loggers, []
        self.folder.before = self._evaluate(self.scored)
        self._announce()
        self.trainer.loggers = loggers or [DummyLogger()]  # some callbacks need a logger before the folder opens

        self._train()
        steps, has_steps = self.trainer.global_step, self.folder.opened or self.location.is_resumed
        require(has_steps, "there is nothing to train: raise trainer.max_steps or max_epochs")
        if validates and self.best.validated_at < steps:
            self.folder.open(self.trainer)
            self._evaluate(["val"])  # the steps since the last validation may have made the best model
            if self._keeps_last:
                self.last.save(self.trainer)
        elif not self.folder.opened:
            log.warning("The run had already ended. To train on, raise trainer.max_steps or max_epochs.")
        if not validates:
            self.best.save(self.trainer)
        return self._summarize(steps)

    def validate(self) -> None:
        self._score("val")

    def test(self) -> None:
        self._score("test")

    def _check_monitor(self) -> None:
        if "val" not in self.scored:
            require(self.best.patience is None, "best.patience needs validation: give data.val")
            return
        logged = [f"val/{name}" for name in self._metric_names()]
        require(self.best.monitor in logged, f"best.monitor is {self.best.monitor!r}, not one of {', '.join(logged)}")

    def _train(self) -> None:
        checkpoint = self.location.checkpoint
        with if_memory_runs_out(self.memory_advice):
            self.trainer.fit(self.model, datamodule=self.datamodule, ckpt_path=checkpoint, weights_only=True)

    def _summarize(self, steps: int) -> Run:
        self.trainer.loggers = []  # the best model's scores belong to an earlier step
        root = self.trainer.strategy.broadcast(self.root)  # by default, each process has named one after the time
        table, after = self._scores(root)
        run = Run(root, self.best.step, _metrics(after), _metrics(self.folder.before), [])
        if not self.trainer.is_global_zero:
            return run  # only the first process may fail, since a launcher would kill it as soon as another one did
        self._check_room()  # again, as the user may have added a file since
        kept = {name.partition(".")[0] for name in kept_outputs(root)}  # an ended run keeps those of its own config
        for split in after.keys() - kept:
            write_outputs(root, split, after[split].outputs)
        if after:
            show("\n".join(["", table, *map(describe_overlap, self.datamodule.overlaps), ""]))
        run.verdicts.extend(self._conclude(root, after))
        if "val" in after and after["val"].is_damaged:
            remove_model(root)
            show(
                "No model is kept, since each that was validated is too damaged. Lower model.optimizer.lr, or raise "
                f"decoding.max_damage. To have the best anyway: seqrl export {root / BEST_CHECKPOINT} --output FOLDER"
            )
        else:
            which = f"best by {self.best.monitor}" if "val" in self.scored and self.best.has_chosen else "last"
            where = f"{run.model}\n{holdings(run.model)}".rstrip()
            show(f"The model ({which}, step {self.best.step} of {steps}) is in {where}")
        if self.options.report:
            from seqrl.analysis.report import render  # it is slow to import

            write_text(root / REPORT_FILE, render([root]))
            show(f"The report is in {root / REPORT_FILE}")
        self._check_model()
        return run

    def _scores(self, root: Path) -> tuple[str, dict[str, Evaluation]]:
        """The table that a run ends with, and the best model's scores."""
        after = self._of_best(root)
        return score_table({"before": self.folder.before, "after": after}) if after else "", after

    def _of_best(self, root: Path) -> dict[str, Evaluation]:
        just_scored = "val" in self.scored and self._latest("val").step == self.best.step
        after = {"val": self._latest("val")} if just_scored else {}
        return after | self._evaluate([split for split in self.scored if split not in after], root / BEST_CHECKPOINT)

    def _score(self, split: str) -> None:
        advice = f"give data.{split}, with trainer.limit_{split}_batches above 0"
        require(split in self.scored, f"nothing to score: {advice}")
        self._show(score_table({"score": self._evaluate([split], self.location.checkpoint)}))

    def _evaluate(self, splits: Iterable[str], checkpoint: Path | None = None) -> dict[str, Evaluation]:
        evaluations = {}
        for split in splits:
            run = self.trainer.validate if split == "val" else self.trainer.test
            run(self.model, datamodule=self.datamodule, ckpt_path=checkpoint, verbose=False, weights_only=True)
            evaluations[split] = self._latest(split)
        return evaluations

    def _show(self, text: str) -> None:
        if self.trainer.is_global_zero:
            show(text)

    # What a task adds, in the order in which it is asked

    @abstractmethod
    def _make_module(self) -> TrainingModule:
        """It may fill in options, such as those of the trainer and of the best model."""

    def _follows_time(self) -> bool:
        """Whether the learning rate can decay over `max_time`, so that a run needs no other limit."""
        return False

    def _task_callbacks(self) -> list[Callback]:
        return []

    def _keepers(self) -> list[Callback]:
        """The callbacks that write into the run's folder."""
        return []

    def _task_files(self) -> list[str]:
        """What `fit` will write for this task alone."""
        return []

    def _selection(self) -> list[Any]:
        """What else decides which model is the best."""
        return []

    def _idle_options(self) -> dict[str, list[str]]:
        """The task's options that this run of `fit` cannot use, by the reason."""
        return {}

    @abstractmethod
    def _metric_names(self) -> Sequence[str]:
        """What validation logs."""

    @abstractmethod
    def _latest(self, split: str) -> Evaluation:
        """The scores of the last validation or test."""

    def _announce(self) -> None:  # noqa: B027
        """Say what the starting model's scores show, before training."""

    def _conclude(self, root: Path, after: Mapping[str, Evaluation]) -> list[Verdict]:
        """Say and write what the table of scores does not hold."""
        return []

    def _check_model(self) -> None:  # noqa: B027
        """Fail a run whose model is known to be bad, once everything is saved."""


def _metrics(evaluations: Mapping[str, Evaluation]) -> dict[str, dict[str, float]]:
    return {split: dict(evaluation.metrics) for split, evaluation in evaluations.items()}
