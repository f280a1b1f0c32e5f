"""Reads peft's plain LoRA layers, for running and merging them. It does not import peft."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Adapter:
    """It adds scale · up @ down to a layer's weight."""

    down: Tensor  # [rank, in]
    up: Tensor  # [out, rank]
    scale: float

    def merged_into(self, weight: Tensor) -> Tensor:
        """In the adapter's precision if that is the higher, since bf16 would round most of it away."""
        dtype = torch.promote_types(weight.dtype, self.up.dtype)
        with torch.autocast(weight.device.type, enabled=False):
            return weight.to(dtype).addmm(self.up.to(dtype), self.down.to(dtype), alpha=self.scale)


def is_plain_linear(layer: nn.Module) -> bool:
    """torch's own, or seqrl's faster one. Other subclasses may be quantised."""
    return type(layer) is nn.Linear or type(layer).__module__ == "seqrl.nn.linear"


def is_plain_lora(layer: Any) -> bool:
    """Mergeable, and without dropout."""
    return is_mergeable(layer) and isinstance(layer.lora_dropout["default"], nn.Identity)


def is_mergeable(layer: Any) -> bool:
    """One LoRA adapter on an ordinary linear layer, with no bias or variant such as DoRA."""
    if (type(layer).__module__, type(layer).__name__) != ("peft.tuners.lora.layer", "Linear"):
        return False
    if not is_plain_linear(layer.base_layer) or layer.merged or layer.lora_variant:
        return False
    if list(layer.lora_A) != ["default"] or layer.active_adapters != ["default"]:
        return False
    return layer.lora_B["default"].bias is None


def adapter_of(layer: Any) -> Adapter | None:
    """That of a plain LoRA layer, unless it is switched off."""
    if layer.disable_adapters:
        return None
    return Adapter(layer.lora_A["default"].weight, layer.lora_B["default"].weight, layer.scaling["default"])


def lora_scales(model: nn.Module) -> dict[str, float]:
    """Each adapter's scale, by its layer's name."""
    adapters = {name: adapter_of(layer) for name, layer in model.named_modules() if is_mergeable(layer)}
    return {name: 0.0 if adapter is None else adapter.scale for name, adapter in adapters.items()}


def merged(weights: Mapping[str, Tensor], scales: Mapping[str, float]) -> dict[str, Tensor]:
    """The weights of a model that needs no adapters. peft merges in place, which cannot be undone exactly."""
    result = dict(weights)
    for name, scale in scales.items():
        parts = "lora_A.default", "lora_B.default", "base_layer"
        down, up, base = (result.pop(f"{name}.{part}.weight").cpu() for part in parts)  # a GPU may have no room
        result[f"{name}.weight"] = Adapter(down, up, scale).merged_into(base)
        if f"{name}.base_layer.bias" in result:
            result[f"{name}.bias"] = result.pop(f"{name}.base_layer.bias")
    return result
