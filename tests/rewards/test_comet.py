import fractions
from pathlib import Path

import pytest
import torch
import yaml
from transformers import AutoConfig, AutoModel, BertConfig, XLMRobertaTokenizer

from seqrl.errors import InputError
from seqrl.records import Example
from seqrl.rewards import COMET
from tests.tiny import FAIRSEQ_SPECIALS, PIECES

EXAMPLES = [Example("die katze", ["the cat", "a cat sat"]), Example("hund", ["a dog"])]
OUTPUTS = [["the cat", "cat", "a mat"], ["dog ran", "cat", ""]]
REGRESSION, REFERENCELESS, UNIFIED = "regression_metric", "referenceless_regression_metric", "unified_metric"
WIDTH, LOGITS, GAMMA, POSITIONS = 8, [0.5, -1.0, 0.1], 1.3, 40
SHARES = {"softmax": torch.tensor(LOGITS).softmax(0).tolist(), "sparsemax": [0.7, 0.0, 0.3]}
END = 2


class Saved:
    """A tiny random checkpoint in COMET's layout, which scores one input at a time by the formulas."""

    def __init__(self, root, kind, model_type="xlm-roberta", **settings):
        self.folder, self.encoder_folder, self.kind = str(root / "comet"), str(root / "encoder"), kind
        self.tokenizer = XLMRobertaTokenizer([(token, -1.0) for token in [*FAIRSEQ_SPECIALS, *PIECES, "<mask>"]])
        sizes = {"hidden_size": WIDTH, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
        sizes |= {"vocab_size": len(self.tokenizer), "max_position_embeddings": POSITIONS + 2}
        self.encoder = AutoModel.from_config(AutoConfig.for_model(model_type, **sizes), add_pooling_layer=False).eval()
        for parameter in self.encoder.requires_grad_(False).parameters():
            parameter += 0.3 * torch.randn_like(parameter)
        self.encoder.config.save_pretrained(self.encoder_folder)
        self.tokenizer.backend_tokenizer.save(f"{self.encoder_folder}/tokenizer.json")  # nothing names its class

        self.settings = {"class_identifier": kind, "pretrained_model": self.encoder_folder, "hidden_sizes": [6, 5]}
        self.settings |= {"pool": "avg", "layer_transformation": "sparsemax", "layer_norm": False}
        self.settings |= {"input_segments": ["mt", "src"]} | settings
        self.weights = {f"encoder.model.{key}": value for key, value in self.encoder.state_dict().items()}
        self.weights["encoder.model.embeddings.position_ids"] = torch.arange(POSITIONS + 2)[None]  # as published
        self.weights["layerwise_attention.gamma"] = torch.tensor([GAMMA])
        for n, logit in enumerate(LOGITS):
            self.weights[f"layerwise_attention.scalar_parameters.{n}"] = torch.tensor([logit])
        features = WIDTH * {REGRESSION: 6, REFERENCELESS: 4}.get(kind, 1)
        for n, shape in {0: (6, features), 3: (5, 6), 6: (1, 5)}.items():
            self.weights[f"estimator.ff.{n}.weight"] = 0.3 * torch.randn(shape)
            self.weights[f"estimator.ff.{n}.bias"] = 0.3 * torch.randn(shape[0])
        self.path = Path(self.folder, "checkpoints/model.ckpt")
        self.path.parent.mkdir(parents=True)
        self.write()

    def write(self, **listed):
        torch.save({"state_dict": self.weights, "hyper_parameters": self.settings}, self.path)
        Path(self.folder, "hparams.yaml").write_text(yaml.safe_dump(self.settings | listed))

    def embed(self, *texts):
        first, *others = (self.tokenizer(text, truncation=True, max_length=POSITIONS - 2).input_ids for text in texts)
        for other in others:
            first += [END, *other[1:]]
        layers = [x[0] for x in self.encoder(torch.tensor([first[:POSITIONS]]), output_hidden_states=True)[1]]
        layer = self.settings.get("sent_layer" if self.kind == UNIFIED else "layer", "mix")
        if layer == "mix":
            normed = [(x - x.mean()) / x.std(correction=0) if self.settings["layer_norm"] else x for x in layers]
            shares = SHARES[self.settings["layer_transformation"]]
            states = GAMMA * sum(share * x for share, x in zip(shares, normed, strict=True))
        else:
            states = layers[layer]
        pooled = {"avg": states.mean(0), "max": states.amax(0), "cls": states[0], "default": layers[-1][0]}
        return pooled["cls" if self.kind == UNIFIED else self.settings["pool"]]

    def head(self, *parts):
        x = torch.cat(parts)
        for n in (0, 3, 6):
            x = self.weights[f"estimator.ff.{n}.weight"] @ x + self.weights[f"estimator.ff.{n}.bias"]
            x = x.tanh() if n < 6 else x
        return (x.sigmoid() if self.settings.get("final_activation") else x).item()

    def score(self, source, output, reference):
        if self.kind == UNIFIED:
            others = [{"src": source, "ref": reference}[name] for name in self.settings["input_segments"][1:]]
            views = [others] if len(others) == 1 else [[source], [reference], others]
            return sum(self.head(self.embed(output, *view)) for view in views) / len(views)
        s, h, r = self.embed(source), self.embed(output), self.embed(reference)
        if self.kind == REGRESSION:
            return self.head(h, r, h * r, (h - r).abs(), h * s, (h - s).abs())
        return self.head(h, s, h * s, (h - s).abs())

    def table(self):
        rows = zip(EXAMPLES, OUTPUTS, strict=True)
        return torch.tensor(
            [[max(self.score(e.source, text, r) for r in e.references) for text in row] for e, row in rows]
        )


@pytest.fixture
def saved(tmp_path):
    return Saved(tmp_path, REGRESSION)


def record_inputs(reward):
    calls = []
    reward.frozen.model.register_forward_pre_hook(lambda _, args, inputs: calls.append(inputs), with_kwargs=True)
    return calls


@pytest.mark.parametrize(
    ("kind", "settings", "needs_references"),
    [
        (REGRESSION, {}, True),
        (REGRESSION, {"layer_transformation": "softmax", "layer_norm": True}, True),
        (REGRESSION, {"layer": 1, "pool": "max", "layer_norm": True}, True),
        (REGRESSION, {"pool": "default", "layer_norm": True}, True),
        (REFERENCELESS, {"final_activation": "Sigmoid"}, False),
        (REFERENCELESS, {"pool": "cls"}, False),
        (UNIFIED, {"layer_norm": True}, False),
        (UNIFIED, {"model_type": "xlm-roberta-xl", "encoder_model": "XLM-RoBERTa-XL"}, False),
        (UNIFIED, {"input_segments": ["mt", "ref"], "sent_layer": 2}, True),
        (UNIFIED, {"input_segments": ["mt", "src", "ref"]}, True),
    ],
)
def test_scores_follow_the_formulas(tmp_path, device, kind, settings, needs_references):
    saved = Saved(tmp_path, kind, **settings)
    reward = COMET(saved.folder, batch_size=4, device=device)
    examples = EXAMPLES if needs_references else [Example(example.source) for example in EXAMPLES]
    rewards = reward(examples, OUTPUTS)
    torch.testing.assert_close(rewards.parts, {"comet": saved.table()})
    assert (reward.needs_references, reward.notes()) == (needs_references, {"cut/comet": 0})


def test_cometkiwis_patch_mark_means_softmax(tmp_path):
    saved = Saved(tmp_path, UNIFIED, layer_transformation="sparsemax")
    saved.write(layer_transformation="sparsemax_patch")
    saved.settings["layer_transformation"] = "softmax"
    torch.testing.assert_close(COMET(saved.folder)(EXAMPLES, OUTPUTS).total, saved.table())


def test_the_settings_beside_the_weights_count_and_else_the_files(saved):
    saved.write(pool="max")
    torch.testing.assert_close(COMET(saved.folder)(EXAMPLES, OUTPUTS).total, saved.table())
    torch.save({"state_dict": saved.weights}, saved.path, _use_new_zipfile_serialization=False)
    saved.settings["pool"] = "max"
    torch.testing.assert_close(COMET(saved.folder)(EXAMPLES, OUTPUTS).total, saved.table())


def test_the_encoders_files_may_lie_elsewhere(saved, tmp_path):
    moved = Path(saved.encoder_folder).rename(tmp_path / "moved")
    torch.testing.assert_close(COMET(saved.folder, encoder=str(moved))(EXAMPLES, OUTPUTS).total, saved.table())


def test_each_text_is_embedded_once_in_order_of_length(saved):
    reward = COMET(saved.folder, batch_size=4)
    calls = record_inputs(reward)
    reward(EXAMPLES, OUTPUTS)
    texts = {"die katze", "hund", "a cat sat", "a dog", *OUTPUTS[0], *OUTPUTS[1]}
    lengths = [length for call in calls for length in call["attention_mask"].sum(1).tolist()]
    assert lengths == sorted(len(saved.tokenizer(text).input_ids) for text in texts)


@pytest.mark.parametrize(("kind", "cut"), [(REFERENCELESS, 2), (UNIFIED, 3)])
def test_on_request_long_inputs_are_cut_as_comet_cuts_them_and_counted(tmp_path, kind, cut):
    saved = Saved(tmp_path, kind)
    pairs = [("hund", "cat " * 20), ("katze " * 20, "cat"), ("katze " * 4, "a cat " * 4), ("hund", "dog")]
    reward = COMET(saved.folder, allow_cuts=True, name="kiwi")
    with pytest.warns(UserWarning, match=f"cut {cut} of"):
        scores = reward.score([Example(source) for source, _ in pairs], [output for _, output in pairs])
    assert scores == pytest.approx([saved.score(*pair, "") for pair in pairs], abs=1e-5)
    assert reward.notes() == {"cut/kiwi": cut}


@pytest.mark.parametrize("kind", [REFERENCELESS, UNIFIED])
def test_an_output_that_comet_would_cut_gets_the_lowest_score(tmp_path, kind):
    saved, outputs = Saved(tmp_path, kind), ["cat " * count for count in range(1, 21)]
    cutting = COMET(saved.folder, allow_cuts=True)
    with pytest.warns(UserWarning, match="cut"):
        cutting.score([Example("hund")] * 20, outputs)
    fitting = 20 - cutting.notes()["cut/comet"]
    expected = [saved.score("hund", output, "") for output in outputs[:fitting]] + [-1] * (20 - fitting)
    assert COMET(saved.folder).score([Example("hund")] * 20, outputs) == pytest.approx(expected, abs=1e-5)


def test_with_max_length_a_long_output_cannot_push_the_source_out(tmp_path):
    saved = Saved(tmp_path, UNIFIED)
    with pytest.warns(UserWarning, match="max_length of 17"):
        scores = COMET(saved.folder, max_length=17, allow_cuts=True).score([Example("hund")], ["cat " * 20])
    assert scores == pytest.approx([saved.score("hund", "cat cat", "")], abs=1e-5)


def test_precision_is_its_own(saved):
    reward = COMET(saved.folder, device="cpu")
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        scores = reward(EXAMPLES, OUTPUTS).total
    torch.testing.assert_close(scores, saved.table())
    half = COMET(saved.folder, dtype="bfloat16")
    assert half.frozen.model.dtype == torch.bfloat16
    torch.testing.assert_close(half(EXAMPLES, OUTPUTS).total, scores, atol=0.05, rtol=0)


@pytest.mark.parametrize("kind", ["xcomet_metric", "ranking_metric"])
def test_another_kind_is_refused_before_its_weights_are_fetched(saved, kind):
    saved.write(class_identifier=kind)
    saved.path.unlink()
    with pytest.raises(InputError, match=rf"^cannot reproduce .*class_identifier '{kind}'.*\Z"):
        COMET(saved.folder)


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        (REGRESSION, "encoder_model", "RemBERT"),
        (REGRESSION, "pool", "cls+avg"),
        (REGRESSION, "layer", 3),
        (REGRESSION, "layer_transformation", "entmax"),
        (REGRESSION, "activations", "Mish"),
        (REGRESSION, "final_activation", "Softplus"),
        (UNIFIED, "input_segments", ["mt"]),
    ],
)
def test_an_unknown_setting_is_refused_by_name(tmp_path, kind, key, value):
    with pytest.raises(InputError, match=rf"^cannot reproduce .*its {key} .*\Z"):
        COMET(Saved(tmp_path, kind, **{key: value}).folder)


