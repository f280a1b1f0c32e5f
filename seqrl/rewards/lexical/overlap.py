"""BLEU, chrF and TER of single sentences, computed by sacreBLEU."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from sacrebleu import metrics
from sacrebleu.metrics.base import Metric

from seqrl.errors import InputError, require
from seqrl.records import Example, grouped
from seqrl.rewards.lexical.sacre import (
    UNSEGMENTED,
    bleu_metric,
    counts_table,
    is_unsplit,
    looks_unsegmented,
    score_from,
    sentence_counts,
    signature,
    tokenizer_for,
)
from seqrl.rewards.reward import ComparedWith, Reward, Scorecard, Tally, is_reference


class Overlap(Reward):
    """A sacreBLEU metric against all of an example's references or against its source, divided by 100.

    As a metric it is sacreBLEU's score of the corpus, divided by 100.
    """

    needs_references = True

    def __init__(self, weight: float = 1.0, name: str | None = None, compare_with: ComparedWith = "reference") -> None:
        super().__init__(weight, name)
        self.needs_references = is_reference(compare_with)
        if not self.needs_references:
            self._measures = f"{self.measures} of the source"

    @abstractmethod
    def metric_for(self, example: Example) -> Metric:
        """The metric that scores this example."""

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        pairs = zip(examples, sentence_counts(self.metric_for, self._compared(examples), hypotheses), strict=True)
        return [self._scaled(self.metric_for(example), counts) for example, counts in pairs]

    def signature(self, examples: Sequence[Example]) -> str:
        """sacreBLEU's signature for these examples; several, joined by commas, if their tokenizers differ."""
        groups = grouped((self.metric_for(example), example) for example in self._compared(examples))
        return ", ".join(signature(metric, group) for metric, group in groups.items())

    def _compared(self, examples: Sequence[Example]) -> Sequence[Example]:
        """With what the outputs are compared with as their references. An example that repeats stays one object."""
        if self.needs_references:
            return examples
        copies = {id(example): replace(example, references=[example.source]) for example in examples}
        return [copies[id(example)] for example in examples]

    def _ignores_case(self, lowercase: bool | None) -> bool:
        """A rewrite moves words to and from the start of a sentence. It must not earn by keeping their old case."""
        return not self.needs_references if lowercase is None else lowercase

    def _scaled(self, metric: Metric, counts: list[float]) -> float:
        return score_from(metric, counts) / 100

    def _corpus_metric(self, example: Example) -> Metric:
        return self.metric_for(example)

    def _tally(self, card: Scorecard) -> Tally:
        counts = counts_table(self.metric_for, self._compared(card.examples), card.hypotheses)
        return Tally.from_counts(counts, partial(self._scaled, self._corpus_metric(card.examples[0])))


