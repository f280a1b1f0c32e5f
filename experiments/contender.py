"""A job in a process of its own, so that its peak memory is its own and its libraries' threads meet no others."""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode
from workloads import Job, Setup

from seqrl.nn.linear import Linears
from seqrl.records import Example

_job: Job  # in a contender's process


class Contender:
    def __init__(self, make_job: Callable[..., Job], setup: Setup, warm_up: list[Example], **settings: Any) -> None:
        self.setup, self.settings = setup, {name: value for name, value in settings.items() if name != "folder"}
        self.seconds: list[float] = []  # by round
        self.tokens: list[int] = []
        self._process = ProcessPoolExecutor(1, get_context("spawn"))
        self.call(_set_up, partial(make_job, setup, **settings), setup.threads)
        self.time(warm_up)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._process.submit(function, *arguments).result()

    def time(self, batch: list[Example]) -> tuple[float, int]:
        """Seconds, and tokens produced."""
        return self.call(_time, batch)

    def operations(self, batch: list[Example]) -> int:
        """Floating-point operations in matrix products."""
        return self.call(_operations, batch)

    def peak_megabytes(self) -> int:
        """Of the whole process or, if it has used one, of torch on the GPU."""
        return self.call(_peak_bytes) // 2**20

    def close(self) -> None:
        self._process.shutdown()


def product_ceiling(device: str, dtype: torch.dtype, size: int = 2048) -> float:
    """Operations a second in a large square product, by the faster of torch's default and a prepacked weight."""
    rows, weight = torch.randn(2, size, size, device=device, dtype=dtype)
    ways = [partial(torch.nn.functional.linear, rows, weight), partial(Linears([weight], [None]).snapshot(), rows)]
    return 2 * size**3 / min(timed(way)[0] for way in ways for _ in range(6))


def _set_up(make_job: Callable[[], Job], threads: int) -> None:
    global _job
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    _job = make_job()


def _time(batch: list[Example]) -> tuple[float, int]:
    return timed(partial(_job, batch))


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """Seconds, and the work's result."""
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def _operations(batch: list[Example]) -> int:
    onednn = {torch.ops.mkldnn._linear_pointwise: lambda rows, *_, out_shape: 2 * rows.numel() * out_shape[-1]}
    with FlopCounterMode(display=False, custom_mapping=onednn) as counter:
        _job(batch)
    return counter.get_total_flops()


def _peak_bytes() -> int:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
