"""What `fit` expects to need, against what a step holds."""

import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins import MixedPrecision

from seqrl.lightning import TranslatorModule
from seqrl.lightning.callbacks.progress import expected_bytes
from seqrl.models import LoRA
from seqrl.objective import Objective


@pytest.mark.parametrize("options", [{}, {"lora": LoRA(2), "dtype": "bfloat16"}])
def test_the_forecast_counts_the_tensors_of_a_step(tiny, examples, options):
    translator, kept = tiny("llama", chat=False, **options), []
    module = TranslatorModule(translator, Objective(kl_weight=0.1, max_decoding_len=14))
    module.objective.start_from(translator)
    batch, optimizer = translator.collate(examples), torch.optim.AdamW(translator.parameters())
    parts = expected_bytes(module, Trainer(accelerator="cpu", logger=False), batch)

    def size(tensors):
        return sum({one.untyped_storage().data_ptr(): one.untyped_storage().nbytes() for one in tensors}.values())

    with torch.autograd.graph.saved_tensors_hooks(lambda one: kept.append(one.detach()) or kept[-1], lambda one: one):
        loss = module.objective(translator, batch, seed=0).loss
    loss.backward()
    optimizer.step()
    weights, [start] = list(translator.parameters()), module.frozen_models()
    assert parts["weights"] == size(weights)
    assert parts["starting model"] == size([*weights, *start.parameters()]) - size(weights)
    assert parts["gradients"] == size(weight.grad for weight in weights if weight.requires_grad)
    assert parts["optimizer"] == size(own[key] for own in optimizer.state.values() for key in ("exp_avg", "exp_avg_sq"))
    assert 0.2 < parts["activations"] / size(kept) < 2  # attention weighs far more in so narrow a model


@pytest.mark.parametrize("options", [{}, {"freeze": ["layers"]}])
def test_the_forecast_covers_the_casts_that_a_step_keeps_under_lightnings_autocast(tiny, examples, options):
    translator, casts = tiny("llama", chat=False, prompt="translate {source}", **options), {}
    module, batch = TranslatorModule(translator, Objective(max_decoding_len=6)), translator.collate(examples)
    shapes = {weight.shape[::-1] for weight in translator.parameters() if weight.dim() == 2}

    def keep(tensor):
        if tensor.dtype == torch.bfloat16 and tensor.shape in shapes and not tensor.is_contiguous():
            casts[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with MixedPrecision("bf16-mixed", "cpu").forward_context():
        translator.encode(batch)  # the self-check
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            module.objective(translator, batch, seed=0)
    parts = expected_bytes(module, Trainer(accelerator="cpu", logger=False, precision="bf16-mixed"), batch)
    assert 1 <= parts["cast weights"] / sum(cast.nbytes for cast in casts.values()) < 2.5
