"""Runs `seqrl sweep`, and keeps its tables for the docs. Each sweep takes up where it was stopped.

python experiments/sweeps.py quickstart sample wmt25 multi30k --bf16   # `auto` beside fine-tuning
python experiments/sweeps.py many-screen many few-screen few --bf16    # going on from a fine-tuned model
"""

import argparse
import csv
import json
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
import yaml
from commands import seqrl
from tables import write_results

from seqrl.data.readers.lines import read_lines
from seqrl.runs.atomic import write_text
from seqrl.runs.checkpoint import BEST_CHECKPOINT, FINE_TUNED_CHECKPOINT
from seqrl.runs.results import RunRecord

SWEEPS = Path("runs/sweeps")
WITH_AUTO = {
    "quickstart": [
        "--config=configs/requirements/house_style.yaml",
        "--vary",
        "data.test",
        "seqrl/data/sample/test.tsv",
    ],
    **{name: [f"--config=configs/comparisons/{name}.yaml"] for name in ("sample", "wmt25", "multi30k")},
}
TITLES = {
    "fine-tuning": "Fine-tuning",
    "pairs": "More cross-entropy",
    "self-training": "Self-training",
    "bleu": "BLEU",
    "evaluator-and-bleu": "Evaluator and BLEU",
    "evaluator-on-sources": "Evaluator, on sources",
    "consensus-on-sources": "`Consensus`, on sources",
    "start": "Starting model",
}
SIMILARITY = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LABELLED = 2000  # sources for self-training


@dataclass(frozen=True)
class Further:
    """Rows of further.yaml. A screen has one seed and sees only val. Any other sweep sees only the test sets."""

    size: str
    steps: int  # of the quickest row
    controls: tuple[str, ...]
    variants: tuple[str, ...] = ("bleu", "evaluator-and-bleu", "evaluator-on-sources", "consensus-on-sources")
    is_screen: bool = False

    def flags(self, folder: Path, dtype: str) -> list[str]:
        text = Path(__file__).with_name("further.yaml").read_text(encoding="utf-8")
        rows = yaml.safe_load(text.replace("SIZE", self.size).replace("DTYPE", dtype))
        rows["base"]["data"] |= {"test": None} if self.is_screen else {"val": None, "val_size": 0}
        for variant in rows["variants"].values():
            variant["trainer"]["max_steps"] = round(variant["trainer"]["max_steps"] * self.steps)
        for name, config in {"base": rows["base"], **rows["variants"], **rows["controls"]}.items():
            write_text(folder / f"{name}.yaml", yaml.safe_dump(config))
        if "self-training" in self.controls:
            self._label(dtype)
        metric = {"model": SIMILARITY, "dtype": dtype, "name": "similarity"}
        metrics = json.dumps([{"class_path": "EmbeddingSimilarity", "init_args": metric}])
        return [
            f"--config={folder}/base.yaml",
            *("--vary", "config", *(f"{folder}/{name}.yaml" for name in self.variants)),
            *("--control", *(f"{folder}/{name}.yaml" for name in self.controls)),
            *(["--seeds", "1", "--split=val"] if self.is_screen else [f"--rewards={metrics}"]),
        ]

    def _label(self, dtype: str) -> None:
        sources, outputs = (SWEEPS / f"labels-{self.size}" / name for name in ("sources.en", "outputs.de"))
        if not outputs.exists():
            lines = read_lines(Path(f"data/multi30k/beside-{self.size}.en"))
            write_text(sources, "".join(f"{line}\n" for line in lines[:: len(lines) // LABELLED]))
            model = [f"--model=runs/multi30k/{self.size}_pairs", f"--dtype={dtype}", "--search.beam_size=5"]
            seqrl(["translate", *model, f"--input={sources}", f"--output={outputs}", "--keep_incomplete"])


FURTHER = {
    "many-screen": Further("many", 60, ("pairs",), is_screen=True),
    "many": Further("many", 120, ("pairs",)),
    "few-screen": Further("few", 60, ("self-training",), is_screen=True),
    "few": Further("few", 60, ("self-training",), ("bleu", "evaluator-and-bleu")),
}


def records(table: Path) -> list[dict]:
    """The control first."""
    with table.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    found = {system: _about(Path(system)) for system in dict.fromkeys(row["system"] for row in rows)}
    for row in rows:
        values = {row["metric"]: "mean", f"{row['metric']}_deviation": "deviation", f"{row['metric']}_p": "p"}
        found[row["system"]] |= {name: row[column] and float(row[column]) for name, column in values.items()}
    return [{"corpus": table.stem.partition(".")[2], **record} for record in found.values()]


def _about(system: Path) -> dict:
    """`system` is a row's name, such as FOLDER/seed-{1,2,3}."""
    if system.name == "start":
        return {"row": TITLES["start"]}
    runs = [system.with_name(f"seed-{seed}") for seed in system.name.removeprefix("seed-").strip("{}").split(",")]
    kept, titles = list(map(RunRecord.read, runs)), [TITLES[w] for w in system.parent.name.split(",") if w in TITLES]
    record = {"row": titles[-1] if titles else "seqrl", "steps": fmean(run.steps for run in kept)}
    record |= {"seconds": fmean(run.seconds for run in kept), "best from rewards": None}
    if all((run / FINE_TUNED_CHECKPOINT).exists() for run in runs):
        record["best from rewards"] = f"{sum(map(_is_from_rewards, runs))} of {len(runs)}"
    findings = [one for run in kept for v in run.requirements if v["split"] == "test" for one in v["findings"]]
    return record | ({"rate": fmean(one["rate"] for one in findings)} if findings else {})


def _is_from_rewards(run: Path) -> bool:
    best, tuned = (torch.load(run / name, mmap=True) for name in (BEST_CHECKPOINT, FINE_TUNED_CHECKPOINT))
    return best["global_step"] > tuned["global_step"]


def run(name: str, jobs: str, bf16: bool) -> None:
    root, further = SWEEPS / name, FURTHER.get(name)
    flags = further.flags(SWEEPS / f"{name}-configs", "bfloat16" if bf16 else "float32") if further else WITH_AUTO[name]
    flags += ["--vary", "trainer.precision", "bf16-mixed"] * bf16
    seqrl(["sweep", f"--output={root}", "--split=test", f"--jobs={jobs}", *flags])
    tables = sorted(root.glob("comparison*.csv"))
    write_results(name.replace("-", "_"), [record for table in tables for record in records(table)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sweeps", nargs="+", choices=[*WITH_AUTO, *FURTHER])
    parser.add_argument("--jobs", default="2", help="runs at once")
    parser.add_argument("--bf16", action="store_true", help="train in bf16, for a CPU that has it")
    options = parser.parse_args()
    for sweep in options.sweeps:
        run(sweep, options.jobs, options.bf16)
