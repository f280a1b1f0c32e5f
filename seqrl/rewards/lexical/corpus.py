"""Corpus BLEU and chrF, as the sacrebleu command reports them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from sacrebleu.metrics import CHRF
from sacrebleu.metrics.base import Metric
from torch import Tensor

from seqrl.errors import require
from seqrl.records import Example
from seqrl.rewards.lexical.sacre import (
    bleu_metric,
    counts_table,
    expects_plain_text,
    looks_unsegmented,
    score_from,
    signature,
    tokenizer_for,
)

TITLES = {"bleu": "BLEU", "chrf": "chrF"}
MANY_TOKENISED = 100


@dataclass(frozen=True)
class CorpusScore:
    """A score, and the sacreBLEU settings that reproduce it."""

    score: float  # 0 to 100
    signature: str


def corpus_scores(
    examples: Sequence[Example], hypotheses: Sequence[str], tokenize: str | None = None
) -> dict[str, CorpusScore]:
    """sacreBLEU's default "bleu" and "chrf" for one output per example.

    `tokenize` names BLEU's tokenizer. By default it is the target language's.
    """
    # sacreBLEU would silently score the shorter list.
    require(len(examples) == len(hypotheses), f"cannot score {len(hypotheses)} outputs for {len(examples)} examples")
    require(len(examples) > 0, "cannot score an empty corpus")
    return {
        name: CorpusScore(score_from(m, corpus_counts(m, examples, hypotheses).sum(0).tolist()), signature(m, examples))
        for name, m in corpus_metrics(examples, tokenize).items()
    }


def corpus_counts(metric: Metric, examples: Sequence[Example], hypotheses: Sequence[str]) -> Tensor:
    """[N, C]"""
    looks_tokenised = sum(text.endswith(" .") for text in hypotheses) >= MANY_TOKENISED  # by sacreBLEU's own rule
    if looks_tokenised and expects_plain_text(metric):
        warnings.warn("many outputs end in ' .', and look tokenised, but BLEU expects plain text", stacklevel=1)
    return counts_table(lambda _: metric, examples, hypotheses)


def corpus_metrics(examples: Sequence[Example], tokenize: str | None = None) -> dict[str, Metric]:
    return {"bleu": bleu_metric(tokenize or _tokenizer_of(examples)), "chrf": CHRF()}


def _tokenizer_of(examples: Sequence[Example]) -> str:
    tokenizers = sorted({tokenizer_for(example.target_lang) for example in examples})
    require(
        len(tokenizers) == 1,
        f"the target languages need different BLEU tokenizers ({', '.join(tokenizers)}): choose one with `tokenize`",
    )
    return "char" if looks_unsegmented(examples) else tokenizers[0]  # by words, the score would be about 0
