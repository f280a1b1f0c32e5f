"""What a model's settings ask of a runtime other than seqrl."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from seqrl.errors import InputError, require
from seqrl.languages import closest
from seqrl.protect.putting_back import put_back
from seqrl.protect.sentences import join, sentences_in, split
from seqrl.protect.spans import WHOLE_MESSAGE, Expression, substitute, syntax_of
from seqrl.protect.taking_out import take_out

_NEED_SEQRL = ("context", "wait_k", "tags", "prompt_glossary", "prompt_length")


def translate_with(
    generate: Callable[[list[str]], Sequence[str]],
    sources: Sequence[str],
    settings: Mapping[str, Any],
    tokenizer: Any = None,
    flags: str = "",
) -> list[str]:
    """Each source's translation, with all that `seqrl translate` does before and after the model.

    Args:
        generate: Your runtime, from a list of inputs to the model's outputs. An input has its prefix or prompt.
        sources: The texts to translate.
        settings: What a saved model has under "seqrl" in its config.json. Change `target_lang` there.
        tokenizer: The model's Hugging Face tokenizer, so that the characters which it cannot read are kept too.
        flags: gettext's format flags of the sources, such as "java-format".
    """
    require(not isinstance(sources, str), "translate_with takes a list of sources, not one string")
    for option in _NEED_SEQRL:
        require(not settings.get(option), f"translate_with cannot serve a model with {option}: use seqrl translate")
    prefix = prefix_for(settings.get("target_lang"), settings.get("source_prefix"), settings.get("language_prefixes"))
    terms, pattern = settings.get("protect_terms") or (), settings.get("protect_pattern")
    texts = [split(source, settings, {"flags": flags}) for source in sources]
    rows = [
        [(text, syntax_of(text, {"flags": flags, WHOLE_MESSAGE: source})) for text in sentences_in(parts)]
        for source, parts in zip(sources, texts, strict=True)
    ]
    sentences = list(dict.fromkeys((text, syntax) for row in rows for text, syntax in row if text.strip()))
    protects = settings.get("protect")
    protected = [take_out(text, terms, pattern, False, tokenizer, syntax) for text, syntax in sentences if protects]
    inputs = [sentence.text for sentence in protected] or [text for text, _ in sentences]
    prompt = settings.get("prompt") or "{source}"
    outputs = generate([prefix + prompt.replace("{source}", text) for text in inputs]) if inputs else []
    require(len(outputs) == len(inputs), f"generate gave {len(outputs)} outputs for {len(inputs)} inputs")
    outputs = [output.strip() for output in outputs]
    translations = dict(zip(sentences, map(put_back, outputs, protected) if protects else outputs, strict=True))
    joined = (join(parts, [translations.get(key, "") for key in row]) for parts, row in zip(texts, rows, strict=True))
    substitutions = settings.get("substitutions") or ()
    return [with_substitutions(source, text, substitutions) for source, text in zip(sources, joined, strict=True)]


def prefix_for(language: str | None, prefix: str | None, prefixes: Mapping[str, str] | None) -> str:
    return prefixes[model_language("target_lang", language, list(prefixes))] if prefixes else prefix or ""


def model_language(option: str, code: str | None, known: Sequence[str]) -> str:
    """The model's own code for a language, such as deu_Latn for a file's de_CH."""
    if (language := closest(code, known)) is None:
        similar = [other for other in known if other.startswith((code or "en")[:2].lower())] or known
        raise InputError(f"{option} must be one of the model's languages, such as {similar[0]!r}, not {code!r}")
    return language


def with_substitutions(source: str, text: str, substitutions: Iterable[Mapping[str, str | None]]) -> str:
    """A source's translation, after those that a saved model lists under "substitutions" in its settings."""
    for rule in substitutions:
        if not rule.get("when") or _compiled(rule["when"]).matches(source):
            text = substitute(text, _compiled(rule["find"]), rule["replace"] or "")
    return text


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Expression:
    return Expression(pattern, "a substitution of the model")
