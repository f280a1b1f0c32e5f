import json
import math
import shutil
from collections import Counter

import pytest
import torch
import transformers as hf

from seqrl.errors import InputError
from seqrl.models import AutoTranslator, HFTranslator
from seqrl.models.generic import GenericEncoded
from seqrl.models.tuned import network
from seqrl.models.tuned.encoded import Tuned
from seqrl.objective import Objective
from seqrl.records import Example
from seqrl.search import SearchOptions, translate
from tests import naive
from tests.scripted import fits, outputs_of
from tests.tiny import T5_FAMILIES

LAYOUTS = {  # the source "a", and the decoder's prompt
    **dict.fromkeys([*T5_FAMILIES, "marian"], ("▁ a </s>", "<pad>")),
    "bart": ("<s> a </s>", "</s> <s>"),
    "mbart": ("▁ a </s> en_XX", "de_DE"),
    "mbart50": ("en_XX ▁ a </s>", "</s> de_DE"),
    "m2m100": ("__en__ ▁ a </s>", "</s> __de__"),
    "nllb": ("eng_Latn ▁ a </s>", "</s> deu_Latn"),
}


def load_plain(folder):
    return hf.AutoModelForSeq2SeqLM.from_pretrained(folder), hf.AutoTokenizer.from_pretrained(folder)


def test_language_and_start_tokens_are_given_and_never_scored(tiny, family):
    translator = tiny(family)
    batch, spell = translator.collate([Example("a", ["b"])]), translator.codec.tokenizer.convert_ids_to_tokens
    assert (" ".join(spell(batch.source.tokens[0])), " ".join(spell(batch.prompt[0]))) == LAYOUTS[family]
    assert [token for token in spell(batch.target.tokens[0]) if token != "▁"] == ["b", "</s>"]


@pytest.mark.parametrize("name", ["nllb", "mbart50", "m2m100"])
def test_a_files_language_code_finds_the_models_own(tiny, name):
    translator = tiny(name, target_lang="de_CH")
    prompt = translator.collate([Example("a", ["b"])]).prompt[0]
    assert " ".join(translator.codec.tokenizer.convert_ids_to_tokens(prompt)) == LAYOUTS[name][1]


def test_the_saved_folder_decodes_the_same_in_transformers_and_remembers_its_settings(tiny, family, examples, tmp_path):
    translator = tiny(family, source_prefix="say ")
    batch = translator.collate(examples)
    Objective(lambda_ratio=0)(translator, batch).loss.backward()
    torch.optim.AdamW(translator.parameters(), lr=0.05).step()
    found = SearchOptions(max_len_b=10, min_len=0).build()(translator.encode(batch))
    translator.save(tmp_path)

    model, tokenizer = load_plain(tmp_path)
    torch.testing.assert_close(model.state_dict(), translator.model.state_dict())
    for place, example in enumerate(examples):
        inputs = tokenizer("say " + example.source, return_tensors="pt")
        generated = model.generate(**inputs, max_new_tokens=9 + batch.prompt.size(1))[0].tolist()
        assert generated == [*batch.prompt[0].tolist(), *outputs_of(found, place)[0]]
    again = AutoTranslator(str(tmp_path)).collate(examples)
    assert torch.equal(again.source.tokens, batch.source.tokens)
    assert torch.equal(again.prompt, batch.prompt)


def test_stored_generation_settings_are_not_inherited(tiny_folder, examples):
    model, tokenizer = load_plain(tiny_folder("t5"))
    searcher = SearchOptions(sampling=True, beam_size=4, max_len_b=12, seed=0).build()
    expected = translate(HFTranslator(model, tokenizer), searcher, examples)
    model.generation_config.update(do_sample=True, top_k=2, num_beams=4, no_repeat_ngram_size=1, min_length=11)
    assert translate(HFTranslator(model, tokenizer), searcher, examples) == expected


def test_marians_pad_embedding_stays_zero(tiny, examples):
    translator = tiny("marian")
    table, pad = translator.model.get_decoder().embed_tokens.weight, translator.codec.vocabulary.pad
    before = table.detach().clone()
    Objective(max_decoding_len=5)(translator, translator.collate(examples)).loss.backward()
    torch.optim.AdamW(translator.parameters(), lr=0.1).step()
    assert not table[pad].any()
    assert (table != before).any(-1).sum() == len(table) - 1


