"""The evidence on requirements, and the ablation of their mechanisms. To redo a run, delete its folder.

python experiments/download_data.py bcontrast cocoa isometric multi30k ntrex wmt25-terms yelp
python experiments/download_catalogues.py --language fr
python experiments/requirement_evidence.py table      # results/requirements_JOB.csv for each job
python experiments/requirement_evidence.py ablation   # results/ablation.csv

Every run has one thread. Fine-tuning gets as much CPU time as the recipe's run of the same seed. The table is of test
sets. The ablation is of validation sets, since its results choose defaults. `informal` needs hunspell, with de_DE.
"""

import argparse
import json
import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import fmean, stdev

import polib
import torch
import yaml
from commands import PRECISION, seqrl
from cpu_budget import TIME_FILE, fine_tune_like, fit_for
from requirement_measures import fits, formality, has_made_up_verb, has_wrong_verb_form, is_negated, with_velo
from sacrebleu import corpus_bleu, corpus_chrf
from tables import write_results

from seqrl.data import read_corpus
from seqrl.data.readers.lines import read_lines
from seqrl.records import Example
from seqrl.rewards import Terms
from seqrl.runs.results import read_metrics

RUNS, CONFIGS = Path("runs/requirements"), Path("configs/requirements")
RECIPE, UNTUNED, FINE_TUNING = "Requirements", "Untuned", "Fine-tuning"
HELD_OUT = 50  # lines of each of CoCoA-MT's training files, on which the recipe was chosen
NEGATED = 200  # sentences, which follow the isometric task's own
# Each row's options, and the jobs that they act on. Those are in German and in French.
ABLATIONS = {
    "The defaults": ([], ["velo", "becane", "tu", "glossary", "labels", "short_de", "short_fr"]),
    "No emphasis": (["teacher.emphasis=0"], ["velo", "becane", "tu", "glossary", "labels"]),
    "No closeness": (["anchor.closeness=0"], ["short_de", "short_fr"]),
    "KL in place of closeness": (["anchor.closeness=0", "kl_weight=0.05"], ["short_de", "short_fr"]),
}
# The jobs of one word are ablated as they are. The others get 60 steps of 400 tokens.
ONE_WORD = ("velo", "becane")
SHORT = ["--trainer.max_steps=60", "--trainer.val_check_interval=60", "--data.max_tokens=400"]

Scores = dict[str, float]


def lines(name: str) -> list[str]:
    return read_lines(Path("data", name))


def quality(outputs: list[str], references: list[str]) -> Scores:
    return {"bleu": corpus_bleu(outputs, [references]).score, "chrf": corpus_chrf(outputs, [references]).score}


def terms(glossary: str, sources: list[str], references: list[str], outputs: list[str]) -> Scores:
    guard, written = Terms(glossary, compounds=True, inflected=True), {True: [], False: []}
    for source, reference, output in zip(sources, references, outputs, strict=True):
        for term in guard.wanted(Example(source)):
            written[guard.uses(term, reference)].append(guard.uses(term, output))
    return {"used_terms": fmean(written[True]), "other_terms": fmean(written[False])} | quality(outputs, references)


def measure_velo(outputs: list[str], greedy: list[str]) -> Scores:
    untuned = read_lines(Run("velo", UNTUNED, 1).outputs(searched=False))
    rows = [
        (bool(re.search(r"(?i)\bbikes?\b", s)), *texts)
        for s, *texts in zip(lines("velo/test.en"), untuned, outputs, strict=True)
    ]
    return {
        "rate": fmean(bool(re.search(r"\bVelos?\b", new)) and with_velo(new) == new for has, _, new in rows if has),
        "unchanged": fmean(old == new for has, old, new in rows if not has),
        "gained": fmean("Velo" in new for has, _, new in rows if not has),
        "chrf": corpus_chrf(outputs, [list(map(with_velo, untuned))]).score,
    }


def measure_chat(outputs: list[str], greedy: list[str]) -> Scores:
    gendered = re.compile(r"(?i)\b(man|woman)\b")
    references = [gendered.sub("person", text) for text in lines("multi30k/test2016.en")[:300]]
    applies = [bool(re.search(r"(?i)\b(homme|femme)\b", source)) for source in lines("chat/test.fr")]
    passes = ["person" in text.lower() and not gendered.search(text) for text in outputs]
    replaced = corpus_bleu([gendered.sub("person", text) for text in outputs], [references]).score
    rate = fmean(does for does, counts in zip(passes, applies, strict=True) if counts)
    return {"rate": rate, **quality(outputs, references), "bleu_after_replacing": replaced}


