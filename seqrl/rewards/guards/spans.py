"""Guards for the parts of a source that must survive: placeholders, tags and code."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import count
from math import prod

from seqrl.protect.choices import MOST_BRANCHES, Argument, choices_in, outermost, resolved, selectors_of, with_numbers
from seqrl.protect.spans import (
    ARGUMENT_NUMBER,
    KEPT_ORDER,
    SPACING,
    Expression,
    Span,
    Syntax,
    find_spans,
    kept_spans,
    syntax_of,
    tag_pairs,
)
from seqrl.records import Example
from seqrl.rewards.guards.guard import Guard

# These defaults stand for the parser of spans. Stored configs hold them, so they must not change.
ANY_PLACEHOLDER = r"\$?\{\{?[^{}]*\}\}?|(?<!\d)%(?:\d+\$|\(\w+\))?[\d.]*[sdifx@]"
ANY_TAG = r"</?\w[^<>]*>"
_SPELLED = ("code", "name", "mark", "tag", "quoted")  # kinds of span that an output may have more of

Meaning = tuple[str | int, ...]


class Placeholders(Guard):
    """Fires unless a program could fill in the output as it does the source, and all that `protect` keeps is there.

    Arguments without a number must keep their order, or get numbers. A PO entry's format flag decides the syntax.
    The text around an ICU choice may move into its branches. A plural needs the forms of the target language, and one
    that serves several numbers must show the number.

    Args:
        pattern: A regular expression in place of all these. The output must have its matches, in any order.
    """

    _builtin = ANY_PLACEHOLDER

    def __init__(self, pattern: str = ANY_PLACEHOLDER) -> None:
        owner = f"the pattern of the guard {self.name!r}"
        self._pattern = None if pattern == self._builtin else Expression(pattern, owner)

    def applies(self, example: Example) -> bool:
        return bool(self._inventory(example, example.source))

    def fires(self, example: Example, hypothesis: str) -> bool:
        if self._pattern is not None:
            return self._inventory(example, example.source) != self._inventory(example, hypothesis)
        syntax = syntax_of(example.source, example.extra)
        texts = [with_numbers(text) if choices_in(text) else text for text in (example.source, hypothesis)]
        if texts[1] != hypothesis and syntax.quoting == "maybe icu":
            syntax = syntax._replace(quoting="icu")
        return not self._fits(texts[0], texts[1], syntax, example.target_lang)

    def credit(self, example: Example, hypothesis: str) -> float:
        source, output = (self._inventory(example, text) for text in (example.source, hypothesis))
        return (source & output).total() / max(1, (source | output).total())

    def _inventory(self, example: Example, text: str) -> Counter[str]:
        if self._pattern is not None:
            return Counter(self._pattern.matches(text))
        spans = kept_spans(text, syntax_of(example.source, example.extra))
        return Counter(span.text for span in spans if self._concerns(span))

    def _concerns(self, span: Span) -> bool:
        return span.kind != "percent" and bool(span.text.strip(" \t"))

    def _fits(self, source: str, output: str, syntax: Syntax, language: str | None, may_omit: bool = False) -> bool:
        """In each case that the output's choices tell apart."""
        ours, theirs = choices_in(source), choices_in(output)
        cases = prod(len(selectors_of(theirs, argument)) for argument in {choice.argument for choice in theirs})
        if syntax.quoting not in ("icu", "maybe icu") or not (ours or theirs) or cases > MOST_BRANCHES:
            return self._agree(source.replace("'#'", "#"), output.replace("'#'", "#"), syntax, may_omit)
        argument = outermost(ours + theirs)
        given, written = selectors_of(ours, argument), selectors_of(theirs, argument)
        if not self._has_cases(source, output, argument, language):
            return False
        for selector in written or ["other"]:
            # The form for one category may be made from that of another.
            models = [selector] if argument.kind == "select" or selector == "other" else [selector, "one", "other"]
            is_new = selector[0] == "=" and selector not in given
            branch = _case(output, argument, selector)
            sources = dict.fromkeys(_case(source, argument, model) for model in models)
            if not any(self._fits(text, branch, syntax, language, may_omit or is_new) for text in sources):
                return False
        return True

    def _has_cases(self, source: str, output: str, argument: Argument, language: str | None) -> bool:
        given, written = (selectors_of(choices_in(text), argument) for text in (source, output))
        if argument.kind == "select":
            return set(given) == set(written)
        categories = argument.categories(language, written)
        lacking = [
            name for name, numbers in categories.items() if name not in written and min(numbers, default=1000) < 1000
        ]
        # `other` alone suits a wording without agreement. Where it serves no integer, it can replace one category.
        if (categories.keys() & written) - {"other"} and len(lacking) > (not categories["other"]):
            return False
        if not argument.numbers_in(resolved(source, argument, "other")):
            return bool(given)
        several = ["other", *(name for name in written if len(categories.get(name, ())) > 1)]
        return all(argument.numbers_in(resolved(output, argument, name)) for name in several)

    def _agree(self, source: str, output: str, syntax: Syntax, may_omit: bool) -> bool:
        ours, theirs = Counter(_meanings(source, syntax)), Counter(_meanings(output, syntax))
        if not any(meaning[0] == "qt" for meaning in ours):  # then %50 is a percentage, as Turkish writes it
            theirs = Counter(meaning for meaning in theirs.elements() if meaning[0] != "qt")
        if ours[SPACING, ""]:  # a longer text may need more lines
            theirs[SPACING, ""] = min(theirs[SPACING, ""], ours[SPACING, ""])
        if theirs - ours or _strays(output, syntax) - _strays(source, syntax):
            return False
        spelled = (
            _spelled(span.text) for span in kept_spans(source, syntax) if span.kind in _SPELLED and span.text.strip()
        )
        return may_omit or (ours == theirs and all(len(s.findall(output)) >= len(s.findall(source)) for s in spelled))


