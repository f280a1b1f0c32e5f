"""Errors that are about the user's input or goals, as opposed to "seqrl is wrong"."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

__all__ = ["InputError"]

# jsonargparse reports every type that it tried, at every level. These lines of its report say nothing about the cause.
NOISE = re.compile(
    r"Does not validate against|Subtypes:|Errors:|Given value|Expected a path but|Expected a <class 'NoneType'>"
)
WRAPPERS = re.compile(
    r"""^\s*(- )*|Parser key "[^"]*":|Problem with given class_path '[^']*':"""
    r"|Type .* expects a function or a callable class:|\. Got value: .*"
)
PLAIN_WORDS = {
    r"Option '(.*)' is not accepted|unrecognized arguments: --([^\s=]*).*": r"there is no option '\1\2'",
    r"Group '(.*)' does not accept option '(.*)'": r"there is no option '\1.\2'",
    r"unrecognized arguments: ([^-].*)": r"""unexpected '\1'. A list is one argument, as in "[a.en, a.de]".""",
    r"Unable to load config '(.*)'": r"'\1' is no group of options, nor a YAML file of them. --help lists its keys.",
    r"Expected a dot import path string: (.*)": r"there is no class '\1'",
    r"Expected a <class '(.*)'>": r"expected \1",
    r"Expected a typing.Literal\[(.*)\]": r"expected one of \1",
}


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


def condense(report: str) -> str:
    """The option parser's long report, in one plain line."""
    option = ".".join(dict.fromkeys(re.findall(r'Parser key "([^"]*)"', report)))
    lines = (WRAPPERS.sub("", line).strip() for line in report.splitlines() if not NOISE.search(line))
    reasons = [line for line in lines if line] or [" ".join(report.split())]
    choices = [reason for reason in reasons if "Literal" in reason]
    reason = max(choices, key=len) if choices else reasons[0]
    for pattern, words in PLAIN_WORDS.items():
        reason = re.sub(f"^(?:{pattern})$", words, reason)
    return f"{option}: {reason}" if option else reason
