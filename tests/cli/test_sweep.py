import csv
import json
import re
from pathlib import Path

import pytest
import torch
import yaml
from sacrebleu import corpus_chrf

from seqrl.cli.sweep.plan import variants
from seqrl.runs.results import BEFORE_FILE, OUTPUTS_FILE, RunRecord, read_metrics, read_outputs
from tests.cli.runs import checkpoint, steps

SWEEP = "sweep --config fit.yaml --output out"


@pytest.fixture(autouse=True)
def config(tiny_folder):
    objective = {"max_decoding_len": 6, "schedule": {"likelihood_steps": "auto", "likelihood_share": 0.5}}
    settings = {
        "model": {"translator": {"name": str(tiny_folder())}, "objective": objective, "optimizer": {"lr": 0.01}},
        "data": {"train": ["all.en", "all.de"], "val": ["val.en", "val.de"], "batch_size": 4},
        "decoding": {"search": {"max_len_b": 8}},
        "trainer": {"max_steps": 4},
        "report": False,
    }
    Path("fit.yaml").write_text(yaml.safe_dump(settings))


def test_variants_share_a_first_phase_and_stand_beside_a_control(seqrl, launched):
    line = f"{SWEEP} --vary model.objective.kl_weight 0 0.5 --seeds 1 2"
    out = seqrl(line).out
    assert len(launched) == 8
    assert "out/kl_weight=0.5/seed-{1,2}" in out
    rows = [
        row for row in csv.DictReader(Path("out/comparison.csv").read_text().splitlines()) if row["metric"] == "bleu"
    ]
    assert [(row["system"].removeprefix("out/").split("/")[0], row["runs"]) for row in rows] == [
        (name, "2") for name in ("fine-tuning", "kl_weight=0", "kl_weight=0.5")
    ] + [("start", "1")]
    assert "kl_weight=0.5" in Path("out/comparison.svg").read_text()
    assert steps("train/ce_loss", "out/first-phase/seed-2") == [1, 2]

    seqrl("fit --config fit.yaml --model.objective.kl_weight 0.5 --seed_everything 2 --trainer.default_root_dir alone")
    shared = "out/kl_weight=0.5/seed-2"
    torch.testing.assert_close(*(checkpoint("last", root)["state_dict"] for root in (shared, "alone")), rtol=0, atol=0)
    assert read_metrics(Path(shared)) == read_metrics(Path("alone"))

    times = [[RunRecord.read(run).cpu_seconds for run in one.glob("seed-?")] for one in Path("out").glob("kl*")]
    [timer] = yaml.safe_load(Path("out/fine-tuning/seed-1/config.yaml").read_text())["trainer"]["callbacks"]
    assert timer["init_args"]["seconds"] == pytest.approx(max(map(sum, times)) / 2)
    spent = checkpoint("last", "out/fine-tuning/seed-1")["callbacks"]["TrainingTime"]["time_elapsed"]["train"]
    assert spent >= timer["init_args"]["seconds"]
    assert not RunRecord.read(Path("out/fine-tuning/seed-1")).trained_on

    assert seqrl(line).out == out
    assert len(launched) == 8


def test_a_failed_run_leaves_the_others_and_is_tried_again(seqrl, launched):
    line = f"{SWEEP} --vary data.train [all.en,all.de] [all.en,late.de] --seeds 1 --control false"
    with pytest.raises(SystemExit, match=r"These runs failed: train=_all\.en,late\.de_-\w+/seed-1\."):
        seqrl(line)
    assert Path("out/comparison.csv").read_text().count(",bleu,") == 2
    Path("late.de").write_text(Path("all.de").read_text())
    seqrl(line)
    assert len(launched) == 3
    assert Path("out/comparison.csv").read_text().count(",bleu,") == 3


def test_there_is_no_table_without_the_control(seqrl, launched, capsys):
    Path("late.yaml").write_text("data: {train: [all.en, late.de]}")
    with pytest.raises(SystemExit, match="These runs failed: fine-tuning"):
        seqrl(f"{SWEEP} --seeds 1 --control late.yaml")
    assert "There is no table" in capsys.readouterr().out
    assert not Path("out/comparison.csv").exists()


def test_without_a_first_phase_each_run_makes_all_its_steps(seqrl, launched):
    Path("fit.yaml").write_text(Path("fit.yaml").read_text().replace("auto", "0").replace("0.5", "null"))
    seqrl(f"{SWEEP} --vary model.objective.rl_k 2 3 --seeds 1 --control false")
    assert steps("train/rl_loss", "out/rl_k=3/seed-1") == [1, 2, 3, 4]
    assert not Path("out/first-phase/seed-1").exists()


def test_runs_are_processes_side_by_side(seqrl):
    assert "out/rewards/seed-{1,2}" in seqrl(f"{SWEEP} --seeds 1 2 --jobs 2 --control false").out
    assert json.loads(Path("out/sweep.json").read_text())["status"] == {"rewards/seed-1": 0, "rewards/seed-2": 0}


