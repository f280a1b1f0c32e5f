"""What a run keeps, the controls, and `compare`."""

import csv
import hashlib
import json
import re
from pathlib import Path
from shutil import copytree
from statistics import fmean

import pytest
import sacrebleu
import torch

from tests.cli.runs import checkpoint, logged, steps

VOWELS = "--model.objective.rewards+=Function --model.objective.rewards.function tests.cli.user_code.vowels"


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_seeds_are_grouped_and_what_was_trained_on_is_marked(seqrl, fit):
    fit += " --data.test [all.en,all.de] --data.keep_overlap true --model.objective.rewards+=ChrFPlusPlus"
    seqrl(f"{fit} --model.objective.control likelihood --trainer.default_root_dir control")
    for seed in (1, 2):
        seqrl(f"{fit} --seed_everything {seed} --trainer.default_root_dir seed{seed}")
    out = seqrl("compare control seed1 all.de seed2 --rewards+=TER --csv table.csv").out
    assert re.search(r"system +runs +BLEU +p +chrF +p +ter +p +length_ratio +training +CPU\n", out)
    assert re.search(r"\nseed\{1,2\} +2 +[\d.]+ ± [\d.]+ +[\d.]+ +[\d.]+ ± [\d.]+\* ", out)
    assert out.count("*") == 2  # that cell, and the legend
    assert "nrefs:1|case:mixed" in out

    table = {(row["system"], row["metric"]): row for row in csv.DictReader(Path("table.csv").read_text().splitlines())}
    references = Path("all.de").read_text().splitlines()
    outputs = [[row["translation"] for row in lines(f"seed{seed}/outputs-test.jsonl")] for seed in (1, 2)]
    expected = [sacrebleu.corpus_chrf(texts, [references]).score for texts in outputs]
    assert float(table["seed{1,2}", "chrf"]["mean"]) == pytest.approx(fmean(expected), rel=1e-5)
    assert (table["all.de", "chrf"]["mean"], table["all.de", "length_ratio"]["mean"]) == ("100", "1")
    assert [key for key, row in table.items() if row["trained_on"] == "True"] == [("seed{1,2}", "chrf")]

    record = json.loads(Path("seed1/run.json").read_text())
    assert record["data"]["train.de"] == hashlib.sha256(Path("train.de").read_bytes()).hexdigest()
    assert (record["versions"]["torch"], record["steps"]) == (torch.__version__, 2)
    assert record["seconds"] > 0


def test_other_outputs_are_kept_under_a_name_until_the_model_changes(seqrl, refusal, fit):
    seqrl(fit)
    test = "test --config run/config.yaml --data.test [test.en,test.de] --decoding.search.beam_size 2 --keep_as"
    assert "the run's own model" in refusal(f"{test} beam --model.translator.name run/model")
    assert "keep_as takes" in refusal(f"{test} ../beam --ckpt_path best")
    chrf = re.search(r"test chrF +([\d.]+)", seqrl(f"{test} beam --ckpt_path best").out)[1]
    assert re.search(rf"\nrun +1 +\S+ +{chrf} ", seqrl("compare run --split beam").out)
    assert "choose a --split of beam, val" in refusal("compare run")
    assert "outputs-val.jsonl:1" in refusal("compare run --split val --source val.de")
    assert "also an input" in refusal("compare run --split val --csv run/metrics.csv")
    for field, problem in (("source", "another source"), ("references", "other references")):
        copytree("run", field)
        rows = [row | {field: 2 * row[field]} for row in lines("run/outputs-val.jsonl")]
        Path(field, "outputs-val.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        assert problem in refusal(f"compare run {field} --split val")
    assert "another source" in refusal("compare run source --split val --references val.de")
    assert "at least 20" in seqrl("compare run references --split val --references val.de --rewards+=TER").out
    seqrl(f"{fit} --overwrite true")
    assert [path.name for path in Path("run").glob("outputs-*")] == ["outputs-val.jsonl"]


def test_files_are_compared_and_their_names_stay_text(seqrl):
    Path("=1+1").write_bytes(b"\xef\xbb\xbf" + Path("all.de").read_bytes().replace(b"\n", b"\r\n"))
    seqrl("compare all.de =1+1 all.en --references all.de --csv table.csv")
    rows = [row for row in csv.DictReader(Path("table.csv").read_text().splitlines()) if row["metric"] == "chrf"]
    assert [(row["system"], row["p"]) for row in rows] == [("all.de", ""), ("'=1+1", "1"), ("all.en", "0.000999001")]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("val.de", "--references"),
        ("val.de --references test.de", "val.de has 3 outputs, but test.de has 4"),
        ("nothing.de --references val.de", "nothing.de"),
        (". --references val.de", "run.json"),
        ("val.de --source val.en", "no references"),
        ("val.de --references val.de --rewards+=TER", "--source"),
        ("val.de --source val.en --references val.de --rewards+=BLEU", "two metrics"),
        ("val.de --references val.de --csv val.de", "csv: val.de is also an input"),
        ("val.de --references val.de --resamples 0", "resamples"),
    ],
)
def test_bad_input_is_named(refusal, options, named):
    assert named in refusal(f"compare {options}")


