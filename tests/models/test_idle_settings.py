"""A setting of a model that cannot take effect gets a warning, and one that can gets none."""

import json
import shutil

import pytest
import transformers as hf

from seqrl.errors import InputError
from seqrl.evaluator import EncoderOptions
from seqrl.lightning.modules.evaluator import EvaluatorModule
from seqrl.models import AutoTranslator, Ensemble
from seqrl.records import Example
from seqrl.rewards import EmbeddingSimilarity
from tests.models.tiny_architectures import build


@pytest.fixture
def warned(caplog):
    def warned():
        found = [r.getMessage() for r in caplog.records if r.name.startswith("seqrl") and r.levelname == "WARNING"]
        caplog.clear()
        return found

    return warned


@pytest.mark.parametrize(
    ("name", "idle", "working", "start"),
    [
        ("mistral", {"dropout": 0.1}, {"dropout": 0.0}, "dropout has no effect"),
        ("mistral", {"dropout": 0.1}, {"dropout": 0.1, "config": {"attention_dropout": 0.1}}, "dropout has no effect"),
        ("t5", {"dropout": 0.1, "config": {"dropout_rate": 0.3}}, {"dropout": 0.3}, "config.dropout_rate"),
        ("t5", {"config": {"dtype": "bfloat16"}}, {"config": {"dtype": "float32"}}, "config.dtype"),
        ("t5", {"config": {"feed_forward_proj": "gated-gelu"}}, {"config": {"dense_act_fn": "gelu"}}, "config.feed"),
        (
            "t5",
            {"config": {"decoder_start_token_id": 5}},
            {"config": {"decoder_start_token_id": 5}, "random_weights": True},
            "config.decoder_start_token_id",
        ),
    ],
)
def test_a_translators(tiny, tiny_folder, warned, name, idle, working, start):
    tiny(name, **working)
    assert warned() == []
    tiny(name, **idle)
    assert [message[: len(start)] for message in warned()] == [start]


def test_a_target_language_for_marian_which_needs_its_code_in_the_source(tiny_folder, tmp_path, warned):
    folder = shutil.copytree(tiny_folder("marian"), tmp_path / "marian")
    AutoTranslator(str(folder), target_lang="de")
    names = {"x": ">>deu<<", "y": ">>fra<<"}
    tokens = json.loads((folder / "vocab.json").read_text())
    (folder / "vocab.json").write_text(json.dumps({names.get(token, token): n for token, n in tokens.items()}))
    tagged, chosen = AutoTranslator(str(folder), ">>fra<< "), AutoTranslator(str(folder), target_lang="fr")
    assert chosen.collate([Example("a")]).source.tokens.equal(tagged.collate([Example("a")]).source.tokens)
    assert warned() == []


def test_the_weight_of_a_lone_model(tiny, warned):
    Ensemble([tiny()], [2.0], log_linear=True)
    assert warned() == []
    Ensemble([tiny()], [2.0])
    assert warned() == ["model_weights has no effect, because there is only one model."]


def test_an_evaluators(save_encoder, warned):
    folder = save_encoder(hf.BertModel)
    EvaluatorModule(EncoderOptions(folder, dropout=0.3), ["score", "rank"])
    assert warned() == []
    EvaluatorModule(EncoderOptions(folder, config={"num_labels": 3}), ["score"])
    assert [message.split()[0] for message in warned()] == ["config.num_labels"]


def test_the_batch_size_of_a_reward_that_cannot_pad(save_encoder, warned):
    EmbeddingSimilarity(save_encoder(hf.BertModel), batch_size=8)
    EmbeddingSimilarity(folder := save_encoder(hf.BertModel, pad_token_id=None), batch_size=1)
    assert warned() == []
    EmbeddingSimilarity(folder, batch_size=8)
    assert [message.split()[0] for message in warned()] == ["batch_size"]


def test_config_and_dropout_reach_the_parts_of_a_model(tmp_path):
    for part in build("t5gemma2", tmp_path):
        part.save_pretrained(tmp_path)
    values = {"encoder": {"text_config": {"intermediate_size": 40}}}
    encoder = AutoTranslator(str(tmp_path), random_weights=True, config=values, dropout=0.25).model.get_encoder()
    [first, *_] = (module for name, module in encoder.named_modules() if name.endswith("mlp"))
    assert (first.up_proj.out_features, first.dropout.p) == (40, 0.25)


def test_a_config_that_the_weights_do_not_fit_is_refused(tiny):
    with pytest.raises(InputError, match=r"no fitting weights for .*wi\.weight.*: set random_weights"):
        tiny(config={"d_ff": 7})


def test_a_checkpoint_that_lacks_a_layer_is_refused(tiny):
    with pytest.raises(InputError, match=r"no fitting weights for decoder\.block\.\d\..*: set random_weights"):
        tiny(config={"num_decoder_layers": 8})
