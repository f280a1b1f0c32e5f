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

FEWEST_STEPS, WINDOW = 3, 10  # over which a share is averaged
# A metric, the share above which it is worrying, and what to do about it.
WARNINGS = {
    "truncated": (
        0.25,
        "hit the length limit, so their rewards are those of cut sentences. "
        "Raise max_decoding_len, or lower the temperature",
    ),
    "no_advantage": (
        0.8,
        "earned the same as their baseline, and teach nothing. That is fine if they are right already. If the model "
        "is untrained, give it schedule.likelihood_steps; if its samples are all alike, raise the temperature",
    ),
}


def rollout_metrics(
    rollout: Rollout, advantages: Tensor, rewards: Rewards, is_own: Tensor, sampled: bool
) -> dict[str, Tensor]:
    """Means over the model's own outputs, `is_own` [B, K]. A reward's is over those that it has scored, or 0."""
    samples, advantages = rollout.samples, advantages.nan_to_num()
    by_output = {
        "sample_reward": rewards.total,
        "advantage": advantages,
        "advantage_size": advantages.abs(),
        "length": samples.lengths,
        "truncated": ~samples.finished,
        "no_advantage": advantages == 0,
    } | {f"reward/{name}": part.to(is_own.device) for name, part in rewards.parts.items()}
    metrics = {name: values[is_own].float().nanmean().nan_to_num() for name, values in by_output.items()}
    if sampled:  # a drawn token's surprise is an unbiased estimate of its distribution's entropy, and costs nothing
        metrics["entropy"] = -samples.log_probs.sum() / samples.lengths[is_own].sum()
    if rollout.greedy_rewards is not None:
        metrics["greedy_reward"] = rollout.greedy_rewards.nanmean().nan_to_num()
    return metrics | {name: torch.tensor(float(note)) for name, note in rewards.notes.items()}


class Watchdog:
    """Warns, once for each cause, when the last few steps' samples carry little signal."""

    def __init__(self) -> None:
        self._recent: dict[str, deque[float]] = {name: deque(maxlen=WINDOW) for name in WARNINGS}

    def observe(self, metrics: Mapping[str, Tensor]) -> None:
        for name, shares in list(self._recent.items()):
            shares.append(float(metrics[name]))
            limit, advice = WARNINGS[name]
            if len(shares) >= FEWEST_STEPS and fmean(shares) > limit:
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
