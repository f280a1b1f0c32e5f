"""A validation set for corpora that come without one."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from seqrl.errors import require
from seqrl.records import Example

Record = TypeVar("Record", bound=Example)
Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def source_key(example: Example) -> int:
    """Equal for the same source, and 0 for an empty one. Only its equality means anything to another process."""
    text = example.source.strip().replace(" ", "").replace("\xa0", "")  # spacing does not make a new sentence
    return hash(example.audio_path or text)


def source_keys(examples: Iterable[Example]) -> Numbers:
    return np.fromiter(map(source_key, examples), np.int64)


def hold_out(examples: Sequence[Record], size: int, seed: int) -> tuple[list[Record], list[Record]]:
    """Split into training and about `size` validation examples, both in their original order and with their ids.

    Examples with the same source stay on one side, so that validation never scores a sentence that was trained on.
    """
    keys = source_keys(examples)
    held = np.isin(keys, keys_to_hold_out(keys, size, seed))
    return list(compress(examples, ~held)), list(compress(examples, held))


def keys_to_hold_out(keys: Numbers, size: int, seed: int) -> Numbers:
    require(size >= 0, f"val_size must be 0 or more, not {size}.")
    if size == 0:
        return keys[:0]
    _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    order = np.argsort(firsts)  # by place, because keys differ between processes
    order = np.random.default_rng(seed).permutation(order[keys[firsts[order]] != 0])
    fitting = order[counts[order] <= size]
    chosen, room = [], size
    for group in fitting:
        if counts[group] <= room:
            chosen.append(group)
            room -= counts[group]
        if room == 0:
            break
    chosen = chosen or list(order[:1])  # a source that alone exceeds `size` is the last resort
    require(
        len(chosen) < len(order),
        f"val_size: holding out {size} of {len(keys)} examples for validation leaves nothing to train on.",
    )
    return keys[firsts[chosen]]
