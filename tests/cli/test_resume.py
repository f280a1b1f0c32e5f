import re
from pathlib import Path

import pytest
from pytorch_lightning import Callback

from seqrl.runs.results import read_log
from tests.cli.processes import launch
from tests.cli.runs import assert_same_run, checkpoint, contents, logged, model_holds, scripted, steps

RESUME = "fit --config run/config.yaml --ckpt_path last"
USER = "tests.cli.user_code"
# Five batches in an epoch, with dropout, a schedule, a baseline with state, and a starting model.
BUSY = (
    "--data.train [all.en,all.de] --data.batch_size 8 --keep_rollouts true --model.objective.kl_weight 0.1 "
    f"--model.objective.rewards+=Function --model.objective.rewards.function {USER}.letters --best.monitor val/ce_loss "
    "--model.objective.criterion MovingAverage --model.objective.schedule.ramp_steps 4 --trainer.max_steps 8"
)


def signal(name, step, hook="on_after_backward"):
    option = "--trainer.callbacks"
    return f"{option}+={USER}.Signal {option}.name {name} {option}.step {step} {option}.hook {hook}"


class Crash(Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 3:
            raise RuntimeError("power cut")


@pytest.mark.parametrize("option", ["", "--data.val null --trainer.val_check_interval 100"])
def test_a_crashed_run_goes_on_with_its_schedule_and_moments(seqrl, fit, option):
    line = f"{fit} --trainer.max_steps 6 {option}"
    with pytest.raises(RuntimeError, match="power cut"):
        seqrl(f"{line} --trainer.callbacks+={__name__}.Crash")
    assert checkpoint("last")["global_step"] == 3
    seqrl(f"{line} --ckpt_path last")
    rates = dict(logged("train/learning_rate"))
    assert rates == pytest.approx({step + 1: 0.01 * (6 - step) / 6 for step in range(6)})
    assert checkpoint("last")["optimizer_states"][0]["state"][0]["step"] == 6


def test_the_curves_and_the_best_model_are_kept(seqrl, fit):
    # The best model is found by the validation that follows the last step.
    seqrl(f"{fit} --trainer.max_steps 4 --trainer.val_check_interval 3 {scripted(0, 1, 5)}")
    losses, model = logged("train/loss"), contents("run/model")
    out, _ = seqrl(f"{RESUME} --trainer.max_steps 6 --decoding.metrics.values [3]")
    assert logged("train/loss")[:4] == losses
    assert steps("train/loss") == [1, 2, 3, 4, 5, 6]
    assert logged("val/scripted") == [(0, 0), (3, 1), (4, 5), (6, 3)]
    assert contents("run/model") == model
    assert "step 4 of 6" in out


def test_options_win_over_what_the_checkpoint_stores(seqrl, fit):
    seqrl(fit)
    options = "--model.optimizer.lr 0.5 --model.optimizer.weight_decay 0.25 --model.objective.lambda_ratio 0"
    seqrl(f"{RESUME} --trainer.max_steps 4 {options}")
    assert logged("train/learning_rate")[2:] == [(3, 0.25), (4, 0.125)]
    assert checkpoint("last")["optimizer_states"][0]["param_groups"][0]["weight_decay"] == 0.25
    assert steps("train/rl_loss") == [1, 2]
    assert "lr: 0.5" in Path("run/config.yaml").read_text()


def test_what_cannot_change_is_refused_and_harms_nothing(seqrl, refusal, fit):
    seqrl(fit)
    earlier, longer = contents(), f"{RESUME} --trainer.max_steps 4"
    assert "optimizer (AdamW)" in refusal(f"{longer} --model.optimizer SGD")
    assert "frozen parameters" in refusal(f"{longer} --model.translator.freeze [encoder]")
    assert "picked by val/bleu" in refusal(f"{longer} --best.monitor val/chrf")
    assert "validation data" in refusal(f"{longer} --data.val [test.en,test.de]")
    assert "decoding.search cannot change" in refusal(f"{longer} --decoding.search.beam_size 2")
    assert "model.translator.name cannot change" in refusal(f"{longer} --model.translator.name run/model")
    assert "no optimizer state" in refusal(f"{longer} --ckpt_path best")
    assert "already ended" in seqrl(RESUME).err
    assert contents() == earlier


def test_a_checkpoint_can_go_on_in_a_new_folder(seqrl, refusal, fit):
    seqrl(f"{fit} {scripted(5)}")
    earlier = contents()
    fork = "fit --config run/config.yaml --ckpt_path run/checkpoints/last.ckpt --trainer.default_root_dir fork"
    assert "nothing to train" in refusal(fork)
    assert not Path("fork").exists()
    seqrl(f"{fork} --trainer.max_steps 4")
    assert steps("train/loss", "fork") == [3, 4]
    assert model_holds(checkpoint("last", "fork"), "fork")
    assert contents() == earlier


@pytest.mark.parametrize(
    ("options", "stops"),
    [
        ("--trainer.val_check_interval 3", [("SIGTERM", 1), ("SIGINT", 2), ("SIGTERM", 4), ("SIGTERM", 7)]),
        ("--trainer.max_steps -1 --trainer.max_epochs 2 --data.max_tokens 80", [("SIGTERM", 5), ("SIGTERM", 6)]),
        (
            "--trainer.accumulate_grad_batches 2 --model.objective.criterion.updates_per_rollout 2 "
            "--trainer.val_check_interval 5 --model.translator.lora.rank 2",
            [("SIGTERM", 0), ("SIGTERM", 2), ("SIGTERM", 4)],
        ),
    ],
)
def test_a_run_that_signals_stop_ends_as_one_that_went_through(seqrl, fit, options, stops):
    line = f"{fit} {BUSY} {options} --ckpt_path auto"
    seqrl(f"{line} --trainer.default_root_dir whole")
    for name, step in stops:
        with pytest.raises(SystemExit) as stop:
            seqrl(f"{line} {signal(name, step)}")
        assert stop.value.code == {"SIGINT": 130, "SIGTERM": 143}[name]
        assert checkpoint("last")["global_step"] == step + 1
    seqrl(line)
    assert_same_run("run", "whole")


def test_a_killed_run_ends_as_one_that_went_through(seqrl, fit):
    line = f"{fit} {BUSY} --trainer.val_check_interval 3 --ckpt_path auto"
    seqrl(f"{line} --trainer.default_root_dir whole")
    for step, hook in [(1, "on_after_backward"), (3, "on_validation_end"), (7, "on_after_backward")]:
        assert launch([f"{line} {signal('SIGKILL', step, hook)}"]) == [-9]
        with Path("run/metrics.csv").open("a") as file:
            file.write("0.0,1")  # a row that the kill cut
    seqrl(line)
    assert_same_run("run", "whole")


def test_a_full_disk_leaves_the_previous_checkpoint_whole(seqrl, fit):
    seqrl(fit)
    earlier = contents("run/checkpoints")
    assert launch([f"{RESUME} --trainer.max_steps 4"], largest_file=100_000) == [1]
    assert "cannot write run/checkpoints/last.ckpt: File too large" in Path("stderr0").read_text()
    assert contents("run/checkpoints") == earlier


def test_a_smaller_batch_goes_on_with_the_next_example_and_a_rate_that_ends_at_0(seqrl, fit):
    line = f"{fit} --data.train [all.en,all.de] --trainer.max_steps -1 --trainer.max_epochs 1 --keep_rollouts true"
    line += " --data.keep_overlap true"
    with pytest.raises(SystemExit):
        seqrl(f"{line} --data.batch_size 12 {signal('SIGTERM', 1)}")
    assert "now has 9 batches, not 3" in seqrl(f"{line} --ckpt_path last").err
    origins = [row["origin"] for row in read_log(Path("run/rollouts.jsonl"))]
    assert len(origins) == len(set(origins)) == 36
    assert logged("train/learning_rate")[2:] == [(step, pytest.approx(0.002 * (6 - step))) for step in (3, 4, 5)]


def test_the_bar_of_a_resumed_epoch_goes_on_from_where_it_was(seqrl, fit, monkeypatch):
    monkeypatch.setattr("seqrl.api.training.job.is_log", lambda stream: False)
    line = f"{fit} --data.batch_size 2 --model.objective.lambda_ratio 0 --trainer.enable_progress_bar true"
    seqrl(f"{line} --trainer.max_steps 3")
    printed = seqrl(f"{line} --trainer.max_steps 6 --ckpt_path last")
    assert "Going on from step 3." in printed.err
    assert set(re.findall(r"Epoch (\d).*?\| \d/(.)", printed.out)) == {("0", "4"), ("1", "2")}
