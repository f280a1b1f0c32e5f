"""Where and how the commands write."""

import gzip
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from seqrl.cli.inputs import is_input
from seqrl.cli.streams import discard_output
from seqrl.cli.whole_file import PartialLines, whole_file, writing
from seqrl.data.readers.lines import opened
from seqrl.errors import require
from seqrl.records import Example
from seqrl.runs.results import json_line
from seqrl.search import Translation

DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")  # of a file that the shell has opened


def flaws_of(translation: Translation) -> list[str]:
    """Why it is not whole."""
    flaws = [] if translation.finished else ["the translation was cut at the length limit"]
    return flaws + ["the translation has a gap"] * translation.gap


def as_text(line: Example, translations: Sequence[Translation]) -> str:
    return " ".join(translations[0].text.splitlines())


def as_json(line: Example, translations: Sequence[Translation]) -> str:
    nbest = [{name: value for name, value in vars(one).items() if value is not None} for one in translations]
    record = {"id": line.id, "source": line.source, "translation": as_text(line, translations), "nbest": nbest}
    flaws = flaws_of(translations[0])
    return json_line(record | ({"incomplete": flaws} if flaws else {})).rstrip("\n")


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


def write(blocks: Iterable[list[str]], path: Path | None, partial: PartialLines | None = None) -> None:
    """Write blocks of lines as UTF-8. A file appears whole or not at all, and a stream gets each block at once."""
    encoded = ("".join(f"{line}\n" for line in lines).encode() for lines in blocks)
    if partial is None:
        write_bytes(encoded, path)
        return
    with partial.gathering(encoded) as data:
        write_bytes([data], path)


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


def _open(path: Path | None) -> AbstractContextManager[BinaryIO]:
    if path is None:
        return nullcontext(sys.stdout.buffer)
    with writing(path):
        return path.open("ab") if is_stream(path) else whole_file(path)


def is_stream(path: Path) -> bool:
    return bool(DESCRIPTOR.fullmatch(str(path))) or (path.exists() and not path.is_file())
