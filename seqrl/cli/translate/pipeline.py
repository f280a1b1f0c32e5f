"""What happens to a line between reading it and writing its translation."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice, tee
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from seqrl.cli.translate import models, sentences
from seqrl.cli.translate.enforcing import Enforcer
from seqrl.cli.translate.faults import Faults
from seqrl.core.documents import History
from seqrl.data import Glossary
from seqrl.data.catalogues import is_catalogue
from seqrl.data.readers.file_format import suffix_of
from seqrl.data.readers.lines import read_lines
from seqrl.data.training.store import in_blocks
from seqrl.errors import InputError, if_memory_runs_out, require
from seqrl.records import Example
from seqrl.reranking import mbr, rerank
from seqrl.search import Searcher, SearchOptions, Translation, TwoPhase, translate_nbest
from seqrl.search.rules.allowed import AllowedTokensFn
from seqrl.search.strategies.forms import check_glossary

log = logging.getLogger(__name__)

NBest = Sequence[Translation]


class Pipeline:
    """Translates a window of lines: splits them, adds the glossary's terms, searches, reranks, repairs and joins."""

    def __init__(self, options: Namespace) -> None:
        self.options, languages = options, (options.source_lang, options.target_lang)
        self.glossary = None if options.glossary is None else Glossary(options.glossary, *languages)
        self._check_glossary = cache(check_glossary)  # once for each model
        self.searcher = _searcher(options)
        self.translator = self.reader = models.build(options, options.device, options.dtype)
        if is_catalogue(options.input) or (options.format == "same" and suffix_of(options.input) == ".tmx"):
            self.translator.expect_catalogues()
        self.search: Callable[..., list[list[Translation]]] = partial(translate_nbest, self.translator, self.searcher)
        if options.first.model is not None:
            self.reader = models.build(options.first, options.device, options.dtype)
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
        is_plain = reads_text and not (reader.lookback or reader.layout.keys() & {"wait_k", "tags", "two passes"})
        require(
            not options.split_sentences or is_plain,
            "split_sentences cannot be combined with speech, context, wait_k, tags or two phases or passes",
        )

        needs_whole = any(map(options.search.is_set, ("nbest", "print_alignment", "score_reference")))
        needs_whole |= options.rerank is not None and options.rerank.needs_references
        is_protected = bool(reader.layout.get("protect")) and is_plain and not needs_whole
        self._split = partial(sentences.split, in_sentences=options.split_sentences, is_protected=is_protected)

        self._enforcer = Enforcer(options, self.translator, self.searcher)
        is_repeatable = reader is self.translator and not (reader.reads_outputs or self.searcher.score_reference)
        if options.split_sentences or not is_repeatable:
            self._enforcer.step_aside(
                "they cannot be combined with split_sentences, two phases, context from outputs or score_reference"
            )

    def report(self) -> None:
        """On the lines since the last call."""
        self.faults.warn()
        self._enforcer.report()

    def read(self, lines: Iterator[Example]) -> Iterator[Example]:
        if self.searcher.score_reference:
            return self.reader.read(lines)
        originals, copies = tee(lines)
        found = zip(self.reader.read(replace(line, **self._hidden) for line in copies), originals, strict=True)
        return (replace(line, **{name: getattr(own, name) for name in self._hidden}) for line, own in found)

    def check(self, lines: list[Example]) -> None:
        """A file is written only when all its units are translated, so a late one must not stop the work."""
        for window in in_blocks(lines):
            window = self.translator.with_languages(window) if self.reader is self.translator else window
            self._check_lengths([part for line in window for part in self._split(line).parts])

    def __call__(self, lines: list[Example], advance: Callable[[int], object]) -> list[NBest]:
        if self.reader is self.translator:
            lines = self.translator.with_languages(lines)
        if self.reader.reads_outputs and not self.searcher.score_reference:
            lines[0] = replace(lines[0], context=self._history.before(lines[0]))
        splits = list(map(self._split, lines))
        self._enforcer.check(lines)
        found = iter(self._translate([part for split in splits for part in split.parts], advance))
        results = []
        for line, split in zip(lines, splits, strict=True):
            own = list(islice(found, len(split.parts)))
            nbest = [sentences.join(split, [each[0] for each in own])] if own[1:] else own[0]
            self._history.add(line, [nbest[0].transcript or nbest[0].text])
            self.lags += [] if nbest[0].lag is None else [nbest[0].lag]
            results.append(self._enforcer.marked(line, nbest[: self.options.search.nbest]))
        as_read = lines if self.searcher.score_reference else [replace(line, **self._hidden) for line in lines]
        self.faults.watch(lines, as_read, [nbest[0] for nbest in results])
        return results

    def _translate(self, examples: list[Example], advance: Callable[[int], object]) -> Sequence[NBest]:
        if self.glossary is not None:
            for vocabulary in dict.fromkeys(self.translator.vocabulary_for(e) for e in examples if e.source):
                self._check_glossary(self.glossary, vocabulary)
            examples = [self.glossary.constrain(example) for example in examples]
        self._check_lengths(examples)
        if self.reader is self.translator:
            self.searcher.check(examples)
        with if_memory_runs_out("lower --batch_size or --search.beam_size"):
            candidates: Sequence[NBest] = self.search(examples, self.options.batch_size, advance)
            if self.options.mbr is not None:
                candidates = mbr(self.options.mbr, examples, candidates)
            elif self.options.rerank is not None:
                candidates = rerank(self.options.rerank, examples, candidates)
            return self._enforcer.repair(examples, candidates)

    def _check_lengths(self, examples: list[Example]) -> None:
        """Names the first source that is too long, before any time is spent on the others."""
        sources = [replace(example, **self._hidden) for example in examples]
        for example, length in zip(sources, self.reader.lengths(sources), strict=True):
            if length > self.reader.max_length:
                try:
                    self.reader.collate([example])  # its message has the numbers
                except InputError as error:
                    advice = "" if self.options.split_sentences else ". Try --split_sentences"
                    raise InputError(f"{error}{advice}") from None


def _searcher(options: Namespace) -> Searcher:
    search: SearchOptions = options.search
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
