"""Variants of training pairs in which a glossary's rare terms come more often. Those are what a model misses most."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

from seqrl.data.glossary import Term
from seqrl.records import Example

RARE = 8  # a term with fewer uses has its pairs repeated, to about this many
MOST_REPEATS, MOST_REPEATED_SHARE = 3, 0.3
ALWAYS_SWAPPED = 12  # uses, from which a term gives way wherever it can. A rarer one does so less often.
NEIGHBOURS = 20  # on each side by length, of which a pair is taken, so that a batch needs little more padding
LONGEST_ENDING = 2  # letters that a reference may add to a term, and that the new one takes over
SAME_LAST_LETTER = 4  # how much likelier such a term is to be swapped in, since it often has the same gender

Uses = Callable[[Example], dict[Term, list[str]]]
"""Each term of a source, with the words that stand for it in the first reference."""


class RareTerms:
    """Takes a pair with a rare term in place of another pair, and swaps frequent terms for rare ones on both sides."""

    def __init__(self, terms: Sequence[Term], examples: Sequence[Example], uses: Uses) -> None:
        found = [(example, uses(example)) for example in examples if example.references]
        matched = Counter(term for _, own in found for term in own)
        self._uses, self._used = uses, Counter(term for _, own in found for term in own if own[term])
        self._kinds: dict[str, dict[Term, float]] = {}
        for term in terms:  # one that the references mostly contradict is taught less
            trust = (self._used[term] + 1) / (matched[term] + 1)
            self._kinds.setdefault(_kind(term), {})[term] = trust**0.5 / (self._used[term] + RARE / 2)
        rarest = ((e, min((self._used[t] for t in own if own[t]), default=RARE)) for e, own in found)
        repeated = [(e, min(MOST_REPEATS, RARE / count - 1)) for e, count in rarest if count < RARE]
        self._repeated = sorted(repeated, key=lambda pair: len(pair[0].source))
        repeats = sum(count for _, count in repeated)
        self._repeated_share = min(MOST_REPEATED_SHARE, repeats / max(1, len(found) + repeats))

    def __call__(self, example: Example, draws: Random) -> Example:
        if draws.random() < self._repeated_share:
            middle = bisect(self._repeated, len(example.source), key=lambda pair: len(pair[0].source))
            examples, weights = zip(*self._repeated[max(0, middle - NEIGHBOURS) : middle + NEIGHBOURS], strict=True)
            [example] = draws.choices(examples, weights)
        for term, words in self._uses(example).items():
            if len(words) == 1 and draws.random() < self._used[term] / ALWAYS_SWAPPED:
                example = self._swapped(example, term, words[0], draws)
        return example

    def _swapped(self, example: Example, old: Term, word: str, draws: Random) -> Example:
        """`word` is the reference's form of the term. Only a term that stands once, and plainly, is swapped."""
        target, others = old.targets[0], self._kinds[_kind(old)]
        in_source = list(re.finditer(rf"(?i)\b{re.escape(old.sources[0])}(?=s?\b)", example.source))
        in_reference = list(re.finditer(rf"\b{re.escape(word)}\b", example.references[0]))
        is_plain = word.startswith(target) and len(word) <= len(target) + LONGEST_ENDING
        if not (is_plain and len(in_source) == len(in_reference) == 1):
            return example
        weights = [own * SAME_LAST_LETTER ** (term.targets[0][-1] == target[-1]) for term, own in others.items()]
        [new] = draws.choices(list(others), weights)
        if word != target and new.targets[0][-1] != target[-1]:
            return example
        source = new.sources[0].title() if in_source[0][0][0].isupper() and not new.case_sensitive else new.sources[0]
        reference = _replaced(in_reference[0], new.targets[0] + word.removeprefix(target))
        return replace(example, source=_replaced(in_source[0], source), references=[reference])


def _kind(term: Term) -> str:
    """A guess at the part of speech: a capital marks a German noun or a name, and else the ending must do."""
    return "" if term.targets[0][0].isupper() else term.targets[0][-2:]


def _replaced(match: re.Match[str], text: str) -> str:
    return match.string[: match.start()] + text + match.string[match.end() :]