def measure_glossary(outputs: list[str], greedy: list[str]) -> Scores:
    return terms("data/wmt25-terms/glossary.tsv", lines("wmt25-terms/test.en"), lines("wmt25-terms/test.de"), outputs)


def measure_labels(outputs: list[str], greedy: list[str]) -> Scores:
    return terms(str(CONFIGS / "labels-glossary.tsv"), lines("labels/test.en"), lines("labels/test.fr"), outputs)


def measure_informal(outputs: list[str], greedy: list[str]) -> Scores:
    informal, formal = formality(
        outputs, *(lines(f"cocoa/test.{kind}.annotated.de") for kind in ("informal", "formal"))
    )
    wrong = fmean(has_wrong_verb_form(text) or has_made_up_verb(text) for text in outputs)
    scores = {"accuracy": informal / max(1, informal + formal), "matched": informal + formal, "wrong_verbs": wrong}
    return scores | quality(outputs, lines("cocoa/test.informal.de"))


def measure_isometric(outputs: list[str], greedy: list[str]) -> Scores:
    lost = sum(
        is_negated(old) and not is_negated(new) for old, new in list(zip(greedy, outputs, strict=True))[-NEGATED:]
    )
    scores = {"fit": fmean(map(fits, lines("isometric/test.en"), outputs[:-NEGATED])), "negations_lost": lost}
    return scores | quality(outputs[:-NEGATED], lines("isometric/test.de"))


# Each job's test sources, and its measure of outputs beside the same model's greedy ones.
JOBS: dict[str, tuple[str, Callable[[list[str], list[str]], Scores]]] = {
    "velo": ("velo/test.en", measure_velo),
    "chat": ("chat/test.fr", measure_chat),
    "glossary": ("wmt25-terms/test.en", measure_glossary),
    "labels": ("labels/test.en", measure_labels),
    "informal": ("cocoa/test.en", measure_informal),
    "isometric": ("isometric/with-negated.en", measure_isometric),
}


def sentences_for_informal() -> list[str]:
    """Most have "you", and they come from four corpora, since each verb's form has to be learned."""

    def with_you(texts: list[str]) -> list[str]:
        parts = (part for text in texts for part in re.split(r"(?<=[.?!])\s+", text) if 4 <= len(part.split()) <= 24)
        return list(dict.fromkeys(part for part in parts if re.search(r"(?i)(?<!thank )\byou\b", part)))

    talks = [text for name in ("telephony", "topical-chat") for text in lines(f"cocoa/{name}.en")[HELD_OUT:]]
    written = [*lines("ntrex/newstest2019.en"), *lines("yelp/sentiment.dev.0"), *lines("yelp/sentiment.dev.1")]
    chats = lines("bcontrast/train.en")
    others = [text for text in chats if len(text) > 40 and not re.search(r"(?i)\byou\b", text)]
    return [*with_you(talks + written), *Random(0).sample(with_you(chats), 700), *Random(0).sample(others, 300)]


def prepare_data(jobs: set[str]) -> None:
    files: dict[str, list[str]] = {}
    if "velo" in jobs:  # as in the guide
        train, val = ([e.source for e in read_corpus(f"seqrl/data/sample/{split}.tsv")] for split in ("train", "val"))
        files |= {"velo/train.en": train[:520], "velo/test.en": train[-100:], "velo/val.en": val}
    if "chat" in jobs:
        files["chat/test.fr"] = lines("multi30k/test2016.fr")[:300]
    if "labels" in jobs:
        entries = [entry for path in sorted(Path("data/software-fr/test").glob("*.po")) for entry in polib.pofile(path)]
        entries = [e for e in entries if e.msgstr and len(e.msgid) <= 100 and "\n" not in e.msgid + e.msgstr][::10]
        files |= {"labels/test.en": [e.msgid for e in entries], "labels/test.fr": [e.msgstr for e in entries]}
    if "informal" in jobs:
        files["informal/train.en"] = sentences_for_informal()
    if "isometric" in jobs:
        negated = [text for text in dict.fromkeys(lines("ntrex/newstest2019.en")) if re.search(r"\bnot\b|n't", text)]
        files["isometric/with-negated.en"] = [*lines("isometric/test.en"), *sorted(negated, key=len)[:NEGATED]]
    for name, texts in files.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")


