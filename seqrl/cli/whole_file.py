"""A file that appears whole or not at all, and the finished lines of one whose work has stopped."""

import errno
import glob
import logging
import os
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import BinaryIO

from seqrl.errors import InputError

log = logging.getLogger(__name__)

LONGEST_STEM = 220  # bytes, which leaves room for the ending within a file name's 255
CANNOT_RENAME = (errno.EXDEV, errno.EBUSY, errno.EACCES, errno.EPERM)


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """Gives a file to write to, which takes the place of `path`, or of the file that it links to, at the end."""
    with exit_on_signals(), _created_beside(path, "") as file:
        try:
            yield file
            with writing(path):
                file.flush()
                os.fsync(file.fileno())
                file.close()
                _put_in_place(Path(file.name), Path(os.path.realpath(path)))
        finally:
            Path(file.name).unlink(missing_ok=True)


class PartialLines:
    """The lines that a job has finished for `path`. They wait in NAME.JOB.partial, for the same job to go on."""

    def __init__(self, path: Path, job: str) -> None:
        self._path, self._tag = path, f".{job}"
        target = Path(os.path.realpath(path))
        self._earlier = list(target.parent.glob(f"{glob.escape(_stem(target))}{self._tag}*.partial"))
        kept = max((partial.read_bytes() for partial in self._earlier), key=len, default=b"")
        self.lines = kept[: kept.rfind(b"\n") + 1].decode().split("\n")[:-1]

    @contextmanager
    def gathering(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Gives all the blocks at once, which begin with `lines`. They stay on disk until the caller has succeeded."""
        with exit_on_signals(), _created_beside(self._path, self._tag) as file:
            partial = Path(file.name)
            try:
                for block in blocks:
                    with writing(self._path):
                        file.write(block)
                        file.flush()
                    while self._earlier:
                        self._earlier.pop().unlink(missing_ok=True)
                yield partial.read_bytes()
            except BaseException as error:
                with suppress(OSError):
                    file.close()
                if not (lines := _keep_whole_lines(partial)):
                    raise
                where = (
                    f"The first {lines:,} line(s) are in {_shortest(partial)}, and {self._path} is left as it was. "
                    "The same command goes on from there, if its files have not changed."
                )
                if isinstance(error, InputError):
                    raise InputError(f"{str(error).rstrip('.')}. {where}") from error
                log.warning("Stopped before the end. %s", where)
                raise
        partial.unlink(missing_ok=True)


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"output: cannot write to {path}: {error.strerror}") from error


def _stem(target: Path) -> str:
    return os.fsencode(target.name)[:LONGEST_STEM].decode(errors="ignore")


def _created_beside(path: Path, tag: str) -> BinaryIO:
    """Under a name that nothing has, and no more open to others than the old file is."""
    target = Path(os.path.realpath(path))
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        folder = target.parent if os.access(target.parent, os.W_OK) else Path(mkdtemp())
        names = (folder / f"{_stem(target)}{tag}{f'.{n}' if n > 1 else ''}.partial" for n in count(1))
        partial = next(name for name in names if not os.path.lexists(name))
        file = partial.open("xb")
    with suppress(OSError):  # there may be no old file, and not every file system or user can set these
        old = target.stat()
        shutil.copymode(target, partial)
        if hasattr(os, "chown"):
            os.chown(partial, -1, old.st_gid)
            os.chown(partial, old.st_uid, -1)
    return file


def _put_in_place(partial: Path, target: Path) -> None:
    try:
        partial.replace(target)
    except OSError as error:
        if error.errno not in CANNOT_RENAME:
            raise
        shutil.copyfile(partial, target)  # a file that is mounted, or in another's folder, can only be written to


def _keep_whole_lines(partial: Path) -> int:
    """Cuts off a line that was half written, and counts the others. Without any, the file is removed."""
    lines = 0
    with suppress(OSError):
        data = partial.read_bytes()
        if lines := data.count(b"\n"):
            os.truncate(partial, data.rfind(b"\n") + 1)
        else:
            partial.unlink()
    return lines


def _shortest(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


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
