"""Rewards: text in, one number per output out. Higher is better."""

from seqrl.rewards.base import Reward
from seqrl.rewards.comet import COMET
from seqrl.rewards.corpus import CorpusScore, corpus_scores
from seqrl.rewards.cross_encoder import CrossEncoder
from seqrl.rewards.embedding import EmbeddingSimilarity
from seqrl.rewards.error_rates import CER, WER
from seqrl.rewards.function import Function
from seqrl.rewards.guarded import Guarded
from seqrl.rewards.guards import CopiedSource, Guard, LengthRatio, Markup, Numbers, Placeholders, Repetition
from seqrl.rewards.language import WrongLanguage
from seqrl.rewards.matching import ExactMatch, RougeL, TargetLength
from seqrl.rewards.overlap import BLEU, TER, ChrF, ChrFPlusPlus, CorpusBLEU
from seqrl.rewards.terms import TermAccuracy
from seqrl.rewards.trl import TRLFunction
from seqrl.rewards.weighted_sum import WeightedSum

__all__ = [
    "BLEU",
    "CER",
    "COMET",
    "TER",
    "WER",
    "ChrF",
    "ChrFPlusPlus",
    "CopiedSource",
    "CorpusBLEU",
    "CorpusScore",
    "CrossEncoder",
    "EmbeddingSimilarity",
    "ExactMatch",
    "Function",
    "Guard",
    "Guarded",
    "LengthRatio",
    "Markup",
    "Numbers",
    "Placeholders",
    "Repetition",
    "Reward",
    "RougeL",
    "TRLFunction",
    "TargetLength",
    "TermAccuracy",
    "WeightedSum",
    "WrongLanguage",
    "corpus_scores",
]
