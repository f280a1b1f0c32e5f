"""Weights that are laid out once, in fp32 or int8."""

import pytest
import torch

from seqrl.models import LoRA
from seqrl.nn import linear
from seqrl.nn.internals import has_fbgemm
from seqrl.nn.linear import in_int8
from seqrl.search import SearchOptions, fixed_weights, translate
from tests import naive

needs_int8 = pytest.mark.skipif(not has_fbgemm(), reason="this is no x86 CPU")


def test_weights_are_laid_out_once_for_all_batches_and_again_after_the_block(tiny, examples, monkeypatch):
    translator, searcher, calls, multiplier = tiny().eval(), SearchOptions(max_len_b=4).build(), [], linear._multiplier
    monkeypatch.setattr(linear, "_multiplier", lambda *given: calls.append(None) or multiplier(*given))
    before = translate(translator, searcher, examples)
    once = len(calls)
    with fixed_weights():
        for _ in range(2):
            translate(translator, searcher, examples, batch_size=1)
    assert len(calls) == 2 * once > 0
    with torch.no_grad():
        translator.model.decoder.block[0].layer[0].SelfAttention.v.weight.neg_()
    assert translate(translator, searcher, examples)[0].score != before[0].score


@needs_int8
@pytest.mark.parametrize("width", [64, 33])
def test_int8_products_are_close_whatever_a_rows_size_or_its_neighbours(width):
    weight, bias = torch.randn(40, width) * torch.logspace(-3, 2, 40)[:, None], torch.randn(40)
    rows = torch.randn(6, width) * torch.tensor([0, 1e-4, 1, 1, 30, 1e4])[:, None]
    found = in_int8(weight, None)(rows)
    scale = rows.norm(dim=1, keepdim=True) * weight.norm(dim=1) / width**0.5
    assert ((found - rows @ weight.T).abs() <= 0.06 * scale + 1e-12).all()
    assert torch.equal(in_int8(weight, bias)(rows[2:3]), found[2:3] + bias)


@needs_int8
def test_int8_sums_do_not_overflow():
    signs = torch.tensor([1.0, -1.0])  # so that the rows share no direction, which would stay exact
    found = in_int8(signs[:, None].repeat(1, 64), None)(torch.ones(3, 64))
    torch.testing.assert_close(found, 64 * signs.expand(3, 2), rtol=0.01, atol=0)


@needs_int8
def test_int8_keeps_the_differences_that_a_large_shared_input_would_drown():
    weight, rows = torch.randn(200, 64), torch.randn(5, 64)
    weight[:, 0], rows[:, 0] = 30, 100
    errors = in_int8(weight, None)(rows) - rows @ weight.T
    assert errors.std(dim=1).max() < 0.03 * (rows @ weight.T).std(dim=1).min()


@needs_int8
@pytest.mark.parametrize("options", [{"family": "marian"}, {"family": "llama"}, {"lora": LoRA(2)}])
def test_int8_scores_are_near_the_models_and_do_not_depend_on_the_batch(tiny, examples, options):
    translator, searcher = tiny(**options).eval(), SearchOptions(score_reference=True).build()
    with torch.no_grad():
        for name, parameter in translator.named_parameters():
            parameter += 0.1 * torch.randn_like(parameter) * ("lora_B" in name)

    def scores(batch_size):
        return torch.tensor([one.score for one in translate(translator, searcher, examples, batch_size)])

    exact = scores(4)
    with fixed_weights(int8=True):
        assert 1e-5 < naive.relative_error(scores(4), exact) < 0.02
        torch.testing.assert_close(scores(1), scores(4), rtol=2e-3, atol=0)
    assert torch.equal(scores(4), exact)
