"""One live run in a folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakSet

from pytorch_lightning import Callback, LightningModule, Trainer

from seqrl.runs.atomic import locked

_holders: WeakSet[Trainer] = WeakSet()


@contextmanager
def holding_folder(trainer: Trainer) -> Iterator[None]:
    """The first process holds it for all. A trainer that has it already may ask again."""
    with ExitStack() as stack:
        if trainer.is_global_zero and trainer not in _holders:
            stack.enter_context(locked(Path(trainer.default_root_dir)))
            _holders.add(trainer)
            stack.callback(_holders.discard, trainer)
        yield


class HoldsFolder(Callback):
    """A callback that writes into `default_root_dir`, and so keeps other runs out of it during `fit`."""

    _hold: ExitStack | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._hold = ExitStack()
        self._hold.enter_context(holding_folder(trainer))

    def teardown(self, *_: Any, **__: Any) -> None:
        if self._hold is not None:
            self._hold.close()
            self._hold = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.teardown()  # Lightning does not call it then
