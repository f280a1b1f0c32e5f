"""The Lightning modules, data modules and callbacks."""

from seqrl.lightning.callbacks.alarm import RewardAlarm
from seqrl.lightning.callbacks.best_model import BestModel
from seqrl.lightning.callbacks.decoding import DecodingCallback
from seqrl.lightning.callbacks.last_checkpoint import LastCheckpoint
from seqrl.lightning.callbacks.own_evaluator import OwnEvaluator
from seqrl.lightning.callbacks.progress import ProgressBar
from seqrl.lightning.data.classifier import ClassifierData
from seqrl.lightning.data.evaluator import EvaluatorData, Judgements
from seqrl.lightning.data.pretraining import PretrainingData
from seqrl.lightning.data.translation import TranslationData
from seqrl.lightning.modules.classifier import ClassifierModule
from seqrl.lightning.modules.evaluator import EvaluatorModule
from seqrl.lightning.modules.pretraining import PretrainingModule
from seqrl.lightning.modules.translator import TranslatorModule
from seqrl.lightning.whole_run import with_run_folder

__all__ = [
    "BestModel",
    "ClassifierData",
    "ClassifierModule",
    "DecodingCallback",
    "EvaluatorData",
    "EvaluatorModule",
    "Judgements",
    "LastCheckpoint",
    "OwnEvaluator",
    "PretrainingData",
    "PretrainingModule",
    "ProgressBar",
    "RewardAlarm",
    "TranslationData",
    "TranslatorModule",
    "with_run_folder",
]
