"""LoRA and gradient checkpointing."""

from copy import deepcopy

import peft
import pytest
import torch
import transformers as hf

from seqrl import criteria
from seqrl.errors import InputError
from seqrl.models import HFTranslator, LoRA
from seqrl.models.tuned.encoded import TunedEncoded
from seqrl.objective import Objective
from seqrl.objective.anchor import Anchor
from seqrl.rewards import Function

LETTERS = Function(lambda example, text: sum(map(ord, text)) / 1000, name="letters")
CRITERIA = ["NoBaseline", "MovingAverage", "SelfCritical", "LeaveOneOut", "GroupNormalized", "Risk", "SequenceNLL"]
CRITERIA += ["MaxMargin", "MultiMargin", "SoftmaxMargin", "BestOfK", "Preference"]


def move_adapters(model):
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "lora_" in name:
                parameter.normal_(std=0.1, generator=generator)


def gradients(translator, examples, **options):
    torch.manual_seed(0)
    Objective([LETTERS], max_decoding_len=5, **options)(
        translator, translator.collate(examples), seed=0
    ).loss.backward()
    return {name: p.grad for name, p in translator.named_parameters() if p.requires_grad}


@pytest.mark.parametrize("name", ["t5-gated", "marian", "nllb"])
def test_adapters_on_the_tuned_path_get_pefts_gradients(tiny, examples, name):
    tuned, generic = (tiny(name, lora=LoRA(2), dropout=0, tuned=wanted) for wanted in (True, False))
    for translator in (tuned, generic):
        move_adapters(translator)
    assert isinstance(tuned.encode(tuned.collate(examples)), TunedEncoded)
    found = gradients(tuned, examples)
    assert all("lora_" in key and gradient.any() for key, gradient in found.items())
    torch.testing.assert_close(found, gradients(generic, examples), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("tuned", [True, False])
def test_the_starting_model_is_the_same_weights_with_the_adapters_off(tiny, examples, tuned):
    translator, plain = tiny(lora=LoRA(2), tuned=tuned).eval(), tiny().eval()
    move_adapters(translator)
    start, objective = translator.frozen_copy(), Objective()
    moved, off, original = (objective.cross_entropy(t, t.collate(examples)).mean for t in (translator, start, plain))
    torch.testing.assert_close(off, original)
    assert abs(moved - original) > 1e-3
    for (name, own), copied in zip(translator.named_parameters(), start.parameters(), strict=True):
        assert (own is copied) == (not own.requires_grad) == ("lora_" not in name)


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_the_saved_model_has_pefts_merged_weights_and_saving_changes_nothing(tiny_folder, tiny, tmp_path, name):
    translator = tiny(name, lora=LoRA(2, alpha=3))
    config = peft.LoraConfig(r=2, lora_alpha=3, target_modules="all-linear")
    theirs = peft.get_peft_model(hf.AutoModelForSeq2SeqLM.from_pretrained(tiny_folder(name)), config)
    for model in (translator, theirs):
        move_adapters(model)
    before = deepcopy(translator.state_dict())
    translator.save(tmp_path)
    saved = hf.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    torch.testing.assert_close(saved.state_dict(), theirs.merge_and_unload().state_dict())
    torch.testing.assert_close(translator.state_dict(), before, rtol=0, atol=0)


def test_other_adapters_run_through_the_models_own_forward_pass(tiny, examples):
    plain = tiny()
    peft.inject_adapter_in_model(peft.LoraConfig(r=2, target_modules=["q"], lora_dropout=0.1), plain.model)
    translator = HFTranslator(plain.model, plain.codec.tokenizer)
    assert not isinstance(translator.encode(translator.collate(examples)), TunedEncoded)


def test_a_mistyped_layer_is_refused(tiny):
    with pytest.raises(InputError, match=r"lora.modules: 'v_proj'"):
        tiny(lora=LoRA(2, modules=["q", "v_proj"]))


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("lambda_ratio", [0, 1])
@pytest.mark.parametrize("name", ["t5", "marian"])
def test_each_pass_really_recomputes_and_gives_the_same_gradient(tiny, examples, name, tuned, lambda_ratio):
    def run(checkpointing):
        translator, kept = tiny(name, tuned=tuned, gradient_checkpointing=checkpointing, dropout=0.2), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: kept.append(tensor.numel()) or tensor, lambda x: x
        ):
            return gradients(translator, examples, lambda_ratio=lambda_ratio), sum(kept)

    (plain, all_kept), (recomputed, few_kept) = run(False), run(True)
    torch.testing.assert_close(recomputed, plain)
    assert few_kept < all_kept / 2


@pytest.mark.parametrize("criterion", CRITERIA)
def test_every_criterion_trains_adapters_with_checkpointing_under_bf16(tiny, examples, criterion):
    def run(checkpointing):
        translator = tiny(lora=LoRA(2), gradient_checkpointing=checkpointing)
        move_adapters(translator)
        objective = Objective(
            [LETTERS], getattr(criteria, criterion)(), lambda_ratio=1, max_decoding_len=4, kl_weight=0.1
        )
        with torch.autocast("cpu", torch.bfloat16):
            loss = objective(translator, translator.collate(examples), seed=0).loss
        loss.backward()
        return [p.grad for p in translator.parameters() if p.requires_grad]

    found = run(True)
    assert all(gradient.isfinite().all() and gradient.any() for gradient in found)
    torch.testing.assert_close(found, run(False))


@pytest.mark.parametrize("options", [{"lora": LoRA(2)}, {"freeze": ["shared"]}])
@pytest.mark.parametrize("place", ["meta", torch.bfloat16])
def test_all_of_the_starting_model_follows_a_translator_with_which_it_shares_weights(tiny, options, place):
    translator = tiny(**options)
    start = Anchor(translator, None)
    first = next(translator.to(place).parameters())
    assert {(p.device, p.dtype) for p in start.beside(translator).parameters()} == {(first.device, first.dtype)}
