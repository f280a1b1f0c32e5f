"""Progress bars that do not flood a log."""

import sys
from typing import IO, Any, NoReturn

from tqdm import tqdm

LOG_INTERVAL = 30  # seconds between two reports of progress


def is_log(stream: IO[str]) -> bool:
    """A file or a pipe keeps every state of a bar, where a terminal or a notebook draws over the last."""
    return not stream.isatty() and "ipykernel" not in sys.modules


class _Lines(tqdm):  # type: ignore[type-arg]
    """Writes each state on a line of its own, and never draws it again after a message."""

    _shown = 0.0

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None and (elapsed := self.format_dict["elapsed"]) >= self._shown + LOG_INTERVAL:
            self._shown = elapsed
            print(self, file=sys.stderr, flush=True)

    def clear(self, nolock: bool = False) -> None:
        pass


def progress_bar(title: str, unit: str, total: int | None = None, **options: Any) -> "tqdm[NoReturn]":
    """On standard error, and gone when the work is done. `options` are tqdm's."""
    kind: type[tqdm[NoReturn]] = _Lines if is_log(sys.stderr) else tqdm
    return kind(desc=title, unit=f" {unit}", total=total, leave=False, **options)
