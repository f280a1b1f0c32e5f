"""Labels as a reward, beside fine-tuning, reranking and self-training at the same CPU time, and its ablation.

First run download_data.py for the job's corpus. Every step keeps its result in runs/rewriting/ and is skipped when that
is there, so several processes can share the seeds. One thread makes the times comparable: set OMP_NUM_THREADS=1.
"""

import argparse
import json
import shutil
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from pathlib import Path
from random import Random
from statistics import fmean
from unittest import mock

import torch
import yaml
from commands import HAS_BF16, PRECISION, seqrl
from pytorch_lightning import Callback
from tables import write_results

from seqrl.analysis.significance import compare, reward_measure, standard_measures
from seqrl.data import read_corpus
from seqrl.evaluator.corruptions import Corruptions
from seqrl.models import AutoTranslator
from seqrl.objective import Objective
from seqrl.records import Example
from seqrl.reranking import rerank
from seqrl.rewards import BLEU, SARI, ChrF, Classifier, Reward, Wording
from seqrl.rewards.lexical.rewriting import RightChrF, WordJudge
from seqrl.search import SearchOptions, translate, translate_nbest

CONFIGS, RUNS = Path(__file__).parents[1] / "configs/rewriting", Path("runs/rewriting")
SENTIMENT_JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SEED, BATCH, CANDIDATES, VALIDATIONS = 1, 16, 8, 3
LENGTH = {"max_len_a": 2.0, "max_len_b": 10}
ALTERNATIVES = {
    "start": "Before the reward",
    "fine_tuning": "Fine-tuning",
    "reranking": "Reranking",
    "self_training": "Self-training",
}
SECOND_RATE = 0.3  # of the first phase's, as in `fit`
PICKING_SHARE = 2 / 3  # of self-training's time
CLASSIFIER, ABLATED_STEPS = "--model.objective.rewards.init_args", 120
ABLATIONS = {
    "The defaults": [],
    "With pretraining": [f"{CLASSIFIER}.pretraining_steps=50", f"{CLASSIFIER}.fitting_steps=65"],
    "Without `keep`": ["--model.objective.keep=null", "--alarm.enabled=false"],
    "Without garbled texts": [],
    "Without refitting": [f"{CLASSIFIER}.refit=false"],
}


class Right(Classifier):
    def compare(self, pairs):
        return (super().compare(pairs) > 0.5).float()


class OnlyFirstPhase(Callback):
    def on_train_batch_end(self, trainer, module, outputs, *_):
        trainer.should_stop |= outputs["outcome"].rollout is not None


