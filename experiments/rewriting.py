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
from pathlib import Path
from random import Random
from unittest import mock

import torch
import yaml
from commands import seqrl
from pytorch_lightning import Callback
from tables import write_results

from seqrl.analysis.significance import compare, reward_measure, standard_measures
from seqrl.data import read_corpus
from seqrl.evaluator.corruptions import Corruptions
from seqrl.models import AutoTranslator
from seqrl.objective import Objective
from seqrl.records import Example
from seqrl.reranking import rerank
from seqrl.rewards import BLEU, SARI, ChrF, Classifier, Reward
from seqrl.rewards.lexical.rewriting import RightChrF, WordJudge
from seqrl.search import SearchOptions, translate, translate_nbest

CONFIGS, RUNS = Path(__file__).parents[1] / "configs/rewriting", Path("runs/rewriting")
SENTIMENT_JUDGE = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SEED, BATCH, CANDIDATES, VALIDATIONS = 1, 16, 8, 3
LENGTH = {"max_len_a": 2.0, "max_len_b": 10}
ALTERNATIVES = {
    "start": "Before the reward",
    "fine_tuning": "Fine-tuning",
    "reranking": "Fine-tuning, reranked",
    "self_training": "Self-training",
}
CLASSIFIER = "--model.objective.rewards.init_args"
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


class Stages(Callback):
    """Writes the CPU seconds of a run's stages. Each phase includes its validations."""

    def on_train_start(self, trainer, module):
        self.began, self.first_phase, self.rewarded_steps = time.process_time(), 0.0, 0

    def on_train_batch_end(self, trainer, module, outputs, *_):
        if outputs["outcome"].rollout is None:
            self.first_phase = time.process_time() - self.began
        else:
            self.rewarded_steps += 1

    def on_train_end(self, trainer, module):
        root = Path(trainer.default_root_dir)
        evaluator = json.loads((root / "evaluator/evaluator.json").read_bytes())["seconds_and_cpu_seconds"][1]
        rewards = time.process_time() - self.began - self.first_phase
        times = {"evaluator": evaluator, "first_phase": self.first_phase, "rewards": rewards}
        (root / "times.json").write_text(json.dumps(times | {"rewarded_steps": self.rewarded_steps}))


