"""Python's values as options: functions and objects where a config names a class, and rows where it names a file."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from hashlib import sha256
from pathlib import PurePath
from typing import Any

from seqrl import rewards
from seqrl.data import Corpus
from seqrl.errors import require
from seqrl.options import Parser
from seqrl.records import Example
from seqrl.requirements.requirement import Requirement, Requirements
from seqrl.rewards.named import Named, resolve_function
from seqrl.runs.results import json_line

IN_MEMORY = "<rows>"  # in place of a file's name
CORPORA = ("train", "val", "test", "predict", "parallel", "labels")
FILE_NAME = re.compile(r"\S+\.\w+")

Rows = Iterable[Any]
"""Texts, pairs, dictionaries, a `datasets.Dataset` or a `pandas.DataFrame`."""


class Passes(rewards.Guard):
    """A user's own function as a guard.

    Args:
        function: It takes the example and an output, and says whether that passes. Or its import path.
    """

    def __init__(self, function: str | Callable[[Example, str], bool]) -> None:
        self.function = resolve_function(function)[0]
        self.name = _name_of(self.function)

    def fires(self, example: Example, hypothesis: str) -> bool:
        return not self.function(example, hypothesis)


def as_options(value: Any, tables: dict[str, str] | None = None, option: str = "") -> Any:
    """What a parser takes. A corpus in memory becomes a file's name, under which `tables` gets its content."""
    option = option.rpartition(".")[2]
    if option in ("rewards", "metrics") and value is not None:
        return [as_options(reward, tables, "reward") for reward in as_list(value)]
    if value is None or isinstance(value, str | PurePath):
        return value and str(value)
    if option in CORPORA and tables is not None and _are_rows(value):
        columns = ("text", "label") if option == "labels" else ("source", "target")
        text = "".join(map(json_line, rows_of(value, option, columns))).encode(errors="backslashreplace")
        name = f"data/{option}-{sha256(text).hexdigest()[:12]}.jsonl"
        tables[name] = text.decode()
        return name
    if option == "requirements":  # a guard alone must always hold
        rules = (rule if _has_rate(rule) else {"rate": 1, "guard": rule} for rule in as_list(value))
        return [as_options(rule, tables) for rule in rules]
    if option in ("reward", "keep", "mbr", "rerank", "guard") and callable(value) and not isinstance(value, Named):
        if isinstance(value, type):
            return value()
        return Passes(value) if option == "guard" else rewards.Function(value, name=_name_of(value))
    if isinstance(value, Mapping):
        return {key: as_options(part, tables, str(key)) for key, part in value.items()}
    return [as_options(part, tables) for part in value] if isinstance(value, list | tuple) else value


def as_requirements(rules: Any) -> Requirements:
    parser = Parser()
    parser.add_argument("--requirements", type=list[Requirement])
    options = parser.parse_object(as_options({"requirements": rules}))
    return Requirements(parser.instantiate(options).requirements)


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def is_path(value: object) -> bool:
    return isinstance(value, str | PurePath)


def rows_of(table: Any, option: str, columns: tuple[str, str] = ("source", "target")) -> list[Mapping[str, Any]]:
    """A text or a pair fills the `columns`."""
    require(not isinstance(table, Mapping), f"{option}: give a list of rows or one split, such as dataset['train']")
    require(isinstance(table, Iterable), f"{option}: give a file's name or a list, not {table!r:.50}")
    if hasattr(table, "iterrows"):  # a DataFrame, in which an empty cell is NaN
        table = table.astype(object).where(table.notna(), None).to_dict("records")
    rows = []
    for number, row in enumerate(table, start=1):
        if isinstance(row, Example):
            row = {**row.extra, "source": row.source, "target": row.references}
        elif isinstance(row, str):
            row = {columns[0]: row}
        elif isinstance(row, tuple | list) and len(row) == len(columns):
            row = dict(zip(columns, row, strict=True))
        require(isinstance(row, Mapping), f"{option}: row {number} is no text, pair or dictionary, but {row!r:.50}")
        rows.append(row)
    return rows


def described(value: Any) -> Any:
    """As a config would give it. What no config can give becomes a text, which the parser refuses."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: described(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(described, value))
    if hasattr(value, "__qualname__"):  # a function
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, Named):
        return {"class_path": described(type(value)), "init_args": described(value.given_arguments())}
    if is_dataclass(value):
        arguments = {field.name: described(getattr(value, field.name)) for field in fields(value) if field.init}
        return {"class_path": described(type(value)), "init_args": arguments}
    return f"<{type(value).__name__} from Python>"


def _are_rows(value: Any) -> bool:
    """Or else it names files, as in a config."""
    if isinstance(value, Mapping) and not any(hasattr(part, "features") for part in value.values()):
        return False
    if not isinstance(value, list | tuple):
        return isinstance(value, Iterable)
    if any(isinstance(row, Corpus | PurePath) or (isinstance(row, Mapping) and "files" in row) for row in value):
        return False
    return not all(isinstance(row, str) and (FILE_NAME.fullmatch(row) or os.path.exists(row)) for row in value)  # noqa: PTH110


def _has_rate(rule: Any) -> bool:
    return isinstance(rule, Requirement) or (isinstance(rule, Mapping) and "class_path" not in rule)


def _name_of(function: object) -> str:
    return getattr(function, "__name__", "function").strip("<>")
