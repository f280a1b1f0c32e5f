"""The one way in which terms are found in a text, for rewards, guards and the search alike."""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import regex

from seqrl.data.words import KANA_AND_HAN
from seqrl.protect.spans import prose

SHORTEST_STEM = 4  # letters; a shorter word would be found in too many others
_UNSPACED = rf"{KANA_AND_HAN}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\uff66-\uff9f"  # also Thai, Lao, Burmese and Khmer
_LETTER = rf"[^\W{_UNSPACED}\ufe0f]"  # with accents and vowel signs, but without the selector that ends an emoji
_WORD_OR_MARK = regex.compile(rf"{_LETTER}+|\S")
_INSIDE_A_WORD = regex.compile(rf"(?<={_LETTER}){_LETTER}")
_ENDING = regex.compile(rf"(?<=\w{{{SHORTEST_STEM}}})(?:e[nr]|ir|ar|[aeiouyаяоеь])$")  # noqa: RUF001


@dataclass(frozen=True)
class Reading:
    """From a text to what is compared of it."""

    case_sensitive: bool
    only_prose: bool = False
    hidden: tuple[str, ...] = ()  # longer forms, inside which the one that is looked for does not count

    def __call__(self, text: str) -> str:
        text = unicodedata.normalize("NFC", prose(text) if self.only_prose else text).replace("\u2019", "'")
        text = " ".join(text.split() if self.case_sensitive else map(_folded, _WORD_OR_MARK.findall(text)))
        return _hidden_forms(self).sub(lambda form: regex.sub(r"\S", "#", form[0]), text) if self.hidden else text


class TermForm(str):
    """A term's form as a constraint, with the way in which a search reads an output to find it."""

    _reading: Reading

    @classmethod
    def of(cls, text: str, case_sensitive: bool, others: Iterable[str]) -> "TermForm":
        form, lower = cls(text), text.lower()
        longer = tuple(other for other in others if len(other) > len(text) and lower in other.lower())
        form._reading = Reading(case_sensitive, not _is_literal(text), longer)
        return form

    def reading(self) -> Callable[[str], str]:
        return self._reading

    def __eq__(self, other: object) -> bool:
        return str(self) == other and (not isinstance(other, TermForm) or self.reading() == other.reading())

    __hash__ = str.__hash__


@dataclass(frozen=True)
class Term:
    sources: tuple[str, ...]
    targets: tuple[str, ...]  # any one of them will do
    case_sensitive: bool

    def forms(self, with_capitals: bool = False, others: Collection[str] = ()) -> list[TermForm]:
        """The targets, as the alternatives of a constraint. None is met inside one of the glossary's `others`."""
        capitals = [form[0].upper() + form[1:] for form in self.targets if with_capitals and not self.case_sensitive]
        return [TermForm.of(form, self.case_sensitive, others) for form in (*self.targets, *capitals)]


class Match(NamedTuple):
    text: str  # the whole words, as the text spells them
    terms: list[Term]  # those that have this form, the case-sensitive ones first


