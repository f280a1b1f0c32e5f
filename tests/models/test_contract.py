"""Stepping, teacher forcing and the model's own forward pass agree, for every family and implementation."""

import random
from collections import Counter

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from seqrl.models.generic import GenericEncoded
from seqrl.models.tuned import encoded, steppers
from seqrl.models.tuned.encoded import TunedEncoded
from seqrl.models.tuned.steppers import FixedStepper
from seqrl.nn import linear
from seqrl.search import SearchOptions
from tests import naive
from tests.models.walking import walk
from tests.scripted import all_outputs, fits, outputs_of, rescore


@pytest.fixture(params=["generic", "tuned", "fixed-shapes", "without-onednn"])
def load(request, tiny, device, monkeypatch):
    monkeypatch.setattr(steppers, "FIRST_CAPACITY", 2)  # so that the cache has to grow
    if request.param == "fixed-shapes":
        monkeypatch.setattr(encoded, "CompactStepper", FixedStepper)
    monkeypatch.setattr(linear, "HAS_AVX512", True)  # so that every CPU tests both kinds of product
    if request.param == "without-onednn":
        monkeypatch.setattr(linear, "has_onednn", lambda dtype: False)

    def load(family, examples):
        translator = tiny(family, tuned=request.param != "generic").to(device).eval()
        batch = translator.collate(examples).to(device)
        assert type(translator.encode(batch)) is (GenericEncoded if request.param == "generic" else TunedEncoded)
        return translator, batch

    return load


def test_stepping_equals_the_forward_pass_also_after_an_update(load, family, examples):
    translator, batch = load(family, examples)
    for seed in range(2):
        with torch.no_grad():
            walk(translator, batch, random.Random(seed))
        naive.cross_entropy(translator.model, batch, 0.0).backward()
        torch.optim.AdamW(translator.parameters(), lr=0.02, fused=True).step()


@pytest.mark.parametrize("options", [{}, {"sampling_topk": 5, "min_len": 3}, {"sampling_topp": 0.8}])
def test_rescoring_gives_the_samplers_log_probabilities(load, family, examples, options):
    translator, batch = load(family, examples)
    searcher = SearchOptions(sampling=True, beam_size=5, temperature=0.7, max_len_b=9, **options).build()
    samples = searcher(translator.encode(batch))
    rescored = rescore(searcher, translator.encode(batch), samples)
    torch.testing.assert_close(rescored.log_probs, samples.log_probs, rtol=1e-4, atol=1e-4)


def test_sample_frequencies_fit_the_models_distribution(load, examples):
    translator, batch = load("marian", examples[:1])
    size, pad, eos = (getattr(translator.codec.vocabulary, name) for name in ("size", "pad", "eos"))

    def probabilities(prefix):
        logits = naive.logits(translator.model, batch, 0, [*prefix, eos])[-1] / 0.7
        return logits.index_fill(0, batch.prompt.new_tensor(pad), -torch.inf).softmax(0).tolist()

    ordinary = [token for token in range(size) if token not in (pad, eos)]
    after = {prefix: probabilities(prefix) for prefix in [(), *((token,) for token in ordinary)]}
    expected = {
        output: after[()][output[0]] * (after[output[:1]][output[1]] if output[1:] else 1)
        for output in all_outputs(2, ordinary, eos)
    }
    searcher = SearchOptions(sampling=True, beam_size=5000, temperature=0.7, min_len=0, max_len_b=2, seed=0).build()
    assert fits(Counter(outputs_of(searcher(translator.encode(batch)))), expected)


class Waits(TorchDispatchMode):
    """Counts the operators for which a host has to wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.count = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        name = function.__name__.partition(".")[0]
        by_mask = name.startswith("index") and any(
            index is not None and index.dtype == torch.bool for x in arguments if isinstance(x, list) for index in x
        )
        self.count += by_mask or any(
            word in name for word in ("item", "local_scalar", "nonzero", "unique", "masked_sel")
        )
        return function(*arguments, **keywords or {})


@pytest.mark.parametrize("options", [{}, {"beam_size": 3}, {"sampling": True, "beam_size": 3, "sampling_topk": 4}])
def test_the_fixed_shape_search_reads_nothing_back_between_drops(tiny, examples, monkeypatch, options):
    monkeypatch.setattr("seqrl.search.loop.steps_between_drops", lambda device: 100)
    translator = tiny()
    source = translator.encode(translator.collate(examples))
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)

    def waits(steps):
        with Waits() as seen:
            SearchOptions(max_len_b=steps, **options).build()(source)
        return seen.count

    assert waits(3) == waits(12) > 0


def test_a_fixed_shape_step_can_be_replayed(tiny, examples, monkeypatch):
    """A trace, like a CUDA graph, repeats the same operators on the same tensors, whatever Python has done since."""

    def traced(step, device):
        step()
        return make_fx(step)()

    translator = tiny()
    batch, searcher = translator.collate(examples), SearchOptions(beam_size=3, max_len_b=12, min_len=9).build()
    expected = searcher(translator.encode(batch))
    monkeypatch.setattr(encoded, "CompactStepper", FixedStepper)
    monkeypatch.setattr(steppers, "FIRST_CAPACITY", 4)
    monkeypatch.setattr(linear, "has_onednn", lambda dtype: False)
    monkeypatch.setattr("seqrl.models.tuned.steppers.replayable", traced)
    torch.testing.assert_close(vars(searcher(translator.encode(batch))), vars(expected))
