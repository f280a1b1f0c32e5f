"""Language codes as files write them, and a language's plural forms."""

import re

from babel import UnknownLocaleError
from babel.core import get_global
from babel.messages.plurals import get_plural


def parts_of(code: str) -> list[str]:
    """The language, and any script and region. NLLB's deu_Latn gives de, and mBART's en_XX gives en."""
    language, *others = re.split("[-_@]", code.strip())
    if len(language) == 3 and (short := get_global("language_aliases").get(language.lower())):
        return [short.partition("_")[0]]
    return [language.lower(), *(part for part in others if part != "XX")]


def plural_forms(code: str) -> str | None:
    """The value of gettext's Plural-Forms."""
    for name in ("_".join(parts_of(code)), parts_of(code)[0]):
        try:
            return str(get_plural(name))
        except (UnknownLocaleError, ValueError):
            continue
    return None
