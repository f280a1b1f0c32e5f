"""The examples and the outputs that `check` and `score` judge."""

from pathlib import Path

from jsonargparse import Namespace

from seqrl.data import FileFormat
from seqrl.data.catalogues.finding import is_catalogue, is_many
from seqrl.data.catalogues.opening import KINDS
from seqrl.data.catalogues.pairing import Units
from seqrl.data.corpus import stream_corpus
from seqrl.data.readers.file_format import suffix_of
from seqrl.data.readers.lines import read_lines
from seqrl.errors import require
from seqrl.records import Example


def references_of(options: Namespace) -> list[str]:
    return [options.references] if isinstance(options.references, str) else options.references or []


def has_units(name: str) -> bool:
    return suffix_of(name) in KINDS or is_many(name)


def read_judged(options: Namespace, format: FileFormat) -> tuple[list[Example], list[str]]:
    """Without `hypotheses`, the outputs are the source's own translations, which are then no references."""
    source, hypotheses, references = options.source, options.hypotheses, references_of(options)
    languages = options.get("source_lang"), options.target_lang
    if hypotheses is None:
        return Units(source, format, languages).judged(None, references)
    if not (is_catalogue(hypotheses) or is_many(hypotheses) or suffix_of(hypotheses) in (".tmx", ".parquet")):
        hints = languages if "source_lang" in options or is_catalogue(source) else (None, None)  # score has but one
        examples = list(stream_corpus(source, references, format, hints, unfinished=True))
        lines = read_lines(Path(hypotheses), options.encoding)
        # Lines may have any name, even a table's.
        if len(lines) == len(examples) or not (suffix_of(hypotheses) in KINDS and has_units(source)):
            require(
                len(lines) == len(examples),
                f"Aligned files differ in length: {source} has {len(examples)} sources "
                f"and {hypotheses} has {len(lines)} lines.",
            )
            return examples, lines
    require(has_units(source), f"hypotheses: {hypotheses} holds units, so --source must be a file of that kind too")
    return Units(source, format, languages).judged(hypotheses, references)
