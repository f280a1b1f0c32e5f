"""How λ and the temperature change during a run."""

import math
from dataclasses import dataclass
from typing import Literal

from seqrl.errors import require


@dataclass(frozen=True)
class Schedule:
    """A likelihood warm-up, then linear ramps to the objective's own λ and temperature. Steps are updates.

    Args:
        likelihood_steps: The first steps, which train on cross-entropy alone. With auto, until validation stops
            improving or `likelihood_share` is gone. The sequence loss then goes on from the best of those weights.
        ramp_steps: The steps after those, in which λ rises from 0.
        initial_temperature: The temperature of the first samples, from which it moves to that of `search`.
        temperature_steps: The steps that this move takes. The default is `ramp_steps`.
        likelihood_share: With auto, the most of the steps, epochs or time that cross-entropy gets. It is 0.7 with
            requirements or rewards of your choice, or 0.9 for requirements with neither references nor rewards.
            Otherwise it is 0.98 of the steps or epochs, or 0.9 of the time.
        lr_ratio: With auto, the second phase's learning rate over the first's: 0.1, or 0.3 with `keep`, or 0.5 with
            requirements.
    """

    likelihood_steps: int | Literal["auto"] = 0
    ramp_steps: int = 0
    initial_temperature: float | None = None
    temperature_steps: int | None = None
    likelihood_share: float | None = None
    lr_ratio: float | None = None

    def __post_init__(self) -> None:
        share, ratio = self.likelihood_share, self.lr_ratio
        require(share is None or 0 < share < 1, f"schedule.likelihood_share must be above 0 and below 1, not {share}")
        require(ratio is None or 0 < ratio < math.inf, f"schedule.lr_ratio must be above 0, not {ratio}")
        require(
            self.is_auto or (share, ratio) == (None, None),
            "schedule.likelihood_share and lr_ratio need likelihood_steps auto",
        )
        for name in ("ramp_steps",) if self.is_auto else ("likelihood_steps", "ramp_steps"):
            require(getattr(self, name) >= 0, f"schedule.{name} must be at least 0, not {getattr(self, name)}")
        if (temperature := self.initial_temperature) is None:
            require(self.temperature_steps is None, "schedule.temperature_steps needs initial_temperature")
            return
        require(0 < temperature < math.inf, f"schedule.initial_temperature must be above 0, not {temperature}")
        require(self._cooling >= 1, "schedule.initial_temperature needs temperature_steps or ramp_steps of at least 1")

    @property
    def is_auto(self) -> bool:
        return self.likelihood_steps == "auto"

    @property
    def first_steps(self) -> float:
        """`likelihood_steps`, which have no end until auto has found one."""
        return math.inf if self.likelihood_steps == "auto" else self.likelihood_steps

    def lambda_ratio(self, step: int, final: float) -> float:
        """λ after `step` updates. During the ramp it is strictly between 0 and `final`."""
        return final * _between_0_and_1((step - self.first_steps + 1) / (self.ramp_steps + 1))

    def temperature(self, step: int, final: float) -> float:
        if self.initial_temperature is None:
            return final
        progress = _between_0_and_1((step - self.first_steps) / self._cooling)
        return (1 - progress) * self.initial_temperature + progress * final

    @property
    def _cooling(self) -> int:
        return self.ramp_steps if self.temperature_steps is None else self.temperature_steps


def _between_0_and_1(value: float) -> float:
    return min(max(value, 0.0), 1.0)
