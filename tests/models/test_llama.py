"""The tuned decoder-only transformer, against transformers' forward pass."""

import random
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import transformers as hf
from torch.fx.experimental.proxy_tensor import make_fx

from seqrl.criteria import LeaveOneOut
from seqrl.models import HFTranslator, LoRA
from seqrl.models.tuned import encoded, steppers
from seqrl.models.tuned.attention import Packing
from seqrl.models.tuned.families import llama_of
from seqrl.models.tuned.llama_encoded import Attention, TunedCausalEncoded
from seqrl.models.tuned.llama_network import Llama
from seqrl.models.tuned.steppers import FixedStepper
from seqrl.nn import linear
from seqrl.objective import Objective
from seqrl.records import Example
from seqrl.search import SearchOptions
from tests import naive
from tests.models.test_large import move_adapters
from tests.models.walking import walk
from tests.scripted import Arbitrary
from tests.tiny_others import SMALL, causal

PROMPT = "say it again {source} now"
SLIDING = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
STRETCHED = {"rope_theta": 100.0, "factor": 4.0, "original_max_position_embeddings": 24}
GEMMA = {"head_dim": 6, "query_pre_attn_scalar": 9, "final_logit_softcapping": 2.0, **SLIDING}
FAMILIES = {
    "llama": (hf.LlamaConfig, {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "llama-3": (
        hf.LlamaConfig,
        {"rope_parameters": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **STRETCHED}},
    ),
    "llama-dynamic": (hf.LlamaConfig, {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 9.0}}),
    "mistral": (hf.MistralConfig, {"sliding_window": 5, "head_dim": 6}),
    "qwen2": (hf.Qwen2Config, {"use_sliding_window": True, **SLIDING}),
    "qwen3": (hf.Qwen3Config, {"head_dim": 8, "rope_parameters": {"rope_type": "yarn", **STRETCHED}}),
    "gemma2": (hf.Gemma2Config, {"attn_logit_softcapping": 0.5, **GEMMA}),
    "gemma3": (
        hf.Gemma3TextConfig,
        {
            "rope_parameters": {
                "sliding_attention": {"rope_type": "default", "rope_theta": 10.0},
                "full_attention": {"rope_type": "linear", "rope_theta": 1000.0, "factor": 8.0},
            },
            **GEMMA,
        },
    ),
    "smollm3": (hf.SmolLM3Config, {"no_rope_layers": [1, 0], "num_key_value_heads": 4}),
}


def build(family, lora=None, **options):
    torch.manual_seed(0)
    config_class, settings = FAMILIES[family]
    model, tokenizer = causal(config_class, **deepcopy(SMALL | settings))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter) * (parameter.dim() == 1)
    (lora or LoRA()).add_to(model)
    move_adapters(model)
    return HFTranslator(model, tokenizer, **{"prompt": PROMPT} | options).eval()


def tuned_batch(translator, examples):
    batch = translator.collate(examples).to(translator.device)
    assert type(translator.encode(batch)) is TunedCausalEncoded
    return batch


@pytest.mark.parametrize("stepper", [steppers.CompactStepper, FixedStepper])
@pytest.mark.parametrize("family", FAMILIES)
def test_stepping_equals_the_forward_pass(family, stepper, examples, device, monkeypatch):
    monkeypatch.setattr(steppers, "FIRST_CAPACITY", 2)
    monkeypatch.setattr(encoded, "CompactStepper", stepper)
    translator = build(family).to(device)
    with torch.no_grad():
        walk(translator, tuned_batch(translator, examples), random.Random(0))


@pytest.mark.parametrize("sources", [["a"], ["a", "b"], ["abc", "abc"], ["ab", "abcd", "a"], ["ab", "cd", "e"]])
def test_prompts_may_share_all_some_or_none_of_their_tokens(sources):
    translator = build("mistral", prompt="{source}")
    batch = tuned_batch(translator, [Example(source, ["ja"]) for source in sources])
    with torch.no_grad():
        walk(translator, batch, random.Random(1))
    found = Objective().cross_entropy(translator, batch).mean
    torch.testing.assert_close(found, naive.cross_entropy(translator.model, batch, 0.1), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"lora": LoRA(2), "gradient_checkpointing": True}], ids=["whole", "lora"])
@pytest.mark.parametrize("family", FAMILIES)
def test_every_gradient_equals_the_generic_paths(family, options, examples):
    def gradients(tuned):
        translator = build(family, tuned=tuned, **options)
        batch = tuned_batch(translator, examples) if tuned else translator.collate(examples)
        objective = Objective([Arbitrary()], LeaveOneOut(), max_decoding_len=8, kl_weight=0.1, entropy_weight=0.1)
        return naive.gradients(objective(translator, batch, seed=0).loss, translator)

    found, expected = gradients(True), gradients(False)
    assert all(gradient.any() for gradient in found.values())
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


def test_the_instruction_is_run_once_and_each_prompt_once_for_all_samples_and_their_loss(examples, monkeypatch):
    translator, rows, call = build("llama"), [], Llama.__call__
    batch = tuned_batch(translator, examples)
    monkeypatch.setattr(Llama, "__call__", lambda self, ids, *rest: rows.append(len(ids)) or call(self, ids, *rest))
    Objective([Arbitrary()], lambda_ratio=1, rl_k=3, max_decoding_len=2)(translator, batch).loss.backward()
    shared = len("say it again ")
    assert rows[:3] == [shared, int((batch.source.lengths - 1 - shared).sum()), len(examples)]
    assert max(rows[3:]) <= len(examples) * (1 + 3)


