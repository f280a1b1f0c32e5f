"""Searches on a GPU give the CPU's results, from graphs that are recorded once."""

import random
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import transformers as hf

from seqrl.models import Ensemble, LoRA, TwoPass
from seqrl.models.tuned import steppers, workspace
from seqrl.models.tuned.encoded import Tuned
from seqrl.models.tuned.steppers import FixedStepper
from seqrl.rewards import CrossEncoder, EmbeddingSimilarity
from seqrl.search import SearchOptions, translate_nbest
from seqrl.search.strategies.base import draw
from tests.models.test_llama import build
from tests.models.walking import walk

STRATEGIES = {
    "greedy": {"print_alignment": "hard"},
    "beam": {"beam_size": 3, "nbest": 2, "no_repeat_ngram_size": 2, "repetition_penalty": 1.2, "min_len": 2},
    "sampling": {"sampling": True, "beam_size": 3, "nbest": 3, "sampling_topk": 5, "sampling_topp": 0.9, "seed": 0},
    "diverse": {"beam_size": 4, "diverse_beam_groups": 2},
    "siblings": {"beam_size": 2, "diversity_rate": 0.5},
    "lexical": {"beam_size": 3, "constraints": "unordered"},
    "trie": {"beam_size": 2, "allowed_outputs": ["ja", "nein", "hund"]},
}


@pytest.fixture(autouse=True)
def _small_cache(monkeypatch):
    monkeypatch.setattr(steppers, "FIRST_CAPACITY", 4)


def assert_as_on_cpu(translator, examples, **options):
    searcher = SearchOptions(**{"max_len_b": 6} | options).build()
    models = translator, deepcopy(translator).cpu()
    found, expected = ([one for row in translate_nbest(m, searcher, examples) for one in row] for m in models)
    assert [(one.tokens, one.alignment) for one in found] == [(one.tokens, one.alignment) for one in expected]
    assert [one.score for one in found] == pytest.approx([one.score for one in expected], abs=1e-3)


def update(translator):
    with torch.no_grad():
        for parameter in translator.parameters():
            parameter += 0.05 * torch.randn_like(parameter)


@pytest.mark.parametrize("name", STRATEGIES)
def test_each_strategy(tiny, examples, name, caplog):
    examples = [replace(example, constraints=["ja"] * (name == "lexical")) for example in examples]
    assert_as_on_cpu(tiny("marian").cuda().eval(), examples, **STRATEGIES[name])
    assert "slower" not in caplog.text


@pytest.mark.parametrize("kind", ["t5", "mbart", "lora", "wait-k", "llama", "gemma3", "two-pass", "ensemble"])
def test_graphs_outlast_searches_and_updates(tiny, tiny_folder, examples, counts, kind, caplog):
    translator = {
        "lora": lambda: tiny(lora=LoRA(2)),
        "wait-k": lambda: tiny(wait_k=2),
        "gemma3": lambda: build(kind),
        "two-pass": lambda: TwoPass(tiny_folder()),
        "ensemble": lambda: Ensemble([tiny()] * 2),  # one model in two searches at once
    }.get(kind, lambda: tiny(kind))()
    assert_as_on_cpu(translator.cuda().eval(), examples, beam_size=2, min_len=5)
    assert counts.pop("captures")
    update(translator)
    others = [replace(example, source=example.source[::-1][:-1]) for example in examples]
    assert_as_on_cpu(translator, others, beam_size=2, min_len=5)
    assert counts["captures"] == 0
    assert "slower" not in caplog.text


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_stepping_with_sources_added_to_fill_a_size(tiny, examples, family):
    translator = tiny(family).cuda().eval()
    with torch.no_grad():
        walk(translator, translator.collate([*examples, examples[1]]).to("cuda"), random.Random(0))


def test_sampling_copies_the_cache_only_for_its_first_token(tiny, examples, monkeypatch):
    calls, real = [], FixedStepper._give_each_row_a_place
    translator = tiny("marian").cuda().eval()
    with torch.no_grad():
        translator.encode(translator.collate(examples).to("cuda"))  # the self-check
    monkeypatch.setattr(FixedStepper, "_give_each_row_a_place", lambda self: calls.append(None) or real(self))
    # Some sources end before the eighth token, so their rows are dropped there.
    options = {"sampling": True, "temperature": 0.7, "seed": 0, "max_len_a": 0.6, "max_len_b": 1, "min_len_a": 0.5}
    assert_as_on_cpu(translator, examples, beam_size=3, nbest=3, **options)
    assert len(calls) == 1


def test_tf32_keeps_the_tuned_path(tiny, examples, request, caplog):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision("high")
    translator = tiny("llama").cuda().eval()
    assert isinstance(translator.encode(translator.collate(examples).to("cuda")), Tuned), caplog.text


def test_no_rounding_of_a_sum_lets_a_banned_token_be_drawn(simulator, monkeypatch):
    monkeypatch.setitem(simulator.state, "rounding", 0.5)
    probabilities = torch.tensor([0.5, 0, 0, 0.5, 0, 0], device="cuda").repeat(99, 1)
    assert set(draw(probabilities, torch.linspace(0.01, 0.99, 99, device="cuda")).flatten().tolist()) == {0, 3}


def test_a_search_too_large_to_keep_is_recorded_each_time(tiny, examples, counts, monkeypatch):
    monkeypatch.setattr(workspace, "KEPT_SHARE", 20_000 / torch.cuda.get_device_properties(0).total_memory)
    translator = tiny().cuda().eval()
    for _ in range(2):
        assert_as_on_cpu(translator, examples, beam_size=2, min_len=5)
        assert counts.pop("captures") >= 2


@pytest.mark.parametrize("family", ["t5", "llama"])
@pytest.mark.parametrize("options", [{}, {"beam_size": 3}, {"sampling": True, "beam_size": 3, "sampling_topk": 4}])
def test_the_host_waits_once_in_eight_tokens(tiny, examples, simulator, family, options):
    translator = tiny(family).cuda().eval()

    def waits(tokens):
        simulator.waits.clear()
        with torch.no_grad():
            SearchOptions(min_len=tokens, max_len_b=tokens, **options).build()(encoded)
        return simulator.waits.total()

    with torch.no_grad():
        encoded = translator.encode(translator.collate(examples).to("cuda"))
    waits(16)
    assert waits(16) - waits(8) == 1, simulator.waits
    assert waits(8) <= 25, simulator.waits


@pytest.mark.parametrize(
    ("reward", "model"), [(CrossEncoder, hf.BertForSequenceClassification), (EmbeddingSimilarity, hf.BertModel)]
)
def test_reward_models(save_encoder, examples, counts, reward, model):
    folder, texts = save_encoder(model, num_labels=1), [["die katze", "hund"]] * len(examples)
    devices, on_gpu = set(), reward(folder)  # which tries the model on the CPU
    counts.clear()
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, *_: devices.update(one.device.type for one in module.parameters(recurse=False))
    ):
        found = on_gpu.totals(examples, texts)
    assert devices == {"cuda"}
    assert not counts["attention open to cuDNN"]
    torch.testing.assert_close(found, reward(folder, device="cpu").totals(examples, texts))
