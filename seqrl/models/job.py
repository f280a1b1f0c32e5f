"""Whether a model's job is a translation between languages, from which its defaults follow."""

import re
from dataclasses import replace

from babel import Locale
from transformers import PreTrainedConfig

from seqrl.data.catalogues.locales import parts_of
from seqrl.hf.loading import SAVED_SETTINGS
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


def with_defaults(settings: Settings, config: PreTrainedConfig, hears: bool, for_catalogues: bool = False) -> Settings:
    """A translation gets `protect` and `split_sentences`, where they are open and its kind of model can take them."""
    if hears:
        return settings
    if lacks_prefix(settings, config):
        pair = (parts_of(code)[0] for code in (settings.source_lang or "en", settings.target_lang or ""))
        settings = replace(settings, source_prefix=task_prefixes(config).get("translation_{}_to_{}".format(*pair)))
    if settings.wait_k or settings.tags or not (for_catalogues or _translates(settings, config)):
        return settings
    # A context and a prompt's limit are those of a whole line.
    may_split = settings.lookback is None and not settings.prompt_length
    defaults = Settings(protect=True, split_sentences=may_split or None)
    return Settings(**defaults.given() | settings.given())


def task_prefixes(config: PreTrainedConfig) -> dict[str, str]:
    """T5 lists its prefixes by task. A model that seqrl has saved has learned its own, or to do without."""
    tasks = None if hasattr(config, SAVED_SETTINGS) else getattr(config, "task_specific_params", None)
    return {name: task["prefix"] for name, task in (tasks or {}).items() if task.get("prefix")}


def lacks_prefix(settings: Settings, config: PreTrainedConfig) -> bool:
    return settings.source_prefix is None and not settings.language_prefixes and bool(task_prefixes(config))


def _translates(settings: Settings, config: PreTrainedConfig) -> bool:
    prefixes = (settings.language_prefixes or {}).values()
    instruction = " ".join(filter(None, [settings.source_prefix, *prefixes, settings.system_prompt, settings.prompt]))
    if _ASKS_FOR_ANOTHER_JOB.search(instruction):
        return False
    if settings.source_lang and settings.target_lang:
        return settings.source_lang != settings.target_lang
    languages = {name for code, name in Locale("en").languages.items() if len(code) == 2}
    names_a_pair = len(languages.intersection(re.findall(r"\w+", instruction))) > 1  # as in "English: … German:"
    is_asked = bool(prefixes or names_a_pair or _ASKS_TO_TRANSLATE.search(instruction))
    return is_asked or config.model_type in MADE_TO_TRANSLATE
