"""Plain substitutions in a translation, such as French spacing. They leave alone what a program reads."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from seqrl.protect.expression import Expression
from seqrl.protect.spans import SPACING, kept_spans


def substitute(text: str, find: Expression, replace: str) -> str:
    """Without touching a placeholder, a tag, an entity or an address."""
    if not find.matches(text):
        return text
    spans = [(span.start, span.end) for span in kept_spans(text) if span.kind != SPACING]
    return find.replaced(text, replace, spans)


def with_substitutions(source: str, text: str, substitutions: Iterable[Mapping[str, str | None]]) -> str:
    """A source's translation, after those that a saved model lists under "substitutions" in its settings."""
    for rule in substitutions:
        if not rule.get("when") or _compiled(rule["when"]).matches(source):
            text = substitute(text, _compiled(rule["find"]), rule["replace"] or "")
    return text


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Expression:
    return Expression(pattern, "a substitution of the model")
