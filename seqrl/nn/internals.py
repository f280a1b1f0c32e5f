"""All that seqrl uses of torch's private parts. tests/test_internals.py holds each to its word."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn


def is_graph_retained() -> bool:
    """Within a backward pass: whether it has `retain_graph`."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


@contextmanager
def no_new_loading_hooks(models: Sequence[nn.Module]) -> Iterator[None]:
    """Takes back the hooks that `fully_shard` puts after `load_state_dict`, which fail on a weight that is whole."""
    tables = [module._load_state_dict_post_hooks for model in models for module in model.modules()]
    before = list(map(set, tables))
    yield
    for table, known in zip(tables, before, strict=True):
        for key in table.keys() - known:
            del table[key]


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return output


def in_onednn_layout(weight: Tensor) -> Tensor:
    """For many calls of `onednn_linear`."""
    reordered: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight)
    return reordered


@cache
def has_onednn(dtype: torch.dtype) -> bool:
    """Whether those two exist here and are right."""
    rows, weight = torch.arange(12, dtype=dtype).view(3, 4) % 3, torch.arange(20, dtype=dtype).view(5, 4) % 7
    try:
        layouts = (weight, weight.T.contiguous().T, in_onednn_layout(weight))
        expected = (rows[:, None] * weight).sum(-1)
        return all(torch.equal(onednn_linear(rows, layout), expected) for layout in layouts)
    except (AttributeError, RuntimeError):
        return False


def in_fbgemm_layout(weight: Tensor, scales: Tensor) -> object:
    """For `fbgemm_linear`: a weight [out, in], rounded to multiples of each row's scale [out], in int8."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch means to move its quantised tensors into another package
        zeros = torch.zeros(len(scales), dtype=torch.long)
        rounded = torch.quantize_per_channel(weight, scales, zeros, 0, torch.qint8)
        return torch.ops.quantized.linear_prepack(rounded, None)


def fbgemm_linear(rows: Tensor, weight: object) -> Tensor:
    """It rounds `rows`, whose numbers lie from −127 to 127, to whole ones."""
    output: Tensor = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(rows, 1.0, 128, weight)
    return output


@cache
def has_fbgemm() -> bool:
    """Whether those two exist here and are right."""
    rows, weight = torch.arange(12.0).view(3, 4) % 5 - 2, torch.arange(20.0).view(5, 4) % 7 - 3
    try:
        packed = in_fbgemm_layout(weight, torch.ones(5))
        return torch.equal(fbgemm_linear(rows, packed), (rows[:, None] * weight).sum(-1))
    except (AttributeError, RuntimeError):
        return False
