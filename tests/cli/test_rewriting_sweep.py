"""A sweep of a config with labels, as it stands."""

import csv
import json
from pathlib import Path

import pytest
import yaml

from seqrl.runs.results import RunRecord
from tests.cli.runs import checkpoint, logged, steps
from tests.cli.test_labels import encoder, job  # noqa: F401


def test_the_control_gets_the_cpu_time_of_the_run_and_its_evaluator(job, seqrl, launched, monkeypatch):  # noqa: F811
    for name, value in {"FEWEST_STEPS": 1, "EPOCHS": 1, "REWARDED_STEPS": 2, "VALIDATIONS": 1}.items():
        monkeypatch.setattr(f"seqrl.api.training.rewriting.{name}", value)
    job(fitting_steps=20)
    config = json.loads(Path("job.yaml").read_text()) | {"decoding": {"search": {"max_len_b": 6}}}
    config["model"]["objective"]["keep"]["class_path"] = "BLEU"
    config["model"]["objective"]["keep_level"] = 0.5
    Path("job.yaml").write_text(json.dumps(config))
    seqrl("sweep --config job.yaml --output out --seeds 1")

    run, control = (Path("out", name, "seed-1") for name in ("rewards", "fine-tuning"))
    record = RunRecord.read(run)
    seconds, cpu_seconds = json.loads((run / "evaluator/evaluator.json").read_text())["seconds_and_cpu_seconds"]
    assert record.phases["making the evaluator"] == seconds
    assert record.phases["refitting the evaluator"] > 0
    untimed = record.phases["validation"] + record.phases["data and saving"]
    assert record.seconds == pytest.approx(sum(record.phases.values()) - untimed)
    assert record.cpu_seconds > cpu_seconds > 0

    [timer] = yaml.safe_load((control / "config.yaml").read_text())["trainer"]["callbacks"]
    assert timer["init_args"] == {"seconds": pytest.approx(record.cpu_seconds), "of_cpu": True}
    assert checkpoint("last", control)["callbacks"]["TrainingTime"]["time_elapsed"]["train"] >= record.cpu_seconds
    assert steps("train/ce_loss", control)[-1] > 2 * record.steps
    assert steps("val/right_chrf", control)[:3] == [0, record.steps, 2 * record.steps]
    assert not (control / "evaluator").exists()

    rows = list(csv.DictReader(Path("out/comparison.csv").read_text().splitlines()))
    assert {row["metric"] for row in rows} == {"bleu", "chrf", "right_chrf", "right", "length_ratio"}
    assert {row["trained_on"] for row in rows} == {"False"}
    [judged] = (row for row in rows if row["metric"] == "right_chrf" and row["system"] == str(run))
    assert float(judged["mean"]) == pytest.approx(
        max(score for _, score in logged("val/right_chrf", run)[1:]), abs=1e-5
    )
    seqrl(f"report {run}")
    assert "rewarded by bleu of the source, classifier." in (run / "report.html").read_text()

    seqrl(f"fit --config {run}/config.yaml --ckpt_path last --trainer.max_steps 5")
    resumed = RunRecord.read(run)
    untimed = resumed.phases["validation"] + resumed.phases["data and saving"]
    assert resumed.seconds == pytest.approx(sum(resumed.phases.values()) - untimed)  # the evaluator counts once
