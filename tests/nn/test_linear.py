"""Products through oneDNN, whole and in slices."""

import pytest
import torch
from torch import nn

from seqrl.nn import linear
from seqrl.nn.internals import has_fbgemm


def take_slices(monkeypatch):
    monkeypatch.setattr(linear, "LARGE", 1)
    monkeypatch.setattr(linear, "SLICE", 16)


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize("count", [0, 1, 7])
def test_a_product_and_its_gradients_are_torchs(monkeypatch, sliced, count):
    monkeypatch.setattr(linear, "HAS_AVX512", True)
    if sliced:
        take_slices(monkeypatch)
    layer, rows, gradient = nn.Linear(5, 40), torch.randn(count, 9, requires_grad=True), torch.randn(count, 40)

    def results():
        output = layer(rows[:, :5])
        output[:, 3] -= 1  # as a search's rules do to the logits
        return output, *torch.autograd.grad(output, [rows, *layer.parameters()], gradient)

    expected = results()
    linear.speed_up_linears(layer)
    torch.testing.assert_close(results(), expected)


@pytest.mark.skipif(not has_fbgemm(), reason="this is no x86 CPU")
def test_slices_change_no_int8_product(monkeypatch):
    weight, bias, rows = torch.randn(40, 64), torch.randn(40), torch.randn(6, 64)
    whole = linear.in_int8(weight, bias)(rows)
    take_slices(monkeypatch)
    assert torch.equal(linear.in_int8(weight, bias)(rows), whole)
