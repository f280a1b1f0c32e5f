"""Linear layers. On a CPU they may go through oneDNN, which is up to three times as fast as torch's default in fp32."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqrl.errors import require
from seqrl.nn.devices import empty_on_cpu
from seqrl.nn.internals import fbgemm_linear, has_fbgemm, has_onednn, in_fbgemm_layout, in_onednn_layout, onednn_linear
from seqrl.nn.lora import Adapter

# Without it, torch's default is as fast, and need not build a kernel for each number of rows.
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"

Project = Callable[[Tensor], Sequence[Tensor]]
"""From rows [N, in] to each of several layers' outputs [N, out]."""

# A weight this large, such as a head's, is multiplied in slices. glibc gets each tensor of this size anew from the
# kernel, and touching its pages can take longer than the arithmetic.
LARGE = 2**23  # numbers
SLICE = 2048  # outputs

LARGEST_INT8 = 127
TINY = 1e-20  # the scale of a row of zeros


@dataclass(frozen=True)
class Linears:
    """The live parameters of linear layers that read the same input."""

    weights: Sequence[Tensor]
    biases: Sequence[Tensor | None]
    adapters: Mapping[int, Adapter] = field(default_factory=dict)  # by the layer's place

    def __call__(self, rows: Tensor) -> Sequence[Tensor]:
        if (fixed := _FIXED.get()) and fixed.int8:
            return self.snapshot()(rows)
        outputs = [_linear(rows, weight, bias) for weight, bias in zip(self.weights, self.biases, strict=True)]
        return _adapted(outputs, rows, self.adapters)

    @torch.no_grad()
    def snapshot(self, hold: Callable[[Tensor], Tensor] = Tensor.detach) -> Project:
        """The layers as they are now, without gradient: fused into one, and laid out for many small products.

        `hold` may move the copies to where they are to stay.
        """
        fixed, on_cpu = _FIXED.get(), self.weights[0].is_cpu
        if fixed is None or not (on_cpu or fixed.int8):  # a GPU makes its copies in no time
            return self._laid_out(hold, int8=False)
        require(on_cpu, "int8 runs on a CPU only")
        tensors = [*self.weights, *self.biases, *(adapter.up for adapter in self.adapters.values())]
        key = compute_dtype(self.weights[0]), *(None if tensor is None else tensor.data_ptr() for tensor in tensors)
        if key not in fixed.layers:
            fixed.layers[key] = self._laid_out(hold, fixed.int8), self  # which keeps other tensors from these addresses
        return fixed.layers[key][0]

    def _laid_out(self, hold: Callable[[Tensor], Tensor], int8: bool) -> Project:
        dtype, sizes = torch.float32 if int8 else compute_dtype(self.weights[0]), [len(w) for w in self.weights]
        # In half precision or int8, a weight would round a small adapter away.
        inside, beside = (self.adapters, {}) if dtype.itemsize >= 4 and not int8 else ({}, self.adapters)
        merged = [inside[n].merged_into(w) if n in inside else w for n, w in enumerate(self.weights)]
        weight = hold(_joined(merged).to(dtype))
        biases = [w.new_zeros(len(w)) if b is None else b for w, b in zip(self.weights, self.biases, strict=True)]
        bias = hold(_joined(biases).to(dtype)) if any(b is not None for b in self.biases) else None
        multiply = (in_int8 if int8 else _multiplier)(weight, bias)

        def project(rows: Tensor) -> Sequence[Tensor]:
            output = multiply(rows.to(dtype))
            return _adapted(list(output.split_with_sizes(sizes, dim=1)) if len(sizes) > 1 else [output], rows, beside)

        return project


@dataclass
class _Fixed:
    int8: bool
    layers: dict[Hashable, tuple[Project, Linears]] = field(default_factory=dict)


_FIXED: ContextVar[_Fixed | None] = ContextVar("fixed_weights", default=None)


@contextmanager
def fixed_weights(int8: bool | None = None) -> Iterator[None]:
    """A block in which no weight changes, so that a CPU lays each out once, and not again for every search.

    Args:
        int8: Round the weights and their inputs to 8 bits, on an x86 CPU. That is faster, changes some outputs, and
            gives no gradient. It reaches the families that seqrl runs itself. By default a block around this decides.
    """
    require(not int8 or has_fbgemm(), "int8 needs an x86 CPU with AVX2")
    token = _FIXED.set((int8 is None and _FIXED.get()) or _Fixed(bool(int8)))
    try:
        yield
    finally:
        _FIXED.reset(token)


