"""All that seqrl uses of Lightning's private or undocumented parts. tests/test_internals.py holds each to its word."""

from collections.abc import Callable
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.strategies import DDPStrategy
from torch.amp import GradScaler


def callbacks_of(trainer: Trainer) -> list[Callback]:
    callbacks: list[Callback] = vars(trainer)["callbacks"]
    return callbacks


def gradient_scaler(trainer: Trainer) -> GradScaler | None:
    """That of fp16. Lightning has unscaled the gradients before it clips them, unless the optimizer is fused."""
    return getattr(trainer.precision_plugin, "scaler", None)


def is_accumulating(trainer: Trainer) -> bool:
    """Whether the update waits for a batch after the latest."""
    return trainer.fit_loop._should_accumulate()


def batches_done(trainer: Trainer) -> tuple[int, int]:
    """In this epoch and in all, with the batch that is being trained on."""
    return trainer.fit_loop.batch_idx + 1, trainer.fit_loop.total_batch_idx + 1


def load_training_data(trainer: Trainer) -> None:
    """Before the loop would, so that `train_dataloader` and `num_training_batches` are known."""
    trainer.fit_loop.setup_data()


def is_validation_due(trainer: Trainer) -> bool:
    """After the latest batch."""
    loop = trainer.fit_loop
    assert loop._data_fetcher is not None
    return loop.epoch_loop._should_check_val_fx(loop._data_fetcher)


def also_validate(trainer: Trainer, when: Callable[[], bool]) -> None:
    """After each batch at which `when` holds. A later call takes this one's place."""
    loop: Any = trainer.fit_loop.epoch_loop
    is_due = type(loop)._should_check_val_fx
    loop._should_check_val_fx = lambda data: when() or is_due(loop, data)


def forget_logged(trainer: Trainer, prefix: str) -> None:
    """Lightning would go on logging the last value of a training metric that later steps do not have."""
    results = trainer.fit_loop.epoch_loop._results
    for key in [key for key in results if f".{prefix}" in key]:
        del results[key]


def checkpoint_in_memory(trainer: Trainer) -> dict[str, Any]:
    """With the callbacks' states, but without their `on_save_checkpoint`, which may write files."""
    callbacks, vars(trainer)["callbacks"] = callbacks_of(trainer), []
    try:
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
    finally:
        vars(trainer)["callbacks"] = callbacks
    checkpoint["callbacks"] = {callback.state_key: state for callback in callbacks if (state := callback.state_dict())}
    return checkpoint


def note_loops(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """Puts the loops' counters as they are now into it."""
    checkpoint["loops"] = trainer._checkpoint_connector._get_loops_state_dict()


def resume_at(checkpoint: dict[str, Any], epoch: int, done: int, of: int, in_all: int, validate_first: bool) -> None:
    """A run from this checkpoint then goes on after `done` of that epoch's batches, and `in_all` of the run's."""

    def counters(value: int) -> dict[str, int]:
        return dict.fromkeys(["ready", "started", "processed", "completed"], value)

    loop = checkpoint["loops"]["fit_loop"]
    starting = counters(epoch) | {"ready": epoch + 1}  # Lightning's sign to run the hooks of an epoch's start
    loop["epoch_progress"] = {"total": starting, "current": starting}
    progress = {"total": counters(in_all), "current": counters(done), "is_last_batch": done == of}
    loop["epoch_loop.batch_progress"] = progress
    begun = dict.fromkeys(["ready", "started"], int(validate_first))
    progress = {"total": counters(0) | begun, "current": counters(0), "is_last_batch": False}
    loop["epoch_loop.val_loop.batch_progress"] = progress


def leave_signals_alone(trainer: Trainer) -> None:
    vars(trainer._signal_connector)["register_signal_handlers"] = lambda: None


def starts_by_script(strategy: DDPStrategy) -> bool:
    """As `ddp` does, and not `ddp_spawn` or `ddp_fork`."""
    return strategy._start_method == "popen"


def allow_unused_parameters(strategy: DDPStrategy) -> None:
    """On a strategy that the user has built, unless that says otherwise."""
    strategy._ddp_kwargs.setdefault("find_unused_parameters", True)
