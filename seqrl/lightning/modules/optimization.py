"""The optimizer and its schedule. A resumed run takes its moments from the checkpoint, and its settings from here."""

import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from pytorch_lightning import LightningModule
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from seqrl.errors import InputError, require
from seqrl.lightning.sharding import sharded_like


class Optimization:
    def __init__(
        self,
        optimizer: Callable[[Iterable[Any]], Optimizer],
        warmup: float,
        scheduler: Callable[[Optimizer], LRScheduler] | None,
    ) -> None:
        require(0 <= warmup <= 1, f"warmup is a share of the steps, between 0 and 1, not {warmup}")
        self._make_optimizer, self._make_scheduler, self._warmup = optimizer, scheduler, warmup
        self._resumed: tuple[dict[int, Any], list[str], int] | None = None  # until the new optimizer is built

    def build(self, module: LightningModule, count_steps: Callable[[], float]) -> tuple[Optimizer, LRScheduler]:
        try:
            optimizer = self._make_optimizer([p for p in module.parameters() if p.requires_grad])
            make = self._make_scheduler
            scheduler = self._warm_up_and_decay(optimizer, count_steps()) if make is None else make(optimizer)
        except InputError:
            raise
        except ValueError as error:  # how torch refuses a setting
            raise InputError(f"optimizer or scheduler: {error}") from error
        require(
            not isinstance(scheduler, ReduceLROnPlateau),
            "scheduler: ReduceLROnPlateau needs a metric, but the scheduler is stepped after every update",
        )
        if self._resumed is not None:
            (state, layout, steps), self._resumed = self._resumed, None
            require(
                layout == _layout(optimizer, module),
                f"the optimizer ({layout[0]}) and the frozen parameters cannot change when a run is resumed",
            )
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            state = {
                place: {key: sharded_like(weights[place], moment) for key, moment in moments.items()}
                for place, moments in state.items()
            }
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            with warnings.catch_warnings(action="ignore"):  # torch expects an update between a scheduler's steps
                for _ in range(steps):
                    scheduler.step()
        return optimizer, scheduler

    def add_to(self, checkpoint: dict[str, Any], module: LightningModule) -> None:
        if checkpoint.get("optimizer_states"):
            checkpoint["optimizer_layout"] = _layout(module.trainer.optimizers[0], module)

    def take_from(self, checkpoint: dict[str, Any]) -> None:
        # Lightning would restore the optimizer's settings with its moments, and so undo a new learning rate.
        if layout := checkpoint.get("optimizer_layout"):
            self._resumed = checkpoint["optimizer_states"][0]["state"], layout, checkpoint["global_step"]
            checkpoint.update(optimizer_states=[], lr_schedulers=[])

    def _warm_up_and_decay(self, optimizer: Optimizer, steps: float) -> LRScheduler:
        require(0 < steps < math.inf, "the learning rate decays over the run: give trainer.max_steps or max_epochs")
        rising = round(self._warmup * steps)
        return LambdaLR(optimizer, lambda step: rise_and_fall(step, 1, steps, rising))


def rise_and_fall(done: float, pace: float, span: float, rising: float) -> float:
    """The learning rate's factor once `done` of a `span` is gone, of which a step takes `pace`.

    It rises linearly to 1 over the stretch `rising`, and then falls towards 0, which it never reaches.
    """
    return min(1.0, (done + pace) / (rising + pace), max(span - done, pace) / max(span - rising, pace))


def _layout(optimizer: Optimizer, module: LightningModule) -> list[str]:
    """What an optimizer's state belongs to: its class, then the parameters that it trains."""
    return [type(optimizer).__name__, *(name for name, p in module.named_parameters() if p.requires_grad)]
