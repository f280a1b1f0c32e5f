"""Requirements in the loss. Each has a multiplier, which rises while it is missed and falls once it is met.

This is dual ascent on the Lagrangian of "the highest quality at these rates", as in Safe RLHF (Dai et al. 2023).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed

from seqrl.records import Example, Hypotheses
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import AtLeast

FIRST_MULTIPLIER = 0.5
STEP_SIZE = 0.03  # a batch in which every sample fails raises a multiplier by about this much
# A threshold has no advice to learn from, so its price must do all the work, and soon. Large steps alone would make it
# swing, so it also follows the latest batch's shortfall (Stooke et al. 2020, PID Lagrangian methods).
THRESHOLD_STEP_SIZE, THRESHOLD_GAIN = 0.1, 3.0
# Rewards span about 1, so at this price any output that passes beats any that fails. More could only ruin the model.
MOST_MULTIPLIER = 2.0
FEWEST_PASSES = 10  # of each of two requirements, before they can be said to conflict
MOST_SHARED = 0.02  # of those passes, the share that may pass both


@dataclass
class Verdicts:
    """R requirements on K outputs of each of B sources."""

    credits: Tensor  # [B, K, R] 1 where an output passes, or the requirement does not apply
    counted: Tensor  # [B, K, R] true where it applies, and there is an output

    @property
    def passed(self) -> Tensor:
        return self.counted & (self.credits == 1)

    def columns(self, which: slice) -> "Verdicts":
        return Verdicts(self.credits[:, which], self.counted[:, which])


class Lagrangian:
    def __init__(self, requirements: Requirements) -> None:
        self.requirements = requirements
        self.multipliers = dict.fromkeys(requirements.by_name, FIRST_MULTIPLIER)
        # What a threshold's multiplier would be after a batch that has just met the rate.
        self._levels = {
            n: FIRST_MULTIPLIER for n, one in requirements.by_name.items() if isinstance(one.guard, AtLeast)
        }
        # For the names (a, b): the outputs so far that passed a while b applied too, and those that passed both.
        self._seen: dict[tuple[str, str], list[int]] = {}

    def credits(self, examples: Sequence[Example], outputs: Hypotheses, texts: Sequence[Sequence[str]]) -> Tensor:
        """[B, K, R]"""
        self.requirements.prepare(zip(examples, texts, strict=True))
        rows = zip(examples, texts, outputs.finished.tolist(), strict=True)
        return outputs.log_probs.new_tensor([self.requirements.credits(*row) for row in rows])

    def verdicts(self, examples: Sequence[Example], outputs: Hypotheses, credits: Tensor) -> Verdicts:
        applying = outputs.finished.new_tensor([self.requirements.applying(example) for example in examples])
        return Verdicts(credits, applying[:, None] & (outputs.lengths > 0)[..., None])

    def priced(self, misses: Tensor) -> Tensor:
        """[..., R] each miss times its requirement's multiplier."""
        return misses * torch.tensor(list(self.multipliers.values()), device=misses.device)

    def observe(self, probes: Verdicts, samples: Verdicts) -> dict[str, Tensor]:
        """Moves the multipliers by the probes' rates over all devices, and gives both for the logs."""
        passed, counted = (part.flatten(0, 1).float() for part in (samples.passed, samples.counted))  # [N, R]
        rates = torch.stack([probes.passed, probes.counted]).sum((1, 2))  # [2, R]
        pairs = (passed[None, :, :, None] * torch.stack([counted, passed])[:, :, None]).sum(1)  # [2, R, R]
        counts = torch.cat([rates[..., None], pairs.long()], dim=-1)
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(counts)
        metrics = {}
        for (name, requirement), row in zip(self.requirements.by_name.items(), counts.permute(1, 2, 0), strict=True):
            (passes, cases), *with_others = row.tolist()
            if cases:
                for other, new in zip(self.multipliers, with_others, strict=True):
                    earlier = self._seen.get((name, other), [0, 0])
                    self._seen[name, other] = list(map(sum, zip(earlier, new, strict=True)))
                self._move(name, requirement.rate - passes / cases)
                metrics[f"requirement/{name}"] = torch.tensor(passes / cases)
            metrics[f"multiplier/{name}"] = torch.tensor(self.multipliers[name])
        return metrics

    def why_missed(self, name: str) -> str:
        """What training has shown about a requirement that the model misses, and what to do about it."""
        if (name, name) not in self._seen:
            return "It was not trained on: no samples were drawn for a source to which it applies."
        if rivals := [other for other in self.multipliers if self._conflict(name, other)]:
            return (
                f"It conflicts with {' and '.join(rivals)}: where both apply, samples passed one or the other, and "
                "hardly ever both. Drop one of them, or let them apply to different sentences."
            )
        if not self._seen[name, name][0]:
            return "No sample ever passed it. Check the guard, and that the model can write what it asks for."
        level = self._levels.get(name, self.multipliers[name])
        if level > MOST_MULTIPLIER - STEP_SIZE:
            return (
                "Its price has reached the limit that protects the quality, so this rate may be out of the "
                "model's reach. Train for longer, lower the rate, or let seqrl translate search again for these lines."
            )
        if level < FIRST_MULTIPLIER:
            return "The training sources meet it. Add more that are like these, or ask for a higher rate."
        return "Its price is below its limit, so longer training may meet it."

    def state_dict(self) -> dict[str, Any]:
        return {"multipliers": dict(self.multipliers), "levels": dict(self._levels), "seen": dict(self._seen)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """A requirement that is new when a run is resumed starts afresh."""
        stored = state.get("multipliers", {})
        self.multipliers = {name: stored.get(name, FIRST_MULTIPLIER) for name in self.multipliers}
        self._levels = {name: state.get("levels", {}).get(name, FIRST_MULTIPLIER) for name in self._levels}
        self._seen = dict(state.get("seen", {}))

    def _move(self, name: str, shortfall: float) -> None:
        if name in self._levels:
            self._levels[name] = _bounded(self._levels[name] + THRESHOLD_STEP_SIZE * shortfall)
            self.multipliers[name] = _bounded(self._levels[name] + THRESHOLD_GAIN * shortfall)
        else:
            self.multipliers[name] = _bounded(self.multipliers[name] + STEP_SIZE * shortfall)

    def _conflict(self, name: str, other: str) -> bool:
        (own, both), (others, _) = self._seen.get((name, other), [0, 0]), self._seen.get((other, name), [0, 0])
        return min(own, others) >= FEWEST_PASSES and both <= MOST_SHARED * min(own, others)


def _bounded(multiplier: float) -> float:
    return min(max(multiplier, 0.0), MOST_MULTIPLIER)
