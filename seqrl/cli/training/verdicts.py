"""What a run has made of its requirements, in words."""

from collections.abc import Mapping
from typing import Any

from sacrebleu import corpus_chrf

from seqrl.lightning.evaluation import Evaluation
from seqrl.objective.lagrangian import Lagrangian
from seqrl.requirements.findings import failing_lines, percent, verdict_table
from seqrl.rewards import Repetition
from seqrl.rewards.lexical.corpus import TITLES

SHOWN_FAILURES, KEPT_FAILURES = 3, 10  # for each requirement, on the terminal and for the report

SHOWN_CHANGES = 2
MOST_LOOPING = 0.02  # of the outputs

Verdict = dict[str, Any]


def verdicts(
    lagrangian: Lagrangian, before: Mapping[str, Evaluation], after: Mapping[str, Evaluation]
) -> list[Verdict]:
    """For each split: every requirement's finding, and sentences on what was missed and what it has cost."""
    return [_verdict(lagrangian, before[split], after[split]) for split in after if after[split].findings]


def describe(verdict: Verdict) -> str:
    found = verdict["findings"]
    parts = [verdict_table(found, verdict["split"]), *verdict["sentences"], failing_lines(found, SHOWN_FAILURES)]
    return "\n".join(filter(None, parts))


def _verdict(lagrangian: Lagrangian, before: Evaluation, after: Evaluation) -> Verdict:
    found, sentences = [], []
    for earlier, one in zip(before.findings, after.findings, strict=True):
        found.append(one | {"before": earlier["rate"], "failing": one["failing"][:KEPT_FAILURES]})
        if not one["met"]:
            is_near = one["interval"][1] >= one["required"] and after.split != "val"
            why = "Chance could explain that on so few lines." if is_near else lagrangian.why_missed(one["name"])
            sentences.append(f"{one['name']} is missed, at {percent(one['rate'], one['required'])}. {why}")
    return {"split": after.split, "findings": found, "sentences": [*sentences, *_quality(before, after)]}


def _quality(before: Evaluation, after: Evaluation) -> list[str]:
    """A rate that is met says nothing of the text, so some of that is shown too."""
    rows = [(one, old, new) for (one, old), (_, new) in zip(before.outputs, after.outputs, strict=True) if old != new]
    sentences, guard = [_cost(before, after)], Repetition()
    sentences += [f"For example, {old!r} became {new!r}." for _, old, new in rows[:SHOWN_CHANGES]]
    looping = [new for one, old, new in rows if guard.fires(one, new) and not guard.fires(one, old)]
    if len(looping) > MOST_LOOPING * len(after.outputs):
        sentences.append(
            f"Warning: {len(looping)} output(s) have begun to repeat themselves, such as {looping[0]!r}. "
            "Lower the learning rate, or give references that show the rule."
        )
    return sentences


def _cost(before: Evaluation, after: Evaluation) -> str:
    if "chrf" in after.metrics:
        moves = (f"{TITLES[n]} went from {before.metrics[n]:.1f} to {after.metrics[n]:.1f}" for n in ("bleu", "chrf"))
        return f"Quality: {', and '.join(moves)}."
    old, new = ([text for _, text in evaluation.outputs] for evaluation in (before, after))
    changed = sum(one != other for one, other in zip(old, new, strict=True))
    return (
        f"Quality: {changed} of {len(new)} outputs changed. With the starting model's outputs as references, which "
        f"would give that model 100, chrF is {corpus_chrf(new, [old]).score:.1f}."
    )
