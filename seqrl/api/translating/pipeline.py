"""What happens to a line between reading it and writing its translation."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice, tee
from pathlib import Path
from typing import Any

from seqrl.api import models
from seqrl.api.files import flaws_of
from seqrl.api.translating.enforcing import NONE, Enforcer
from seqrl.api.translating.options import TranslateOptions
from seqrl.core.documents import History
from seqrl.core.translator import Translator
from seqrl.core.vocabulary import Obstacle, describe_obstacles
from seqrl.data import Glossary
from seqrl.data.catalogues.opening import is_catalogue
from seqrl.data.lost_text import Lines, LostText
from seqrl.data.readers.file_format import suffix_of
from seqrl.data.readers.lines import read_lines
from seqrl.errors import InputError, if_memory_runs_out, require
from seqrl.progress import progress_bar
from seqrl.records import Example, in_blocks
from seqrl.reranking import mbr, rerank
from seqrl.rewards import Reward
from seqrl.rewards.lexical.matching import NO_TERMS, TermAccuracy
from seqrl.rewards.neural.evaluator import UnreadByRewards
from seqrl.search import Searcher, Translation, TwoPhase, translate_nbest
from seqrl.search.rules.allowed import AllowedTokensFn
from seqrl.search.sentences import Split, Splitter, counting_lines, needs_whole_lines
from seqrl.search.strategies.base import Greedy
from seqrl.search.strategies.beam import Beam
from seqrl.search.strategies.forms import check_glossary, unwritable_forms
from seqrl.search.translations import NBest, joined

log = logging.getLogger(__name__)

SECOND_TRY_BEAMS = 4
MEMORY_ADVICE = "lower --batch_size or --search.beam_size"


class Pipeline:
    """Translates a window of lines: splits them, adds the glossary's terms, searches, reranks, repairs and joins."""

    def __init__(self, options: TranslateOptions) -> None:
        self.options, languages, format = options, options.languages, options.file_format
        self.glossary = None if options.glossary is None else Glossary(options.glossary, *languages, format=format)
        self._check_glossary = cache(check_glossary)  # once for each model
        self.searcher = _searcher(options)
        for_catalogues = is_catalogue(options.input) or suffix_of(options.input) == ".tmx"
        self.translator = self.reader = models.build(options, options.device, options.dtype, for_catalogues)
        self.search: Callable[..., list[list[Translation]]] = partial(translate_nbest, self.translator, self.searcher)
        if options.first.model:
            self.reader = models.build(options.first, options.device, options.dtype, for_catalogues)
            self.search = TwoPhase(self.reader, options.first.search.build(), self.translator, self.searcher)
        reader = self.reader
        # References are for scoring only, so they need no tags and are no context. A target language is phase two's.
        self._hidden: dict[str, Any] = {"references": []} | ({} if reader is self.translator else {"target_lang": None})
        self.lags: list[float] = []
        self.faults = Faults(reader, self.translator, list(filter(None, [options.mbr, options.rerank])))
        self._history = History(reader.lookback.size if reader.lookback else 0)  # of outputs, across the windows
        require(options.documents is None or reader.lookback is not None, "documents needs a model with context")
        reads_text = reader is self.translator and not reader.hears
        require(self.glossary is None or reads_text, "glossary cannot be combined with speech or two phases")

        self._splitter, self._kept_whole = Splitter(reader), Lines()
        needs_whole = options.rerank is not None and options.rerank.needs_references
        needs_whole |= needs_whole_lines(self.searcher) and not options.split_sentences
        self._may_split = (reader is self.translator or self.translator.splits_sentences) and not needs_whole
        can_search_again = reader is self.translator and not reader.reads_outputs
        self._enforcer = Enforcer(
            options.enforced,
            self.translator,
            self.searcher,
            batch_size=options.batch_size,
            widest_beam=options.widest_beam,
            is_given=options.requirements not in (None, NONE),
            has_lines=options.format != "same",
            can_search_again=can_search_again,
        )
        is_greedy = isinstance(self.searcher.strategy, Greedy) and not self.searcher.score_reference
        self._tries_again = is_greedy and can_search_again and not options.keep_incomplete

    def report(self) -> None:
        """On the lines since the last call."""
        self.faults.warn()
        if self._kept_whole:
            log.warning(
                "The sentences of %s were translated at once, as the search or the line's own settings need. "
                "The model may have left some out.",
                self._kept_whole,
            )
        self._kept_whole = Lines()
        self._enforcer.report()

    def missed(self) -> list[str]:
        return self._enforcer.missed()

    def read(self, lines: Iterator[Example]) -> Iterator[Example]:
        if self.searcher.score_reference:
            return self.reader.read(lines)
        originals, copies = tee(lines)
        pairs = zip(self.reader.read(replace(line, **self._hidden) for line in copies), originals, strict=True)
        return (replace(line, **{name: getattr(original, name) for name in self._hidden}) for line, original in pairs)

    def check(self, lines: list[Example]) -> None:
        """A file is written only when all its units are translated, so a late one must not stop the work."""
        for window in in_blocks(lines):
            splits = map(self._split, self._with_languages(window))
            self._check_lengths([sentence for split in splits for sentence in split.sentences])

    def check_requirements(self, lines: Sequence[Example]) -> None:
        """On a whole file, since only some of its units may have the column that a guard reads."""
        self._enforcer.check(self._with_languages(lines))

    def count(self, line: Example, translation: Translation) -> None:
        """The verdict is about the whole output, also what was there before this run."""
        self._enforcer.marked(self._with_languages([line])[0], [translation])

    def __call__(self, lines: list[Example], advance: Callable[[int], object]) -> Iterator[tuple[int, NBest]]:
        """Each line's place and translations, as soon as they are final. Those that need a further search come last."""
        lines = self._with_languages(lines)
        if self.reader.reads_outputs and not self.searcher.score_reference:
            lines[0] = replace(lines[0], context=self._history.before(lines[0]))
        self._enforcer.check(lines)
        splits = [self._constrained(self._split(line)) for line in lines]
        candidates = self._translate(splits, advance)
        results: dict[int, NBest] = {}
        for place, (split, lists) in enumerate(zip(splits, candidates, strict=True)):
            results[place] = nbest = self._joined(split, lists)
            self._history.add(split.line, [nbest[0].transcript or nbest[0].text])
            self.lags += [] if nbest[0].lag is None else [nbest[0].lag]
            if not (lists[1:] or self.searcher.score_reference) and self._splitter.parts(split.line)[1:]:
                self._kept_whole.add(split.line)

        self._enforcer.prepare(splits, candidates)
        failing = [place for place in results if not self._enforcer.is_final(splits[place], candidates[place])]
        waiting = {place: results.pop(place) for place in failing}
        yield from self._finished(lines, results)
        with progress_bar("Searching again", "lines", len(failing), delay=1) as bar:
            for places in in_blocks(failing, self.options.batch_size):
                with if_memory_runs_out(MEMORY_ADVICE):
                    repairs = self._enforcer.repair([splits[n] for n in places], [candidates[n] for n in places])
                bar.update(len(places))
                results = {n: _mended(waiting[n], repair) for n, repair in zip(places, repairs, strict=True)}
                yield from self._finished(lines, results)

    def _with_languages(self, lines: Sequence[Example]) -> list[Example]:
        return self.translator.with_languages(lines) if self.reader is self.translator else list(lines)

    def _split(self, line: Example) -> Split:
        return self._splitter(line) if self._may_split else Split.whole(line)

    def _constrained(self, split: Split) -> Split:
        if self.glossary is None:
            return split
        if split.line.source:
            self._check_glossary(self.glossary, self.translator.vocabulary_for(split.line))
        return replace(split, sentences=list(map(self.glossary.constrain, split.sentences)))

    def _translate(self, splits: list[Split], advance: Callable[[int], object]) -> list[list[NBest]]:
        """The candidates for each sentence of each line."""
        sentences = [sentence for split in splits for sentence in split.sentences]
        self._check_lengths(sentences)
        if self.reader is self.translator:
            self.searcher.check(sentences)
        with if_memory_runs_out(MEMORY_ADVICE):
            candidates = self.search(sentences, self.options.batch_size, counting_lines(advance, splits))
            if self._tries_again:
                self._try_again(sentences, candidates)
            elif self.options.mbr is not None:
                candidates = mbr(self.options.mbr, sentences, candidates)
            elif self.options.rerank is not None:
                candidates = rerank(self.options.rerank, sentences, candidates)
        lists = iter(candidates)
        return [list(islice(lists, len(split.sentences))) for split in splits]

    def _try_again(self, sentences: list[Example], candidates: list[list[Translation]]) -> None:
        """Greedy search can end in a run of <unk>, where beams find words. Banning it makes a model invent text."""
        places = [place for place, nbest in enumerate(candidates) if _says_nothing(sentences[place].source, nbest[0])]
        searcher = replace(self.searcher, strategy=Beam(SECOND_TRY_BEAMS))
        batch_size = max(1, self.options.batch_size // SECOND_TRY_BEAMS)
        lists = translate_nbest(self.translator, searcher, [sentences[place] for place in places], batch_size)
        for place, nbest in zip(places, lists, strict=True):
            candidates[place] = candidates[place] if flaws_of(nbest[0]) else nbest

    def _joined(self, split: Split, lists: list[NBest]) -> NBest:
        """A line's k-th translation has the k-th of each sentence, or the last of one that has fewer."""
        ranks = range(min(self.options.search.nbest, max(map(len, lists))))
        return [joined(split, [nbest[: rank + 1][-1] for nbest in lists]) for rank in ranks]

    def _finished(self, window: list[Example], results: dict[int, NBest]) -> Iterator[tuple[int, NBest]]:
        lines = [window[place] for place in results]
        as_read = lines if self.searcher.score_reference else [replace(line, **self._hidden) for line in lines]
        if lines:
            self.faults.watch(lines, as_read, [nbest[0] for nbest in results.values()])
        for place, nbest in results.items():
            outputs = self._enforcer.substituted(window[place], nbest[: self.options.search.nbest])
            yield place, self._enforcer.marked(window[place], outputs)

    def _check_lengths(self, examples: list[Example]) -> None:
        """Names the first source that is too long, before any time is spent on the others."""
        sources = [replace(example, **self._hidden) for example in examples]
        for example, length in zip(sources, self.reader.lengths(sources), strict=True):
            if length > self.reader.max_length:
                try:
                    self.reader.collate([example])  # its message has the numbers
                except InputError as error:
                    advice = "" if self.reader.splits_sentences else ". Try --split_sentences"
                    raise InputError(f"{error}{advice}") from None


def _says_nothing(source: str, translation: Translation) -> bool:
    """Its only words, if any, are the source's spans."""
    is_lacking = translation.gap or (bool(source.strip()) and not translation.text.strip())
    return is_lacking and all(word in source for word in re.findall(r"\w+", translation.text))


def _mended(nbest: NBest, repair: Translation | None) -> NBest:
    if repair is None:
        return nbest
    return [replace(repair, unmended=nbest[0].text), *(output for output in nbest if output != repair)]


def _searcher(options: TranslateOptions) -> Searcher:
    search = options.search
    if options.allowed_outputs_file is not None:
        allowed = [line.strip() for line in read_lines(Path(options.allowed_outputs_file)) if line.strip()]
        search = replace(search, allowed_outputs=allowed)
    if (function := search.prefix_allowed_tokens_fn) is not None:

        def by_line(examples: list[Example]) -> AllowedTokensFn:
            """The callback's batch_id counts through the whole input, and not through one batch."""
            return lambda row, input_ids: function(examples[row].id, input_ids)

        search = replace(search, prefix_allowed_tokens_fn=None, prefix_allowed_tokens_factory=by_line)
    searcher = search.build()
    if options.mbr is None and options.rerank is None:
        return searcher
    return replace(searcher, nbest=searcher.strategy.groups * searcher.strategy.width)


class Faults:
    """What is lost in some lines, gathered over the whole input so that each kind is warned of once.

    `reader` and `translator` differ only in a two-phase search. `rewards` choose among the candidates.
    """

    def __init__(self, reader: Translator, translator: Translator, rewards: Sequence[Reward]) -> None:
        self._in_sources = LostText(reader)
        self._in_transcripts = None if reader is translator else LostText(translator)
        self._unread = UnreadByRewards(rewards)
        self._translator = translator
        self._cut, self._gaps, self._with_other_forms = Lines(), Lines(), Lines()
        self._obstacles: dict[str, Obstacle] = {}
        self._termless = [part for reward in rewards for part in reward.parts() if isinstance(part, TermAccuracy)]
        self._has_sources = False

    def watch(self, lines: Sequence[Example], as_read: Sequence[Example], outputs: Sequence[Translation]) -> None:
        """`as_read` has the lines without what is hidden from the reader."""
        explained = self._in_sources.watch(as_read)  # a gap in these lines needs no second warning
        self._unread.watch(lines, [output.text for output in outputs])
        pairs = list(zip(lines, outputs, strict=True))
        if self._in_transcripts is not None:
            transcripts = [replace(line, source=output.transcript or "", references=[]) for line, output in pairs]
            self._in_transcripts.watch(transcripts)
        self._has_sources |= any(line.source for line in lines)
        self._termless = [
            reward for reward in self._termless if not any(reward.glossary.terms_in(line.source) for line in lines)
        ]
        for line, output in pairs:
            if line.constraints and (obstacles := unwritable_forms(line, self._translator.vocabulary_for(line))):
                self._with_other_forms.add(line)
                self._obstacles |= obstacles
            if not output.finished:
                self._cut.add(line)
            if output.gap and line.id not in explained:
                self._gaps.add(line)

    def warn(self) -> None:
        """Of what has been watched since the last call."""
        self._in_sources.warn("The input")
        if self._in_transcripts is not None:
            self._in_transcripts.warn("The first phase's output")
        self._unread.warn("The input or its translation")
        if self._gaps:
            log.warning(
                "The translation of %s has a gap: the model wrote <unk>, left out all words, or cannot read the "
                "source's script. To teach it the characters that it lacks, run seqrl fit on text that has them.",
                self._gaps,
            )
        if self._cut:
            log.warning("The translation of %s was cut at the length limit. Raise --search.max_len_b.", self._cut)
        if self._with_other_forms:
            why = describe_obstacles(self._obstacles)
            log.warning("Constraints of %s are met by their other forms, because %s", self._with_other_forms, why)
        while self._termless and self._has_sources:
            log.warning("%s", NO_TERMS.format(self._termless.pop().name))
        self._cut, self._gaps, self._with_other_forms, self._obstacles = Lines(), Lines(), Lines(), {}
