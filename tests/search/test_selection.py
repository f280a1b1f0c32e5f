from collections import Counter

import pytest
import torch

from seqrl.search.strategies.base import draw, top
from seqrl.search.strategies.sampling import uniform
from tests.scripted import fits

SIZES = [5, 128, 1000, 6144, 6151]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("count", [1, 2, 5])
def test_top_equals_topk(size, count):
    scores = torch.randn(3, 7, size)
    scores[0, :, -3:] += 9  # the best are together, in the last block
    scores[1, :, ::2] -= 99
    best, tokens = top(scores, count)
    assert torch.equal(best, scores.topk(count).values)
    assert torch.equal(tokens, scores.topk(count).indices)


def test_a_tie_goes_to_the_lowest_token():
    scores = torch.zeros(1, 6151).index_fill(1, torch.tensor([700, 701, 4000]), 1)
    assert top(scores, 1)[1].item() == 700


@pytest.mark.parametrize("size", SIZES)
def test_draws_fit_their_distribution(size):
    probabilities = (2 * torch.randn(size)).index_fill(0, torch.arange(0, size, 3), -torch.inf).softmax(0)
    tokens = draw(probabilities.expand(20_000, -1), uniform(torch.arange(20_000), step=0))
    assert fits(Counter(tokens[:, 0].tolist()), dict(enumerate(probabilities.tolist())))


def test_extreme_draws_fall_on_possible_tokens():
    probabilities = torch.zeros(2, 1000)
    probabilities[:, 300:700] = 0.99 / 400  # a sum that ends below 1
    assert draw(probabilities, torch.tensor([2**-24, 1 - 2**-24])).flatten().tolist() == [300, 699]


def test_streams_are_uniform_and_independent_across_steps():
    first, second = ((uniform(torch.arange(20_000), step) * 8).long() for step in (0, 1))
    assert fits(Counter((8 * first + second).tolist()), dict.fromkeys(range(64), 1 / 64))


def test_a_gpus_rounding_gives_a_banned_token_no_probability(monkeypatch):
    """A sum in parallel may rise where it adds 0."""
    cumsum = torch.Tensor.cumsum
    monkeypatch.setattr(torch.Tensor, "cumsum", lambda x, dim: cumsum(x, dim) + 1e-3 * torch.arange(x.size(dim)))
    probabilities, draws = torch.tensor([[0.5, 0, 0, 0.5, 0]] * 10_000), torch.linspace(1e-6, 1 - 1e-6, 10_000)
    assert set(draw(probabilities, draws).flatten().tolist()) > {0, 3}
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert set(draw(probabilities, draws).flatten().tolist()) == {0, 3}
