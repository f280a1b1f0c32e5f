"""Errors that are about the user's input or goals, as opposed to "seqrl is wrong"."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

__all__ = ["InputError"]


class InputError(ValueError):
    """A bad file, model or setting. The message names it, and the command line shows no traceback."""


class MissedRate(Exception):
    """A command has saved all its work, but a requirement is not met. The message says which."""


class CorpusWarning(UserWarning):
    """It sums up the examples of one call. A command that makes many calls hides it, and sums up all its input."""


def require(condition: bool, message: str) -> None:
    """Refuse a setting unless `condition` holds."""
    if not condition:
        raise InputError(message)


def import_extra(module: str, extra: str, user: str) -> Any:
    """A module that only one of seqrl's extras installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f"{user} needs {module}: run pip install 'seqrl[{extra}]'") from error


@contextmanager
def if_memory_runs_out(advice: str) -> Iterator[None]:
    """Say which option to change. The innermost advice wins."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch raises a plain RuntimeError.
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in ("out of memory", "allocate memory")):
            raise InputError(f"out of memory: {advice}") from error
        raise
