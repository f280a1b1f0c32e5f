"""What the alarm looks for in a batch's samples. No overlap with a reference counts, since a reward may raise that."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import Any

from seqrl.data.words import bare_words
from seqrl.records import Example
from seqrl.rewards.guards.cheating import CopiedSource, Repetition

LOGGED = ("length_ratio", "repetition", "copying", "straying", "overuse")
OF_REFERENCES = "{} of the references"
LEAST_KEPT = 0.25  # of the word pairs. A rewrite that has less in common with its source has strayed.

Quote = dict[str, Any]


@dataclass
class Symptoms:
    """Those of one batch."""

    means: dict[str, float]
    # By signal and direction, the sample that shows it best, if any does.
    quotes: dict[tuple[str, int], Quote] = field(default_factory=dict)


def examine(samples: Sequence[tuple[Example, str, float]], pairs: Sequence[Example], rewrites: bool) -> Symptoms:
    """`samples` have their rewards. The references of `pairs` show how much straying and overuse the job calls for."""
    outputs = [(example, text) for example, text, _ in samples]
    copied, repeated = CopiedSource(rewriting=rewrites), Repetition()
    signs: dict[str, Sequence[float]] = {
        "length_ratio": [math.log((len(text) + 1) / (len(example.source) + 1)) for example, text in outputs],
        "repetition": [repeated.fires(*output) for output in outputs],
        # Not if a reference does so too, as for a model that corrects its input.
        "copying": [copied.fires(e, t) and not any(copied.fires(e, r) for r in e.references) for e, t in outputs],
    }
    symptoms = Symptoms({})
    if rewrites:
        signs |= _signs_of_flattery(outputs)
        if references := [(pair, pair.references[0]) for pair in pairs if pair.references]:
            usual = _signs_of_flattery(references)
            symptoms.means |= {OF_REFERENCES.format(name): fmean(values) for name, values in usual.items()}
    symptoms.means |= {name: fmean(values) for name, values in signs.items()}

    # In a translation, the reward's favourite. In a rewrite that one may be perfect, so the least like its source.
    quotable = [
        place for place, (e, text, reward) in enumerate(samples) if not (is_reference(e, text) or math.isnan(reward))
    ]
    ranks = [(-_kept(example, text), -reward) if rewrites else (reward,) for example, text, reward in samples]
    for name, direction in [*((name, 1) for name in signs), ("length_ratio", -1)]:
        showing = [place for place in quotable if name == "length_ratio" or signs[name][place]]
        if showing:
            example, text, reward = samples[max(showing, key=lambda n: (direction * signs[name][n], ranks[n]))]
            symptoms.quotes[name, direction] = {"source": example.source, "sample": text, "reward": reward}
    if quote := symptoms.quotes.get(("overuse", 1)):
        quote["word"] = _most_added(outputs)
    return symptoms


def is_reference(example: Example, text: str) -> bool:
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
