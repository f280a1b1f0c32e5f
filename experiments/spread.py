"""Whether a required word spreads to other nouns, with and without counterexamples. It writes results/spread.csv.

python experiments/spread.py

The sentences are model-written templates. A corpus so narrow is the worst case, since it shows few other nouns.
"""

import json
import random
import re
from pathlib import Path
from statistics import fmean

import torch
import yaml
from commands import PRECISION, seqrl
from cpu_budget import fit_for
from requirement_evidence import summary
from tables import write_results

from seqrl.data.readers.lines import read_lines

RUNS, MODEL = Path("runs/requirements/spread"), "google-t5/t5-small"
TEMPLATES = re.split(
    r"(?<=[.?]) ",
    "I bought a {} yesterday. The {} is in front of the house. My brother washes his {} on Sunday. Where is the {}? "
    "She sold her {} last week. We need a {} for the trip. He lost his {} in the city. Do you have a {}? "
    "The {} is very expensive. They found a {} near the station. I like your {}. Our neighbour has a {}. "
    "This {} belongs to my father. Can I borrow your {}? He repaired the {} this morning.",
)
UNSEEN = re.split(
    r"(?<=[.?]) ",
    "My {} is too old. Somebody stole my {}. Is that {} for sale? He wants a new {}. The police found the {}. "
    "Your {} looks great. A {} is not a toy. I never liked that {}. Who owns this {}? They gave him a {}. "
    "Her {} is faster than mine. I cleaned the {} twice. You can take my {}. The {} was covered in snow.",
)
OPENINGS = ["Today", "In fact", "Well", "Of course"]
KNOWN = ["book", "table", "dog", "bicycle"]
OTHERS = re.split(
    " ",
    "pen cat cart card carpet chair bag boat truck hat watch key ladder camera horse ring coat tent guitar lamp map "
    "bus cake bottle knife sofa van box cup radio",
)
# Each job's language, whether it has references, its noun, and the words to require and to forbid.
JOBS = {
    "French, from sources": ("fr", False, "car", r"\bchars?\b", r"(?i)voiture|\b(une|la|ma|sa|ta|cette) char\b"),
    "German, with references": ("de", True, "phone", r"\bHandys?\b", r"Telefon"),
}
ROWS = {"The defaults": [], "No counterexamples": ["--model.objective.anchor.counterexamples=0"]}


def translated(model: str | Path, language: str, sources: list[str], output: Path) -> list[str]:
    if not output.exists():
        output.with_suffix(".en").write_text("\n".join(sources), encoding="utf-8")
        files = [f"--input={output.with_suffix('.en')}", f"--output={output}", "--keep_incomplete"]
        seqrl(["translate", f"--model={model}", f"--target_lang={language}", *files, "--requirements=none"])
    return read_lines(output)


def job_records(job: str) -> list[dict]:
    language, has_references, noun, required, forbidden = JOBS[job]
    (folder := RUNS / language).mkdir(parents=True, exist_ok=True)
    train = [template.format(word) for template in TEMPLATES for word in (noun, *KNOWN)]
    train += [f"{opening}: {template.format(noun)}" for template in TEMPLATES for opening in OPENINGS]
    rows = [{"source": source} for source in train]
    if has_references:  # the untuned outputs stand in for translations that know nothing of the rule
        targets = translated(MODEL, language, train, folder / "train.txt")
        rows = [row | {"target": target} for row, target in zip(rows, targets, strict=True)]
    (folder / "train.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")
    guard = {"class_path": "Pattern", "init_args": {"when": rf"\b{noun}\b", "require": required, "forbid": forbidden}}
    model = {"name": MODEL, "target_lang": language}
    config = {
        "model": {"translator": model, "objective": {"requirements": [{"rate": 0.9, "guard": guard}]}},
        "data": {"train": str(folder / "train.jsonl"), "val_size": 12},
        "decoding": {"max_damage": 100},
        "trainer": {"max_steps": 30},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")

    sources = [template.format(word) for word in OTHERS for template in random.Random(word).sample(TEMPLATES, 6)]
    others = len(sources)
    sources += [template.format(noun) for template in UNSEEN]
    untuned = translated(MODEL, language, sources, folder / "untuned.txt")

    def scores(row: str, seed: int) -> dict[str, float]:
        root, flags = folder / f"{row.lower().replace(' ', '-')}-{seed}", [PRECISION, "--report=false", *ROWS[row]]
        seconds = fit_for(None, folder / "config.yaml", root, f"--seed_everything={seed}", *flags)
        outputs = translated(root, language, sources, root / "outputs.txt")
        pairs = list(zip(untuned, outputs, strict=True))[:others]
        return {
            "rate": fmean(bool(re.search(required, text)) for text in outputs[others:]),
            "unchanged": fmean(old == new for old, new in pairs),
            "gained": fmean(bool(re.search(required, new)) and not re.search(required, old) for old, new in pairs),
            "seconds": seconds,
        }

    return [{"job": job, "row": row} | summary([scores(row, seed) for seed in (1, 2, 3)]) for row in ROWS]


if __name__ == "__main__":
    torch.set_num_threads(1)
    write_results("spread", [record for job in JOBS for record in job_records(job)])
