"""A row's fields as an example."""

import re
from typing import Any

from seqrl.data.readers.file_format import CORPUS_ROLES, Fields, plain
from seqrl.errors import InputError, require
from seqrl.records import Example

SURROGATE = re.compile("[\ud800-\udfff]")
LABELS = {"document", "source_lang", "target_lang"}  # columns that are fields of an example too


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
        found = [name for name, _ in fields]
        raise InputError(f"{origin}: no 'source' field; found {found!r:.150}. Name it in columns.source.")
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
