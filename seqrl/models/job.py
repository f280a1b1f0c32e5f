"""Whether a model's job is a translation between languages, from which its defaults follow."""

import re
from dataclasses import replace

from babel import Locale
from transformers import PreTrainedConfig

from seqrl.errors import InputError, require
from seqrl.hf.loading import SAVED_SETTINGS
from seqrl.languages import parse_code
from seqrl.models.settings import Settings

MADE_TO_TRANSLATE = {"marian", "fsmt", "m2m_100", "nllb-moe", "seamless_m4t", "seamless_m4t_v2"}
# In a prefix or a prompt: the verb in the larger languages, or the target's tag for Marian or MADLAD.
_ASKS_TO_TRANSLATE = re.compile(
    r"translat|übersetz|\btradu[ciktz]|verta+l|översätt|tłumacz|переведи|перевод|翻[译譯訳]|번역|ترجم|>>\w+<<|<2\w+>",
    re.I,
)
_ASKS_FOR_ANOTHER_JOB = re.compile(
    r"summar|zusammenfass|paraphras|simplify|\b(?:in)?to (?:an? )?(?:sql|python|bash|code|plain|simple)\b", re.I
)
_LANGUAGES = {name: code for code, name in Locale("en").languages.items() if len(code) == 2}
_DIRECTION = re.compile(r"(?:(\w+)\s+)?\b(?:in)?to\s+(?=(\w+)(?:\s+(\w+))?)")  # as in English into formal German


def settings_for(
    given: Settings, config: PreTrainedConfig, tokenizer: object, hears: bool, for_catalogues: bool = False
) -> Settings:
    """The given settings, with the open ones as the model was saved or, failing that, as its job asks.

    A translation gets `protect` and `split_sentences`, where its kind of model can take them.
    """
    if for_catalogues and given.protect is None and not hears:  # whatever the model was trained on
        given = replace(given, protect=True)
    settings = given.over(getattr(config, SAVED_SETTINGS, {}))
    if hears:
        require(not settings.split_sentences, "split_sentences does not apply to a speech model")
        return settings
    if not _has_prefix(settings):
        pair = (parse_code(code).language for code in (settings.source_lang or "en", settings.target_lang or ""))
        settings = replace(settings, source_prefix=_task_prefixes(config).get("translation_{}_to_{}".format(*pair)))
    if not (for_catalogues or _translates(settings, config)):
        return settings
    settings = _with_own_languages(settings, given, tokenizer)
    if settings.wait_k or settings.tags:
        return settings
    # A context and a prompt's limit are those of a whole line.
    may_split = settings.lookback is None and not settings.prompt_length
    return Settings(**Settings(protect=True, split_sentences=may_split or None).given() | settings.given())


def require_known_job(settings: Settings, config: PreTrainedConfig, tokenizer: object) -> None:
    """Refuse what a model could only do after training. Without a prefix, T5 writes any of its languages, or loops."""
    for _, target in () if hasattr(config, SAVED_SETTINGS) else _marian_directions(tokenizer):
        why = f"target_lang is {settings.target_lang}, but {config.name_or_path} translates into {target}"
        require(not settings.target_lang or _may_be(settings.target_lang, target), why)
    if not _has_prefix(settings) and (prefixes := _task_prefixes(config)):
        raise InputError(
            f"{config.name_or_path} needs a source_prefix. Its own are {', '.join(map(repr, prefixes.values()))}, "
            "and target_lang picks one that translates. If the model or the input needs none, give source_prefix ''"
        )


def _task_prefixes(config: PreTrainedConfig) -> dict[str, str]:
    """T5 lists its prefixes by task. A model that seqrl has saved has learned its own, or to do without."""
    tasks = None if hasattr(config, SAVED_SETTINGS) else getattr(config, "task_specific_params", None)
    return {
        name: task["prefix"] for name, task in (tasks or {}).items() if isinstance(task, dict) and task.get("prefix")
    }


def _has_prefix(settings: Settings) -> bool:
    return settings.source_prefix is not None or bool(settings.language_prefixes)


def _instruction(settings: Settings) -> str:
    return "\n".join(filter(None, [settings.source_prefix, settings.system_prompt, settings.prompt]))


def _translates(settings: Settings, config: PreTrainedConfig) -> bool:
    instruction = "\n".join([_instruction(settings), *(settings.language_prefixes or {}).values()])
    if _ASKS_FOR_ANOTHER_JOB.search(instruction):
        return False
    if settings.source_lang and settings.target_lang:
        return settings.source_lang != settings.target_lang
    names_a_pair = len(_LANGUAGES.keys() & re.findall(r"\w+", instruction)) > 1  # as in "English: {source} German:"
    is_asked = bool(settings.language_prefixes or names_a_pair or _ASKS_TO_TRANSLATE.search(instruction))
    return is_asked or config.model_type in MADE_TO_TRANSLATE


def _with_own_languages(settings: Settings, given: Settings, tokenizer: object) -> Settings:
    """Those that the instruction names, or Marian's tokenizer. They replace saved ones, and refuse another target."""
    directions = [
        (_LANGUAGES.get(source), target)
        for source, word, next_word in _DIRECTION.findall(_instruction(settings))
        if (target := _LANGUAGES.get(word) or _LANGUAGES.get(next_word))
    ]
    directions = directions or ([] if settings.target_lang else _marian_directions(tokenizer))
    if len({target for _, target in directions}) != 1 or settings.language_prefixes:
        return settings
    source, target = directions[0]
    if not _may_be(settings.target_lang, target):
        why = f"target_lang is {given.target_lang}, but the prefix or prompt asks for {Locale('en').languages[target]}"
        require(not given.target_lang, why)
        settings = replace(settings, target_lang=target)
    if source and not given.source_lang and not _may_be(settings.source_lang, source):
        settings = replace(settings, source_lang=source)
    return settings


def _marian_directions(tokenizer: object) -> list[tuple[str | None, str]]:
    if getattr(tokenizer, "supported_language_codes", None) != []:  # it has one for each of several targets
        return []
    codes = (parse_code(getattr(tokenizer, side) or "").language for side in ("source_lang", "target_lang"))
    source, target = (code if code in _LANGUAGES.values() else None for code in codes)
    return [(source, target)] if target else []


def _may_be(code: str | None, language: str) -> bool:
    """Norwegian Bokmål is Norwegian, and a code that is not known may be anything."""
    names = Locale("en").languages
    return code is not None and names[language] in names.get(parse_code(code).language, names[language])
