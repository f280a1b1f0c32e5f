"""What a run shows while it trains: its progress bar, and the memory that a step should need."""

import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, cast

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import ProgressBar as AnyProgressBar
from pytorch_lightning.callbacks import TQDMProgressBar
from torch import Tensor, nn

from seqrl.core.teacher_forcing import LOGITS_PER_CHUNK
from seqrl.lightning.internals import batches_done
from seqrl.lightning.modules.translator import TranslatorModule
from seqrl.lightning.sharding import Sharding
from seqrl.progress import LOG_INTERVAL
from seqrl.records import Batch

SHORT_NAMES = {"train/sample_reward": "reward", "train/greedy_reward": "greedy"}
GIGABYTE = 2**30
MOMENTS = 2  # for each trained weight, as Adam and its kin keep
PASSES = 6  # of a step, at most. Autocast casts a weight anew for each, and the backward pass keeps that
KEPT_PER_FEATURE = 1.5  # numbers that a backward pass keeps, for each input and output of a linear layer
KEPT_IF_RECOMPUTED = 0.1  # of those: each layer's input, and all of one layer


class ProgressBar(TQDMProgressBar):
    """Lightning's bar, short enough for one line."""

    BAR_FORMAT = "{l_bar} {n_fmt}/{total_fmt} [{elapsed}<{remaining}{postfix}]"

    @property
    def total_train_batches(self) -> int | float:
        """Lightning counts only those that remain, while the bar of a resumed epoch goes on from where it was."""
        batches, (done, _) = self.trainer.num_training_batches, batches_done(self.trainer)
        return min(batches, super().total_train_batches + (done if done < batches else 0))

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        return _shown_metrics(trainer)

    def init_validation_tqdm(self) -> Any:
        bar = super().init_validation_tqdm()
        bar.leave = False
        return bar

    def init_test_tqdm(self) -> Any:
        bar = super().init_test_tqdm()
        bar.leave = False
        return bar


class ProgressLines(AnyProgressBar):
    """In place of a bar, for a log: a line after the first step, and then at long intervals."""

    is_enabled = False  # so `LightningModule.print` prints plainly, with no bar to step around

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._began = self._due = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.is_global_zero and (now := time.monotonic()) >= self._due:
            self._due, spent = now + LOG_INTERVAL, timedelta(seconds=round(now - self._began))
            total = f" of {trainer.max_steps}" if trainer.max_steps > 0 else ""
            metrics = "".join(f", {name}={value:.3g}" for name, value in _shown_metrics(trainer).items())
            print(f"Step {trainer.global_step}{total} after {spent}{metrics}", flush=True)

    def enable(self) -> None:
        """Lightning calls these for each process. Only the first prints anyway."""

    disable = enable


def _shown_metrics(trainer: Trainer) -> dict[str, Any]:
    metrics = trainer.progress_bar_metrics
    return {SHORT_NAMES.get(name, name.removeprefix("train/")): value for name, value in metrics.items()}


class MemoryForecast(Callback):
    """For each device. docs/explanation/language-model-results.md explains the sum."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_due = True

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Batch, *_: Any) -> None:
        if self._is_due:
            self._is_due, device = False, trainer.strategy.root_device
            parts = expected_bytes(cast(TranslatorModule, pl_module), trainer, batch)
            listed = ", ".join(f"{name} {count / GIGABYTE:.1f}" for name, count in parts.items())
            has = f" of {torch.cuda.mem_get_info(device)[1] / GIGABYTE:.0f}" if device.type == "cuda" else ""
            total = sum(parts.values()) / GIGABYTE
            pl_module.print(f"A step should need about {total:.1f}{has} GB on each device: {listed}.")


def expected_bytes(module: TranslatorModule, trainer: Trainer, batch: Batch) -> dict[str, float]:
    """At the peak of a step on such a batch, without the rewards' own models."""
    weights = list(module.parameters())
    copied = {weight for model in module.frozen_models() for weight in model.parameters()} - set(weights)
    trained = [weight for weight in weights if weight.requires_grad]
    is_sharded = isinstance(trainer.strategy, Sharding)
    share = 1 / trainer.world_size if is_sharded else 1
    size = 2 if "mixed" in str(trainer.precision) else weights[0].itemsize  # of the numbers in a product
    parts = {
        "weights": share * _bytes(weights),
        "starting model": share * _bytes(copied),
        "optimizer": share * MOMENTS * _bytes(trained),
    }
    gradients: float = _bytes(trained) * min(2, trainer.world_size)  # DDP sends a copy
    cast_once = _bytes([weight for weight in weights if weight.itemsize != size], size)
    cast_weights = cast_once * (1 if _recomputes(module) else PASSES)
    if is_sharded:
        parts["gathered weights"], cast_once, cast_weights = _bytes([*weights, *copied], size), 0, 0
        gradients = _bytes(trained, size) + share * _bytes(trained) * (trainer.accumulate_grad_batches > 1)
    step = {"gradients": gradients, "cast weights": cast_weights, "activations": _activations(module, batch, size)}
    # A search lays the weights out anew, and drops that copy before the backward pass.
    for_search = _bytes(weights, size) if trainer.strategy.root_device.type == "cpu" else cast_once
    if module.objective.lambda_ratio > 0 and for_search > sum(step.values()):
        step = {"weights for the search": for_search}
    return {name: count for name, count in (parts | step).items() if count}


def _activations(module: TranslatorModule, batch: Batch, size: int) -> float:
    """An output is taken to be as long as its reference, or else as its source."""
    translator, objective, strategy = module.translator, module.objective, module.objective.searcher.strategy
    tokens = translator.vocabulary_for(batch.examples[0]).size
    features = {True: 0, False: 0}  # by whether they are an encoder's
    for name, layer in translator.named_modules():
        if isinstance(layer, nn.Linear) and "lora_" not in name and layer.out_features != tokens:
            features["encoder" in name.split(".")] += layer.in_features + layer.out_features
    has_samples, has_references = objective.lambda_ratio > 0, objective.lambda_ratio < 1
    read = (has_samples + has_references) * int(batch.source.lengths.sum())
    outputs = has_samples * strategy.groups * strategy.width + has_references
    written = outputs * int((batch.target or batch.source).lengths.sum())
    numbers = read * (features[True] or features[False]) + written * features[False]
    kept = KEPT_PER_FEATURE * (KEPT_IF_RECOMPUTED if _recomputes(module) else 1)
    return kept * size * numbers + 2 * 4 * min(LOGITS_PER_CHUNK, written * tokens)


def _recomputes(module: TranslatorModule) -> bool:
    return getattr(module.translator, "gradient_checkpointing", False)


def _bytes(tensors: Iterable[Tensor], size: int | None = None) -> int:
    return sum(tensor.numel() * (size or tensor.itemsize) for tensor in tensors)
