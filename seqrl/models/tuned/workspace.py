"""Where a search keeps what its steps read. On a GPU that memory outlives the search, and so do its graphs."""

import math
from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, ref

import torch
from torch import Tensor, nn

from seqrl.nn.graphs import forget_replays
from seqrl.nn.lora import lora_scales

Step = TypeVar("Step", bound=Callable[[], Any])

KEPT_SHARE = 1 / 16  # of a GPU's memory. A search that needs more takes so long that recording it costs little.
MOST_GRAPHS = 128


class Workspace:
    """For a CPU. It leaves tensors where they are, and sizes as they are."""

    def rounded(self, size: int, least: int = 1) -> int:
        return size

    def empty(self, like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
        return like.new_empty(shape, dtype=dtype)  # on huge pages, the unused end of a cache would take memory too

    def hold(self, tensor: Tensor) -> Tensor:
        return tensor


class KeptWorkspace(Workspace):
    """Gives a search's n-th tensor the address that the n-th tensor of the search before it had.

    A graph reads addresses. So it serves every search whose tensors have the same shapes, whatever an update has put
    into them. A step may read nothing but these tensors and the model's own.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._user = device, ref(self)
        self._buffers: dict[tuple[int, torch.dtype], Tensor] = {}
        self._graphs: dict[tuple[Any, ...], Any] = {}
        total = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0
        self._most_bytes = KEPT_SHARE * total

    @classmethod
    def lend(cls, model: nn.Module, user: Any) -> "KeptWorkspace":
        """One that is the `user`'s for as long as that lives. A model in two searches at once gets two."""
        device, known = next(model.parameters()).device, _OF_MODELS.setdefault(model, [])
        known[:] = [space for space in known if space._device == device]
        if (space := next((space for space in known if space._user() is None), None)) is None:
            known.append(space := cls(device))
        space._user = ref(user)
        space._begin(model)
        return space

    def rounded(self, size: int, least: int = 1) -> int:
        """Up to 1, 2, 3, 4, 6, 8, 12, 16 and so on, so that few shapes occur."""
        unit = max(1, 2 ** (size - 1).bit_length() // 4)
        return max(least, -(-size // unit) * unit)

    def empty(self, like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
        dtype, count = dtype or like.dtype, math.prod(shape)
        slot = len(self._given), dtype
        self._given.append((dtype, *shape))
        if (buffer := self._buffers.get(slot)) is None or len(buffer) < count:
            if buffer is not None:  # forget the graphs that read it
                self._graphs = {key: step for key, step in self._graphs.items() if len(key[0]) < len(self._given)}
            with torch.inference_mode(False):  # the next search may not be in that mode
                buffer = self._buffers[slot] = like.new_empty(count, dtype=dtype)
            self._fits &= sum(kept.nbytes for kept in self._buffers.values()) <= self._most_bytes
            if not self._fits:
                self._buffers.clear()
                self._graphs.clear()
        return buffer[:count].view(*shape)

    def hold(self, tensor: Tensor) -> Tensor:
        if tensor.data_ptr() in self._model_addresses:
            return tensor
        return self.empty(tensor, tensor.shape).copy_(tensor)

    def recorded(self, record: Callable[[], Step], settings: Hashable) -> Step:
        """What `record` gave when the model, the tensors so far and the `settings` were last like this."""
        if not self._fits:
            return record()
        key = tuple(self._given), self._model_state, settings
        step: Step = self._graphs.pop(key, None) or record()
        self._graphs[key] = step  # the latest last
        if len(self._graphs) > MOST_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        return step

    def _begin(self, model: nn.Module) -> None:
        weights = chain(model.parameters(), model.buffers())
        tensors = tuple((weight.data_ptr(), weight.dtype, weight.shape) for weight in weights)
        autocast = torch.is_autocast_enabled(self._device.type) and torch.get_autocast_dtype(self._device.type)
        self._model_state = tensors, *lora_scales(model).values(), autocast, torch.backends.cuda.matmul.fp32_precision
        self._model_addresses = {address for address, *_ in tensors}
        self._given: list[tuple[object, ...]] = []
        self._fits = True


_OF_MODELS: WeakKeyDictionary[nn.Module, list[KeptWorkspace]] = WeakKeyDictionary()


def free_workspaces() -> None:
    """Gives the GPU back what has been kept for later searches."""
    _OF_MODELS.clear()
    forget_replays()
