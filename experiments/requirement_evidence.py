"""The evidence of docs/explanation/requirement-results.md. To redo a run, delete its folder.

python experiments/requirement_evidence.py informal isometric glossary

Every run has one thread. The alternatives train for as much CPU time as the recipe's first seed did.
"""

import argparse
import json
import multiprocessing
import random
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

import torch
import yaml
from commands import seqrl
from cpu_budget import TIME_FILE, fit_for
from requirement_measures import fits, formality, has_wrong_verb_form
from sacrebleu import corpus_bleu, corpus_chrf
from tables import write_results
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from seqrl.data import read_corpus
from seqrl.data.readers.lines import read_lines
from seqrl.models import AutoTranslator
from seqrl.records import Example
from seqrl.requirements.files import read_requirements
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import Terms
from seqrl.runs.atomic import write_text
from seqrl.search import SearchOptions, translate_nbest

START, PREFIX = "google-t5/t5-small", "translate English to German: "
TESTS = {"informal": "cocoa/test", "isometric": "isometric/test", "glossary": "wmt25-terms/test"}
RECIPE, UNTUNED, FINE_TUNING, SELF_TRAINING = "Requirements", "Untuned", "Fine-tuning", "Self-training"
GREEDY, REPAIRED = "greedy.de", "repaired.de"


@dataclass
class Run:
    recipe: str
    row: str
    seed: int
    bf16: bool

    @property
    def root(self) -> Path:
        return Path("runs/requirements", self.recipe, f"{self.row.lower()}-{self.seed}")

    @property
    def config(self) -> Path:
        return Path("configs/requirements", f"{self.recipe}.yaml")

    @property
    def first(self) -> Path:
        """The recipe's first run, which gives the time and the file of requirements."""
        return Run(self.recipe, RECIPE, 1, self.bf16).root

    def finish(self) -> None:
        torch.set_num_threads(1)
        if self.row != UNTUNED and not (self.root / TIME_FILE).exists():
            self._train()
        model, sources = START if self.row == UNTUNED else str(self.root / "model"), f"data/{TESTS[self.recipe]}.en"
        self.root.mkdir(parents=True, exist_ok=True)
        if not (self.root / GREEDY).exists():
            write_text(self.root / GREEDY, "".join(f"{line}\n" for line in generate(model, read_lines(Path(sources)))))
        is_repaired = self.row == UNTUNED or (self.recipe == "isometric" and self.row != SELF_TRAINING)
        if is_repaired and not (self.root / REPAIRED).exists():
            flags = [f"--requirements={self.first}/model/requirements.yaml", f"--output={self.root / REPAIRED}"]
            flags += [f"--source_prefix={PREFIX}", "--search.max_len_a=2", "--search.max_len_b=10"]
            flags += ["--no_split_sentences", "--protect=false", "--keep_incomplete"]  # as in `generate`
            seqrl(["translate", f"--model={model}", f"--input={sources}", *flags, *["--dtype=bfloat16"] * self.bf16])

    def _train(self) -> None:
        if self.row == RECIPE:
            self._fit(self.root, None)
            return
        seconds = json.loads((self.first / TIME_FILE).read_text())
        settings = yaml.safe_load(self.config.read_bytes())
        if self.row == FINE_TUNING:
            self._fine_tune(self.root, seconds)
            return
        # The time is split evenly: fine-tuning if there are references, sampling, and learning from what passed.
        files, teacher, student = (
            settings["data"]["train"],
            settings["model"]["objective"].get("kl_model", START),
            START,
        )
        share = seconds / (3 if isinstance(files, list) else 2)
        if isinstance(files, list):
            self._fine_tune(self.root / "first", share)
            teacher = student = str(self.root / "first")
        pairs = self._passing(read_corpus(*files) if isinstance(files, list) else read_corpus(files), teacher, share)
        self.root.mkdir(parents=True, exist_ok=True)
        write_text(
            self.root / "passing.jsonl", "".join(json.dumps({"source": s, "target": t}) + "\n" for s, t in pairs)
        )
        self._fine_tune(
            self.root, share, f"--data.train={self.root}/passing.jsonl", f"--model.translator.name={student}"
        )
        write_text(self.root / TIME_FILE, json.dumps(seconds))

    def _passing(self, examples: list[Example], model: str, seconds: float) -> list[tuple[str, str]]:
        """The references that pass and, while the time lasts, the likeliest passing one of 8 samples for the rest."""
        rules, began = Requirements(read_requirements(self.first / "model/requirements.yaml")), time.process_time()
        passes = [bool(e.references) and min(rules.credits(e, e.references, [True])[0]) == 1 for e in examples]
        pairs = [(e.source, e.references[0]) for e, does in zip(examples, passes, strict=True) if does]
        rest = [e for e, does in zip(examples, passes, strict=True) if not does]
        random.Random(self.seed).shuffle(rest)
        if not examples[0].references:  # first those to which the main rule applies
            rest.sort(key=lambda example: not rules.applying(example)[0])
        translator = AutoTranslator(model, PREFIX).eval()
        search = SearchOptions(sampling=True, beam_size=8, nbest=8, temperature=0.8, max_len_a=1.5, max_len_b=5, seed=1)
        while rest and time.process_time() - began < seconds:
            part, rest = rest[:64], rest[64:]
            with torch.autocast("cpu", torch.bfloat16, enabled=self.bf16):
                found = translate_nbest(translator, search.build(), part, 16)
            for example, own in zip(part, found, strict=True):
                if passing := rules.passing(example, own):
                    pairs.append((example.source, max(passing, key=lambda one: one.score).text))
        return pairs

    def _fine_tune(self, root: Path, seconds: float, *flags: str) -> None:
        plain = [f"--model.objective.{name}=null" for name in ("requirements", "kl_model")]
        self._fit(root, seconds, *plain, "--model.objective.control=likelihood", *flags)

    def _fit(self, root: Path, seconds: float | None, *flags: str) -> None:
        precision = ["--trainer.precision=bf16-mixed"] * self.bf16
        fit_for(seconds, self.config, root, f"--seed_everything={self.seed}", *flags, *precision)


