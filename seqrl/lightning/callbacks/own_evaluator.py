"""Rewards that learn: making the classifier of one that has `labels`, and showing them what the translator writes."""

import json
import logging
import math
import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities.seed import isolate_rng
from torch.optim import AdamW

from seqrl.data.judgements import Labelled
from seqrl.data.readers.file_format import plain
from seqrl.errors import require
from seqrl.evaluator import EncoderOptions, audit
from seqrl.evaluator.classifier import SPOILING_KINDS, Refitter
from seqrl.lightning.callbacks.last_checkpoint import LastCheckpoint
from seqrl.lightning.callbacks.progress import ProgressBar, ProgressLines
from seqrl.lightning.data.classifier import ClassifierData
from seqrl.lightning.data.evaluator import PretrainingData
from seqrl.lightning.data.splits import Corpora
from seqrl.lightning.distributed import gather
from seqrl.lightning.internals import leave_signals_alone
from seqrl.lightning.modules.evaluator import ClassifierModule, PretrainingModule, ScoringModule
from seqrl.objective import Objective, Outcome
from seqrl.rewards import Classifier, Reward, Wording
from seqrl.runs.atomic import remove, replacing, write_text
from seqrl.runs.checkpoint import LAST_CHECKPOINT

log = logging.getLogger(__name__)

FOLDER, RECORD_FILE = "evaluator", "evaluator.json"
FEWEST_STEPS, MOST_STEPS = 100, 2000  # of fitting, which else takes one epoch
PRETRAINING_RATE = 3e-4
ABOVE_CHANCE, FEWEST_HELD_OUT = 0.05, 50  # the lead over guessing that is needed, and the texts that it takes to tell


