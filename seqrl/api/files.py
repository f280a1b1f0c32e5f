"""Where and how results are written. A file appears whole or not at all, and replaces no input."""

import gzip
import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from itertools import chain
from pathlib import Path
from stat import S_ISDIR
from typing import TYPE_CHECKING, BinaryIO

import huggingface_hub
from jsonargparse import Namespace

from seqrl.api.messages import discard_output
from seqrl.data.catalogues.opening import KINDS, is_many, paths_of
from seqrl.data.readers.file_format import suffix_of
from seqrl.data.readers.lines import opened
from seqrl.errors import InputError, require
from seqrl.hf.folders import MODEL_FOLDER
from seqrl.options import leaves, texts_in
from seqrl.runs.atomic import replacing

if TYPE_CHECKING:
    from seqrl.search import Translation

log = logging.getLogger(__name__)

DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")  # of a file that the shell has opened
CORPORA = ("input", "source", "references", "hypotheses")  # options that take a folder or a glob too
# Users keep outputs in a model's folder too, so not every file there counts.
MODEL_FILE = re.compile(
    r".*\.(safetensors|bin|ckpt|model|spm|tiktoken|codes|jinja|py)|(vocab|merges)\.txt|hparams\.yaml"
    r"|.*(config|index|vocab|token|modules|normalizer|template).*\.json"
)


def flaws_of(translation: "Translation") -> list[str]:
    """Why it is not whole."""
    flaws = [] if translation.finished else ["the translation was cut at the length limit"]
    return flaws + ["the translation has a gap"] * translation.gap


def check_output(path: Path, inputs: Iterable[str], option: str = "output", start: str = "") -> None:
    """Refuse a file that cannot be written, is an input, or has another `start` than the command's own results."""
    writable = False
    with suppress(OSError):  # a closed folder, or a name that is too long
        if path.exists():
            writable = not path.is_dir() and os.access(path, os.W_OK)
        else:
            nearest = next(folder for folder in path.absolute().parents if folder.exists())
            writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    require(writable, f"{option}: cannot write to {path}")
    is_also_read = path.is_file() and is_input(path, inputs)
    require(not is_also_read, f"{option}: {path} is also an input, and would be overwritten")
    if start and has_content(path):
        with opened(path) as file:
            is_own = file.read(len(start)) == start.encode()
        require(is_own, f"{option}: {path} exists, and may hold somebody's work. Name another file")


def has_content(path: Path) -> bool:
    return not is_stream(path) and path.is_file() and path.stat().st_size > 0


def write(blocks: Iterable[list[str]], path: Path | None) -> None:
    """Write blocks of lines as UTF-8. A file appears whole or not at all, and a stream gets each block at once."""
    write_bytes(map(encoded, blocks), path)


def encoded(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def write_bytes(blocks: Iterable[bytes], path: Path | None) -> None:
    is_packed = path is not None and path.suffix.lower() == ".gz"
    blocks = (gzip.compress(block, mtime=0) if is_packed else block for block in blocks)
    first = next(blocks, b"")  # a false start opens nothing
    with _open(path) as file:
        for block in chain([first], blocks):
            with writing(path or "stdout"):
                try:
                    file.write(block)
                    file.flush()
                except OSError as error:
                    discard_output(file)
                    if isinstance(error, BrokenPipeError):  # the reader has had enough, as `head` does
                        return
                    raise


@contextmanager
def _open(path: Path | None) -> Iterator[BinaryIO]:
    with ExitStack() as stack:
        with writing(path or "stdout"):
            if path is None:
                file = sys.stdout.buffer
            elif is_stream(path):
                file = stack.enter_context(path.open("ab"))
            else:
                stack.enter_context(exit_on_signals())
                new = stack.enter_context(replacing(behind_links(path)))
                file = stack.enter_context(new.open("wb"))
        yield file


def behind_links(path: Path) -> Path:
    target = Path(os.path.realpath(path))
    return target.relative_to(Path.cwd()) if target.is_relative_to(Path.cwd()) else target


def is_stream(path: Path) -> bool:
    return bool(DESCRIPTOR.fullmatch(str(path))) or (path.exists() and not path.is_file())


def named_in(options: Namespace, keys: Collection[str]) -> list[str]:
    """The config files, and all text at any depth under `keys`: any argument of a reward may name a file."""
    # The parser keeps each config as a path object, also one that holds a single group's options.
    configs = [os.fspath(holder[key]) for _, holder, key in leaves(options) if isinstance(holder[key], os.PathLike)]
    texts = texts_in({key: options.get(key) for key in keys})
    names = [text for option, text in texts if not option.endswith(".name")]  # that of a reward, in the logs
    return [*configs, *names, *(path for option, text in texts if option in CORPORA for path in paths_of(text))]


def has_units(name: object) -> bool:
    return isinstance(name, str) and (suffix_of(name) in KINDS or is_many(name))


def is_input(path: Path, names: Iterable[str]) -> bool:
    """Whether an existing file is, by any link, one of `names`, a file of a model among them, or imported code."""
    status = path.stat()
    code = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    for name in [*filter(None, names), *(filter(None, code) if path.suffix == ".py" else ())]:
        with suppress(OSError, ValueError):  # a missing input is reported when it is read
            if any(os.path.samestat(status, other) for other in _statuses(name)):
                return True
    return False


def fingerprint(request: object, names: Iterable[str]) -> str:
    """The same for the same request on the same versions of its files."""
    versions: list[object] = [request]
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
    if not path.exists() and isinstance(cached := huggingface_hub.try_to_load_from_cache(name, "config.json"), str):
        path = Path(cached).parent
    yield path.stat()
    for depth in ("*", "*/*", f"{MODEL_FOLDER}/*/*"):
        yield from (file.stat() for file in path.glob(depth) if MODEL_FILE.fullmatch(file.name) and file.is_file())


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"output: cannot write to {path}: {error.strerror}") from error


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """By default these end the process without a word. One that is ignored, as under nohup, stays so."""

    def leave(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    with ExitStack() as undo:
        for number in (getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGUSR1") if hasattr(signal, name)):
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) == signal.SIG_DFL:
                undo.callback(signal.signal, number, signal.signal(number, leave))
        yield
