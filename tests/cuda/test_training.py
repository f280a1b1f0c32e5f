"""Training on a GPU: the CPU's gradient, and whole runs."""

import json
from copy import deepcopy
from pathlib import Path

import pytest
import torch

from seqrl.models import LoRA
from seqrl.models.tuned import workspace
from seqrl.objective import Objective
from seqrl.rewards import ChrF
from tests import naive
from tests.cli.conftest import _workplace, command, fit, may_miss, refusal, seqrl  # noqa: F401
from tests.cli.runs import LINES, checkpoint, steps
from tests.scripted import rescore

# ruff: noqa: F811

RULE = [{"rate": 0.9, "guard": {"class_path": "Pattern", "init_args": {"forbid": "e"}}}]


@pytest.mark.parametrize("options", [{}, {"family": "llama"}, {"tuned": False}])
def test_the_gradient_is_the_cpus(tiny, examples, counts, options, caplog):
    def gradient(translator):
        objective = Objective([ChrF()], max_decoding_len=5, kl_weight=0.1, entropy_weight=0.1)
        loss = objective(translator, translator.collate(examples).to(translator.device), seed=0).loss
        return naive.flat(naive.gradients(loss, translator)).cpu()

    translator = tiny(**options).eval()
    found = gradient(deepcopy(translator).cuda())
    assert not counts["attention open to cuDNN"]
    assert not [name for name in counts if "float64" in name]  # which Apple's MPS lacks
    assert naive.relative_error(found, gradient(translator)) < 1e-4
    assert "slower" not in caplog.text


@pytest.mark.parametrize("family", ["t5", "llama"])
def test_adapters_under_autocast_step_as_they_are_scored_after_each_update(tiny, examples, family):
    translator = tiny(family, dtype="bfloat16", lora=LoRA(2)).cuda().eval()
    objective = Objective([ChrF()], lambda_ratio=1, max_decoding_len=4)
    optimizer = torch.optim.Adam([one for one in translator.parameters() if one.requires_grad], lr=0.1)
    for _ in range(3):
        with torch.autocast("cuda", torch.bfloat16):
            batch = translator.collate(examples).to("cuda")
            outcome = objective(translator, batch)
            rescored = rescore(objective.searcher, translator.encode(batch), outcome.rollout.samples).log_probs
        assert float((rescored.detach() - outcome.rollout.samples.log_probs).abs().mean()) < 0.02
        outcome.loss.backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize(("family", "precision"), [("t5", "32"), ("t5", "16-mixed"), ("llama", "bf16-mixed")])
def test_fit_and_translate(fit, command, seqrl, may_miss, tiny_folder, counts, family, precision):
    Path("rule.yaml").write_text(json.dumps(RULE))
    line = f"{fit} --model.translator.name {tiny_folder(family)} --trainer.precision {precision}"
    rules = "rule.yaml" if precision == "32" else "null"
    printed = may_miss(f"{line} --trainer.accelerator cuda --model.objective.requirements {rules}")
    assert "slower" not in printed.err
    assert steps("train/loss") == [1, 2]
    assert not workspace._OF_MODELS
    assert counts.pop("replays") > counts["captures"] > 0
    assert len(seqrl(f"{command} --model run --device cuda --requirements none").out.splitlines()) == len(LINES)
    assert counts["replays"]


def test_doctor(seqrl, tiny_folder):
    printed = seqrl(f"doctor --model {tiny_folder()} --data [val.en,val.de]").out
    assert "cuda (" in printed
    assert printed.count(" ok ") == 3


def test_running_out_of_memory_leaves_a_checkpoint(fit, seqrl, refusal, monkeypatch):
    line = f"{fit} --trainer.accelerator cuda --trainer.max_steps 3 --data.val null --data.val_size 0"
    real, calls = torch.Tensor.backward, []

    def failing(*arguments, **options):
        calls.append(None)
        if len(calls) == 3:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return real(*arguments, **options)

    monkeypatch.setattr(torch.Tensor, "backward", failing)
    assert "out of memory: lower data.batch_size" in refusal(line)
    assert checkpoint("last")["global_step"] == 2
    seqrl("fit --config run/config.yaml --ckpt_path last --data.batch_size 2")
    assert checkpoint("last")["global_step"] == 3


def test_the_starting_model_can_move_after_it_has_scored_a_test_set(fit, may_miss):
    Path("rule.yaml").write_text(json.dumps(RULE))
    rules = "--model.objective.requirements rule.yaml --model.objective.schedule.likelihood_steps 1"
    may_miss(f"{fit} --trainer.accelerator cuda {rules} --data.test test.en")
    assert steps("train/rl_loss") == [2]
