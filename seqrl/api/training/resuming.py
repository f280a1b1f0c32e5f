"""Finds the checkpoint that `--ckpt_path` names, and refuses one that a command cannot use."""

import json
import logging
import zlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from seqrl.errors import require
from seqrl.records import Example
from seqrl.runs.checkpoint import BEST_CHECKPOINT, LAST_CHECKPOINT, read_checkpoint
from seqrl.runs.ownership import is_run
from seqrl.runs.results import RunRecord

log = logging.getLogger(__name__)

NAMED = {"last": LAST_CHECKPOINT, "auto": LAST_CHECKPOINT, "best": BEST_CHECKPOINT}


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
