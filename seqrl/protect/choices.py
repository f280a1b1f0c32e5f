"""A language's plural categories, and ICU's plurals and selects as whole sentences for each case that it has."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from babel import Locale, localedata

from seqrl.errors import require
from seqrl.languages import language_of, parse_code
from seqrl.protect.spans import CHOICE, Span, Syntax, find_spans

# A branch's number as a placeholder that is one outside of the plural too: {#}, or {#13} with the numeral that a
# model is to see. {#13{n}} stands for {n}.
COUNT = re.compile(r"\{#(\d*)(\{[^{}]*\})?\}")
MOST_BRANCHES = 256  # in one message, whose choices multiply
_ICU = Syntax(quoting="icu")

Parts = list[str]
"""Sentences at the even places, and between them what is not translated."""

CATEGORIES = ("zero", "one", "two", "few", "many", "other")
SAMPLES = (*range(200), 1_000_000)  # the rules repeat by the hundred, but French has a form for millions
ENDINGS = "several plural forms are translated from one source, so check their endings"
ORDINALS = "an ordinal needs the target language's ending"
LEAST_NUMERAL = 13  # a model may spell a smaller number out
_WORDS_FOR_1 = ("one", "a", "an", "1")


class Argument(NamedTuple):
    """What a choice goes by."""

    name: str
    kind: str  # plural, selectordinal or select
    offset: int

    @staticmethod
    def of(span: Span) -> "Argument":
        name, kind, offset = CHOICE.findall(span.head)[0]
        return Argument(name, kind, int(offset or 0))

    @property
    def number(self) -> str:
        """What means the same as its #, also inside another choice."""
        return "{#}" if self.offset else f"{{{self.name},number}}"

    def numbers_in(self, text: str) -> list[str]:
        """The placeholders that show it."""
        return re.findall(rf"\{{\s*{self.name}\s*(?:,\s*number\s*)?\}}|{re.escape(self.number)}", text)

    def categories(self, language: str | None, selectors: list[str]) -> dict[str, list[int]]:
        """The language's, each with the numbers that are left for it by selectors such as =0."""
        exact = {float(selector[1:]) - self.offset for selector in selectors if selector[0] == "="}
        served = plural_categories(language, self.kind == "selectordinal")
        return {category: [n for n in numbers if n not in exact] for category, numbers in served.items()}


class Choice(NamedTuple):
    argument: Argument
    start: int
    end: int
    branches: dict[str, str]  # by selector


def choices_in(text: str) -> list[Choice]:
    """At any depth, from left to right. None at all if ICU would refuse one."""
    opened: list[list[Span]] = []
    choices = []
    for span in find_spans(text, _ICU) if CHOICE.search(text) else ():
        if span.kind == "choice":
            opened.append([span])
        elif span.kind == "branch":
            opened[-1].append(span)
        elif span.kind == "choice_end":
            marks, argument = [*opened.pop(), span], Argument.of(span)
            branches = {re.findall(r"=?[\w.-]+", a.text)[-1]: text[a.end : b.start] for a, b in pairwise(marks)}
            selector = r"[^=.]+" if argument.kind == "select" else rf"{'|'.join(CATEGORIES)}|=-?\d+(\.\d+)?"
            if "other" not in branches or sum(bool(re.fullmatch(selector, s)) for s in branches) < len(marks) - 1:
                return []
            choices.append(Choice(argument, marks[0].start, span.end, branches))
    return [] if opened else sorted(choices, key=lambda choice: choice.start)


def with_numbers(text: str) -> str:
    """With a placeholder for each # that shows a number, since # changes its meaning when it moves."""
    for span in reversed([span for span in find_spans(text, _ICU) if span.kind == "count"]):
        text = text[: span.start] + Argument.of(span).number + text[span.end :]
    return text


def outermost(choices: list[Choice]) -> Argument:
    """Selects go outside, as ICU's guide advises. A plural with an offset can show its number only by #."""
    return min((choice.argument for choice in choices), key=lambda a: (a.kind != "select", a.offset > 0))


def selectors_of(choices: list[Choice], argument: Argument) -> list[str]:
    return list(dict.fromkeys(name for choice in choices if choice.argument == argument for name in choice.branches))


