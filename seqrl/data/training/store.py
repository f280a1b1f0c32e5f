"""Examples on disk, so that a corpus of any size takes little memory."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from operator import attrgetter
from typing import TypeVar

import pyarrow

from seqrl.errors import InputError
from seqrl.nn.collector import without_collector
from seqrl.records import Example

BLOCK = 500  # examples that are packed, and read, together
TEXTS = ("source", "origin", "corpus", "source_prefix", "source_lang", "target_lang", "document", "audio_path")
FIELDS = (*TEXTS, "references", "context", "extra")
SCHEMA = pyarrow.schema([("fields", pyarrow.large_binary())])  # pickled; only this process can reach the file

Item = TypeVar("Item")


def in_blocks(items: Iterable[Item], size: int = BLOCK) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


class Store:
    """An Arrow file in the temporary folder. It has no name there, so it is gone when the process ends in any way."""

    def __init__(self, blocks: Iterable[Sequence[Example]]) -> None:
        """Every block but the last has BLOCK examples."""
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        options = pyarrow.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        try:
            # Reading makes millions of objects and no cycles, so searching for those is wasted.
            with without_collector(), pyarrow.ipc.new_file(file, SCHEMA, options=options) as writer:
                for block in blocks:
                    rows = map(pickle.dumps, map(attrgetter(*FIELDS), block))
                    writer.write(pyarrow.record_batch([list(rows)], SCHEMA))
        except OSError as error:
            folder = tempfile.gettempdir()
            raise InputError(f"cannot keep the corpus in {folder}: {error}. Set TMPDIR to another folder") from error
        # Reading blocks, and not mapping the file, keeps the process's resident memory flat.
        self._reader = pyarrow.ipc.open_file(file, options=pyarrow.ipc.IpcReadOptions(use_threads=False))

    def take(self, rows: Sequence[int]) -> list[Example]:
        """The examples at these places, which become their ids."""
        packed: dict[int, bytes] = {}
        for number, group in groupby(sorted(set(rows)), key=lambda row: row // BLOCK):
            block = self._reader.get_batch(number).column(0)
            packed |= {row: block[row % BLOCK].as_py() for row in group}
        return [Example(**dict(zip(FIELDS, pickle.loads(packed[row]), strict=True)), id=row) for row in rows]
