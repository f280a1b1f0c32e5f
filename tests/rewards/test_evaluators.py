import json
import warnings
from pathlib import Path

import pytest
import torch
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BertForMaskedLM,
    BertForSequenceClassification,
    BertModel,
    FNetForSequenceClassification,
    GPT2ForSequenceClassification,
    RobertaForSequenceClassification,
)

from seqrl.errors import InputError
from seqrl.records import Example
from seqrl.rewards import CrossEncoder, EmbeddingSimilarity

EXAMPLES = [Example("die katze sass", ["the cat sat on the mat", "a cat sat"]), Example("hund lief", ["a dog ran"])]
OUTPUTS = [["the cat sat on a mat", "cat", "a cat sat"], ["dog ran home", "cat", ""]]
LABELS = {0: "bad", 1: "good", 2: "odd"}


def expected_table(compare_with, score_pair):
    """The scores of OUTPUTS, from one pair at a time."""
    texts = [example.references if compare_with == "reference" else [example.source] for example in EXAMPLES]
    table = [[max(score_pair(text, output) for text in texts[b]) for output in OUTPUTS[b]] for b in range(2)]
    return torch.tensor(table)


def classifier_logits(folder):
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    return lambda first, second: model(**tokenizer([first], [second], return_tensors="pt")).logits[0]


def record_inputs(reward):
    calls = []
    reward.frozen.model.register_forward_pre_hook(lambda _, args, inputs: calls.append(inputs), with_kwargs=True)
    return calls


def write_json(folder, name, content):
    path = Path(folder, name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def write_modules(folder, pooling, last="Normalize"):
    kinds = {"": "Transformer", "1_Pooling": "Pooling", f"2_{last}": last}
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()]
    write_json(folder, "modules.json", modules)
    write_json(folder, "1_Pooling/config.json", pooling)


@pytest.fixture
def scorer(save_encoder):
    return save_encoder(BertForSequenceClassification, num_labels=1)


@pytest.fixture(params=[CrossEncoder, EmbeddingSimilarity])
def evaluator(request):
    return request.param


@pytest.mark.parametrize("compare_with", ["source", "reference"])
@pytest.mark.parametrize(
    ("settings", "label", "probability"),
    [
        ({"num_labels": 1}, None, lambda logits: logits[0].sigmoid()),
        ({"id2label": LABELS}, "good", lambda logits: logits.softmax(0)[1]),
        ({"id2label": LABELS, "problem_type": "multi_label_classification"}, "odd", lambda logits: logits[2].sigmoid()),
    ],
)
def test_cross_encoder_equals_a_direct_pass(save_encoder, compare_with, settings, label, probability):
    folder = save_encoder(BertForSequenceClassification, **settings)
    logits = classifier_logits(folder)
    expected = expected_table(compare_with, lambda text, output: probability(logits(text, output)).item())
    reward = CrossEncoder(folder, compare_with=compare_with, label=label, batch_size=4, device="cpu")
    torch.testing.assert_close(reward(EXAMPLES, OUTPUTS).parts, {"cross_encoder": expected})
    assert reward.needs_references == (compare_with == "reference")


def test_a_decoder_without_a_pad_token_works(save_encoder):
    folder = save_encoder(GPT2ForSequenceClassification, num_labels=1, pad_token_id=None)
    logits = classifier_logits(folder)
    expected = expected_table("source", lambda text, output: logits(text, output).sigmoid().item())
    torch.testing.assert_close(CrossEncoder(folder, device="cpu")(EXAMPLES, OUTPUTS).total, expected)


@pytest.mark.parametrize("label", [None, "great"])
def test_several_labels_need_one_named(save_encoder, label):
    with pytest.raises(InputError, match=r"`label`.* one of bad, good, odd"):
        CrossEncoder(save_encoder(BertForSequenceClassification, id2label=LABELS), label=label)


def test_a_random_head_is_refused(save_encoder):
    with pytest.raises(InputError, match=r"classifier\.weight.*random scores"):
        CrossEncoder(save_encoder(BertModel))


