"""How much a model has lost in training, apart from the words that its requirements concern."""

from collections.abc import Sequence

from sacrebleu import corpus_chrf

from seqrl.core.translator import Translator
from seqrl.records import Example
from seqrl.requirements.meaning import outside_advice
from seqrl.requirements.repair import FIRST_BEAM, Repair
from seqrl.requirements.requirement import Requirements
from seqrl.search import Searcher, Translation

# In points of chrF. Against a model's own outputs every change counts as a loss, so that scale is much wider.
MOST_WITH_REFERENCES, MOST_WITHOUT = 2.0, 12.0


class Damage:
    """The chrF that is lost against a corpus's mended references or, without any, the mended `untuned` outputs."""

    def __init__(
        self,
        requirements: Requirements,
        starting_model: Translator,
        searcher: Searcher,
        examples: Sequence[Example],
        untuned: Sequence[Translation],
    ) -> None:
        self._requirements, self._examples = requirements, examples
        has_references = any(example.references for example in examples)
        self.default_bound = MOST_WITH_REFERENCES if has_references else MOST_WITHOUT
        rights = dict(enumerate(untuned))
        if has_references:
            rights = {n: Translation(e.references[0], finished=True) for n, e in enumerate(examples) if e.references}
        failing = [place for place in rights if requirements.is_mendable(examples[place], rights[place].text)]
        repair = Repair(requirements, searcher, FIRST_BEAM)
        mended = repair(starting_model, [examples[n] for n in failing], [rights[n] for n in failing], has_references)
        rights |= {place: output for place, output in zip(failing, mended, strict=True) if output}
        # Where an untuned output still fails, as for its length, nothing says which words may change.
        self._rights = {
            place: self._outside(place, right.text)
            for place, right in rights.items()
            if has_references or requirements.passes(examples[place], right.text, right.finished)
        }
        self._starting_chrf = self._chrf([output.text for output in untuned]) if has_references else 100.0

    def __call__(self, texts: Sequence[str]) -> float:
        """Below 0 if the model has gained."""
        return self._starting_chrf - self._chrf(texts)

    def _chrf(self, texts: Sequence[str]) -> float:
        outputs, rights = [self._outside(place, texts[place]) for place in self._rights], list(self._rights.values())
        return corpus_chrf(outputs, [rights]).score if any(rights) else 100.0

    def _outside(self, place: int, text: str) -> str:
        return outside_advice(text, self._requirements.advice(self._examples[place], text))
