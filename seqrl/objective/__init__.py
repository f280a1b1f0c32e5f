"""The training objective in plain torch: sample, reward, and mix the two losses."""

from seqrl.objective.anchor import AnchorOptions
from seqrl.objective.candidates import SamplingOptions
from seqrl.objective.objective import Objective, Outcome
from seqrl.objective.prices import PriceOptions
from seqrl.objective.schedule import Schedule
from seqrl.objective.teacher import TeacherOptions

__all__ = ["AnchorOptions", "Objective", "Outcome", "PriceOptions", "SamplingOptions", "Schedule", "TeacherOptions"]