def test_marian_with_a_target_vocabulary_of_its_own_bans_that_ones_pad(tiny_folder, examples, tmp_path):
    model, tokenizer = load_plain(tiny_folder("marian"))
    (tmp_path / "target.json").write_text(json.dumps(tokenizer.get_vocab() | {"ä": 29, "<pad>": 30}))
    files = *tokenizer.spm_files, f"{tiny_folder('marian')}/vocab.json", str(tmp_path / "target.json")
    model.config.update(
        {"decoder_vocab_size": 31, "decoder_start_token_id": 30, "share_encoder_decoder_embeddings": False}
    )
    translator = HFTranslator(
        hf.MarianMTModel(model.config), hf.MarianTokenizer(*files, separate_vocabs=True), tuned=False
    )
    assert translator.codec.vocabulary.pad == 30
    assert Objective(max_decoding_len=4)(translator, translator.collate(examples)).loss.isfinite()


def test_a_step_in_which_every_decoder_layer_is_dropped_still_trains(tiny, examples):
    translator = tiny("m2m100", config={"decoder_layerdrop": 1.0})
    Objective(lambda_ratio=0)(translator, translator.collate(examples)).loss.backward()
    assert translator.model.lm_head.weight.grad.any()


def test_the_model_stays_the_only_owner_of_parameters(tiny, examples):
    translator = tiny()
    translate(translator, SearchOptions(max_len_b=3).build(), examples)
    assert list(translator.state_dict()) == [f"model.{name}" for name in translator.model.state_dict()]


@pytest.mark.parametrize("name", ["t5-gated", "bart", "m2m100"])
def test_dropout_falls_where_it_does_in_the_models_own_forward_pass(tiny, examples, name, monkeypatch):
    monkeypatch.setattr(network, "_drop", torch.nn.functional.dropout)
    rates = {"dropout": 0.05, "attention_dropout": 0.2, "activation_dropout": 0.1, "decoder_layerdrop": 0.5}
    translator = tiny(name, config={"dropout_rate": 0.2} if name in T5_FAMILIES else rates)
    batch, model = translator.collate(examples[:1]), translator.model
    translator.encode(batch)  # the self-check, whose passes must not be counted
    calls = {"seqrl": [], "transformers": []}
    for side, run in (
        ("seqrl", lambda: Objective().cross_entropy(translator, batch)),
        ("transformers", lambda: naive.cross_entropy(model, batch, 0.0)),
    ):
        with DropoutCalls(calls[side]):
            torch.manual_seed(0)
            run()
    assert calls["seqrl"] == calls["transformers"] != []


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(rate):
    rows = network._drop(torch.ones(20_001, 5), rate)
    assert rows.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    binomial = {n: math.comb(5, n) * rate**n * (1 - rate) ** (5 - n) for n in range(6)}
    assert fits(Counter((rows == 0).sum(-1).tolist()), binomial)


class DropoutCalls(torch.overrides.TorchFunctionMode):
    """Notes the rate and the width of each dropout in place of applying it."""

    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if function is torch.nn.functional.dropout:
            self.calls += [(keywords["p"], arguments[0].size(-1))] * bool(keywords["p"] and keywords["training"])
            return arguments[0]
        if function is torch.nn.functional.scaled_dot_product_attention:
            self.calls.append(("attention", keywords.pop("dropout_p", None) or arguments[4]))
            arguments = arguments[:4]
        if function is torch.rand:
            return torch.tensor(0.25 if len(self.calls) < 12 else 0.75)  # drops the decoder's first layer or more
        return function(*arguments, **keywords)


def test_an_unknown_architecture_runs_through_its_own_forward_pass_and_says_so_once(tiny_folder, examples, caplog):
    _, tokenizer = load_plain(tiny_folder("t5"))
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    translator = HFTranslator(hf.PegasusForConditionalGeneration(hf.PegasusConfig(vocab_size=30, **sizes)), tokenizer)
    for precision in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=precision):
            Objective(max_decoding_len=4)(translator, translator.collate(examples)).loss.backward()
    assert caplog.text.count("no weight map for Pegasus") == 1


def test_a_failed_self_check_falls_back(tiny_folder, examples, caplog):
    model, tokenizer = load_plain(tiny_folder("bart"))
    model.model.decoder.layers[0].register_forward_hook(lambda _, inputs, output: output.flip(-1))
    translator = HFTranslator(model, tokenizer)
    assert type(translator.encode(translator.collate(examples))) is GenericEncoded
    assert "differs from its forward pass" in caplog.text


def test_an_adapter_that_is_added_later_gets_its_gradient(tiny, examples):
    class Adapted(torch.nn.Linear):
        def __init__(self, base):
            super().__init__(base.in_features, base.out_features)
            self.change = torch.nn.Parameter(torch.zeros_like(base.weight))

        def forward(self, rows):
            return super().forward(rows) + rows @ self.change.T

    translator = tiny("bart")
    attention = translator.model.model.decoder.layers[0].self_attn
    attention.v_proj = Adapted(attention.v_proj)
    Objective(max_decoding_len=4)(translator, translator.collate(examples)).loss.backward()
    assert attention.v_proj.change.grad.any()


