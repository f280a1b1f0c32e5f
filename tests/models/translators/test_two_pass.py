import math
import random
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from itertools import permutations, product

import pytest
import torch
from torch.nn import functional as F

from seqrl.core.encoded import Prefixes
from seqrl.criteria import LeaveOneOut, Risk
from seqrl.errors import InputError
from seqrl.models import Ensemble, TwoPass
from seqrl.models.tuned import encoded
from seqrl.models.tuned.steppers import FixedStepper
from seqrl.models.two_pass import FirstPass
from seqrl.objective import Objective
from seqrl.records import Example, Sequences
from seqrl.requirements import Requirement
from seqrl.rewards import Length
from seqrl.search import SearchOptions, TwoPhase, translate, translate_nbest
from seqrl.search.policy import policy_of
from tests import naive
from tests.models.translators.training import SMALL, train
from tests.scripted import Arbitrary, fits, outputs_of, rescore
from tests.tiny import LANGUAGES
from tests.tiny_others import SETTINGS


@pytest.fixture
def joint(tiny_folder):
    """One whose two decoders differ, and whose second attends to the draft."""

    def load(family="t5"):
        translator = TwoPass(tiny_folder(family), dropout=0.0, **(LANGUAGES | SETTINGS).get(family, {})).eval()
        with torch.no_grad():
            for name, weight in translator.named_parameters():
                if not name.startswith("second."):
                    weight.add_(torch.randn_like(weight), alpha=0.2)
        return translator

    return load


def only(translator, monkeypatch, letters):
    """Bans all tokens but those and the EOS."""
    vocabulary = translator.second.vocabulary
    kept = [vocabulary.eos, *(row[-1] for row in vocabulary.tokenize(list(letters)))]
    banned = tuple(token for token in range(vocabulary.size) if token not in kept)
    monkeypatch.setattr(translator.second.codec, "vocabulary", replace(vocabulary, banned=banned))
    return kept


def naive_log_probs(translator, example, draft, text):
    """[len(draft) + len(text), V] through transformers' T5, one sentence at a time."""
    batch, model, asked = translator.collate([example]), translator.second.model, {}
    inputs = [torch.tensor([[*batch.prompt[0].tolist(), *tokens[:-1]]]) for tokens in (draft, text)]
    with translator.first.lm_head.register_forward_pre_hook(lambda _, given: asked.update(states=given[0][0])):
        first = translator.first(batch.source.tokens, decoder_input_ids=inputs[0]).logits[0]
    states, own = F.rms_norm(asked["states"], [model.config.d_model]), translator.draft_attention

    def add_draft(mixed, keys, values):
        parts = asked["queries"], states @ keys.T, states @ values.T
        queries, keys, values = (part.unflatten(1, (model.config.num_heads, -1)).transpose(0, 1) for part in parts)
        return mixed + ((queries @ keys.mT).softmax(-1) @ values).transpose(0, 1).flatten(1)

    with ExitStack() as hooks:
        for block, *weights in zip(model.decoder.block, own.key_weights, own.value_weights, strict=True):
            attention = block.layer[1].EncDecAttention
            hooks.enter_context(attention.q.register_forward_hook(lambda _, __, out: asked.update(queries=out[0])))
            hooks.enter_context(attention.o.register_forward_pre_hook(lambda _, x, w=weights: add_draft(x[0], *w)))
        second = model(batch.source.tokens, decoder_input_ids=inputs[1]).logits[0]
    banned = torch.tensor(translator.vocabulary.banned, dtype=torch.long)
    return torch.cat([first, second]).index_fill(1, banned, -torch.inf).log_softmax(-1)


@torch.no_grad()
def every_output(translator, example, tokens, limit):
    """The log-probability of each draft and text of up to `limit` tokens. The first of `tokens` is the EOS."""
    cut = list(product(tokens[1:], repeat=limit))
    outputs = cut + [(*start, tokens[0]) for n in range(limit) for start in product(tokens[1:], repeat=n)]
    return {
        (draft, text): float(naive_log_probs(translator, example, draft, text)[range(len(both)), both].sum())
        for draft, text in product(outputs, repeat=2)
        for both in [[*draft, *text]]
    }


def ids(translator, draft, text):
    return (*(token + translator.vocabulary.size for token in draft), *text)


