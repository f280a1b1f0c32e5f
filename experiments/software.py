"""The table of software strings in docs/explanation/software-results.md. To redo a run, delete its folder.

python experiments/download_catalogues.py
python experiments/software.py

Every run has one thread. Fine-tuning gets as much CPU time as the recipe took.
"""

import json
from pathlib import Path
from statistics import fmean

import polib
import torch
from commands import seqrl
from cpu_budget import TIME_FILE, fine_tune_like, fit_for
from sacrebleu import corpus_chrf
from tables import write_results

from seqrl.records import Example
from seqrl.rewards import Terms

CONFIG, RUNS = "configs/requirements/software.yaml", Path("runs/requirements/software")
GLOSSARY = "configs/requirements/software-glossary.tsv"
UNTUNED = ["--model=google-t5/t5-small", "--source_prefix=translate English to German: "]
RULE = [{"rate": 1, "guard": {"class_path": "Length", "init_args": {"max_ratio": 1.4, "ignore_up_to": 10}}}]
EVERY = 3  # of the test's entries, since the further search takes about a second for each that fails
LONGEST = 300  # characters. Longer entries are whole pages of --help


def write_template(path: Path, split: str, every: int) -> list[str]:
    """The entries without plurals, untranslated. Gives their references."""
    files = sorted(Path("data/software", split).glob("*.po"))
    entries = [entry for file in files for entry in polib.pofile(file) if entry.msgstr]
    entries = [entry for entry in entries if len(entry.msgid) <= LONGEST][::every]
    template = polib.POFile()
    template.metadata = {"Content-Type": "text/plain; charset=UTF-8"}
    template.extend(polib.POEntry(msgid=e.msgid, msgctxt=str(n), flags=e.flags) for n, e in enumerate(entries))
    template.save(str(path))
    return [entry.msgstr for entry in entries]


def measure(filled: Path, references: list[str]) -> dict:
    entries, guard = polib.pofile(filled), Terms(GLOSSARY, compounds=True, inflected=True)
    pairs = [(Example(entry.msgid, [text]), entry.msgstr) for entry, text in zip(entries, references, strict=True)]
    limited = [(len(example.source.strip()), len(text.strip())) for example, text in pairs]
    return {
        "fit": fmean(10 * own <= 14 * source for source, own in limited if source > 10),
        "used_terms": fmean(guard.uses(term, text) for example, text in pairs for term in guard.wanted(example)),
        "cut": sum("cut at the length limit" in entry.tcomment for entry in entries),
        "chrf": corpus_chrf([text for _, text in pairs], [references]).score,
    }


def main() -> None:
    torch.set_num_threads(1)
    recipe, plain = RUNS / "requirements", RUNS / "fine-tuning"
    fit_for(None, CONFIG, recipe)
    fine_tune_like(recipe, CONFIG, plain)
    references, records = write_template(RUNS / "test.pot", "test", EVERY), []
    (RUNS / "rule.yaml").write_text(json.dumps(RULE))
    for row, root in {"Untuned": None, "Fine-tuning": plain, "Requirements": recipe}.items():
        for title, rules in {row: "none", f"{row}, searched again": RUNS / "rule.yaml"}.items():
            if root is None and rules != "none":
                continue
            if not (filled := RUNS / f"{title}.po").exists():
                model = [f"--model={root}"] if root else UNTUNED
                files = [f"--input={RUNS}/test.pot", f"--output={filled}", f"--requirements={rules}"]
                limit = ["--search.max_len_a=2", "--search.max_len_b=10"]
                seqrl(["translate", *model, *files, *limit, "--target_lang=de"])
            spent = root and json.loads((root / TIME_FILE).read_text())
            records.append({"row": title, "seconds": spent} | measure(filled, references))
    write_results("software", records)


if __name__ == "__main__":
    main()
