"""CUDA graphs, which launch all of a step's kernels with one call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import TypeVar

import torch
from torch import Tensor

from seqrl.lazy import without_collector

Result = TypeVar("Result")
RowWise = Callable[..., tuple[Tensor, ...]]

MOST_COPIED = 2**24  # numbers. With more, the kernels take longer than launching them.
MOST_KEPT = 8  # graphs of row-wise functions, each with a copy of its inputs


@dataclass
class _Recorder:
    """A device's graphs share one stream and one pool of memory.

    Nothing else runs on that stream, so cuBLAS takes its workspace for it from that pool. It frees the workspace with
    any one of the graphs, and outside the pool that memory could become a tensor that the other graphs overwrite.
    """

    stream: torch.cuda.Stream
    last_graph: torch.cuda.CUDAGraph | None = None  # keeps the pool alive


@cache
def _recorder(device: torch.device) -> _Recorder:
    return _Recorder(torch.cuda.Stream(device))


def replayable(step: Callable[[], Result], device: torch.device) -> Callable[[], Result]:
    """`step` itself or, on CUDA, a replay of it whose result holds until any replay runs again.

    The step reads tensors that stay in place, and running it twice does the same as running it once.
    """
    if device.type != "cuda":
        return step
    recorder, graph = _recorder(device), torch.cuda.CUDAGraph()
    pool = None if recorder.last_graph is None else recorder.last_graph.pool()
    # A graph must not read autocast's cached weights, which are soon freed.
    uncached = torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False)
    with torch.cuda.device(device), uncached:
        step()  # libraries set themselves up on first use, which cannot be recorded
        # The collector could destroy a dead model's graph, and that would spoil the capture.
        with without_collector(), torch.cuda.graph(graph, pool, recorder.stream, capture_error_mode="thread_local"):
            result = step()
    recorder.last_graph = graph

    def replay() -> Result:
        graph.replay()
        return result

    return replay


def by_replay(function: RowWise, *inputs: Tensor) -> tuple[Tensor, ...]:
    """`function(*inputs)`, on CUDA as one graph. It reads only its inputs [N, ...], and treats each row on its own."""
    first, rows = inputs[0], len(inputs[0])
    if not first.is_cuda or first.numel() > MOST_COPIED:
        return function(*inputs)
    rounded = 2 ** (rows - 1).bit_length()
    layout = tuple(((rounded, *tensor.shape[1:]), tensor.dtype) for tensor in inputs)
    places, replay = _recorded(function, layout, first.device)
    for place, tensor in zip(places, inputs, strict=True):
        place[:rows] = tensor
    return tuple(result[:rows].clone() for result in replay())


def forget_replays() -> None:
    _recorded.cache_clear()


@lru_cache(MOST_KEPT)
def _recorded(
    function: RowWise, layout: tuple[tuple[tuple[int, ...], torch.dtype], ...], device: torch.device
) -> tuple[list[Tensor], Callable[[], tuple[Tensor, ...]]]:
    with torch.inference_mode(False):  # the next call may not be in that mode
        places = [torch.zeros(shape, dtype=dtype, device=device) for shape, dtype in layout]
    return places, replayable(partial(function, *places), device)