@dataclass(frozen=True)
class Run:
    job: str
    row: str
    seed: int

    @property
    def root(self) -> Path:
        return RUNS / self.job / f"{self.row.lower().replace(' ', '-')}-{self.seed}"

    @property
    def config(self) -> Path:
        return CONFIGS / f"{self.job}.yaml"

    def outputs(self, searched: bool) -> Path:
        return self.root / ("searched.txt" if searched else "greedy.txt")

    def train(self) -> None:
        torch.set_num_threads(1)
        seed = f"--seed_everything={self.seed}"
        if self.row == FINE_TUNING:
            fine_tune_like(Run(self.job, RECIPE, self.seed).root, str(self.config), self.root, seed, PRECISION)
        elif self.row != UNTUNED:  # a damaged model is a result too
            flags = []
            if self.row in ABLATIONS:
                options = ["anchor.counterexamples=0", *ABLATIONS[self.row][0]]  # those have spread.py
                flags = ["--report=false", *(f"--model.objective.{option}" for option in options)]
                flags += SHORT * (self.job not in ONE_WORD)
            fit_for(None, self.config, self.root, seed, PRECISION, "--decoding.max_damage=100", *flags)

    def train_and_translate(self) -> None:
        self.train()
        self.root.mkdir(parents=True, exist_ok=True)
        settings = yaml.safe_load(self.config.read_bytes())["model"]["translator"]
        start = [f"--{'model' if name == 'name' else name}={value}" for name, value in settings.items()]
        model = start if self.row == UNTUNED else [f"--model={self.root}"]
        rules = Run(self.job, RECIPE, 1).root / "model/requirements.yaml"
        for searched in (False, True):
            if not self.outputs(searched).exists():
                files = [f"--input=data/{JOBS[self.job][0]}", f"--output={self.outputs(searched)}"]
                search = ["--search.max_len_a=2", "--search.max_len_b=10", "--keep_incomplete"]
                seqrl(["translate", *model, *files, *search, f"--requirements={rules if searched else 'none'}"])

    def test_scores(self, searched: bool) -> Scores:
        spent = {} if self.row == UNTUNED else {"seconds": json.loads((self.root / TIME_FILE).read_text())}
        return spent | JOBS[self.job][1](read_lines(self.outputs(searched)), read_lines(self.outputs(False)))

    def validation_scores(self) -> Scores:
        """Those of the last model, so that the choice of a best one hides nothing. The rate is the last rule's."""
        last = [row for row in read_metrics(self.root) if "val/damage" in row][-1]
        *_, rate = (value for name, value in last.items() if name.startswith("val/requirement/"))
        return {"seconds": json.loads((self.root / TIME_FILE).read_text()), "rate": rate, "damage": last["val/damage"]}


def summary(scores: list[Scores]) -> dict:
    record: dict = {"seeds": len(scores)}
    for name in scores[0]:
        values = [float(seed[name]) for seed in scores]
        record |= {name: fmean(values), f"{name}_deviation": stdev(values) if values[1:] else None}
    return record


def in_parallel(work: Callable[[Run], None], runs: list[Run], processes: int) -> None:
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        list(pool.map(work, runs))


def table(jobs: list[str], seeds: range, processes: int) -> None:
    if "informal" in jobs:
        has_made_up_verb("weißst")  # a missing spell checker must not show only after hours of training
    prepare_data(set(jobs))
    for job in jobs:
        has_references = job not in ("velo", "informal")
        rows = {UNTUNED: range(1, 2), **({FINE_TUNING: seeds} if has_references else {}), RECIPE: seeds}
        runs = {row: [Run(job, row, seed) for seed in row_seeds] for row, row_seeds in rows.items()}
        in_parallel(Run.train, runs[RECIPE], processes)  # first, since they give the others their time and rules
        in_parallel(Run.train_and_translate, [run for row in runs.values() for run in row], processes)
        records = [
            {"row": row + ", searched again" * searched} | summary([run.test_scores(searched) for run in runs[row]])
            for row in runs
            for searched in (False, True)
        ]
        write_results(f"requirements_{job}", records)


def ablation(seeds: range, processes: int) -> None:
    prepare_data({"velo"})
    rows = sorted(((job, row) for row, (_, jobs) in ABLATIONS.items() for job in jobs), key=lambda pair: pair[0])
    in_parallel(Run.train, [Run(job, row, seed) for job, row in rows for seed in seeds], processes)
    records = [
        {"job": job, "row": row} | summary([Run(job, row, seed).validation_scores() for seed in seeds])
        for job, row in rows
    ]
    write_results("ablation", records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["table", "ablation"])
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), help="the table's jobs")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2, help="runs at once")
    options = parser.parse_args()
    seeds = range(1, options.seeds + 1)
    if options.what == "table":
        table(options.only, seeds, options.jobs)
    else:
        ablation(seeds, options.jobs)


if __name__ == "__main__":
    main()
