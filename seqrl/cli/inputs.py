"""The files that a command reads, which its output must not replace."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from stat import S_ISDIR

from huggingface_hub import try_to_load_from_cache
from jsonargparse import Namespace

from seqrl.data.catalogues.finding import paths_of
from seqrl.hf.loading import MODEL_FOLDER

CORPORA = ("input", "source", "references", "hypotheses")  # options that take a folder or a glob too
# Users keep outputs in a model's folder too, so not every file there counts.
MODEL_FILE = re.compile(
    r".*\.(safetensors|bin|ckpt|model|spm|tiktoken|codes|jinja|py)|(vocab|merges)\.txt|hparams\.yaml"
    r"|.*(config|index|vocab|token|modules|normalizer|template).*\.json"
)


def named_in(options: Namespace, keys: Collection[str]) -> list[str]:
    """The config files, and all text at any depth under `keys`: any argument of a reward may name a file."""
    corpora = _texts([options.get(key) for key in keys if key in CORPORA])
    inside = [path for name in corpora for path in paths_of(name)]
    return [*_configs(options), *_texts([options.get(key) for key in keys]), *inside]


def is_input(path: Path, names: Iterable[str]) -> bool:
    """Whether an existing file is, by any link, one of `names`, a file of a model among them, or imported code."""
    status = path.stat()
    code = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    for name in [*filter(None, names), *(filter(None, code) if path.suffix == ".py" else ())]:
        with suppress(OSError, ValueError):  # a missing input is reported when it is read
            if any(os.path.samestat(status, other) for other in _statuses(name)):
                return True
    return False


def fingerprint(words: Iterable[str], names: Iterable[str]) -> str:
    """The same for the same command on the same versions of its files."""
    versions: list[object] = list(words)
    for name in filter(None, names):
        with suppress(OSError, ValueError):
            statuses = (status for status in _statuses(name) if not S_ISDIR(status.st_mode))
            versions += sorted((status.st_ino, status.st_size, status.st_mtime_ns) for status in statuses)
    return sha256(ascii(versions).encode()).hexdigest()[:8]


def _statuses(name: str) -> Iterator[os.stat_result]:
    if name == "-":
        yield os.fstat(sys.stdin.fileno())
        return
    path = Path(name).expanduser()
    if not path.exists() and isinstance(cached := try_to_load_from_cache(name, "config.json"), str):
        path = Path(cached).parent
    yield path.stat()
    for depth in ("*", "*/*", f"{MODEL_FOLDER}/*/*"):
        yield from (file.stat() for file in path.glob(depth) if MODEL_FILE.fullmatch(file.name) and file.is_file())


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for key, part in _parts(value):
        if key != "name":  # that of a reward, in the logs
            yield from _texts(part)


def _configs(value: object) -> Iterator[str]:
    """The parser keeps each as a path object, also one that holds a single group's options."""
    if isinstance(value, os.PathLike):
        yield os.fspath(value)
    for _, part in _parts(value):
        yield from _configs(part)


def _parts(value: object) -> Iterable[tuple[object, object]]:
    if isinstance(value, Namespace):
        return vars(value).items()
    return value.items() if isinstance(value, Mapping) else enumerate(value) if isinstance(value, list) else ()