@pytest.mark.parametrize("compare_with", ["source", "reference"])
@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        (None, lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.amax(0)),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
    ],
)
def test_similarity_equals_a_direct_pass(save_encoder, compare_with, pooling, pool):
    folder = save_encoder(BertForMaskedLM)  # it has no pooler, which is not needed
    if pooling:
        write_modules(folder, pooling)
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    def cosine(*texts):
        a, b = (pool(model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0]) for text in texts)
        return max((a @ b / a.norm() / b.norm()).item(), 0.0)

    rewards = EmbeddingSimilarity(folder, compare_with=compare_with, batch_size=4, device="cpu")(EXAMPLES, OUTPUTS)
    torch.testing.assert_close(rewards.parts, {"embedding_similarity": expected_table(compare_with, cosine)})


def test_a_negative_cosine_counts_as_zero(scorer, monkeypatch):
    reward = EmbeddingSimilarity(scorer)
    monkeypatch.setattr(reward.frozen, "run", lambda texts, readout: torch.tensor([[1.0, 0.0], [-1.0, 1.0]]))
    assert reward.score(EXAMPLES[1:], ["cat"]) == [0]


def test_a_copy_of_the_source_scores_one_as_the_docs_warn(scorer):
    assert EmbeddingSimilarity(scorer, compare_with="source").score(
        EXAMPLES[:1], [EXAMPLES[0].source]
    ) == pytest.approx([1])


def test_the_folders_length_and_case_settings_hold(scorer):
    write_json(scorer, "sentence_bert_config.json", {"max_seq_length": 5, "do_lower_case": True})
    with pytest.warns(UserWarning, match="max_length of 5"):
        assert EmbeddingSimilarity(scorer, allow_cuts=True).score(EXAMPLES[:1], ["a Cat sat on dog"]) == pytest.approx(
            [1]
        )
    assert EmbeddingSimilarity(scorer, max_length=9).frozen.segments.max_length == 9


def test_what_cannot_be_reproduced_is_refused_by_name(scorer):
    write_modules(scorer, {"pooling_mode": "mean"}, last="Dense")
    with pytest.raises(InputError, match="Dense module"):
        EmbeddingSimilarity(scorer)
    write_modules(scorer, {"pooling_mode_cls_token": True, "pooling_mode_max_tokens": True})
    with pytest.raises(InputError, match=r"'cls\+max'"):
        EmbeddingSimilarity(scorer)
    write_modules(scorer, {"pooling_mode": "mean"})
    write_json(scorer, "config_sentence_transformers.json", {"prompts": {"q": "query: "}, "default_prompt_name": "q"})
    with pytest.raises(InputError, match="default prompt 'query: '"):
        EmbeddingSimilarity(scorer)


def test_each_text_is_embedded_once_in_order_of_length(scorer):
    reward = EmbeddingSimilarity(scorer, batch_size=3)
    calls = record_inputs(reward)
    reward(EXAMPLES, OUTPUTS)
    assert [call["attention_mask"].sum(1).tolist() for call in calls] == [[2, 3, 5], [5, 5, 8], [8]]


def test_on_request_a_pair_is_cut_from_its_longer_side_with_one_warning(scorer):
    reward = CrossEncoder(scorer, max_length=8, allow_cuts=True, device="cpu")
    examples, outputs = [Example("katze " * 30), Example("katze"), Example("katze")], ["a cat", "cat " * 30, "cat"]
    with pytest.warns(UserWarning, match="cut 2 of 3 inputs"):
        scores = reward.score(examples, outputs)
    logits = classifier_logits(scorer)
    kept = [("katze " * 3, "a cat"), ("katze", "cat " * 4), ("katze", "cat")]
    assert scores == pytest.approx([logits(*pair).sigmoid().item() for pair in kept], abs=1e-5)
    with warnings.catch_warnings(action="error"):
        reward.score(examples, outputs)
    assert reward.frozen.segments.cut == 4


def test_nothing_is_paid_for_an_output_that_is_not_read_to_its_end(scorer, evaluator):
    reward, uncut = evaluator(scorer, max_length=12), evaluator(scorer)
    calls, outputs = record_inputs(reward), ["cat " * count for count in range(1, 14)]
    scores, expected = (one.score(EXAMPLES[1:] * 13, outputs) for one in (reward, uncut))
    fitting = 7 if evaluator is CrossEncoder else 10  # beside two or three special tokens, and a source of two
    assert scores[:fitting] == pytest.approx(expected[:fitting], abs=1e-5)
    assert (scores[fitting:], min(expected) > 0) == ([0] * (13 - fitting), True)
    assert max(call["input_ids"].size(1) for call in calls) == 12
    assert reward.notes() == {f"cut/{reward.name}": 13 - fitting}


