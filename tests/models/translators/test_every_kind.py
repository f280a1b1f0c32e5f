"""What holds for every kind of translator: the contract, the losses, saving, and ensembles."""

import random
from dataclasses import replace

import pytest
import torch

from seqrl.core.encoded import Prefixes
from seqrl.criteria import LeaveOneOut
from seqrl.models import AutoTranslator, Ensemble, LoRA, PerPair
from seqrl.models.tuned import encoded
from seqrl.models.tuned.steppers import FixedStepper
from seqrl.objective import Objective
from seqrl.records import Sequences
from seqrl.search import SearchOptions, translate
from tests import naive
from tests.models.walking import walk
from tests.scripted import Arbitrary, rescore
from tests.tiny_others import OTHERS

TAGS = {"tags": ["U", "L", "X"]}
PLAIN = {name: (name, {}) for name in OTHERS} | {
    "whisper-generic": ("whisper", {"tuned": False}),
    "context-sources": ("t5", {"context": "sources", "context_size": 2}),
    "context-outputs": ("llama", {"context": "outputs"}),
    "context-audio": ("whisper", {"context": "sources"}),
    "language-prefixes": ("t5", {"language_prefixes": {"de": "to german "}, "target_lang": "de"}),
}
KINDS = PLAIN | {
    "wait-k": ("t5", {"wait_k": 2, "source_prefix": "say "}),
    "wait-k-nllb": ("nllb", {"wait_k": 1}),
    "wait-k-generic": ("bart", {"wait_k": 3, "tuned": False}),
    "tags": ("marian", TAGS),
    "tags-decoder-only": ("gpt2", TAGS),
    "tags-speech": ("whisper", TAGS),
}


@pytest.fixture
def load(tiny, examples, spoken, device):
    def load(kind, **more):
        family, options = KINDS[kind]
        translator = tiny(family, **options | more).to(device).eval()
        with torch.no_grad():
            for name, parameter in translator.named_parameters():
                if "seqrl_tags" in name:
                    parameter.normal_(std=0.5)
        corpus = spoken if translator.hears else examples
        corpus = [replace(e, extra={"tags": ["U", "L", "X", "L", "U"][: len(e.references[0].split())]}) for e in corpus]
        return translator, translator.collate(list(translator.read(corpus))).to(device)

    return load


def forced(translator, batch, source, output):
    """The logits of one source's output, in a batch of its own."""
    alone = translator.collate([batch.examples[source]]).to(translator.device)
    tokens = alone.prompt.new_tensor([[output]])
    return translator.encode(alone).force(Prefixes.of(Sequences(tokens, tokens.new_tensor([[len(output)]]))))(
        slice(None)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_stepping_equals_teacher_forcing_also_after_an_update(load, kind):
    translator, batch = load(kind)
    size = translator.vocabulary.size
    choices = (5, 6 + size, 6 + 2 * size) if translator.vocabulary.tags else (5, 6)
    for seed in range(2):
        with torch.no_grad():
            walk(translator, batch, random.Random(seed), lambda *row: forced(translator, batch, *row), choices)
        Objective().cross_entropy(translator, batch).mean.backward()
        torch.optim.AdamW(translator.parameters(), lr=0.02).step()


@pytest.mark.parametrize("kind", ["whisper", "wait-k", "wait-k-nllb"])
def test_the_fixed_shape_stepper_keeps_the_contract(load, kind, monkeypatch):
    monkeypatch.setattr(encoded, "CompactStepper", FixedStepper)
    translator, batch = load(kind)
    assert isinstance(translator.encode(batch).start(1), FixedStepper)
    with torch.no_grad():
        walk(translator, batch, random.Random(0), lambda *row: forced(translator, batch, *row))


@pytest.mark.parametrize("kind", ["whisper", "speech2text", "wait-k", "llama"])
def test_an_ensemble_keeps_the_contract_and_is_the_mean_of_its_models(load, kind):
    (one, batch), (other, _) = load(kind), load(kind, random_weights=True)
    ensemble = Ensemble([one, other])
    with torch.no_grad():
        walk(ensemble, batch, random.Random(0), lambda *row: forced(ensemble, batch, *row))
        each = [forced(member, batch, 0, [5, 6, 7]) for member in (one, other)]
        for logits in each if one.vocabulary.pad != one.vocabulary.eos else ():
            logits[:, one.vocabulary.pad] = -torch.inf
        mean = (each[0].softmax(-1) + each[1].softmax(-1)) / 2
        torch.testing.assert_close(forced(ensemble, batch, 0, [5, 6, 7]).exp(), mean, rtol=1e-4, atol=1e-5)
    assert len(translate(ensemble, SearchOptions(beam_size=2, max_len_b=5).build(), batch.examples)) == len(batch)


def test_a_model_for_each_pair_keeps_the_contract(tiny, examples):
    members = [tiny(name, source_lang="en", target_lang=code).eval() for name, code in (("t5", "de"), ("bart", "fr"))]
    router = PerPair(members)
    for member in members:
        batch = router.collate([replace(example, target_lang=member.target_lang) for example in examples])
        with torch.no_grad():
            walk(router, batch, random.Random(0), lambda *row: naive.logits(member.model, batch, *row))  # noqa: B023


@pytest.mark.parametrize("kind", PLAIN)
def test_the_likelihood_and_its_gradient_are_those_of_the_models_own_forward_pass(load, kind):
    translator, batch = load(kind)
    found, expected = (
        Objective().cross_entropy(translator, batch).mean,
        naive.cross_entropy(translator.model, batch, 0.1),
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    gradients = (naive.flat(naive.gradients(loss, translator.model)) for loss in (found, expected))
    assert naive.relative_error(*gradients) < 1e-3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"sampling_topk": 2}])
