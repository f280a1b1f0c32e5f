"""Orders a search's candidates by a reward: reranking, and minimum Bayes risk decoding (Kumar and Byrne 2004)."""

import math
from collections.abc import Sequence
from dataclasses import replace

from seqrl.errors import require
from seqrl.records import Example
from seqrl.rewards import Reward, Wording
from seqrl.rewards.composite import expected_utilities
from seqrl.search.translations import Translation, as_examples

__all__ = ["mbr", "rerank"]


def rerank(
    reward: Reward, examples: Sequence[Example | str], candidates: Sequence[Sequence[Translation]]
) -> list[list[Translation]]:
    """Each example's candidates, the highest reward first. Ties keep the search's order."""
    corpus = _corpus(examples, candidates)
    for part in reward.parts():  # with the candidates alone to go by, the oddest of them would win
        require(
            not isinstance(part, Wording) or bool(part.recent),
            f"the reward {part.name!r} has to know what the model usually writes. So it reranks only in Python, "
            "after remember() has been given some thousands of the model's outputs",
        )
    utilities = {place: [0.0] * len(row) for place, row in enumerate(candidates)}
    if places := [place for place, example in enumerate(corpus) if example.source.strip()]:
        width = max(map(len, candidates))
        # A short list is filled with repeats, which a reward scores only once.
        texts = [[candidates[place][k % len(candidates[place])].text for k in range(width)] for place in places]
        scored = [corpus[place] for place in places]
        reward.check(scored)
        utilities.update(zip(places, reward(scored, texts).total.tolist(), strict=True))
    return [_ordered(row, utilities[place]) for place, row in enumerate(candidates)]


def mbr(
    reward: Reward, examples: Sequence[Example | str], candidates: Sequence[Sequence[Translation]]
) -> list[list[Translation]]:
    """Each example's candidates, ordered by their mean reward with each of the others as the reference.

    A text that was sampled twice counts twice. The examples' own references are not used.
    """
    rows = list(zip(_corpus(examples, candidates), candidates, strict=True))
    if compared := [replace(example, references=[row[0].text]) for example, row in rows if row[1:]]:
        reward.check(compared)

    def utilities(example: Example, texts: list[str]) -> list[float]:
        return list(expected_utilities(reward, [example], [texts])[0].tolist()) if texts[1:] else [0.0]

    return [_ordered(row, utilities(example, [candidate.text for candidate in row])) for example, row in rows]


def _corpus(examples: Sequence[Example | str], candidates: Sequence[Sequence[Translation]]) -> list[Example]:
    require(len(examples) == len(candidates) and all(candidates), "give a list of candidates for each example")
    return as_examples(examples)


def _ordered(candidates: Sequence[Translation], utilities: list[float]) -> list[Translation]:
    """One that the reward could not score comes last."""
    order = sorted(range(len(candidates)), key=lambda k: math.inf if math.isnan(utilities[k]) else -utilities[k])
    return [replace(candidates[k], utility=utilities[k]) for k in order]
