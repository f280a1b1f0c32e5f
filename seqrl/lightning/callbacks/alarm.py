"""Watches for a reward that rises while the outputs get worse."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import fmean, variance
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from seqrl.data.words import bare_words
from seqrl.errors import require
from seqrl.lightning.callbacks.best_model import BestModel
from seqrl.lightning.callbacks.decoding import DecodingCallback
from seqrl.lightning.distributed import gather
from seqrl.lightning.internals import callbacks_of
from seqrl.objective import Objective, Outcome
from seqrl.records import Batch, Example
from seqrl.rewards import SARI, AtLeast, ChrF, Reward, Wording
from seqrl.rewards.guards.cheating import CopiedSource, Repetition
from seqrl.rewards.lexical.rewriting import RightChrF
from seqrl.rewards.lexical.sacre import TITLES
from seqrl.runs.ownership import append_to_log
from seqrl.runs.results import ALARMS_FILE, json_line

log = logging.getLogger(__name__)

LOGGED = ("length_ratio", "repetition", "copying", "straying", "overuse")
OF_REFERENCES = "{} of the references"
LEAST_KEPT = 0.25  # of the word pairs. A rewrite that has less in common with its source has strayed.

STANDARD_ERRORS = 3  # by which two windows of steps, or two validations by a judge, must differ
# A requirement may well change the length and the entropy, and cost some chrF. Nothing excuses these.
STOPPING = ("copying", "repetition", "straying")
DRIFTING, BESIDE_REFERENCES = ("length_ratio", "entropy"), ("straying", "overuse")
MOSTLY = 0.75  # of a rewriter's samples. More than this show a fault, whatever else is known.


Quote = dict[str, Any]
Signals = dict[str, float]


@dataclass
class Symptoms:
    """What the alarm sees in a batch's samples. No overlap with a reference counts: a reward may raise that."""

    means: dict[str, float]
    # By signal and direction, the sample that shows it best, if any does.
    quotes: dict[tuple[str, int], Quote] = field(default_factory=dict)


