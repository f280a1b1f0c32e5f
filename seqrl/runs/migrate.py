"""Gives a run of release 0.1 or 0.2 the defaults that it had. It happens in memory, so the run's files stay.

An option whose default has changed is None unless it is given, so what a user gives still stands. One that has no
option asks `IS_OLD_RUN`, which only `migrated` sets.

Three things of 0.1 also reach `translate` or a user's own trainer, which migrate nothing. So they are handled where
they are read: a saved model that thinks, in models/codecs/prompted.py; an output layer that was tied, in
hf/added_characters.py; and files without a ledger, in runs/ownership.py.
"""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from tokenizers import Tokenizer

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.hf.folders import model_folder
from seqrl.hf.loading import SAVED_SETTINGS
from seqrl.runs.ownership import is_run
from seqrl.runs.results import RunRecord, config_path

log = logging.getLogger(__name__)

NEW_DEFAULTS = "has_defaults_of_0_3"  # a key of a run's identity, whose value stays when the run is resumed
ANY_DAMAGE = 100.0  # all of the chrF
OLD_DEFAULTS = {"keep_overlap": True, "allow_cuts": True}  # in whichever group of options has them


def migrated(options: Namespace, checkpoint: Mapping[str, Any], configs: Sequence[Path]) -> ExitStack:
    """For a `with` block around the whole command, in which the changed defaults without an option are old too."""
    if is_old := _is_old(checkpoint, configs):
        log.info("This run began under an earlier release, and keeps the defaults of that one.")
        migrate(options, checkpoint)
    undo = ExitStack()  # and no generator, which would keep the checkpoint's file mapped
    undo.callback(IS_OLD_RUN.reset, IS_OLD_RUN.set(is_old))
    return undo


def _is_old(checkpoint: Mapping[str, Any], configs: Sequence[Path]) -> bool:
    """Without a run's checkpoint, a run's own config counts, since it is the record of how that run was made."""
    if "run" in checkpoint:
        return not checkpoint["run"].get(NEW_DEFAULTS)
    runs = [config.parent for config in configs if is_run(config.parent) and config == config_path(config.parent)]
    return any(not RunRecord.read(run).start.get(NEW_DEFAULTS) for run in runs)


def migrate(options: Namespace, checkpoint: Mapping[str, Any]) -> None:
    """Fills in the options of `fit` and its sister commands. The checkpoint may be empty."""
    exported = (checkpoint.get("export") or {}).get("files", {})
    files = {name: content.numpy().tobytes() for name, content in exported.items()}
    _fill(options, {"alarm.stop": False, "decoding.max_damage": ANY_DAMAGE})
    for group in _groups(options):
        _fill(group, OLD_DEFAULTS)
        if "split_sentences" in group:  # a translator, alone or inside a wrapper
            _fill(group, _old_settings(group, files))
        if group.get("add_tokens") and "tokenizer.json" in files:
            normalizer = Tokenizer.from_buffer(files["tokenizer.json"]).normalizer
            for settings in (vars(group), checkpoint.get("run") or vars(group)) if normalizer else ():
                # These releases added what the tokenizer makes of a character, such as three dots for an ellipsis.
                added = "".join(map(normalizer.normalize_str, settings["add_tokens"]))
                settings["add_tokens"] = list(dict.fromkeys("".join(added.split())))


def _old_settings(translator: Namespace, files: Mapping[str, bytes]) -> dict[str, Any]:
    """`files` are those of the run's model, which say what it used. Without them, the starting model's do."""
    start = Path(model_folder(translator.get("name") or ""), "config.json")
    config = json.loads(files.get("config.json") or (start.read_bytes() if start.is_file() else "{}"))
    saved = config.get(SAVED_SETTINGS, {})
    has_prefixes = translator.get("language_prefixes") or saved.keys() & {"source_prefix", "language_prefixes"}
    # Release 0.1 left thinking to the chat template.
    could_think = b"enable_thinking" in files.get("chat_template.jinja", b"") and saved.get("chat") is not False
    gets_prefix = config.get("task_specific_params") or config.get("model_type") == "marian"
    return {
        "add_tokens": [],
        "lora.embeddings": bool(translator.get("lora.rank") and translator.get("add_tokens")) or None,
        "protect": bool(saved.get("protect") or translator.get("protect_terms") or translator.get("protect_pattern")),
        "source_prefix": "" if gets_prefix and not has_prefixes else None,
        "split_sentences": saved.get("split_sentences", False),
        "thinking": saved.get("thinking", could_think or None),
    }


def _groups(options: Any) -> Iterator[Namespace]:
    if isinstance(options, Namespace):
        yield options
        options = vars(options)
    if isinstance(options, dict | list):
        for part in options.values() if isinstance(options, dict) else options:
            yield from _groups(part)


def _fill(options: Namespace, defaults: Mapping[str, Any]) -> None:
    for name, value in defaults.items():
        if name in options and options[name] is None:
            options[name] = value
