"""Watches for a reward that rises while the translations get worse."""

import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean, variance
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from seqrl.errors import require
from seqrl.lightning.callbacks.best_model import BestModel
from seqrl.lightning.distributed import gather
from seqrl.objective import Outcome
from seqrl.records import Batch, Example
from seqrl.rewards.guards.cheating import CopiedSource, Repetition
from seqrl.rewards.lexical.corpus import TITLES
from seqrl.runs.ownership import append_to_log
from seqrl.runs.results import ALARMS_FILE, json_line

log = logging.getLogger(__name__)

Signals = dict[str, float]
STANDARD_ERRORS = 3  # by which two windows of steps must differ


def _copies(example: Example, text: str) -> bool:
    """Not if a reference does so too, as for a model that corrects its input."""
    guard = CopiedSource()
    return guard.fires(example, text) and not any(guard.fires(example, reference) for reference in example.references)


# What each sample shows. No overlap with a reference is measured, so that these stay independent of any reward.
BY_SAMPLE: dict[str, Callable[[Example, str], float]] = {
    "length_ratio": lambda example, text: math.log((len(text) + 1) / (len(example.source) + 1)),
    "repetition": Repetition().fires,
    "copying": _copies,
}
# A requirement may well change the length and the entropy, and cost some chrF. Nothing excuses these.
STOPPING = ("copying", "repetition")


