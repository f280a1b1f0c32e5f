"""Scores of several systems on one corpus, with their spread over seeds and paired significance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from statistics import fmean

import torch
from torch import Tensor

from seqrl.errors import require
from seqrl.records import Example
from seqrl.rewards import Reward
from seqrl.rewards.lexical.sacre import corpus_counts, corpus_metrics, score_from, signature
from seqrl.rewards.reward import Scorecard, Tally, ratio

Outputs = Sequence[str]  # one run's, in the corpus's order
FEWEST_SENTENCES = 20  # a bootstrap of fewer finds significance in anything


@dataclass(frozen=True)
class Measure:
    """A corpus score that can be resampled."""

    name: str
    tally: Callable[[Outputs], Tally]
    measures: str = ""  # as for a reward
    signature: str = ""  # sacreBLEU's


@dataclass(frozen=True)
class Result:
    """One system's score."""

    mean: float
    deviation: float | None  # the sample standard deviation over its runs, if it has several
    p_value: float | None  # of its difference from the first system


def standard_measures(examples: Sequence[Example]) -> tuple[list[Measure], Measure]:
    """Corpus BLEU and chrF, and the ratio of the outputs' length to the references' in BLEU's tokens."""
    metrics = corpus_metrics(examples)

    @cache  # the lengths are among BLEU's counts
    def counts(name: str, outputs: tuple[str, ...]) -> Tensor:
        return corpus_counts(metrics[name], examples, outputs)

    def overlap(name: str, outputs: Outputs) -> Tally:
        return Tally.from_counts(counts(name, tuple(outputs)), partial(score_from, metrics[name]))

    overlaps = [Measure(name, partial(overlap, name), name, signature(metrics[name], examples)) for name in metrics]
    return overlaps, Measure("length_ratio", lambda outputs: Tally.from_counts(counts("bleu", tuple(outputs)), ratio))


def reward_measure(reward: Reward, examples: Sequence[Example]) -> Measure:
    """The reward's `corpus_score`."""
    return Measure(reward.name, lambda outputs: Scorecard(examples, outputs).tally(reward), reward.measures)


def compare(
    measure: Measure, systems: Sequence[Sequence[Outputs]], resamples: int = 1000, seed: int = 0
) -> list[Result]:
    """A result for each system, which is one or several runs.

    The test is a two-sided paired bootstrap over the sentences (Koehn 2004), of the difference in means. A mean of
    several runs also gets the uncertainty of its seeds, as a draw from Student's t (the Behrens–Fisher test).
    """
    require(resamples >= 1, f"resamples must be at least 1, not {resamples}")
    require(0 <= seed < 2**32, f"seed must be at least 0 and below 2**32, not {seed}")
    tallies = [[measure.tally(outputs) for outputs in runs] for runs in systems]
    by_run = [torch.tensor([tally.score for tally in runs], dtype=torch.float64) for runs in tallies]
    p_values: list[float | None] = [None] * len(systems)
    if is_testable(len(systems), tallies[0][0].size):
        p_values[1:] = _p_values(tallies, by_run, resamples, torch.Generator().manual_seed(seed))[1:].tolist()
    return [
        Result(float(scores.mean()), float(scores.std()) if len(scores) > 1 else None, p_value)
        for scores, p_value in zip(by_run, p_values, strict=True)
    ]


def is_testable(systems: int, sentences: int) -> bool:
    return systems > 1 and sentences >= FEWEST_SENTENCES


def _p_values(tallies: list[list[Tally]], by_run: list[Tensor], resamples: int, generator: torch.Generator) -> Tensor:
    """[systems] of each one's gap to the first."""
    sentences = tallies[0][0].size

    def resampled_means() -> list[float]:
        times = torch.randint(sentences, (sentences,), generator=generator).bincount(minlength=sentences).double()
        return [fmean(tally.of(times) for tally in runs) for runs in tallies]

    means = torch.stack([scores.mean() for scores in by_run])
    resampled = means.new_tensor([resampled_means() for _ in range(resamples)])  # [resamples, systems]
    resampled += torch.stack([_luck_of_seeds(scores, resamples, generator) for scores in by_run], dim=1)
    gaps = means - means[0]
    noise = resampled - resampled[:, :1] - gaps  # what a gap would look like if the systems were equally good
    return (1 + (~(noise.abs() < gaps.abs())).sum(0)).double() / (1 + resamples)  # a NaN is no evidence


def _luck_of_seeds(scores: Tensor, draws: int, generator: torch.Generator) -> Tensor:
    """[draws] how far the mean of some runs' scores may be from that of all seeds. One run gives no estimate."""
    if len(scores) == 1:
        return scores.new_zeros(draws)
    normal = torch.randn(draws, len(scores), dtype=scores.dtype, generator=generator)
    return scores.std() * normal.mean(1) / normal.std(1)
