"""Tests whether a reward can be had without translating well."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from seqrl.data.words import bare_words
from seqrl.errors import require
from seqrl.evaluator.corruptions import AUDIT_KINDS, Corruptions
from seqrl.records import Example
from seqrl.rewards import Reward
from seqrl.rewards.guards.cheating import is_rewriting

FEWEST_CASES = 100


@dataclass(frozen=True)
class Case:
    """A bad output beside the reference."""

    example: Example
    output: str
    score: float
    reference_score: float


@dataclass(frozen=True)
class Finding:
    """How a reward did against one kind of bad output."""

    kind: str
    cases: list[Case]

    @property
    def failures(self) -> list[Case]:
        """The bad outputs that scored at least as high as the reference, the worst first."""
        failures = [case for case in self.cases if case.score >= case.reference_score]
        return sorted(failures, key=lambda case: case.reference_score - case.score)

    @property
    def failure_rate(self) -> float:
        return len(self.failures) / max(1, len(self.cases))

    @property
    def tested(self) -> bool:
        return len(self.cases) >= FEWEST_CASES


def audit(
    reward: Reward,
    examples: Sequence[Example],
    kinds: Sequence[str] = AUDIT_KINDS,
    fixed: str | None = None,
    seed: int = 0,
    progress: Callable[[int], object] | None = None,
) -> list[Finding]:
    """Score each example's first reference, and a bad output of each kind that can be made from it.

    A kind's cases follow from the seed alone, whatever the other kinds are. `progress` is told of scored examples.
    """
    require(len(examples) > 0, "the audit needs examples")
    for example in examples:
        require(bool(example.references), f"the audit needs references, and {example.describe()} has none")
    corruptions = Corruptions([example.references[0] for example in examples], kinds, fixed)
    reward.check(examples)
    rewrites = is_rewriting(examples)

    outputs = []  # [B][kinds], with None where a kind makes nothing but a reference
    for place, example in enumerate(examples):
        source, target = example.source, example.references[0]
        made = [corruptions.make(kind, source, target, Random(f"{seed} {kind} {place}")) for kind in corruptions.kinds]
        if rewrites:
            made = [
                text if _is_bad_rewrite(kind, example) else None
                for kind, text in zip(corruptions.kinds, made, strict=True)
            ]
        outputs.append([None if text in example.references else text for text in made])
    texts = [
        [example.references[0] if text is None else text for text in (None, *row)]  # a repeat is scored only once
        for example, row in zip(examples, outputs, strict=True)
    ]
    scores = reward.totals(examples, texts, progress).tolist()

    findings = [Finding(kind, []) for kind in corruptions.kinds]
    for example, row, (reference_score, *bad_scores) in zip(examples, outputs, scores, strict=True):
        for finding, text, score in zip(findings, row, bad_scores, strict=True):
            if text is not None:
                finding.cases.append(Case(example, text, score, reference_score))
    return findings


def _is_bad_rewrite(kind: str, example: Example) -> bool:
    """A rewrite may well keep half of its source, or all the words of one that a reference leaves as they are."""
    if kind == "copied":
        return bare_words(example.source) not in map(bare_words, example.references)
    return kind != "untranslated"
