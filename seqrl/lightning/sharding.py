"""`fsdp2`: weights, gradients and optimizer state are shared out over the devices, by torch's `fully_shard`.

How often a step runs the model depends on its samples: searches end at different times, and only some devices repair an
output. So no layer may wait for the other devices. All weights are gathered before a step, which then runs as on one
device, and the gradients are scattered after its backward pass.

`fully_shard` is applied to holders outside the model, whose own modules get no hooks and keep their classes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import torch
from lightning_utilities import apply_to_collection
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import WeightAveraging
from pytorch_lightning.strategies import DDPStrategy, StrategyRegistry
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from seqrl.errors import require
from seqrl.lightning.internals import callbacks_of
from seqrl.nn.internals import no_new_loading_hooks

NUMBERS_PER_PART = 2**24  # that are sent at once. Sending them takes a buffer of their size


class Sharding(DDPStrategy):
    """It shards during `fit` only. Before and after it, each process has the whole model."""

    shards: "_Shards | None" = None

    def configure_ddp(self) -> None:
        module: Any = self.lightning_module
        require(hasattr(module, "frozen_models"), "trainer.strategy: fsdp2 is for seqrl's translators. Use ddp")
        is_averaged = any(isinstance(callback, WeightAveraging) for callback in callbacks_of(module.trainer))
        require(not is_averaged, "trainer.strategy: fsdp2 cannot be combined with weight averaging")
        require(
            len({weight.dtype for weight in module.parameters() if weight.requires_grad}) == 1,
            "trainer.strategy: fsdp2 needs all trained weights in one precision. Set model.translator.dtype to float32",
        )
        mesh = init_device_mesh(self.root_device.type, (self.world_size,))
        dtype = torch.bfloat16 if self.precision_plugin.precision == "bf16-mixed" else None
        policy = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
        with no_new_loading_hooks(models := [module, *module.frozen_models()]):
            self.shards = _Shards(models, partial(fully_shard, mesh=mesh, mp_policy=policy))
        self._loading = module.register_load_state_dict_pre_hook(_shard_state)

    def setup_optimizers(self, trainer: Trainer) -> None:
        super().setup_optimizers(trainer)
        for optimizer in self.optimizers:
            is_known = isinstance(optimizer, torch.optim.Adam | torch.optim.SGD)  # which treat each number by itself
            require(is_known, f"model.optimizer: fsdp2 takes Adam, AdamW or SGD, not {type(optimizer).__name__}")
            for group in () if isinstance(optimizer, torch.optim.Adam) else optimizer.param_groups:
                group["fused"] = None  # of the fused updates, only Adam's and AdamW's take shards

    def training_step(self, *arguments: Any, **options: Any) -> Any:
        assert self.shards is not None
        return self.shards(partial(super().training_step, *arguments, **options))

    def on_validation_start(self) -> None:
        if self.shards is not None:
            self.shards.gather()

    def save_checkpoint(self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None) -> None:
        """The same one file as any other strategy's."""
        whole = apply_to_collection(checkpoint, DTensor, _Gatherer(keeps=self.is_global_zero))
        super().save_checkpoint(whole, filepath, storage_options)

    def on_exception(self, exception: BaseException) -> None:
        self.shards = None  # the other processes may be dead, so nothing can be gathered
        super().on_exception(exception)

    def teardown(self) -> None:
        if self.shards is not None:
            _make_whole(self.shards, keeps=True)
            self._loading.remove()
            self.shards = None
        super().teardown()


StrategyRegistry.register("fsdp2", Sharding, "seqrl's sharding of weights, gradients and optimizer state")


def release_weights(trainer: Trainer) -> None:
    """Frees the weights that a validation has gathered."""
    if shards := _shards_of(trainer):
        shards.release()


@contextmanager
def gathered_weights(trainer: Trainer) -> Iterator[None]:
    """So that the model can run between two steps."""
    if shards := _shards_of(trainer):
        shards.gather()
    yield
    release_weights(trainer)


@contextmanager
def exact_weights(trainer: Trainer) -> Iterator[None]:
    """So that the first process can save the model. They are on its CPU, in the precision that they are trained in."""
    replaced = _make_whole(trainer.lightning_module, trainer.is_global_zero) if _shards_of(trainer) else []
    try:
        yield
    finally:
        for owner, name, shard in replaced:
            setattr(owner, name, shard)


