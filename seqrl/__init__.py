"""Train sequence-to-sequence models on the metrics that you measure."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from seqrl.lazy import without_collector

if TYPE_CHECKING:
    from seqrl.api.check import Checked, check
    from seqrl.api.fit import Parts, Run, fit, prepare
    from seqrl.api.translate import Translations, translate

__version__ = "0.3.0"
__all__ = ["Checked", "Parts", "Run", "Translations", "check", "fit", "prepare", "translate"]

_MODULES = {
    "check": ("check", "Checked"),
    "fit": ("fit", "prepare", "Parts", "Run"),
    "translate": ("translate", "Translations"),
}


def __getattr__(name: str) -> Any:
    """Imports a function when it is first asked for, since torch and Lightning take seconds to load."""
    for module, names in _MODULES.items():
        if name in names:
            with without_collector():
                return getattr(import_module(f"seqrl.api.{module}"), name)
    raise AttributeError(f"module 'seqrl' has no attribute {name!r}")
