"""How a run's outputs differ from its starting model's: in their scores, word by word, and in overused words."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from sacrebleu.metrics import CHRF

from seqrl.analysis.significance import compare, standard_measures
from seqrl.data.words import KANA_AND_HAN, bare_words
from seqrl.records import Example
from seqrl.rewards.lexical.sacre import TITLES
from seqrl.runs import results

SHOWN_SENTENCES, SHOWN_WORDS = 8, 10  # of each kind
LEAST_FACTOR, STANDARD_ERRORS = 1.5, 2  # by which an overused word's count must exceed each of the others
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
class Overused:
    """How often a word comes in each kind of text, and the output in which it is least called for."""

    word: str
    after: int
    before: int
    sources: int
    references: float | None  # with several for a source, their mean
    source: str
    output: str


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
        examples, before = results.read_outputs(root, name, results.BEFORE_FILE)
        others, after = results.read_outputs(root, name)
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
    chrf = CHRF().sentence_score
    gains = [
        (chrf(new, example.references).score - chrf(old, example.references).score, example, old, new)
        for example, old, new in changed
        if example.references
    ]
    if not gains:
        return {
            "Changed": [Sentence(example, *mark(old, new), None) for example, old, new in changed[:SHOWN_SENTENCES]]
        }
    gains.sort(key=lambda row: row[0])
    groups = {}
    for title, rows, sign in (("Improved most", gains[::-1], 1), ("Worsened most", gains, -1)):
        shown = rows[:SHOWN_SENTENCES]
        groups[title] = [
            Sentence(example, *mark(old, new), gain) for gain, example, old, new in shown if gain * sign > 0
        ]
    return groups


def overused(examples: Sequence[Example], before: Sequence[str], after: Sequence[str]) -> list[Overused]:
    """The words that a model has begun to write far more often than anything calls for, the most overused first."""
    references = defaultdict[str, float](float)
    for example in examples:
        for word, count in _counts(*example.references).items():
            references[word] += count / len(example.references)
    new, old, sources = (_counts(*texts) for texts in (after, before, [example.source for example in examples]))
    excesses = {}
    for word, count in new.items():
        usual = max(old[word], sources[word], references[word])
        # Two counts that differ by chance alone have their sum as the variance of their difference.
        if count >= LEAST_FACTOR * usual and count - usual >= STANDARD_ERRORS * math.sqrt(count + usual):
            excesses[word] = (count - usual) / math.sqrt(count + usual)
    has_references, words = any(example.references for example in examples), []
    for word in sorted(excesses, key=excesses.__getitem__, reverse=True)[:SHOWN_WORDS]:
        rows = ((example, text) for example, text in zip(examples, after, strict=True) if word in bare_words(text))
        example, text = max(rows, key=lambda row: _uncalled_for(word, *row))
        counts = new[word], old[word], sources[word], references[word] if has_references else None
        words.append(Overused(word, *counts, example.source, text))
    return words


def _counts(*texts: str) -> Counter[str]:
    return Counter(word for text in texts for word in bare_words(text))


def _uncalled_for(word: str, example: Example, text: str) -> int:
    return _counts(text)[word] - max(_counts(other)[word] for other in (example.source, *example.references))
