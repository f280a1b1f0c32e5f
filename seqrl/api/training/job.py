"""`fit`, `validate` and `test` for any task: from the options to the parts, to a trainer, and to a run's folder."""

import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, cast

import yaml
from jsonargparse import Namespace
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer, seed_everything
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.callbacks import ProgressBar as AnyProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.loggers.logger import DummyLogger
from pytorch_lightning.utilities import rank_zero_only

from seqrl.api.files import leaves, texts_in
from seqrl.api.messages import show
from seqrl.api.models import holdings
from seqrl.api.training import resuming
from seqrl.api.training.idle_options import warn_of_flags, warn_of_settings
from seqrl.api.training.summary import Verdict, score_table
from seqrl.api.values import as_list, described
from seqrl.core.old_run import IS_OLD_RUN
from seqrl.errors import InputError, if_memory_runs_out, require
from seqrl.hf.loading import MODEL_FOLDER, model_folder
from seqrl.lightning import BestModel, LastCheckpoint, with_run_folder
from seqrl.lightning.callbacks import run_folder
from seqrl.lightning.callbacks.progress import ProgressBar
from seqrl.lightning.callbacks.run_folder import holding_folder
from seqrl.lightning.callbacks.run_record import KeepRecord
from seqrl.lightning.data.splits import Corpora
from seqrl.lightning.distributed import prepare_strategy
from seqrl.lightning.evaluation import Evaluation
from seqrl.lightning.internals import leave_signals_alone
from seqrl.lightning.modules.training import TrainingModule
from seqrl.options import Parsed, Parser
from seqrl.requirements.findings import misses
from seqrl.runs import results
from seqrl.runs.atomic import locked, write_text
from seqrl.runs.checkpoint import BEST_CHECKPOINT, CHECKPOINTS, LAST_CHECKPOINT
from seqrl.runs.migrate import NEW_DEFAULTS, is_old, migrate
from seqrl.runs.ownership import check_free, check_model_free, is_run, own_files, own_model_files, remove_model
from seqrl.runs.results import REPORT_FILE, kept_outputs, write_outputs
from seqrl.search import SearchOptions

log = logging.getLogger(__name__)

MODEL_FLAG = r"model\.(translator|encoder)(\.init_args)?(\.name)?"
DEFAULT_EPOCHS = 3
DEFAULTS = {
    "trainer.devices": 1,
    "trainer.gradient_clip_val": 1.0,
    "trainer.log_every_n_steps": 1,
    "trainer.num_sanity_val_steps": 0,  # `fit` validates the starting model in full
    "trainer.enable_model_summary": False,
}


@dataclass(frozen=True)
class Request:
    """What a command is asked to do."""

    command: str
    parser: Parser
    parsed: Parsed
    flags: Sequence[tuple[str, str]]  # the options that were given beside a config, with their values
    tables: Mapping[str, str] = field(default_factory=dict)  # corpora from Python, by their names in the run's folder


