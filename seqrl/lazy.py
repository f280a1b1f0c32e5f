"""Keeps imports quick, since torch takes seconds to load: exports on first use, and no garbage collection."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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


@contextmanager
def without_collector() -> Iterator[None]:
    """While large libraries are imported, the garbage collector would go through their million objects many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
