"""The examples and the outputs that `check` and `score` judge."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from seqrl.api.files import has_units
from seqrl.api.values import is_path
from seqrl.data import FileFormat
from seqrl.data.catalogues.opening import KINDS, is_catalogue, is_many
from seqrl.data.catalogues.pairing import Units
from seqrl.data.corpus import stream_corpus
from seqrl.data.readers.file_format import suffix_of
from seqrl.data.readers.languages import Pair
from seqrl.data.readers.lines import read_lines
from seqrl.data.readers.tables import name_of
from seqrl.errors import require
from seqrl.records import Example


def with_languages(examples: list[Example], languages: Pair) -> list[Example]:
    source, target = languages
    return [replace(e, source_lang=e.source_lang or source, target_lang=e.target_lang or target) for e in examples]


def read_judged(
    source: Any, hypotheses: Any, references: list[str], format: FileFormat, languages: Pair, has_both: bool = True
) -> tuple[list[Example], list[str]]:
    """The source and the hypotheses are each a file's name or a list.

    Without `hypotheses`, the outputs are the source's own translations, which are then no references. `has_both` says
    whether the command has an option for each language, as it takes two to pick a table's columns.
    """
    if hypotheses is None:
        return Units(source, format, languages).judged(None, references)
    name = name_of(hypotheses)
    holds_units = is_path(hypotheses) and (
        is_catalogue(name) or is_many(name) or suffix_of(name) in (".tmx", ".parquet")
    )
    if not holds_units:
        hints = languages if has_both or is_catalogue(source) else (None, None)
        examples = list(stream_corpus(source, references, format, hints, unfinished=True))
        lines = read_lines(Path(name), format.encoding) if is_path(hypotheses) else hypotheses
        while len(lines) > len(examples) and not lines[-1].strip():  # blank lines at the end shift nothing
            lines.pop()
        while len(examples) > len(lines) and not examples[-1].source:
            examples.pop()
        # A file that is named like a table counts as plain lines, if it has one for each source.
        if len(lines) == len(examples) or not (suffix_of(name) in KINDS and has_units(source)):
            require(
                len(lines) == len(examples),
                f"Aligned files differ in length: {name_of(source)} has {len(examples)} sources "
                f"and {name} has {len(lines)} lines.",
            )
            return examples, lines
    require(has_units(source), f"hypotheses: {hypotheses} holds units, so --source must be a file of that kind too")
    return Units(source, format, languages).judged(hypotheses, references)
