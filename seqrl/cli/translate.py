"""`translate`: one line out for each line in."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import torch
from jsonargparse import Namespace
from tqdm import tqdm

from seqrl.cli import output, sentences
from seqrl.cli.translate_options import parse
from seqrl.data import FileFormat, Glossary
from seqrl.data.lines import read_lines
from seqrl.data.stream import stream_examples
from seqrl.errors import InputError, if_memory_runs_out
from seqrl.interfaces import Translator
from seqrl.models import AutoTranslator, Ensemble, Fusion
from seqrl.records import Example
from seqrl.reranking import mbr, rerank
from seqrl.rewards.frozen import choose_device
from seqrl.search import Searcher, SearchOptions, Translation, translate_nbest
from seqrl.search.rules.allowed import AllowedTokensFn

log = logging.getLogger(__name__)

NBest = Sequence[Translation]


def run(arguments: list[str]) -> None:
    options = parse(arguments)
    source, target = (None if name == "-" else Path(name) for name in (options.input, options.output))
    if target is not None:
        configs = map(str, options.config or [])
        output.check_output(
            target, filter(None, [options.input, options.glossary, options.allowed_outputs_file, *configs])
        )
    typed = source is None and sys.stdin.isatty()
    lines = stream_examples(source, FileFormat().with_options(vars(options)))
    if source is not None:  # a missing file should not wait for the model to load
        lines = chain(list(islice(lines, 1)), lines)
    pipeline = Pipeline(options)
    render = output.as_json if options.format == "jsonl" else output.as_text

    with tqdm(desc="Translating", unit=" sentences", file=sys.stderr, leave=False, disable=typed) as bar:

        def blocks() -> Iterator[list[str]]:
            while window := list(islice(lines, 1 if typed else options.buffer_size)):
                results = pipeline(window, bar.update)
                bar.clear()  # standard output may be the same terminal
                yield [render(line, found) for line, found in zip(window, results, strict=True)]

        output.write(blocks(), target)


class Pipeline:
    """Translates a window of lines: splits them, adds the glossary's terms, searches, reranks and joins."""

    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.glossary = None if options.glossary is None else Glossary(options.glossary)
        self.searcher = _searcher(options)
        self.translator = _translator(options)

    def __call__(self, lines: list[Example], advance: Callable[[int], object]) -> list[NBest]:
        lines = self.translator.with_languages(lines)
        parts = [sentences.split(line) if self.options.split_sentences else [line] for line in lines]
        found = iter(self._translate(list(chain.from_iterable(parts)), advance))
        results = []
        for line, count in zip(lines, map(len, parts), strict=True):
            nbest = next(found) if count == 1 else [sentences.join([each[0] for each in islice(found, count)])]
            if not nbest[0].finished:
                log.warning("the translation of %s was cut at the length limit", line.describe())
            results.append(nbest[: self.options.search.nbest])
        return results

    def _translate(self, examples: list[Example], advance: Callable[[int], object]) -> list[NBest]:
        if self.glossary is not None:
            examples = [self.glossary.constrain(example) for example in examples]
        self._check_lengths(examples)
        with if_memory_runs_out("lower --batch_size or --search.beam_size"):
            candidates = translate_nbest(self.translator, self.searcher, examples, self.options.batch_size, advance)
        if self.options.mbr is not None:
            return list(mbr(self.options.mbr, examples, candidates))
        if self.options.rerank is not None:
            return list(rerank(self.options.rerank, examples, candidates))
        return list(candidates)

    def _check_lengths(self, examples: list[Example]) -> None:
        """Names the first source that is too long, before any time is spent on the others."""
        sources = [replace(example, references=[]) for example in examples]
        for example, length in zip(sources, self.translator.lengths(sources), strict=True):
            if length > self.translator.max_length:
                try:
                    self.translator.collate([example])  # its message has the numbers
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


def _translator(options: Namespace) -> Translator:
    device = choose_device(options.device, "the device")
    settings = ("source_prefix", "source_lang", "target_lang", "max_length", "trust_remote_code")
    members: list[Translator] = [
        AutoTranslator(name, **{setting: options[setting] for setting in settings}) for name in options.model
    ]
    translator = members[0] if len(members) == 1 else Ensemble(members, options.model_weights, options.log_linear)
    if options.lm is not None:
        translator = Fusion(translator, options.lm, 1.0 if options.lm_weight is None else options.lm_weight)
    return translator.to(device, getattr(torch, options.dtype)).eval()
