"""Plurals in JSON. i18next has a key for each form, and vue-i18n has pipes between the forms of one message."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from seqrl.data.catalogues.unit import ENDINGS, plural_source
from seqrl.protect.plurals import CATEGORIES, plural_categories

PIPE = re.compile(r"((?:(?<!\s)\s++)?\|(?!'\s*\})\s*)")  # but not vue-i18n's literal {'|'}
_VUE_NUMBER = re.compile(r"(?<!\{)\{\s*(?:n|count)\s*\}")
_MILLIONS = [1_000_000]

KeyPath = tuple[str | int, ...]
Messages = Mapping[KeyPath, str]


@dataclass
class I18nextPlural:
    parent: KeyPath
    stem: str  # of its keys, which end in a category
    messages: Messages

    @classmethod
    def at(cls, keys: KeyPath, messages: Messages, source_lang: str | None) -> Self | None:
        """None unless the message is a form of a plural, which gender_other, say, is not."""
        stem, _, category = str(keys[-1]).rpartition("_")
        plural = cls(keys[:-1], stem, messages)
        if category not in CATEGORIES or not (other := plural.text("other")):
            return None
        given = {category for category in CATEGORIES if plural.text(category)} - {"zero"}
        has_all_forms = len(given) > 1 and given == set(plural.categories(source_lang or "en"))
        return plural if has_all_forms or re.search(r"\{\{\s*count\b", other) else None

    def key(self, category: str) -> KeyPath:
        return *self.parent, f"{self.stem}_{category}"

    def text(self, category: str) -> str:
        return self.messages.get(self.key(category), "")

    def categories(self, language: str | None) -> dict[str, list[int]]:
        return plural_categories(language, self.stem.endswith("_ordinal"))

    def forms(self, language: str | None, translated: Messages) -> dict[KeyPath, tuple[str, str]]:
        """The source and the note for each of the target's keys. Without a language, the translation shows them."""
        shown = translated if self.key("other") in translated else self.messages
        served = self.categories(language) or {
            name: [1] * (name == "one") for name in CATEGORIES if self.key(name) in shown
        }
        singular, plural, sources = self.text("one") or self.text("other"), self.text("other"), {}
        if self.text("zero") and served.get("zero", [0]) in ([0], []):  # i18next takes it for 0 in any language
            served = {
                name: [number for number in numbers if number] for name, numbers in served.items() if name != "zero"
            }
            sources["zero"] = self.text("zero")
        for name, numbers in served.items():
            sources[name] = plural_source(numbers, singular, plural, translated.get(self.key(name), ""))
        usual = [source for name, source in sources.items() if served.get(name) != _MILLIONS]
        notes = {source: ENDINGS for source in usual if usual.count(source) > 1}
        if self.stem.endswith("_ordinal"):
            notes = dict.fromkeys(usual, "an ordinal needs the target language's ending")
        return {self.key(name): (source, notes.get(source, "")) for name, source in sources.items()}


def is_vue_plural(text: str) -> bool:
    """Unlike a title such as "Home | Shop", it shows a number, or its forms differ only in their endings."""
    forms = PIPE.split(text)[::2]
    if len(forms) not in (2, 3) or not all(map(_is_text, forms)):
        return False
    is_alike = " | " in text and len({re.sub(r"(?:ie|e)?s\b|[ey]\b", "", form) for form in forms[-2:]}) == 1
    return is_alike or _VUE_NUMBER.search(forms[-1]) is not None


def vue_sources(text: str, translation: str, language: str | None) -> tuple[list[str], str]:
    """The source of each part of a message's translation, and a note on them."""
    parts, targets = PIPE.split(text)[::2], PIPE.split(translation)[::2] if translation else []
    if not is_vue_plural(text):
        is_parted = " | " in text and all(map(_is_text, parts)) and len(targets) in (0, len(parts))
        return parts if is_parted else [text], ""
    *zero, singular, plural = parts
    served = _vue_forms(language, has_zero=bool(zero))
    if targets and len(targets) != len(served):  # by vue-i18n's default rule
        served = [[0]] * (len(targets) > 2) + [[1]] * (len(targets) > 1) + [[2]] * max(1, len(targets) - 2)
    targets = targets or [""] * len(served)
    sources = [
        plural_source(numbers, singular, plural, target) for numbers, target in zip(served, targets, strict=True)
    ]
    if len(sources) > 2:
        sources[:1] = zero or sources[:1]
    firsts = ", ".join(str(numbers[0]) for numbers in served)
    return sources, f"{ENDINGS}. pluralRules must pick them in the order of {firsts}" * (len(served) > 3)


def _vue_forms(language: str | None, has_zero: bool) -> list[list[int]]:
    """The numbers that each form is worded for. vue-i18n's own rule takes three forms for 0, 1 and more."""
    served = [numbers for numbers in plural_categories(language).values() if numbers not in ([], _MILLIONS)]
    served = served or [[1], [0, 2]]
    if not has_zero and (len(served) == 1 or (len(served) == 2 and served[0] == [1])):
        return served
    others = sorted(filter(None, ([number for number in numbers if number] for numbers in served)))
    return [next(numbers for numbers in served if 0 in numbers), *(others if others[1:] else served * 2)]


def _is_text(part: str) -> bool:
    """Whether the pipes around it are outside of any braces, tag or code."""
    is_closed = all(part.count(start) == part.count(end) for start, end in ("{}", "<>")) and part.count("`") % 2 == 0
    return is_closed and re.search(r"\w", part) is not None