class RewardAlarm(Callback):
    """Warns when the training reward has risen since the first steps while another signal has fallen or drifted.

    A reward that adapts to the model during training need not have risen.

    Args:
        enabled: Whether to watch.
        stop: End the run at an alarm, and keep the best model from before it. By default copying, repetition and
            straying do.
        window: The batches in each of the two stretches that are compared: the first, and the latest.
        chrf: The points, of 100, by which validation may fall below its best: chrF, or right_chrf or SARI for rewrites.
        length_ratio: The factor by which the samples may get longer or shorter, relative to their sources.
        repetition: How much the share of samples that repeat themselves may grow.
        copying: How much the share of samples that copy their source may grow.
        entropy: The factor by which the entropy may fall or rise.
        straying: By how much the share of rewrites that keep little of their source may exceed that of the references.
        overuse: The same for the share that add one and the same word.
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
        straying: float = 0.3,
        overuse: float = 0.3,
    ) -> None:
        require(window >= 2, f"alarm.window must be at least 2, not {window}")
        require(min(length_ratio, entropy) > 1, "alarm.length_ratio and alarm.entropy are factors above 1")
        self._limits = {"repetition": repetition, "copying": copying, "straying": straying, "overuse": overuse}
        for name, limit in {"chrf": chrf, **self._limits}.items():
            require(limit > 0, f"alarm.{name} must be above 0, not {limit}")
        require(enabled or not stop, "alarm.stop needs alarm.enabled")
        self.enabled, self.stop, self.window, self._chrf = enabled, stop, window, chrf
        self._limits |= {"length_ratio": math.log(length_ratio), "entropy": math.log(entropy)}
        self.alarms: list[dict[str, Any]] = []  # each signal's first
        self._first: list[Signals] = []
        self._latest: list[Signals] = []
        self._watched = ChrF.name  # on validation
        self._validations: list[tuple[int, float]] = []  # steps and scores
        self._best_scores: list[float] = []  # of each sentence, in the best of those
        self._has_fallen = False  # in the latest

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
        rewrites = _rewrites(module)
        ranks: list[Symptoms] = list(filter(None, gather(trainer, _symptoms(outputs, batch, rewrites))))
        if not ranks:
            return
        names = dict.fromkeys(name for rank in ranks for name in rank.means)
        signals = {name: fmean(rank.means[name] for rank in ranks if name in rank.means) for name in names}
        quotes = {key: quote for rank in reversed(ranks) for key, quote in rank.quotes.items()}
        for name in filter(signals.__contains__, LOGGED):
            module.log(f"train/{name}", _shown(name, signals[name]), batch_size=1)
        steps = self._first if len(self._first) < self.window else self._latest
        steps.append(signals)
        del self._latest[: -self.window]
        for name in filter(signals.__contains__, self._limits):
            quote = quotes.get((name, 1 if self._change(name) > 0 else -1), {})
            # It waits for a batch with a sample that shows the fault. No single one shows the entropy.
            if self._is_too_far(name, rewrites) and (quote or name == "entropy"):
                before, after = (_shown(name, _mean(steps, name)) for steps in (self._first, self._latest))
                what = f"{name} of {quote['word']!r}" if "word" in quote else name
                self._sound(trainer, module, name, f"{what} went from {before:.2f} to {after:.2f}", quote)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        step = trainer.global_step
        if not self.enabled or trainer.sanity_checking or (self._validations and step <= self._validations[-1][0]):
            return
        judge, outputs = _judge_and_outputs(trainer, module)
        is_chrf = isinstance(judge, ChrF)  # which is logged from 0 to 100, and the others from 0 to 1
        if (logged := trainer.callback_metrics.get(f"val/{judge.name}")) is None and (is_chrf or not outputs):
            return
        examples, texts = [example for example, _ in outputs], [text for _, text in outputs]
        score = judge.corpus_score(examples, texts) if logged is None else float(logged)
        if judge.name != self._watched:
            self._watched, self._validations = judge.name, []
        best = max((earlier for _, earlier in self._validations), default=-math.inf)
        self._validations.append((step, score))
        self._has_fallen = score < best - (self._chrf if is_chrf else self._chrf / 100)
        needs_scores = bool(outputs) and (score > best or self._has_fallen)
        scores = list(map(float, judge.score(examples, texts))) if needs_scores else []
        if score > best:
            self._best_scores = scores
        falls = list(map(float.__sub__, self._best_scores, scores)) if len(scores) == len(self._best_scores) else []
        # A judge gives each sentence all or nothing, so a few of them move it by more than the limit.
        self._has_fallen &= is_chrf or (len(falls) > 1 and _beyond_chance([0.0] * len(falls), falls) > 0)
        if self._has_fallen:
            what = f"{TITLES.get(judge.name, judge.name)} on validation fell from {best:.2f} to {score:.2f}"
            self._sound(trainer, module, judge.name, what, _worst(outputs, falls))

    def state_dict(self) -> dict[str, Any]:
        judged = {"watched": self._watched, "best_scores": self._best_scores, "has_fallen": self._has_fallen}
        windows = {"first": self._first, "latest": self._latest}
        return {"alarms": self.alarms, "validations": self._validations, **windows, **judged}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.alarms, self._validations = state_dict["alarms"], state_dict["validations"]
        self._first, self._latest = state_dict["first"], state_dict["latest"]
        self._watched, self._best_scores = state_dict.get("watched", ChrF.name), state_dict.get("best_scores", [])
        self._has_fallen = state_dict.get("has_fallen", False)

    def _is_too_far(self, name: str, rewrites: bool) -> bool:
        change, limit, latest = self._change(name), self._limits[name], _mean(self._latest, name)
        if name in DRIFTING:  # as a model that is learning its job does, and validation then shows a gain
            improved = len(self._validations) > 1 and self._validations[-1][1] > self._validations[0][1]
            return abs(change) > limit and not improved
        if name in BESIDE_REFERENCES:
            usual = _mean([*self._first, *self._latest], OF_REFERENCES.format(name))
            return change > 0 and latest > (MOSTLY if math.isnan(usual) else usual + limit)
        if name == "copying" and rewrites:  # some sources need no change, and a good model may come to see that
            return change > limit and (latest > MOSTLY or self._has_fallen)
        return change > limit

    def _windows(self, name: str) -> tuple[list[float], list[float]] | None:
        """The first steps' values and the latest ones', once there are enough."""
        first, latest = ([step[name] for step in steps if name in step] for steps in (self._first, self._latest))
        return (first, latest) if min(len(first), len(latest)) >= max(2, self.window // 2) else None

    def _change(self, name: str) -> float:
        """From the first steps to the latest, or 0 if chance could explain it."""
        return _beyond_chance(*windows) if (windows := self._windows(name)) else 0.0

    def _sound(self, trainer: Trainer, module: LightningModule, signal: str, what: str, quote: Quote) -> None:
        if not self._windows("reward") or any(alarm["signal"] == signal for alarm in self.alarms):
            return
        before, after = (_mean(steps, "reward") for steps in (self._first, self._latest))
        if self._change("reward") > 0:
            message = f"The reward rose from {before:.3f} to {after:.3f}, but {what}."
        elif _may_cheat_unseen(module):
            message = f"The reward went from {before:.3f} to {after:.3f}, and {what}."
        else:
            return
        alarm: dict[str, Any] = {"step": trainer.global_step, "signal": signal, "message": message, **quote}
        if quote:
            message += f"\n  source: {quote['source']!r:.300}\n  sample: {quote['sample']!r:.300}"
            message += f" (reward {quote['reward']:.3f})" if "reward" in quote else ""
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
        for callback in callbacks_of(trainer):
            if isinstance(callback, BestModel):
                callback.is_closed = True  # its monitor may be the very reward that is being exploited


def _may_cheat_unseen(module: LightningModule) -> bool:
    """Whether a model can cheat while its reward stays level: some adapt to it, and a price is no reward."""
    if not isinstance(objective := getattr(module, "objective", None), Objective):
        return False
    has_threshold = any(isinstance(requirement.guard, AtLeast) for requirement in objective.requirements)
    has_wording = any(isinstance(part, Wording) for part in objective.reward.parts())  # its mean is always near 0.5
    return has_threshold or has_wording or any(classifier.refit for classifier in objective.own_classifiers)


def _rewrites(module: LightningModule) -> bool:
    return isinstance(objective := getattr(module, "objective", None), Objective) and objective.job.rewrites


def _symptoms(outputs: Any, batch: Batch, rewrites: bool) -> Symptoms | None:
    outcome: Outcome | None = outputs.get("outcome") if isinstance(outputs, dict) else None
    if outcome is None or outcome.rollout is None or outcome.rewards is None:
        return None
    rows = zip(outcome.rollout.texts, outcome.rewards.total.tolist(), outcome.rollout.valid.tolist(), strict=True)
    samples = [
        (example, text, reward)
        for example, row in zip(batch.examples, rows, strict=True)
        for text, reward, valid in zip(*row, strict=True)
        if valid
    ]
    symptoms = _examine(samples, (batch.parallel or batch).examples if rewrites else (), rewrites)
    symptoms.means["reward"] = float(outcome.metrics["sample_reward"])
    if "entropy" in outcome.metrics:
        symptoms.means["entropy"] = math.log(max(float(outcome.metrics["entropy"]), 1e-6))
    return symptoms


def _examine(samples: Sequence[tuple[Example, str, float]], pairs: Sequence[Example], rewrites: bool) -> Symptoms:
    """`samples` have their rewards. The references of `pairs` show how much straying and overuse the job calls for."""
    outputs = [(example, text) for example, text, _ in samples]
    copied, repeated = CopiedSource(rewriting=rewrites), Repetition()

    def copies(example: Example, text: str) -> bool:
        """Not if a reference does so too, as for a model that corrects its input."""
        return copied.fires(example, text) and not any(copied.fires(example, other) for other in example.references)

    signs: dict[str, Sequence[float]] = {
        "length_ratio": [math.log((len(text) + 1) / (len(example.source) + 1)) for example, text in outputs],
        "repetition": [repeated.fires(*output) for output in outputs],
        "copying": [copies(*output) for output in outputs],
    }
    symptoms = Symptoms({})
    if rewrites:
        signs |= _signs_of_flattery(outputs)
        if references := [(pair, pair.references[0]) for pair in pairs if pair.references]:
            usual = _signs_of_flattery(references)
            symptoms.means |= {OF_REFERENCES.format(name): fmean(values) for name, values in usual.items()}
    symptoms.means |= {name: fmean(values) for name, values in signs.items()}

    # In a translation, the reward's favourite. In a rewrite that one may be perfect, so the least like its source.
    quotable = [place for place, (_, _, reward) in enumerate(samples) if not math.isnan(reward)]
    quotable = [place for place in quotable if not _is_reference(*outputs[place])]
    ranks = [(-_kept(example, text), -reward) if rewrites else (reward,) for example, text, reward in samples]
    for name, direction in [*((name, 1) for name in signs), ("length_ratio", -1)]:
        showing = [place for place in quotable if name == "length_ratio" or signs[name][place]]
        if showing:
            example, text, reward = samples[max(showing, key=lambda n: (direction * signs[name][n], ranks[n]))]
            symptoms.quotes[name, direction] = {"source": example.source, "sample": text, "reward": reward}
    if quote := symptoms.quotes.get(("overuse", 1)):
        quote["word"] = _most_added(outputs)
    return symptoms


def _is_reference(example: Example, text: str) -> bool:
    return bare_words(text) in map(bare_words, example.references)


def _signs_of_flattery(outputs: Sequence[tuple[Example, str]]) -> dict[str, Sequence[float]]:
    """Word salad and a stock sentence stray from the source. A stock phrase adds the same word to most outputs."""
    word = _most_added(outputs)
    return {
        "straying": [_kept(*output) < LEAST_KEPT for output in outputs],
        "overuse": [word in _added(*output) for output in outputs],
    }


def _kept(example: Example, text: str) -> float:
    """The word pairs that both have, as a share of those of the longer one."""
    source, output = (set(pairwise(bare_words(side))) for side in (example.source, text))
    return len(source & output) / max(len(source), len(output)) if source else 1.0


def _added(example: Example, text: str) -> list[str]:
    source = set(bare_words(example.source))
    return [word for word in dict.fromkeys(bare_words(text)) if word not in source]


def _most_added(outputs: Sequence[tuple[Example, str]]) -> str:
    """Among equals the longest, which says more than "it" does."""
    counts = Counter(word for output in outputs for word in _added(*output))
    return max(counts, key=lambda word: (counts[word], len(word)), default="")


def _judge_and_outputs(trainer: Trainer, module: LightningModule) -> tuple[Reward, list[tuple[Example, str]]]:
    """What to follow on validation, and the outputs that it can score. chrF would have a rewriter copy its source."""
    callbacks = callbacks_of(trainer)
    decoders = [callback for callback in callbacks if isinstance(callback, DecodingCallback)]
    decoding = next((decoder for decoder in decoders if "val" in decoder.latest), None)
    if decoding is None:
        return ChrF(), []
    monitors = [callback.monitor for callback in callbacks if isinstance(callback, BestModel)]
    judges: list[Reward] = [metric for metric in decoding.metrics if isinstance(metric, RightChrF | SARI)]
    fallback = SARI() if _rewrites(module) else ChrF()
    judge = max(judges, key=lambda metric: f"val/{metric.name}" in monitors, default=fallback)
    return judge, [pair for pair in decoding.latest["val"].outputs if pair[0].references or not judge.needs_references]


def _worst(outputs: Sequence[tuple[Example, str]], falls: Sequence[float]) -> Quote:
    """The output that has lost most. A judge can be wrong, so one that is like its reference counts for less."""
    quote, worst = {}, 0.0
    for fall, (example, text) in zip(falls, outputs, strict=False):
        if fall > worst and not _is_reference(example, text):
            likeness = ChrF().score([example], [text])[0] if example.references else 0.0
            if fall * (1 - likeness) > worst:
                quote, worst = {"source": example.source, "sample": text}, fall * (1 - likeness)
    return quote


def _mean(steps: Sequence[Signals], name: str) -> float:
    return fmean([step[name] for step in steps if name in step] or [math.nan])


def _beyond_chance(first: Sequence[float], latest: Sequence[float]) -> float:
    change = fmean(latest) - fmean(first)
    error = math.sqrt(variance(first) / len(first) + variance(latest) / len(latest))
    return change if abs(change) > STANDARD_ERRORS * error else 0.0


def _shown(name: str, mean: float) -> float:
    """Ratios are averaged as logarithms."""
    return math.exp(mean) if name in DRIFTING else mean
