"""Prints the time and memory that reading and filling in a large file takes, each in a process of its own."""

import resource
import tempfile
import time
from contextlib import chdir
from multiprocessing import get_context

from tests.data.catalogues.samples import fill, of_size, opened, sources


def measure(suffix, count):
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    catalogue = opened(f"many.{suffix}", "de")
    fill(catalogue, sources(catalogue))
    memory = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6
    print(f"{suffix}, {count:,} units: {time.process_time() - start:.1f} s, {memory:.0f} MB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for suffix in ("po", "xlf", "tmx", "srt", "vtt", "json", "csv", "xlsx"):
            for count in (25_000, 100_000):
                for step in (of_size, measure):
                    (process := get_context("fork").Process(target=step, args=(suffix, count))).start()
                    process.join()
