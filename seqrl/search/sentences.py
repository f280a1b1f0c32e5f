"""Which lines are translated sentence by sentence."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from seqrl.core.translator import Collator
from seqrl.data.words import MARKUP_COLUMN
from seqrl.errors import InputError
from seqrl.protect.choices import Parts
from seqrl.protect.sentences import sentences_in, split
from seqrl.protect.spans import WHOLE_MESSAGE, Syntax, syntax_of
from seqrl.records import Example
from seqrl.search.options import Searcher
from seqrl.search.rules.allowed import AllowedOutputs, AllowedTokens, Prefix
from seqrl.search.rules.lengths import ExactLength, MinLength
from seqrl.search.rules.trees import TreeConstraints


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
        self._translator = translator
        self._settings = {**translator.layout, "split_sentences": translator.splits_sentences}

    def __call__(self, line: Example) -> Split:
        parts, prefix = self.parts(line), line.prefix
        # A prefix goes to the first sentence.
        is_prefix_short = not prefix or (isinstance(prefix, str) and parts[0] and not split(prefix, self._settings)[1:])
        if len(parts) == 1 or line.constraints or not is_prefix_short:
            return Split.whole(line)
        is_plain = syntax_of(line.source, line.extra) == Syntax()
        extra = line.extra if is_plain else {**line.extra, WHOLE_MESSAGE: line.source}
        bare = replace(line, references=[], extra=extra, prefix="")
        first, *others = (replace(bare, source=text) for text in sentences_in(parts))
        return Split(line, [replace(first, prefix=prefix), *others], parts)

    def parts(self, line: Example) -> Parts:
        if self._translator.hears or self._translator.lookback is not None:
            return [line.source]
        [line] = self._translator.with_languages([line])
        settings = {**self._settings, "source_lang": line.source_lang, "target_lang": line.target_lang}
        # An inline element of XLIFF must not be copied into each branch of a choice.
        hoists = not (line.extra.get(MARKUP_COLUMN) == "xml" and "<" in line.source)
        try:
            return split(line.source, settings, line.extra, hoists)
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
