"""What a run began with, and whether a command can go on from its checkpoint."""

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

from seqrl.api.training.location import Location
from seqrl.api.training.request import Request
from seqrl.core.old_run import IS_OLD_RUN
from seqrl.errors import require
from seqrl.lightning.callbacks.run_folder import OpenRunFolder
from seqrl.lightning.data.splits import Corpora
from seqrl.records import Example
from seqrl.runs.checkpoint import read_checkpoint
from seqrl.runs.migrate import NEW_DEFAULTS
from seqrl.runs.ownership import is_run
from seqrl.runs.results import RunRecord, hash_files
from seqrl.search import SearchOptions

log = logging.getLogger(__name__)

TRAINING_CORPORA = ("data.train", "data.parallel")


def read_with_identity(path: Path | None) -> dict[str, Any]:
    """A checkpoint of weights alone has no identity under "run", so its run's record stands in."""
    if path is None:
        return {}
    checkpoint, run = read_checkpoint(path), path.absolute().parent.parent
    return {"run": RunRecord.read(run).start} | checkpoint if is_run(run) else checkpoint


class Start:
    """The model that `model_option` names, and the checkpoint whose weights go into it. It refuses two that differ."""

    def __init__(
        self, request: Request, location: Location, checkpoint: Mapping[str, Any], module: nn.Module, model_option: str
    ) -> None:
        self._request, self._location, self._module, self._option = request, location, module, model_option
        is_fit, root = request.command == "fit", location.root
        self._stored: Mapping[str, Any] = {}
        if location.checkpoint is not None:
            self._stored = _check_checkpoint(location.checkpoint, checkpoint, module, model_option, is_fit)
        model = request.options[model_option.removesuffix(".name")]
        self._arguments = model.get("init_args", model).as_dict() if isinstance(model, Namespace) else {}
        name = self._arguments.get("name")
        if location.takes_best:
            require(
                _has_same_start(self._stored, self._identity((), None)),
                f"the run in {root} began with another model than {name}. "
                f"Choose one of them, with --ckpt_path best or --{model_option}",
            )
            log.info("Using the best model of the run in %s.", root)
        elif location.checkpoint is None and not is_fit and is_run(root):
            log.info("Using %s, as the flag says. For the run's model, add --ckpt_path best.", name)

    def record(
        self, folder: OpenRunFolder, data: Corpora[Any], inputs: Mapping[str, str], selection: Sequence[Any]
    ) -> None:
        """Notes what `fit` begins with, and holds that against what a resumed run has stored.

        `inputs` has the option of each file, and `selection` what else decides which model is the best.
        """
        options, record, stored = self._request.options, folder.record, self._stored
        other_inputs = hash_files(name for name in inputs if name not in record.data)
        record.other_files = other_inputs | hash_files(map(os.path.relpath, self._request.value_files))
        record.overlaps = data.overlaps

        limit = options.trainer.limit_val_batches
        search = options.as_dict().get("decoding", {}).get("search", {})
        # Only what was changed, so that a release with more options resumes the run.
        search = {name: value for name, value in search.items() if value != getattr(SearchOptions, name)}
        scoring = [search, limit and [limit, data.eval_batch_size], *selection]
        now = self._identity(data.examples.get("val", ()), scoring)
        now |= {"files": record.data | other_inputs, NEW_DEFAULTS: not IS_OLD_RUN.get()}
        if stored:
            _check_identity(stored, now, self._option, same_folder=self._location.is_resumed)
            training = [name for name, option in inputs.items() if option.startswith(TRAINING_CORPORA)]
            record.earlier_data = _report_changes(stored, now, training)
            log.info("Going on from step %d.", stored["step"])
        folder.identity = now | {"earlier_files": record.earlier_data}
        record.start = {key: now[key] for key in ("name", "add_tokens", "weights", NEW_DEFAULTS)}

    def _identity(self, validation: Iterable[Example], scoring: Any) -> dict[str, Any]:
        """What a checkpoint would silently override, or make meaningless, if a resumed run changed it."""
        firsts = [parameter.detach().flatten()[:64].float() for parameter in self._module.parameters()]
        texts = json.dumps([scoring, *((e.source, e.references) for e in validation)], sort_keys=True, default=str)
        return {
            "name": self._arguments.get("name"),
            "add_tokens": self._arguments.get("add_tokens") or [],
            "weights": zlib.crc32(torch.cat(firsts).cpu().numpy().tobytes()),
            "validation": zlib.crc32(texts.encode()),
        }


def _check_checkpoint(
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


def _has_same_start(stored: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    return not stored or stored["name"] == now["name"] or stored["weights"] == now["weights"]


def _check_identity(stored: Mapping[str, Any], now: Mapping[str, Any], model_option: str, same_folder: bool) -> None:
    require(
        _has_same_start(stored, now),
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


def _report_changes(
    stored: Mapping[str, Any], now: Mapping[str, Any], training: Collection[str]
) -> list[dict[str, Any]]:
    """Warns of each input that has been edited since the checkpoint. Gives all that the run has read and left."""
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