def test_bad_input_is_refused_before_any_run(refusal, launched):
    assert "rl_k=many: " in refusal(f"{SWEEP} --vary model.objective.rl_k 2 many")
    assert "give --vary trainer.max_steps VALUE" in refusal(f"{SWEEP} --trainer.max_steps=2")
    assert "needs values" in refusal(f"{SWEEP} --vary model.objective.rl_k")
    assert "the sweep itself sets" in refusal(f"{SWEEP} --vary seed_everything 1 2")
    assert "holds files, and no sweep" in refusal(f"{SWEEP} --output .")
    assert "needs data.test" in refusal(f"{SWEEP} --split test")
    assert "control: there is no file no.yaml" in refusal(f"{SWEEP} --control no.yaml")
    assert "two configs are called fit" in refusal(f"{SWEEP} --vary config fit.yaml ./fit.yaml")
    Path("typo.yaml").write_text("model: {optimizer: {lrr: 1}}")
    assert "fine-tuning,typo: " in refusal(f"{SWEEP} --control typo.yaml")
    assert "Blue" in refusal(f"{SWEEP} --rewards+=Blue")
    assert not launched
    assert not Path("out").exists()


def test_a_slower_variant_gets_a_new_control_and_requirements_a_table(may_miss, launched):
    rules = "--vary model.objective.requirements rules.yaml"
    Path("rules.yaml").write_text("[{rate: 1, guard: {class_path: Length, init_args: {max_length: 5, name: short}}}]")
    may_miss(f"{SWEEP} {rules} --seeds 1 --vary model.objective.rl_k 2")
    state = json.loads(Path("out/sweep.json").read_text())
    state["controls"]["fine-tuning,requirements=rules.yaml"][0]["seconds"] = 0
    Path("out/sweep.json").write_text(json.dumps(state))
    out = may_miss(f"{SWEEP} {rules} --seeds 1 --vary model.objective.rl_k 3").out
    assert re.search(r"system +short\n.*\nout/fine-tuning-2\S+ +[\d.]+%", out)


def test_controls_with_their_own_settings_stand_beside_every_variant(seqrl, launched):
    for name, text in {
        "few": "model: {objective: {rl_k: 2}}",
        "many": "model: {objective: {rl_k: 3}}\ndata: {batch_size: 2}",
        "slow": "model: {optimizer: {lr: 0.001}}",
        "other": "data: {train: [train.en, train.de]}",
    }.items():
        Path(f"{name}.yaml").write_text(text)
    seqrl(f"{SWEEP} --seeds 1 --vary config few.yaml many.yaml --vary data.eval_batch_size 3 "
          "--control slow.yaml other.yaml")  # fmt: skip
    runs = [Path(f"out/{name},eval_batch_size=3/seed-1") for name in ("fine-tuning,slow", "fine-tuning,other")]
    assert launched[2:] == list(map(str, runs))
    slow, other = (yaml.safe_load((run / "config.yaml").read_text()) for run in runs)
    assert [one["model"]["optimizer"]["init_args"]["lr"] for one in (slow, other)] == [0.001, 0.01]
    assert [Path(one["data"]["train"][0]).name for one in (slow, other)] == ["all.en", "train.en"]
    longest = max(RunRecord.read(Path(run)).cpu_seconds for run in launched[:2])
    for one in (slow, other):
        assert (one["data"]["batch_size"], one["data"]["eval_batch_size"]) == (4, 3)
        assert one["trainer"]["callbacks"][0]["init_args"]["seconds"] == longest


def test_each_corpus_gets_a_table_with_the_starting_model(seqrl, launched):
    corpora = [{"name": name, "files": [f"{name}.en", f"{name}.de"]} for name in ("val", "train")]
    Path("two.yaml").write_text(yaml.safe_dump({"data": {"test": corpora, "keep_overlap": True}}))
    seqrl(f"{SWEEP} --seeds 1 --vary config two.yaml --split test --control false --rewards+=TER")
    for name in ("val", "train"):
        rows = csv.DictReader(Path(f"out/comparison.{name}.csv").read_text().splitlines())
        found = {row["system"]: float(row["mean"]) for row in rows if row["metric"] == "chrf"}
        for system, file in {"out/two/seed-1": OUTPUTS_FILE, "start": BEFORE_FILE}.items():
            examples, outputs = read_outputs(Path("out/two/seed-1"), f"test.{name}", file)
            expected = corpus_chrf(outputs, [[example.references[0] for example in examples]]).score
            assert found.pop(system) == pytest.approx(expected, rel=1e-5)
        assert not found
        assert ">ter<" in Path(f"out/comparison.{name}.svg").read_text()


def test_an_edited_config_or_corpus_does_not_join_a_sweep(seqrl, refusal, launched):
    seqrl(line := f"{SWEEP} --seeds 1 --control false")
    Path("all.de").write_text(Path("all.de").read_text().upper())
    assert "all.de has changed" in refusal(line)
    Path("fit.yaml").write_text(Path("fit.yaml").read_text().replace("0.01", "0.02"))
    assert "fit.yaml has changed" in refusal(line)


def test_the_control_gets_each_learning_rate_and_only_equal_first_phases_are_shared():
    found = variants([["model.optimizer.lr", "1", "2"], ["model.objective.lambda_ratio", "0", "0.5", "1"]], [1])
    assert [one.for_control.name("c") for one in found] == ["c,lr=1"] * 3 + ["c,lr=2"] * 3
    assert [one.for_first_phase.name() for one in found[:3]] == ["lr=1,lambda_ratio=0", "lr=1", "lr=1"]
    assert len({one.name() for one in variants([["data.train", "../a", ".._a", "..//a"]], [1])}) == 3
