import json
import re
import shutil
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers as hf

from seqrl.api.messages import tidy_messages
from seqrl.api.training.summary import score_table
from seqrl.models import AutoTranslator
from seqrl.progress import progress_bar
from tests.cli.runs import checkpoint, contents, logged, model_holds, scripted, steps

RUN_FOLDER = {"config.yaml", "metrics.csv", "examples.jsonl", "checkpoints", "model", "run.json", "report.html"}
RUN_FOLDER |= {"before-val.jsonl", "outputs-val.jsonl", ".seqrl-files"}

ADVICE = "Fine-tuning first often does better: add --model.objective.schedule.likelihood_steps auto."


@pytest.mark.filterwarnings("ignore:.*sacremoses")  # raised when the fixture builds the tokenizer
def test_a_model_and_two_files_are_enough(seqrl, tiny_folder):
    out, err = seqrl(f"fit --model.translator.name {tiny_folder('marian')} --data.train [all.en,all.de]")
    [root] = Path("runs").iterdir()
    assert {path.name for path in root.iterdir()} == RUN_FOLDER
    assert steps("val/bleu", root) == [0, 3, 6, 9]  # before training, and after each of three epochs
    assert re.search(r"before +after +signature\n.*\nval BLEU .* nrefs:1\|.*tok:13a.*\nval chrF", out)
    assert re.search(rf"The model \(best by val/bleu, step \d of 9\) is in {root}/model\nThe report is in", out)
    assert re.search(r"\nStep 1 after 0:00:\d\d, reward=.*rl_loss=.*ce_loss=", out)
    assert "\r" not in out + err
    assert ": :" not in out
    assert err.startswith("data.train has 36 usable examples.\nHolding out 1 of 36 training examples for validation.\n")
    assert all("steps' samples" in line for line in err.splitlines()[3:])
    assert err.splitlines()[2] == ADVICE


def test_a_terminal_gets_bars(seqrl, fit, monkeypatch):
    for module in ("seqrl.progress", "seqrl.api.training.job"):
        monkeypatch.setattr(f"{module}.is_log", lambda stream: False)
    out, err = seqrl(f"{fit} --trainer.enable_progress_bar true")
    assert re.search(r"Epoch 0: +\d+%\| \d/\d .*reward=.*rl_loss=.*ce_loss=", out)
    assert "\rTranslating val" in err


@pytest.mark.parametrize("command", ["translate --input val.en", "check --source val.en"])
def test_a_run_without_a_model_is_named_as_such(seqrl, refusal, fit, command):
    seqrl(fit)
    shutil.rmtree("run/model")
    assert re.search("the run in run has no model/.*export run/checkpoints/best", refusal(f"{command} --model run"))
    shutil.rmtree("run/checkpoints")
    assert "export" not in refusal(f"{command} --model run")


def test_a_log_gets_whole_lines_of_progress_that_no_message_repeats(capsys, monkeypatch):
    monkeypatch.setattr("seqrl.progress.LOG_INTERVAL", 0)
    with progress_bar("Work", "lines", 2, mininterval=0, miniters=1) as bar:
        bar.update()
        monkeypatch.setattr("seqrl.progress.LOG_INTERVAL", 30)
        bar.write("A message", file=sys.stderr)
    assert re.fullmatch(r"(Work[^\r\n]* 0/2 .*\n)?Work[^\r\n]* 1/2 .*\nA message\n", capsys.readouterr().err)


def test_the_table_of_scores_has_no_empty_column():
    scores = {"val": SimpleNamespace(metrics={"damage": 1.0}, signatures={})}
    titles, rules, _ = score_table({"before": scores, "after": scores}, {"val": {}}).splitlines()
    assert (titles.split(), len(rules.split())) == (["before", "after"], 3)


