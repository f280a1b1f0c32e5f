"""What keeps the fast paths honest: the self-check, and the choice of kernels and devices."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from transformers import PreTrainedModel

from seqrl.models import AutoTranslator
from seqrl.models.tuned import families, steppers
from seqrl.models.tuned.encoded import Tuned
from seqrl.nn.devices import choose_device


@pytest.mark.parametrize(
    ("fault", "message"),
    [(torch.Tensor.detach, "parameters get no gradient"), (lambda w: 2 * w - w.detach(), "the gradient of")],
)
def test_a_wrong_gradient_sends_training_to_the_generic_path(tiny, examples, monkeypatch, caplog, fault, message):
    linears = families.linears

    def faulty(*layers):
        right = linears(*layers)
        return replace(right, weights=[fault(w) for w in right.weights]) if len(layers) > 1 else right

    monkeypatch.setattr(families, "linears", faulty)
    translator = tiny()
    with torch.no_grad():
        assert isinstance(translator.encode(translator.collate(examples)), Tuned)
    assert not isinstance(translator.encode(translator.collate(examples)), Tuned)
    assert message in caplog.text
    assert all(parameter.grad is None for parameter in translator.parameters())


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_a_cache_that_loses_its_past_as_it_grows_is_noticed(tiny, monkeypatch, caplog, family):
    make_room = steppers.TunedStepper._make_room

    def forgetful(stepper, places):
        if make_room(stepper, places):
            stepper._cache.zero_()

    monkeypatch.setattr(steppers.TunedStepper, "_make_room", forgetful)
    tiny(family)
    assert "stepping differs" in caplog.text


@pytest.mark.parametrize(("value", "used"), [(None, False), ("0", False), ("1", True)])
def test_hub_kernels_are_used_only_on_request(tiny, monkeypatch, value, used):
    asked = []
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda model, wanted, *_: asked.append(wanted))
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    if value is not None:
        monkeypatch.setenv("USE_HUB_KERNELS", value)
    tiny()
    assert asked == [used]


def test_a_kernel_that_a_models_config_names_is_not_fetched(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    config = shutil.copytree(tiny_folder("llama"), tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"attn_implementation": "kernels-community/none"}))
    assert AutoTranslator(str(config.parent)).model.config._attn_implementation == "sdpa"


def test_training_gets_its_kernels_back_after_a_validation(tiny, examples, monkeypatch):
    translator, modes = tiny(), []
    monkeypatch.setattr(PreTrainedModel, "use_kernels", True)
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda model, wanted, mode: modes.append(mode.name))
    translator.eval()
    assert modes[-1] == "INFERENCE"
    translator.encode(translator.collate(examples))
    assert modes[-1] == "TRAINING"
    assert not any(module.training for module in translator.modules())


@pytest.mark.parametrize(("cuda", "mps", "chosen"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")])
def test_the_default_device(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.mps, "is_available", lambda: mps)
    assert choose_device(None, "the device").type == chosen
