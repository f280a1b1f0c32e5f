"""Formats with named fields: each row's line or number, its (name, value) pairs, and the example that they make."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from seqrl.data.readers.delimited import read_delimited
from seqrl.data.readers.file_format import (
    CORPUS_ROLES,
    TABLE_SUFFIXES,
    Fields,
    FileFormat,
    check_supported,
    plain,
    suffix_of,
)
from seqrl.data.readers.languages import LanguagePicker, Pair
from seqrl.data.readers.lines import opened, stream_lines
from seqrl.errors import InputError, import_extra, require
from seqrl.records import Example

HUB = "hf:"  # then NAME[:SUBSET][@SPLIT]
ONE_EACH = "Each line must hold one whole object."
SURROGATE = re.compile("[\ud800-\udfff]")
LABELS = {"document", "source_lang", "target_lang"}  # columns that are fields of an example too

Table = str | Path | Iterable[Mapping[str, Any]]  # a file, a dataset's name, or rows, such as a `datasets.Dataset`


def is_table(table: Table) -> bool:
    return not isinstance(table, str | PathLike) or str(table).startswith(HUB) or suffix_of(table) in TABLE_SUFFIXES


def name_of(table: Table) -> str:
    return str(table) if isinstance(table, str | PathLike) else type(table).__name__


def read_table(
    table: Table, format: FileFormat, required: Collection[str] = ("source",), languages: Pair = (None, None)
) -> Iterator[tuple[int, Fields]]:
    """The fields of `format.columns` are named by their role. `languages` pick from rows that have several."""
    name, reader = name_of(table), RecordReader(format, languages)
    check_supported(name)
    require(is_table(table), f"{name}: expected a table, whose name ends in {', '.join(TABLE_SUFFIXES)}.")
    require(suffix_of(name) != ".tmx", f"{name}: a translation memory is a corpus, and has no other columns.")
    if suffix_of(name) in (".tsv", ".csv"):
        return ((line, reader.rename(fields)) for line, fields in read_delimited(Path(name), format, required))
    return ((line, reader(record, f"{name}:{line}")) for line, record in records_of(table, name, format.encoding))


def read_roles(table: Table, format: FileFormat, roles: Collection[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row's origin, and its one cell for each role."""
    for line, fields in read_table(table, format.only(*roles), required=roles):
        origin, names = f"{name_of(table)}:{line}", [plain(name) for name, _ in fields]
        for role in roles:
            count = names.count(role)
            require(count == 1, f"{origin}: {'more than one' if count else 'no'} {format.column(role)!r} column.")
        yield origin, {plain(name): value for name, value in fields}


def to_example(fields: Fields, index: int, origin: str) -> Example:
    source = None
    references: list[str] = []
    extra: dict[str, Any] = {}
    for name, value in fields:
        role = plain(name)
        if role == "target":
            for item in value if isinstance(value, list) else (value,):
                if text := to_text(item, name, origin):
                    references.append(text)
        elif role == "source" and source is None:
            source = to_text(value, name, origin)
        elif role != "source" and name not in extra and not (role in CORPUS_ROLES and role in map(plain, extra)):
            extra[name] = value
        else:
            raise InputError(f"{origin}: more than one {name!r} column. Only 'target' may repeat.")
    if source is None:
        names = [name for name, _ in fields]
        raise InputError(f"{origin}: no 'source' field; found {names!r:.150}. Name it in columns.source.")
    example = Example(source, references, extra, index, origin)
    for name, value in extra.items():
        if (role := plain(name)) in LABELS and value is not None and str(value).strip():
            setattr(example, role, str(value).strip())
        elif role == "source_prefix":  # as written, since its last space matters
            example.source_prefix = to_text(value, name, origin) or None
        elif role == "tags":
            example.extra = extra | {role: value}
    return example


def to_text(value: object, name: str, origin: str) -> str:
    """`value` as written, or "" if it is blank or null."""
    if not isinstance(value, str):
        require(value is None, f"{origin}: {name!r} must be text, not {value!r:.50}.")
        return ""
    if not value.isascii() and SURROGATE.search(value):  # tokenizers crash on one
        raise InputError(f"{origin}: {name!r} holds half of a Unicode surrogate pair, which is not a character.")
    return value if value.strip() else ""