@pytest.mark.parametrize(
    "key", ["encoder.model.encoder.layer.1.output.dense.bias", "layerwise_attention.gamma", "estimator.ff.3.weight"]
)
def test_a_missing_weight_is_refused(saved, key):
    del saved.weights[key]
    saved.write()
    with pytest.raises(InputError, match=f"random scores.*{key}"):
        COMET(saved.folder)


def test_the_wrong_encoder_is_refused(saved):
    for change, message in [({"num_hidden_layers": 1}, "more than the 1 layers"), ({"hidden_size": 4}, "does not fit")]:
        AutoConfig.from_pretrained(saved.encoder_folder, **change).save_pretrained(saved.encoder_folder)
        with pytest.raises(InputError, match=message):
            COMET(saved.folder)
    BertConfig().save_pretrained(saved.encoder_folder)
    with pytest.raises(InputError, match=r"type xlm-roberta, but .* is bert"):
        COMET(saved.folder)


def test_an_encoder_without_a_tokenizer_is_refused(saved):
    Path(saved.encoder_folder, "tokenizer.json").unlink()
    with pytest.raises(InputError, match="tokenizer's files are missing"):
        COMET(saved.folder)


def test_a_pickled_object_is_not_loaded(saved):
    torch.save({"state_dict": saved.weights, "extra": fractions.Fraction(1, 2)}, saved.path)
    with pytest.raises(InputError, match="could run code"):
        COMET(saved.folder)


@pytest.mark.parametrize("filename", ["hparams.yaml", "checkpoints/model.ckpt"])
@pytest.mark.parametrize("content", [None, b"", b"a: [", b"\xff\x00", b"PK\x03\x04 cut short"])
def test_a_missing_or_damaged_file_is_named_in_one_line(saved, filename, content):
    path = Path(saved.folder, filename)
    path.unlink()
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=rf"^.*{filename}.*\Z"):
        COMET(saved.folder)


def test_one_wrong_bit_in_a_weight_is_refused(saved):
    content = bytearray(saved.path.read_bytes())
    weight = max(torch.load(saved.path, weights_only=True)["state_dict"].values(), key=torch.numel)
    content[content.index(weight.numpy().tobytes()) + 1] ^= 1
    saved.path.write_bytes(content)
    with pytest.raises(InputError, match=r"model\.ckpt is damaged"):
        COMET(saved.folder)


def test_the_checkpoints_file_is_not_the_model(saved):
    with pytest.raises(InputError, match="give the folder"):
        COMET(str(saved.path))
