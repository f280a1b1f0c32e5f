"""Language codes as files write them, and a language's plural forms."""

import re
from collections.abc import Collection

from babel.core import get_global
from babel.messages.plurals import PLURALS


def parts_of(code: str) -> list[str]:
    """The language, and any script and region. NLLB's deu_Latn gives de, and mBART's en_XX gives en."""
    language, *others = re.split("[-_@]", code.strip())
    if len(language) == 3 and (short := get_global("language_aliases").get(language.lower())):
        return [short.partition("_")[0]]
    return [language.lower(), *(part for part in others if part != "XX")]


def language_of(code: str) -> str:
    """One code for all spellings and varieties of a language, such as iw and he, or no and nb."""
    language = parts_of(code)[0]
    return "nb" if language == "no" else str(get_global("language_aliases").get(language, language)).partition("_")[0]


def closest(code: str | None, known: Collection[str]) -> str | None:
    """The known code that stands for this one: de_CH finds de, and de finds deu_Latn. None unless one is best."""
    if code is None or code in known:
        return code
    related = [other for other in known if language_of(other) == language_of(code)]
    if len(related) > 1:
        likely = get_global("likely_subtags").get("_".join(parts_of(code)), "")  # zh_TW is written in Hant
        wanted = _subtags(code) | _subtags(likely)
        misfits = {other: (len(_subtags(other) - wanted), -len(_subtags(other) & _subtags(code))) for other in related}
        related = [other for other in related if misfits[other] == min(misfits.values())]
    return related[0] if len(related) == 1 else None


def _subtags(code: str) -> set[str]:
    return set(re.split("[-_@]", code.lower())[1:])


def plural_forms(code: str) -> str | None:
    """The value of gettext's Plural-Forms."""
    region = "".join(parts_of(code)[1:]).upper()
    rule = PLURALS.get(f"{language_of(code)}_{region}") or PLURALS.get(language_of(code))
    return rule and f"nplurals={rule[0]}; plural={rule[1]};"