class RecordReader:
    """Names a row's fields by their role."""

    def __init__(self, format: FileFormat, languages: Pair = (None, None)) -> None:
        columns = format.columns or {}
        roles = {plain(str(name)): role for role, name in columns.items()}
        require(len(roles) == len(columns), f"columns must differ from each other, not {columns}.")
        # A column called source is no source, if another was named for that.
        self._role = cache(lambda name: roles.get(plain(name), None if plain(name) in columns else name))
        self._pick = LanguagePicker(format, languages)

    def __call__(self, record: Mapping[str, Any], origin: str) -> Fields:
        if not isinstance(texts := record.get("translation"), dict):
            return self.rename(record.items())
        others = [field for field in record.items() if plain(field[0]) not in ("translation", "source", "target")]
        # The columns of source and target name languages here.
        roles = [(self._role(name), name, value) for name, value in others]
        return self._pick(texts, origin) + [
            (name if role in ("source", "target") else role, value) for role, name, value in roles if role is not None
        ]

    def rename(self, fields: Iterable[tuple[str, Any]]) -> Fields:
        return [(role, value) for name, value in fields if (role := self._role(name)) is not None]


def _check_distinct(names: Iterable[str], what: str) -> None:
    for name, count in Counter(names).most_common(1):
        require(count == 1, f"{what} {name!r:.50} is given twice.")


def _json_object(fields: Fields) -> dict[str, Any]:
    if len(record := dict(fields)) < len(fields):
        _check_distinct((name for name, _ in fields), "the key")
    return record


JSON = json.JSONDecoder(object_pairs_hook=_json_object)


def parse_json_line(line: str, origin: str) -> dict[str, Any]:
    try:
        record = JSON.decode(line)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    except json.JSONDecodeError as error:
        raise InputError(f"{origin}: invalid JSON ({error.msg}: column {error.colno}). {ONE_EACH}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{origin}: the JSON is nested too deeply, or a number in it is too long.") from None
    if not isinstance(record, dict):
        raise InputError(f'{origin}: expected one object per line, like {{"source": "..."}}.')
    return record


def records_of(table: Table, name: str, encoding: str) -> Iterator[tuple[int, Mapping[str, Any]]]:
    if not isinstance(table, str | PathLike):
        require(not isinstance(table, Mapping), f"{name}: give one split, such as dataset['train'].")
        return enumerate(_rows_of(table), start=1)
    if name.startswith(HUB):
        return enumerate(_rows_of(_load_dataset(name)), start=1)
    if suffix_of(name) == ".parquet":
        return enumerate(_parquet_rows(Path(name)), start=1)
    lines = enumerate(stream_lines(Path(name), encoding), start=1)
    return ((number, parse_json_line(line, f"{name}:{number}")) for number, line in lines if line.strip())


def _rows_of(rows: Any) -> Iterator[Mapping[str, Any]]:
    if not hasattr(rows, "with_format"):
        return (row for row in rows)
    return (row for part in rows.with_format("arrow").iter(1000) for row in part.to_pylist())  # not row by row: slow


def _load_dataset(name: str) -> Any:
    datasets = import_extra("datasets", "datasets", name)
    address, _, split = name.removeprefix(HUB).partition("@")
    path, _, subset = address.partition(":")
    require(bool(split), f"{name}: name the split, as in {name}@train.")
    try:
        return datasets.load_dataset(path, subset or None, split=split)
    except Exception as error:  # the library has many kinds, for the hub, the files and their formats
        raise InputError(f"Cannot load {name}: {str(error).strip().partition(chr(10))[0]:.300}") from error


def _parquet_rows(path: Path) -> Iterator[Mapping[str, Any]]:
    from pyarrow import ArrowException, parquet

    try:
        with opened(path) as file:
            table = parquet.ParquetFile(file)
            _check_distinct(table.schema_arrow.names, f"{path}: the column")
            for part in table.iter_batches(1000):
                yield from part.to_pylist()
    except ArrowException as error:
        raise InputError(f"Cannot read {path}: {error}") from None
