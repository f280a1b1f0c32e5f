"""Runs `seqrl sweep` on a test set, and keeps its table for the docs. It takes up where it was stopped.

python experiments/sweeps.py quickstart sample wmt25 multi30k --bf16
"""

import argparse
import csv
from pathlib import Path
from statistics import fmean

import torch
from tables import write_results

from seqrl.cli import main as seqrl
from seqrl.runs.results import RunRecord

SWEEPS = {
    "quickstart": ["--config=configs/quickstart.yaml", "--vary", "data.test", "seqrl/data/sample/test.tsv"],
    **{name: [f"--config=configs/comparisons/{name}.yaml"] for name in ("sample", "wmt25", "multi30k")},
}


def records(root: Path) -> list[dict]:
    """The control first."""
    with (root / "comparison.csv").open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] in ("bleu", "chrf")]
    found: dict[str, dict] = {}
    for row in rows:
        record = found.setdefault(row["system"], _about(Path(row["system"]).parent))
        values = {row["metric"]: "mean", f"{row['metric']}_deviation": "deviation", f"{row['metric']}_p": "p"}
        record |= {name: row[column] and float(row[column]) for name, column in values.items()}
    return list(found.values())


def _about(folder: Path) -> dict:
    runs = sorted(folder.glob("seed-*/"))
    kept, is_control = list(map(RunRecord.read, runs)), folder.name.startswith("fine-tuning")
    record = {"row": "Fine-tuning" if is_control else "seqrl", "steps": fmean(run.steps for run in kept)}
    record |= {"seconds": fmean(run.seconds for run in kept)}
    record |= {"best from rewards": None if is_control else f"{sum(map(_is_from_rewards, runs))} of {len(runs)}"}
    findings = [one for run in kept for v in run.requirements if v["split"] == "test" for one in v["findings"]]
    return record | ({"rate": fmean(one["rate"] for one in findings)} if findings else {})


def _is_from_rewards(run: Path) -> bool:
    best, tuned = (torch.load(run / f"checkpoints/{name}.ckpt")["global_step"] for name in ("best", "fine-tuned"))
    return best > tuned


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sweeps", nargs="+", choices=SWEEPS)
    parser.add_argument("--jobs", default="2", help="runs at once")
    parser.add_argument("--bf16", action="store_true", help="train in bf16, for a CPU that has it")
    options = parser.parse_args()
    for name in options.sweeps:
        root, precision = Path("runs/sweeps", name), ["--vary", "trainer.precision", "bf16-mixed"] * options.bf16
        seqrl(["sweep", f"--output={root}", "--split=test", f"--jobs={options.jobs}", *SWEEPS[name], *precision])
        write_results(name, records(root))
