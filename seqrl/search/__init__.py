"""One decoding loop, with strategies that choose tokens and rules that change their scores."""

from seqrl.core.encoded import Context
from seqrl.nn.linear import fixed_weights
from seqrl.search.beams import Beams, Choice
from seqrl.search.options import Searcher, SearchOptions
from seqrl.search.rules.base import Rule, ban
from seqrl.search.strategies.base import Strategy
from seqrl.search.translations import Translation, translate, translate_nbest, translate_stream
from seqrl.search.two_phase import TwoPhase

__all__ = [
    "Beams",
    "Choice",
    "Context",
    "Rule",
    "SearchOptions",
    "Searcher",
    "Strategy",
    "Translation",
    "TwoPhase",
    "ban",
    "fixed_weights",
    "translate",
    "translate_nbest",
    "translate_stream",
]
