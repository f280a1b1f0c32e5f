"""What a training module needs of the callback that picks a run's best model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from torch import Tensor


class Selecting(ABC):
    may_stop = True  # whether its patience may end the run

    @abstractmethod
    def signed_score(self, metrics: Mapping[str, Tensor]) -> float:
        """Its monitor's value, so that higher is better."""

    @abstractmethod
    def start_anew(self) -> None:
        """A new phase begins, which gets all of its patience."""
