"""Which lines are translated sentence by sentence."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from seqrl.core.collator import Collator
from seqrl.data.shown_text import MARKUP_COLUMN
from seqrl.errors import InputError
from seqrl.protect.sentences import Parts, sentences_in, split
from seqrl.records import Example
from seqrl.search.rules.allowed import AllowedOutputs, AllowedTokens, Prefix
from seqrl.search.rules.lengths import ExactLength, MinLength
from seqrl.search.rules.trees import TreeConstraints
from seqrl.search.searcher import Searcher


@dataclass
class Split:
    """A line, and its sentences, which share its id, origin and columns."""

    line: Example
    sentences: list[Example]
    parts: Parts

    @staticmethod
    def whole(line: Example) -> "Split":
        return Split(line, [line], [line.source])


class Splitter:
    """Splits a line if the translator asks for that, and nothing in the line concerns all of it."""

    def __init__(self, translator: Collator) -> None:
        self._is_on, self._language = translator.splits_sentences, translator.source_lang
        layout = cast(dict[str, Any], translator.layout)
        self._split = partial(split, terms=layout.get("protect_terms", ()), pattern=layout.get("protect_pattern"))

    def __call__(self, line: Example) -> Split:
        parts, prefix = self.parts(line), line.prefix
        # A prefix goes to the first sentence.
        is_prefix_short = not prefix or (isinstance(prefix, str) and parts[0] and not self._split(prefix)[1:])
        if len(parts) == 1 or line.constraints or not is_prefix_short:
            return Split.whole(line)
        # Numbers for one sentence's printf arguments would not fit the others.
        extra = {**line.extra, "flags": ""} if "flags" in line.extra else line.extra
        bare = replace(line, references=[], extra=extra, prefix="")
        first, *others = (replace(bare, source=text) for text in sentences_in(parts))
        return Split(line, [replace(first, prefix=prefix), *others], parts)

    def parts(self, line: Example) -> Parts:
        if not self._is_on:
            return [line.source]
        # An inline element of XLIFF must not be copied into each branch of a choice.
        hoists = not (line.extra.get(MARKUP_COLUMN) == "xml" and "<" in line.source)
        try:
            return self._split(line.source, line.source_lang or self._language, hoists=hoists)
        except InputError as error:
            raise InputError(f"{line.describe()}: {error}") from None


def sentences_of(translator: Collator, lines: Iterable[Example]) -> Iterator[Example]:
    """What the model gets of the lines. The sentences of one that is split have no references."""
    splits = map(Splitter(translator), lines)
    return (sentence for split in splits for sentence in split.sentences if sentence.source or not split.parts[1:])


def needs_whole_lines(searcher: Searcher) -> bool:
    """Whether the search describes, or prescribes, a line's whole output."""
    prescribes = any(
        isinstance(rule, AllowedOutputs | AllowedTokens | TreeConstraints | ExactLength)
        or (isinstance(rule, Prefix) and (rule.prefix_tokens or rule.exclude_prefix_max_len))
        or (isinstance(rule, MinLength) and rule.min_len > 1)
        for rule in searcher.rules
    )
    return prescribes or searcher.score_reference or searcher.print_alignment is not None


def counting_lines(progress: Callable[[int], object] | None, splits: Sequence[Split]) -> Callable[[int], None]:
    """A search reports sentences, and `progress` is told their share of the lines."""
    lines = sum(bool(split.line.source.strip()) for split in splits)
    sentences = sum(bool(sentence.source.strip()) for split in splits for sentence in split.sentences)
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        before, done = done, done + count
        if progress is not None:
            progress(done * lines // sentences - before * lines // sentences)

    return advance
