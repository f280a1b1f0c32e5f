"""Guards made of regular expressions."""

import re

from seqrl.errors import require
from seqrl.protect.spans import Expression, substitute
from seqrl.records import Example
from seqrl.rewards.guards.guard import LONGEST_ENDING, Advice, Guard

_NO_WORD = re.compile(r"\\\w(?:\{[^}]*\})?|\[(?:\\.|[^\]])*\]|\{[\d,]*\}|\(\?(?:\w+[):]|P?<\w+>)")  # in a pattern


class Pattern(Guard):
    """Fires on an output that matches `forbid`, or does not match `require`. Each may match anywhere in the text.

    Args:
        when: The guard applies to the sources that match this. By default it applies to all.
        forbid: What an output must not hold.
        require: What it must hold.
        name: The name in the logs. By default pattern.
    """

    def __init__(
        self, *, when: str | None = None, forbid: str | None = None, require: str | None = None, name: str | None = None
    ) -> None:
        self.name = name or self.name
        self._when, self._forbid, self._require = _compiled(self.name, when=when, forbid=forbid, require=require)
        letters = _NO_WORD.sub(" ", require or "")
        spellings = re.sub(r"\w\?", "", letters), re.sub(r"(?<=\w)\?", "", letters)  # bikes? is bike or bikes
        words = re.findall(r"\w[\w-]*", " ".join(spellings))
        forms = dict.fromkeys(form for word in words if len(word) > 1 for form in (word, word[0].upper() + word[1:]))
        self._spelled_out = [form for form in forms if all(self._met(form))]

    def applies(self, example: Example) -> bool:
        return self._when is None or bool(self._when.matches(example.source))

    def fires(self, example: Example, hypothesis: str) -> bool:
        return self.applies(example) and not all(self._met(hypothesis))

    def cues(self, example: Example) -> list[str]:
        """The words of the source that make it apply."""
        return list(filter(str.strip, self._when.matches(example.source))) if self._when else []

    def without_cues(self, example: Example, word: str) -> str:
        """The source with this word in their place."""
        return substitute(example.source, self._when, word) if self._when else example.source

    def spreads(self, example: Example, hypothesis: str) -> bool:
        has_word = bool(self._spelled_out and self._require and self._require.matches(hypothesis))
        return has_word and not self.applies(example)

    def credit(self, example: Example, hypothesis: str) -> float:
        met = self._met(hypothesis)
        return sum(met) / len(met)

    def advise(self, example: Example, hypothesis: str) -> Advice:
        forbidden = self._forbid.matches(hypothesis) if self._forbid else []
        ending = forbidden.pop() if forbidden and self._is_final_mark(forbidden, hypothesis) else ""
        return Advice(
            avoid=forbidden,
            avoid_ending=ending.strip(),
            include_word=self._is_wanted if self._require else None,
            avoid_word=self._fails_anywhere if self._forbid else None,
            spare_words=self._forms_for(hypothesis, forbidden),
            avoids_in=self._is_forbidden,
        )

    def _forms_for(self, hypothesis: str, forbidden: list[str]) -> list[str]:
        """The required words that suit the forbidden one. A model cannot inflect a word that it does not know."""
        if self._forbid is None:
            return self._spelled_out
        if not (forbidden and self._spelled_out):  # nothing shows where the word belongs
            return []
        ending = re.search(rf"{re.escape(forbidden[0])}([^\W\d]*)", hypothesis)
        forms = [form for form in self._spelled_out if form[0].isupper() == forbidden[0][0].isupper()]
        forms, shortest = forms or self._spelled_out, min(map(len, self._spelled_out))
        if ending and 0 < len(ending[1]) <= LONGEST_ENDING:
            return [form for form in forms if len(form) > shortest] or forms
        is_stem = self._forbid.matches(f"{forbidden[0]}x") == forbidden[:1]  # or the match may hold an ending
        return [form for form in forms if len(form) == shortest or not is_stem] or forms

    def _is_final_mark(self, forbidden: list[str], hypothesis: str) -> bool:
        """Whether the last match is punctuation that more text would make right."""
        is_anchored = self._forbid is not None and self._forbid.matches(f"{hypothesis} a") == forbidden[:-1]
        return is_anchored and not any(map(str.isalnum, forbidden[-1]))

    def _is_forbidden(self, text: str) -> bool:
        return bool(self._forbid and self._forbid.matches(text))

    def _fails_anywhere(self, word: str) -> bool:
        """Not only at an output's start or end."""
        return self._forbid is not None and word in self._forbid.matches(f"\0 {word} \0")

    def _is_wanted(self, word: str) -> bool:
        """A pattern that spells out "velo" does not mean "velocity", though that would pass."""
        matches = self._require.matches(word) if self._require and self._spelled_out else [word]
        return all(self._met(word)) and word in map(str.strip, matches)

    def _met(self, hypothesis: str) -> list[bool]:
        conditions = (self._forbid, False), (self._require, True)
        return [bool(expression.matches(hypothesis)) == wanted for expression, wanted in conditions if expression]


class Substitution(Guard):
    """Replaces text in each of a model's outputs, before any guard judges it. A saved model keeps it.

    Placeholders, tags and addresses are left alone. In another system's output, it fires on what it would replace.

    Args:
        find: A regular expression. It must not match the result again, or every changed output fails.
        replace: What takes the place of each match, in which \\1 is the first group, and \\u00a0 a no-break space.
        when: It applies to the sources that match this. By default it applies to all.
        name: The name in the logs. By default substitution.
    """

    def __init__(self, find: str, replace: str, *, when: str | None = None, name: str | None = None) -> None:
        self.name = name or self.name
        require(bool(find), f"the guard {self.name!r} needs find")
        self.settings = {"find": find, "replace": replace, "when": when}  # for runtimes other than seqrl
        self._find, self._replace = Expression(find, f"find of the guard {self.name!r}"), replace
        self._when = Expression(when, f"when of the guard {self.name!r}") if when else None
        self._find.check_replacement(replace)

    def applies(self, example: Example) -> bool:
        return self._when is None or bool(self._when.matches(example.source))

    def substituted(self, example: Example, text: str) -> str:
        return substitute(text, self._find, self._replace) if self.applies(example) else text

    def fires(self, example: Example, hypothesis: str) -> bool:
        return self.substituted(example, hypothesis) != hypothesis

    def why(self, example: Example, hypothesis: str) -> str:
        once = self.substituted(example, hypothesis)
        return f"it would become {once!r:.200}" + ", which find matches again" * self.fires(example, once)


def _compiled(name: str, **patterns: str | None) -> list[Expression | None]:
    require(bool(patterns["forbid"] or patterns["require"]), f"the guard {name!r} needs forbid or require")
    return [Expression(text, f"{key} of the guard {name!r}") if text else None for key, text in patterns.items()]
