"""The one place where a file's bytes become text."""

import gzip
import io
import zlib
from codecs import BOM_UTF8
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from seqrl.data.readers.file_format import check_supported
from seqrl.errors import InputError, require

LONGEST_LINE = 10_000_000  # characters; a long novel has 3 million
SET_ENCODING = "Save the file as UTF-8, or set encoding, such as cp1252 or utf-16."
SAME_ENCODING = "Save all files as UTF-8, and leave encoding out."


def read_lines(path: Path, encoding: str = "utf-8") -> list[str]:
    """A file's lines without their ends. Blank lines are kept, and a file with no text is refused."""
    lines = list(stream_lines(path, encoding))
    require(any(line.strip() for line in lines), f"{path} is empty.")
    return lines


def stream_lines(path: Path, encoding: str = "utf-8") -> Generator[str, None, None]:
    """A file's lines, one at a time."""
    check_supported(path)
    with opened(path) as file:
        yield from decode_lines(file, str(path), encoding)


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """A file's bytes, unpacked if its name ends in .gz."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield cast(IO[bytes], file)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """A whole file, with its line ends and any byte-order mark of UTF-8, so that it can be written back as it was."""
    with opened(path) as file:
        return "".join(decode(file, str(path), encoding))


def decode(file: IO[bytes], name: str, encoding: str = "utf-8") -> Iterator[str]:
    """The text in pieces that end in LF, or that are just longer than the longest line."""
    text, number = io.TextIOWrapper(file, encoding, newline="\n"), 1
    misread_mark = BOM_UTF8.decode(encoding, "replace").strip("\ufeff")
    try:
        while piece := text.readline(LONGEST_LINE + 3):
            if "\0" in piece:
                raise InputError(f"{name}:{number}: a NUL byte, as in UTF-16 or binary files. {SET_ENCODING}")
            if number == 1 and misread_mark and piece.startswith(misread_mark):
                raise InputError(
                    f"{name} starts with UTF-8's byte-order mark, but is read as {encoding}. {SAME_ENCODING}"
                )
            yield piece
            number += piece.endswith("\n")
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start)
        fault = f"byte {error.object[error.start]:#x} is not valid {encoding.upper()}"
        raise InputError(f"{name}:{number}: {fault}. {SET_ENCODING}") from None
    except UnicodeError as error:  # UTF-16 without its mark
        raise InputError(f"{name}:{number}: the text is not {encoding} ({error}). {SET_ENCODING}") from None
    finally:
        if not file.closed:
            text.detach()  # or it would close standard input


def decode_lines(file: IO[bytes], name: str, encoding: str = "utf-8") -> Iterator[str]:
    """Lines break at LF alone. splitlines() also breaks at U+2028, U+0085, form feed and CR, and so shifts a corpus."""
    for number, piece in enumerate(decode(file, name, encoding), start=1):
        line = piece.removeprefix("\ufeff" * (number == 1)).rstrip("\r\n")
        has_no_lf = number == 1 and not piece.endswith("\n") and "\r" in line  # as Excel's "CSV (Macintosh)"
        if len(line) > LONGEST_LINE:
            require(not has_no_lf, f"{name}: lines end in CR alone. Save the file with LF or CRLF.")
            raise InputError(f"{name}:{number}: the line is longer than the limit of {LONGEST_LINE:,} characters.")
        yield from line.split("\r") if has_no_lf else [line]