class Markup(Placeholders):
    """Fires unless the output has exactly the source's tags, in any order in which they are well nested.

    Args:
        pattern: A regular expression in place of the tags of HTML and XML. The output must have its matches.
    """

    _builtin = ANY_TAG

    def __init__(self, pattern: str = ANY_TAG) -> None:
        super().__init__(pattern)

    def _concerns(self, span: Span) -> bool:
        return span.kind == "tag"

    def _has_cases(self, source: str, output: str, argument: Argument, language: str | None) -> bool:
        return True

    def _agree(self, source: str, output: str, syntax: Syntax, may_omit: bool) -> bool:
        ours, theirs = ([span for span in find_spans(text, syntax) if span.kind == "tag"] for text in (source, output))
        given, written = Counter(tag.text for tag in ours), Counter(tag.text for tag in theirs)
        is_ordered = _in_kept_order(source, syntax) == _in_kept_order(output, syntax)
        is_nested = len(theirs) - 2 * len(tag_pairs(theirs)) <= len(ours) - 2 * len(tag_pairs(ours))
        return is_nested and not written - given and (may_omit or (is_ordered and written == given))


def _case(text: str, argument: Argument, selector: str) -> str:
    """Without a plural's number, which a form may spell out."""
    text = resolved(text, argument, selector)
    for number in argument.numbers_in(text) if argument.kind != "select" else ():
        text = text.replace(number, " ")
    return text


def _meanings(text: str, syntax: Syntax) -> Iterator[Meaning]:
    """An argument means its position and its format, whether the position is written or follows from the order."""
    outer = list(find_spans(text, syntax))
    spans = [inner for span in outer for inner in (find_spans(span.text[1:], syntax) if span.kind == "tag" else [span])]
    directives = [span.text for span in spans if span.kind == "printf"]
    if len({("$" in directive, "(" in directive) for directive in directives}) > 1:
        yield "printf", "some with numbers or names, and some without"
    yield from (("order", place, tag) for place, tag in enumerate(_in_kept_order(text, syntax)))
    yield from (("edge", side) for side, edge in enumerate((text[:1], text[-1:])) if edge == "\n")  # as msgfmt demands
    arguments, fields = count(1), count()
    for kind, spelling in ((span.kind, span.text) for span in spans):
        if kind == "printf" and not re.match(r"%(?:\(|<(?!PRI)\w+>)", spelling):
            written = [int(number) for number in ARGUMENT_NUMBER.findall(spelling)]
            # Each * takes an argument before the value, whose number is written first.
            places = written[1:] + written[:1] or [next(arguments) for _ in range(1 + spelling.count("*"))]
            yield kind, re.sub(r"\d+\$|\[\d+\]", "", spelling), *places
        elif kind == "braces" and not spelling.startswith("{'"):  # which is how vue-i18n writes a sign
            field = spelling.strip("'")
            field = f"{{{next(fields)}{field[1:]}" if field[:2] in ("{}", "{:", "{!") else field
            field = re.sub(r"(?s)(?<=^\{)(\s*\d+\s*,\s*choice\s*,).*", r"\1", field)  # Java's has words to translate
            yield kind, re.sub(r"\s*([{},])\s*", r"\1", field)
        elif kind not in ("percent", "braces", *_SPELLED):
            yield kind, "".join(spelling.split())


def _strays(text: str, syntax: Syntax) -> Counter[str]:
    """The signs outside of placeholders that the program would take for the start of one, or of a quotation."""
    quoting = {"java": "'", "icu": r"<[\w/]", "maybe icu": r"(?<=\w)'\{", "none": ""}[syntax.quoting]
    signs = filter(None, ["%" * syntax.doubles_percent, *map(re.escape, syntax.reserved), quoting])
    if syntax.quoting == "maybe icu":
        return Counter(re.findall(quoting, text)) + _strays(text, syntax._replace(quoting="none"))
    for span in reversed(list(find_spans(text, syntax))):
        if span.kind != "qt":
            text = f"{text[: span.start]} {text[span.end :]}"
    return Counter(sign for pattern in signs for sign in re.findall(pattern, text.replace("''", "")))


def _in_kept_order(text: str, syntax: Syntax) -> list[str]:
    return [span.text for span in find_spans(text, syntax) if KEPT_ORDER in span.text]


def _spelled(text: str) -> re.Pattern[str]:
    """Finds it, but not inside a longer word. A script without spaces may touch it."""
    edge = "(?!(?<=[A-Za-z0-9])[A-Za-z0-9])"
    return re.compile(edge + re.escape(text.strip()) + edge)
