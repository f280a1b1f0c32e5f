"""What the processes of a run exchange. Every process has to make each of these calls, in the same order."""

from typing import Any, TypeVar, cast

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from torch import Tensor

from seqrl.errors import require
from seqrl.lightning.internals import allow_unused_parameters, starts_by_script
from seqrl.lightning.sharding import Sharding

Value = TypeVar("Value")


def prepare_strategy(strategy: Strategy) -> None:
    """Refuse what seqrl's modules cannot run on."""
    is_parallel = type(strategy) in (DDPStrategy, Sharding)
    require(
        type(strategy) is SingleDeviceStrategy or (is_parallel and starts_by_script(cast(DDPStrategy, strategy))),
        "trainer.strategy: seqrl runs on one device, with ddp or with fsdp2, but not with ddp_spawn, fsdp or others",
    )
    if isinstance(strategy, Sharding):
        require(torch.__version__ >= "2.13", "trainer.strategy: fsdp2 needs torch 2.13")
        precision = strategy.precision_plugin.precision
        require(precision != "16-mixed", "trainer.precision: with fsdp2, use bf16-mixed in place of 16-mixed")
    elif isinstance(strategy, DDPStrategy):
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
    local = torch.stack([torch.as_tensor(number, device=device).detach().float() for number in numbers])
    return torch.as_tensor(trainer.strategy.reduce(local, reduce_op="sum"))
