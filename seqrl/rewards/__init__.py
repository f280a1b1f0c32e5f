"""Rewards: text in, one number per output out. Higher is better."""

from typing import TYPE_CHECKING

from seqrl.lazy import deferred
from seqrl.rewards.guards.cheating import CopiedSource, LengthRatio, Numbers, Repetition
from seqrl.rewards.guards.guard import Advice, Guard
from seqrl.rewards.guards.language import WrongLanguage
from seqrl.rewards.guards.length import Length, Omissions
from seqrl.rewards.guards.pattern import Pattern, Substitution
from seqrl.rewards.guards.spans import Markup, Placeholders
from seqrl.rewards.guards.terms import DoNotTranslate, ForbiddenTerms, Terms

if TYPE_CHECKING:
    from seqrl.rewards.composite import Consensus, WeightedSum
    from seqrl.rewards.function import Function, TRLFunction
    from seqrl.rewards.guards.at_least import AtLeast
    from seqrl.rewards.guards.guarded import Guarded
    from seqrl.rewards.lexical.matching import CER, WER, ExactMatch, RougeL, TargetLength, TermAccuracy
    from seqrl.rewards.lexical.overlap import BLEU, TER, ChrF, ChrFPlusPlus, CorpusBLEU
    from seqrl.rewards.lexical.rewriting import SARI
    from seqrl.rewards.lexical.sacre import CorpusScore, corpus_scores
    from seqrl.rewards.lexical.wording import Wording
    from seqrl.rewards.neural.classifier import Classifier
    from seqrl.rewards.neural.comet import COMET
    from seqrl.rewards.neural.cross_encoder import CrossEncoder
    from seqrl.rewards.neural.embedding import EmbeddingSimilarity
    from seqrl.rewards.reward import Reward
else:  # a reward needs torch, and a guard does not
    __getattr__, __dir__ = deferred(
        __name__,
        [
            *("reward", "composite", "function", "guards.at_least", "guards.guarded"),
            *("lexical.matching", "lexical.overlap", "lexical.rewriting", "lexical.sacre", "lexical.wording"),
            *("neural.classifier", "neural.comet", "neural.cross_encoder", "neural.embedding"),
        ],
    )

__all__ = [
    "BLEU",
    "CER",
    "COMET",
    "SARI",
    "TER",
    "WER",
    "Advice",
    "AtLeast",
    "ChrF",
    "ChrFPlusPlus",
    "Classifier",
    "Consensus",
    "CopiedSource",
    "CorpusBLEU",
    "CorpusScore",
    "CrossEncoder",
    "DoNotTranslate",
    "EmbeddingSimilarity",
    "ExactMatch",
    "ForbiddenTerms",
    "Function",
    "Guard",
    "Guarded",
    "Length",
    "LengthRatio",
    "Markup",
    "Numbers",
    "Omissions",
    "Pattern",
    "Placeholders",
    "Repetition",
    "Reward",
    "RougeL",
    "Substitution",
    "TRLFunction",
    "TargetLength",
    "TermAccuracy",
    "Terms",
    "WeightedSum",
    "Wording",
    "WrongLanguage",
    "corpus_scores",
]
