"""The training modules of an encoder: masked pretraining, and fitting to scores, ranked pairs or labels."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torchmetrics.functional import kendall_rank_corrcoef, spearman_corrcoef

from seqrl.criteria.losses import summed
from seqrl.data.judgements import SPOILED, Judgement, Labelled
from seqrl.data.mlm import IGNORED_LABEL
from seqrl.errors import require
from seqrl.evaluator import EncoderOptions
from seqrl.evaluator.classifier import ClassifierNetwork, classification_loss
from seqrl.evaluator.encoder import Encoder, MaskedModel
from seqrl.evaluator.network import EvaluatorNetwork, Head
from seqrl.lightning.evaluation import Evaluation
from seqrl.lightning.modules.training import Optimization, TrainingModule

SIZES: dict[Head, Callable[[Sequence[Judgement]], int]] = {
    "score": lambda batch: sum(judgement.score is not None for judgement in batch),
    "rank": lambda batch: sum(len(judgement.worse) for judgement in batch),
}


class ScoringModule(TrainingModule):
    """Trains an encoder. It summarises a whole corpus, since a correlation or a perplexity is no mean over batches."""

    metric_names: tuple[str, ...]  # the first is shown on the progress bar
    network: Encoder

    def __init__(self, optimization: Optimization) -> None:
        super().__init__(optimization)
        self.latest: dict[str, Evaluation] = {}  # by "val" and "test"

    @abstractmethod
    def summarize(self, measures: Sequence[Any]) -> dict[str, float]: ...

    def save(self, folder: Path) -> None:
        self.network.save(folder)

    def save_settings(self, folder: Path) -> None:
        self.network.save_settings(folder)

    def report(self, split: str, measures: Sequence[Any]) -> None:
        self.latest[split] = Evaluation(split, self.global_step, self.summarize(measures))
        self.latest[split].report(self, headline=self.metric_names[0])


class PretrainingModule(ScoringModule):
    """Trains an encoder to predict hidden tokens.

    Args:
        encoder: The model to start from.
        optimizer: Any torch optimizer.
        warmup: The share of the steps over which the learning rate rises. It then falls linearly towards 0.
        scheduler: Any torch scheduler, in place of that warm-up and decay. It is stepped after every update.
    """

    metric_names = ("loss", "perplexity", "masked_accuracy")
    network: MaskedModel

    def __init__(
        self,
        encoder: EncoderOptions,
        optimizer: Callable[[Iterable[Any]], Optimizer] = lambda p: AdamW(p, lr=5e-5, weight_decay=0.01, fused=True),
        warmup: float = 0.05,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
    ) -> None:
        super().__init__(Optimization(optimizer, warmup, scheduler))
        self.network = MaskedModel(encoder)

    def training_step(self, batch: Mapping[str, Tensor]) -> Tensor:
        losses, hits = self.network(batch)
        loss, mean = self.global_mean(summed(losses), batch, _masked_tokens)
        metrics = {"loss": mean, "perplexity": mean.exp(), "masked_accuracy": hits.sum() / max(1, len(hits))}
        self.log_training({**metrics, "cut": self.network.segments.cut}, on_progress_bar={"loss", "masked_accuracy"})
        return loss

    def measure(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        losses, hits = self.network(batch)
        return losses.cpu(), hits.cpu()

    def summarize(self, measures: Sequence[tuple[Tensor, Tensor]]) -> dict[str, float]:
        loss, accuracy = (torch.cat(column).double().mean() for column in zip(*measures, strict=True))
        return {"loss": float(loss), "perplexity": float(loss.exp()), "masked_accuracy": float(accuracy)}


def _masked_tokens(batch: Mapping[str, Tensor]) -> int:
    return int((batch["labels"] != IGNORED_LABEL).sum())


class EvaluatorModule(ScoringModule):
    """Trains a cross-encoder that scores translations.

    Args:
        encoder: The model to start from.
        heads: `score` regresses on scores, and `rank` learns from pairs. By default those of a fitted model, or score.
        with_reference: Whether the evaluator reads a reference too. By default as it was fitted, or not.
        rank_weight: The weight of the ranking loss, beside 1 for the regression.
        optimizer: Any torch optimizer.
        warmup: The share of the steps over which the learning rate rises. It then falls linearly towards 0.
        scheduler: Any torch scheduler, in place of that warm-up and decay. It is stepped after every update.
    """

    metric_names = ("pearson", "spearman", "kendall", "pair_accuracy")
    network: EvaluatorNetwork

    def __init__(
        self,
        encoder: EncoderOptions,
        heads: list[Head] | None = None,
        with_reference: bool | None = None,
        rank_weight: float = 1.0,
        optimizer: Callable[[Iterable[Any]], Optimizer] = lambda p: AdamW(p, lr=3e-5, weight_decay=0.01, fused=True),
        warmup: float = 0.1,
        scheduler: Callable[[Optimizer], LRScheduler] | None = None,
    ) -> None:
        super().__init__(Optimization(optimizer, warmup, scheduler))
        require(0 < rank_weight < math.inf, f"rank_weight must be above 0, not {rank_weight}")
        self.network = EvaluatorNetwork(encoder, heads, with_reference)
        self._weights = {"score": 1.0, "rank": rank_weight}

    def training_step(self, batch: Sequence[Judgement]) -> Tensor:
        loss, means = torch.zeros(()), {"loss": torch.zeros(())}
        for head, term in self.network.losses(batch).items():
            share, mean = self.global_mean(term, batch, SIZES[head])
            loss = loss + self._weights[head] * share
            means |= {"loss": means["loss"] + self._weights[head] * mean, f"{head}_loss": mean}
        self.log_training({**means, "cut": self.network.segments.cut}, on_progress_bar={"loss"})
        return loss

    def measure(self, batch: Sequence[Judgement]) -> list[Tensor]:
        """The rewards of the scored hypotheses, their scores, and the rewards of each side of the pairs."""
        rewards, better, worse = (tensor.cpu().double() for tensor in self.network.rewards(batch))
        scores = rewards.new_tensor([math.nan if judgement.score is None else judgement.score for judgement in batch])
        return [rewards[~scores.isnan()], scores[~scores.isnan()], better, worse]

    def summarize(self, measures: Sequence[Sequence[Tensor]]) -> dict[str, float]:
        rewards, scores, better, worse = (torch.cat(column) for column in zip(*measures, strict=True))
        if len(scores) == 0:  # then the better side of a pair counts as 1, and the worse as 0
            rewards, scores = torch.cat([better, worse]), torch.cat([torch.ones_like(better), torch.zeros_like(worse)])
        metrics = {
            "pearson": torch.stack([rewards, scores]).corrcoef()[0, 1],
            "spearman": spearman_corrcoef(rewards, scores),
            "kendall": torch.as_tensor(kendall_rank_corrcoef(rewards, scores)),
        }
        if len(worse):
            metrics["pair_accuracy"] = (better > worse).double().mean()
        return {name: float(value) for name, value in metrics.items()}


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
