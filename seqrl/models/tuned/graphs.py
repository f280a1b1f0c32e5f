"""CUDA graphs, which launch all of a step's kernels with one call."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from seqrl.nn.internals import clear_cublas_workspaces


@dataclass
class _Recorder:
    stream: torch.cuda.Stream
    last_graph: torch.cuda.CUDAGraph | None = None  # keeps alive the memory pool that the next graph reuses


@cache
def _recorder(device: torch.device) -> _Recorder:
    return _Recorder(torch.cuda.Stream(device))


def replayable(step: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """`step` itself or, on CUDA, a replay of it whose result holds until any replay runs again.

    The step reads tensors that stay in place, and running it twice does the same as running it once.
    """
    if device.type != "cuda":
        return step
    recorder, graph = _recorder(device), torch.cuda.CUDAGraph()
    recorder.stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(recorder.stream):
        step()  # libraries set themselves up on first use, which cannot be recorded
        # The graph then gets a cuBLAS workspace in its own pool. Any other is freed when an earlier graph goes.
        clear_cublas_workspaces()
        # `torch.cuda.graph` would empty the allocator's cache, which is too slow to do in every search.
        pool = None if recorder.last_graph is None else recorder.last_graph.pool()
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            result = step()
        finally:
            graph.capture_end()
    torch.cuda.current_stream(device).wait_stream(recorder.stream)
    recorder.last_graph = graph

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay
