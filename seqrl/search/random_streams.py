"""Random numbers that are a hash of seed, example, sample and step, and so do not depend on batching or device."""

from collections.abc import Sequence
from hashlib import blake2b

import torch
from torch import Tensor

from seqrl.records import Example

# The constants of SplitMix64 (Steele, Lea and Flood 2014), as signed integers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)


def stream_keys(seed: int, examples: Sequence[Example], streams: int) -> Tensor:
    """[B * streams] the keys of independent random streams, `streams` for each example."""
    names = (f"{seed} {example.id} {stream} {example.source}" for example in examples for stream in range(streams))
    digests = (blake2b(name.encode(), digest_size=8).digest() for name in names)
    return torch.tensor([int.from_bytes(digest, signed=True) for digest in digests])


def uniform(keys: Tensor, step: int | Tensor) -> Tensor:
    """Each stream's number in (0, 1) for this step."""
    state = keys + (torch.ones_like(keys) + step) * _INCREMENT
    for shift, multiplier in zip((30, 27), _MULTIPLIERS, strict=True):
        state = (state ^ _top_bits(state, 64 - shift)) * multiplier
    return (_top_bits(state, 23).float() + 0.5) / 2**23


def _top_bits(state: Tensor, count: int) -> Tensor:
    return (state >> (64 - count)).bitwise_and((1 << count) - 1)
