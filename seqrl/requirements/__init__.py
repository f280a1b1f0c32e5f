"""Rules that outputs must follow, each with the share of the sentences that must pass."""

from typing import TYPE_CHECKING

from seqrl.lazy import deferred
from seqrl.requirements.requirement import Requirement

if TYPE_CHECKING:
    from seqrl.requirements.budget import LengthBudget
else:
    __getattr__, __dir__ = deferred(__name__, ["budget"])

__all__ = ["LengthBudget", "Requirement"]
