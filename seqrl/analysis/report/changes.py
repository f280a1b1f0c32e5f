"""How a run's outputs differ from its starting model's: in their scores, and word by word."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from sacrebleu.metrics import CHRF

from seqrl.analysis.report.overuse import Overused, overused
from seqrl.analysis.significance import compare, standard_measures
from seqrl.data.words import KANA_AND_HAN
from seqrl.records import Example
from seqrl.rewards.lexical.corpus import TITLES
from seqrl.runs import results

SHOWN = 8  # sentences of each kind
WORD = re.compile(rf"[^\W{KANA_AND_HAN}]+|.", re.DOTALL)

Marked = list[tuple[str, bool]]  # stretches of a text, and whether each has changed


@dataclass(frozen=True)
class Score:
    name: str
    before: float
    after: float
    p_value: float | None
    is_trained_on: bool


@dataclass(frozen=True)
class Sentence:
    example: Example
    before: Marked
    after: Marked
    gain: float | None  # in chrF, if there is a reference


@dataclass(frozen=True)
class Change:
    """That of one corpus."""

    name: str
    size: int
    changed: int
    scores: list[Score]
    groups: dict[str, list[Sentence]]  # by title
    overused: list[Overused]


def read_changes(root: Path, record: results.RunRecord) -> list[Change]:
    changes = []
    names = set(results.kept_outputs(root, results.BEFORE_FILE)) & set(results.kept_outputs(root))
    for name in sorted(names, key=lambda name: (not name.startswith("val"), name)):
        (examples, before), (others, after) = (
            results.read_outputs(root, name, results.BEFORE_FILE),
            results.read_outputs(root, name),
        )
        if [example.source for example in examples] == [example.source for example in others]:
            changed = [row for row in zip(examples, before, after, strict=True) if row[1] != row[2]]
            scores = _scores(examples, before, after, record.trained_on)
            words = overused(examples, before, after)
            changes.append(Change(name, len(examples), len(changed), scores, _groups(changed), words))
    return changes


def mark(before: str, after: str) -> tuple[Marked, Marked]:
    old, new = WORD.findall(before), WORD.findall(after)
    # Spaces are junk, or they would be matched between unrelated words.
    stretches = SequenceMatcher(str.isspace, old, new).get_opcodes()
    return (
        [("".join(old[start:end]), kind != "equal") for kind, start, end, _, _ in stretches if end > start],
        [("".join(new[start:end]), kind != "equal") for kind, _, _, start, end in stretches if end > start],
    )


def _scores(examples: list[Example], before: list[str], after: list[str], trained_on: Sequence[str]) -> list[Score]:
    if not any(example.references for example in examples):
        return []
    overlaps, length_ratio = standard_measures(examples)
    scores = []
    for measure in (*overlaps, length_ratio):
        old, new = compare(measure, [[before], [after]])
        title = TITLES.get(measure.name, "length ratio")
        scores.append(Score(title, old.mean, new.mean, new.p_value, measure.measures in trained_on))
    return scores


def _groups(changed: Sequence[tuple[Example, str, str]]) -> dict[str, list[Sentence]]:
    chrf = CHRF()
    gains = [
        (chrf.sentence_score(new, e.references).score - chrf.sentence_score(old, e.references).score, e, old, new)
        for e, old, new in changed
        if e.references
    ]
    if not gains:
        return {"Changed": [Sentence(example, *mark(old, new), None) for example, old, new in changed[:SHOWN]]}
    gains.sort(key=lambda row: row[0])
    return {
        title: [Sentence(e, *mark(old, new), gain) for gain, e, old, new in rows[:SHOWN] if gain * sign > 0]
        for title, rows, sign in (("Improved most", gains[::-1], 1), ("Worsened most", gains, -1))
    }
