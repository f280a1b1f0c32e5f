"""The one training module for translators. It only logs and optimises; the objective does the rest."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback
from pytorch_lightning.utilities import move_data_to_device
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from seqrl.core.translator import Translator
from seqrl.errors import require
from seqrl.hf.loading import SAVED_SETTINGS
from seqrl.lightning.distributed import gather
from seqrl.lightning.evaluation import Evaluation
from seqrl.lightning.modules.phase_switch import Phases
from seqrl.lightning.modules.training import Optimization, TrainingModule
from seqrl.lightning.sharding import Sharding
from seqrl.models.tags import check_strategy
from seqrl.models.tuned.workspace import free_workspaces
from seqrl.objective import Objective
from seqrl.records import Batch, Example, Hypotheses, Rollout
from seqrl.requirements.files import as_files
from seqrl.search import SearchOptions, Translation, translate

log = logging.getLogger(__name__)

ON_PROGRESS_BAR = {"ce_loss", "rl_loss", "sample_reward", "greedy_reward"}


class TranslatorModule(TrainingModule):
    """Trains a translator on an objective.

    Args:
        translator: The model and its tokenizer.
        objective: The rewards, the losses and their mix.
        optimizer: Any torch optimizer.
        warmup: The share of the steps over which the learning rate rises. It then falls linearly towards 0.
        scheduler: Any torch scheduler, in place of that warm-up and decay. It is stepped after every update.
        search: How `predict` decodes.
    """

    def __init__(
        self,
        translator: Translator,
        objective: Objective | None = None,
        optimizer: Callable[[Iterable[Any]], Optimizer] = lambda p: AdamW(p, lr=1e-4, weight_decay=0.01, fused=True),
        warmup: float = 0.05,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
        search: SearchOptions = SearchOptions(),
    ) -> None:
        objective = objective or Objective()
        is_auto = objective.schedule.is_auto
        require(not (is_auto and scheduler), "likelihood_steps auto sets the learning rate, so it takes no scheduler")
        super().__init__(Optimization(optimizer, warmup, _constant if is_auto else scheduler))
        self.translator, self.objective = translator, objective
        self.phases = Phases(objective, warmup) if is_auto else None
        self.requirement_files = as_files(self.objective.requirements)  # as they are now, and not at each save
        self.searcher = search.build()
        for searcher in (self.searcher, self.objective.searcher) if "tags" in translator.layout else ():
            check_strategy(searcher.strategy)
        self.as_prediction: Callable[[Translation], Any] = attrgetter("text")
        self._rollouts: dict[object, Rollout] = {}  # by batch, while they have updates left to serve

    def save(self, folder: Path) -> None:
        self.translator.save(folder)
        self._remember_requirements(folder)

    def save_settings(self, folder: Path) -> None:
        self.translator.save_settings(folder)
        if any(folder.iterdir()):  # or the translator is no single model, and cannot be exported
            self._remember_requirements(folder)

    def _remember_requirements(self, folder: Path) -> None:
        for name, content in self.requirement_files.items():
            Path(folder, name).write_bytes(content)
        if (substitutions := self.objective.requirements.substitutions) and (path := folder / "config.json").is_file():
            config = json.loads(path.read_bytes())  # all that another runtime reads
            config.setdefault(SAVED_SETTINGS, {})["substitutions"] = [rule.settings for rule in substitutions]
            path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n", encoding="utf-8")

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" or (stage != "predict" and self.objective.job.stays_close):
            self.objective.start_from(self.translator)  # before a checkpoint replaces the weights
        if stage == "fit":
            if self.objective.job.rewrites:  # which a guard has learned from the corpus since
                self.requirement_files = as_files(self.objective.requirements)
            seed = self.objective.searcher.seed
            self._seed = torch.initial_seed() if seed is None else seed

    def teardown(self, stage: str) -> None:
        free_workspaces()  # Lightning has moved the model to the CPU

    def frozen_models(self) -> list[Translator]:
        """Those that are no submodules, so that no checkpoint holds them."""
        return [] if self.objective.job.anchor is None else [self.objective.job.anchor.model]

    def configure_callbacks(self) -> list[Callback]:
        return [*super().configure_callbacks(), *([self.phases] if self.phases else [])]

    def configure_optimizers(self) -> OptimizerLRScheduler:
        if self.phases is not None:
            self.phases.steps = self._count_steps()
        return super().configure_optimizers()

    def on_train_start(self) -> None:
        objective, steps = self.objective, self.trainer.estimated_stepping_batches
        require(
            getattr(self.trainer.train_dataloader, "repeats", 1) == objective.criterion.updates_per_rollout,
            "updates_per_rollout needs each batch to come that often in a row: use TranslationData",
        )
        if objective.lambda_ratio > 0 and not self.phases and objective.schedule.first_steps >= steps:
            log.warning("All %d steps are within schedule.likelihood_steps, so no reward is used.", steps)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        if batch_idx == 0:  # what the last epoch left over
            self._rollouts.clear()
        if isinstance(self.trainer.strategy, Sharding):  # inside the step, it would only change the gathered weights
            self.objective.job.place_anchor(self.translator, self.global_step)

    def training_step(self, batch: Batch) -> dict[str, Any]:
        objective, step = self.objective, self.global_step
        key = tuple((example.id, example.source) for example in batch.examples)
        earlier = move_data_to_device(self._rollouts.pop(key, None), self.device)
        outcome = objective(self.translator, batch, hash((self._seed, step)), step, earlier)
        if outcome.rollout and outcome.rollout.updates < objective.criterion.updates_per_rollout:
            self._rollouts[key] = outcome.rollout
        if objective.teaches and "ce_loss" in outcome.terms:  # so that any process's checkpoint has all the targets
            for targets in gather(self.trainer, objective.teacher.latest):
                objective.teacher.targets |= targets
        loss, means = torch.zeros(()), {"loss": torch.zeros(())}
        for name, (weight, term) in outcome.terms.items():
            share, means[name] = self.global_mean(term, batch, partial(objective.size, name))
            loss, means["loss"] = loss + weight * share, means["loss"] + weight * means[name]
        if "ce_loss" not in means:  # after a warm-up
            self.trainer.progress_bar_metrics.pop("train/ce_loss", None)
        self.log_training(
            outcome.metrics | means,
            ON_PROGRESS_BAR | {f"requirement/{name}" for name in objective.requirements.by_name},
        )
        return {"loss": loss, "outcome": replace(outcome, terms={})}  # callbacks must not keep the graph

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        rollouts = {key: asdict(move_data_to_device(rollout, "cpu")) for key, rollout in self._rollouts.items()}
        of_rank = {"criterion": move_data_to_device(self.objective.criterion.state_dict(), "cpu"), "rollouts": rollouts}
        checkpoint["ranks"] = gather(self.trainer, of_rank)
        if "optimizer_states" in checkpoint:  # or it cannot be resumed
            checkpoint["objective"] = self.objective.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        of_rank = checkpoint["ranks"][self.global_rank % len(checkpoint["ranks"])]
        if self._command in (None, "fit"):
            self.objective.load_state_dict(checkpoint.get("objective", {}))
        if of_rank["criterion"]:
            self.objective.criterion.load_state_dict(of_rank["criterion"])
        self._rollouts = {
            key: Rollout(**fields | {"samples": Hypotheses(**fields["samples"])})
            for key, fields in of_rank["rollouts"].items()
            if not fields.pop("places", None)  # release 0.2 could sample a part of a batch, which is now drawn again
            and fields["updates"] < self.objective.criterion.updates_per_rollout
        }

    def measure(self, batch: Batch) -> tuple[float, float] | None:
        if not (examples := [example for example in batch.examples if example.references]):
            return None
        if batch.target is None:
            batch = self.translator.collate(examples).to(self.device)
        loss = self.objective.cross_entropy(self.translator, batch)
        return float(loss.total), float(loss.count)

    def report(self, split: str, measures: Sequence[tuple[float, float]]) -> None:
        total, count = map(sum, zip(*measures, strict=True))
        Evaluation(split, self.global_step, {"ce_loss": total / count}).report(self)

    def predict_step(self, batch: Batch | list[Example]) -> list[str]:
        examples = batch.examples if isinstance(batch, Batch) else batch
        size = getattr(getattr(self._trainer, "datamodule", None), "eval_batch_size", max(1, len(batch)))
        outputs = zip(examples, translate(self.translator, self.searcher, examples, size), strict=True)
        substituted = self.objective.requirements.substituted
        return [self.as_prediction(replace(out, text=substituted(example, out.text))) for example, out in outputs]


def _constant(optimizer: Optimizer) -> LRScheduler:
    """`Phases` sets the learning rate before each update."""
    return LambdaLR(optimizer, lambda _: 1.0)