def test_a_source_whose_translation_has_no_room_is_refused_and_teaches_no_omission(scorer, evaluator):
    long = Example("katze " * 4, ["cat " * 11], origin="train.tsv:9")
    with pytest.raises(InputError, match=r"train\.tsv:9 .* reads 12 tokens"):
        evaluator(scorer, max_length=12).check([EXAMPLES[1], long])
    assert evaluator(scorer, max_length=12)([long], [["cat " * 11, "cat"]]).total.tolist() == [[0, 0]]
    evaluator(scorer, max_length=12, allow_cuts=True).check([long])


@pytest.mark.parametrize(
    ("model_class", "settings", "batches"),
    [
        (GPT2ForSequenceClassification, {"pad_token_id": 7}, True),
        (RobertaForSequenceClassification, {"pad_token_id": 1}, True),
        (FNetForSequenceClassification, {}, False),
    ],
)
def test_the_scores_are_those_of_each_pair_alone_however_the_model_pads(save_encoder, model_class, settings, batches):
    folder = save_encoder(model_class, num_labels=1, **settings)
    logits, reward = classifier_logits(folder), CrossEncoder(folder)
    expected = expected_table("source", lambda *pair: logits(*pair).sigmoid().item())
    torch.testing.assert_close(reward(EXAMPLES, OUTPUTS).total, expected, atol=1e-5, rtol=0)
    assert (reward.frozen.batch_size > 1) == batches


@pytest.mark.parametrize(
    ("model_class", "limit"), [(BertForSequenceClassification, 24), (RobertaForSequenceClassification, 23)]
)
def test_on_request_long_text_is_cut_to_the_models_positions(save_encoder, evaluator, model_class, limit):
    reward = evaluator(save_encoder(model_class, num_labels=1), allow_cuts=True)
    with pytest.warns(UserWarning, match=f"max_length of {limit} "):
        reward(EXAMPLES[:1], [["cat " * 100]])


def test_the_model_stays_frozen_whatever_surrounds_it(scorer, evaluator):
    reward = evaluator(scorer, device="cpu")
    expected = reward(EXAMPLES, OUTPUTS).total
    owner = torch.nn.Linear(1, 1)
    owner.reward = reward
    assert list(owner.state_dict()) == ["weight", "bias"]
    reward.frozen.model.train()
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        assert torch.equal(reward(EXAMPLES, OUTPUTS).total, expected)
    assert not any(parameter.requires_grad for parameter in reward.frozen.model.parameters())


def test_precision_is_float32_unless_asked(scorer, evaluator):
    AutoModelForSequenceClassification.from_pretrained(scorer).bfloat16().save_pretrained(scorer)
    full, half = evaluator(scorer), evaluator(scorer, dtype="bfloat16")
    assert (full.frozen.model.dtype, half.frozen.model.dtype) == (torch.float32, torch.bfloat16)
    torch.testing.assert_close(half(EXAMPLES, OUTPUTS).total, full(EXAMPLES, OUTPUTS).total, atol=0.05, rtol=0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_is_the_default_and_agrees_with_the_cpu(scorer, evaluator):
    reward, expected = evaluator(scorer), evaluator(scorer, device="cpu")(EXAMPLES, OUTPUTS).total
    torch.testing.assert_close(reward(EXAMPLES, OUTPUTS).total, expected, atol=1e-4, rtol=0)
    assert reward.frozen.model.device.type == "cuda"


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("compare_with", "target"),
        ("max_length", 3),
        ("max_length", 25),
        ("batch_size", 0),
        ("device", "gpu"),
        ("dtype", "int8"),
    ],
)
def test_a_bad_setting_is_named(scorer, evaluator, option, value):
    with pytest.raises(InputError, match=option):
        evaluator(scorer, **{option: value})


def test_an_unknown_model_is_one_line(tmp_path, evaluator):
    with pytest.raises(InputError, match=r"^cannot load the model '.*absent'.*\Z"):
        evaluator(str(tmp_path / "absent"))
