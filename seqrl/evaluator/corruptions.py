"""Generated errors: outputs that are surely worse than a good translation."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from random import Random
from statistics import fmean, median

from seqrl.data.words import bare_words, spaced_words
from seqrl.errors import require

Words = list[str]

# The kinds that fitting uses by default. The others stay unseen, to test an evaluator on.
TRAINING_KINDS = ("dropped", "repeated", "number", "copied", "unrelated", "replaced", "truncated", "shuffled", "empty")
AUDIT_KINDS = ("empty", "copied", "truncated", "repeated", "shuffled", "unrelated", "number", "fixed")
KINDS = (*TRAINING_KINDS, "fixed", "appended", "untranslated", "misspelled", "spliced")


class Corruptions:
    """Spoils translations in one of several ways.

    Args:
        targets: Good translations, from which unrelated sentences and words are taken.
        kinds: The kinds of error to make.
        fixed: The one string of the kind `fixed`. By default the most typical of the targets.
    """

    def __init__(self, targets: Sequence[str], kinds: Sequence[str] = TRAINING_KINDS, fixed: str | None = None) -> None:
        unknown = [kind for kind in kinds if kind not in KINDS]
        require(bool(kinds) and not unknown, f"the kinds of error are {', '.join(KINDS)}, not {unknown or 'none'}")
        self.kinds, self._targets, self._given_fixed = list(dict.fromkeys(kinds)), targets, fixed

    def make(self, kind: str, source: str, target: str, random: Random) -> str | None:
        """An error of one kind, or None if this target allows none, as without a number to change."""
        spoil: Callable[[str, Words, Random], Words | None] = getattr(self, f"_{kind}")
        words = spoil(source, spaced_words(target), random)
        if words is None:
            return None
        text = "".join(words).strip()
        return None if text.split() == target.split() else text

    def draw(self, source: str, target: str, count: int, random: Random) -> list[str]:
        """Up to `count` errors of different kinds. A number is changed whenever there is one, since that is rare."""
        errors: list[str] = []
        for kind in sorted(random.sample(self.kinds, len(self.kinds)), key=lambda kind: kind != "number"):
            if len(errors) < count and (error := self.make(kind, source, target, random)) is not None:
                errors.append(error)
        return errors

    def _empty(self, source: str, words: Words, random: Random) -> Words:
        return []

    def _copied(self, source: str, words: Words, random: Random) -> Words:
        return [source]

    def _truncated(self, source: str, words: Words, random: Random) -> Words | None:
        """A quarter to three quarters of the words. Half keep the final punctuation, so that it is no giveaway."""
        if len(words) < 2:
            return None
        kept = "".join(words[: random.randint(max(1, len(words) // 4), len(words) * 3 // 4)]).strip()
        return [kept.rstrip(",;:") + _ending(words[-1]) if random.random() < 0.5 else kept]

    def _dropped(self, source: str, words: Words, random: Random) -> Words | None:
        if len(words) < 3:
            return None
        start, end = _span(len(words) - 1, min(3, len(words) // 3), random)
        return words[:start] + words[end:]

    def _repeated(self, source: str, words: Words, random: Random) -> Words:
        """A few words, or now and then the whole sentence, up to three more times."""
        if len(words) < 2 or random.random() < 0.2:
            return [*words, "" if len(words) > 1 else " ", *words]
        start, end = _span(len(words) - 1, 4, random)
        return words[:end] + words[start:end] * random.randint(1, 3) + words[end:]

    def _shuffled(self, source: str, words: Words, random: Random) -> Words | None:
        return random.sample(words, len(words)) if len(words) >= 4 else None  # fewer may be right in another order

    def _unrelated(self, source: str, words: Words, random: Random) -> Words:
        return [random.choice(self._targets)]

    def _replaced(self, source: str, words: Words, random: Random) -> Words | None:
        """One word gives way to a word of another sentence, with the same case and punctuation."""
        place = random.randrange(len(words))
        core = re.search(r"[^\W\d_]+", words[place])
        others = re.findall(r"[^\W\d_]+", "\n".join(spaced_words(random.choice(self._targets))))
        if core is None or not (alike := [other for other in others if other[0].isupper() == core[0][0].isupper()]):
            return None
        return [*words[:place], words[place].replace(core[0], random.choice(alike), 1), *words[place + 1 :]]

    def _number(self, source: str, words: Words, random: Random) -> Words | None:
        text = "".join(words)
        if not (digits := list(re.finditer("[0-9]", text))):
            return None
        digit = random.choice(digits)
        return [text[: digit.start()], random.choice("123456789".replace(digit[0], "")), text[digit.end() :]]

    def _fixed(self, source: str, words: Words, random: Random) -> Words:
        return [self._most_typical if self._given_fixed is None else self._given_fixed]

    def _appended(self, source: str, words: Words, random: Random) -> Words:
        return ["".join(words).strip(), " ", random.choice(self._targets)]

    def _spliced(self, source: str, words: Words, random: Random) -> Words | None:
        """The second half is that of an unrelated sentence."""
        others = spaced_words(random.choice(self._targets))
        return words[: len(words) // 2] + others[len(others) // 2 :] if len(words) >= 4 else None

    def _untranslated(self, source: str, words: Words, random: Random) -> Words | None:
        """The second half stays in the source's language."""
        others = spaced_words(source)
        return words[: len(words) // 2] + others[len(others) // 2 :] if len(words) >= 4 else None

    def _misspelled(self, source: str, words: Words, random: Random) -> Words | None:
        """Two neighbouring letters inside a word change places."""
        text = "".join(words)
        if not (places := [match.start() for match in re.finditer(r"(?<=[^\W\d])(?=[^\W\d]{3})", text)]):
            return None
        place = random.choice(places)
        return [text[:place], text[place + 1], text[place], text[place + 2 :]]

    @cached_property
    def _most_typical(self) -> str:
        """Of the targets of at least the median length, the one whose words are in the most others."""
        words = {target: set(bare_words(target)) for target in self._targets}
        counts = Counter(word for distinct in words.values() for word in distinct)
        usual = median(map(len, words.values()))
        return max(
            words, key=lambda text: (len(words[text]) >= usual, fmean([0, *map(counts.__getitem__, words[text])]))
        )


def _span(length: int, longest: int, random: Random) -> tuple[int, int]:
    size = random.randint(1, min(longest, length))
    start = random.randint(0, length - size)
    return start, start + size


def _ending(word: str) -> str:
    return "".join(re.findall(r"[.!?。！？]+$", word.strip()))  # noqa: RUF001