@pytest.mark.parametrize("beam_size", [1, 3])
def test_it_starts_as_the_pretrained_model(tiny, tiny_folder, family, examples, beam_size):
    searcher = SearchOptions(beam_size, max_len_b=6).build()
    translator = TwoPass(tiny_folder(family), **LANGUAGES.get(family, {}))
    for found, plain in zip(*(translate(one, searcher, examples) for one in (translator, tiny(family))), strict=True):
        assert found.tokens == plain.tokens
        assert found.token_scores == pytest.approx(plain.token_scores, abs=1e-5)


def test_the_likelihood_and_its_gradient_are_those_of_a_naive_model(joint, examples):
    translator = joint()
    examples = [replace(e, extra={"draft": e.source[::-1]}) for e in examples]
    found, rows = Objective(label_smoothing=0).cross_entropy(translator, translator.collate(examples)).mean, []
    for example in examples:
        texts = translator.vocabulary.tokenize([example.extra["draft"], *example.references])
        draft, text = ([*tokens, translator.vocabulary.eos] for tokens in texts)
        rows.append(
            F.nll_loss(naive_log_probs(translator, example, draft, text), torch.tensor(draft + text), reduction="none")
        )
    expected = torch.cat(rows).mean()
    torch.testing.assert_close(found, expected)
    assert naive.relative_error(*(naive.flat(naive.gradients(loss, translator)) for loss in (found, expected))) < 1e-3


@pytest.mark.parametrize("family", ["t5", "marian", "nllb", "whisper"])
@pytest.mark.parametrize("options", [{"sampling": True, "temperature": 0.7, "sampling_topk": 5}, {"min_len": 0}])
@pytest.mark.parametrize("fixed_shapes", [False, True])
def test_stepping_equals_teacher_forcing(joint, examples, spoken, family, options, fixed_shapes, monkeypatch, device):
    translator, searcher = joint(family).to(device), SearchOptions(beam_size=3, max_len_b=6, **options).build()
    if fixed_shapes:
        monkeypatch.setattr(encoded, "CompactStepper", FixedStepper)
    reading = translator.encode(translator.collate(spoken if translator.hears else examples).to(device))
    found = searcher(reading)
    torch.testing.assert_close(rescore(searcher, reading, found).log_probs, found.log_probs, rtol=1e-4, atol=1e-4)


def test_a_wide_search_equals_brute_force(joint, examples, monkeypatch):
    translator = joint()
    tokens = only(translator, monkeypatch, "ab")
    searcher = SearchOptions(beam_size=16, max_len_b=2, min_len=0, len_penalty=0.0, stop_early=False).build()
    found = searcher(translator.encode(translator.collate(examples[:2])))
    for b, example in enumerate(examples[:2]):
        totals = every_output(translator, example, tokens, 2)
        ranked = sorted(totals, key=lambda pair: (pair[1][-1] != tokens[0], -totals[pair]))  # the finished come first
        ranked = [pair for n, pair in enumerate(ranked) if pair[1] not in [text for _, text in ranked[:n]]]
        valid = found.valid[b]
        outputs = [
            tuple(row[:n].tolist()) for row, n in zip(found.tokens[b, valid], found.lengths[b, valid], strict=True)
        ]
        assert outputs == [ids(translator, *pair) for pair in ranked]
        assert found.scores[b, valid].tolist() == pytest.approx([totals[pair] for pair in ranked], abs=1e-4)


def test_samples_follow_the_joint_distribution(joint, examples, monkeypatch):
    translator = joint()
    totals = every_output(translator, examples[0], only(translator, monkeypatch, "ab"), 1)
    searcher = SearchOptions(sampling=True, beam_size=3000, max_len_b=1, min_len=0, seed=0).build()
    found = searcher(translator.encode(translator.collate(examples[:1])))
    assert fits(Counter(outputs_of(found)), {ids(translator, *pair): math.exp(total) for pair, total in totals.items()})


def test_the_second_passs_loss_reaches_the_first_decoders_own_layers(joint, examples):
    translator = joint()
    batch = translator.collate(examples)
    targets = Sequences(batch.target.tokens[:, None], batch.target.lengths[:, None])
    log_probs = policy_of(translator.encode(batch)).score(targets).log_probs
    log_probs[targets.tokens < translator.vocabulary.size].sum().backward()
    assert all(weight.grad.any() for weight in translator.first.decoder.block.parameters())


