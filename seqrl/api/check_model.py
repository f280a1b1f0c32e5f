"""The part of `check` that translates with a model. The rest does without torch."""

from dataclasses import replace

from jsonargparse import Namespace

from seqrl.api import models
from seqrl.api.judged import with_languages
from seqrl.api.translating.pipeline import MEMORY_ADVICE, Faults
from seqrl.data import FileFormat
from seqrl.data.catalogues.opening import is_catalogue
from seqrl.data.catalogues.pairing import Units
from seqrl.data.corpus import stream_corpus
from seqrl.data.readers.tables import Table, name_of
from seqrl.errors import if_memory_runs_out, require
from seqrl.options import Parser
from seqrl.progress import progress_bar
from seqrl.records import Example
from seqrl.requirements.requirement import Requirements
from seqrl.search import Translation, fixed_weights, translate


def add_arguments(parser: Parser) -> None:
    models.add_decoding(parser, "A model, which translates once and does not search again")


def decoding_options(parsed: Namespace) -> models.DecodingOptions | None:
    """None without a model."""
    options = models.DecodingOptions.from_parsed(parsed)
    if options.model:
        options.check()
        require(not options.search.score_reference, "search.score_reference would pass the references off as outputs")
        return options
    for name, default in vars(models.DecodingOptions()).items():
        is_of_use = name in ("model", "file_format", "source_lang", "target_lang")  # guards use the languages too
        require(is_of_use or getattr(options, name) == default, f"{name} needs --model")
    return None


def translated(
    options: models.DecodingOptions, source: Table, references: list[str], requirements: Requirements
) -> tuple[list[Example], list[Translation]]:
    def corpus(format: FileFormat) -> list[Example]:
        return list(stream_corpus(source, references, format, options.languages, unfinished=True))

    searcher, format = options.search.build(), options.file_format
    units = corpus(format) if is_catalogue(name_of(source)) else None  # before the model loads
    language = Units(str(source), format, options.languages).language if units else None
    options = options.offered(language)
    translator = models.build(options, options.device, options.dtype, for_catalogues=bool(units))
    models.check_language(translator.target_lang, language)
    examples = units or corpus(format.for_audio() if translator.hears else format)
    examples = translator.with_languages(with_languages(examples, options.languages))
    requirements.check(examples, name_of(source))
    bar = progress_bar("Translating", "sentences", len(examples))
    with bar, fixed_weights(int8=options.dtype == "int8"), if_memory_runs_out(MEMORY_ADVICE):
        outputs = translate(translator, searcher, examples, options.batch_size, bar.update)
    faults = Faults(translator, translator, [])
    faults.watch(examples, [replace(example, references=[]) for example in examples], outputs)
    faults.warn()
    pairs = zip(examples, outputs, strict=True)
    return examples, [replace(output, text=requirements.substituted(line, output.text)) for line, output in pairs]