@dataclass(frozen=True)
class Run:
    """A run that has ended. Under several processes, only the first has the verdicts."""

    folder: Path  # with its config, logs, checkpoints and report
    step: int  # that of the best model
    scores: dict[str, dict[str, float]]  # the best model's, by split and metric, as in scores["val"]["chrf"]
    before: dict[str, dict[str, float]] = field(repr=False)  # the starting model's
    verdicts: list[Verdict] = field(repr=False)  # for each split, its findings on the requirements

    @property
    def model(self) -> Path:
        """The best model, as a plain Hugging Face folder."""
        return self.folder / MODEL_FOLDER

    @property
    def missed(self) -> list[str]:
        """Each rate that was missed, and any damage beyond its bound, in words."""
        return [
            f"{miss} on {verdict['split']}"
            for verdict in self.verdicts
            for miss in filter(None, [*misses(verdict["findings"]), verdict["too_damaged"]])
        ]

    @property
    def met(self) -> bool:
        return not self.missed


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
    open_options: ClassVar[Sequence[str]] = ()  # those that the task may choose, if they are left out
    datamodule: Corpora[Any]

    def __init__(self, request: Request) -> None:
        self.request, self.command, self.options = request, request.command, request.parsed.options
        self.configs = [Path(str(config)) for config in self.options.get("config") or [] if config is not None]
        self._until_the_end = ExitStack()
        for handler in logging.getLogger("seqrl").handlers:
            handler.addFilter(lambda record: vars(rank_zero_only)["rank"] == 0 or bool(vars(record).get("any_rank")))

    @classmethod
    def new_parser(cls, command: str) -> Parser:
        """The commands take the same options, so that one config serves them all."""
        header = [f"pytorch_lightning=={version('pytorch_lightning')}"]
        parser = Parser(prog=f"seqrl {command}", description=cls.__doc__, dump_header=header)
        add = parser.add_argument
        add("-c", "--config", action="config", help="Path to a configuration file in json or yaml format.")
        seed = "Seeds the order of the data, dropout and the samples."
        add("--seed_everything", type=bool | int, default=1, help=seed)
        groups: dict[str, type] = {"trainer": Trainer, "model": cls.module_class, "data": cls.data_class}
        for name, kind in groups.items():
            skip = set[str | int](cls.linked if name == "model" else ())
            parser.add_class_arguments(kind, name, skip=skip, fail_untyped=False, instantiate=False, sub_configs=True)
        tasks = "What to train: translator, pretraining, evaluator or classifier. The other options follow it."
        add("--task", type=str, default=cls.task, help=tasks)
        parser.add_class_arguments(BestModel, "best", instantiate=False)
        parser.add_class_arguments(LastCheckpoint, "last", instantiate=False)
        add("--report", type=bool, default=True, help=f"Let fit end by writing {REPORT_FILE}.")
        add("--overwrite", type=bool, default=False, help="Let fit replace a run, and predict a file.")
        checkpoint = (
            "A checkpoint to resume or to score: best, last or a file. For fit, auto is last if there is one. "
            "The other commands take the best of the config's run, unless a flag names a model."
        )
        add("--ckpt_path", type=str | None, help=checkpoint)
        parser.set_defaults(DEFAULTS)
        return parser

    def run(self) -> Run | None:
        """Only `fit` has a result."""
        with self._until_the_end:
            self._build()
            self._make_trainer()
            self._check_inputs()
            self._warn_of_idle_options()
            return cast(Run | None, getattr(self, self.command)())

    def parts(self) -> Parts:
        with self._until_the_end:
            self._build()
            self.writes_run = False  # the trainer's callbacks will
            options = self._trainer_options()
            options["callbacks"] = with_run_folder(
                [*options["callbacks"], self.best, self.last],
                config=yaml.safe_load(self._config()),
                overwrite=self.options.overwrite,
            )
            return Parts(self.model, self.datamodule, options | {"enable_checkpointing": True})

    def _build(self) -> None:
        seed = self.options.seed_everything
        require(0 <= seed < 2**32, f"seed_everything must be at least 0 and below 2**32, not {seed}")
        if seed is not False:
            self.options.seed_everything = seed_everything(None if seed is True else seed, workers=True)
        self._settle_options()
        self._keep_tables()
        self.inputs = _named_inputs(self.options)
        self.datamodule = self.data_class(**self._built("data"))
        self.model = self._make_module()
        self.best, self.last = BestModel(**self._built("best")), LastCheckpoint(**self._built("last"))

    def _built(self, option: str, *without: str) -> Any:
        """The option's value, with an object for each class. For a group, that is its arguments."""
        part, options = Namespace(), self.options.clone()  # type: ignore[no-untyped-call]
        for name in filter(options.__contains__, ("model.encoder", option)):  # the parser always makes that dataclass
            part[name] = options[name]
        for name in without:
            part.pop(f"{option}.{name}")
        value = self.request.parser.instantiate(part)[option]
        return dict(value.items(branches=True, nested=False)) if isinstance(value, Namespace) else value

    def _is_flag(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, name) for name, _ in self.request.flags)

    def _settle_options(self) -> None:
        """Finds the run's folder and the checkpoint, and refuses what can be refused before a model loads."""
        trainer, name = self.options.trainer, self.options.ckpt_path
        for option in ("accumulate_grad_batches", "val_check_interval", "check_val_every_n_epoch", "max_epochs"):
            require(trainer[option] != 0, f"trainer.{option} cannot be 0")
        for option in ("accumulate_grad_batches", "gradient_clip_val"):
            require((trainer[option] or 0) >= 0, f"trainer.{option} cannot be negative")
        require(name != "auto" or bool(trainer.default_root_dir), "ckpt_path auto needs trainer.default_root_dir")
        if trainer.default_root_dir and not self._is_flag("trainer.default_root_dir"):
            values = [value for _, value in self.request.flags]
            resuming.follow_run(self.options, self.configs, self.command == "fit", values)
        trainer.default_root_dir = trainer.default_root_dir or f"runs/{datetime.now():%Y%m%d-%H%M%S}"
        self.root = Path(trainer.default_root_dir).expanduser()
        # A run's config names the model that it started from, which is not what its user wants to score.
        names_model = self._is_flag(MODEL_FLAG)
        self._takes_best = name is None and self.command != "fit" and is_run(self.root) and not names_model
        name = "best" if self._takes_best else name
        self.checkpoint = None if name is None else resuming.find_checkpoint(str(name), self.root)
        self.stored = {} if self.checkpoint is None else resuming.read_with_identity(self.checkpoint)
        self._is_old = is_old(self.stored, self.configs)
        self._until_the_end.callback(IS_OLD_RUN.reset, IS_OLD_RUN.set(self._is_old))
        if self._is_old:
            log.info("This run began under an earlier release, and keeps the defaults of that one.")
            migrate(self.options, self.stored)
        own_checkpoints = (self.root / CHECKPOINTS).resolve()
        self.is_resumed = self.checkpoint is not None and self.checkpoint.resolve().is_relative_to(own_checkpoints)
        self.writes_run = self.command == "fit" and not trainer.fast_dev_run
        if self.writes_run:
            run_folder.check_writable(self.root)
            if not self.is_resumed and not self.options.overwrite:
                run_folder.check_unused(self.root)

    def _keep_tables(self) -> None:
        """As files, they let the command line resume the run. Their names follow their content, so none is lost."""
        for _, holder, key in leaves(self.options) if self.request.tables else ():
            if isinstance(holder[key], str) and (text := self.request.tables.get(holder[key])) is not None:
                holder[key] = str(path := self.root / holder[key])
                with locked(path.parent, wait=True):  # each process comes by
                    write_text(path, text)

    def _trainer_options(self) -> dict[str, Any]:
        options: dict[str, Any] = self._built("trainer")
        # These defaults follow other options, and stay out of config.yaml so that they still do when it is reused.
        if options["max_epochs"] is None and options["max_steps"] == -1:
            options["max_epochs"] = -1 if options["max_time"] and self._follows_time() else DEFAULT_EPOCHS
        if isinstance(options["val_check_interval"], int) and options["check_val_every_n_epoch"] == 1:
            options["check_val_every_n_epoch"] = None  # count the batches across epochs
        loggers = [logger for logger in as_list(options["logger"]) if isinstance(logger, Logger)]
        callbacks = self._callbacks(as_list(options["callbacks"]))
        options["enable_checkpointing"] = any(isinstance(callback, Checkpoint) for callback in callbacks)
        return options | {"callbacks": callbacks, "logger": loggers, "default_root_dir": self.root}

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
            self._until_the_end.enter_context(holding_folder(self.trainer))
            is_new = not self.is_resumed and not self.options.overwrite
            require(not (is_new and run_folder.holds_a_run(self.root)), f"another run has just written {self.root}")

    def fit(self) -> Run:
        self._check_monitor()
        if not self.writes_run:
            self._train()
            self._show("fast_dev_run passed, and wrote nothing.")
            return Run(self.root, 0, {}, {}, [])
        splits = [split for split in ("val", "test") if self._is_scored(split)]
        if "val" not in splits:
            log.info("There is no validation, so the last model is kept. For the best one, give data.val.")
        loggers, self.trainer.loggers = self.trainer.loggers, []
        self.folder.before = self._evaluate(splits)
        self._announce()
        self.trainer.loggers = loggers or [DummyLogger()]  # some callbacks need a logger before the folder opens

        self._train()
        steps = self.trainer.global_step
        require(
            self.folder.opened or self.is_resumed, "there is nothing to train: raise trainer.max_steps or max_epochs"
        )
        if "val" in splits and self.best.validated_at < steps:
            self.folder.open(self.trainer)
            self._evaluate(["val"])  # the steps since the last validation may have made the best model
            if self.options.trainer.enable_checkpointing is not False:
                self.last.save(self.trainer)
        elif not self.folder.opened:
            log.warning("The run had already ended. To train on, raise trainer.max_steps or max_epochs.")
        if "val" not in splits:
            self.best.save(self.trainer)
        return self._summarize(splits, steps)

    def validate(self) -> None:
        self._score("val")

    def test(self) -> None:
        self._score("test")

    @abstractmethod
    def _make_module(self) -> TrainingModule:
        """It may fill in options, such as those of the trainer and of the best model."""

    @abstractmethod
    def _latest(self, split: str) -> Evaluation:
        """The scores of the last validation or test."""

    @abstractmethod
    def _metric_names(self) -> Sequence[str]:
        """What validation logs."""

    def _announce(self) -> None:  # noqa: B027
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

    def _conclude(self, root: Path, after: Mapping[str, Evaluation]) -> list[Verdict]:
        """Say what the table of scores does not."""
        return []

    def _write_task_files(self, root: Path) -> None:  # noqa: B027
        """Those that are written once, at the end."""

    def _check_model(self) -> None:  # noqa: B027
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
        idle = {"when a run is resumed": ["overwrite"]} if self.is_resumed else {}
        if not self._is_scored("val"):
            timing = ["trainer.val_check_interval", "trainer.check_val_every_n_epoch", "trainer.num_sanity_val_steps"]
            limit = ["trainer.limit_val_batches"] if self.options.trainer.limit_val_batches else []
            idle["without validation"] = ["best.monitor", "best.mode", "alarm.chrf", *timing, *limit]
        if "test" not in self.datamodule.examples and self.options.trainer.limit_test_batches:
            idle["without data.test"] = ["trainer.limit_test_batches"]
        return idle

    def _warn_of_idle_options(self) -> None:
        warn_of_flags(self.command, [name for name, _ in self.request.flags], self.idle_flags.get(self.command, ()))
        if self.command == "fit":
            warn_of_settings(self.options, self.request.parser.get_defaults(), self._idle_options())

    def _check_inputs(self) -> None:
        stored: Mapping[str, Any] = {}
        if self.checkpoint is not None:
            is_fit = self.command == "fit"
            stored = resuming.check_checkpoint(self.checkpoint, self.stored, self.model, self.model_option, is_fit)
            self.stored = {}  # or its file would stay mapped while the run replaces it
        start = self.options[self.model_option.removesuffix(".name")]
        start = start.get("init_args", start).as_dict() if isinstance(start, Namespace) else {}
        if self._takes_best:
            require(
                resuming.has_same_start(stored, resuming.identify(self.model, start, (), None)),
                f"the run in {self.root} began with another model than {start.get('name')}. "
                f"Choose one of them, with --ckpt_path best or --{self.model_option}",
            )
            log.info("Using the best model of the run in %s.", self.root)
        elif self.checkpoint is None and self.command != "fit" and is_run(self.root):
            log.info("Using %s, as the flag says. For the run's model, add --ckpt_path best.", start.get("name"))
        self.datamodule.load(self.command, self.model)
        if self.writes_run:
            self._identify_run(stored, start)

    def _identify_run(self, stored: Mapping[str, Any], start: Mapping[str, Any]) -> None:
        """Records what the run begins with, and holds that against what a resumed one has `stored`."""
        limit = self.options.trainer.limit_val_batches
        search = self.options.as_dict().get("decoding", {}).get("search", {})
        # Only what was changed, so that a release with more options resumes the run.
        search = {name: value for name, value in search.items() if value != getattr(SearchOptions, name)}
        scoring = [search, limit and [limit, self.datamodule.eval_batch_size], *self._selection()]
        validation = self.datamodule.examples.get("val", ())
        record = self.folder.record
        others = results.hash_files(name for name in self.inputs if name not in record.data)
        configs = [config.resolve() for config in self.configs]
        values = (os.path.relpath(file) for file in self.request.parsed.files if file.resolve() not in configs)
        record.other_files = others | results.hash_files(values)
        record.overlaps = self.datamodule.overlaps
        now = resuming.identify(self.model, start, validation, scoring)
        now |= {"files": record.data | others, NEW_DEFAULTS: not self._is_old}
        resuming.check_identity(stored, now, self.model_option, same_folder=self.is_resumed)
        self._check_room()
        corpora = ("data.train", "data.parallel")
        training = [name for name, option in self.inputs.items() if option.startswith(corpora)]
        record.earlier_data = now["earlier_files"] = resuming.report_changes(stored, now, training)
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
        inputs = {name: key for name, key in self.inputs.items() if not (self.is_resumed and key == self.model_option)}
        check_not_inputs([root / MODEL_FOLDER, *replaced], inputs)
        check_free(root, names)
        check_model_free(root)

    def _callbacks(self, users_callbacks: list[Callback]) -> list[Callback]:
        # Decoding comes first, while a user's weight averaging still has its weights in place.
        callbacks = [*self._task_callbacks(), *users_callbacks]
        has_bar = any(isinstance(callback, AnyProgressBar) for callback in callbacks)
        if self.options.trainer.enable_progress_bar is not False and not has_bar:
            callbacks.append(ProgressBar())
        if not self.writes_run:
            return callbacks
        record = results.RunRecord.begin(self.datamodule.paths())
        self.folder = run_folder.OpenRunFolder(self.root, self._config(), self.is_resumed, record)
        # In this order, the record's laps tell saving from training, and the keepers see the best model's step.
        last = [] if self.options.trainer.enable_checkpointing is False else [self.last]
        return [self.folder, *last, *callbacks, self.best, *self._keepers()]

    def _config(self) -> str:
        config = self.options.clone(with_meta=False)
        config["overwrite"], config["ckpt_path"] = False, None  # so that reusing the file destroys nothing
        for _, holder, key in leaves(config):
            holder[key] = described(holder[key])
        return str(self.request.parser.dump(config, skip_unset=False, skip_validation=True))

    def _train(self) -> None:
        with if_memory_runs_out(self.memory_advice):
            self.trainer.fit(self.model, datamodule=self.datamodule, ckpt_path=self.checkpoint, weights_only=True)

    def _summarize(self, splits: list[str], steps: int) -> Run:
        self.trainer.loggers = []  # the best model's scores belong to an earlier step
        root = self.trainer.strategy.broadcast(self.root)  # by default, each process has named one after the time
        table, after = self._scores(root, splits)
        run = Run(root, self.best.step, _metrics(after), _metrics(self.folder.before), [])
        if not self.trainer.is_global_zero:
            return run  # only the first process may fail, since a launcher would kill it as soon as another one did
        self._check_room()  # again, as the user may have added a file since
        kept = {name.partition(".")[0] for name in kept_outputs(root)}  # an ended run keeps those of its own config
        for split in after.keys() - kept:
            write_outputs(root, split, after[split].outputs)
        if after:
            show("\n".join(["", table, *map(results.describe_overlap, self.datamodule.overlaps), ""]))
            run.verdicts.extend(self._conclude(root, after))
        which = f"best by {self.best.monitor}" if "val" in splits and self.best.has_chosen else "last"
        self._write_task_files(root)
        if "val" in after and after["val"].is_damaged:
            remove_model(root)
            show(
                "No model is kept, since each that was validated is too damaged. Lower model.optimizer.lr, or raise "
                f"decoding.max_damage. To have the best anyway: seqrl export {root / BEST_CHECKPOINT} --output FOLDER"
            )
        else:
            where = f"{run.model}\n{holdings(run.model)}".rstrip()
            show(f"The model ({which}, step {self.best.step} of {steps}) is in {where}")
        if self.options.report:
            from seqrl.analysis.report import render  # it is slow to import

            write_text(root / REPORT_FILE, render([root]))
            show(f"The report is in {root / REPORT_FILE}")
        self._check_model()
        return run

    def _score(self, split: str) -> None:
        require(
            self._is_scored(split), f"nothing to score: give data.{split}, with trainer.limit_{split}_batches above 0"
        )
        self._show(score_table({"score": self._evaluate([split], self.checkpoint)}))

    def _show(self, text: str) -> None:
        if self.trainer.is_global_zero:
            show(text)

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


def check_not_inputs(replaced: Iterable[Path], inputs: Mapping[str, str]) -> None:
    for path in filter(Path.exists, replaced):
        for name, option in inputs.items():
            require(
                not path.samefile(name),
                f"{option}: {path} is an input, and would be replaced. Copy it elsewhere, or choose another folder",
            )


def _named_inputs(options: Namespace) -> dict[str, str]:
    """Each existing path with its option. Any reward may read a file, so every string counts."""
    inputs: dict[str, str] = {}
    for option, text in texts_in(options):
        if option.partition(".")[0] in resuming.READING and os.path.exists(text):  # noqa: PTH110, as it takes any text
            inputs.setdefault(model_folder(text), option)
    return inputs


def _metrics(evaluations: Mapping[str, Evaluation]) -> dict[str, dict[str, float]]:
    return {split: dict(evaluation.metrics) for split, evaluation in evaluations.items()}
