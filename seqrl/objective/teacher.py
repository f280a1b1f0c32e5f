"""What cross-entropy learns from under requirements: each reference or untuned output, with the least change."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from seqrl.core.translator import Translator
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import require
from seqrl.objective.counterexamples import counterexamples
from seqrl.records import Batch, Example, Sequences
from seqrl.requirements.repair import Repair
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import Advice
from seqrl.search import Searcher, Translation, translate
from seqrl.search.strategies.base import Greedy

UNTUNED, WAS = "untuned", "was"  # the table's columns with the starting model's output, and the unmended reference
NO_TEXTS = (
    "without references, cross-entropy learns from a search's texts, which lack this model's tags or draft. "
    "Set lambda_ratio to 1, and schedule.likelihood_steps to 0"
)


class Target(NamedTuple):
    text: str
    first: str  # the reference or untuned output that it was made from
    passes: bool  # or has needed no search


@dataclass(frozen=True)
class TeacherOptions:
    """How requirements shape cross-entropy.

    Args:
        widest_beam: Of the search that mends a text which fails.
        emphasis: The extra weight of the words in a target that a guard asks for, such as a glossary's terms.
    """

    widest_beam: int = 4
    emphasis: float = 4.0

    def __post_init__(self) -> None:
        require(self.widest_beam >= 1, f"teacher.widest_beam must be at least 1, not {self.widest_beam}")
        require(0 <= self.emphasis < math.inf, f"teacher.emphasis must be at least 0, not {self.emphasis}")


class Teacher:
    """Works once for each example. `searcher` draws the samples, and its rules hold in the teacher's searches too."""

    def __init__(self, requirements: Requirements, searcher: Searcher, options: TeacherOptions) -> None:
        self._requirements, self._options = requirements, options
        self._repair = Repair(requirements, searcher, options.widest_beam)
        self._greedy = replace(searcher, strategy=Greedy(), temperature=1.0)
        self.targets: dict[str, Target] = {}  # those that have cost a search
        self.latest: dict[str, Target] = {}  # those of the last lesson among them, which other devices lack

    def lesson(self, model: Translator, batch: Batch) -> tuple[Batch, Tensor, Tensor]:
        """`model` writes the targets that are not known yet.

        Gives the batch with them as references, each token's weight [B, 1, T], and which are untuned outputs [B, 1, 1].
        """
        self._find_targets(model, batch.examples)
        targets = list(map(self._target, batch.examples))
        examples = [replace(e, references=[target.text]) for e, target in zip(batch.examples, targets, strict=True)]
        taught = batch if examples == batch.examples else model.collate(examples).to(batch.prompt.device)
        tokens = cast(Sequences, taught.target).tokens
        weights, is_anchors_output = torch.ones_like(tokens, dtype=torch.float32), []
        for row, (example, target) in enumerate(zip(batch.examples, targets, strict=True)):
            is_anchors_output.append(
                target.text == (example.extra.get(UNTUNED) if example.references else target.first)
            )
            if not (target.passes or example.references):  # a failing reference still shows the rest of its sentence
                weights[row] = 0
            advice = [] if is_anchors_output[row] else self._requirements.advice(examples[row], target.text)
            wanted = _wanted_tokens(model.vocabulary_for(example), advice, tokens[row].tolist())
            weights[row, wanted] *= 1 + self._options.emphasis
        return taught, weights[:, None], tokens.new_tensor(is_anchors_output, dtype=torch.bool)[:, None, None]

    def counterexamples(self, model: Translator, batch: Batch) -> tuple[Batch, Tensor] | None:
        """For the targets that were mended: a batch, and the places [B, 1, T] of the word that it must not get."""
        found: list[tuple[Example, Advice]] = []
        for example, target in ((e, self._target(e)) for e in batch.examples):
            first = example.extra.get(UNTUNED) or example.extra.get(WAS) or target.first
            if target.text != first:
                found += counterexamples(
                    model, self._requirements, replace(example, references=[target.text]), str(first)
                )
        if not found:
            return None
        changed = model.collate([example for example, _ in found]).to(batch.prompt.device)
        tokens = cast(Sequences, changed.target).tokens
        is_held = torch.zeros_like(tokens, dtype=torch.bool)
        for row, (example, advice) in enumerate(found):
            places = _wanted_tokens(model.vocabulary_for(example), [advice], tokens[row].tolist())
            is_held[row, [max(0, place - back) for place in places for back in (0, 1)]] = True  # with its article
        return changed, is_held[:, None]

    def _target(self, example: Example) -> Target:
        return self.targets.get(_key(example)) or Target(example.references[0], example.references[0], True)

    def table(self, translator: Translator, examples: Iterable[Example]) -> Iterator[dict[str, Any]]:
        """A corpus to read, correct and train on. A source for which no target was found has an empty one."""
        for example in examples:
            target = self.targets.get(_key(*translator.with_languages([example])))  # as it was in its batch
            if example.references:
                row = {"target": target.text, WAS: target.first} if target else {"target": example.references[0]}
            elif target:
                row = {"target": target.text if target.passes else "", UNTUNED: target.first}
            else:  # no batch has had it
                continue
            columns = {name: cell for name, cell in example.extra.items() if name not in row}
            yield {"source": example.source} | row | columns

    def _find_targets(self, model: Translator, examples: Sequence[Example]) -> None:
        self._requirements.prepare((example, example.references[:1]) for example in examples)
        new = [example for example in examples if _key(example) not in self.targets]
        has_references = any(example.references for example in examples)
        has_only_text = model.vocabulary_for(examples[0]).only_text  # a search gives no more than that
        require(has_references or has_only_text, NO_TEXTS)
        if has_references:
            new = [e for e in new if has_only_text and self._requirements.is_mendable(e, e.references[0])]
            firsts = [Translation(example.references[0], finished=True) for example in new]
        else:
            firsts = translate(model, self._greedy, new)
        self.latest = {}
        for example, first, mended in zip(new, firsts, self._repair(model, new, firsts, has_references), strict=True):
            best = mended or first
            if model.lengths([replace(example, references=[best.text])])[0] > model.max_length:
                best = first if has_references else Translation("", finished=False)
            passes = self._requirements.passes(example, best.text, best.finished)
            self.latest[_key(example)] = Target(best.text, first.text, passes)
        self.targets |= self.latest


def _wanted_tokens(vocabulary: Vocabulary, advice: Sequence[Advice], tokens: list[int]) -> list[int]:
    """The places of those that hold a part of what a guard asks for."""
    if not (vocabulary.only_text and any(part.include or part.include_word for part in advice)):
        return []
    starts = vocabulary.texts([tokens[:count] for count in range(len(tokens) + 1)])
    spans = [span for part in advice for span in part.wanted_spans(starts[-1])]
    edges = enumerate(pairwise(map(len, starts)))
    return [place for place, (start, end) in edges if any(end > first and start < last for first, last in spans)]


def _key(example: Example) -> str:
    """Equal for the lines of a corpus that repeat each other."""
    return hashlib.blake2b(repr(replace(example, id=0, origin="")).encode(), digest_size=12).hexdigest()
