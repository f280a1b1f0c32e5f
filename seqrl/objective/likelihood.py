"""What cross-entropy learns from under requirements: references, mended where they fail, or else a search's outputs."""

from dataclasses import dataclass, replace
from math import ceil

import torch
from torch import Tensor

from seqrl.core.translator import Translator
from seqrl.errors import require
from seqrl.objective.exploration import ATTEMPTS
from seqrl.records import Batch, Example, TokenScores
from seqrl.requirements.repair import Repair, likeness
from seqrl.requirements.requirement import Requirements
from seqrl.search import Searcher, Translation, translate
from seqrl.search.strategies.base import Greedy

FAILING_WEIGHT = 0.1  # of a reference that fails. Weights are relative, so a corpus in which all fail loses nothing.
OTHERS_SHARE = 0.25  # further sources for each that gets advice, so that the model keeps what no rule speaks of
# A search's output that has less than this of the model's own is taken for a hallucination, unless that one is short.
LEAST_LIKENESS, SHORT = 0.25, 20
LEAST_KEPT = 0.5  # of a reference, for a search to have mended it


@dataclass
class Lesson:
    batch: Batch  # with references
    weights: Tensor  # [B] how much each counts

    def weigh(self, scores: TokenScores, by_sentence: bool) -> tuple[TokenScores, Tensor]:
        """The references' scores [B, 1, T] times their weights, and what their sum is divided by."""
        assert scores.mean_log_probs is not None
        weights = self.weights[:, None, None]
        weighted = TokenScores(weights * scores.log_probs, scores.mask, weights * scores.mean_log_probs)
        return weighted, (weights if by_sentence else weights * scores.mask).sum()


class Lessons:
    """`searcher` draws the samples, and its rules hold in the other searches too."""

    def __init__(self, requirements: Requirements, searcher: Searcher) -> None:
        self._requirements, self._repair = requirements, Repair(requirements, searcher, ATTEMPTS)
        self._greedy = replace(searcher, strategy=Greedy(), temperature=1.0)

    def from_references(self, translator: Translator, batch: Batch) -> Lesson:
        if (examples := self._mended(translator, batch.examples)) != batch.examples:
            batch = translator.collate(examples).to(batch.prompt.device)
        self._requirements.prepare((example, example.references[:1]) for example in batch.examples)
        weights = [1.0 if self._requirements.reference_passes(e) else FAILING_WEIGHT for e in batch.examples]
        # At least 1, which is the least that a loss is divided by.
        return Lesson(batch, torch.tensor(weights, device=batch.prompt.device) / FAILING_WEIGHT)

    def from_search(self, translator: Translator, finder: Translator, batch: Batch) -> Lesson:
        """The outputs that `finder` gives under the requirements take the place of references."""
        require(
            translator.vocabulary_for(batch.examples[0]).only_text,
            "without references, cross-entropy learns from a search's texts, which lack this model's tags or draft. "
            "Set lambda_ratio to 1, and schedule.likelihood_steps to 0",
        )
        examples = self._worth_searching(batch.examples)
        own = translate(translator, self._greedy, examples)
        found = self._repair(finder, examples, [[one] for one in own])
        taught = [
            replace(example, references=[new.text])
            for example, old, new in zip(examples, own, found, strict=True)
            if new and (len(old.text) < SHORT or not old.finished or likeness(new.text, old.text) >= LEAST_LIKENESS)
        ]
        taught = [example for example in taught if _fits(translator, example)]
        # With nothing to learn, the loss still needs a graph for `backward`.
        part = translator.collate(taught or [replace(examples[0], references=[""])]).to(batch.prompt.device)
        return Lesson(part, part.prompt.new_full((len(part),), bool(taught), dtype=torch.float32))

    def _mended(self, translator: Translator, examples: list[Example]) -> list[Example]:
        """A reference that fails still shows everything else, so a search changes just what a guard advises."""
        failing = [place for place, example in enumerate(examples) if self._is_mendable(translator, example)]
        earlier = [[Translation(examples[place].references[0], finished=True)] for place in failing]
        found = self._repair(translator, [examples[place] for place in failing], earlier, faithful=True)
        examples = list(examples)
        for place, [old], new in zip(failing, earlier, found, strict=True):
            mended = new and replace(examples[place], references=[new.text])
            if mended and likeness(mended.references[0], old.text) >= LEAST_KEPT and _fits(translator, mended):
                examples[place] = mended
        return examples

    def _is_mendable(self, translator: Translator, example: Example) -> bool:
        advising = (one for one in self._requirements if one.advises and one.applies(example))
        fails = any(one.credit(example, example.references[0]) < 1 for one in advising)
        return fails and translator.vocabulary_for(example).only_text  # a search gives no more than that

    def _worth_searching(self, examples: list[Example]) -> list[Example]:
        """Where guards give advice, a search is mostly spent on the sources to which they apply."""
        if not (advising := [one for one in self._requirements if one.advises]):
            return examples
        wanted = [any(one.applies(example) for one in advising) for example in examples]
        order = sorted(range(len(examples)), key=lambda place: not wanted[place])
        return [examples[place] for place in order[: max(1, ceil((1 + OTHERS_SHARE) * sum(wanted)))]]


def _fits(translator: Translator, example: Example) -> bool:
    return translator.lengths([example])[0] <= translator.max_length
