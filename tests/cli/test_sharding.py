"""`--trainer.strategy fsdp2`, on processes over gloo."""

import json
from pathlib import Path

import pytest
import torch
import transformers as hf

from tests.cli.processes import launch
from tests.cli.runs import assert_same_run, checkpoint, logged, model_holds
from tests.cli.test_distributed import succeed
from tests.cli.test_resume import USER, signal

LETTERS = f"--model.objective.rewards+=Function --model.objective.rewards.function {USER}.letters"
ALIKE = f"--data.train [all.en,all.de] --model.translator.dropout 0 --model.objective.max_decoding_len 12 {LETTERS}"
RULES = [
    {"rate": 0.9, "guard": {"class_path": "Length", "init_args": {"max_ratio": 1.2}}},
    {"rate": 0.9, "guard": {"class_path": "Pattern", "init_args": {"when": "cat", "forbid": "a"}}},
]


def on(ranks, strategy="fsdp2"):
    return f"--trainer.accelerator cpu --trainer.devices {ranks} --trainer.strategy {strategy}"


def assert_alike(root, other):
    """The first moments of Adam are a sum over each weight's gradients, and under SGD the weights are."""
    ours, theirs = (checkpoint("last", name) for name in (root, other))
    parts = [[one["state_dict"], one["optimizer_states"][0]["state"]] for one in (ours, theirs)]
    torch.testing.assert_close(*parts, rtol=1e-4, atol=1e-5)
    for column in ("train/loss", "train/learning_rate", "val/ce_loss"):
        assert dict(logged(column, root)) == pytest.approx(dict(logged(column, other)), rel=1e-4, abs=1e-6)


def test_two_processes_give_the_losses_gradients_and_learning_rates_of_one(seqrl, fit, tiny_folder):
    fit += (
        f" {ALIKE} --model.optimizer SGD --model.optimizer.lr 0.3 --model.optimizer.momentum 0.9 --trainer.max_steps 3"
    )
    fit += " --trainer.gradient_clip_val 0.5 --model.objective.kl_weight 0.1"
    recipes = {
        "marian": f"--model.translator.name {tiny_folder('marian')}",
        "generic": "--model.translator.tuned false --model.translator.gradient_checkpointing true",
        "llama": f"--model.translator.name {tiny_folder('llama')} --model.translator.gradient_checkpointing true",
        "lora": f"--model.translator.name {tiny_folder('llama')} --model.translator.lora.rank 2",
    }
    lines = {name: f"{fit} {options} --trainer.default_root_dir {name}" for name, options in recipes.items()}
    succeed([f"{line}2 {on(2)} --data.batch_size 2 --trainer.accumulate_grad_batches 2" for line in lines.values()])
    for name, line in lines.items():
        seqrl(f"{line} --data.batch_size 4 --trainer.accumulate_grad_batches 2")
        assert_alike(f"{name}2", name)
        momenta = checkpoint("last", f"{name}2")["optimizer_states"][0]["state"].values()
        assert all(state["momentum_buffer"].any() for state in momenta)
    assert model_holds(checkpoint("best", "marian2"), "marian2")
    marian = hf.AutoModelForSeq2SeqLM.from_pretrained("marian2/model")
    assert not marian.get_input_embeddings().weight[marian.config.pad_token_id].any()
    assert json.loads(Path("marian2/model/config.json").read_text())["architectures"] == ["MarianMTModel"]
    saved = (hf.AutoModelForCausalLM.from_pretrained(f"{name}/model").state_dict() for name in ("lora2", "lora"))
    torch.testing.assert_close(*saved, rtol=1e-4, atol=1e-5)


def test_requirements_train_as_with_whole_weights(fit, tiny_folder):
    Path("rules.yaml").write_text(json.dumps(RULES))
    fit += f" {ALIKE} --model.objective.requirements rules.yaml --trainer.max_steps 6 --trainer.val_check_interval 4"
    fit += " --data.batch_size 2 --trainer.accumulate_grad_batches 2 --model.objective.schedule.likelihood_steps auto"
    fit += " --model.objective.schedule.likelihood_share 0.5 --model.optimizer.eps 1e-3"
    fit += f" --model.translator.name {tiny_folder('llama')}"
    sharded, whole = (launch([f"{fit} {on(2, n)} --trainer.default_root_dir {n}"], ranks=2) for n in ("fsdp2", "ddp"))
    assert sharded == whole in ([0, 0], [3, 0])  # a random model may miss its rate
    assert_alike("fsdp2", "ddp")
    assert logged("train/multiplier/length", "fsdp2") == logged("train/multiplier/length", "ddp") != []
    torch.testing.assert_close(*(checkpoint("last", n)["objective"]["start"] for n in ("fsdp2", "ddp")))


def test_a_checkpoint_resumes_exactly_and_on_any_number_of_processes(seqrl, fit):
    line = f"{fit} {ALIKE} --trainer.max_steps 4 --model.objective.kl_weight 0.1 --model.optimizer.eps 1e-3"
    two = f"{line} {on(2)} --data.batch_size 3"
    assert launch([f"{two} --trainer.default_root_dir whole", f"{two} {signal('SIGTERM', 1)}"], 2) == [143, 143]
    Path("half.ckpt").write_bytes(Path("run/checkpoints/last.ckpt").read_bytes())
    succeed([f"{two} --ckpt_path last"])
    assert_same_run("run", "whole")
    succeed([f"{line} {on(3)} --data.batch_size 2 --ckpt_path half.ckpt --trainer.default_root_dir three"], 3)
    seqrl(f"{line} --data.batch_size 6 --ckpt_path half.ckpt --trainer.default_root_dir one")
    for root in ("three", "one"):
        weights = (checkpoint("last", name)["state_dict"] for name in (root, "whole"))
        torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-5)
        assert logged("train/learning_rate", root) == logged("train/learning_rate", "whole")[2:]


def test_shards_stay_apart_between_steps_in_any_precision_and_a_dropped_layer_stops_nobody(fit, tiny_folder):
    fit += f" {LETTERS} {on(2)} --trainer.callbacks+={USER}.PrintShares --model.objective.kl_weight 0.1"
    llama = f"--model.translator.name {tiny_folder('llama')} --model.translator.lora.rank 2"
    lines = {
        "mixed": "--trainer.precision bf16-mixed",
        "frozen": f"{llama} --model.translator.dtype bfloat16 --model.objective.rollout_dtype bfloat16",
        "dropped": f"--model.translator.name {tiny_folder('bart')} --model.translator.config.decoder_layerdrop 0.5",
    }
    succeed([f"{fit} {options} --trainer.default_root_dir {name}" for name, options in lines.items()])
    shares = [json.loads(line[7:]) for line in Path("stdout0").read_text().splitlines() if line.startswith("shares")]
    assert len(shares) == len(lines)
    assert all(0.5 <= share < 0.55 for own in shares for share in own)
    assert {weight.dtype for weight in checkpoint("best", "mixed")["state_dict"].values()} == {torch.float32}
    assert model_holds(checkpoint("best", "mixed"), "mixed")
    assert "gathered weights" in Path("stdout0").read_text()


def test_an_error_in_one_process_ends_all_and_leaves_the_earlier_checkpoint(fit):
    failing = f"--trainer.callbacks+={USER}.Fail --trainer.callbacks.step 3 --trainer.callbacks.hook on_after_backward"
    assert launch([f"{fit} {on(2)} --trainer.max_steps 5 --last.every_n_steps 2 {failing}"], 2) == [1, 1]
    assert checkpoint("last")["global_step"] in (2, 3)
    assert "a bug" in Path("stderr0").read_text()
