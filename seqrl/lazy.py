"""Names that a package exports, but imports only when one is asked for, since torch takes seconds to load."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

_DEFERRED: list[str] = []  # modules


def deferred(package: str, modules: Sequence[str]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`, for the names in its `__all__` that these modules of it define.

    They are imported together, because a parser finds a class by its short name only among those that exist.
    """
    namespace, paths = vars(sys.modules[package]), [f"{package}.{module}" for module in modules]
    _DEFERRED.extend(paths)

    def get(name: str) -> Any:
        if name not in namespace["__all__"]:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        for module in map(import_module, paths):
            exported = (getattr(module, key, None) for key in namespace["__all__"])
            namespace.update({own.__name__: own for own in exported if own and own.__module__ == module.__name__})
        return namespace[name]

    return get, lambda: sorted({*namespace, *namespace["__all__"]})


def import_deferred() -> None:
    for path in _DEFERRED:
        import_module(path)