def test_rollouts_are_kept_and_serve_several_updates(seqrl, fit):
    options = "--model.objective.criterion.updates_per_rollout 2 --trainer.accumulate_grad_batches 2"
    seqrl(f"{fit} {VOWELS} {options} --data.batch_size 2 --trainer.max_steps 4 --keep_rollouts true")
    rollouts = lines("run/rollouts.jsonl")
    assert [row["step"] for row in rollouts] == [1] * 4 + [3] * 4
    assert sorted(row["origin"] for row in rollouts) == [f"train.en:{line}" for line in range(1, 9)]
    for sample in (sample for row in rollouts for sample in row["samples"]):
        assert sample["reward"] == pytest.approx(sum(map(sample["text"].count, "aeiou")) / 10)
    losses = dict(logged("train/rl_loss"))
    assert losses[2] < losses[1]
    assert losses[4] < losses[3]


def test_the_likelihood_control_trains_on_the_same_batches(seqrl, fit):
    fit += (
        " --trainer.max_steps 6 --data.parallel [all.en,all.de] --trainer.callbacks+=tests.cli.user_code.PrintBatches"
    )
    printed = [seqrl(f"{fit} --overwrite true {more}").out for more in ("", "--model.objective.control likelihood")]
    with_reward, control = (re.findall(r"batch .*", out) for out in printed)
    assert with_reward == control
    assert len({line.split("and")[0] for line in control}) == 6
    assert "rl_loss" not in Path("run/metrics.csv").read_text()


def test_a_resumed_run_keeps_its_baseline_schedule_and_starting_model(seqrl, fit):
    objective = "criterion MovingAverage", "kl_weight 0.1", "schedule.ramp_steps 4"
    fit += f" {VOWELS} " + " ".join(f"--model.objective.{option}" for option in objective)
    seqrl(fit)
    average = checkpoint("last")["ranks"][0]["criterion"]["average"]
    assert not any("start" in name for name in checkpoint("last")["state_dict"])
    seqrl(f"{fit} --trainer.max_steps 3 --ckpt_path last")
    reward, advantage, kl, ratio = (
        dict(logged(f"train/{name}")) for name in ("sample_reward", "advantage", "kl", "lambda_ratio")
    )
    assert advantage[3] == pytest.approx(reward[3] - average, abs=1e-6)
    assert average > 0
    assert kl[1] == pytest.approx(0, abs=1e-6)
    assert kl[3] > 0.01
    assert list(ratio.values()) == pytest.approx([0.1, 0.2, 0.3])


def test_the_logs_and_the_record_follow_a_warm_up(seqrl, fit):
    fit += " --model.objective.lambda_ratio 1 --model.objective.schedule.likelihood_steps 2"
    assert "no reward is used" in seqrl(fit).err
    assert json.loads(Path("run/run.json").read_text())["trained_on"] == []
    seqrl(f"{fit} --trainer.max_steps 4 --overwrite true")
    assert json.loads(Path("run/run.json").read_text())["trained_on"] == ["bleu"]
    assert (steps("train/ce_loss"), steps("train/rl_loss")) == ([1, 2], [3, 4])
