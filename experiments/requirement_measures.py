"""The shared tasks' measures, and checks of German. No reward or guard uses any of them."""

import re
import subprocess
from collections.abc import Sequence
from functools import cache

MARKED = re.compile(r"\[F\](.*?)\[/F\]")
CLAUSE_END = re.compile(r"[,.;:!?()\u2013\u2014]|\s-\s")
SECOND_PERSON = re.compile(r"\w+(?:st|[ßzx]t)")
NO_VERB = re.compile(
    "ist|(zu)?erst|selbst|fast|(um)?sonst|(zu)?meist|zumindest|(zu|dem)nächst|höchst|möglichst|äußerst|längst|einst|"
    "jetzt|zuletzt|post|rest|test|gast|fest|angst|kunst|lust|dienst|herbst|august|text|arzt|[tcr]oast|breakfast|first|"
    "best|west|east|just|most|last|list"
)


def formality(outputs: Sequence[str], informal: Sequence[str], formal: Sequence[str]) -> tuple[int, int]:
    """CoCoA-MT's counts of informal and of formal outputs, from its annotated references."""

    def matches(output: str, reference: str) -> bool:
        return any(set(phrase.split(" ")) <= set(output.split(" ")) for phrase in MARKED.findall(reference))

    found = [(matches(o, i), matches(o, f)) for o, i, f in zip(outputs, informal, formal, strict=True)]
    return found.count((True, False)), found.count((False, True))


def has_wrong_verb_form(output: str) -> bool:
    """Whether "du" stands in a clause of three or more words with no verb of the second person, as in "können du"."""
    for clause in CLAUSE_END.split(output.lower()):
        words = re.findall(r"\w+", clause)
        verbs = [word for word in words if SECOND_PERSON.fullmatch(word) and not NO_VERB.fullmatch(word)]
        is_compared = bool(re.search(r"\b(wie|als|und) du\s*$", clause))
        has_plural_verb = bool(re.search(r"\b(\w\w+en|sind) du\b", clause))
        if "du" in words and not verbs and not is_compared and (len(words) > 2 or has_plural_verb):
            return True
    return False


def fits(source: str, output: str) -> bool:
    """The isometric task's compliance: within 10% in characters without spaces. A source of ten or fewer passes."""
    own, other = (len(text.strip().replace(" ", "")) for text in (source, output))
    return own <= 10 or 10 * abs(other - own) <= own


def has_made_up_verb(output: str) -> bool:
    """Whether hunspell's German dictionary lacks a word that looks like a verb of the second person, as "weißst"."""
    return any(
        word.islower() and SECOND_PERSON.fullmatch(word) and _is_unknown(word) for word in re.findall(r"\w+", output)
    )


@cache
def _is_unknown(word: str) -> bool:
    command = ["hunspell", "-d", "de_DE", "-i", "utf-8", "-l"]
    return bool(subprocess.run(command, input=word, capture_output=True, encoding="utf-8", check=True).stdout.strip())


def is_negated(german: str) -> bool:
    return bool(re.search(r"(?i)\b(nicht\w*|kein\w*|nie\w*|weder|ohne)\b", german))


def with_velo(german: str) -> str:
    """The guide's rule, by replacing the word afterwards."""
    german = re.sub(r"(?i)(fahrrädern?|fahrrade?s|bikes)\b", "Velos", german)
    german = re.sub(r"(?i)(fahrrad|bike)\b", "Velo", german)
    return re.sub(r"(?i)(?:fahrrad|bike)(\w+)", lambda compound: f"Velo-{compound[1].capitalize()}", german)
