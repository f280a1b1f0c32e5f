"""What the training modules share: the optimizer, global losses, scoring, updates that are safe, and checkpoints."""

import logging
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.plugins import TorchCheckpointIO
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.nn.utils import clip_grad_value_, clip_grads_with_norm_, get_total_norm
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from seqrl.errors import InputError, if_memory_runs_out, require
from seqrl.hf.saving import describe_model
from seqrl.lightning.distributed import add_up, gather, prepare_strategy
from seqrl.lightning.internals import forget_logged, gradient_scaler
from seqrl.lightning.loaders import Position
from seqrl.lightning.sharding import release_weights, sharded_like, whole
from seqrl.records import Loss
from seqrl.runs.atomic import replacing
from seqrl.runs.checkpoint import FORMAT_KEY, FORMAT_VERSION, check_format, check_intact

log = logging.getLogger(__name__)

MOST_SKIPS_IN_A_ROW = 20  # fp16 skips up to 16 while it finds its scale
NOT_FINITE_ADVICE = "Lower model.optimizer.lr, or use bf16 in place of fp16"


class Optimization:
    """The optimizer and its schedule. A resumed run keeps the checkpoint's moments, but takes these settings."""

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


class WholeCheckpoints(TorchCheckpointIO):
    """Lightning's own writes through the temporary folder, from which a move can be cut short."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        with replacing(Path(path)) as new, new.open("wb") as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        _check_if_local(path)
        return super().load_checkpoint(path, *args, **kwargs)


class TrainingModule(LightningModule, ABC):
    """A subclass holds a model, computes its loss, measures it on a batch, and saves it."""

    def __init__(self, optimization: Optimization) -> None:
        super().__init__()
        self._optimization, self._position = optimization, Position()
        self._measures: list[Any] = []
        self.skipped = {"in_all": 0, "in_a_row": 0}  # updates
        self._losses: list[Tensor] = []  # of this update, over all processes

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        _check_if_local(checkpoint_path)
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write the model as a plain Hugging Face folder."""

    @abstractmethod
    def save_settings(self, folder: Path) -> None:
        """Write all of that folder but the weights."""

    @abstractmethod
    def measure(self, batch: Any) -> Any:
        """What `report` needs of a validation or test batch, on the CPU."""

    @abstractmethod
    def report(self, split: str, measures: Sequence[Any]) -> None:
        """Log a whole corpus's metrics."""

    def global_mean(self, loss: Loss, batch: Any, size: Callable[[Any], float]) -> tuple[Tensor, Tensor]:
        """This batch's part of a mean over the whole update, and a mean to log.

        Processes pool their counts. Accumulated batches are not computed yet, so they weigh by their `size`.
        """
        trainer, batch_size = self.trainer, size(batch)
        update = getattr(trainer.train_dataloader, "update", None)
        in_update = sum(map(size, update)) if update else batch_size * trainer.accumulate_grad_batches
        total, count, sizes, wholes = add_up(trainer, loss.total, loss.count, batch_size, in_update)
        self._losses.append(total)
        averaged = trainer.world_size * trainer.accumulate_grad_batches  # DDP and Lightning will divide by these
        count = count.clamp(min=1)
        return loss.total * (averaged * sizes / wholes.clamp(min=1) / count), total / count

    def log_training(self, metrics: Mapping[str, Tensor | float], on_progress_bar: Collection[str]) -> None:
        """Logs each metric's mean over the processes."""
        ranks = gather(self.trainer, {name: float(value) for name, value in metrics.items()})
        for name in dict.fromkeys(name for rank in ranks for name in rank):
            value = fmean(rank[name] for rank in ranks if name in rank)
            self.log(f"train/{name}", value, prog_bar=name in on_progress_bar, batch_size=1)
        self.log("train/learning_rate", self.trainer.optimizers[0].param_groups[0]["lr"], batch_size=1)
        self.log("epoch", float(self.current_epoch), batch_size=1)
        # Rows are numbered by updates made. Lightning's own count is one behind.
        self.log("step", float(self.global_step + 1), reduce_fx="max", batch_size=1)

    def setup(self, stage: str) -> None:
        prepare_strategy(self.trainer.strategy)
        if type(self.trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            self.trainer.strategy.checkpoint_io = WholeCheckpoints()
        is_rounded = any(weight.requires_grad and weight.itemsize < 4 for weight in self.parameters())
        if is_rounded and not self._is_true_half:  # at every stage, so that a checkpoint is scored as it was trained
            self.float()
            self.print("The weights are kept in fp32, since half precision would round small updates away.")

    def configure_callbacks(self) -> list[Callback]:
        return [self._position]

    def on_fit_start(self) -> None:
        self.train()  # `from_pretrained` leaves dropout off, and Lightning keeps the modes that it finds

    def on_fit_end(self) -> None:
        trainer, steps = self.trainer, self.global_step
        is_trying_scales = getattr(trainer, "fast_dev_run", False) and gradient_scaler(trainer)
        require(
            not steps or self.skipped["in_all"] < steps or bool(is_trying_scales),
            f"all {steps} steps were skipped, because the loss or gradient was not finite. {NOT_FINITE_ADVICE}",
        )

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer, scheduler = self._optimization.build(self, self._count_steps)
        # Another library's optimizer may make up for the rounding, and a stored run goes on as it began.
        require(
            not (self._is_true_half and type(optimizer).__module__.startswith("torch."))
            or bool(self.trainer.ckpt_path),
            f"trainer.precision {self.trainer.precision} rounds small updates away: use bf16-mixed",
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Also skips an update that is not finite. All processes hold the same sums by now, and so agree."""
        if (scaler := gradient_scaler(self.trainer)) and optimizer.defaults.get("fused"):
            scaler.unscale_(optimizer)
        parameters = [p for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        norm = whole(get_total_norm([p.grad for p in parameters]))
        losses, self._losses = self._losses, []
        if not (norm + sum(losses)).isfinite():
            self._skip(optimizer)
            return
        self.skipped["in_a_row"] = 0
        if gradient_clip_val and gradient_clip_algorithm == "value":
            clip_grad_value_(parameters, gradient_clip_val)
        elif gradient_clip_val:
            clip_grads_with_norm_(parameters, gradient_clip_val, norm)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        forget_logged(self.trainer, "train/")

    def on_train_batch_end(self, *_: Any) -> None:
        self.log("train/skipped", float(self.skipped["in_all"]), batch_size=1)

    def validation_step(self, batch: Any) -> None:
        with if_memory_runs_out("lower data.eval_batch_size"):
            self._measures.append(self.measure(batch) if len(batch) else None)

    def test_step(self, batch: Any) -> None:
        self.validation_step(batch)

    def on_validation_epoch_end(self) -> None:
        self._report("val")
        release_weights(self.trainer)  # callbacks have decoded by now, and those that save come next

    def on_test_epoch_end(self) -> None:
        self._report("test")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """It is also called after every update, for `LastCheckpoint`, so it must be quick and write nothing."""
        checkpoint |= {FORMAT_KEY: FORMAT_VERSION, "export": self._description, "skipped": self.skipped["in_all"]}
        self._optimization.add_to(checkpoint, self)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_format(checkpoint, "the checkpoint")
        if self._command == "fit":
            self.skipped["in_all"] = checkpoint["skipped"]
            self._optimization.take_from(checkpoint)

    @property
    def _command(self) -> str | None:
        """The trainer's, such as fit. `load_from_checkpoint` has no trainer."""
        try:
            return self.trainer.state.fn
        except RuntimeError:
            return None

    @property
    def _is_true_half(self) -> bool:
        return str(self.trainer.precision).endswith("16-true")

    @cached_property
    def _description(self) -> dict[str, Any] | None:
        return describe_model(self, self.save_settings)

    def _count_steps(self) -> float:
        trainer, steps = self.trainer, self.trainer.estimated_stepping_batches
        if not self._position.extra_steps or (trainer.max_epochs or -1) < 0:
            return steps
        per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        limit = math.inf if trainer.max_steps < 0 else trainer.max_steps
        return min(limit, per_epoch * (trainer.max_epochs or 0) + self._position.extra_steps)

    def _skip(self, optimizer: Optimizer) -> None:
        optimizer.zero_grad(set_to_none=True)  # an optimizer leaves a weight without a gradient alone
        self.skipped = {name: count + 1 for name, count in self.skipped.items()}
        if self.skipped["in_a_row"] == 1:
            log.warning("Skipping step %d: its loss or gradient is not finite.", self.global_step + 1)
        require(
            self.skipped["in_a_row"] < MOST_SKIPS_IN_A_ROW,
            f"the loss or gradient has not been finite for {MOST_SKIPS_IN_A_ROW} steps. {NOT_FINITE_ADVICE}",
        )

    def _report(self, split: str) -> None:
        ranks, self._measures = gather(self.trainer, self._measures), []
        measures = [measure for turn in zip(*ranks, strict=True) for measure in turn if measure is not None]
        if measures and not self.trainer.sanity_checking:
            self.report(split, measures)


def _check_if_local(checkpoint: object) -> None:
    if isinstance(checkpoint, str | Path) and Path(checkpoint).is_file():
        check_intact(Path(checkpoint))
