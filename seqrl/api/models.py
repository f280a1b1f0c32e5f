"""The options with which `translate` and `check` name their models, and the translator that they make."""

import json
from collections.abc import Collection
from contextlib import suppress
from inspect import signature
from pathlib import Path
from typing import Any, Literal

import torch
from jsonargparse import ArgumentParser, Namespace

from seqrl.core.translator import Translator
from seqrl.errors import InputError, require
from seqrl.hf.loading import SAVED_SETTINGS, ModelDtype, load_config, model_folder
from seqrl.languages import language_of
from seqrl.models import AutoTranslator, Ensemble, Fusion, HFTranslator, PerPair, TwoPass
from seqrl.models.settings import Settings, require_known_job
from seqrl.models.two_pass import is_two_pass
from seqrl.models.wrappers import saved_pairs
from seqrl.nn.devices import choose_device
from seqrl.options import SWITCH
from seqrl.requirements.files import REMEMBERED
from seqrl.rewards.guards.terms import SAVED_TERMS

Precision = Literal["float32", "bfloat16", "int8"]

# These go to each model, which remembers those that it was trained with.
SETTINGS = (*(name for name in vars(Settings()) if name != "tags"), "max_length", "trust_remote_code")
OPTIONS = (*SETTINGS, "model_weights", "log_linear", "per_pair", "lm", "lm_weight")
USERS_SETTINGS = {
    "prompt": "the prompt",
    "system_prompt": "the system prompt",
    "prompt_glossary": "the terms of prompt_glossary",
    "protect_terms": "the protected terms",
    "protect_pattern": "the protected pattern",
}


def add_arguments(parser: ArgumentParser, title: str, prefix: str = "", required: bool = True) -> None:
    group = parser.add_argument_group(title)

    def add(name: str, **settings: Any) -> None:
        group.add_argument(f"--{prefix}{name}", **settings)

    add("model", type=str | list[str], required=required, help="A hub name, model folder or run folder, or a list.")
    add_settings(group, SETTINGS, prefix)
    add("model_weights", type=list[float] | None, help="A weight for each model of an ensemble.")
    add("log_linear", **SWITCH, help="Mix an ensemble's log-probabilities, and not its probabilities.")
    add("per_pair", **SWITCH, help="The models are no ensemble: each takes the language pair that it was saved with.")
    add("lm", type=str | None, help="A causal language model with the same vocabulary, whose scores are added.")
    add("lm_weight", type=float | None, help="The language model's weight. By default 1.")


def add_settings(group: Any, names: Collection[str], prefix: str = "") -> None:
    """`group` is a parser or one of its groups."""
    flags: dict[str, dict[str, Any]] = {  # those that are no fields of `Settings`, or have another form there
        "prompt_glossary": {"type": str | None, "help": "A glossary, whose terms in each sentence fill {terms}."},
        "split_sentences": SWITCH
        | {"default": None, "help": "Translate a line's sentences apart. By default on for a translation."},
        "max_length": {
            "type": int | None,
            "help": "Tokens of a source or output. By default the model's limit, or 1024.",
        },
        "trust_remote_code": SWITCH | {"help": "Run Python code that comes with the model."},
    }
    others = {name for name in vars(Settings()) if name in flags or name not in names}
    group.add_class_arguments(Settings, prefix.rstrip(".") or None, skip=others, as_group=False, instantiate=False)
    for name in filter(names.__contains__, flags):
        group.add_argument(f"--{prefix}{name}", **flags[name])


