"""Writing so that neither a kill, a full disk nor a second writer spoils what is there."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from stat import S_IMODE, S_IWUSR
from tempfile import mkdtemp

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from seqrl.errors import InputError

LOCK_FILE = ".seqrl-lock"
LONGEST_STEM = 220  # bytes, which leaves room for an ending within a file name's 255
CANNOT_RENAME = (errno.EXDEV, errno.EBUSY, errno.EACCES, errno.EPERM)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a place to write a file or a folder to, which then takes the name `path`."""
    new = None
    try:
        new = place_beside(path, f".{short_name(path)}.seqrl.partial")
        old = new.with_suffix(".previous")
        if old.is_dir() and not os.path.lexists(path):  # a kill came between the two renames below
            old.rename(path)
        remove(new)
        if path.is_file():
            create_like(new, path)
        yield new
        for file in [new, *new.rglob("*")]:
            if file.is_file() and os.access(file, os.W_OK):
                with file.open("r+b") as written:
                    os.fsync(written.fileno())
        if path.is_dir() and new.is_dir():  # a folder cannot replace another in one step
            remove(old)
            path.rename(old)
        _rename(new, path)
        remove(old)
    except (OSError, RuntimeError, SafetensorError) as error:
        # torch reports a failed write as an error of its own, which follows the system's.
        cause = error.__context__ if isinstance(error, RuntimeError) else error
        if not isinstance(cause, OSError | SafetensorError):
            raise
        raise InputError(f"cannot write {path}: {getattr(cause, 'strerror', None) or cause}") from error
    finally:
        if new is not None:
            remove(new)


def place_beside(path: Path, name: str) -> Path:
    """For unfinished work on `path`. A user may be allowed to write to a file, but not to its folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    is_closed = path.is_file() and not os.access(path.parent, os.W_OK)
    return (Path(mkdtemp()) if is_closed else path.parent) / name


def short_name(path: Path) -> str:
    return os.fsencode(path.name)[:LONGEST_STEM].decode(errors="ignore")


def create_like(new: Path, old: Path) -> None:
    """An empty file, which is no more open to others than the old one is."""
    new.touch(exist_ok=False)
    with suppress(OSError):  # there may be no old file, and not every file system or user can set these
        status = old.stat()
        new.chmod(S_IMODE(status.st_mode) | S_IWUSR)
        if hasattr(os, "chown"):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)


def _rename(new: Path, path: Path) -> None:
    try:
        new.replace(path)
    except OSError as error:
        if error.errno not in CANNOT_RENAME or new.is_dir():
            raise
        shutil.copyfile(new, path)  # a file that is mounted, or in another's folder, can only be written to


def write_text(path: Path, text: str) -> None:
    with replacing(path) as new:
        new.write_text(text, encoding="utf-8", newline="")


def append_text(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8", newline="") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """Keeps a second writer out of a folder. The system frees the lock of a process that is killed.

    It leaves nothing behind, not even the folder if nothing else was written into it.
    """
    made = list(takewhile(lambda path: not path.exists(), [folder, *folder.parents]))
    lock = FileLock(folder / LOCK_FILE, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=wait)
    except Timeout:
        raise InputError(
            f"another run is training in {folder}. Wait for it to end, or choose another trainer.default_root_dir"
        ) from None
    except OSError as error:
        raise InputError(f"cannot lock {folder}: {error.strerror}") from error
    try:
        yield
    finally:
        with suppress(OSError):  # before the release: filelock tries again if the file that it has locked is gone
            (folder / LOCK_FILE).unlink()
        lock.release()
        with suppress(OSError):
            for path in made:
                path.rmdir()
