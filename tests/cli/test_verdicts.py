"""The exit status of fit and sweep, and what they keep out of training."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from filelock import FileLock

from seqrl.lightning import RewardAlarm
from seqrl.runs.atomic import LOCK_FILE
from seqrl.runs.results import RunRecord, read_log
from tests.cli.processes import PATIENCE, launch
from tests.cli.runs import checkpoint
from tests.cli.test_requirements import rule, write

ALWAYS, NEVER = rule(name="always", forbid="Ä"), rule(name="never", require="Ä")
IDLE = rule(name="width", guard="Length", column="maxwidth")


@pytest.fixture
def ruled(fit):
    """A cut output would fail any rule."""
    return f"{fit} --model.objective.requirements rules.yaml --decoding.search.allowed_outputs [a] --report true"


def sampled_sources():
    return {row["source"] for row in read_log(Path("run/rollouts.jsonl"))}


def lines(path):
    return set(Path(path).read_text().splitlines())


def test_fit_exits_with_3_once_everything_is_saved(seqrl, ruled, capsys):
    write(ALWAYS, NEVER)
    for line in (ruled, f"{ruled} --ckpt_path last"):
        with pytest.raises(SystemExit) as stop:
            seqrl(line)
        assert stop.value.code == 3
        assert capsys.readouterr().err.endswith("Missed: never at 0.0%, below 90.0% on val.\n")
    assert all(Path("run", name).is_file() for name in ("model/model.safetensors", "report.html", "outputs-val.jsonl"))
    assert [finding["met"] for finding in RunRecord.read(Path("run")).requirements[0]["findings"]] == [True, False]


def test_a_rate_that_only_the_test_corpus_misses_counts(seqrl, ruled):
    write(ALWAYS, rule(when="yes sat|sat sat", require="Ä"))
    seqrl(ruled)
    with pytest.raises(SystemExit, match="3"):
        seqrl(f"{ruled} --data.test [test.en,test.de] --overwrite true")


def test_of_several_processes_the_first_gives_the_status(ruled):
    write(NEVER)
    assert launch([f"{ruled} --trainer.accelerator cpu --trainer.devices 2"], ranks=2) == [3, 0]
    assert Path("run/report.html").is_file()


def test_fit_shows_a_rule_without_its_column_as_not_applicable(seqrl, refusal, ruled):
    write(ALWAYS, IDLE)
    assert len(re.findall(r"width .*not applicable", seqrl(ruled).out)) == 2
    assert "not applicable" in Path("run/report.html").read_text()
    assert "not one of" in refusal(f"{ruled} --overwrite true --best.monitor val/requirement/width")
    write(IDLE)
    assert "no limit in a column 'maxwidth'" in refusal(f"{ruled} --overwrite true")


def test_validation_and_test_sentences_are_left_out_and_counted(seqrl, fit):
    line = f"{fit} --data.train [all.en,all.de] --data.test [test.en,test.de] --trainer.max_steps 9"
    out = seqrl(f"{line} --keep_rollouts true --report true").out
    assert sampled_sources() == lines("all.en") - lines("val.en") - lines("test.en")
    counts = [(one["split"], one["shared"], one["left_out"]) for one in RunRecord.read(Path("run")).overlaps]
    assert counts == [("val", 3, 3), ("test", 4, 4)]
    for text in (out, Path("run/report.html").read_text()):
        assert "4 of 4 sources of data.test are in data.train too, so 4 example(s) were left out" in text
    out = seqrl(f"{line} --keep_rollouts true --data.keep_overlap true --overwrite true").out
    assert sampled_sources() == lines("all.en")
    assert "3 of 3 sources of data.val are in data.train too, and are trained on" in out


def test_sources_alone_are_trained_on_by_sentence_and_without_those_of_validation(seqrl, fit, tiny_folder):
    Path("lines.en").write_text("The cat sat. The dog ran. We ran home.\nYes we sat.\n")
    Path("held.en").write_text("No dog sat. The dog ran.\n")
    write(ALWAYS)
    line = f"{fit} --model.translator.name {tiny_folder('marian')} --model.objective.requirements rules.yaml"
    line += " --model.objective.schedule.likelihood_steps 0 --decoding.search.allowed_outputs [a] --keep_rollouts true"
    out = seqrl(f"{line} --data.train lines.en --data.val held.en --model.objective.max_decoding_len 1").out
    assert sampled_sources() == {"The cat sat.", "We ran home.", "Yes we sat."}
    assert "1 of 1 sources of data.val are in data.train too, so 1 example(s)" in out


def test_the_part_that_is_held_out_does_not_depend_on_the_test_corpus(seqrl, fit):
    line = f"{fit} --data.train [all.en,all.de] --data.val null --data.val_size 5"
    seqrl(f"{line} --data.test [test.en,test.de]")
    seqrl("validate --config run/config.yaml --keep_as again")
    assert Path("run/outputs-again.jsonl").read_text() == Path("run/outputs-val.jsonl").read_text()


def test_a_parallel_corpus_loses_them_too_and_none_may_be_left_empty(seqrl, refusal, fit):
    seqrl(f"{fit} --data.parallel [all.en,all.de]")
    assert [(one["training"], one["left_out"]) for one in RunRecord.read(Path("run")).overlaps] == [
        ("data.parallel", 3)
    ]
    assert "data.keep_overlap" in refusal(f"{fit} --data.val [train.en,train.de] --overwrite true")


def test_a_run_that_has_no_model_from_before_an_alarm_fails(seqrl, refusal, fit, monkeypatch):
    def sound(alarm, trainer, *_):
        if trainer.global_step == 3:
            alarm.alarms.append({"step": 3, "signal": "copying"})
            alarm._stop_if_alarmed(trainer)

    monkeypatch.setattr(RewardAlarm, "on_train_batch_end", sound)
    line = f"{fit} --trainer.max_steps 6 --overwrite true --trainer.val_check_interval"
    assert "step 2 of 3" in seqrl(f"{line} 2").out
    assert "no model from before the alarm of step 3" in refusal(f"{line} 6")
    assert Path("run/model/model.safetensors").is_file()


@pytest.fixture
def sweep(tiny_folder):
    settings = {
        "model": {
            "translator": {"name": str(tiny_folder())},
            "objective": {"max_decoding_len": 6, "requirements": "rules.yaml"},
        },
        "data": {"train": ["train.en", "train.de"], "val": ["val.en", "val.de"], "batch_size": 4},
        "decoding": {"search": {"allowed_outputs": ["a"]}},
        "trainer": {"max_steps": 2},
        "report": False,
    }
    Path("fit.yaml").write_text(yaml.safe_dump(settings))
    return "sweep --config fit.yaml --output out --seeds 1"


def test_a_sweep_exits_with_3_after_its_tables_and_tries_no_run_again(seqrl, sweep, launched, capsys):
    write(NEVER, IDLE)
    for _ in range(2):
        with pytest.raises(SystemExit, match="3"):
            seqrl(sweep)
        out, err = capsys.readouterr()
        assert err.endswith("Missed: never at 0.0%, below 90.0% in out/rewards/seed-1.\n")
        assert re.search(r"out/rewards +0\.0% +not applicable", out)
        assert launched == ["out/rewards/seed-1", "out/fine-tuning/seed-1"]
    assert Path("out/comparison.svg").is_file()


@pytest.mark.parametrize("edited", ["rules.yaml", "banned.txt"])
def test_edited_rules_do_not_join_a_sweep(seqrl, refusal, sweep, launched, edited):
    Path("banned.txt").write_text("Sie\n")
    write(rule(guard="ForbiddenTerms", terms="banned.txt"))
    seqrl(f"{sweep} --control false")
    Path(edited).write_text(Path(edited).read_text().replace("0.9", "0.8").replace("Sie", "du"))
    assert f"{edited} has changed since the sweep" in refusal(f"{sweep} 2 --control false")
    assert len(launched) == 1


def test_a_sweep_of_an_earlier_release_begins_no_run_under_other_defaults(seqrl, refusal, sweep, launched):
    write(ALWAYS)
    out = seqrl(line := f"{sweep} --control false").out
    state = json.loads(Path("out/sweep.json").read_text())
    of_0_2 = {key: state[key] for key in ("inputs", "flags", "controls", "status", "config")}
    Path("out/sweep.json").write_text(json.dumps(of_0_2))
    assert seqrl(line).out == out
    assert "began under an earlier release" in refusal(f"{line} --seeds 1 2")


def test_a_killed_sweep_s_run_saves_and_ends(sweep):
    write(ALWAYS)
    Path("fit.yaml").write_text(Path("fit.yaml").read_text().replace("max_steps: 2", "max_steps: 2000"))
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-c", "from seqrl.cli import main; main()", *sweep.split()]
    run, deadline = Path("out/rewards/seed-1"), time.monotonic() + PATIENCE
    with subprocess.Popen(command, env=environment) as process:
        while not (run / "run.json").exists() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
        process.send_signal(signal.SIGKILL)
    with FileLock(run / LOCK_FILE, timeout=PATIENCE):  # which the run holds until it ends
        assert "Stopped by SIGTERM" in Path(f"{run}.log").read_text()
    assert 0 < checkpoint("last", run)["global_step"] < 2000
