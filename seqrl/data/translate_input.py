"""What to translate, one example at a time."""

import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqrl.data.catalogues.opening import is_catalogue, is_many
from seqrl.data.corpus import stream_corpus
from seqrl.data.readers.file_format import CORPUS_ROLES, FileFormat, check_first_line, check_supported, suffix_of
from seqrl.data.readers.lines import decode_lines, stream_lines
from seqrl.data.readers.tables import RecordReader, is_table, parse_json_line, to_example, to_text
from seqrl.data.readers.unused_options import filled_roles, warn_of_absent
from seqrl.errors import require
from seqrl.records import Example


def stream_examples(path: Path | None, format: FileFormat = FileFormat()) -> Iterator[Example]:
    """An example for every line of a file, blank ones too, or of standard input. Its id is the line's index."""
    name, suffix = ("stdin", "") if path is None else (str(path), suffix_of(path))
    if path is not None and (is_catalogue(path) or is_many(path)):
        yield from stream_corpus(name, [], format, unfinished=True)
        return
    check_supported(name)
    if is_table(name) and suffix != ".jsonl":  # such a table's blank rows have no place
        for example in stream_corpus(name, [], format, unfinished=True):
            for field in filter(example.extra.__contains__, SEARCH_FIELDS if example.id == 0 else ()):
                warnings.warn(f"{path}: the field {field!r} guides the search only in a .jsonl file", stacklevel=1)
            yield example
        return
    lines = (
        decode_lines(sys.stdin.buffer, name, format.encoding) if path is None else stream_lines(path, format.encoding)
    )
    yield from (_from_json if suffix == ".jsonl" else _from_text)(lines, name, format.only(*CORPUS_ROLES))


def _from_text(lines: Iterable[str], name: str, format: FileFormat) -> Iterator[Example]:
    has_text = False
    for index, line in enumerate(lines):
        origin = f"{name}:{index + 1}"
        if not has_text and (has_text := bool(line.strip())):
            check_first_line(line, origin, format)
            is_json = line.startswith("{") and '"source"' in line
            require(not is_json, f"{origin}: this is JSON, which is read only from a file whose name ends in .jsonl.")
        yield to_example([("source", line)], index, origin)


def _from_json(lines: Iterable[str], name: str, format: FileFormat) -> Iterator[Example]:
    fields_of, absent = RecordReader(format), set(format.columns or ())
    for index, line in enumerate(lines):
        origin = f"{name}:{index + 1}"
        fields = fields_of(parse_json_line(line, origin), origin) if line.strip() else [("source", "")]
        absent -= filled_roles(fields)
        yield with_search_fields(to_example(fields, index, origin))
    warn_of_absent(format.only(*absent), name)


def with_search_fields(example: Example) -> Example:
    """Reads what a line asks of the search. null leaves a field unset."""
    fields = {}
    for name, value in example.extra.items():
        if (role := name.strip().lower()) in SEARCH_FIELDS and value is not None:
            require(role not in fields, f"{example.origin}: more than one {role!r} field.")
            fields[role] = SEARCH_FIELDS[role](value, name, example.origin)
    require(
        bool(example.source) or not (fields.get("constraints") or fields.get("prefix")),
        f"{example.origin}: an empty source gives an empty line, and cannot have constraints or a prefix.",
    )
    return replace(example, **fields)


def _constraints(value: object, name: str, origin: str) -> list[list[str]]:
    problem = f'{origin}: {name!r} must be a list of phrases, like ["Tour", ["Rad", "Räder"]], not {value!r:.50}.'
    require(isinstance(value, list), problem)
    assert isinstance(value, list)
    constraints = [item if isinstance(item, list) else [item] for item in value]
    for forms in constraints:
        require(bool(forms) and all(isinstance(form, str) and to_text(form, name, origin) for form in forms), problem)
    return constraints


def _temperature(value: Any, name: str, origin: str) -> float:
    valid = type(value) in (int, float) and 0 <= value < math.inf  # not isinstance, to which true is a number
    require(valid, f"{origin}: {name!r} must be a number from 0 up, not {value!r:.50}.")
    return float(value)


def _topk(value: Any, name: str, origin: str) -> int:
    valid = type(value) in (int, float) and value >= 1 and value % 1 == 0  # pandas writes 3.0 in a column with gaps
    require(valid, f"{origin}: {name!r} must be an integer from 1 up, not {value!r:.50}.")
    return int(value)


SEARCH_FIELDS: dict[str, Callable[[Any, str, str], Any]] = {
    "constraints": _constraints,
    "prefix": to_text,
    "temperature": _temperature,
    "topk": _topk,
}
