"""A translator's training corpora, of any size: what is usable in them, and what is worth knowing before training."""

import logging
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, overload
from unicodedata import is_normalized, normalize

import numpy as np
import pyarrow
from numpy.typing import NDArray

from seqrl.core.translator import Translator
from seqrl.data.lost_text import ADD_TOKENS, LostText
from seqrl.data.split import Mask, Numbers, keys_to_hold_out, source_key
from seqrl.errors import InputError, require
from seqrl.lazy import without_collector
from seqrl.records import BLOCK, Example, in_blocks

log = logging.getLogger(__name__)

# A corpus is checked, and tokenised for batches by token count, whole or else by a sample.
LARGEST_WHOLE, SAMPLE_SIZE = 50_000, 5_000
MOST_BYTES_PER_TOKEN = 100  # a text that would need more is too long, and is not tokenised
TEXTS = ("source", "origin", "corpus", "source_prefix", "source_lang", "target_lang", "document", "audio_path")
FIELDS = (*TEXTS, "references", "context", "extra")
SCHEMA = pyarrow.schema([("fields", pyarrow.large_binary())])  # pickled; only this process can reach the file


class TrainingSet(Sequence[Example]):
    """Corpora laid end to end, without the pairs that are empty or too long. `option` names it in messages."""

    def __init__(self, corpora: Iterable[Iterable[Example]], translator: Translator, option: str) -> None:
        self._translator, self.option = translator, option
        self._ends: list[int] = []  # of each corpus in the store
        survey = _Survey(translator)
        self._store = Store(survey.watch(in_blocks(self._joined(corpora))))
        self._keys, self._sizes = np.asarray(survey.source_keys), np.asarray(survey.sizes)
        self._groups = np.asarray(survey.groups)
        self._rows: Numbers = np.arange(len(self._keys))  # the store's rows that are in use
        has_references = np.asarray(survey.has_references, dtype=bool)
        is_parallel = [np.full(len(rows), has_references[rows].any()) for rows in self._by_corpus()]
        self.drop((self._keys == 0) | (np.concatenate(is_parallel) & ~has_references), "with an empty side")
        self.drop(self._too_long(), "longer than the translator's max_length")
        self._report_duplicates(np.asarray(survey.pair_keys)[self._rows])
        survey.lost_text.warn(option, ADD_TOKENS)

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice | Numbers) -> list[Example]: ...
    def __getitem__(self, index: Any) -> Example | list[Example]:
        rows = self._rows[index]
        return self._store.take(rows.tolist()) if rows.ndim else self._store.take([int(rows)])[0]

    @property
    def sizes(self) -> list[int]:
        """The examples of each corpus."""
        return [len(rows) for rows in self._by_corpus()]

    @property
    def groups(self) -> Numbers | None:
        """Only examples with equal numbers may share a batch. None if any may."""
        return self._groups[self._rows] if len(self._groups) else None

    def sample(self) -> list[Example]:
        """Evenly spaced examples of each corpus; of a small one, all."""
        return self._store.take(np.concatenate([_spaced(rows) for rows in self._by_corpus()]).tolist())

    def lengths(self) -> Numbers:
        """The tokens of each example's longer side. Outside the sample they are estimated from its bytes."""
        parts = []
        for rows in self._by_corpus():
            sample, frame = _spaced(rows), self._frame(rows)
            exact = self._count_tokens(sample)
            rate = max(0, (exact - frame).sum()) / max(1, self._sizes[sample].sum())
            parts.append(frame + np.ceil(rate * self._sizes[rows]).astype(np.int64))
            parts[-1][np.searchsorted(rows, sample)] = exact
        return np.concatenate(parts)

    def hold_out(self, sizes: Sequence[int], seed: int) -> list[Example]:
        """Takes about that many examples out of each corpus, and with them all others that have their sources."""
        keys = [keys_to_hold_out(self._keys[r], size, seed) for r, size in zip(self._by_corpus(), sizes, strict=True)]
        held = np.isin(self._keys[self._rows], np.concatenate(keys))
        examples, self._rows = self._store.take(self._rows[held].tolist()), self._rows[~held]
        require(all(self.sizes), "val_size: holding out that many leaves nothing to train on in one of the corpora.")
        return examples

    @property
    def source_keys(self) -> Numbers:
        return self._keys[self._rows]

    def drop(self, unwanted: Mask, why: str) -> None:
        total, bad, self._rows = len(self), self._rows[unwanted], self._rows[~unwanted]
        for start, size in zip([0, *self._ends], self.sizes, strict=False):
            where = first_origins(self._store.take(bad[bad >= start][:4].tolist()))
            require(size > 0, f"{self.option} has only examples {why}: {where}")
        if len(bad):
            where = first_origins(self._store.take(bad[:4].tolist()))
            log.warning("Leaving out %d of %d examples of %s %s: %s", len(bad), total, self.option, why, where)

    def _joined(self, corpora: Iterable[Iterable[Example]]) -> Iterator[Example]:
        count = 0
        for corpus in corpora:
            for count, example in enumerate(corpus, start=count + 1):  # noqa: B007, B020
                yield example
            self._ends.append(count)

    def _by_corpus(self) -> list[Numbers]:
        return np.split(self._rows, np.searchsorted(self._rows, self._ends[:-1]))

    def _frame(self, rows: Numbers) -> int:
        """The tokens that a corpus's prefix and the special tokens add to a text."""
        [first] = self._store.take([int(rows[0])])
        return self._translator.lengths([replace(first, source="", references=[], context=[])])[0]

    def _count_tokens(self, rows: Numbers) -> Numbers:
        parts = (self._translator.lengths(self._store.take(part)) for part in in_blocks(rows.tolist()))
        return np.fromiter(chain.from_iterable(parts), np.int64)

    def _too_long(self) -> Mask:
        """Only what might be too long is tokenised. A decoder-only model has one limit for both sides together."""
        limit, verdicts = self._translator.max_length, []
        for rows in self._by_corpus():
            too_long = self._sizes[rows] > MOST_BYTES_PER_TOKEN * limit
            unsure = ~too_long & (self._sizes[rows] + self._frame(rows) + 1 >= limit // 2)
            too_long[unsure] = self._count_tokens(rows[unsure]) > limit
            verdicts.append(too_long)
        return np.concatenate(verdicts)

    def _report_duplicates(self, keys: Numbers) -> None:
        repeats = np.ones(len(keys), dtype=bool)
        repeats[np.unique(keys, return_index=True)[1]] = False
        where = first_origins(self[np.flatnonzero(repeats)[:4]])
        ending = f", of which {repeats.sum():,} repeat an earlier one, and are kept: {where}" if where else "."
        log.info("%s has %s usable examples%s", self.option, f"{len(self):,}", ending)


class _Survey:
    """What one pass learns without tokenising: a few numbers for each example, and the text that would be lost."""

    def __init__(self, translator: Translator) -> None:
        self._translator = translator
        self.groups = array("i")  # the number of each one's batch key, if the translator has such keys
        self._numbers: dict[Hashable, int] = {}
        self.source_keys, self.pair_keys = array("q"), array("q")
        self.sizes = array("i")  # of the longer side, in bytes; no tokenizer makes more tokens than that of a text
        self.has_references = array("b")
        self.lost_text = LostText(translator)

    def watch(self, blocks: Iterable[Sequence[Example]]) -> Iterator[Sequence[Example]]:
        """Passes the blocks on."""
        for block in blocks:
            sources = ["" if self._translator.hears else example.source for example in block]
            targets = [example.references[0] if example.references else "" for example in block]
            keys = list(map(source_key, block))
            self.source_keys.extend(keys)
            self.pair_keys.extend(map(hash, zip(keys, targets, strict=True)))
            batch_keys = self._translator.batch_keys(block) or ()
            self.groups.extend(self._numbers.setdefault(key, len(self._numbers)) for key in batch_keys)
            self.has_references.extend(map(bool, targets))
            self.lost_text.watch(block)
            # Many tokenizers normalise a text first, and a few characters then grow.
            grows = not is_normalized("NFKC", " ".join(sources + targets))
            self.sizes.frombytes(np.maximum(_sizes(sources, grows), _sizes(targets, grows)).tobytes())
            yield block


def _sizes(texts: Sequence[str], grows: bool) -> NDArray[np.intc]:
    sizes = np.fromiter(map(len, map(str.encode, texts)), np.intc)
    return np.maximum(sizes, _sizes([normalize("NFKC", text) for text in texts], False)) if grows else sizes


def first_origins(examples: Sequence[Example]) -> str:
    return ", ".join(example.origin for example in examples[:3]) + (", ..." if len(examples) > 3 else "")


def _spaced(rows: Numbers) -> Numbers:
    return rows if len(rows) <= LARGEST_WHOLE else rows[:: len(rows) // SAMPLE_SIZE]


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