def test_half_precision_weights_train_in_fp32_and_in_training_mode(tiny_folder, tmp_path):
    model, tokenizer = load_plain(tiny_folder("t5"))
    model.bfloat16().save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    translator = AutoTranslator(str(tmp_path))
    assert {parameter.dtype for parameter in translator.parameters()} == {torch.float32}
    assert all(module.training for module in translator.modules())


def test_frozen_parameters_get_no_gradient(tiny, examples):
    translator = tiny(freeze=["encoder", "shared"])
    Objective(max_decoding_len=4)(translator, translator.collate(examples)).loss.backward()
    for name, parameter in translator.model.named_parameters():
        assert (parameter.grad is not None) == name.startswith("decoder"), name


def test_a_config_gives_random_weights_of_another_size(tiny, tiny_folder):
    translator = AutoTranslator(f"{tiny_folder('t5')}/config.json", random_weights=True, config={"num_layers": 3})
    assert len(translator.model.encoder.block) == 3
    assert not torch.equal(translator.model.shared.weight, tiny().model.shared.weight)


def test_a_source_that_is_too_long_names_its_line(tiny):
    with pytest.raises(InputError, match=r"val\.en:7.*max_length is 128"):
        tiny("marian").collate([Example("a" * 200, origin="val.en:7")])


def test_decoding_stops_where_the_positions_end(tiny, family, examples):
    translator = tiny(family, max_length=128)
    batch = translator.collate(examples[:1])
    found = SearchOptions(min_len=150, max_len_b=200).build()(translator.encode(batch))
    assert found.lengths.item() + batch.prompt.size(1) == 128


@pytest.mark.parametrize(
    ("name", "options", "named"),
    [
        ("nllb", {"target_lang": "del_Latn"}, "target_lang.*'deu_Latn'"),
        ("mbart50", {"source_lang": None}, "source_lang"),
        ("t5", {"freeze": ["encodr"]}, "freeze.*encodr"),
        ("t5", {"freeze": ["*"]}, "no parameter is left"),
        ("t5", {"dropout": 1.0}, "dropout"),
        ("t5", {"config": {"layers": 1}}, "no setting 'layers'"),
        ("bart", {"max_length": 500}, "max_length"),
    ],
)
def test_bad_settings_are_refused_by_name(tiny, name, options, named):
    with pytest.raises(InputError, match=named):
        tiny(name, **options)


@pytest.mark.parametrize("name", ["t5", "bart", "marian"])
def test_a_folder_without_tokenizer_files_is_refused(tiny_folder, tmp_path, name):
    for file in ("config.json", "model.safetensors"):
        shutil.copy(f"{tiny_folder(name)}/{file}", tmp_path)
    with pytest.raises(InputError, match="cannot load the tokenizer"):
        AutoTranslator(str(tmp_path))


def test_a_model_that_is_no_encoder_decoder_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(InputError, match="not an encoder-decoder"):
        AutoTranslator(str(tmp_path))


def test_a_model_without_a_row_for_the_mask_reads_it_as_unk_and_any_smaller_one_is_refused(tiny_folder, tmp_path):
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny_folder("bart"))
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(tiny_folder("bart"))

    def loaded_with(rows):
        model.resize_token_embeddings(rows)
        for part in (model, tokenizer):
            part.save_pretrained(tmp_path / str(rows))
        return AutoTranslator(str(tmp_path / str(rows))).eval()

    translator, searcher = loaded_with(tokenizer.mask_token_id), SearchOptions(max_len_b=4).build()
    assert translate(translator, searcher, ["a<mask>"]) == translate(translator, searcher, ["a<unk>"])
    with pytest.raises(InputError, match="has only"):
        loaded_with(tokenizer.mask_token_id - 1)


@pytest.mark.parametrize("is_broken", [False, True])
def test_the_self_check_tells_a_model_that_is_sensitive_to_rounding_from_a_fault(tiny, examples, is_broken):
    translator = tiny("llama")
    for layer in translator.model.model.layers:
        layer.self_attn.q_proj.weight.data *= 300  # such sharp attention lets a rounded score pick another token
    if is_broken:
        layer.mlp.register_forward_hook(lambda _, inputs, output: -output)
    with torch.autocast("cpu", torch.bfloat16):
        encoded = translator.encode(translator.collate(examples))
    assert isinstance(encoded, Tuned) != is_broken
