"""The options with which `translate` names its models, and the translator that they make."""

from inspect import signature
from typing import Any, Literal

import torch
from jsonargparse import ActionYesNo, ArgumentParser, Namespace

from seqrl.core.documents import ContextSide
from seqrl.core.translator import Translator
from seqrl.errors import require
from seqrl.hf.loading import ModelDtype
from seqrl.models import AutoTranslator, Ensemble, Fusion, HFTranslator, PerPair, TwoPass
from seqrl.models.job import require_known_job
from seqrl.models.two_pass.translator import is_two_pass
from seqrl.models.wrappers.per_pair import saved_pairs
from seqrl.nn.devices import choose_device

Precision = Literal["float32", "bfloat16", "int8"]

SWITCH: dict[str, Any] = {"action": ActionYesNo, "nargs": "?", "default": False}
# These go to each model, which remembers those that it was trained with.
SETTINGS: dict[str, dict[str, Any]] = {
    "source_prefix": {"type": str, "help": "Text put before each source. A trained model remembers its own."},
    "language_prefixes": {"type": dict[str, str] | None, "help": "A source prefix for each target language."},
    "source_lang": {"type": str | None, "help": "The source's language code, which multilingual models need."},
    "target_lang": {"type": str | None, "help": "The target's language code."},
    "prompt": {"type": str, "help": "For a decoder-only model, a template in which {source} stands for the source."},
    "chat": {"type": bool | None, "help": "Whether to use a chat template. By default if the model has one."},
    "system_prompt": {"type": str, "help": "For a chat model, a system message before the user's turn."},
    "thinking": {"type": bool | None, "help": "Let a chat template ask the model to think first."},
    "prompt_glossary": {"type": str | None, "help": "A glossary, whose terms in each sentence fill {terms}."},
    "prompt_length": {"type": dict[str, Any] | None, "help": "The guard Length's options, to fill {max_length}."},
    "wait_k": {"type": int | None, "help": "Step t, from 0, sees only the first t + wait_k tokens of the source."},
    "context": {"type": ContextSide | None, "help": "Condition each sentence on the sources or the outputs before it."},
    "context_size": {"type": int | None, "help": "How many of those. The default is 1, and 0 switches them off."},
    "protect": {"type": bool | None, "help": "Keep placeholders and tags intact. By default on for a translation."},
    "protect_terms": {"type": list[str] | None, "help": "Words to protect too, which must not be translated."},
    "protect_pattern": {"type": str | None, "help": "A regular expression for further spans to protect."},
    "split_sentences": SWITCH
    | {"default": None, "help": "Translate a line's sentences apart. By default on for a translation."},
    "max_length": {"type": int | None, "help": "Tokens of a source or output. By default the model's limit, or 1024."},
    "trust_remote_code": SWITCH | {"help": "Run Python code that comes with the model."},
}

OPTIONS = (*SETTINGS, "model_weights", "log_linear", "per_pair", "lm", "lm_weight")


def add_arguments(parser: ArgumentParser, title: str, prefix: str = "", required: bool = True) -> None:
    group = parser.add_argument_group(title)

    def add(name: str, **settings: Any) -> None:
        group.add_argument(f"--{prefix}{name}", **settings)

    add("model", type=str | list[str], required=required, help="A hub name, model folder or run folder, or a list.")
    for name, settings in SETTINGS.items():
        add(name, **settings)
    add("model_weights", type=list[float] | None, help="A weight for each model of an ensemble.")
    add("log_linear", **SWITCH, help="Mix an ensemble's log-probabilities, and not its probabilities.")
    add("per_pair", **SWITCH, help="The models are no ensemble: each takes the language pair that it was saved with.")
    add("lm", type=str | None, help="A causal language model with the same vocabulary, whose scores are added.")
    add("lm_weight", type=float | None, help="The language model's weight. By default 1.")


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
        is_reached = precision != "int8" or any(part._is_tuned for part in parts)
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
