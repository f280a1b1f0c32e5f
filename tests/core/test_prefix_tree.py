import pytest
import torch

from seqrl.core.encoded import Prefixes
from seqrl.records import Sequences


@pytest.mark.parametrize("seed", range(20))
def test_each_distinct_prefix_of_a_source_stands_once(seed):
    torch.manual_seed(seed)
    tokens, lengths = torch.randint(2, (3, 5, 4)), torch.randint(5, (3, 5))
    targets = Sequences(tokens, lengths)
    prefixes = Prefixes.of(targets)

    def prefix(row, length):
        return row // 5, *tokens.flatten(0, 1)[row, :length].tolist()

    listed = [prefix(int(row), length) for row, length in zip(*prefixes.locate(slice(None)), strict=True)]
    needed = [prefix(5 * source + sample, length) for source, sample, length in targets.mask.nonzero().tolist()]
    assert sorted(listed) == sorted(set(needed))
    assert [listed[number] for number in prefixes.index[targets.mask]] == needed
    assert targets.mask.flatten()[prefixes.positions].all()