def speed_up_linears(model: nn.Module) -> None:
    """Send the linear layers of any model the same way. Its parameters and their names stay as they are."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _FastLinear


class _FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        rows = _linear(input.reshape(-1, self.in_features), self.weight, self.bias)
        return rows.view(*input.shape[:-1], self.out_features)


def compute_dtype(weight: Tensor) -> torch.dtype:
    """The type in which products with `weight` are computed."""
    device = weight.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype


def _adapted(outputs: list[Tensor], rows: Tensor, adapters: Mapping[int, Adapter]) -> list[Tensor]:
    for place, adapter in adapters.items():
        narrow = _linear(rows, adapter.down, None) * adapter.scale
        outputs[place] = outputs[place] + _linear(narrow, adapter.up, None).to(outputs[place].dtype)
    return outputs


def _multiplier(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    if weight.is_cpu and has_onednn(weight.dtype):
        return partial(onednn_linear, weight=in_onednn_layout(weight), bias=bias)
    return partial(F.linear, weight=weight, bias=bias)


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(tensors)) if len(tensors) > 1 else tensors[0].detach()


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    dtype = compute_dtype(weight)
    if weight.is_cpu and dtype == weight.dtype == torch.float32 and HAS_AVX512 and has_onednn(dtype):
        output: Tensor = _OneDnnLinear.apply(rows.to(dtype), weight, bias)  # type: ignore[no-untyped-call]
        return output
    return F.linear(rows.to(dtype), weight, bias)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        if min(weight.numel(), len(rows) * len(weight)) < LARGE:
            return onednn_linear(rows, weight, bias)
        outputs = map(partial(onednn_linear, rows), weight.contiguous().split(SLICE))
        output = _assembled(outputs, len(rows), len(weight), dim=1)
        return output if bias is None else output.add_(bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        for_rows, for_weight, for_bias = ctx.needs_input_grad
        return (
            onednn_linear(gradient, weight.T) if for_rows else None,
            _weight_gradient(gradient, rows) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )


def _weight_gradient(gradient: Tensor, rows: Tensor) -> Tensor:
    """`gradient.T @ rows`, for which torch's default takes up to twice as long on an AMD CPU."""
    if not len(rows):  # which oneDNN refuses
        return gradient.T @ rows
    shape = gradient.size(1), rows.size(1)
    parts = gradient.T.split(SLICE) if shape[0] * shape[1] >= LARGE else [gradient.T]
    products = (onednn_linear(empty_on_cpu(part.shape).copy_(part), rows.contiguous().T) for part in parts)
    return next(products) if len(parts) == 1 else _assembled(products, *shape, dim=0)


def _assembled(slices: Iterable[Tensor], height: int, width: int, dim: int) -> Tensor:
    """As `torch.cat`, but it holds one slice at a time."""
    whole = empty_on_cpu((height, width))
    for place, part in zip(whole.split(SLICE, dim), slices, strict=True):
        place.copy_(part)
    return whole


def in_int8(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    """A product in 8 bits on an x86 CPU, from rows [N, in] to [N, out].

    Each row of the weight and of the input has a scale of its own, so a row's result does not depend on the others.
    The direction that the weight's rows share stays exact, and an input is rounded by its effect on the rest. T5's
    head needs that, since its largest inputs meet weights that are nearly the same for every token.
    """
    inverse_norms = weight.norm(dim=1).clamp_(min=TINY).reciprocal_()  # [out]
    shared = F.normalize(inverse_norms @ weight, dim=0)  # [in]
    along = weight @ shared  # [out]
    rest = torch.addr(weight, along, shared, alpha=-1)
    effects = (rest * inverse_norms[:, None]).norm(dim=0).clamp_(min=TINY)  # [in]
    size = SLICE if weight.numel() >= LARGE else len(weight)
    slices = list(zip(map(_packed, rest.div_(effects).split(size)), along.split(size), strict=True))

    def multiply(rows: Tensor) -> Tensor:
        weighed, amounts = rows * effects, (rows * shared).sum(1, keepdim=True)
        weighed.div_(scales := _scales(weighed))
        outputs = (fbgemm_linear(weighed, packed).mul_(scales).addcmul_(amounts, part) for packed, part in slices)
        output = next(outputs) if len(slices) == 1 else _assembled(outputs, len(rows), len(along), dim=1)
        return output if bias is None else output.add_(bias)

    return multiply


def _packed(weight: Tensor) -> object:
    # Without VNNI, two neighbouring products are added in 16 bits, which holds if the weights' sum fits in 8.
    neighbours = F.pad(weight, (0, weight.size(1) % 2)).unflatten(1, (-1, 2))
    sums = neighbours[..., 0] + neighbours[..., 1]
    return in_fbgemm_layout(weight, _scales(weight).maximum(_scales(sums))[:, 0])


def _scales(rows: Tensor) -> Tensor:
    """[N, 1]"""
    return rows.abs().amax(1, keepdim=True).clamp_(min=TINY).div_(LARGEST_INT8)
