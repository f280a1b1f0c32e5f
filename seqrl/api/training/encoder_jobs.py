"""The tasks that train an encoder: `pretraining`, `evaluator` and `classifier`."""

import logging
from collections.abc import Sequence
from typing import Any, ClassVar

from seqrl.api.training.job import Job
from seqrl.errors import require
from seqrl.lightning import (
    ClassifierData,
    ClassifierModule,
    EvaluatorData,
    EvaluatorModule,
    PretrainingData,
    PretrainingModule,
)
from seqrl.lightning.evaluation import Evaluation
from seqrl.lightning.modules.evaluator import ScoringModule
from seqrl.lightning.modules.training import TrainingModule
from seqrl.options import Parser

log = logging.getLogger(__name__)


class EncoderJob(Job):
    """The tasks whose modules score themselves."""

    model: ScoringModule
    model_option = "model.encoder.name"
    monitor: ClassVar[str] = "val/loss"

    @classmethod
    def new_parser(cls, command: str) -> Parser:
        parser = super().new_parser(command)
        parser.set_defaults({"best.monitor": cls.monitor})
        return parser

    def _settle_options(self) -> None:
        require(self.command != "predict", "predict is for translators. To run an evaluator, use seqrl score")
        super()._settle_options()

    def _make_module(self) -> TrainingModule:
        """The data says which outputs there are. But a fitted model that is only scored keeps its own."""
        is_taught = self.command == "fit" or self.location.checkpoint is not None
        outputs: dict[str, Any] = {name: getattr(self.datamodule, name) if is_taught else None for name in self.linked}
        return self.module_class(**self.request.built("model"), **outputs)

    def _score(self, split: str) -> None:
        super()._score(split)
        if cut := self.model.network.segments.cut:
            log.warning("The encoder cut %d inputs in all.", cut)

    def _latest(self, split: str) -> Evaluation:
        return self.model.latest[split]

    def _metric_names(self) -> Sequence[str]:
        return self.model.metric_names


class PretrainingJob(EncoderJob):
    """Pretrain an evaluator's encoder by masked language modelling."""

    task, module_class, data_class = "pretraining", PretrainingModule, PretrainingData


class EvaluatorJob(EncoderJob):
    """Fit an evaluator to scores, ranked pairs or generated errors."""

    task, module_class, data_class = "evaluator", EvaluatorModule, EvaluatorData
    model: EvaluatorModule
    linked, monitor = ("heads",), "val/pearson"

    def _idle_options(self) -> dict[str, list[str]]:
        return {} if "rank" in self.model.network.heads else {"without ranked pairs": ["model.rank_weight"]}

    def _metric_names(self) -> Sequence[str]:
        has_pairs = any(judgement.score is None for judgement in self.datamodule.examples["val"])
        return [name for name in self.model.metric_names if has_pairs or name != "pair_accuracy"]


class ClassifierJob(EncoderJob):
    """Fit a classifier to labelled texts, for the reward Classifier."""

    task, module_class, data_class = "classifier", ClassifierModule, ClassifierData
    linked = ("labels",)
