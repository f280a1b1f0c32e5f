"""Which run and which checkpoint a command means, and whether it can use them."""

import json
import logging
import os
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from jsonargparse import Namespace
from torch import nn

from seqrl.api.files import leaves
from seqrl.errors import require
from seqrl.records import Example
from seqrl.runs.checkpoint import BEST_CHECKPOINT, CHECKPOINTS, LAST_CHECKPOINT, read_checkpoint
from seqrl.runs.ownership import has_noted_name, is_run, was_called
from seqrl.runs.results import CONFIG_FILE, SPARE_CONFIG_FILE, RunRecord

log = logging.getLogger(__name__)

NAMED = {"last": LAST_CHECKPOINT, "auto": LAST_CHECKPOINT, "best": BEST_CHECKPOINT}
READING = ("data", "model", "decoding")  # the groups of options that can name an input
WRITING = ("output", "save_dir", "dirpath")  # the last words of the options that name where to write


def find_checkpoint(name: str, root: Path) -> Path | None:
    """`auto` is the last one, or none in a run that has not saved yet."""
    path = root / NAMED[name] if name in NAMED else Path(name)
    if name == "auto" and not path.exists():
        return None
    advice = ". Name the run with --trainer.default_root_dir, or --config RUN/config.yaml" if name in NAMED else ""
    require(path.is_file(), f"ckpt_path: there is no file {path}{advice}")
    return path


def read_with_identity(path: Path) -> dict[str, Any]:
    """A checkpoint of weights alone has no identity under "run", so its run's record stands in."""
    checkpoint, run = read_checkpoint(path), path.absolute().parent.parent
    return {"run": RunRecord.read(run).start} | checkpoint if is_run(run) else checkpoint


def check_checkpoint(
    path: Path, checkpoint: Mapping[str, Any], module: nn.Module, model_option: str, for_training: bool
) -> Mapping[str, Any]:
    """Gives the identity of the checkpoint's run, if it has one, with its step."""
    stored, wanted = (
        {name: getattr(weight, "shape", None) for name, weight in weights.items()}
        for weights in (checkpoint["state_dict"], module.state_dict())
    )
    for name in wanted | stored:
        require(
            stored.get(name) == wanted.get(name),
            f"ckpt_path: {path} holds another model than {model_option}: they differ in {name}",
        )
    require(
        not for_training or "optimizer_states" in checkpoint,
        f"ckpt_path: {path} has no optimizer state. Resume from last, or start from the run's model folder",
    )
    if not (identity := checkpoint.get("run")):
        return {}
    run = path.absolute().parent.parent
    files = RunRecord.read(run).data if is_run(run) else {}  # the checkpoints of release 0.1 have no hashes
    return {"files": files, **identity, "step": checkpoint["global_step"]}


def identify(
    module: nn.Module, start: Mapping[str, Any], validation: Iterable[Example], scoring: Any
) -> dict[str, Any]:
    """What a checkpoint would silently override, or make meaningless, if a resumed run changed it.

    `start` has the starting model's options, and `scoring` those that decide a validation's scores.
    """
    firsts = [parameter.detach().flatten()[:64].float() for parameter in module.parameters()]
    texts = json.dumps([scoring, *((e.source, e.references) for e in validation)], sort_keys=True, default=str)
    return {
        "name": start.get("name"),
        "add_tokens": start.get("add_tokens") or [],
        "weights": zlib.crc32(torch.cat(firsts).cpu().numpy().tobytes()),
        "validation": zlib.crc32(texts.encode()),
    }


def has_same_start(stored: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    return not stored or stored["name"] == now["name"] or stored["weights"] == now["weights"]


def check_identity(stored: Mapping[str, Any], now: Mapping[str, Any], model_option: str, same_folder: bool) -> None:
    if not stored:
        return
    require(
        has_same_start(stored, now),
        f"{model_option} cannot change when a run is resumed, because the checkpoint's weights would replace those of "
        f"{now['name']}. The run began with {stored['name']}",
    )
    require(stored["add_tokens"] == now["add_tokens"], "add_tokens cannot change when a run is resumed")
    require(
        stored["validation"] == now["validation"] or not same_folder,
        f"{''.join(f'{name} has changed, but ' for name in _changed(stored, now)[:1])}"
        "the requirements, the validation data, its limit and decoding.search cannot change when a run is resumed, "
        "because they picked its best model. To go on in a new folder, give the checkpoint's path and another "
        "--trainer.default_root_dir",
    )


def report_changes(
    stored: Mapping[str, Any], now: Mapping[str, Any], training: Collection[str]
) -> list[dict[str, Any]]:
    """Warns of each input that has been edited since the checkpoint. Gives all that the run has read and left."""
    if not stored:
        return []
    step = stored["step"]
    for name in _changed(stored, now):
        effect = (
            "The run goes on as far into the epoch as it was. If examples were added, removed or moved, some now come "
            "twice in this epoch, and others wait for the next"
            if name in training
            else "The run goes on with the new one, at the same place"
        )
        log.warning("%s has changed since step %d. %s. run.json keeps its earlier hash.", name, step, effect)
    left = {name: digest for name, digest in stored["files"].items() if digest not in now["files"].values()}
    return [*stored.get("earlier_files", []), *({"file": n, "sha256": d, "until_step": step} for n, d in left.items())]


def _changed(stored: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [name for name, digest in now["files"].items() if stored["files"].get(name, digest) != digest]


def follow_run(options: Namespace, configs: Sequence[Path], is_fit: bool, flag_values: Collection[str]) -> None:
    """Points the configs' `default_root_dir`, and their paths inside it, at the run that is meant.

    A run that was copied or moved is its own, whatever its config still says. A flag's path stays as it is.
    """
    named = Path(options.trainer.default_root_dir).expanduser()
    run = None if is_fit else _run_of_checkpoint(options.ckpt_path, named)
    run = run or _run_of_configs(options, configs, named, may_begin=is_fit and options.ckpt_path not in NAMED)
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
