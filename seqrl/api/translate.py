"""`translate`: one line out for each line in, or the same file with its translations filled in."""

import json
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import count, islice, takewhile
from pathlib import Path
from statistics import fmean

from jsonargparse import Namespace
from tqdm import tqdm

from seqrl.cli import output
from seqrl.cli.translate import declared
from seqrl.cli.translate.filling import Filler
from seqrl.cli.translate.options import parse
from seqrl.cli.translate.pipeline import Pipeline
from seqrl.cli.whole_file import PartialLines
from seqrl.data import FileFormat
from seqrl.data.catalogues.finding import is_catalogue, is_many
from seqrl.data.catalogues.pairing import Units
from seqrl.data.corpus import check_supported, with_documents
from seqrl.data.readers.lines import opened
from seqrl.data.readers.tables import HUB
from seqrl.data.training.store import in_blocks
from seqrl.data.translate_input import stream_examples
from seqrl.errors import CorpusWarning, require
from seqrl.records import Example
from seqrl.search import Translation, fixed_weights

log = logging.getLogger(__name__)

BATCHES_AT_ONCE = 4  # of a catalogue's units, or of the first lines. An interruption loses those that are under way


def run(words: list[str]) -> None:
    options = parse(words)
    warnings.simplefilter("ignore", CorpusWarning)  # it would speak of one buffer, and `Faults` speaks of all
    with fixed_weights(int8=options.dtype == "int8"):
        pipeline, left_out = (_fill_in if options.format == "same" else _write_lines)(options)
    require(
        not left_out,
        f"{len(left_out):,} translation(s) are left out of the output, which has all the others. "
        f"The first is {''.join(left_out[:1])}. To write those that are not whole, give --keep_incomplete",
    )
    pipeline.conclude()


def _loaded(options: Namespace, language: str | None, sources: Sequence[Example]) -> Pipeline:
    declared.offer_language(options, language)
    options.enforced = declared.with_own_limits(options.enforced, sources)
    pipeline = Pipeline(options)
    declared.check_language(pipeline.translator.target_lang, language)
    pipeline.check_requirements(sources)
    return pipeline


def _fill_in(options: Namespace) -> tuple[Pipeline, list[str]]:
    filler = Filler(options)  # a broken file should not wait for the model to load
    pipeline = _loaded(options, filler.language, filler.sources)
    require(not pipeline.reader.hears, "a speech model writes text or jsonl, and cannot fill in its input")
    units = filler.start(pipeline.translator.target_lang)
    units = list(pipeline.read(with_documents(iter(units), options.documents, options.encoding)))
    pipeline.check(units)
    for unit in filler.standing:
        pipeline.count(unit.example, Translation(unit.target, finished=True))
    if not pipeline.reader.reads_outputs:  # so that small windows have little padding
        units.sort(key=lambda unit: len(unit.source))
    windows = in_blocks(units, min(options.buffer_size, BATCHES_AT_ONCE * options.batch_size))
    with tqdm(desc="Translating", total=len(units), unit=" units", file=sys.stderr, leave=False) as bar:
        try:
            filler.write(
                (window[place].id, nbest[0]) for window in windows for place, nbest in pipeline(window, bar.update)
            )
        finally:
            bar.clear()
            pipeline.report()
            left_out = filler.report()
    return pipeline, left_out


def _write_lines(options: Namespace) -> tuple[Pipeline, list[str]]:
    source, target = (None if name == "-" else Path(name) for name in (options.input, options.output))
    typed = source is None and sys.stdin.isatty()
    pipeline, lines = _with_lines(options, source)
    partial = None if target is None or output.is_stream(target) else PartialLines(target, options.job)
    # A model that reads its earlier outputs would lack them.
    earlier = [] if partial is None or pipeline.reader.reads_outputs else partial.lines
    left_out: list[str] = []

    def rendered(line: Example, nbest: Sequence[Translation]) -> str:
        if options.format == "jsonl":
            return output.as_json(line, nbest)
        flaws = [] if options.keep_incomplete else output.flaws_of(nbest[0])
        return checked(line, "" if flaws else output.as_text(line, nbest), flaws)

    def checked(line: Example, text: str, flaws: Sequence[str] = ()) -> str:
        if line.source and not (text.strip() or options.keep_incomplete):
            left_out.append(f"{line.origin}: {'; '.join(flaws) or 'the translation is empty'}")
        return text

    def taken_over(line: Example, text: str) -> str:
        first = json.loads(text)["nbest"][0] if options.format == "jsonl" else {}
        pipeline.count(line, Translation(first.get("text", text), first.get("finished", True)))
        return checked(line, text)

    def blocks() -> Iterator[list[str]]:
        if earlier:
            log.info("Going on after the %s line(s) of a run that was stopped.", f"{len(earlier):,}")
            yield [taken_over(line, text) for text, line in zip(earlier, lines, strict=False)]
        size = 1 if typed else min(options.buffer_size, BATCHES_AT_ONCE * options.batch_size)
        while window := list(islice(lines, size)):
            if target is not None and pipeline.reader.hears:
                output.check_output(target, (line.audio_path for line in window))
            results: dict[int, Sequence[Translation]] = {}
            try:
                results.update(pipeline(window, bar.update))
            finally:  # after a stop, the lines up to the first that is not final
                bar.clear()  # standard output may be the same terminal
                if places := list(takewhile(results.__contains__, count())):
                    yield [rendered(window[place], results[place]) for place in places]
            if typed:
                pipeline.report()
            else:
                size = min(options.buffer_size, 2 * size)  # larger windows have less padding

    with tqdm(desc="Translating", unit=" sentences", file=sys.stderr, leave=False, disable=typed) as bar:
        try:
            output.write(blocks(), target, partial)
        finally:  # the lines that were written have these faults, even if a later one stopped the work
            pipeline.report()
    if pipeline.lags:
        log.info("Average lagging: %.2f tokens.", fmean(pipeline.lags))
    return pipeline, left_out


def _with_lines(options: Namespace, source: Path | None) -> tuple[Pipeline, Iterator[Example]]:
    """A missing or broken file should not wait for the model to load."""
    format = FileFormat().with_options(vars(options))
    if is_catalogue(options.input):
        units = Units(options.input, format, (options.source_lang, options.target_lang))
        pipeline = _loaded(options, units.language, examples := units.examples())
        lines = iter(examples)
    else:
        if source is not None and not (is_many(source) or options.input.startswith(HUB)):
            check_supported(source)
            with nullcontext() if source.is_fifo() else opened(source):  # closing a pipe would end its writer
                pass
        pipeline = Pipeline(options)
        lines = stream_examples(source, format.for_audio() if pipeline.reader.hears else format)
    return pipeline, pipeline.read(with_documents(lines, options.documents, format.encoding))