@pytest.mark.parametrize("criterion", [LeaveOneOut(), Risk()], ids=["samples", "candidates"])
def test_a_reward_for_the_text_trains_both_decoders(joint, examples, criterion):
    translator, with_reference = joint(), {"seq_keep_reference": not criterion.needs_sampling}
    objective = Objective([Arbitrary()], criterion, lambda_ratio=1, kl_weight=0.1, max_decoding_len=5, **with_reference)
    outcome = objective(translator, translator.collate(examples), seed=0)
    outcome.loss.backward()
    assert outcome.metrics["kl"] == pytest.approx(0, abs=1e-5)
    assert all(weight.grad.any() for weight in translator.parameters())
    assert max(len(text) for row in outcome.rollout.texts for text in row[1:]) <= 5  # without the draft


def test_rules_and_constraints_hold_for_the_text_alone(joint):
    searcher = SearchOptions(beam_size=3, max_len_b=8, print_alignment="soft").build()
    [found], [plain] = (
        translate(joint(), searcher, [Example("a dog", **own)]) for own in ({"prefix": "zz", "constraints": ["q"]}, {})
    )
    assert found.text.startswith("zz")
    assert "q" in found.text
    assert not found.transcript.startswith("zz")
    assert len(plain.alignment) == len(plain.tokens) == len(plain.token_scores)


def test_after_training_shuffled_draft_states_change_the_output(tiny, tmp_path, monkeypatch):
    """The draft is the source backwards, and the text is the draft again."""
    tiny(**SMALL).save(tmp_path)
    words = ["".join(letters) for letters in permutations("abcdef", 3)]
    random.Random(0).shuffle(words)
    corpus = [Example(word, [word[::-1]], {"draft": word[::-1]}) for word in words]
    translator, searcher = train(TwoPass(str(tmp_path)), corpus[25:], steps=300), SearchOptions(max_len_b=6).build()

    def right():
        found = translate(translator, searcher, words[:25])
        return sum(one.text == word[::-1] for one, word in zip(found, words, strict=False))

    assert right() >= 22
    second_pass = FirstPass.second_pass

    def with_a_neighbours(self, drafts, states):
        return second_pass(self, Prefixes(drafts.targets, drafts.positions, drafts.index.roll(1, 0)), states)

    monkeypatch.setattr(FirstPass, "second_pass", with_a_neighbours)
    assert right() <= 12


def test_the_saved_folder_gives_the_same_outputs(joint, examples, tmp_path):
    translator, searcher = joint("marian"), SearchOptions(beam_size=2, nbest=2, max_len_b=6).build()
    translator.save(tmp_path / "model")
    assert translate_nbest(TwoPass(str(tmp_path)), searcher, examples) == translate_nbest(
        translator, searcher, examples
    )
    joint("t5").second.save(tmp_path / "model/second")
    with pytest.raises(InputError, match=r"two_pass\.safetensors does not fit"):
        TwoPass(str(tmp_path))


def test_what_it_cannot_do_is_refused(joint, tiny, tiny_folder):
    greedy = SearchOptions(max_len_b=3).build()
    with pytest.raises(InputError, match="TwoPass needs one of the families"):
        TwoPass(tiny_folder("llama"))
    with pytest.raises(InputError, match="takes no ensemble"):
        Ensemble([joint(), joint()])
    with pytest.raises(InputError, match="cannot be the second of two phases"):
        TwoPhase(tiny(), greedy, joint(), greedy)(["a"])
    with pytest.raises(InputError, match=r"a\.tsv:4 .* has no text in the column draft"):
        list(joint().read([Example("a", ["b"], {"draft": " "}, origin="a.tsv:4")]))
    rule = Requirement(0.9, Length(max_ratio=1.0))
    with pytest.raises(InputError, match="lack this model's tags or draft"):
        Objective(requirements=[rule], max_decoding_len=3)(one := joint(), one.collate([Example("a")]))
    long = Example("a", ["b"], {"draft": "c" * 2000}, origin="a.tsv:5")
    assert joint().lengths([long]) > [2000]
    with pytest.raises(InputError, match=r"the draft of a\.tsv:5"):
        joint().collate([long])
