"""Progress bars that do not flood a log."""

import sys
from typing import IO, Any, NoReturn

from tqdm import tqdm

LOG_INTERVAL = 30  # seconds between two reports of progress


def is_log(stream: IO[str]) -> bool:
    """A file or a pipe keeps every state of a bar, where a terminal or a notebook draws over the last."""
    return not stream.isatty() and "ipykernel" not in sys.modules


def progress_bar(title: str, unit: str, total: int | None = None, **options: Any) -> "tqdm[NoReturn]":
    """On standard error, and gone when the work is done. `options` are tqdm's."""
    if is_log(sys.stderr):
        options |= dict.fromkeys(["delay", "mininterval", "maxinterval"], LOG_INTERVAL)
    return tqdm(desc=title, unit=f" {unit}", total=total, leave=False, **options)
