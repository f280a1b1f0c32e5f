"""What a user is told: messages and warnings as plain lines, and bad input in one line."""

import logging
import os
import re
import signal
import sys
import warnings
from argparse import ArgumentError
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

from tqdm import tqdm

from seqrl.errors import InputError, condense

# Whichever of Lightning's two packages was imported last owns the logger that both write to.
LOG_LEVELS = {
    "seqrl": logging.INFO,
    **dict.fromkeys(
        ["pytorch_lightning", "lightning_fabric", "lightning.pytorch", "lightning.fabric"], logging.WARNING
    ),
}
# Advice that does not apply to seqrl's runs.
IRRELEVANT_WARNINGS = (
    "Experiment logs directory .* exists and is not empty",  # the run folder is checked before
    "Checkpoint directory .* exists and is not empty",
    "The checkpoint was not created with WeightAveraging",  # the best one holds the average alone
    "The dirpath has changed",
    "Total length of `list` across ranks is zero",  # a run without validation
    "Recommended: pip install sacremoses",  # Marian's tokenizer loads it, but tokenises without it
    r".*isinstance\(treespec, LeafSpec\)",
)
# Control characters but for tabs and line feeds, other line breaks, overrides of the text's direction, and surrogates.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text, with what a terminal would obey spelled out as Python does."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def discard_output(stream: IO[Any]) -> None:
    """Send a failed stream nowhere, or every later write, and Python's last flush, would fail too."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def show(text: str) -> None:
    print(printable(text))


class AboveTheBar(logging.Handler):
    """Writes a message on a line of its own, without breaking a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(printable(prefix + record.getMessage()), file=sys.stderr)


@contextmanager
def tidy_messages() -> Iterator[None]:
    """Show seqrl's messages and everyone's warnings as plain lines, and hide Lightning's chatter."""
    log = logging.getLogger("seqrl")
    with warnings.catch_warnings(), ExitStack() as undo:
        # Python forgets what it has shown whenever a library changes the filters.
        show_once = cache(partial(log.warning, "%s"))
        warnings.showwarning = lambda message, *_, **__: show_once(str(message))
        for pattern in IRRELEVANT_WARNINGS:
            warnings.filterwarnings("ignore", pattern)
        for name, level in LOG_LEVELS.items():
            logger = logging.getLogger(name)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        log.addHandler(handler := AboveTheBar())
        undo.callback(log.removeHandler, handler)
        undo.callback(setattr, log, "propagate", log.propagate)
        log.propagate = False
        yield


@contextmanager
def in_python(words: Sequence[str] = ()) -> Iterator[None]:
    """For a function that users call: bad input raises `InputError`, and Ctrl-C does not end the interpreter."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        with tidy_messages():
            yield
    except SystemExit as stop:
        if stop.code != 128 + signal.SIGINT and not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, on_interrupt)  # Lightning ignores it from then on
        raise KeyboardInterrupt from None
    except Exception as error:
        if isinstance(error, InputError) or (explanation := explain(error, words)) is None:
            raise
        raise InputError(explanation) from None


def explain(error: BaseException, words: Sequence[str]) -> str | None:
    """What is wrong with the user's input, or None if the error is a bug and deserves its traceback."""
    cause: BaseException | None = error
    while cause is not None:  # the parser wraps what a constructor raises
        # Lightning's error goes by its name, because `translate` does not import Lightning.
        if isinstance(cause, InputError) or type(cause).__name__ == "MisconfigurationException":
            return " ".join(str(cause).splitlines())
        cause = cause.__cause__
    if not isinstance(error, ArgumentError):
        return None
    report = str(error)
    if report.startswith("Problems parsing config"):
        problem = re.sub(r'\s+in "[^"]*",', " at", report.partition(": ")[2]).replace("\n", ", ")
        return f"{_config_files(words)} is not valid YAML: {problem}"
    if report.startswith("Unexpected config"):
        group = "search" if "translate" in words[:1] else "data"
        return f"{_config_files(words)} must hold groups of options, such as model: and {group}:"
    return condense(report)


def flags(words: Sequence[str]) -> list[tuple[str, str]]:
    """Each word with the one after it, where `--flag=value` is two words."""
    return list(pairwise(word for argument in words for word in argument.split("=", 1)))


def _config_files(words: Sequence[str]) -> str:
    return " or ".join(value for flag, value in flags(words) if flag in ("-c", "--config"))
