from collections import Counter

import numpy as np
import pytest

from seqrl.data.batching import Batching

LENGTHS = np.random.default_rng(0).integers(1, 40, 300)


def batches(batching, seed=0, number=0):
    epoch = batching.epoch(seed, number)
    return [epoch.batch(place).tolist() for place in range(len(epoch))]


@pytest.mark.parametrize("batching", [Batching([200, 100], 7), Batching([300], None, LENGTHS, 100)])
def test_each_epoch_has_every_example_once_in_new_batches(batching):
    first, second = batches(batching), batches(batching, number=1)
    for epoch in (first, second):
        assert sorted(place for batch in epoch for place in batch) == list(range(300))
    assert len(first) == len(second)
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < len(first) / 4
    assert batches(batching) == first != batches(batching, seed=1)


def test_batches_by_tokens_hold_like_lengths_in_a_random_order():
    lengths = [LENGTHS[batch] for batch in batches(Batching([300], 12, LENGTHS, 36))]
    assert all(len(own) <= 12 and (len(own) * own.max() <= 36 or len(own) == 1) for own in lengths)
    assert sum(len(own) * own.max() for own in lengths) < 1.02 * LENGTHS.sum()
    assert abs(np.corrcoef(range(len(lengths)), [own.max() for own in lengths])[0, 1]) < 0.3


def test_weights_set_the_shares_and_no_example_is_passed_over():
    batching = Batching([90, 10], 8, weights=[3, 7])
    seen = Counter(place for number in range(3) for batch in batches(batching, number=number) for place in batch)
    assert seen == dict.fromkeys(range(90), 1) | dict.fromkeys(range(90, 100), 21)
