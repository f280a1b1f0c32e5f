"""Language codes, in the style of any file or model: de, pt-BR, sr@latin, mBART's en_XX and NLLB's zho_Hant."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from babel import localedata
from babel.core import get_global

_CODE = re.compile(r"([^-_@]*)(?:[-_]([a-z]{4})(?![a-z]))?(?:[-_]([a-z]{2}|\d{3})(?![a-z\d]))?[-_@]?(.*)", re.DOTALL)
_MODIFIERS = {"Latn": "latin", "Cyrl": "cyrillic", "Deva": "devanagari"}  # gettext's names of scripts


class Code(NamedTuple):
    """A code's parts. One that it lacks is empty."""

    language: str
    script: str
    region: str
    variant: str

    @property
    def tag(self) -> str:
        """As XLIFF and TMX write it, which is BCP 47."""
        return "-".join(filter(None, self))

    @property
    def locale(self) -> str:
        """As gettext writes it, which tells the scripts of Chinese apart by a region."""
        region = self.region or {"Hans": "CN", "Hant": "TW"}.get(self.script, "")
        is_usual = self.script == _likely(self._replace(script="")).script
        modifier = self.variant or ("" if is_usual else _MODIFIERS.get(self.script, ""))
        return self.language + f"_{region}" * bool(region) + f"@{modifier}" * bool(modifier)


@lru_cache
def parse_code(code: str) -> Code:
    """Any text is a code. A script is kept if the language has several, so deu_Latn gives de."""
    language, script, region, variant = _CODE.findall(code.strip().lower())[0]
    if len(language) == 3:
        language = _aliased(language)
    if named := [script for script, modifier in _MODIFIERS.items() if modifier == variant]:
        script, variant = named[0], ""
    bare, script = Code(language, "", "", ""), script.title()
    is_implied = script and script == _likely(bare).script and not localedata.exists(f"{language}_{script}")
    return Code(language, "" if is_implied else script, region.upper().replace("XX", ""), variant)


def language_of(code: str) -> str:
    """One code for all spellings and varieties of a language, such as iw and he, or no and nb."""
    language = parse_code(code).language
    return "nb" if language == "no" else _aliased(language)


def find_language(wanted: str | None, codes: Collection[str]) -> str | None:
    """Among a file's codes, the same one, or else the only one that may mean it: en finds en-US, but en-GB does not."""
    if not wanted or wanted in codes:
        return wanted or None
    fitting = [code for code in codes if _may_mean(wanted, code)]
    fitting = [code for code in fitting if parse_code(code) == parse_code(wanted)] or fitting
    return fitting[0] if len(fitting) == 1 else None


def closest(code: str | None, known: Collection[str]) -> str | None:
    """Among a model's codes, the best of that language: de_CH finds de_DE. None unless one is best."""
    if code is None or code in known:
        return code
    given = set(parse_code(code)[1:]) - {""}
    implied = given | set(_likely(parse_code(code)))
    related = {other: set(parse_code(other)[1:]) - {""} for other in known if language_of(other) == language_of(code)}
    misfits = {other: (len(parts - implied), -len(parts & given)) for other, parts in related.items()}
    best = [other for other in related if misfits[other] == min(misfits.values())]
    return best[0] if len(best) == 1 else None


def _may_mean(wanted: str, code: str) -> bool:
    ours, theirs = parse_code(wanted), parse_code(code)
    scripts_agree = not (ours.script or ours.region) or _likely(ours).script == _likely(theirs).script
    regions_agree = ours.region == theirs.region or not (ours.region and theirs.region)
    return language_of(wanted) == language_of(code) and scripts_agree and regions_agree


def _aliased(language: str) -> str:
    return str(get_global("language_aliases").get(language, language)).partition("_")[0]


def _likely(code: Code) -> Code:
    """With the script and the region that it most likely means, by CLDR: zh-TW is written in Hant."""
    likely = get_global("likely_subtags")
    full = likely.get(f"{code.language}_{code.script or code.region}") or likely.get(code.language, "__")
    _, script, region = full.split("_")
    return code._replace(script=code.script or script, region=code.region or region)
