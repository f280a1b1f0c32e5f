"""What `fit` can train, as the option `task` names it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytorch_lightning.cli import LightningArgumentParser

from seqrl.cli.parser_errors import flags
from seqrl.cli.training.command import TrainingCLI
from seqrl.cli.training.translator import TranslatorCLI
from seqrl.data.readers.yaml_files import read_yaml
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
from seqrl.lightning.modules.encoder import ScoringModule

log = logging.getLogger(__name__)


class EncoderCLI(TrainingCLI):
    """The tasks whose modules score themselves."""

    model: ScoringModule
    model_option = "model.encoder.name"

    def before_instantiate_classes(self) -> None:
        require(self.subcommand != "predict", "predict is for translators. To run an evaluator, use seqrl score")
        super().before_instantiate_classes()

    def _score(self, split: str) -> None:
        super()._score(split)
        if cut := self.model.network.segments.cut:
            log.warning("The encoder cut %d inputs in all.", cut)

    def _latest(self, split: str) -> Evaluation:
        return self.model.latest[split]

    def _metric_names(self) -> Sequence[str]:
        return self.model.metric_names


class PretrainingCLI(EncoderCLI):
    """Pretrain an evaluator's encoder by masked language modelling."""

    task, module_class, data_class = "pretraining", PretrainingModule, PretrainingData

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.set_defaults({"best.monitor": "val/loss"})


class EvaluatorCLI(EncoderCLI):
    """Fit an evaluator to scores, ranked pairs or generated errors."""

    task, module_class, data_class = "evaluator", EvaluatorModule, EvaluatorData
    model: EvaluatorModule

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.link_arguments("data.heads", "model.heads", self._heads, apply_on="instantiate")
        parser.set_defaults({"best.monitor": "val/pearson"})

    def _heads(self, taught: Any) -> Any:
        """A fitted model that is only scored keeps its own heads, whatever the training data is."""
        return taught if self.subcommand == "fit" or self.checkpoint is not None else None

    def _idle_options(self) -> dict[str, list[str]]:
        has_pairs = "rank" in self.model.network.heads
        return super()._idle_options() | ({} if has_pairs else {"without ranked pairs": ["model.rank_weight"]})

    def _metric_names(self) -> Sequence[str]:
        has_pairs = any(judgement.score is None for judgement in self.datamodule.examples["val"])
        return [name for name in self.model.metric_names if has_pairs or name != "pair_accuracy"]


class ClassifierCLI(EncoderCLI):
    """Fit a classifier to labelled texts, for the reward Classifier."""

    task, module_class, data_class = "classifier", ClassifierModule, ClassifierData

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        parser.link_arguments("data.labels", "model.labels", self._labels, apply_on="instantiate")
        parser.set_defaults({"best.monitor": "val/loss"})

    def _labels(self, taught: Any) -> Any:
        """As for an evaluator's heads."""
        return taught if self.subcommand == "fit" or self.checkpoint is not None else None


TASKS = {cli.task: cli for cli in (TranslatorCLI, PretrainingCLI, EvaluatorCLI, ClassifierCLI)}


def run(words: list[str]) -> None:
    _find_task(words)(words)


def _find_task(words: Sequence[str]) -> type[TrainingCLI]:
    """The last task that a flag or a config file names. It decides which options there are, so it is read first."""
    task = TranslatorCLI.task
    for flag, value in flags(words):
        if flag == "--task":
            task = value
        elif flag in ("-c", "--config"):
            with suppress(OSError, ValueError):  # the parser reports these
                config = read_yaml(Path(value)) if Path(value).is_file() else None
                task = str(config.get("task", task)) if isinstance(config, dict) else task
    require(task in TASKS, f"task must be one of {', '.join(TASKS)}, not {task!r}")
    return TASKS[task]
