"""The Lightning modules, data modules and callbacks."""

from seqrl.lightning.callbacks.alarm import RewardAlarm
from seqrl.lightning.callbacks.best_model import BestModel
from seqrl.lightning.callbacks.decoding import DecodingCallback
from seqrl.lightning.callbacks.last_checkpoint import LastCheckpoint
from seqrl.lightning.callbacks.own_evaluator import OwnEvaluator, RecentOutputs
from seqrl.lightning.callbacks.progress import ProgressBar
from seqrl.lightning.callbacks.run_record import with_run_folder
from seqrl.lightning.data.classifier import ClassifierData
from seqrl.lightning.data.evaluator import EvaluatorData, Judgements, PretrainingData
from seqrl.lightning.data.translation import TranslationData
from seqrl.lightning.modules.evaluator import ClassifierModule, EvaluatorModule, PretrainingModule
from seqrl.lightning.modules.translator import TranslatorModule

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
    "RecentOutputs",
    "RewardAlarm",
    "TranslationData",
    "TranslatorModule",
    "with_run_folder",
]
