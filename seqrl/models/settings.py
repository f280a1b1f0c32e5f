"""How a translator lays out its input, which a saved model remembers."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from seqrl.core.documents import ContextSide, Lookback
from seqrl.data.glossary import Glossary
from seqrl.errors import require
from seqrl.protect.spans import user_pattern

PROMPT_FIELDS = {"prompt_glossary": "{terms}", "prompt_length": "{max_length}"}  # by the option that fills each
JOB_OPTIONS = {
    *("source_prefix", "language_prefixes", "prompt", "system_prompt", "prompt_length"),
    *("context", "context_size", "wait_k", "tags"),
}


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
