"""What rewards and guards share: a name, the arguments that they were made with, and a user's function."""

import inspect
import pkgutil
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from seqrl.errors import InputError, require
from seqrl.records import Example


class Named:
    """A class whose name in the logs is its own in snake case, unless it sets another."""

    name: str
    made_in: Path  # the working folder, to which the paths among its arguments are relative
    _given: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        named = super().__new__(cls)
        # So that a model can remember any guard or reward: a user's own too, which may be a frozen dataclass.
        object.__setattr__(named, "_given", (args, kwargs))
        object.__setattr__(named, "made_in", Path.cwd())
        return named

    def given_arguments(self) -> dict[str, Any]:
        """Those that it was made with, by name."""
        args, kwargs = self._given
        return dict(zip(list(inspect.signature(type(self).__init__).parameters)[1:], args, strict=False)) | kwargs

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()


def resolve_function(function: str | Callable[..., Any]) -> tuple[Callable[..., Any], str | None]:
    """A function, given itself or its import path, and its name if it has one."""
    try:
        resolved = pkgutil.resolve_name(function) if isinstance(function, str) else function
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the reward function {function!r}: {error}") from error
    require(callable(resolved), f"the reward function {function!r} is not callable")
    return resolved, getattr(resolved, "__name__", None)


def describe_output(example: Example, hypothesis: str) -> str:
    """Which output of which sentence, for messages."""
    start = hypothesis if len(hypothesis) <= 80 else hypothesis[:77] + "..."
    return f"the output {start!r} of {example.describe()}"
