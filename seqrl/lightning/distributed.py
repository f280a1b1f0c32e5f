"""What the processes of a run exchange. Every process has to make each of these calls, in the same order."""

from typing import Any, TypeVar

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from torch import Tensor

from seqrl.errors import require
from seqrl.lightning.internals import allow_unused_parameters, starts_by_script

Value = TypeVar("Value")


def prepare_strategy(strategy: Strategy) -> None:
    """Refuse what seqrl's modules cannot run on."""
    is_ddp = type(strategy) is DDPStrategy and starts_by_script(strategy)
    require(
        is_ddp or type(strategy) is SingleDeviceStrategy,
        "trainer.strategy: seqrl runs on one device or with ddp, but not with ddp_spawn, ddp_fork, fsdp or others. "
        "For a large model, use lora and gradient_checkpointing",
    )
    if isinstance(strategy, DDPStrategy):
        # A dropped layer or an idle head gets no gradient. This also keeps the order of sums the same after a resume.
        allow_unused_parameters(strategy)


def gather(trainer: Trainer, value: Value) -> list[Value]:
    """Each process's value."""
    values: list[Any] = [value] * trainer.world_size
    if trainer.world_size > 1:
        torch.distributed.all_gather_object(values, value)
    return values


def add_up(trainer: Trainer, *numbers: Tensor | float) -> Tensor:
    """The sum of each number over the processes."""
    device = trainer.strategy.root_device
    own = torch.stack([torch.as_tensor(number, device=device).detach().float() for number in numbers])
    return torch.as_tensor(trainer.strategy.reduce(own, reduce_op="sum"))
