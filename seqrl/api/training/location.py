"""Which run and which checkpoint a command means, and whether that folder has room for what it will write."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path

from jsonargparse import Namespace

from seqrl.api.training.request import READING, Request
from seqrl.errors import require
from seqrl.hf.folders import MODEL_FOLDER
from seqrl.lightning.callbacks.run_folder import config_name
from seqrl.options import leaves
from seqrl.runs import results
from seqrl.runs.checkpoint import BEST_CHECKPOINT, CHECKPOINTS, LAST_CHECKPOINT
from seqrl.runs.ownership import (
    check_free,
    check_model_free,
    has_noted_name,
    is_run,
    own_files,
    own_model_files,
    was_called,
)
from seqrl.runs.results import CONFIG_FILE, SPARE_CONFIG_FILE, RunRecord

log = logging.getLogger(__name__)

NAMED = {"last": LAST_CHECKPOINT, "auto": LAST_CHECKPOINT, "best": BEST_CHECKPOINT}
WRITING = ("output", "save_dir", "dirpath")  # the last words of the options that name where to write
MODEL_FLAG = r"model\.(translator|encoder)(\.init_args)?(\.name)?"


class Location:
    """It writes the folder that it finds into the request's options."""

    def __init__(self, request: Request) -> None:
        trainer, name = request.options.trainer, request.options.ckpt_path
        require(name != "auto" or bool(trainer.default_root_dir), "ckpt_path auto needs trainer.default_root_dir")
        if trainer.default_root_dir and not request.has_flag("trainer.default_root_dir"):
            _follow_run(request)
        trainer.default_root_dir = trainer.default_root_dir or f"runs/{datetime.now():%Y%m%d-%H%M%S}"
        self.root = Path(trainer.default_root_dir).expanduser()
        # A run's config names the model that it started from, which is not what its user wants to score.
        names_weights = name is not None or request.has_flag(MODEL_FLAG)
        self.takes_best = request.command != "fit" and is_run(self.root) and not names_weights
        name = "best" if self.takes_best else name
        self.checkpoint = None if name is None else _find_checkpoint(str(name), self.root)

    @property
    def is_resumed(self) -> bool:
        """Whether the checkpoint is one of this run's."""
        checkpoints = (self.root / CHECKPOINTS).resolve()
        return self.checkpoint is not None and self.checkpoint.resolve().is_relative_to(checkpoints)

    def check_room(self, further_files: Iterable[str], inputs: Mapping[str, str]) -> None:
        """Refuse a run that would replace one of its inputs, or a file of the user's."""
        root = self.root
        names = [config_name(root), results.RECORD_FILE, results.METRICS_FILE, results.ALARMS_FILE, BEST_CHECKPOINT]
        names += further_files
        replaced = [*(root / name for name in names), *own_files(root, *results.RUN_FILES), *own_model_files(root)]
        check_not_inputs([root / MODEL_FOLDER, *replaced], inputs)
        check_free(root, names)
        check_model_free(root)


def check_not_inputs(replaced: Iterable[Path], inputs: Mapping[str, str]) -> None:
    for path in filter(Path.exists, replaced):
        for name, option in inputs.items():
            require(
                not path.samefile(name),
                f"{option}: {path} is an input, and would be replaced. Copy it elsewhere, or choose another folder",
            )


def _find_checkpoint(name: str, root: Path) -> Path | None:
    """`auto` is the last one, or none in a run that has not saved yet."""
    path = root / NAMED[name] if name in NAMED else Path(name)
    if name == "auto" and not path.exists():
        return None
    advice = ". Name the run with --trainer.default_root_dir, or --config RUN/config.yaml" if name in NAMED else ""
    require(path.is_file(), f"ckpt_path: there is no file {path}{advice}")
    return path


def _follow_run(request: Request) -> None:
    """Points the configs' `default_root_dir`, and their paths inside it, at the run that is meant.

    A run that was copied or moved is its own, whatever its config still says. A flag's path stays as it is.
    """
    options, is_fit, flag_values = request.options, request.command == "fit", [value for _, value in request.flags]
    named = Path(options.trainer.default_root_dir).expanduser()
    run = None if is_fit else _run_of_checkpoint(options.ckpt_path, named)
    run = run or _run_of_configs(options, request.configs, named, may_begin=is_fit and options.ckpt_path not in NAMED)
    if run is None or run.resolve() == named.resolve():
        return
    log.info("Using the run in %s, and not %s, which the config names.", run, named)
    for option, holder, key in leaves(options) if named.parts else ():
        text = holder[key]
        if isinstance(text, str) and named in Path(text).parents and not any(text in value for value in flag_values):
            moved = run / Path(text).relative_to(named)
            is_input = option.partition(".")[0] in READING and os.path.exists(moved)  # noqa: PTH110, for any text
            if is_input or option.rpartition(".")[2] in WRITING:
                holder[key] = str(moved)
    options.trainer.default_root_dir = str(run)


def _run_of_checkpoint(name: str | Path | None, named: Path) -> Path | None:
    """What one run's checkpoint writes does not belong in another run."""
    if name is None or name in NAMED or Path(name).parent.name != CHECKPOINTS:
        return None
    run = Path(name).parents[1]
    return run if is_run(run) and (is_run(named) or was_called(run, named)) else None


def _run_of_configs(options: Namespace, configs: Sequence[Path], named: Path, may_begin: bool) -> Path | None:
    """`may_begin` says that the command could be meant to begin a run in the named folder."""
    for config in reversed(configs):
        run = next(filter(is_run, [*config.parents, *config.absolute().parents]), None)
        if run is None:
            continue
        if run.resolve() == named.resolve():
            return run
        choice = f"{config} lies in a run's folder, but names {named}. Choose one with --trainer.default_root_dir"
        if was_called(run, named):
            if has_noted_name(run) or not may_begin or _are_twins(run, named):
                return run
            require(not (options.overwrite and is_run(named)), choice)
        is_runs_own = config.parent == run and config.name in (CONFIG_FILE, SPARE_CONFIG_FILE)
        require(not is_runs_own or options.ckpt_path not in NAMED, choice)
    return None


def _are_twins(run: Path, other: Path) -> bool:
    return is_run(other) and RunRecord.read(run) == RunRecord.read(other)