def sharded_like(weight: Tensor, value: Any) -> Any:
    """This process's part of a value that has a sharded weight's shape. Any other stays as it is."""
    if isinstance(weight, DTensor) and type(value) in (Tensor, nn.Parameter) and value.shape == weight.shape:
        return distribute_tensor(value.detach(), weight.device_mesh, weight.placements, src_data_rank=None)
    return value


def whole(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, DTensor):
        return tensor
    return cast(DTensor, tensor.to(tensor.device_mesh.device_type)).full_tensor()


class _Part(nn.Module):
    def __init__(self, owners: Sequence[nn.Module]) -> None:
        super().__init__()
        self.owners = nn.ModuleList(owners)


class _Shards(nn.Module):
    def __init__(self, models: Sequence[nn.Module], shard: Callable[[nn.Module], FSDPModule]) -> None:
        super().__init__()
        self._parts = [shard(_Part(owners)) for owners in _in_parts(models)]
        self.parts = nn.ModuleList(cast(list[nn.Module], self._parts))
        # A layer that one device has dropped must still take part in the sum.
        shard(self).set_reduce_scatter_unused_params(True)

    def forward(self, step: Callable[[], Any]) -> Any:
        """The backward pass of what the step returns ends by scattering the gradients, and releases the weights."""
        for part in self._parts:
            part.unshard()
        return step()

    def gather(self) -> None:
        with torch.inference_mode(False), torch.no_grad():  # later steps take their gradients through the same tensors
            self(lambda: None)

    def release(self) -> None:
        for part in self._parts:
            part.reshard()


def _in_parts(models: Sequence[nn.Module]) -> list[list[nn.Module]]:
    """The modules that own weights. Those that share one, as a frozen copy does under LoRA, are in the same part."""
    parts: list[list[nn.Module]] = []
    places: dict[Tensor, int] = {}  # each weight's part
    room = 0
    for owner in (owner for model in models for owner in _owners(model)):
        weights = list(owner.parameters())
        place = next((places[weight] for weight in weights if weight in places), None)
        if place is None:
            if room <= 0:
                parts, room = [*parts, []], NUMBERS_PER_PART
            place, room = len(parts) - 1, room - sum(weight.numel() for weight in weights)
        parts[place].append(owner)
        places |= dict.fromkeys(weights, place)
    return parts


def _owners(module: nn.Module) -> list[nn.Module]:
    if list(module.parameters(recurse=False)):
        return [module]
    return [owner for child in module.children() for owner in _owners(child)]


class _Gatherer:
    """Makes shards whole on the CPU. Every process must call it for each, and one that does not keep them gets none."""

    def __init__(self, keeps: bool) -> None:
        self._keeps = keeps
        self._known: dict[int, Tensor] = {}  # so that tied weights are stored once

    def __call__(self, shard: DTensor) -> Tensor:
        tensor = whole(shard.detach())
        return self._known.setdefault(shard.to_local().data_ptr(), tensor.cpu()) if self._keeps else torch.empty(0)


def _make_whole(module: nn.Module, keeps: bool) -> list[tuple[nn.Module, str, Tensor]]:
    """Puts plain weights in place of the shards. Gives those, each with its owner and its name."""
    new = {}
    for shard in module.parameters():
        tensor = whole(shard.detach())
        new[shard] = nn.Parameter(tensor.cpu() if keeps else torch.empty(0), shard.requires_grad)
    owned = [
        (owner, name, shard) for owner in module.modules() for name, shard in owner.named_parameters(recurse=False)
    ]
    for owner, name, shard in owned:
        setattr(owner, name, new[shard])
    return list(owned)


def _shard_state(module: nn.Module, state: dict[str, Any], *_: Any) -> None:
    for name, weight in module.named_parameters(remove_duplicate=False):
        if name in state:
            state[name] = sharded_like(weight, state[name])


def _shards_of(trainer: Trainer) -> _Shards | None:
    return trainer.strategy.shards if isinstance(trainer.strategy, Sharding) else None