class Matcher:
    """Finds forms as whole words, from left to right and the longest first, so that "e-bike" is not "bike".

    With `compounds`, a form also counts inside a longer word or form. With `inflected`, its words may end otherwise.
    """

    def __init__(self, forms: Iterable[tuple[str, Term]], compounds: bool = False, inflected: bool = False) -> None:
        self._compounds, self._inflected, self._has_literals = compounds, inflected, False
        self._by_stem: dict[str, list[tuple[str, Term]]] = {}  # that of the first word
        for form, term in sorted(forms, key=lambda entry: not entry[1].case_sensitive):
            first = _folded(_WORD_OR_MARK.findall(form)[0])
            self._by_stem.setdefault(_ENDING.sub("", first) if inflected else first, []).append((form, term))
            self._has_literals = self._has_literals or _is_literal(form)
        self._stem_lengths = sorted(set(map(len, self._by_stem)))

    @classmethod
    def of_targets(cls, terms: Iterable[Term], compounds: bool = False, inflected: bool = False) -> "Matcher":
        return cls([(form, term) for term in terms for form in term.targets], compounds, inflected)

    def find(self, text: str) -> list[Match]:
        """Those in the text's prose or, if it has a form that prose leaves out, in all of it."""
        as_written = list(self._find(text)) if self._has_literals else []
        return as_written if any(_is_literal(match.text) for match in as_written) else list(self._find(prose(text)))

    def terms_in(self, text: str) -> set[Term]:
        return {term for match in self.find(text) for term in match.terms}

    def _find(self, text: str) -> Iterator[Match]:
        words, free = list(_WORD_OR_MARK.finditer(text)), 0
        for start, word in enumerate(words):
            matches: dict[int, Match] = {}  # by their end
            for form, term in self._candidates(_folded(word[0])) if start >= free else ():
                end = min(start + len(_WORD_OR_MARK.findall(form)), len(words))
                spelled = " ".join(text[word.start() : words[end - 1].end()].split())
                if self._spells(spelled, form, Reading(term.case_sensitive)):
                    matches.setdefault(end, Match(spelled, [])).terms.append(term)
            if self._compounds:
                yield from matches.values()
            elif matches:
                yield matches[free := max(matches)]

    def _candidates(self, word: str) -> list[tuple[str, Term]]:
        """The few forms that may start in this word. One expression for thousands of forms would take gigabytes."""
        lengths = self._stem_lengths if self._compounds or self._inflected else [len(word)]
        starts = range(len(word) if self._compounds else 1)
        stems = dict.fromkeys(word[at : at + length] for length in lengths if length <= len(word) for at in starts)
        return [entry for stem in stems for entry in self._by_stem.get(stem, ())]

    def _spells(self, text: str, form: str, reading: Reading) -> bool:
        if self._compounds or self._inflected:
            return bool(_loose_pattern(reading(form), self._compounds, self._inflected).fullmatch(reading(text)))
        return reading(text) == reading(form)


def tidied(form: str) -> str:
    """As a search should write it, however a file has spaced it or encoded its accents."""
    return " ".join(unicodedata.normalize("NFC", form).split())


def splits_a_word(text: str, place: int) -> bool:
    """Whether a word goes on across this place. Where a script has no spaces, each character is a word."""
    return _INSIDE_A_WORD.match(text, place) is not None


@lru_cache(maxsize=1000)
def _hidden_forms(reading: Reading) -> regex.Pattern[str]:
    forms = sorted(map(Reading(reading.case_sensitive), reading.hidden), key=len, reverse=True)
    edge = f"(?!{_INSIDE_A_WORD.pattern})"
    return regex.compile(f"{edge}(?:{'|'.join(map(regex.escape, forms))}){edge}")


@lru_cache(maxsize=10_000)
def _loose_pattern(form: str, compounds: bool, inflected: bool) -> regex.Pattern[str]:
    def for_word(word: regex.Match[str]) -> str:
        inflects = inflected and len(word[0]) >= SHORTEST_STEM - 1 and not word[0][-1].isdigit()
        return regex.escape(_ENDING.sub("", word[0])) + r"[\p{L}\p{M}]{0,4}" if inflects else regex.escape(word[0])

    rest = r"\w*" if compounds and len(form) >= SHORTEST_STEM else ""
    return regex.compile(rest + _WORD_OR_MARK.sub(for_word, form) + rest)


@lru_cache(maxsize=100_000)
def _folded(word: str) -> str:
    """Not casefold(), to which Maße is Masse. Turkish has the capitals I for a dotless i, and İ for i."""
    lower = unicodedata.normalize("NFKC", word).lower().replace("i\u0307", "i")
    return lower[0].replace("\u0131", "i") + lower[1:]


def _is_literal(form: str) -> bool:
    """Whether it would not survive in prose, as "R&D" and "{name}" would not."""
    return prose(form) != form