def test_the_console_script_is_train_py(fit):
    Path("my_rewards.py").write_text("def size(example, hypothesis):\n    return len(set(hypothesis))\n")
    options = f"{fit} --model.objective.rewards+=Function --model.objective.rewards.function my_rewards.size".split()
    commands = {
        "script": [Path(sys.executable).with_name("seqrl"), *options],
        "file": [sys.executable, Path(__file__).parents[2] / "train.py", *options],
    }
    for root, command in commands.items():
        done = subprocess.run([*command, "--trainer.default_root_dir", root], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (
            0,
            f"data.train has 8 usable examples.\n{ADVICE}\n",
        )  # nothing of Lightning's chatter
    assert Path("script/metrics.csv").read_text() == Path("file/metrics.csv").read_text()
    assert steps("train/reward/size", "file") == [1, 2]


def test_a_python_warning_is_one_plain_line(capsys):
    with tidy_messages():
        warnings.warn("mind the gap", stacklevel=1)
    assert capsys.readouterr().err == "warning: mind the gap\n"


def test_each_diagnostic_has_its_own_column(seqrl, fit):
    # With this offset the greedy reward is not 0, so the advantage differs from the reward.
    fit += " --model.objective.criterion SelfCritical"
    fit += " --model.objective.rewards+=tests.cli.user_code.Scripted --model.objective.rewards.values [0.4]"
    seqrl(f"{fit} --model.objective.rewards+=Function --model.objective.rewards.function tests.cli.user_code.vowels")
    names = ["sample_reward", "greedy_reward", "advantage", "length", "entropy", "truncated", "no_advantage"]
    columns = {name: dict(logged(f"train/{name}")) for name in names}
    assert all(list(column) == [1, 2] for column in columns.values())
    first = {name: column[1] for name, column in columns.items()}
    assert len(set(first.values())) == len(names)
    assert first["advantage"] == pytest.approx(first["sample_reward"] - first["greedy_reward"], abs=1e-6)


def test_validation_every_n_batches_counts_across_epochs_and_includes_the_end(seqrl, fit):
    seqrl(f"{fit} --trainer.max_steps 7 --trainer.val_check_interval 3 --decoding.num_examples 1")
    assert steps("val/bleu") == steps("val/chrf") == steps("val/ce_loss") == [0, 3, 6, 7]
    kept = [json.loads(line) for line in Path("run/examples.jsonl").read_text().splitlines()]
    assert [(row["split"], row["step"], row["source"]) for row in kept] == [("val", n, "dog sat") for n in (0, 3, 6, 7)]
    assert checkpoint("last")["global_step"] == 7


def test_the_model_folder_holds_the_best_weights_by_a_watched_reward(seqrl, fit):
    options = "--trainer.max_steps 3 --trainer.val_check_interval 1 --data.test [test.en,test.de]"
    out, _ = seqrl(f"{fit} {options} {scripted(9, 9, 3, 2)}")  # the starting model is scored on val and test
    assert logged("val/scripted") == [(0, 9), (1, 3), (2, 2), (3, 2)]
    assert "best by val/scripted, step 1 of 3" in out
    assert checkpoint("best")["global_step"] == 1
    assert model_holds(checkpoint("best"))
    assert not model_holds(checkpoint("last"))
    assert hf.AutoTokenizer.from_pretrained("run/model").tokenize("cat") == ["▁", "c", "a", "t"]
    losses = dict(logged("val/ce_loss"))
    assert re.search(rf"val ce_loss +{losses[0]:.3f} +{losses[1]:.3f}\ntest BLEU", out)


def test_a_loss_is_best_when_lowest(seqrl, fit):
    out, _ = seqrl(f"{fit} --trainer.val_check_interval 1 --best.monitor val/ce_loss")
    losses = dict(logged("val/ce_loss"))
    assert losses[2] < losses[1]
    assert re.search(rf"val ce_loss +{losses[0]:.3f} +{losses[2]:.3f}\n\n.*step 2 of 2", out)


def test_patience_stops_the_run(seqrl, fit):
    options = f"--trainer.max_steps 20 --trainer.val_check_interval 1 --best.patience 2 {scripted(0, 2, 1, 3, 3, 1)}"
    out, err = seqrl(f"{fit} {options}")
    assert "Stopping early: val/scripted has not improved since step 3." in err
    assert "step 3 of 5" in out
    assert "step 3 of 5" in seqrl(f"{fit} {options} --ckpt_path auto").out  # as when a job is requeued


@pytest.mark.parametrize("option", ["--data.val null", "--trainer.limit_val_batches 0"])
def test_without_validation_the_last_model_is_kept(seqrl, fit, option):
    out, err = seqrl(f"{fit} --trainer.max_steps 3 {option}")
    assert "There is no validation" in err
    forecast, *rest = out.splitlines()
    assert forecast.startswith("A step should need")
    assert rest == ["The model (last, step 3 of 3) is in run/model"]
    assert model_holds(checkpoint("last"))


def test_sources_alone_train_on_a_reward_that_needs_no_references(seqrl, fit):
    reward = "--model.objective.rewards+=Function --model.objective.rewards.function tests.cli.user_code.vowels"
    seqrl(f"{fit} --data.train all.en --data.val val.en --model.objective.lambda_ratio 1 {reward} {scripted(1)}")
    assert steps("train/rl_loss") == [1, 2]
    assert steps("val/scripted") == [0, 2]


def test_an_earlier_run_is_replaced_only_when_asked(seqrl, refusal, fit):
    seqrl(fit)
    Path("run/notes.txt").write_text("mine")
    earlier = contents()
    assert "--overwrite true" in refusal(fit)
    assert "fast_dev_run passed" in seqrl(f"{fit} --trainer.fast_dev_run true --overwrite true").out
    assert "finite number" in refusal(
        f"{fit} --overwrite true --model.objective.rewards+=Function "
        "--model.objective.rewards.function tests.cli.user_code.not_a_number"
    )
    assert contents() == earlier

    seqrl(f"{fit} --overwrite true --trainer.max_steps 1")
    assert steps("train/loss") == [1]
    assert checkpoint("last")["global_step"] == 1
    assert Path("run/notes.txt").exists()
    assert "earlier run" in refusal("fit --config run/config.yaml")  # the file does not remember --overwrite


def test_the_saved_config_repeats_the_run(seqrl, fit):
    seqrl(fit)
    seqrl("fit --config run/config.yaml --trainer.default_root_dir again")
    assert Path("again/metrics.csv").read_text() == Path("run/metrics.csv").read_text()


def test_mixed_precision_with_accumulation(seqrl, fit):
    seqrl(f"{fit} --trainer.precision bf16-mixed --trainer.accumulate_grad_batches 2 --data.batch_size 2")
    assert steps("train/loss") == [1, 2]
    assert logged("epoch") == [(1, 0), (2, 0)]
    assert steps("val/bleu") == [0, 2]
    assert {str(weight.dtype) for weight in checkpoint("last")["state_dict"].values()} == {"torch.float32"}


def test_weights_of_another_precision_train(seqrl, fit):
    seqrl(f"{fit} --trainer.precision 64-true")
    assert steps("train/loss") == [1, 2]


def test_half_precision_is_refused_unless_a_run_is_resumed(seqrl, refusal, fit):
    assert "rounds small updates away" in refusal(f"{fit} --trainer.precision bf16-true")
    seqrl(fit)
    seqrl(f"{fit} --trainer.precision bf16-true --ckpt_path last --trainer.max_steps 3")
    assert steps("train/loss") == [1, 2, 3]


def test_small_updates_reach_weights_that_were_loaded_in_bf16(seqrl, fit):
    seqrl(f"{fit} --model.translator.dtype bfloat16 --model.optimizer.lr 1e-5")
    weights = torch.cat([weight.flatten() for weight in checkpoint("last")["state_dict"].values()])
    assert (weights != weights.bfloat16()).float().mean() > 0.5


def test_each_step_draws_other_samples(seqrl, fit):
    seqrl(f"{fit} --model.optimizer.lr 0 --data.batch_size 100")
    (_, first), (_, second) = logged("train/entropy")
    assert first != pytest.approx(second)


def test_a_users_own_parts_load_from_yaml(seqrl, fit):
    Path("own.yaml").write_text("""
        model:
          objective:
            criterion: {class_path: tests.cli.user_code.Constant, init_args: {value: 7}}
            rewards:
              - {class_path: Function, init_args: {function: tests.cli.user_code.vowels}}
          optimizer: {class_path: torch.optim.SGD, init_args: {lr: 0.5, momentum: 0.9}}
          scheduler: {class_path: torch.optim.lr_scheduler.StepLR, init_args: {step_size: 1, gamma: 0.25}}
        trainer:
          callbacks: [{class_path: ModelCheckpoint, init_args: {filename: own}}]
          logger: {class_path: CSVLogger, init_args: {save_dir: elsewhere}}
    """)
    seqrl(f"{fit} --config own.yaml")
    assert logged("train/rl_loss") == [(1, 7), (2, 7)]
    assert steps("train/reward/vowels") == [1, 2]
    assert logged("train/learning_rate") == [(1, 0.5), (2, 0.125)]
    assert set(checkpoint("last")["optimizer_states"][0]["state"][0]) == {"momentum_buffer"}
    assert Path("run/checkpoints/own.ckpt").exists()
    assert steps("train/loss", "elsewhere/lightning_logs/version_0") == [1, 2]


def test_a_callback_that_needs_a_logger_writes_to_the_runs_metrics(seqrl, fit):
    seqrl(f"{fit} --trainer.callbacks+=LearningRateMonitor")
    assert logged("lr-AdamW")[-1][1] == 0.005


def test_several_corpora_have_their_own_prefix_weight_and_scores(seqrl, fit):
    Path("val.zh").write_text("猫 坐\n狗 跑\n是 的\n")
    Path("own.yaml").write_text("""
        data:
          train:
            - {files: [train.en, train.de], weight: 3}
            - {files: [test.en, test.de], weight: 1, source_prefix: "zz "}
          val:
            - {files: [val.en, val.de], name: de}
            - {files: [val.en, val.zh], name: zh, target_lang: zh, source_prefix: "zz "}
        best: {monitor: val/chrf/de}
    """)
    out, _ = seqrl(f"{fit} --config own.yaml --trainer.max_steps 3 --keep_rollouts true")
    assert re.search(r"val BLEU de .*tok:13a.*\nval BLEU zh .*tok:zh", out)
    assert logged("val/chrf")[0][1] == pytest.approx((logged("val/chrf/de")[0][1] + logged("val/chrf/zh")[0][1]) / 2)
    origins = [json.loads(line)["origin"] for line in Path("run/rollouts.jsonl").read_text().splitlines()]
    assert Counter(origin.partition(":")[0] for origin in origins) == {"train.en": 9, "test.en": 3}
    assert "BLEU" in seqrl("compare run --split val.zh").out


def test_weight_averaging_is_what_gets_validated_and_kept(seqrl, fit):
    """With a decay of 1 the average stays the model of the first step."""
    steady = f"{fit} --model.scheduler ConstantLR --model.scheduler.factor 1 --model.objective.lambda_ratio 0"
    averaging = "--trainer.callbacks+=EMAWeightAveraging --trainer.callbacks.decay 1"
    seqrl(f"{steady} --trainer.max_steps 1 --trainer.default_root_dir first")
    seqrl(f"{steady} --trainer.max_steps 6 --trainer.val_check_interval 3 {averaging}")
    torch.testing.assert_close(*(AutoTranslator(run).state_dict() for run in ("run", "first")))
    assert Path("run/outputs-val.jsonl").read_text() == Path("first/outputs-val.jsonl").read_text()