@pytest.mark.parametrize(("prompt", "source"), [("{source}", "x" * 60), ("x" * 60 + "{source}", "")])
def test_more_samples_keep_no_more_of_the_keys_and_values_that_they_share(prompt, source):
    translator = build("llama", prompt=prompt)
    batch = tuned_batch(translator, [Example(f"{letter}{source}z") for letter in "abc"])

    def kept(samples):
        """Numbers in the saved tensors that have a head's size for each of the 60 tokens."""
        sizes = {}

        def note(tensor):
            if tensor.dim() == 3 and min(tensor.shape[1:]) == 4 and max(tensor.shape[1:]) in (60, 61):
                sizes[tensor.data_ptr()] = tensor.numel()
            return tensor

        objective = Objective([Arbitrary()], lambda_ratio=1, rl_k=samples, max_decoding_len=3)
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            outcome = objective(translator, batch, seed=0)
        assert outcome.loss.requires_grad
        return sum(sizes.values())

    lines, layers, key_heads = (3 if source else 1), 2, 2
    once = lines * layers * key_heads * 2 * 61 * 4
    assert once / 2 < kept(5) == kept(6) <= 2 * once  # the prompts' own pass keeps them too


def test_a_fixed_shape_step_can_be_replayed(examples, monkeypatch):
    translator = build("gemma3")
    batch, searcher = translator.collate(examples), SearchOptions(beam_size=3, max_len_b=7, min_len=6).build()
    with torch.no_grad():
        expected = searcher(translator.encode(batch))
        monkeypatch.setattr(encoded, "CompactStepper", FixedStepper)
        monkeypatch.setattr(steppers, "FIRST_CAPACITY", 4)
        monkeypatch.setattr(linear, "has_onednn", lambda dtype: False)
        monkeypatch.setattr("seqrl.models.tuned.steppers.replayable", lambda step, _: make_fx(step)())
        torch.testing.assert_close(vars(searcher(translator.encode(batch))), vars(expected))


def test_frequencies_that_follow_a_batchs_length_keep_the_generic_path(examples, caplog):
    factors = {"short_factor": [1.0, 1.0], "long_factor": [2.0, 3.0]}
    model, tokenizer = causal(hf.LlamaConfig, rope_parameters={"rope_type": "longrope"} | factors | STRETCHED, **SMALL)
    translator = HFTranslator(model, tokenizer)
    assert type(translator.encode(translator.collate(examples))) is not TunedCausalEncoded
    assert "rotary frequencies" in caplog.text


@pytest.mark.parametrize("name", ["llama", "t5", "generic"])
def test_adapters_train_in_fp32_on_a_base_in_bf16_that_the_starting_model_shares(tiny, examples, tmp_path, name):
    options = {"tuned": False} if name == "generic" else {}
    translator = tiny("llama" if options else name, dtype="bfloat16", lora=LoRA(2), **options)
    assert {(p.dtype, p.requires_grad) for p in translator.parameters()} == {
        (torch.bfloat16, False),
        (torch.float32, True),
    }
    assert all(buffer.dtype == torch.float32 for key, buffer in translator.named_buffers() if "freq" in key)
    objective = Objective([Arbitrary()], max_decoding_len=4, kl_weight=0.1)
    objective(translator, translator.collate(examples), seed=0).loss.backward()
    for own, copied in zip(translator.parameters(), objective.job.anchor.model.parameters(), strict=True):
        assert own.dtype == copied.dtype
        assert own is copied or own.requires_grad

    torch.optim.AdamW(translator.parameters(), lr=1e-5).step()  # far less than bf16 could tell from a weight
    translator.save(tmp_path)
    plain = hf.AutoModelForSeq2SeqLM if name == "t5" else hf.AutoModelForCausalLM
    saved = dict(plain.from_pretrained(tmp_path).named_parameters(prefix="model"))
    key, layer = next((key, layer) for key, layer in translator.named_modules() if hasattr(layer, "lora_A"))
    change = saved[f"{key}.weight"] - layer.base_layer.weight.float()
    assert naive.relative_error(change.detach(), layer.get_delta_weight("default").detach()) < 0.02


def test_attention_in_half_precision_keeps_small_differences_between_large_scores():
    """As Qwen 2's biases make them. On a GPU, keys and values are held in the model's precision."""
    network = replace(llama_of(build("qwen2").model, False, False), attention_dtype=torch.bfloat16)
    queries, keys, values = torch.randn(3, 6, network.key_heads, network.head_size).bfloat16()
    queries[..., 0], keys[..., 0] = 60, 160
    positions = torch.arange(6)
    attention = Attention(network, positions, [], positions[None], Packing(positions, positions[None]))
    mixed = attention(1, queries, keys.transpose(0, 1)[None], values.transpose(0, 1)[None])
    heads = (part.double().transpose(0, 1) for part in (queries, keys, values))
    exact = torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(0, 1).flatten(1)
    torch.testing.assert_close(mixed.double(), exact, atol=0.02, rtol=0)