def resolved(text: str, argument: Argument, selector: str) -> str:
    """With one branch in place of each choice that goes by the argument."""
    wanted = [selector, "one", "other"] if selector == f"={1 + argument.offset}" else [selector, "other"]
    while choice := next((choice for choice in choices_in(text) if choice.argument == argument), None):
        branch = next(choice.branches[name] for name in wanted if name in choice.branches)
        text = text[: choice.start] + branch + text[choice.end :]
    return text


def branches_of(text: str, language: str | None, with_numerals: bool = False) -> Parts:
    """What stands around a choice moves into each of its branches. Plurals get the language's forms, if it is known."""
    choices = choices_in(text)
    if not choices or len({choice.argument for choice in choices if choice.argument.offset}) > 1:
        return [text]
    parts = _nested(with_numbers(text.strip()), language, max(MOST_BRANCHES, text.count("{")), with_numerals)
    parts[1] = text[: len(text) - len(text.lstrip())] + parts[1]
    parts[-2] += text[len(text.rstrip()) :]
    return parts


def _nested(text: str, language: str | None, most: int, with_numerals: bool) -> Parts:
    argument = outermost(choices := choices_in(text))
    parts, lead = [""], f"{{{argument.name}, {argument.kind}," + f" offset:{argument.offset}" * bool(argument.offset)
    forms = _forms(text, argument, selectors_of(choices, argument), language)
    served = argument.categories(language, list(forms)) or argument.categories("en", list(forms))
    for selector, form in forms.items():
        numbers = [abs(int(selector[1:]) - argument.offset)] if selector[1:].isdigit() else served.get(selector, [])
        numeral = numeral_for(numbers, form != forms["other"]) if with_numerals and argument.kind == "plural" else None
        inner = _nested(form, language, most, with_numerals) if choices_in(form) else [_branch(form, argument, numeral)]
        parts, lead = [*parts, f"{lead} {selector} {{", *inner], "}"
        require(
            sum(map(bool, parts[::2])) <= most,
            f"its choices multiply to more than {MOST_BRANCHES} sentences. Make several messages of it",
        )
    return [*parts, "}}", ""]


def _branch(text: str, argument: Argument, numeral: int | None) -> str:
    """With a `COUNT` for its number. Any other # is text, and is quoted."""
    if argument.kind == "select":
        return text
    text = re.sub(r"''|'[{}#<][^']*'|\{[^{}]*\}|(#+)", lambda sign: f"'{sign[1]}'" if sign[1] else sign[0], text)
    if numeral is not None:
        for shown in set(argument.numbers_in(text)):
            text = text.replace(shown, f"{{#{numeral}{shown * (shown != argument.number)}}}")
    return text.replace(argument.number, "{#}")


def _forms(text: str, argument: Argument, selectors: list[str], language: str | None) -> dict[str, str]:
    """The text to translate for each of the translation's selectors."""
    forms = {selector: resolved(text, argument, selector) for selector in selectors}
    if argument.kind == "select" or not (categories := argument.categories(language, selectors)):
        return forms
    singular, plural = forms.get("one", forms["other"]), forms["other"]
    shown = next(iter(argument.numbers_in(plural)), argument.number)
    exact, general = {selector: form for selector, form in forms.items() if selector[0] == "="}, {}
    for category, numbers in categories.items():
        form = forms.get(category, plural)
        if argument.kind == "plural" and 1 in numbers and category != "other":
            form = source_of_form(numbers, singular, plural, shown)
            if category == "one" and form == plural != singular:  # or the wording for 1 would be lost
                exact[f"={1 + argument.offset}"] = singular
        elif len(numbers) > 1 and shown in plural and shown not in form:
            form = plural
        if argument.kind == "selectordinal" and language_of(language or "") != "en":  # or French would show "1st"
            form = re.sub(rf"(?<={re.escape(shown)})(?:st|nd|rd|th)\b", "", form)
        general[category] = form
    return exact | general


def notes_on(source: str, translation: str) -> list[str]:
    """What a reviewer has to add to a message's translation."""
    choices = choices_in(translation)
    before, after = ({name for choice in side for name in choice.branches} for side in (choices_in(source), choices))
    before |= {"one", "=1"} if before & {"one", "=1"} else set()  # either is a source for 1
    notes = {
        ENDINGS: after - before - {"many"},  # French's `many` is only for millions
        ORDINALS: any(choice.argument.kind == "selectordinal" for choice in choices),
        "the words of Java's choice format are not translated": re.search(r"\{\s*\d+\s*,\s*choice\s*,", source),
    }
    return [note for note, applies in notes.items() if applies]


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
