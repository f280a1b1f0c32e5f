"""`translate`: one line out for each line in, or the same file with its translations filled in."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from seqrl.api.files import flaws_of
from seqrl.api.messages import in_python
from seqrl.api.models import check_language
from seqrl.api.translating.filling import Filler
from seqrl.api.translating.lines import Keep, LineWriter
from seqrl.api.translating.options import TranslateOptions, add_arguments, complete
from seqrl.api.translating.pipeline import Pipeline
from seqrl.api.values import IN_MEMORY, Rows, as_options, as_requirements, is_path, rows_of
from seqrl.data.catalogues.opening import is_catalogue, is_many
from seqrl.data.catalogues.pairing import Units
from seqrl.data.corpus import stream_corpus, with_documents
from seqrl.data.readers.file_format import check_supported
from seqrl.data.readers.lines import opened
from seqrl.data.readers.tables import HUB
from seqrl.data.translate_input import stream_examples, with_search_fields
from seqrl.errors import CorpusWarning, require
from seqrl.options import Parser
from seqrl.progress import progress_bar
from seqrl.records import Example, in_blocks
from seqrl.requirements.requirement import with_own_limits
from seqrl.search import Translation, fixed_weights

log = logging.getLogger(__name__)


class Translations(list[str]):
    """A text for each line or, if a file was filled in, for each unit that was open.

    `nbest` has each one's candidates, with their scores and the requirements that they fail. `left_out` says which
    texts are blank because their translation is not whole. `missed` has the rates that were missed, and `met` is true
    if both are empty.
    """

    def __init__(self) -> None:
        self.nbest: list[Sequence[Translation]] = []
        self.left_out: list[str] = []
        self.missed: list[str] = []

    @property
    def met(self) -> bool:
        return not (self.missed or self.left_out)


def translate(
    model: str | Path | Sequence[str | Path], input: str | Path | Rows, output: str | Path | None = None, **options: Any
) -> Translations:
    """Translate sentences or a file, as `seqrl translate` does.

    Args:
        model: A hub name, a model's folder or a run's folder. A list of them is an ensemble.
        input: A file, a folder or a glob. Or sentences, as a list of texts or dictionaries, a dataset or a DataFrame.
        output: A file to write, whose name decides its format. By default the translations are only returned.
        options: Those of the command, such as target_lang="de" or search={"beam_size": 5}. `requirements` may be a
            list, and a reward or a guard may be a function.
    """
    with in_python():
        rows = None if is_path(input) else rows_of(input, "input")
        are_objects = options.get("requirements") is not None and not is_path(options["requirements"])
        rules = as_requirements(options.pop("requirements")) if are_objects else None
        options |= {"model": model, "input": input if rows is None else IN_MEMORY, "output": output or "-"}
        add_arguments(parser := Parser())
        given = parser.parse_object(as_options({name: value for name, value in options.items() if value is not None}))
        given.output = given.output if output else None  # the parser takes no None, which means to write nothing
        translations = run(complete(parser, given, rules, rows), keeps_texts=True)
        if translations.left_out:
            log.warning("%s.", describe_left_out(translations.left_out))
        if translations.missed:
            log.warning("Missed: %s.", "; ".join(translations.missed))
        return translations


def run(options: TranslateOptions, keeps_texts: bool = False) -> Translations:
    """Without `keeps_texts` the result has only the verdicts, and the input can be of any size."""
    warnings.simplefilter("ignore", CorpusWarning)  # it would speak of one buffer, and `Faults` speaks of all
    result = Translations()
    kept: dict[int, Sequence[Translation]] = {}

    def keep(number: int, nbest: Sequence[Translation]) -> None:
        if keeps_texts:
            kept[number] = nbest

    with fixed_weights(int8=options.dtype == "int8"):
        if options.format == "same":
            pipeline, result.left_out = _fill_in(options, keep)
        else:
            pipeline, result.left_out = _write_lines(options, keep)
    result.nbest = [kept[number] for number in sorted(kept)]
    result += ["" if flaws_of(best) and not options.keep_incomplete else best.text for best, *_ in result.nbest]
    result.missed = pipeline.missed()
    return result


def describe_left_out(left_out: Sequence[str]) -> str:
    return (
        f"{len(left_out):,} translation(s) are left out of the output, which has all the others. "
        f"The first is {left_out[0]}. To write those that are not whole, give --keep_incomplete"
    )


def _loaded(options: TranslateOptions, language: str | None, sources: Sequence[Example]) -> Pipeline:
    pipeline = Pipeline(replace(options.offered(language), enforced=with_own_limits(options.enforced, sources)))
    check_language(pipeline.translator.target_lang, language)
    pipeline.check_requirements(sources)
    return pipeline


def _fill_in(options: TranslateOptions, keep: Keep) -> tuple[Pipeline, list[str]]:
    filler = Filler(options)  # first, as a broken file should not wait for the model to load
    pipeline = _loaded(options, filler.language, filler.sources)
    require(not pipeline.reader.hears, "a speech model writes text or jsonl, and cannot fill in its input")
    units = filler.start(pipeline.translator.target_lang)
    units = list(pipeline.read(with_documents(iter(units), options.documents, options.file_format.encoding)))
    pipeline.check(units)
    for unit in filler.standing:
        pipeline.count(unit.example, Translation(unit.target, finished=True))
    if not pipeline.reader.reads_outputs:  # so that small windows have little padding
        units.sort(key=lambda unit: len(unit.source))

    def translated() -> Iterator[tuple[int, Translation]]:
        for window in in_blocks(units, options.first_window):
            for place, nbest in pipeline(window, bar.update):
                keep(window[place].id, nbest)
                yield window[place].id, nbest[0]

    with progress_bar("Translating", "units", len(units)) as bar:
        try:
            filler.write(translated())
        finally:
            bar.clear()
            pipeline.report()
            left_out = filler.report()
    return pipeline, left_out


def _write_lines(options: TranslateOptions, keep: Keep) -> tuple[Pipeline, list[str]]:
    pipeline, lines = _with_lines(options)
    writer = LineWriter(pipeline, keep)
    writer.write(pipeline.read(with_documents(lines, options.documents, options.file_format.encoding)))
    if pipeline.lags:
        log.info("Average lagging: %.2f tokens.", fmean(pipeline.lags))
    return pipeline, writer.left_out


def _with_lines(options: TranslateOptions) -> tuple[Pipeline, Iterator[Example]]:
    """A missing or broken file should not wait for the model to load."""
    format, rows = options.file_format, options.rows
    if rows is not None:
        corpus = stream_corpus(rows, [], format, options.languages, unfinished=True) if rows else ()
        examples = list(map(with_search_fields, corpus))
        return _loaded(options, None, examples), iter(examples)
    if is_catalogue(options.input):
        units = Units(options.input, format, options.languages)
        return _loaded(options, units.language, examples := units.examples()), iter(examples)
    source = None if options.input == "-" else Path(options.input)
    if source is not None and not (is_many(source) or options.input.startswith(HUB)):
        check_supported(source)
        with nullcontext() if source.is_fifo() else opened(source):  # closing a pipe would end its writer
            pass
    pipeline = Pipeline(options)
    return pipeline, stream_examples(source, format.for_audio() if pipeline.reader.hears else format)