def generate(name: str, sources: list[str]) -> list[str]:
    """Greedy outputs from plain transformers, in fp32."""
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    order, outputs = sorted(set(sources), key=lambda text: (len(text), text)), {}
    for start in range(0, len(order), 32):
        batch = tokenizer([PREFIX + text for text in order[start : start + 32]], padding=True, return_tensors="pt")
        tokens = model.generate(**batch, num_beams=1, max_length=2 * batch["input_ids"].size(1) + 11)
        outputs |= zip(order[start : start + 32], tokenizer.batch_decode(tokens, skip_special_tokens=True), strict=True)
    return [outputs[text] for text in sources]


def measure(recipe: str, outputs: list[str]) -> dict[str, float]:
    def lines(suffix: str) -> list[str]:
        return read_lines(Path(f"data/{TESTS[recipe]}.{suffix}"))

    references = lines("informal.de" if recipe == "informal" else "de")
    quality = {"bleu": corpus_bleu(outputs, [references]).score, "chrf": corpus_chrf(outputs, [references]).score}
    if recipe == "informal":
        informal, formal = formality(outputs, lines("informal.annotated.de"), lines("formal.annotated.de"))
        matched = {"accuracy": informal / (informal + formal), "matched": float(informal + formal)}
        return matched | {"wrong_verbs": fmean(map(has_wrong_verb_form, outputs))} | quality
    if recipe == "isometric":
        return {"fit": fmean(map(fits, lines("en"), outputs))} | quality
    guard, written = Terms("data/wmt25-terms/glossary.tsv", compounds=True, inflected=True), {True: [], False: []}
    for source, reference, output in zip(lines("en"), references, outputs, strict=True):
        for term in guard.wanted(Example(source)):
            written[guard.uses(term, reference)].append(guard.uses(term, output))
    return {"used_terms": fmean(written[True]), "other_terms": fmean(written[False])} | quality


def records(recipe: str, runs: list[Run]) -> list[dict]:
    found = []
    for row in (UNTUNED, FINE_TUNING, SELF_TRAINING, RECIPE):
        for file, title in ((GREEDY, row), (REPAIRED, f"{row}, searched again")):
            if own := [run for run in runs if (run.recipe, run.row) == (recipe, row) and (run.root / file).exists()]:
                scores = [measure(recipe, read_lines(run.root / file)) for run in own]
                times = [json.loads((run.root / TIME_FILE).read_text()) for run in own if row != UNTUNED]
                record = {"row": title, "seeds": len(times) or None, "seconds": fmean(times) if times else None}
                for name in scores[0]:
                    values = [one[name] for one in scores]
                    record |= {name: fmean(values), f"{name}_deviation": stdev(values) if values[1:] else None}
                found.append(record)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipes", nargs="+", choices=TESTS)
    parser.add_argument("--seeds", type=int, default=3, help="of each recipe")
    parser.add_argument("--other-seeds", type=int, default=3, help="of each alternative")
    parser.add_argument("--jobs", type=int, default=2, help="runs at once")
    parser.add_argument("--bf16", action="store_true", help="train in bf16, for a CPU that has it")
    options = parser.parse_args()
    recipes, bf16, seeds = options.recipes, options.bf16, range(1, options.other_seeds + 1)
    own = [Run(recipe, RECIPE, seed, bf16) for seed in range(1, options.seeds + 1) for recipe in recipes]
    others = [
        Run(recipe, row, seed, bf16) for seed in seeds for row in (FINE_TUNING, SELF_TRAINING) for recipe in recipes
    ]
    others = [run for run in others if (run.recipe, run.row) != ("informal", FINE_TUNING)]
    others += [Run(recipe, UNTUNED, 1, bf16) for recipe in recipes]
    for runs in (own, others):
        with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            for job in [pool.submit(run.finish) for run in runs]:
                job.result()
    for recipe in recipes:
        write_results(recipe, records(recipe, [*own, *others]))


if __name__ == "__main__":
    main()
