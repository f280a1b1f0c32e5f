"""Rules change the scores of the next token before a strategy chooses it."""

from seqrl.search.rules.allowed import AllowedOutputs, AllowedTokens, Prefix
from seqrl.search.rules.base import Rule, ban
from seqrl.search.rules.biases import Coverage, TokenBias
from seqrl.search.rules.lengths import EosFactor, ExactLength, MinLength
from seqrl.search.rules.repeats import BadWords, NoRepeatNgram, RepetitionPenalty
from seqrl.search.rules.trees import TreeConstraints

__all__ = [
    "AllowedOutputs",
    "AllowedTokens",
    "BadWords",
    "Coverage",
    "EosFactor",
    "ExactLength",
    "MinLength",
    "NoRepeatNgram",
    "Prefix",
    "RepetitionPenalty",
    "Rule",
    "TokenBias",
    "TreeConstraints",
    "ban",
]
