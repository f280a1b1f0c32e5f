"""A saved folder holds all that was trained, and others can read it."""

import json
import os
from copy import deepcopy

import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from seqrl.errors import InputError
from seqrl.hf.saving import describe_model, export
from seqrl.models import AutoTranslator, HFTranslator

TOKENS = torch.tensor([[3, 4, 5, 6]])


def lora(**options):
    return peft.LoraConfig(r=2, lora_alpha=5, target_modules=["q_proj", "up_proj"], init_lora_weights=False, **options)


def added(model, config):
    model.add_adapter(config)
    return model


@pytest.fixture
def base(tiny_folder):
    folder = tiny_folder("llama")
    return hf.AutoModelForCausalLM.from_pretrained(folder), hf.AutoTokenizer.from_pretrained(folder)


def save_and_export(translator, root):
    translator.save(root / "saved")
    export(describe_model(translator, translator.save_settings), translator.state_dict(), root / "exported")
    return root / "saved", root / "exported"


@pytest.mark.parametrize("options", [{}, {"lora_dropout": 0.1}, {"use_rslora": True, "task_type": "CAUSAL_LM"}])
@pytest.mark.parametrize("adapt", [peft.get_peft_model, added])
def test_pefts_adapters_are_merged_into_a_plain_folder(base, tmp_path, adapt, options):
    model, tokenizer = base
    before = model(TOKENS).logits
    adapted = adapt(model, lora(**options)).eval()
    expected = adapted(TOKENS).logits
    assert not torch.allclose(expected, before, atol=0.01)
    for folder in save_and_export(HFTranslator(adapted, tokenizer), tmp_path):
        assert not list(folder.glob("adapter*"))
        torch.testing.assert_close(AutoTranslator(str(folder)).eval().model(TOKENS).logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "config",
    [
        lora(use_dora=True),
        lora(modules_to_save=["lm_head"]),
        peft.IA3Config(target_modules=["k_proj"], feedforward_modules=[]),
        peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
    ],
    ids=["dora", "head", "ia3", "prompt"],
)
def test_an_adapter_that_would_be_lost_is_refused_at_once(base, config):
    model, tokenizer = base
    with pytest.raises(InputError, match="merge_and_unload"):
        HFTranslator(peft.get_peft_model(model, config), tokenizer)


def test_a_checkpoint_in_place_of_a_model_is_sent_to_export(tmp_path):
    torch.save({}, path := tmp_path / "fine-tuned.ckpt")
    with pytest.raises(InputError, match=r"seqrl export .*fine-tuned\.ckpt --output"):
        AutoTranslator(str(path))


def test_an_adapters_folder_loads_once_it_is_merged_as_the_error_says(base, tmp_path):
    model, tokenizer = base
    peft.get_peft_model(deepcopy(model), lora()).save_pretrained(adapter := tmp_path / "adapter")
    with pytest.raises(InputError, match=r"only a peft adapter.*peft\.PeftModel\.from_pretrained"):
        AutoTranslator(str(adapter))
    for part in (peft.PeftModel.from_pretrained(model, adapter).merge_and_unload(), tokenizer):
        part.save_pretrained(tmp_path / "merged")
    AutoTranslator(str(tmp_path / "merged"))


@pytest.mark.parametrize("umask", [0o022, 0o007])
def test_the_weights_follow_the_umask(tiny, tmp_path, umask):
    before = os.umask(umask)
    try:
        folders = save_and_export(tiny(), tmp_path)
    finally:
        os.umask(before)
    assert {(folder / "model.safetensors").stat().st_mode & 0o777 for folder in folders} == {0o666 & ~umask}


def test_a_temperature_without_sampling_does_not_stop_saving(base, tmp_path):
    for part in base:
        part.save_pretrained(tmp_path / "published")
    (tmp_path / "published/generation_config.json").write_text(json.dumps({"eos_token_id": 0, "temperature": 0.9}))
    AutoTranslator(str(tmp_path / "published")).save(tmp_path / "saved")


def test_a_checkpoint_with_madlads_layout_fills_the_encoders_table_from_the_decoders(tiny_folder, tmp_path):
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny_folder("t5"))
    sizes = {"vocab_size": len(tokenizer), "d_model": 16, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    model = hf.T5ForConditionalGeneration(hf.T5Config(**sizes, tie_word_embeddings=False, decoder_start_token_id=0))
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    table = weights.pop("shared.weight")
    weights |= {"decoder.embed_tokens.weight": table, "lm_head.weight": torch.randn_like(table)}
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    loaded = AutoTranslator(str(tmp_path)).model
    assert torch.equal(loaded.encoder.embed_tokens.weight, table)
    assert torch.equal(loaded.lm_head.weight, weights["lm_head.weight"])