class RewardAlarm(Callback):
    """Warns when the training reward has risen since the first steps while another signal has fallen or drifted.

    Args:
        enabled: Whether to watch.
        stop: End the run at an alarm, and keep the best model from before it. By default copying and repetition do.
        window: The batches in each of the two stretches that are compared: the first, and the latest.
        chrf: The points by which validation chrF may fall below its best.
        length_ratio: The factor by which the samples may get longer or shorter, relative to their sources.
        repetition: How much the share of samples that repeat themselves may grow.
        copying: How much the share of samples that copy their source may grow.
        entropy: The factor by which the entropy may fall or rise.
    """

    def __init__(
        self,
        *,
        enabled: bool = True,
        stop: bool | None = None,
        window: int = 10,
        chrf: float = 2.0,
        length_ratio: float = 1.25,
        repetition: float = 0.1,
        copying: float = 0.1,
        entropy: float = 4.0,
    ) -> None:
        require(window >= 2, f"alarm.window must be at least 2, not {window}")
        require(min(length_ratio, entropy) > 1, "alarm.length_ratio and alarm.entropy are factors above 1")
        require(min(chrf, repetition, copying) > 0, "alarm.chrf, alarm.repetition and alarm.copying must be above 0")
        require(enabled or not stop, "alarm.stop needs alarm.enabled")
        self.enabled, self.stop, self.window, self._chrf = enabled, stop, window, chrf
        self._limits = {"repetition": repetition, "copying": copying}
        self._limits |= {"length_ratio": math.log(length_ratio), "entropy": math.log(entropy)}
        self.alarms: list[dict[str, Any]] = []  # each signal's first
        self._first: list[Signals] = []
        self._latest: list[Signals] = []
        self._validations: list[tuple[int, float]] = []  # steps and chrF
        self._samples: list[tuple[Example, str, float]] = []  # the latest, with their rewards

    @property
    def stopped_at(self) -> int | None:
        """The step of the first alarm that ends the run."""
        by_default = STOPPING if self.enabled and self.stop is None else ()
        return next((alarm["step"] for alarm in self.alarms if self.stop or alarm["signal"] in by_default), None)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._stop_if_alarmed(trainer)  # a resumed run may be

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Batch, _: int) -> None:
        if not self.enabled:
            return
        ranks = list(filter(None, gather(trainer, self._measure(outputs, batch))))
        if not ranks:
            return
        signals = {name: fmean(own[name] for own in ranks) for name in ranks[0]}
        for name in BY_SAMPLE:
            module.log(f"train/{name}", _shown(name, signals[name]), batch_size=1)
        steps = self._first if len(self._first) < self.window else self._latest
        steps.append(signals)
        del self._latest[: -self.window]
        # A model that is learning to translate changes its length and entropy, and validation then shows a gain.
        improved = len(self._validations) > 1 and self._validations[-1][1] > self._validations[0][1]
        for name in filter(signals.__contains__, self._limits):
            change, is_drift = self._change(name), name in ("length_ratio", "entropy")
            if (abs(change) * (not improved) if is_drift else change) > self._limits[name]:
                before, after = (_shown(name, mean) for mean in self._means(name))
                self._sound(trainer, name, f"went from {before:.2f} to {after:.2f}", math.copysign(1, change))

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        chrf, step = trainer.callback_metrics.get("val/chrf"), trainer.global_step
        if chrf is None or not self.enabled or (self._validations and step <= self._validations[-1][0]):
            return
        self._validations.append((step, float(chrf)))
        if float(chrf) < (best := max(score for _, score in self._validations)) - self._chrf:
            self._sound(trainer, "chrf", f"on validation fell from {best:.2f} to {float(chrf):.2f}", 0)

    def state_dict(self) -> dict[str, Any]:
        return {"alarms": self.alarms, "first": self._first, "latest": self._latest, "validations": self._validations}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.alarms, self._validations = state_dict["alarms"], state_dict["validations"]
        self._first, self._latest = state_dict["first"], state_dict["latest"]

    def _measure(self, outputs: Any, batch: Batch) -> Signals:
        outcome: Outcome | None = outputs.get("outcome") if isinstance(outputs, dict) else None
        if outcome is None or outcome.rollout is None or outcome.rewards is None:
            return {}
        rows = zip(outcome.rollout.texts, outcome.rewards.total.tolist(), outcome.rollout.valid.tolist(), strict=True)
        self._samples = [
            (example, text, reward)
            for example, row in zip(outcome.rollout.sources(batch), rows, strict=True)
            for text, reward, valid in zip(*row, strict=True)
            if valid
        ]
        signals = {name: fmean(measure(e, text) for e, text, _ in self._samples) for name, measure in BY_SAMPLE.items()}
        if "entropy" in outcome.metrics:
            signals["entropy"] = math.log(max(float(outcome.metrics["entropy"]), 1e-6))
        return signals | {"reward": float(outcome.metrics["sample_reward"])}

    def _means(self, name: str) -> list[float]:
        return [fmean(step[name] for step in steps) for steps in (self._first, self._latest)]

    def _change(self, name: str) -> float:
        """From the first steps to the latest, or 0 if chance could explain it."""
        first, latest = ([step[name] for step in steps if name in step] for steps in (self._first, self._latest))
        return _beyond_chance(first, latest) if min(len(first), len(latest)) >= max(2, self.window // 2) else 0.0

    def _sound(self, trainer: Trainer, signal: str, what: str, direction: float) -> None:
        if self._change("reward") <= 0 or any(alarm["signal"] == signal for alarm in self.alarms):
            return
        before, after = self._means("reward")
        message = f"The reward rose from {before:.3f} to {after:.3f}, but {TITLES.get(signal, signal)} {what}."
        alarm: dict[str, Any] = {"step": trainer.global_step, "signal": signal, "message": message}
        if scored := [sample for sample in self._samples if not math.isnan(sample[2])]:
            measure = BY_SAMPLE.get(signal, lambda *_: 0.0)
            example, text, reward = max(scored, key=lambda s: (direction * measure(s[0], s[1]), s[2]))
            alarm |= {"source": example.source, "sample": text, "reward": reward}
            message += f"\n  source: {example.source!r:.300}\n  sample: {text!r:.300} (reward {reward:.3f})"
        self.alarms.append(alarm)
        log.warning("Possible reward hacking at step %d. %s", trainer.global_step, message)
        if trainer.is_global_zero:
            append_to_log(Path(trainer.default_root_dir, ALARMS_FILE), json_line(alarm))
        self._stop_if_alarmed(trainer)

    def _stop_if_alarmed(self, trainer: Trainer) -> None:
        if self.stopped_at is None:
            return
        log.warning("Stopping for the alarm of step %d. To train on, set alarm.stop to false.", self.stopped_at)
        trainer.should_stop = True
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, BestModel):
                callback.is_closed = True  # its monitor may be the very reward that is being exploited


def _beyond_chance(first: Sequence[float], latest: Sequence[float]) -> float:
    change = fmean(latest) - fmean(first)
    error = math.sqrt(variance(first) / len(first) + variance(latest) / len(latest))
    return change if abs(change) > STANDARD_ERRORS * error else 0.0


def _shown(name: str, mean: float) -> float:
    """Ratios are averaged as logarithms."""
    return math.exp(mean) if name in ("length_ratio", "entropy") else mean
