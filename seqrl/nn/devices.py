"""Where a model runs, and in which precision."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.errors import InputError

# As transformers names the buffers that it keeps in fp32 in a bf16 model: rotary and sinusoidal frequencies, the slopes
# of attention's decay, and the biases that choose experts.
_EXACT = re.compile("freq|timescales|slope|e_score_correction_bias|expert_bias")


def choose_device(device: str | None, what: str) -> torch.device:
    """The named device if it works, and by default CUDA or else Apple's MPS, if there is one."""
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu")
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:  # which one depends on the build of torch
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot use {what} {device!r}: {cause}") from error
    return torch.device(device)


def empty_on_cpu(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    """Unlike torch, numpy asks Linux for huge pages, and can reuse a hole of just this size in the heap."""
    memory = torch.from_numpy(np.empty(math.prod(shape) * dtype.itemsize, np.uint8)).untyped_storage()
    strides = torch.empty(shape, device="meta").stride()
    # Autograd would let nothing change a view in place.
    return torch.empty(0, dtype=dtype).set_(memory, 0, shape, strides)


def uses_tf32(device: torch.device) -> bool:
    """Whether products in fp32 keep only 10 bits there, as after `torch.set_float32_matmul_precision("high")`."""
    return device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32"


@contextmanager
def steady_attention() -> Iterator[None]:
    """Attention by any kernel but cuDNN's. An H100 would prefer that, and it plans again for each new shape."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


class KeepsFrequencies(nn.Module):
    """However it is cast, the `_EXACT` buffers stay in fp32.

    In bf16, a rotation at position 1,000 is over a radian off.
    """

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every `to`, `half` and `bfloat16` comes here, also that of a module around this one, such as Lightning's."""
        exact = {id(buffer): buffer for name, buffer in self.named_buffers() if _EXACT.search(name.rpartition(".")[2])}

        def convert(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            return tensor.to(converted.device) if id(tensor) in exact and converted.itemsize < 4 else converted

        super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        return self