class OwnEvaluator(Callback):
    """Makes a reward's classifier before training starts, and fits it again whenever the samples overuse a word.

    The run's folder keeps the classifier as it was first fitted. Checkpoints hold what refitting makes of it.

    Args:
        reward: A `Classifier` with `labels`, from the module's objective.
    """

    def __init__(self, reward: Classifier) -> None:
        require(reward.labels is not None, "OwnEvaluator takes a Classifier with labels")
        self._reward = reward
        self._refitter: Refitter | None = None
        self._fingerprint = ""  # of all that decides the first classifier
        self.cost: list[float] = [0.0, 0.0]  # of making that, in seconds and in CPU seconds

    @property
    def state_key(self) -> str:
        return f"OwnEvaluator/{self._reward.name}"

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit" or not cast(Objective, pl_module.objective).lambda_ratio:
            return
        reward, self._seed = self._reward, trainer.strategy.broadcast(torch.initial_seed())
        settings = self._seed, reward.pretraining_steps, reward.fitting_steps, Path(reward.encoder).name
        learned = [(text.source, text.label) for text in reward.texts]
        self._fingerprint = f"{zlib.crc32(json.dumps([settings, learned]).encode()):08x}"
        name = FOLDER if reward.name == Classifier.name else f"{FOLDER}-{reward.name}"
        with TemporaryDirectory() as scratch, isolate_rng():
            root = scratch if getattr(trainer, "fast_dev_run", False) else trainer.default_root_dir
            folder = Path(trainer.strategy.broadcast(root), name)
            if trainer.is_global_zero and _fingerprint_in(folder) != self._fingerprint:
                self._make(folder, trainer)
            trainer.strategy.barrier()
            reward.load_fitted(str(folder))
            self.cost = json.loads((folder / RECORD_FILE).read_bytes()).get("seconds_and_cpu_seconds", self.cost)
            trainer.strategy.barrier()
        self._refitter = Refitter(reward) if reward.refit else None

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, place: int) -> None:
        if self._refitter is not None and (texts := _new_samples(trainer, module.objective, outputs["outcome"])):
            with module.objective.stopwatch.timing("refitting the evaluator"):
                self._refitter.step(texts, hash((self._seed, trainer.global_step, place)))

    def state_dict(self) -> dict[str, Any]:
        return {"fingerprint": self._fingerprint, **(self._refitter.state_dict() if self._refitter else {})}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """With new labels, refitting begins again from their classifier."""
        if self._refitter is not None and "weights" in state_dict and state_dict["fingerprint"] == self._fingerprint:
            self._refitter.load_state_dict(state_dict)

    def _make(self, folder: Path, outer: Trainer) -> None:
        """Each stage keeps its checkpoint and its result in a hidden folder, from which a stopped run goes on."""
        reward, work = self._reward, folder.with_name(f".{folder.name}-{self._fingerprint}")
        began, cpu_began = time.perf_counter(), time.process_time()
        start = EncoderOptions(reward.encoder, trust_remote_code=reward.trust_remote_code)
        if reward.pretraining_steps:
            if not (pretrained := work / "pretrained").exists():
                self._pretrain(start, work / "pretraining", pretrained, outer)
            start = replace(start, name=str(pretrained))

        torch.manual_seed(self._seed)
        data = ClassifierData(reward.labels, **vars(reward.format))
        module = ClassifierModule(start, data.labels)
        module.network.model.get_input_embeddings().requires_grad_(False)  # or a step would take twice as long
        epoch = math.ceil(len(reward.texts) / data.batch_size)
        steps = reward.fitting_steps or min(max(epoch, FEWEST_STEPS), MOST_STEPS)
        log.info("Fitting %s to the %s texts of %s.", reward.encoder, f"{len(reward.texts):,}", reward.labels)
        trainer = _train(module, data, steps, work / "fitting", outer)
        with replacing(folder) as new:
            module.save(new)
            reward.load_fitted(str(new))
            record: dict[str, Any] = {"fingerprint": self._fingerprint}
            if held_out := data.examples.get("val"):
                trainer.validate(module, datamodule=data, verbose=False)
                record |= _examine(reward, module.latest["val"].metrics["accuracy"], held_out)
            record["seconds_and_cpu_seconds"] = [time.perf_counter() - began, time.process_time() - cpu_began]
            (new / RECORD_FILE).write_text(json.dumps(record, indent=2), "utf-8")
        remove(work)
        log.info("The evaluator is in %s.", folder)

    def _pretrain(self, start: EncoderOptions, work: Path, result: Path, outer: Trainer) -> None:
        texts = work / "texts.jsonl"
        write_text(texts, "".join(f"{json.dumps({'source': text.source})}\n" for text in self._reward.texts))
        torch.manual_seed(self._seed)
        module = PretrainingModule(start, partial(AdamW, lr=PRETRAINING_RATE, fused=True))
        log.info("Pretraining %s on the texts of %s.", start.name, self._reward.labels)
        _train(module, PretrainingData(str(texts), val_size=0), self._reward.pretraining_steps, work, outer)
        with replacing(result) as new:
            module.save(new)


class RecentOutputs(Callback):
    """Shows a `Wording` the samples of every step, from all devices, and keeps its memory of them in checkpoints.

    Args:
        reward: A `Wording` from the module's objective.
    """

    def __init__(self, reward: Wording) -> None:
        self._reward = reward

    @property
    def state_key(self) -> str:
        return f"RecentOutputs/{self._reward.name}"

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, place: int) -> None:
        self._reward.remember(_new_samples(trainer, module.objective, outputs["outcome"]))

    def state_dict(self) -> dict[str, Any]:
        return {"outputs": self._reward.recent}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._reward.recent = state_dict["outputs"]


def callbacks_for(reward: Reward) -> list[Callback]:
    """Those that the reward's parts need to learn."""
    parts = list(reward.parts())
    classifiers = [OwnEvaluator(part) for part in parts if isinstance(part, Classifier) and part.labels is not None]
    return [*classifiers, *(RecentOutputs(part) for part in parts if isinstance(part, Wording))]