@dataclass
class Run:
    """A job's recipe. The alternatives begin where the recipe's rewards do, and get the time that it has left."""

    job: str

    def __post_init__(self):
        self.config_file, self.root = CONFIGS / f"{self.job}.yaml", RUNS / self.job / str(SEED)
        self.config = yaml.safe_load(self.config_file.read_text("utf-8"))

    def examples(self, split: str) -> list[Example]:
        files = self.config["data"].get(split)
        return [] if files is None else read_corpus(*([files] if isinstance(files, str) else [files[0], files[1:]]))

    def fit(self, root: Path, *flags: str) -> None:
        if not (root / "times.json").exists():
            fixed = [f"--config={self.config_file}", f"--seed_everything={SEED}", "--report=false"]
            fixed += ["--trainer.callbacks+=rewriting.Stages", "--trainer.enable_progress_bar=false"]
            seqrl(["fit", *fixed, f"--trainer.default_root_dir={root}", *flags])

    def start(self) -> AutoTranslator:
        """The recipe's model after its first phase, if it has one."""
        self.fit(self.root / "fit")
        if not (checkpoint := self.root / "fit/checkpoints/fine-tuned.ckpt").exists():
            return AutoTranslator(**self.config["model"]["translator"])
        translator, weights = AutoTranslator(str(self.root / "fit/model")), torch.load(checkpoint)["state_dict"]
        translator.load_state_dict({name.removeprefix("translator."): value for name, value in weights.items()})
        return translator

    def seconds(self, *stages: str) -> float:
        times = json.loads((self.root / "fit/times.json").read_bytes())
        return sum(times[stage] for stage in stages)

    def classifier(self) -> Classifier:
        return Classifier(**self.config["model"]["objective"]["rewards"][0]["init_args"])

    def reward(self) -> Reward:
        """The recipe's, with its classifier as it was first fitted."""
        classifier, has_pairs = self.classifier(), "parallel" in self.config["data"]
        classifier.load_fitted(str(self.root / "fit/evaluator"))
        keep = BLEU(compare_with="source") if has_pairs else ChrF()
        objective = Objective([classifier], keep=keep, keep_level=self.config["model"]["objective"].get("keep_level"))
        objective.check(self.examples("train"), self.examples("parallel"))
        return objective.reward

    def train(self, translator: AutoTranslator, pairs: list[Example], seconds: float, rate: float) -> None:
        """Cross-entropy until the time is gone. It ends with the best weights on `val`, which may be the first."""
        monitor = (
            RightChrF(WordJudge(self.classifier())) if self.job == "yelp" else SARI() if self.job == "asset" else BLEU()
        )
        val, random, objective = self.examples("val"), Random(SEED), Objective(lambda_ratio=0)
        optimizer = torch.optim.AdamW(translator.parameters(), rate, weight_decay=0.01, fused=True)
        best, began, waiting = (-1.0, {}), time.process_time(), []
        for part in range(VALIDATIONS + 1):
            while (share := (time.process_time() - began) / seconds) < part / VALIDATIONS:
                waiting = waiting or random.sample(pairs, len(pairs))
                batch, waiting = waiting[:BATCH], waiting[BATCH:]
                optimizer.param_groups[0]["lr"] = rate * min(share / 0.05, (1 - share) / 0.95)
                objective.cross_entropy(translator.train(), translator.collate(batch)).mean.backward()
                torch.nn.utils.clip_grad_norm_(translator.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
            score = monitor.corpus_score(val, greedy(translator, val))
            print(f"{part} of {VALIDATIONS}: {monitor.name} {score:.4f}", flush=True)
            if score > best[0]:
                best = score, {name: weight.clone() for name, weight in translator.state_dict().items()}
        translator.load_state_dict(best[1])

    def rate(self) -> float:
        return yaml.safe_load((self.root / "fit/config.yaml").read_text())["model"]["optimizer"]["init_args"]["lr"]

    def model(self, row: str) -> AutoTranslator:
        self.fit(self.root / "fit")
        folder = self.root / {"labels": "fit/model", "reranking": "fine_tuning"}.get(row, row)
        if not folder.exists():
            translator = self.start()
            torch.manual_seed(SEED)
            if row == "self_training":
                self.self_train(translator)
            elif row != "start" and (pairs := self.examples("parallel")):
                self.train(translator, pairs, self.seconds("evaluator", "rewards"), self.rate())
            translator.save(folder)
        return AutoTranslator(str(folder))

    def self_train(self, translator: AutoTranslator) -> None:
        """Half of the time picks the best of four outputs by the reward, and the other half learns them."""
        reward, sources, picked = self.reward(), self.examples("train"), []
        Random(SEED).shuffle(sources)
        seconds, began = self.seconds("rewards") / 2, time.process_time()
        while sources and time.process_time() - began < seconds:
            batch, sources = sources[:32], sources[32:]
            texts = best_of(4, translator, reward, batch)
            picked += [replace(example, references=[text]) for example, text in zip(batch, texts, strict=True)]
        pairs = self.examples("parallel")[: len(picked)]
        print(f"Self-training on {len(picked)} outputs and {len(pairs)} pairs", flush=True)
        self.train(translator, picked + pairs, 2 * seconds - (time.process_time() - began), 0.3 * self.rate())

    def outputs(self, row: str, split: str) -> list[str]:
        def decoded() -> list[str]:
            translator, examples = self.model(row), scored(self.job, split)
            if row != "reranking":
                return greedy(translator, examples)
            if self.job == "multi30k":  # keep compares with the untuned model's outputs, and never with the answers
                firsts = zip(examples, self.outputs("start", split), strict=True)
                examples = [replace(example, references=[text]) for example, text in firsts]
            return best_of(CANDIDATES, translator, self.reward(), examples)

        return kept(self.root / f"{row}-{split}.json", decoded)

    def again(self, seed: int, split: str, change: str = "The defaults") -> list[str]:
        """The outputs after a new classifier and second phase from the same start, with at most one thing changed."""
        if (seed, change) == (SEED, "The defaults"):
            return self.outputs("labels", split)
        root = self.root / f"{seed}-{change.lower().replace(' ', '-').replace('`', '')}"

        def decoded() -> list[str]:
            flags = [f"--seed_everything={seed}", *ABLATIONS[change]]
            if self.examples("parallel"):
                self.model("start")
                flags += [f"--model.translator.name={self.root / 'start'}", f"--model.optimizer.lr={0.3 * self.rate()}"]
                flags += ["--model.objective.schedule.likelihood_steps=0"]
                flags += [f"--trainer.max_steps={self.seconds('rewarded_steps')}"]
            if seed == SEED and "garbled" not in change:  # it is made anew if its settings differ
                shutil.copytree(self.root / "fit/evaluator", root / "evaluator", dirs_exist_ok=True)
            with mock.patch.object(Corruptions, "draw", return_value=[]) if "garbled" in change else nullcontext():
                self.fit(root, *flags)
            return greedy(AutoTranslator(str(root / "model")), scored(self.job, split))

        return kept(root / f"{split}.json", decoded)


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
    records = [{"row": name} for name in systems]
    for measure, count in measures:
        compared = compare(measure, [[outputs[:count] for outputs in runs] for runs in systems.values()])
        for record, result in zip(records, compared, strict=True):
            name = measure.name
            record |= {name: result.mean, f"{name}_deviation": result.deviation, f"{name}_p": result.p_value}
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["yelp", "asset", "multi30k"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="of the rewards")
    parser.add_argument("--rows", nargs="*", choices=list(ALTERNATIVES), default=list(ALTERNATIVES))
    parser.add_argument("--ablate", nargs="+", choices=list(ABLATIONS)[1:], help="in place of the rows, on val")
    parser.add_argument("--split", choices=["val", "test"], default="val", help="score test once, with a final recipe")
    options = parser.parse_args()
    run, split = Run(options.job), options.split
    if options.ablate:
        systems = {name: [run.again(SEED, "val", name)] for name in ["The defaults", *options.ablate]}
    else:
        systems = {"With labels": [run.again(seed, split) for seed in options.seeds]}
        systems |= {ALTERNATIVES[row]: [run.outputs(row, split)] for row in options.rows}
    records = results(options.job, "val" if options.ablate else split, systems)
    print(*records, sep="\n")
    if options.ablate or split == "test":
        write_results(f"{options.job}_{'ablation' if options.ablate else 'labels'}", records)


if __name__ == "__main__":
    main()
