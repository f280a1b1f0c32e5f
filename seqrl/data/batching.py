"""Which examples share a batch, and in what order the batches come. Both follow from a seed and the epoch alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqrl.data.split import Numbers


def draw(size: int, start: int, count: int, *seed: int) -> Numbers:
    """A stretch of an endless row of shuffles of `size` items, in which each comes once before any comes again."""
    rounds = range(start // size, (start + count - 1) // size + 1)
    shuffles = [np.random.default_rng([*seed, number]).permutation(size) for number in rounds]
    return (shuffles[0] if len(shuffles) == 1 else np.concatenate(shuffles))[start % size :][:count]


@dataclass(frozen=True)
class Epoch:
    order: Numbers  # of the examples
    bounds: Numbers  # [batches, 2] each one's start and end in that order

    def __len__(self) -> int:
        return len(self.bounds)

    def batch(self, number: int) -> Numbers:
        """Past the end, the batches start again."""
        start, end = self.bounds[number % len(self)]
        return self.order[start:end]


@dataclass(frozen=True)
class Batching:
    """Batches of corpora that are laid end to end.

    Args:
        sizes: The examples of each corpus.
        batch_size: The most examples in a batch.
        lengths: Each example's. With them, a batch holds examples of about one length.
        max_tokens: The most of a batch's examples times its longest one's length. A longer example is alone.
        weights: Each corpus's share of an epoch, relative to the others'. By default each example comes once.
        groups: Each example's. With them, a batch holds examples of one group.
    """

    sizes: Sequence[int]
    batch_size: int | None
    lengths: Numbers | None = None
    max_tokens: int | None = None
    weights: Sequence[float] | None = None
    groups: Numbers | None = None

    def epoch(self, seed: int, number: int) -> Epoch:
        random = np.random.default_rng([seed, number])
        order = self._examples(seed, number)
        random.shuffle(order)
        if self.lengths is None and self.groups is None:
            return Epoch(order, self._cut(order))
        if self.lengths is not None:
            order = order[np.argsort(-self.lengths[order], kind="stable")]
        starts = [0]
        if self.groups is not None:
            order = order[np.argsort(self.groups[order], kind="stable")]
            starts += (np.flatnonzero(np.diff(self.groups[order])) + 1).tolist()
        parts = zip(starts, np.split(order, starts[1:]), strict=True)
        return Epoch(order, random.permutation(np.concatenate([start + self._cut(part) for start, part in parts])))

    def _examples(self, seed: int, epoch: int) -> Numbers:
        total = sum(self.sizes)
        if self.weights is None:
            return np.arange(total)
        counts = [max(1, round(total * weight / sum(self.weights))) for weight in self.weights]
        corpora = enumerate(zip(self.sizes, counts, strict=True))
        parts = [sum(self.sizes[:n]) + draw(size, epoch * count, count, seed, n, 1) for n, (size, count) in corpora]
        return np.concatenate(parts)

    def _cut(self, order: Numbers) -> Numbers:
        most = self.batch_size or len(order)
        if self.max_tokens is None or self.lengths is None:
            starts = np.arange(0, len(order), most)
        else:
            bounds = [0]
            while bounds[-1] < len(order):
                longest = int(self.lengths[order[bounds[-1]]])
                bounds.append(bounds[-1] + min(most, max(1, self.max_tokens // longest)))
            starts = np.array(bounds[:-1])
        return np.stack([starts, np.append(starts[1:], len(order))], axis=1)
