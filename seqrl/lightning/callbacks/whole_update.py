"""Keeps a run as it was after its last whole update, so that it can be saved when an exception cuts the next."""

from collections.abc import Callable
from contextlib import ExitStack
from copy import copy, deepcopy
from functools import partial
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import WeightAveraging
from torch import Tensor

from seqrl.lightning.internals import callbacks_of, checkpoint_in_memory, is_accumulating, is_validation_due, note_loops

LARGEST_COPIED = 2**16  # numbers in a tensor. Larger ones are weights, or are taken to change only with them.
STILL = ("optimizer_states", "export")  # the parts of a checkpoint that no batch changes before its update


class WholeUpdate:
    """Makes a checkpoint in memory after each update. It shares the weights, which stand still until the next one.

    Until `detach`, an exception in `on_train_batch_end` waits in `failure`: the update is made by then, so the other
    callbacks and the logs have to see it.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.failure: Exception | None = None
        self._trainer, self._undo = trainer, ExitStack()
        self._kept: dict[str, Any] | None = None
        for callback in callbacks_of(trainer):
            self._wrap(callback, "on_train_batch_end", self._deferring)
        self._wrap(trainer.lightning_module, "on_train_batch_end", self._keeping)  # Lightning calls it after theirs
        self._wrap(trainer.lightning_module, "configure_gradient_clipping", self._forgetting)  # the weights move next

    def detach(self) -> None:
        self._undo.close()

    def checkpoint(self) -> dict[str, Any] | None:
        """It needs no other process. None if the weights are not those of a whole update."""
        trainer, checkpoint = self._trainer, self._kept
        callbacks = callbacks_of(trainer)
        if checkpoint is None or (trainer.validating and any(isinstance(c, WeightAveraging) for c in callbacks)):
            return None
        note_loops(trainer, checkpoint)  # `Position` sets them right
        for callback in callbacks:
            callback.on_save_checkpoint(trainer, trainer.lightning_module, checkpoint)
        if "position" in checkpoint:
            checkpoint["position"]["before_validation"] = self._before_validation
        return checkpoint

    def _wrap(self, owner: object, name: str, wrapper: Callable[..., None]) -> None:
        attributes = vars(owner)
        if name in attributes:
            self._undo.callback(attributes.update, {name: attributes[name]})
        else:
            self._undo.callback(attributes.pop, name)
        attributes[name] = partial(wrapper, getattr(owner, name))

    def _deferring(self, hook: Callable[..., None], *arguments: Any) -> None:
        try:
            hook(*arguments)
        except Exception as error:
            if is_accumulating(self._trainer):
                raise
            self.failure = self.failure or error

    def _forgetting(self, hook: Callable[..., None], *arguments: Any, **options: Any) -> None:
        hook(*arguments, **options)
        self._kept = None

    def _keeping(self, hook: Callable[..., None], *arguments: Any) -> None:
        self._deferring(hook, *arguments)
        if is_accumulating(self._trainer):
            return
        checkpoint, self._before_validation = checkpoint_in_memory(self._trainer), is_validation_due(self._trainer)
        self._kept = {key: part if key in STILL else _copied(part) for key, part in checkpoint.items()}


def _copied(state: Any) -> Any:
    if isinstance(state, Tensor):
        return state.detach().clone() if state.numel() <= LARGEST_COPIED else state
    if isinstance(state, dict):
        copied = copy(state)  # a `state_dict` has attributes too
        copied.update((key, _copied(value)) for key, value in state.items())
        return copied
    return type(state)(map(_copied, state)) if type(state) in (list, tuple) else deepcopy(state)
