"""Tells bad input from a bug, and says it in one line."""

import re
from argparse import ArgumentError
from collections.abc import Sequence
from itertools import pairwise

from seqrl.errors import InputError, condense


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
