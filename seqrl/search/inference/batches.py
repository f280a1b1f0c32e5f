"""Which examples are decoded together."""

from collections.abc import Sequence

from seqrl.core.translator import Collator
from seqrl.records import Example


def batches_by_length(collator: Collator, examples: Sequence[Example], batch_size: int) -> list[list[int]]:
    """The places of each batch's examples. Blank sources are in none."""
    order = [place for place, example in enumerate(examples) if example.source.strip()]
    order.sort(key=lambda place: -len(examples[place].source))
    keys = collator.batch_keys([examples[place] for place in order]) or [None] * len(order)
    groups: dict[object, list[int]] = {}
    for place, key in zip(order, keys, strict=True):
        groups.setdefault(key, []).append(place)
    return [
        group[start : start + batch_size] for group in groups.values() for start in range(0, len(group), batch_size)
    ]


def independent_parts(collator: Collator, examples: Sequence[Example], batch_size: int) -> list[list[int]]:
    """The places of parts that several processes can translate, each as one process would."""
    return collator.chains(examples) or batches_by_length(collator, examples, batch_size)
