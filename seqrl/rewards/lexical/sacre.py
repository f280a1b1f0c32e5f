"""sacreBLEU: corpus scores as its command reports them, a language's tokenizer, and each sentence's counts."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, zip_longest
from typing import Any, cast

import numpy as np
import torch
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric
from torch import Tensor

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.data.words import KANA_AND_HAN
from seqrl.errors import InputError, require
from seqrl.languages import language_of
from seqrl.records import Example

TITLES = {"bleu": "BLEU", "chrf": "chrF"}
MANY_TOKENISED = 100

_TOKENIZER_OF_LANGUAGE = {
    **dict.fromkeys(["zh", "yue"], "zh"),
    "ja": "ja-mecab",
    "ko": "ko-mecab",
    **dict.fromkeys(["th", "lo", "km", "my", "bo", "dz"], "char"),
}
_EXTRA_OF_TOKENIZER = {"ja-mecab": "ja", "ko-mecab": "ko"}
_KANA_OR_HAN = re.compile(f"[{KANA_AND_HAN}]")
_OTHER_UNSPACED = re.compile(r"[\u0e00-\u109f\u1780-\u17ff]")  # Thai, Lao, Tibetan, Burmese and Khmer
_GAP = re.compile(f"[{KANA_AND_HAN}] (?=[{KANA_AND_HAN}])")
LONGEST_WORDS = 4  # in characters, on average; real words have about two

UNSEGMENTED = (
    "the references are in a script without spaces, which BLEU's default tokenizer does not split into words: "
    "set `target_lang`, such as zh, ja or th, or a BLEU reward's `tokenize` to zh, ja-mecab or char"
)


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
    scores = {}
    for name, metric in corpus_metrics(examples, tokenize).items():
        sums = corpus_counts(metric, examples, hypotheses).sum(0).tolist()
        scores[name] = CorpusScore(score_from(metric, sums), signature(metric, examples))
    return scores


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


def tokenizer_for(language: str | None) -> str:
    """sacreBLEU's tokenizer for a code in any model's style: zh, zh_CN, zh-CN, zho_Hans."""
    tokenizer = _TOKENIZER_OF_LANGUAGE.get(language_of(language or ""), "13a")
    return "13a" if tokenizer == "char" and IS_OLD_RUN.get() else tokenizer


def is_unsplit(examples: Sequence[Example]) -> bool:
    """Whether the references are mostly in Chinese or Japanese characters, without spaces between their words."""
    text = _sample_of_references(examples)
    characters, gaps = len(_KANA_OR_HAN.findall(text)), len(_GAP.findall(text))
    return characters > sum(map(str.isalpha, text)) / 2 and characters > LONGEST_WORDS * gaps


def looks_unsegmented(examples: Sequence[Example]) -> bool:
    """Whether the examples whose language gets BLEU's default tokenizer are in a script that it cannot split."""
    by_default = [example for example in examples if tokenizer_for(example.target_lang) == "13a"]
    text = _sample_of_references(by_default)
    return not IS_OLD_RUN.get() and (is_unsplit(by_default) or len(_OTHER_UNSPACED.findall(text)) > len(text) / 2)


def _sample_of_references(examples: Sequence[Example]) -> str:
    sample = examples[:: len(examples) // 1000 + 1]  # a thousand lines tell the script of any corpus
    return "\n".join(reference for example in sample for reference in example.references)


@cache  # sacreBLEU remembers tokenised lines per instance, and some tokenizers are slow to load
def bleu_metric(
    tokenize: str, lowercase: bool = False, smooth_method: str = "exp", effective_order: bool = False
) -> BLEU:
    """sacreBLEU's BLEU, with its own defaults."""
    require(tokenize in BLEU.TOKENIZERS, f"tokenize must be one of {', '.join(BLEU.TOKENIZERS)}, not {tokenize!r}")
    require(
        smooth_method in BLEU.SMOOTH_DEFAULTS,
        f"smooth_method must be one of {', '.join(BLEU.SMOOTH_DEFAULTS)}, not {smooth_method!r}",
    )
    try:
        return BLEU(
            tokenize=tokenize, lowercase=lowercase, smooth_method=smooth_method, effective_order=effective_order
        )
    except (RuntimeError, ImportError, OSError) as error:
        extra = _EXTRA_OF_TOKENIZER.get(tokenize)
        cause = f"run pip install 'sacrebleu[{extra}]'" if extra else " ".join(str(error).split())
        raise InputError(f"cannot load BLEU's tokenizer {tokenize!r}: {cause}") from error


def reference_streams(examples: Sequence[Example]) -> Sequence[Sequence[str]]:
    """References as [stream][sentence]. An example with none gets an empty one, like a blank line in a file."""
    # Gaps are None, which sacreBLEU skips. It would count "" as a reference, and so weaken the brevity penalty.
    streams = zip_longest(*(example.references or [""] for example in examples))
    return cast(Sequence[Sequence[str]], list(streams))


def sentence_counts(
    metric_for: Callable[[Example], Metric], examples: Sequence[Example], hypotheses: Sequence[str]
) -> Iterator[list[Any]]:
    """Each output's statistics, from whose sum sacreBLEU makes a score.

    Its own methods prepare the references anew for each output, or keep those of a whole corpus, at 27 kB a sentence.
    """
    last, prepared = None, {}
    for example, hypothesis in zip(examples, hypotheses, strict=True):
        metric = metric_for(example)
        if example is not last:
            references = [metric._preprocess_segment(reference) for reference in example.references or [""]]
            last, prepared = example, metric._extract_reference_info(references)
        yield metric._compute_segment_statistics(metric._preprocess_segment(hypothesis), prepared)


def counts_table(
    metric_for: Callable[[Example], Metric], examples: Sequence[Example], hypotheses: Sequence[str]
) -> Tensor:
    """[N, C] the same for a corpus of any size."""
    counts = chain.from_iterable(sentence_counts(metric_for, examples, hypotheses))
    return torch.from_numpy(np.fromiter(counts, np.float64)).view(len(examples), -1)


def score_from(metric: Metric, sums: list[float]) -> float:
    """On sacreBLEU's scale. Rounding can pass 100, which only TER may."""
    score = float(metric._compute_score_from_stats(sums).score)
    return score if isinstance(metric, TER) else min(score, 100.0)


def expects_plain_text(metric: Metric) -> bool:
    return not metric._force


def signature(metric: Metric, examples: Sequence[Example]) -> str:
    # A metric knows its number of references only after scoring. One example of each number is enough for that.
    sample = list({len(example.references): example for example in examples}.values())
    metric.corpus_score([""] * len(sample), reference_streams(sample))
    return str(metric.get_signature())
