"""How a translator lays out its input: as it is told, as its model was saved or, failing that, as its job asks."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from babel import Locale
from transformers import PreTrainedConfig

from seqrl.core.documents import ContextSide, Lookback
from seqrl.data.glossary import Glossary
from seqrl.errors import InputError, require
from seqrl.hf.loading import SAVED_SETTINGS
from seqrl.languages import parse_code
from seqrl.protect.spans import user_pattern

PROMPT_FIELDS = {"prompt_glossary": "{terms}", "prompt_length": "{max_length}"}  # by the option that fills each
JOB_OPTIONS = {
    *("source_prefix", "language_prefixes", "prompt", "system_prompt", "prompt_length"),
    *("context", "context_size", "wait_k", "tags"),
}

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


@dataclass(frozen=True)
class Settings:
    """The one list of them. None leaves a setting as the model was saved or, failing that, as its job asks.

    Args:
        source_prefix: Text put before each source, such as "translate English to German: ".
        source_lang: The source's language code, which multilingual models need.
        target_lang: The target's language code. It also picks BLEU's tokenizer, for any model.
        language_prefixes: A source prefix for each target language, as in {de: "to German: ", fr: "to French: "}.
        prompt: For a decoder-only model, a template in which {source} stands for the source.
        chat: Whether a decoder-only model gets its prompt as a chat's turn. By default if it has a chat template.
        wait_k: Step t, from 0, sees only the first t + wait_k tokens of the source.
        context: Condition each sentence on the sources or the outputs before it in its document.
        context_size: How many of those. The default is 1, and 0 switches a saved model's context off.
        tags: The names of tags, of which a second head then gives one with each token.
        protect: Keep placeholders, tags, URLs and line breaks from the model. By default on for a translation.
        protect_terms: Words to protect too, which must not be translated.
        protect_pattern: A regular expression for further spans to protect.
        system_prompt: For a chat model, a system message before the user's turn.
        thinking: Let the model reason first, which is left out of its output. By default off, if it has a switch.
        prompt_glossary: A glossary's terms, of which those in each sentence fill {terms} in the prompt.
        prompt_length: The options of the guard Length, whose limit for each sentence fills {max_length} in the prompt.
        split_sentences: Translate a text's sentences apart, and join the results. By default on for a translation.
    """

    source_prefix: str | None = None
    language_prefixes: dict[str, str] | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    prompt: str | None = None
    chat: bool | None = None
    wait_k: int | None = None
    context: ContextSide | None = None
    context_size: int | None = None
    tags: list[str] | None = None
    protect: bool | None = None
    protect_terms: list[str] | None = None
    protect_pattern: str | None = None
    system_prompt: str | None = None
    thinking: bool | None = None
    prompt_glossary: list[Any] | None = None  # as `entries_of` gives them
    prompt_length: dict[str, Any] | None = None
    split_sentences: bool | None = None

    def over(self, saved: Mapping[str, Any]) -> "Settings":
        """These settings, with the open ones as they were saved."""
        require(
            not (self.source_prefix and self.language_prefixes), "give source_prefix or language_prefixes, not both"
        )
        prefixes = {"source_prefix", "language_prefixes"}  # a new one replaces either
        replaced = prefixes if prefixes & self.given().keys() else set()
        # Nor does a saved option stay that the new prompt has no use for.
        replaced |= {name for name, field in PROMPT_FIELDS.items() if self.prompt and field not in self.prompt}
        replaced |= {"system_prompt", "thinking"} if self.chat is False else set()
        # What a translation has switched on is chosen again if the model gets another job, or another layout.
        changed = {name for name, value in self.given().items() if value != saved.get(name)}
        replaced |= {"split_sentences"} if saved.get("split_sentences") and changed & JOB_OPTIONS else set()
        replaced |= {"protect"} if self.wait_k or self.tags else set()
        known = {name: value for name, value in saved.items() if name in vars(self).keys() - replaced}
        settings = Settings(**known | self.given())
        require(settings.wait_k is None or settings.wait_k >= 1, f"wait_k must be at least 1, not {settings.wait_k}")
        require(settings.context is not None or settings.context_size is None, "context_size needs context")
        if (tags := settings.tags) is not None:
            is_usable = len(set(tags)) == len(tags) > 1 and all(tag.split() == [tag] for tag in tags)
            require(is_usable, f"tags must be two or more different words, not {tags}")
            require(tags == (saved.get("tags") or tags), f"tags: the model was trained with {saved.get('tags')}")
        if settings.protect_pattern:
            user_pattern(settings.protect_pattern)  # refuses a wrong one
        has_own = self.protect_terms or self.protect_pattern
        require(not (has_own and self.protect is False), "protect_terms and protect_pattern need protect")
        settings = replace(settings, protect=True) if has_own else settings
        require(
            not (settings.protect and (settings.wait_k or settings.tags)),
            "protect cannot be combined with wait_k or tags: set it to false",
        )
        require(
            not (settings.split_sentences and (settings.wait_k or settings.tags or settings.lookback)),
            "split_sentences cannot be combined with context, wait_k or tags: set it to false",
        )
        return settings

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def has_prefix(self) -> bool:
        return self.source_prefix is not None or bool(self.language_prefixes)

    @property
    def lookback(self) -> Lookback | None:
        if self.context is None or self.context_size == 0:
            return None
        return Lookback(self.context, self.context_size or 1)


def entries_of(glossary: str | list[Any] | None, source_lang: str | None, target_lang: str | None) -> list[Any] | None:
    """A glossary file's terms as [sources, targets, case_sensitive], so that a saved model needs no other file."""
    if glossary is None or isinstance(glossary, list):
        return glossary
    terms = Glossary(glossary, source_lang, target_lang).terms if glossary else []
    return [[list(term.sources), list(term.targets), term.case_sensitive] for term in terms]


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
    if not settings.has_prefix:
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
    if not settings.has_prefix and (prefixes := _task_prefixes(config)):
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