def add_hardware(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("Hardware").add_argument
    add("--device", type=str | None, help="By default CUDA or MPS, if there is one. MPS is untested.")
    add("--dtype", type=Precision, default="float32", help="The models' precision. int8 is the fastest on a CPU.")


def check(options: Namespace, prefix: str = "") -> None:
    """Also makes a list of `model`."""
    options.model = [options.model] if isinstance(options.model, str) else options.model
    require(bool(options.model), f"{prefix}model: give at least one")
    for name in ("model_weights", "log_linear"):
        is_ensemble = len(options.model) > 1 and not options.per_pair
        require(is_ensemble or not options[name], f"{prefix}{name} needs several models, as in --model '[A, B]'")
    require(options.lm is not None or options.lm_weight is None, f"{prefix}lm_weight needs {prefix}lm")


def build(options: Namespace, device: str | None, precision: Precision, for_catalogues: bool = False) -> Translator:
    """For int8 that is the model in fp32, which `fixed_weights` rounds."""
    if precision == "int8":
        require(device in (None, "cpu"), f"dtype int8 runs on the CPU, and not on the device {device!r}")
        translator = _build(options, torch.device("cpu"), "float32")
    else:
        translator = _build(options, choose_device(device, "the device"), precision)
    parts = [part for part in translator.modules() if isinstance(part, HFTranslator)]
    with torch.no_grad():
        is_reached = precision != "int8" or any(part.is_tuned for part in parts)
    require(is_reached, "dtype int8 needs a family that seqrl runs itself, and this model uses its own forward pass")
    for part in parts:
        require_known_job(part.codec.settings, part.model.config, part.codec.tokenizer)
    if for_catalogues and not translator.hears:
        translator.expect_catalogues()
        is_safe = translator.layout.get("protect") or options.protect is False
        require(bool(is_safe), "a catalogue needs protect, which a two-pass model does not take: set it to false")
    return translator


def _build(options: Namespace, device: torch.device, dtype: ModelDtype) -> Translator:
    settings = {name: options[name] for name in SETTINGS}
    pairs = saved_pairs(options.model[0]) if len(options.model) == 1 else []
    translator: Translator
    if pairs or options.per_pair:
        languages = settings.pop("source_lang"), settings.pop("target_lang")
        translator = PerPair(
            [AutoTranslator(name, dtype=dtype, **settings) for name in pairs or options.model], *languages
        )
    else:
        members = [load(name, settings, dtype) for name in options.model]
        translator = members[0] if len(members) == 1 else Ensemble(members, options.model_weights, options.log_linear)
    if options.lm is not None:
        translator = Fusion(translator, options.lm, 1.0 if options.lm_weight is None else options.lm_weight)
    return translator.to(device, getattr(torch, dtype)).eval()


def load(name: str, settings: dict[str, Any], dtype: ModelDtype = "float32") -> Translator:
    if not is_two_pass(name):
        return AutoTranslator(name, dtype=dtype, **settings)
    given = {option: value for option, value in settings.items() if value is not None}
    for option in given.keys() - signature(TwoPass).parameters:
        require(given.pop(option) is False, f"{option} does not apply to the two-pass model {name}")
    return TwoPass(name, **given)


def offer_language(options: Namespace, language: str | None) -> None:
    """Makes a file's language the `target_lang`, unless the user or a model's training has set one."""
    check_language(options.target_lang, language, "target_lang is")
    if (
        options.target_lang is None
        and language
        and not any(_remembers_language(name, options) for name in options.model)
    ):
        options.target_lang = language


def check_language(code: str | None, language: str | None, whose: str = "the model translates into") -> None:
    require(
        not (code and language) or language_of(str(code)) == language_of(str(language)),
        f"the file is for translations into {language}, but {whose} {code}. Set another target_lang, model or file",
    )


def _remembers_language(model: str, options: Namespace) -> bool:
    with suppress(InputError):  # a folder of several models has no config, and loading reports any other fault
        config = load_config(model_folder(model), options.trust_remote_code)
        return bool(getattr(config, SAVED_SETTINGS, {}).get("target_lang"))
    return False


def holdings(folder: Path) -> str:
    """What a model's folder holds of its user's, who may be about to publish it: whole lines, or nothing.

    It goes by the files, since an earlier release may have written them.
    """
    held = {REMEMBERED: "the requirements"} if (folder / REMEMBERED).is_file() else {}
    for path in sorted(folder.glob("requirement-*")):
        is_terms = path.name.endswith(SAVED_TERMS)
        held[path.name] = "a glossary's terms, and nothing else of it" if is_terms else "a whole copy of a guard's file"
    for path in sorted(folder.rglob("config.json")):
        settings = json.loads(path.read_bytes()).get(SAVED_SETTINGS, {})
        if names := [name for name in USERS_SETTINGS if settings.get(name)]:
            held[path.relative_to(folder).as_posix()] = ", ".join(USERS_SETTINGS[name] for name in names)
    lines = [f"  {name}: {content}\n" for name, content in held.items()]
    return "".join(["Whoever gets that folder also gets:\n", *lines]) if lines else ""
