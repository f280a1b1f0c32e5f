"""Runs commands of seqrl side by side, each in a process of its own, so that none can take the others down."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Launcher:
    """`jobs` run at once, and share the cores evenly. That holds for the last one too, so that times compare."""

    def __init__(self, jobs: int) -> None:
        self._jobs, self._lock, self._is_stopping = jobs, Lock(), False
        self._running: set[subprocess.Popen[bytes]] = set()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._environment = {"OMP_NUM_THREADS": str(max(1, cores // jobs)), **os.environ}

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        with ThreadPoolExecutor(self._jobs) as pool:
            try:
                return list(pool.map(work, items))
            except BaseException:  # each run saves a checkpoint on this signal, and the pool waits for that
                with self._lock:
                    self._is_stopping = True
                    for process in self._running:
                        process.terminate()
                raise

    def run(self, words: list[str], log: Path) -> int:
        """The exit status. All output is added to `log`."""
        log.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", f"{__package__}.worker", *words]
        with self._lock, log.open("ab") as file:
            if self._is_stopping:
                raise InterruptedError
            # In a session of its own, it gets one signal on Ctrl-C. A second would end it without a checkpoint.
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                env=self._environment,
                start_new_session=True,
            )
            self._running.add(process)
        with process:  # which then closes the pipe
            status = process.wait()
        with self._lock:
            self._running.remove(process)
            if self._is_stopping:
                raise InterruptedError
        return status
