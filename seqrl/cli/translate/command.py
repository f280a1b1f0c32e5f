"""`translate`: one line out for each line in, or the same file with its translations filled in."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice
from operator import itemgetter
from pathlib import Path
from statistics import fmean

from jsonargparse import Namespace
from tqdm import tqdm

from seqrl.cli import output
from seqrl.cli.translate.filling import Filler
from seqrl.cli.translate.options import parse
from seqrl.cli.translate.pipeline import Pipeline
from seqrl.data import FileFormat
from seqrl.data.catalogues.finding import files_of, is_catalogue, is_many
from seqrl.data.corpus import check_supported, with_documents
from seqrl.data.readers.lines import opened
from seqrl.data.readers.tables import HUB
from seqrl.data.training.store import in_blocks
from seqrl.data.translate_input import stream_examples
from seqrl.errors import CorpusWarning, require
from seqrl.search import fixed_weights

log = logging.getLogger(__name__)


def run(words: list[str]) -> None:
    options = parse(words)
    warnings.simplefilter("ignore", CorpusWarning)  # it would speak of one buffer, and `Faults` speaks of all
    with fixed_weights(int8=options.dtype == "int8"):
        (_fill_in if options.format == "same" else _write_lines)(options)


def _fill_in(options: Namespace) -> None:
    filler = Filler(options)  # a broken file should not wait for the model to load
    pipeline = Pipeline(options)
    require(not pipeline.reader.hears, "a speech model needs --format text or jsonl")
    filler.check_language(pipeline.translator.target_lang)
    units = list(pipeline.read(with_documents(filler.examples(), options.documents, options.encoding)))
    pipeline.check(units)
    with tqdm(desc="Translating", total=len(units), unit=" units", file=sys.stderr, leave=False) as bar:
        found = (
            nbest[0]
            for window in in_blocks(units, options.buffer_size)
            for _, nbest in sorted(pipeline(window, bar.update), key=itemgetter(0))
        )
        try:
            filler.write(found)
        finally:
            bar.clear()
            pipeline.report()
    pipeline.conclude()


def _write_lines(options: Namespace) -> None:
    source, target = (None if name == "-" else Path(name) for name in (options.input, options.output))
    typed = source is None and sys.stdin.isatty()
    format, languages = FileFormat().with_options(vars(options)), (options.source_lang, options.target_lang)
    units = list(stream_examples(source, format, languages)) if is_catalogue(options.input) else None
    if source is not None and is_many(source):
        files_of(source)
    elif source is not None and units is None and not options.input.startswith(HUB):
        # A missing file should not wait for the model to load.
        check_supported(source)
        with nullcontext() if source.is_fifo() else opened(source):  # closing a pipe would end its writer
            pass
    pipeline = Pipeline(options)
    lines = iter(units or stream_examples(source, format.for_audio() if pipeline.reader.hears else format))
    lines = pipeline.read(with_documents(lines, options.documents, format.encoding))
    render = output.as_json if options.format == "jsonl" else output.as_text

    with tqdm(desc="Translating", unit=" sentences", file=sys.stderr, leave=False, disable=typed) as bar:

        def blocks() -> Iterator[list[str]]:
            while window := list(islice(lines, 1 if typed else options.buffer_size)):
                if target is not None and pipeline.reader.hears:
                    output.check_output(target, (line.audio_path for line in window))
                results = dict(pipeline(window, bar.update))
                bar.clear()  # standard output may be the same terminal
                yield [render(line, results[place]) for place, line in enumerate(window)]
                if typed:
                    pipeline.report()

        try:
            output.write(blocks(), target)
        finally:  # the lines that were written have these faults, even if a later one stopped the work
            pipeline.report()
    if pipeline.lags:
        log.info("Average lagging: %.2f tokens.", fmean(pipeline.lags))
    pipeline.conclude()
