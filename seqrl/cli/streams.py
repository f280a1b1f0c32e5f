"""Standard output and error that outlive their reader, and show users' text without control characters."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import IO, Any

from seqrl.api.messages import discard_output, printable
from seqrl.errors import InputError

READER_IS_GONE = (errno.EPIPE, errno.EIO, errno.ECONNRESET)  # a closed pipe, terminal or socket


class SafeStream:
    """A text stream whose writes never raise. What seqrl itself prints to it is made `printable`."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        # Progress bars and users' own code draw with control characters.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("seqrl."):
            encoding = getattr(self._stream, "encoding", None) or "utf-8"
            text = printable(text).encode(encoding, "backslashreplace").decode(encoding)
        with self._surviving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._surviving():
            self._stream.flush()

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = error
            discard_output(self._stream)


@contextmanager
def safe_streams() -> Iterator[None]:
    """The work goes on when a stream fails. If output that someone wanted was lost, that is an error at the end."""
    with ExitStack() as undo:
        # Python has None for a stream that was closed before it started.
        out, err = (SafeStream(s or undo.enter_context(Path(os.devnull).open("w"))) for s in (sys.stdout, sys.stderr))
        undo.callback(out.flush)
        undo.callback(err.flush)
        with redirect_stdout(out), redirect_stderr(err):
            yield
    if out.failure is not None and out.failure.errno not in READER_IS_GONE:
        raise InputError(f"cannot write to stdout: {out.failure.strerror}")