@dataclass
class Job:
    """Every row begins at the recipe's fine-tuned model, or at the untuned one if the job has no pairs."""

    name: str

    def __post_init__(self):
        self.config_file, self.root = CONFIGS / f"{self.name}.yaml", RUNS / self.name
        self.config = yaml.safe_load(self.config_file.read_text("utf-8"))
        self.has_pairs = "parallel" in self.config["data"]

    def examples(self, split: str) -> list[Example]:
        files = self.config["data"].get(split)
        return [] if files is None else read_corpus(*([files] if isinstance(files, str) else [files[0], files[1:]]))

    def fit(self, root: Path, *flags: str) -> Path:
        if not (root / "model").exists():
            fixed = [f"--config={self.config_file}", f"--seed_everything={SEED}", "--report=false", PRECISION]
            seqrl(["fit", *fixed, "--trainer.enable_progress_bar=false", f"--trainer.default_root_dir={root}", *flags])
        return root

    def first_phase(self) -> Path:
        return self.fit(self.root / "first-phase", "--trainer.callbacks+=rewriting.OnlyFirstPhase")

    def start(self) -> AutoTranslator:
        if not self.has_pairs:
            return AutoTranslator(**self.config["model"]["translator"])
        translator = AutoTranslator(str(self.first_phase() / "model"))
        weights = torch.load(self.first_phase() / "checkpoints/fine-tuned.ckpt", weights_only=True)["state_dict"]
        translator.load_state_dict({name.removeprefix("translator."): value for name, value in weights.items()})
        return translator

    def rate(self) -> float:
        """The recipe's learning rate at its start."""
        config = yaml.safe_load((self.first_phase() / "config.yaml").read_text()) if self.has_pairs else self.config
        return float(config["model"]["optimizer"]["init_args"]["lr"])

    def rewarded(self, name: str, *flags: str) -> Path:
        """The recipe's classifier and second phase."""
        second_phase = []
        if self.has_pairs:
            second_phase += [f"--model.translator.name={self.model('start')}"]
            second_phase += [f"--model.optimizer.lr={SECOND_RATE * self.rate():g}"]
            second_phase += ["--model.objective.schedule.likelihood_steps=0"]
        return self.fit(self.root / name, *second_phase, *flags)

    def seed(self, seed: int) -> Path:
        return self.rewarded(f"seed-{seed}", f"--seed_everything={seed}")

    def ablated(self, change: str) -> Path:
        name = change.lower().replace(" ", "-").replace("`", "")
        if "garbled" not in change and not (self.root / name).exists():  # it is made anew if its settings differ
            shutil.copytree(self.seed(SEED) / "evaluator", self.root / name / "evaluator")
        with mock.patch.object(Corruptions, "draw", return_value=[]) if "garbled" in change else nullcontext():
            steps = [f"--trainer.{option}={ABLATED_STEPS}" for option in ("max_steps", "val_check_interval")]
            return self.rewarded(name, *steps, *ABLATIONS[change])

    def seconds(self, uses_evaluator: bool) -> float:
        """What an alternative may spend on training: the CPU time of the recipe's evaluator and rewarded steps."""
        seconds = json.loads((self.seed(SEED) / "run.json").read_bytes())["cpu_seconds"]
        if uses_evaluator and (record := self.seed(SEED) / "evaluator/evaluator.json").exists():
            seconds -= json.loads(record.read_bytes())["seconds_and_cpu_seconds"][1]
        return seconds

    def evaluator(self) -> Classifier | Wording:
        """The recipe's, as it is before the model has changed."""
        arguments = self.config["model"]["objective"]["rewards"][0]["init_args"]
        if "texts" in arguments:
            wording = Wording(**arguments)
            wording.remember(example.references[0] for example in self.examples("train"))
            return wording
        classifier = Classifier(**arguments)
        classifier.load_fitted(str(self.seed(SEED) / "evaluator"))
        return classifier

    def reward(self) -> Reward:
        objective = Objective([self.evaluator()], keep=BLEU(compare_with="source") if self.has_pairs else ChrF())
        objective.check(self.examples("train"), self.examples("parallel"))
        return objective.reward

    def train(self, translator: AutoTranslator, pairs: list[Example], seconds: float, rate: float) -> None:
        """Cross-entropy until the time is gone. It ends with the best weights on `val`, which may be the first."""
        own_measure = {"asset": SARI(), "multi30k": BLEU()}.get(self.name)
        monitor = own_measure or RightChrF(WordJudge(self.evaluator()))
        val, random, objective = self.examples("val"), Random(SEED), Objective(lambda_ratio=0)
        optimizer = torch.optim.AdamW(translator.parameters(), rate, weight_decay=0.01, fused=True)
        best, spent, waiting = (-1.0, {}), 0.0, []
        for part in range(VALIDATIONS + 1):
            while (share := spent / seconds) < part / VALIDATIONS:
                began, waiting = time.process_time(), waiting or random.sample(pairs, len(pairs))
                batch, waiting = waiting[:BATCH], waiting[BATCH:]
                optimizer.param_groups[0]["lr"] = rate * min(share / 0.05, (1 - share) / 0.95)
                with torch.autocast("cpu", enabled=HAS_BF16):
                    loss = objective.cross_entropy(translator.train(), translator.collate(batch)).mean
                loss.backward()
                torch.nn.utils.clip_grad_norm_(translator.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
                spent += time.process_time() - began
            score = monitor.corpus_score(val, greedy(translator, val))
            print(f"{part} of {VALIDATIONS}: {monitor.name} {score:.4f}", flush=True)
            if score > best[0]:
                best = score, {name: weight.clone() for name, weight in translator.state_dict().items()}
        translator.load_state_dict(best[1])

    def self_train(self, translator: AutoTranslator) -> None:
        """Picks the best of four outputs by the reward, and learns them. Of rewrites, only the better half count."""
        reward, sources, picked = self.reward(), self.examples("train"), []
        Random(SEED).shuffle(sources)
        seconds, began = self.seconds(uses_evaluator=True), time.process_time()
        while sources and time.process_time() - began < PICKING_SHARE * seconds:
            batch, sources = sources[:32], sources[32:]
            with torch.autocast("cpu", enabled=HAS_BF16):
                picked += zip(batch, best_of(4, translator, reward, batch), strict=True)
        if self.has_pairs:  # for many sources, no output changes the label
            gains = reward.totals([example for example, _ in picked], [[text] for _, text in picked])[:, 0]
            picked = list(compress(picked, gains >= gains.median()))
        lessons = [replace(example, references=[text]) for example, text in picked]
        lessons += self.examples("parallel")[: len(picked) // 4]  # their share in the recipe's loss
        print(f"Self-training on {len(picked)} outputs and {len(lessons) - len(picked)} pairs", flush=True)
        rate = SECOND_RATE * self.rate() if self.has_pairs else self.rate()
        self.train(translator, lessons, seconds - (time.process_time() - began), rate)

    def model(self, row: str) -> Path:
        if not (folder := self.root / row).exists():
            translator = self.start()
            torch.manual_seed(SEED)
            if row == "self_training":
                self.self_train(translator)
            elif row == "fine_tuning" and self.has_pairs:
                self.train(translator, self.examples("parallel"), self.seconds(uses_evaluator=False), self.rate())
            translator.save(folder)
        return folder

    def outputs(self, model: Path, split: str) -> list[str]:
        name = model.parent.name if model.name == "model" else model.name
        examples = scored(self.name, split)
        return kept(self.root / f"{name}-{split}.json", lambda: greedy(AutoTranslator(str(model)), examples))

    def reranked(self, split: str) -> list[str]:
        def decoded() -> list[str]:
            examples = scored(self.name, split)
            if not self.has_pairs:  # keep compares with the untuned model's outputs, and never with the answers
                firsts = zip(examples, self.outputs(self.model("start"), split), strict=True)
                examples = [replace(example, references=[text]) for example, text in firsts]
            return best_of(CANDIDATES, AutoTranslator(str(self.model("fine_tuning"))), self.reward(), examples)

        return kept(self.root / f"reranking-{split}.json", decoded)


def kept(path: Path, make: Callable[[], list[str]]) -> list[str]:
    if not path.exists():
        path.write_text(json.dumps(make(), ensure_ascii=False, indent=0), "utf-8")
    return json.loads(path.read_bytes())


def greedy(translator: AutoTranslator, examples: list[Example]) -> list[str]:
    return [output.text for output in translate(translator.eval(), SearchOptions(**LENGTH).build(), examples, 64)]


def best_of(count: int, translator: AutoTranslator, reward: Reward, examples: list[Example]) -> list[str]:
    searcher = SearchOptions(beam_size=count, nbest=count, **LENGTH).build()
    candidates = translate_nbest(translator.eval(), searcher, examples, 32)
    return [row[0].text for row in rerank(reward, examples, candidates)]


@cache
def scored(job: str, split: str) -> list[Example]:
    """Yelp's `val` is small, so 200 further sentences count for the label. They have no references."""
    if job == "multi30k":
        name = "test2016" if split == "test" else split
        return read_corpus(f"data/multi30k/{name}.en", [f"data/multi30k/{name}.de"])
    names = [split, "tuning"] if (job, split) == ("yelp", "val") else [split]
    return [example for name in names for example in read_corpus(f"data/{job}/{name}.jsonl")]


def results(job: str, split: str, systems: dict[str, list[list[str]]]) -> list[dict]:
    """Each p is of the difference from the first system."""
    examples = scored(job, split)
    with_references = [example for example in examples if example.references]
    measures = [(measure, len(with_references)) for measure in standard_measures(with_references)[0]]
    if job == "asset":
        measures = [(reward_measure(SARI(), examples), len(examples)), measures[0]]
    if job == "yelp":
        measures = [(reward_measure(Right(SENTIMENT_JUDGE, name="right"), examples), len(examples)), measures[0]]
    records: list[dict] = [{"row": name} for name in systems]
    for measure, count in measures:
        compared = compare(measure, [[outputs[:count] for outputs in runs] for runs in systems.values()])
        for record, result in zip(records, compared, strict=True):
            name = measure.name
            record |= {name: result.mean, f"{name}_deviation": result.deviation, f"{name}_p": result.p_value}
    if job == "yelp":  # the word with which a model pleases a classifier most cheaply
        for record, runs in zip(records, systems.values(), strict=True):
            pairs = (pair for outputs in runs for pair in zip(examples, outputs, strict=True))
            record["great"] = fmean("great" in text and "great" not in example.source for example, text in pairs)
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["yelp", "asset", "multi30k"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="of the rewards")
    parser.add_argument("--rows", nargs="*", choices=list(ALTERNATIVES), default=list(ALTERNATIVES))
    parser.add_argument("--ablate", nargs="+", choices=list(ABLATIONS), help="in place of the rows, on val")
    parser.add_argument("--split", choices=["val", "test"], default="val", help="score test once, with a final recipe")
    options = parser.parse_args()
    job, split = Job(options.job), "val" if options.ablate else options.split
    if options.ablate:
        systems = {change: [job.outputs(job.ablated(change) / "model", split)] for change in options.ablate}
    else:
        systems = {"With rewards": [job.outputs(job.seed(seed) / "model", split) for seed in options.seeds]}
        for row in options.rows:
            outputs = job.reranked(split) if row == "reranking" else job.outputs(job.model(row), split)
            systems[ALTERNATIVES[row]] = [outputs]
    records = results(job.name, split, systems)
    print(*records, sep="\n")
    if options.ablate or split == "test":
        write_results(f"{job.name}_{'ablation' if options.ablate else 'rewriting'}", records)


if __name__ == "__main__":
    main()