class BLEU(Overlap):
    """Sentence BLEU from 0 to 1, with effective order, so that a perfect match scores 1 however short it is.

    Args:
        smooth_method: sacreBLEU's smoothing: add-k (which adds one), exp, floor or none.
        lowercase: Whether to ignore case. By default only against the source.
        tokenize: sacreBLEU's tokenizer, such as 13a, intl, zh, ja-mecab or char. By default the target language's.
        compare_with: The references or, for rewriting, the source without its prefix.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default bleu, or corpus_bleu for CorpusBLEU.
    """

    _measures = "bleu"

    def __init__(
        self,
        *,
        smooth_method: str = "add-k",
        lowercase: bool | None = None,
        tokenize: str | None = None,
        compare_with: ComparedWith = "reference",
        weight: float = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(weight, name, compare_with)
        self.smooth_method = smooth_method
        self.lowercase = self._ignores_case(lowercase)
        self.tokenize = tokenize
        self._metric(language=None)  # refuses bad settings now

    def metric_for(self, example: Example) -> Metric:
        return self._metric(example.target_lang)

    def check(self, examples: Sequence[Example]) -> None:
        super().check(examples)
        if self.tokenize is None and looks_unsegmented(self._compared(examples)):
            raise InputError(f"the reward {self.name!r} would score about 0, because {UNSEGMENTED}")
        for language in {example.target_lang for example in examples}:
            self._metric(language)  # its tokenizer may not be installed

    def _corpus_metric(self, example: Example) -> Metric:
        """Smoothing and effective order are for single sentences."""
        return bleu_metric(self.tokenize or tokenizer_for(example.target_lang), self.lowercase)

    def _metric(self, language: str | None) -> Metric:
        tokenize = self.tokenize or tokenizer_for(language)
        return bleu_metric(tokenize, self.lowercase, self.smooth_method, effective_order=True)


class CorpusBLEU(BLEU):
    """What an output adds to the BLEU of the other sources' outputs that are scored with it.

    With n − 1 others it is the jackknife's pseudo-value, n · BLEU(others and it) − (n − 1) · BLEU(others). That
    averages about the corpus's BLEU, can leave the span 0 to 1, and is sentence BLEU if there are no others.
    """

    name = "corpus_bleu"

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        statistics = sentence_counts(self.metric_for, self._compared(examples), hypotheses)
        counts = torch.tensor([[*row, 1] for row in statistics])  # the last counts outputs
        places: dict[int, int] = {}
        sources = torch.tensor([places.setdefault(id(example), len(places)) for example in examples])
        # Without its own source's outputs, a reward does not depend on the samples that it competes with.
        others = counts.sum(0) - torch.zeros_like(counts).index_add_(0, sources, counts)[sources]

        def weighted(example: Example, row: list[float]) -> float:
            return row[-1] * self._scaled(self.metric_for(example), row[:-1])

        rows = zip(examples, (others + counts).tolist(), others.tolist(), strict=True)
        return [weighted(example, with_it) - weighted(example, without) for example, with_it, without in rows]


class ChrF(Overlap):
    """Sentence chrF from 0 to 1. It counts characters, so it needs no tokenizer.

    Args:
        lowercase: Whether to ignore case. By default only against the source.
        compare_with: The references or, for rewriting, the source without its prefix.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default chrf, or chrf_plus_plus for ChrFPlusPlus.
    """

    name = _measures = "chrf"
    _word_order = 0

    def __init__(
        self,
        *,
        lowercase: bool | None = None,
        compare_with: ComparedWith = "reference",
        weight: float = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(weight, name, compare_with)
        self.metric = metrics.CHRF(lowercase=self._ignores_case(lowercase), word_order=self._word_order)

    def metric_for(self, example: Example) -> Metric:
        return self.metric


class ChrFPlusPlus(ChrF):
    """Sentence chrF++ from 0 to 1: chrF with words and pairs of words."""

    name = "chrf_plus_plus"  # MLflow takes no + in a name
    _word_order = 2

    def check(self, examples: Sequence[Example]) -> None:
        super().check(examples)
        if is_unsplit(self._compared(examples)):
            warnings.warn(
                f"the reward {self.name!r} takes a whole Chinese or Japanese sentence for one word: use ChrF",
                stacklevel=1,
            )


class TER(Overlap):
    """Minus the translation edit rate: 0 for a reference, and −1 or less if every word is wrong.

    Chinese and Japanese are split into characters, if `target_lang` names them.

    Args:
        lowercase: Whether to ignore case, as sacreBLEU does by default.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default ter.
    """

    highest_score = 0.0

    def __init__(self, *, lowercase: bool = True, weight: float = 1.0, name: str | None = None) -> None:
        super().__init__(weight, name)
        self._metrics = {
            asian: metrics.TER(normalized=asian, asian_support=asian, case_sensitive=not lowercase)
            for asian in (False, True)
        }

    def metric_for(self, example: Example) -> Metric:
        return self._metrics[tokenizer_for(example.target_lang) in ("zh", "ja-mecab")]

    def check(self, examples: Sequence[Example]) -> None:
        super().check(examples)
        require(
            not is_unsplit([example for example in examples if self.metric_for(example) is self._metrics[False]]),
            f"the reward {self.name!r} would take a whole sentence for one word, because the references are mostly "
            "Chinese or Japanese: set `target_lang` to zh or ja",
        )

    def _scaled(self, metric: Metric, counts: list[float]) -> float:
        return -super()._scaled(metric, counts)
