"""The cross-encoder that is fitted to judgements and saved as a reward, and the losses of its heads."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import pvariance
from typing import Literal, get_args

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoModelForSequenceClassification

from seqrl.data.judgements import Judgement
from seqrl.errors import require
from seqrl.evaluator.encoder import Encoder, EncoderOptions
from seqrl.hf.folders import model_folder
from seqrl.hf.loading import SAVED_SETTINGS, load_config
from seqrl.records import Loss

Head = Literal["score", "rank"]

CENTERING = 0.01  # its weight in the ranking loss


class EvaluatorNetwork(Encoder):
    """A sequence classifier with one output for each head. Its reward is the mean of their sigmoids.

    Args:
        options: The encoder to start from. Its `max_length` is by default that of a fitted model.
        heads: `score` regresses on scores, and `rank` learns from pairs. By default those of a fitted model, or score.
        with_reference: Whether a reference follows the source and the hypothesis. By default as it was fitted, or not.
    """

    def __init__(
        self, options: EncoderOptions, heads: Sequence[Head] | None = None, with_reference: bool | None = None
    ) -> None:
        saved = getattr(load_config(model_folder(options.name), options.trust_remote_code), SAVED_SETTINGS, {})
        if options.max_length is None:
            options = replace(options, max_length=saved.get("max_length"))
        heads = list(dict.fromkeys(heads or saved.get("heads", ["score"])))
        require(set(heads) <= set(get_args(Head)), f"heads must be score, rank or both, not {heads}")
        labels = {"id2label": dict(enumerate(heads)), "label2id": {head: n for n, head in enumerate(heads)}}
        # In a multi-label model, other libraries apply the sigmoid too.
        super().__init__(
            options, AutoModelForSequenceClassification, labels | {"problem_type": "multi_label_classification"}
        )
        self.heads = heads
        self.with_reference: bool = saved.get("with_reference", False) if with_reference is None else with_reference
        self._settings = {"heads": heads, "with_reference": self.with_reference, "max_length": options.max_length}
        self.model.config.update({SAVED_SETTINGS: self._settings})
        self._low, self._high, self._variance = 0.0, 1.0, 1.0

    def scale_to(self, judgements: Sequence[Judgement]) -> None:
        """Let the score head's 0 and 1 stand for the lowest and the highest score of the training data."""
        if scored := [judgement for judgement in judgements if judgement.score is not None]:
            scores = [judgement.score or 0.0 for judgement in scored]
            self._low, self._high = min(scores), max(scores)
            require(self._low < self._high, f"every score is {self._low}, from {scored[0].origin} on")
            self._variance = pvariance(scores) / (self._high - self._low) ** 2
            self.model.config.update({SAVED_SETTINGS: self._settings | {"score_range": [self._low, self._high]}})

    def forward(self, judgements: Sequence[Judgement]) -> tuple[Tensor, Tensor, Tensor]:
        """The logits [N, heads] of N hypotheses, and those [P, heads] of each side of their P pairs."""
        owners = [n for n, judgement in enumerate(judgements) for _ in judgement.worse]
        inputs = [self.input_for(judgement, judgement.hypothesis) for judgement in judgements]
        inputs += [self.input_for(judgement, text) for judgement in judgements for text in judgement.worse]
        device = self.model.device
        rows = 16 if device.type == "cpu" else 256  # a CPU pays for padding, and a GPU for every call
        logits = self.segments.apply(self._logits_of, inputs, rows, device)
        return logits[: len(judgements)].float(), logits[owners].float(), logits[len(judgements) :].float()

    def losses(self, judgements: Sequence[Judgement]) -> dict[Head, Loss]:
        """Each head's loss. It is 0, and has a graph, for a head that these judgements do not teach."""
        logits, better, worse = self(judgements)
        losses = {head: Loss(0 * logits.sum(), logits.new_zeros(())) for head in self.heads}
        if scores := {n: judgement.score for n, judgement in enumerate(judgements) if judgement.score is not None}:
            targets = logits.new_tensor([(score - self._low) / (self._high - self._low) for score in scores.values()])
            mean = regression_loss(logits[list(scores), self._column("score")], targets, self._variance)
            losses["score"] = Loss(mean * len(scores), mean.new_tensor(len(scores)))
        if len(worse):
            mean = ranking_loss(better[:, self._column("rank")], worse[:, self._column("rank")])
            losses["rank"] = Loss(mean * len(worse), mean.new_tensor(len(worse)))
        return losses

    @torch.no_grad()
    def rewards(self, judgements: Sequence[Judgement]) -> list[Tensor]:
        """As `forward`, but the numbers from 0 to 1 that the saved model gives as a reward."""
        return [logits.sigmoid().mean(-1) for logits in self(judgements)]

    def input_for(self, judgement: Judgement, text: str) -> tuple[str, ...]:
        """What the encoder reads to score one of the judgement's translations."""
        return (judgement.source, text, *judgement.references[: self.with_reference])

    def _column(self, head: Head) -> int:
        require(head in self.heads, f"the data needs a {head} head, but heads is {self.heads}")
        return self.heads.index(head)


def regression_loss(logits: Tensor, targets: Tensor, variance: float) -> Tensor:
    """The mean of (σ(logit) − target)² / variance, for logits [N] and targets [N] from 0 to 1.

    With the variance of all targets, always predicting their mean costs 1.
    """
    return (logits.sigmoid() - targets).square().mean() / variance


def ranking_loss(better: Tensor, worse: Tensor) -> Tensor:
    """The mean of −log σ(better − worse) + 0.01 · (better + worse)² over pairs of logits [N].

    The first term is Bradley and Terry's. It leaves the offset free, and the second keeps that near 0, where the
    sigmoid still tells outputs apart.
    """
    return (F.softplus(worse - better) + CENTERING * (better + worse).square()).mean()