def test_rescoring_gives_the_samplers_log_probabilities(load, kind, options):
    translator, batch = load(kind)
    searcher = SearchOptions(sampling=True, beam_size=3, temperature=0.7, max_len_b=6, **options).build()
    samples = searcher(translator.encode(batch))
    rescored = rescore(searcher, translator.encode(batch), samples)
    torch.testing.assert_close(rescored.log_probs, samples.log_probs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_the_saved_folder_remembers_how_it_reads(load, kind, tmp_path):
    translator, batch = load(kind)
    translator.save(tmp_path / "model")
    loaded, searcher = AutoTranslator(str(tmp_path)).to(translator.device), SearchOptions(max_len_b=6).build()
    examples = [replace(example, context=None) for example in batch.examples]
    for found, expected in zip(*(translate(one, searcher, examples) for one in (loaded, translator)), strict=True):
        assert (found.tokens, found.tags, found.lag) == (expected.tokens, expected.tags, expected.lag)
        assert found.score == pytest.approx(expected.score, abs=1e-4)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "whisper", "speech2text", "wait-k-generic", "tags"])
def test_computing_layers_again_changes_no_gradient(load, kind):
    def gradient(**options):
        torch.manual_seed(0)
        translator, batch = load(kind, **options)
        objective = Objective([Arbitrary()], LeaveOneOut(), max_decoding_len=4, kl_weight=0.1)
        return naive.flat(naive.gradients(objective(translator, batch, seed=0).loss, translator))

    assert naive.relative_error(gradient(gradient_checkpointing=True), gradient()) < 1e-4


@pytest.mark.parametrize("kind", ["llama", "speech2text", "whisper"])
def test_adapters_train_in_bf16_and_are_saved_merged(load, kind, tmp_path):
    translator, batch = load(kind, lora=LoRA(rank=2))
    with torch.autocast(translator.device.type, torch.bfloat16):
        loss = Objective([Arbitrary()], max_decoding_len=4, kl_weight=0.1)(translator, batch, seed=0).loss
    loss.backward()
    assert all(p.grad is not None for p in translator.parameters() if p.requires_grad)
    torch.optim.AdamW(translator.parameters(), lr=0.05).step()
    translator.save(tmp_path)
    loaded = AutoTranslator(str(tmp_path)).to(translator.device).eval()
    assert not any("lora" in name for name in loaded.state_dict())
    torch.testing.assert_close(*(Objective().cross_entropy(one, batch).mean for one in (loaded, translator)))
