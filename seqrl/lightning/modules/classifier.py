"""Fits a classifier to labelled texts."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler

from seqrl.data.labels import SPOILED, Labelled
from seqrl.evaluator import EncoderOptions
from seqrl.evaluator.classifier import ClassifierNetwork, classification_loss
from seqrl.lightning.modules.evaluator import ScoringModule
from seqrl.lightning.modules.optimization import Optimization


class ClassifierModule(ScoringModule):
    """Trains a classifier for the reward `Classifier`.

    Args:
        encoder: The model to start from.
        labels: One for each output. By default those of a fitted model.
        optimizer: Any torch optimizer.
        warmup: The share of the steps over which the learning rate rises. It then falls linearly towards 0.
        scheduler: Any torch scheduler, in place of that warm-up and decay. It is stepped after every update.
    """

    metric_names = ("accuracy", "loss")
    network: ClassifierNetwork

    def __init__(
        self,
        encoder: EncoderOptions,
        labels: list[str] | None = None,
        optimizer: Callable[[Iterable[Any]], Optimizer] = lambda p: AdamW(p, lr=1e-4, weight_decay=0.01, fused=True),
        warmup: float = 0.1,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
    ) -> None:
        super().__init__(Optimization(optimizer, warmup, scheduler))
        self.network = ClassifierNetwork(encoder, labels)

    def training_step(self, batch: Sequence[Labelled]) -> Tensor:
        loss, mean = self.global_mean(classification_loss(*self.network(batch)), batch, len)
        self.log_training({"loss": mean, "cut": self.network.segments.cut}, on_progress_bar={"loss"})
        return loss

    def measure(self, batch: Sequence[Labelled]) -> list[Tensor]:
        return [tensor.cpu() for tensor in self.network(batch)]

    def summarize(self, measures: Sequence[Sequence[Tensor]]) -> dict[str, float]:
        """The accuracy is that on the user's texts, among the user's labels. The loss counts spoiled texts too."""
        logits, targets = (torch.cat(column) for column in zip(*measures, strict=True))
        spoiled = self.network.outputs.get(SPOILED, -1)
        guesses = logits.masked_fill(torch.arange(logits.size(1)) == spoiled, -torch.inf).argmax(-1)
        accuracy = (guesses == targets)[targets != spoiled].double().mean()
        return {"accuracy": float(accuracy), "loss": float(classification_loss(logits, targets).mean)}
