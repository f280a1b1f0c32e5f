"""The options with which `translate` and `check` name their models, and the translator that they make."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from inspect import get_annotations, signature
from pathlib import Path
from typing import Any, Literal, Self

import torch
from jsonargparse import Namespace

from seqrl.api.values import as_list
from seqrl.core.translator import Translator
from seqrl.data import FileFormat
from seqrl.data.readers.languages import Pair
from seqrl.errors import InputError, require
from seqrl.hf.folders import model_folder, refuse_run_without_model
from seqrl.hf.loading import SAVED_SETTINGS, ModelDtype, load_config
from seqrl.languages import language_of
from seqrl.models import AutoTranslator, Ensemble, Fusion, HFTranslator, PerPair, TwoPass
from seqrl.models.settings import Settings, require_known_job
from seqrl.models.two_pass import is_two_pass
from seqrl.models.wrappers import saved_pairs
from seqrl.nn.devices import choose_device
from seqrl.options import Parser, option
from seqrl.requirements.files import REMEMBERED
from seqrl.rewards.guards.terms import SAVED_TERMS
from seqrl.search import SearchOptions

Precision = Literal["float32", "bfloat16", "int8"]

# These go to each model, which remembers those that it was trained with.
SETTINGS = (*(name for name in vars(Settings()) if name != "tags"), "max_length", "trust_remote_code")
TRUST = "Run Python code that comes with the model."
USERS_SETTINGS = {
    "prompt": "the prompt",
    "system_prompt": "the system prompt",
    "prompt_glossary": "the terms of prompt_glossary",
    "protect_terms": "the protected terms",
    "protect_pattern": "the protected pattern",
}


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Settings):
    """The models of one search. Each field is the option of the same name."""

    model: Sequence[str] = option(
        (), "A hub name, model folder or run folder, or a list.", type=str | list[str], default=None
    )
    prompt_glossary: Any = option(None, "A glossary, whose terms in each sentence fill {terms}.", type=str | None)
    split_sentences: bool | None = option(
        None, "Translate a line's sentences apart. By default on for a translation.", is_switch=True
    )
    max_length: int | None = option(None, "Tokens of a source or output. By default the model's limit, or 1024.")
    trust_remote_code: bool = option(False, TRUST)
    model_weights: list[float] | None = option(None, "A weight for each model of an ensemble.")
    log_linear: bool = option(False, "Mix an ensemble's log-probabilities, and not its probabilities.")
    per_pair: bool = option(False, "The models are no ensemble: each takes the language pair that it was saved with.")
    lm: str | None = option(None, "A causal language model with the same vocabulary, whose scores are added.")
    lm_weight: float | None = option(None, "The language model's weight. By default 1.")
    search: SearchOptions = SearchOptions()

    @classmethod
    def from_parsed(cls, parsed: Namespace, **others: Any) -> Self:
        """With the values that a parser has built, but for the `others`."""
        values: dict[str, Any] = {field.name: parsed[field.name] for field in fields(cls) if field.name in parsed}
        values["model"] = as_list(parsed.model)
        return cls(**values | others)

    def check(self, prefix: str = "") -> None:
        require(bool(self.model), f"{prefix}model: give at least one")
        for name in self.model:
            refuse_run_without_model(name)
        is_ensemble = len(self.model) > 1 and not self.per_pair
        for name in ("model_weights", "log_linear"):
            require(
                is_ensemble or not getattr(self, name), f"{prefix}{name} needs several models, as in --model '[A, B]'"
            )
        require(self.lm is not None or self.lm_weight is None, f"{prefix}lm_weight needs {prefix}lm")

    def offered(self, language: str | None) -> Self:
        """With a file's language as the `target_lang`, unless the user or a model's training has set one."""
        check_language(self.target_lang, language, "target_lang is")
        is_open = self.target_lang is None and bool(language)
        if is_open and not any(_remembers_language(name, self.trust_remote_code) for name in self.model):
            return replace(self, target_lang=language)
        return self


@dataclass(frozen=True, kw_only=True)
class DecodingOptions(ModelOptions):
    """What `translate` and `check` have in common."""

    device: str | None = option(None, "By default CUDA or MPS, if there is one. MPS is untested.")
    dtype: Precision = option("float32", "The models' precision. int8 is the fastest on a CPU.")
    batch_size: int = option(32, "Sources decoded at once.")
    file_format: FileFormat = FileFormat()  # whose fields are options too

    @classmethod
    def from_parsed(cls, parsed: Namespace, **others: Any) -> Self:
        return super().from_parsed(parsed, file_format=FileFormat().with_options(vars(parsed)), **others)

    @property
    def languages(self) -> Pair:
        return self.source_lang, self.target_lang


def add_models(parser: Parser, title: str, prefix: str = "", required: Collection[str] = ()) -> None:
    """The options of `ModelOptions`."""
    parser.add_fields(ModelOptions, title, prefix, required)
    skip = {"tags", *get_annotations(ModelOptions)}
    parser.add_class_arguments(Settings, prefix.rstrip(".") or None, skip=skip, as_group=False, instantiate=False)
    parser.add_class_arguments(SearchOptions, f"{prefix}search")


def add_decoding(parser: Parser, title: str, required: Collection[str] = ()) -> None:
    """The options of `DecodingOptions`."""
    add_models(parser, title, required=required)
    parser.add_fields(DecodingOptions, "Hardware")
    parser.add_class_arguments(FileFormat, instantiate=False)


def build(options: ModelOptions, device: str | None, precision: Precision, for_catalogues: bool = False) -> Translator:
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


def _build(options: ModelOptions, device: torch.device, dtype: ModelDtype) -> Translator:
    settings = {name: getattr(options, name) for name in SETTINGS}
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
    given = {setting: value for setting, value in settings.items() if value is not None}
    for setting in given.keys() - signature(TwoPass).parameters:
        require(given.pop(setting) is False, f"{setting} does not apply to the two-pass model {name}")
    return TwoPass(name, **given)


def check_language(code: str | None, language: str | None, whose: str = "the model translates into") -> None:
    require(
        not (code and language) or language_of(str(code)) == language_of(str(language)),
        f"the file is for translations into {language}, but {whose} {code}. Set another target_lang, model or file",
    )


def _remembers_language(model: str, trust_remote_code: bool) -> bool:
    with suppress(InputError):  # a folder of several models has no config, and loading reports any other fault
        config = load_config(model_folder(model), trust_remote_code)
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
