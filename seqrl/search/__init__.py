"""One decoding loop, with strategies that choose tokens and rules that change their scores."""

from seqrl.interfaces import Context
from seqrl.search.beams import Beams, Choice
from seqrl.search.options import SearchOptions
from seqrl.search.rules.base import Rule, ban
from seqrl.search.searcher import Searcher
from seqrl.search.simultaneous import translate_stream
from seqrl.search.strategies.base import Strategy
from seqrl.search.translate import Translation, translate, translate_nbest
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
    "translate",
    "translate_nbest",
    "translate_stream",
]
