import shutil

import pytest
import torch
import transformers as hf

from seqrl.errors import InputError
from seqrl.models import Ensemble, Fusion
from seqrl.objective import Objective
from seqrl.records import Example
from seqrl.search import SearchOptions, translate
from tests import naive
from tests.scripted import Arbitrary, outputs_of, rescore

PAD, TEMPERATURE = 0, 0.7


@pytest.fixture
def members(tiny):
    return [tiny("t5").eval(), tiny("t5-gated", tuned=False).eval()]


@pytest.fixture
def lm(tiny_folder, tmp_path):
    config = hf.GPT2Config(vocab_size=30, n_embd=8, n_layer=1, n_head=2, n_positions=12, initializer_range=0.5)
    config.bos_token_id = config.eos_token_id = 1
    hf.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    hf.AutoTokenizer.from_pretrained(tiny_folder("t5")).save_pretrained(tmp_path)
    return str(tmp_path)


def log_probs(member, batch, source, output):
    logits = naive.logits(member.model, batch, source, output) / TEMPERATURE
    return logits.index_fill(1, torch.tensor(PAD), -torch.inf).log_softmax(-1)[range(len(output)), list(output)]


def assert_scores(translator, examples, expected):
    """A beam's token scores are `expected(batch, source, output)`, and the loss agrees with the sampler."""
    batch = translator.collate(examples)
    encoded, options = translator.encode(batch), {"temperature": TEMPERATURE, "max_len_b": 15, "min_len": 0}
    found = SearchOptions(3, **options).build()(encoded)
    for source in range(len(batch)):
        for k, output in enumerate(outputs_of(found, source)):
            torch.testing.assert_close(found.log_probs[source, k, : len(output)], expected(batch, source, output))
    sampler = SearchOptions(3, sampling=True, **options).build()
    samples = sampler(encoded)
    torch.testing.assert_close(rescore(sampler, encoded, samples).log_probs, samples.log_probs)


@pytest.mark.parametrize(
    ("options", "mix"),
    [
        ({}, lambda a, b: ((a.exp() + b.exp()) / 2).log()),
        ({"model_weights": [3, 1]}, lambda a, b: (0.75 * a.exp() + 0.25 * b.exp()).log()),
        ({"model_weights": [0.5, 2], "log_linear": True}, lambda a, b: 0.5 * a + 2 * b),
    ],
)
def test_an_ensemble_mixes_its_tempered_members(members, examples, options, mix):
    assert_scores(Ensemble(members, **options), examples, lambda *at: mix(*(log_probs(m, *at) for m in members)))


def test_fusion_adds_an_untempered_language_model_of_the_target_alone(members, examples, lm):
    model = hf.AutoModelForCausalLM.from_pretrained(lm)

    def expected(batch, source, output):
        own = model(torch.tensor([[1, *output[:-1]]])).logits[0].log_softmax(-1)[range(len(output)), list(output)]
        return log_probs(members[0], batch, source, output) + 0.3 * own

    assert_scores(Fusion(members[0], lm, lm_weight=0.3), examples, expected)


def test_every_member_of_a_fused_ensemble_trains_and_the_language_model_does_not(members, examples, lm):
    translator = Fusion(Ensemble(members), lm).train()
    Objective([Arbitrary()], lambda_ratio=1, max_decoding_len=5)(
        translator, translator.collate(examples)
    ).loss.backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for member in members for p in member.parameters())
    assert all(p.grad is None for p in translator.lm.parameters())


def test_models_that_differ_are_refused(tiny, members, lm):
    with pytest.raises(InputError, match="vocabulary of model 2 differs"):
        Ensemble([members[0], tiny("marian")])  # of the same size
    with pytest.raises(InputError, match=r"model 2 .* differ in: source_prefix"):
        Ensemble([members[0], tiny(source_prefix="say ")])
    with pytest.raises(InputError, match=r"vocabulary of .* differs"):
        Fusion(tiny("marian"), lm)
    with pytest.raises(InputError, match="model_weights has 1 for 2"):
        Ensemble(members, [1.0])


def test_a_language_model_that_lacks_weights_is_refused(members, lm, tmp_path):
    config = hf.AutoConfig.from_pretrained(shutil.copytree(lm, tmp_path / "lm"))
    config.num_hidden_layers += 1
    config.save_pretrained(tmp_path / "lm")
    with pytest.raises(InputError, match=r"no fitting weights .*: it is no trained language model"):
        Fusion(members[0], str(tmp_path / "lm"))


def test_a_reference_that_is_too_long_for_the_language_model_is_named(members, lm):
    translator, examples = Fusion(members[0], lm), [Example("a", ["a" * n], origin=f"in.tsv:{n}") for n in (10, 11)]
    searcher = SearchOptions(score_reference=True).build()
    assert len(translate(translator, searcher, examples[:1])[0].tokens) == 12
    with pytest.raises(InputError, match=r"in\.tsv:11 .* 13 tokens, and the language model takes 12"):
        translate(translator, searcher, examples)
