"""What a rollout says about the health of training."""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from statistics import fmean

import torch
from torch import Tensor

from seqrl.records import Rewards, Rollout

log = logging.getLogger(__name__)

# A metric, the share above which it is worrying, and what to do about it.
WARNINGS = {
    "truncated": (
        0.25,
        "hit the length limit, so their rewards are those of cut sentences. "
        "Raise max_decoding_len, or lower the temperature",
    ),
    "no_advantage": (
        0.8,
        "earned the same as their baseline, and teach nothing. If the model is untrained, "
        "give it schedule.likelihood_steps; if its samples are all alike, raise the temperature",
    ),
}


def rollout_metrics(
    rollout: Rollout, advantages: Tensor, rewards: Rewards, sampled: bool, has_reference: bool
) -> dict[str, Tensor]:
    """Means over the model's own outputs. A reward's is over those that it has scored, and 0 without any."""
    samples, own, advantages = rollout.samples, rollout.valid, advantages.nan_to_num()
    own[:, 0] &= not has_reference
    by_output = {
        "sample_reward": rewards.total,
        "advantage": advantages,
        "advantage_size": advantages.abs(),
        "length": samples.lengths,
        "truncated": ~samples.finished,
        "no_advantage": advantages == 0,
    } | {f"reward/{name}": part.to(own.device) for name, part in rewards.parts.items()}
    metrics = {name: values[own].float().nanmean().nan_to_num() for name, values in by_output.items()}
    if sampled:  # a drawn token's surprise is an unbiased estimate of its distribution's entropy, and costs nothing
        metrics["entropy"] = -samples.log_probs.sum() / samples.lengths[own].sum()
    if rollout.greedy_rewards is not None:
        metrics["greedy_reward"] = rollout.greedy_rewards.nanmean().nan_to_num()
    return metrics | {name: torch.tensor(float(note)) for name, note in rewards.notes.items()}


class Watchdog:
    """Warns, once for each cause, when the last few steps' samples carry little signal."""

    def __init__(self, min_steps: int = 3, window: int = 10) -> None:
        self._min_steps = min_steps
        self._recent: dict[str, deque[float]] = {name: deque(maxlen=window) for name in WARNINGS}

    def observe(self, metrics: Mapping[str, Tensor]) -> None:
        for name, shares in list(self._recent.items()):
            shares.append(float(metrics[name]))
            limit, advice = WARNINGS[name]
            if len(shares) >= self._min_steps and fmean(shares) > limit:
                log.warning("%.0f%% of the last %d steps' samples %s.", 100 * fmean(shares), len(shares), advice)
                del self._recent[name]


class Stopwatch:
    """Adds up the time of each phase."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[phase] += time.perf_counter() - began
