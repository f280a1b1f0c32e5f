"""The entry point: runs a command, and turns bad input into one line."""

import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from seqrl.cli.commands import COMMANDS
from seqrl.cli.errors import explain
from seqrl.cli.messages import tidy_messages


def main(arguments: list[str] | None = None) -> None:
    """Run a command. `arguments` defaults to those of the process."""
    words = sys.argv[1:] if arguments is None else arguments
    command = _find_command(words, arguments)  # first, because importing Lightning sets its log levels
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # a user's own rewards and criteria, as `python train.py` finds them
    try:
        with tidy_messages():
            command()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        explanation = explain(error, words)
        if explanation is None:
            raise
        sys.exit(f"error: {explanation}")


def _find_command(words: list[str], arguments: list[str] | None) -> Callable[[], object]:
    """Imports only the command that runs, so that translating does not wait for Lightning."""
    if words and words[0] in COMMANDS:
        return partial(resolve_name(COMMANDS[words[0]][0]), words[1:])
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # or DDP advises against a setting that seqrl needs
    from seqrl.cli.tasks import find_task

    return lambda: find_task(words)(arguments)