def _new_samples(trainer: Trainer, objective: Objective, outcome: Outcome) -> list[str]:
    """Those of all devices. A step on likelihood has none, and nor has one that learns from a rollout again."""
    if outcome.rollout is None or outcome.rewards is None:
        return []
    is_sample = outcome.rollout.valid  # [B, K]
    is_sample[:, 0] &= not objective.seq_keep_reference  # a reference is no spoiled text
    samples = list(compress(chain(*outcome.rollout.texts), is_sample.flatten().tolist()))
    return list(chain.from_iterable(gather(trainer, samples)))


class _StageCheckpoint(LastCheckpoint):
    def __init__(self, run: str) -> None:
        super().__init__(every_minutes=5)
        self._run = run

    def _advice(self, trainer: Trainer) -> str:
        return f"To go on with the evaluator, start the same run again in the folder {self._run}."


def _train(module: ScoringModule, data: Corpora[Any], steps: int, folder: Path, outer: Trainer) -> Trainer:
    device, has_bar = outer.strategy.root_device, outer.progress_bar_callback is not None
    bar = ProgressLines() if isinstance(outer.progress_bar_callback, ProgressLines) else ProgressBar()
    trainer = Trainer(
        accelerator=device.type,
        devices=1 if device.index is None else [device.index],
        max_steps=1 if getattr(outer, "fast_dev_run", False) else steps,
        gradient_clip_val=1.0,
        check_val_every_n_epoch=steps + 1,
        num_sanity_val_steps=0,
        default_root_dir=folder,
        callbacks=[_StageCheckpoint(outer.default_root_dir), *[bar] * has_bar],
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=has_bar,
    )
    leave_signals_alone(trainer)
    last = folder / LAST_CHECKPOINT
    trainer.fit(module, datamodule=data, ckpt_path=last if last.exists() else None, weights_only=True)
    return trainer


def _fingerprint_in(folder: Path) -> str | None:
    """Refuses a folder that is not seqrl's, since a new evaluator would replace it."""
    if not folder.exists():
        return None
    record = folder / RECORD_FILE
    require(record.is_file(), f"{folder} would be replaced by an evaluator. Move it away, or choose another folder")
    return str(json.loads(record.read_text("utf-8"))["fingerprint"])


def _examine(reward: Classifier, accuracy: float, held_out: Sequence[Labelled]) -> dict[str, Any]:
    """How often the classifier is right, and how often it likes a garbled text as much as the text itself."""
    is_accurate = accuracy > 1 / len({text.label for text in reward.texts}) + ABOVE_CHANCE
    require(
        len(held_out) < FEWEST_HELD_OUT or (is_accurate and _tells_apart(reward, held_out)),
        f"the classifier of {reward.labels} is right on only {accuracy:.0%} of new texts, which guessing is too. "
        "Check the labels, or give it more texts, more fitting_steps or another encoder",
    )
    log.info("It is right on %.1f%% of %d texts that it has not seen.", 100 * accuracy, len(held_out))
    wanted: Iterable[Labelled] = (
        text for text in held_out if reward.label is None or reward.label_for(text) == plain(text.label)
    )
    examples = [replace(text, references=[text.source], extra={reward.column: text.label}) for text in wanted]
    findings = audit(reward, examples, SPOILING_KINDS) if examples else []
    fooled = {finding.kind: finding.failure_rate for finding in findings if finding.cases}
    if fooled:
        log.info("Garbled texts that fool it: %s.", ", ".join(f"{kind} {rate:.0%}" for kind, rate in fooled.items()))
    return {"held_out": len(held_out), "accuracy": accuracy, "fooled_by": fooled}


def _tells_apart(reward: Classifier, texts: Sequence[Labelled]) -> bool:
    """Whether a label is likelier for its own texts than for others. Naming the commonest one is accurate too."""
    logits = reward.frozen.run([(text.source,) for text in texts], lambda output, _: output.logits)  # [N, labels]
    targets = torch.tensor([reward.outputs[plain(text.label)] for text in texts])
    columns = ((scores, targets == place) for place, scores in enumerate(logits.log_softmax(-1).T))
    wins = torch.cat([(scores[has_label, None] > scores[~has_label]).flatten() for scores, has_label in columns])
    return not len(wins) or float(wins.float().mean()) > 0.5 + ABOVE_CHANCE
