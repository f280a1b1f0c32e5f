"""The Lightning modules, data modules and callbacks."""

from seqrl.lightning.alarm import RewardAlarm
from seqrl.lightning.best_model import BestModel
from seqrl.lightning.data_module import TranslationData
from seqrl.lightning.decoding import DecodingCallback
from seqrl.lightning.evaluator_data import EvaluatorData, Judgements
from seqrl.lightning.evaluator_module import EvaluatorModule
from seqrl.lightning.last_checkpoint import LastCheckpoint
from seqrl.lightning.module import TranslatorModule
from seqrl.lightning.pretraining import PretrainingData, PretrainingModule

__all__ = [
    "BestModel",
    "DecodingCallback",
    "EvaluatorData",
    "EvaluatorModule",
    "Judgements",
    "LastCheckpoint",
    "PretrainingData",
    "PretrainingModule",
    "RewardAlarm",
    "TranslationData",
    "TranslatorModule",
]
