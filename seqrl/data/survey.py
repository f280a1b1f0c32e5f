"""What one pass over a corpus learns about it, without a tokenizer."""

import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from unicodedata import normalize

import numpy as np

from seqrl.data.split import source_key
from seqrl.records import Example


class Survey:
    """A few numbers for each example, and a count of each character."""

    def __init__(self) -> None:
        self.source_keys, self.pair_keys = array("q"), array("q")
        self.sizes = array("i")  # of the longer side, in bytes; no tokenizer makes more tokens than that of a text
        self.has_references = array("b")
        self.characters = np.zeros(sys.maxunicode + 1, dtype=np.int64)  # by code point

    def watch(self, blocks: Iterable[Sequence[Example]]) -> Iterator[Sequence[Example]]:
        """Passes the blocks on."""
        for block in blocks:
            sources = [example.source for example in block]
            targets = [example.references[0] if example.references else "" for example in block]
            keys = list(map(source_key, block))
            self.source_keys.extend(keys)
            self.pair_keys.extend(map(hash, zip(keys, targets, strict=True)))
            self.sizes.extend(map(max, _sizes(sources), _sizes(targets)))
            self.has_references.extend(map(bool, targets))
            counts = np.bincount(np.frombuffer("".join(sources + targets).encode("utf-32-le"), dtype=np.uint32))
            self.characters[: len(counts)] += counts
            yield block


def _sizes(texts: Iterable[str]) -> list[int]:
    # Many tokenizers normalise a text first, which can make it longer.
    return [
        len(text) if text.isascii() else max(len(text.encode()), len(normalize("NFKC", text).encode()))
        for text in texts
    ]
