"""What a sample pays for missing a requirement. The price rises while the rate is missed, and falls once it is met.

This is dual ascent on the Lagrangian of "the highest quality at these rates", as in Safe RLHF (Dai et al. 2023).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed

from seqrl.errors import require
from seqrl.records import Example, Hypotheses
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import AtLeast

# A threshold has no advice to learn from, so its price must do all the work, and soon. Large steps alone would make it
# swing, so it also follows the latest batch's shortfall (Stooke et al. 2020, PID Lagrangian methods).
THRESHOLD_STEP, THRESHOLD_GAIN = 0.1, 8.0
# Two requirements conflict once each has been passed so often, and at most this share of the passes were of both.
FEWEST_PASSES, MOST_SHARED = 10, 0.02


@dataclass(frozen=True)
class PriceOptions:
    """What a sample pays for missing a requirement. Rewards span about 1.

    Args:
        start: Each requirement's first price.
        step: How much a batch in which every sample fails raises a price.
        limit: The highest price. At 2, any output that passes beats any that fails, so more could only do harm.
    """

    start: float = 0.5
    step: float = 0.03
    limit: float = 2.0

    def __post_init__(self) -> None:
        require(0 <= self.start <= self.limit < math.inf, f"prices.start must be from 0 to prices.limit, in {self}")
        require(0 <= self.step < math.inf, f"prices.step must be at least 0, not {self.step}")


class Prices:
    """R is the number of requirements. A credit is 1 where an output passes, or the requirement does not apply."""

    def __init__(self, requirements: Requirements, options: PriceOptions) -> None:
        self._requirements, self._options = requirements, options
        self.load_state_dict({})

    def charge(
        self, examples: Sequence[Example], outputs: Hypotheses, texts: Sequence[Sequence[str]]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """What the outputs pay [B, K], and their credits [B, K] by each requirement's name in the logs."""
        self._requirements.prepare(zip(examples, texts, strict=True))
        rows = zip(examples, texts, outputs.finished.tolist(), strict=True)
        credits = outputs.log_probs.new_tensor([self._requirements.credits(*row) for row in rows])  # [B, K, R]
        penalty = ((1 - credits) * credits.new_tensor(list(self.by_name.values()))).sum(-1)
        return penalty, {f"requirement/{name}": credits[..., place] for place, name in enumerate(self.by_name)}

    def update(self, examples: Sequence[Example], credits: Mapping[str, Tensor], sampled: Tensor) -> dict[str, Tensor]:
        """Moves the prices by the rates of the outputs `sampled` [B, K] on all devices, and gives both for the logs."""
        applying = sampled.new_tensor([self._requirements.applying(example) for example in examples])  # [B, R]
        counted = applying[:, None] & sampled[..., None]  # [B, K, R]
        passed = counted & torch.stack([credits[f"requirement/{name}"] == 1 for name in self.by_name], dim=-1)
        # [R, R, 3] for (a, b): how often a applied, passed while b applied, and passed with b.
        pairs = ((counted, counted), (passed, counted), (passed, passed))
        counts = torch.stack([(left[..., None] & right[:, :, None]).sum((0, 1)) for left, right in pairs], dim=-1)
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(counts)
        metrics = {}
        for place, name in enumerate(self.by_name):
            cases, passes, _ = counts[place, place].tolist()
            if cases:
                for other, (_, beside, together) in zip(self.by_name, counts[place].tolist(), strict=True):
                    earlier = self._passes.get((name, other), [0, 0])
                    self._passes[name, other] = [earlier[0] + beside, earlier[1] + together]
                self._move(name, passes / cases)
                metrics[f"requirement/{name}"] = torch.tensor(passes / cases)
            metrics[f"multiplier/{name}"] = torch.tensor(self.by_name[name])
        return metrics

    def why_missed(self, name: str) -> str:
        """What training has shown about a requirement that the model misses, and what to do about it."""
        if (name, name) not in self._passes:
            return "No samples were drawn for a source to which it applies, so it has paid no price."
        if rivals := [other for other in self.by_name if self._conflict(name, other)]:
            return (
                f"It conflicts with {' and '.join(rivals)}: where both apply, samples passed one or the other, and "
                "hardly ever both. Drop one of them, or let them apply to different sentences."
            )
        if not self._passes[name, name][0]:
            return "No sample ever passed it. Check the guard, and that the model can write what it asks for."
        if self._levels[name] > self._options.limit - self._options.step:
            return (
                "Its price has reached the limit that protects the quality, so this rate may be out of the "
                "model's reach. Train for longer, lower the rate, or let seqrl translate search again for these lines."
            )
        if self._levels[name] < self._options.start:
            return "The training sources meet it. Add more that are like these, or ask for a higher rate."
        return "Its price is below its limit, so longer training may meet it."

    def state_dict(self) -> dict[str, Any]:
        return {"multipliers": dict(self.by_name), "levels": dict(self._levels), "seen": dict(self._passes)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A requirement that is new when a run is resumed starts afresh."""
        stored = state.get("multipliers", {})
        self.by_name = {name: stored.get(name, self._options.start) for name in self._requirements.by_name}
        # What each price would be after a batch that has just met the rate.
        self._levels = {name: state.get("levels", {}).get(name, price) for name, price in self.by_name.items()}
        # For the names (a, b): the outputs so far that passed a while b applied too, and those that passed both.
        self._passes: dict[tuple[str, str], list[int]] = dict(state.get("seen", {}))

    def _move(self, name: str, rate: float) -> None:
        requirement = self._requirements.by_name[name]
        shortfall, is_threshold = requirement.rate - rate, isinstance(requirement.guard, AtLeast)
        step, gain = (THRESHOLD_STEP, THRESHOLD_GAIN) if is_threshold else (self._options.step, 0.0)
        self._levels[name] = min(max(self._levels[name] + step * shortfall, 0.0), self._options.limit)
        self.by_name[name] = min(max(self._levels[name] + gain * shortfall, 0.0), self._options.limit)

    def _conflict(self, name: str, other: str) -> bool:
        passes, together = self._passes.get((name, other), [0, 0])
        fewest = min(passes, self._passes.get((other, name), [0, 0])[0])
        return fewest >= FEWEST_PASSES and together <= MOST_SHARED * fewest
