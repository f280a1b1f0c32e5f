"""A language's plural categories, as CLDR has them, and the source from which each is translated."""

from collections.abc import Sequence
from functools import cache

from babel import Locale, localedata

from seqrl.languages import language_of, parse_code

CATEGORIES = ("zero", "one", "two", "few", "many", "other")
SAMPLES = (*range(200), 1_000_000)  # the rules repeat by the hundred, but French has a form for millions
ENDINGS = "several plural forms are translated from one source, so check their endings"
ORDINALS = "an ordinal needs the target language's ending"
LEAST_NUMERAL = 13  # a model may spell a smaller number out
_WORDS_FOR_1 = ("one", "a", "an", "1")


@cache
def plural_categories(language: str | None, ordinal: bool = False) -> dict[str, list[int]]:
    """In CLDR's order, each with the `SAMPLES` that it serves. Empty if the language is not known.

    A category that serves only fractions, as Polish's `other` does, has no samples.
    """
    bare, region = language_of(language or ""), parse_code(language or "").region
    if not (bare.isalpha() and localedata.exists(bare)):
        return {}
    locale = Locale(bare, region if localedata.exists(f"{bare}_{region}") else None)
    rule = locale.ordinal_form if ordinal else locale.plural_form
    served = {category: [n for n in SAMPLES if rule(n) == category] for category in CATEGORIES}
    return {category: numbers for category, numbers in served.items() if category in (*rule.tags, "other")}


def numeral_for(numbers: Sequence[int], is_singular: bool) -> int:
    """The one of a form's numbers that a model sees for the count, so that it writes the words which go with it."""
    usual = [number for number in numbers if number < 1000] or [LEAST_NUMERAL]
    return 1 if is_singular and 1 in usual else next((n for n in usual if n >= LEAST_NUMERAL), usual[-1])


def source_of_form(numbers: Sequence[int], singular: str, plural: str, placeholder: str) -> str:
    """The text to translate for the form that serves these numbers. `placeholder` is what shows the number.

    French's form for 1 serves 0 too, and Russian's 21, so "One file" becomes "%d file" for them.
    """
    if 1 not in numbers or {0, 2, 5} <= set(numbers):  # a language with one form has no singular
        return plural
    if len(numbers) == 1 or placeholder in singular or placeholder not in plural:
        return singular
    words = singular.split(" ")
    for place, (word, other) in enumerate(zip(words, plural.split(" "), strict=False)):
        if other == placeholder and word.lower() in _WORDS_FOR_1:
            return " ".join([*words[:place], placeholder, *words[place + 1 :]])
    return plural
