"""Extra weight in cross-entropy for the words of a reference that a requirement asks for, such as a glossary's terms.

A reference that has the term shows how to write it, in the right form and place, at no cost in search.
"""

import re
from collections.abc import Iterator

from torch import Tensor

from seqrl.core.vocabulary import Vocabulary
from seqrl.objective.lagrangian import Lagrangian
from seqrl.records import Batch, Sequences
from seqrl.rewards import Advice
from seqrl.search.policy import Policy

EMPHASIS = 4.0  # the extra weight of such a token, for each unit of the multiplier
# A likelihood warm-up starts with this much more, which is gone after this share of its steps. Rare words are then
# learned early, and the rest of the text has time to recover.
BOOST, BOOSTED_SHARE = 28.0, 0.75


def strength(step: int, likelihood_steps: float) -> float:
    return EMPHASIS + (BOOST * max(0.0, 1 - step / (BOOSTED_SHARE * likelihood_steps)) if likelihood_steps else 0.0)


def emphasis(lagrangian: Lagrangian, batch: Batch, policy: Policy) -> Tensor:
    """[B, T] for each token of the batch's references, the multiplier of a requirement that asks for it, or 0."""
    assert batch.target is not None
    written = policy.written(Sequences(batch.target.tokens[:, None], batch.target.lengths[:, None]))
    rows, firsts = written.tokens[:, 0].tolist(), (batch.target.lengths - written.lengths[:, 0]).tolist()
    weights = [[0.0] * batch.target.tokens.size(1) for _ in rows]
    for requirement, multiplier in zip(lagrangian.requirements, lagrangian.multipliers.values(), strict=True):
        for example, row, first, own in zip(batch.examples, rows, firsts, weights, strict=True):
            if requirement.applies(example):
                for place in _places(requirement.guard.advise(example, example.references[0]), row, policy.vocabulary):
                    own[first + place] = max(own[first + place], multiplier)
    return batch.target.tokens.float().new_tensor(weights)


def _places(advice: Advice, row: list[int], vocabulary: Vocabulary) -> Iterator[int]:
    """Of the tokens that hold a part of what the advice asks for."""
    if not (advice.include or advice.include_word):
        return
    texts = vocabulary.texts([row[: place + 1] for place in range(len(row))])
    ends = [len(text) for text in texts]
    for start, stop in _spans(advice, texts[-1]):
        tokens = enumerate(zip([0, *ends], ends, strict=False))
        yield from (place for place, (first, end) in tokens if end > start and first < stop)


def _spans(advice: Advice, text: str) -> list[tuple[int, int]]:
    """Where each phrase first stands, and the first wanted word."""
    phrases = [form for forms in advice.include for form in forms]
    spans = [(start, start + len(phrase)) for phrase in phrases if (start := text.find(phrase)) >= 0]
    if is_wanted := advice.include_word:
        spans += [word.span() for word in re.finditer(r"\w+|\S", text) if is_wanted(word[0])][:1]
    return spans
