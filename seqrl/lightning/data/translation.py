"""A translator's data: reads the corpora, checks them against the model, and makes batches."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, groupby, islice, repeat
from typing import Any, cast

from seqrl.core.translator import Translator
from seqrl.data import Corpus, FileFormat
from seqrl.data.batching import Batching, draw
from seqrl.data.lost_text import LostText
from seqrl.data.readers.file_format import Columns
from seqrl.data.split import Mask, Numbers
from seqrl.data.training_set import TrainingSet
from seqrl.data.translate_input import SEARCH_FIELDS
from seqrl.errors import InputError, require
from seqrl.lightning.data.splits import Corpora
from seqrl.lightning.loaders import EvaluationBatches, TrainingBatches
from seqrl.lightning.modules.translator import TranslatorModule
from seqrl.records import BLOCK, Batch, Example, by_corpus, grouped, in_blocks
from seqrl.rewards.neural.evaluator import warn_of_unread
from seqrl.search import Searcher
from seqrl.search.sentences import sentences_of

log = logging.getLogger(__name__)

Sources = str | list[str] | list[Corpus] | None
DEFAULT_BATCH_SIZE = 16
NAME = re.compile(r"[\w.-]+")  # of a corpus


class TranslationData(Corpora[Example]):
    """Each split is a file, folder or glob, aligned ones as [source, reference, ...], or [{files: ...}, ...].

    Args:
        train: The training corpus. With rewards that need no references, one file of sources is enough.
        val: The validation corpus. Without one, a part of `train` is held out.
        test: The test corpus. `fit` scores it before training and with the best model.
        predict: The sources that `predict` translates. The default is `test`.
        parallel: A corpus for cross-entropy, in place of `train`. Each batch draws as many examples from it.
        columns: A table's columns, as in {source: en, target: de}. Numbers, from 1, mean that it has no header.
        encoding: That of text files, such as cp1252 or utf-16.
        separator: What stands between a table's cells. By default the header shows it.
        quoted: Whether quotation marks wrap a table's cells, as in CSV, or are text. By default the file shows it.
        val_size: How many examples of each corpus to hold out without `val`. The default is 5%, and at most 500.
        batch_size: Sources in each device's training batch. The default is 16, or no limit beside `max_tokens`.
        max_tokens: Make batches of like lengths, whose examples times their longest side have at most this many tokens.
        eval_batch_size: Sources in any other batch.
        keep_overlap: Train also on the examples whose source is in `val` or `test`. By default they are left out.
    """

    _module: TranslatorModule

    def __init__(
        self,
        train: Sources = None,
        val: Sources = None,
        test: Sources = None,
        *,
        predict: Sources = None,
        parallel: Sources = None,
        columns: Columns | None = None,
        encoding: str = "utf-8",
        separator: str | None = None,
        quoted: bool | None = None,
        val_size: int | None = None,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        eval_batch_size: int = 64,
        keep_overlap: bool | None = None,
    ) -> None:
        given = {"train": train, "val": val, "test": test, "predict": predict, "parallel": parallel}
        files = {split: _corpora(sources, split) for split, sources in given.items()}
        require(max_tokens is None or max_tokens >= 1, f"max_tokens must be at least 1, not {max_tokens}")
        super().__init__(
            files | {"predict": files["predict"] or files["test"]},
            FileFormat(columns, encoding, separator, quoted),
            val_size,
            (max_tokens or DEFAULT_BATCH_SIZE) if batch_size is None else batch_size,
            eval_batch_size,
            keep_overlap,
        )
        self.max_tokens = max_tokens
        self._parallel: TrainingSet | None = None

    @property
    def taught(self) -> Sequence[Example]:
        """The corpus that cross-entropy learns from."""
        return self._parallel or self._train

    def predict_dataloader(self) -> Iterable[Any]:
        return self._loader("predict")

    def has_references(self, split: str, translator: Translator) -> bool:
        """By the first lines of the split's corpora, before they are read in full."""
        languages = translator.source_lang, translator.target_lang
        streams = (corpus.stream(self.format, languages, translator.hears) for corpus in self.files[split])
        return any(example.references for stream in streams for example in islice(stream, BLOCK))

    def _read(self, split: str) -> Sequence[Example]:
        if split != "train":
            return self._whole(split)
        translator = self._module.translator
        self._train = TrainingSet(self._streams("train"), translator, "data.train")
        if self.files["parallel"]:
            self._parallel = TrainingSet(self._streams("parallel"), translator, "data.parallel")
            require(bool(self._parallel[0].references), "data.parallel has no references")
            require(self._parallel.groups is None, "data.parallel cannot be combined with this translator")
        require(
            not translator.reads_outputs or bool(self._train[0].references),
            "context: in training, references stand in for the earlier outputs, and data.train has none",
        )
        objective, sample = self._module.objective, self._train.sample()
        objective.check(sample, self._parallel.sample() if self._parallel else ())
        name = "data.train" if len(sample) == len(self._train) else f"A sample of {len(sample):,} lines of data.train"
        warn_of_unread(objective.job.rewards_in_use, name, sample)
        return self._train

    def _hold_out(self) -> Sequence[Example]:
        objective, has_context = self._module.objective, self._module.translator.lookback is not None
        require(
            not (has_context and self.val_size), "val_size would split documents, which context needs: give data.val"
        )
        can_be_scored = self._train[0].references or objective.requirements or objective.own_classifiers
        if has_context or (self.val_size is None and not can_be_scored):
            return []
        held = self._train.hold_out(list(map(self._size_to_hold_out, self._train.sizes)), seed=0)
        return _named_by_pair(held)

    @property
    def _training_sets(self) -> dict[str, TrainingSet]:
        return {corpus.option: corpus for corpus in (self._train, self._parallel) if corpus}

    def _inputs(self, line: Example) -> Sequence[Example]:
        return [line, *sentences_of(self._module.translator, [line])]

    def _training_keys(self) -> dict[str, Numbers]:
        return {option: corpus.source_keys for option, corpus in self._training_sets.items()}

    def _drop(self, option: str, unwanted: Mask, why: str) -> None:
        self._training_sets[option].drop(unwanted, why)

    def _loader(self, split: str) -> Iterable[Any]:
        if split != "train":
            return self._evaluation_batches(split)
        collate = self._module.translator.collate
        train, parallel = self._train, self._parallel
        weights = [corpus.weight for corpus in self.files["train"] if corpus.weight is not None] or None
        lengths = None if self.max_tokens is None else train.lengths()
        batching = Batching(train.sizes, self.batch_size, lengths, self.max_tokens, weights, train.groups)

        @lru_cache(maxsize=1)
        def partners(epoch: int) -> Numbers:
            """The parallel corpus's example for each training example."""
            return draw(len(parallel or ()), epoch * len(train), len(train), self.seed, 0, 2)

        def batch(places: Numbers, epoch: int) -> Batch:
            beside = None if parallel is None else collate(parallel[partners(epoch)[places]])
            return replace(collate(train[places]), parallel=beside)

        repeats = self._module.objective.criterion.updates_per_rollout
        return TrainingBatches(batching, batch, self.seed, self.trainer, repeats)

    def _evaluation_batches(self, split: str) -> Iterable[Any]:
        translator, examples, size = self._module.translator, self.examples[split], self.eval_batch_size
        if split == "predict":  # in order, and whole if a sentence waits for the output before it
            return EvaluationBatches(examples, len(examples) if translator.reads_outputs else size, list, self.trainer)
        groups = grouped(zip(translator.batch_keys(examples) or repeat(None), examples, strict=False))
        parts = [part for group in groups.values() for part in in_blocks(group, size)]
        return EvaluationBatches(parts, 1, lambda batches: translator.collate(batches[0]), self.trainer)

    def _streams(self, split: str) -> list[Iterator[Example]]:
        translator, corpora = self._module.translator, cast(list[Corpus], self.files[split])
        languages = translator.source_lang, translator.target_lang
        streams = [corpus.stream(self.format, languages, translator.hears, split == "predict") for corpus in corpora]
        streams = [chain([next(stream)], stream) for stream in streams]  # a missing file should not wait for the others
        if split == "predict":
            streams = [(replace(example, references=[]) for example in stream) for stream in streams]
        searcher = self._module.objective.searcher if split == "train" else self._module.searcher
        if translator.lookback is None and any(corpus.documents for corpus in corpora):
            log.warning("The documents of data.%s have no effect, because the translator takes no context.", split)
        streams = list(map(translator.read, streams))
        if split == "train":
            streams = [_split_sources(translator, stream) for stream in streams]
        return [_checked(stream, searcher) for stream in streams]

    def _whole(self, split: str) -> list[Example]:
        """A score must cover its whole corpus, so nothing is left out here."""
        examples = [example for stream in self._streams(split) for example in stream]
        for place, example in enumerate(examples):
            example.id = place
        translator = self._module.translator
        lost_text = LostText(translator)
        for block in in_blocks(examples):
            lost_text.watch(block)
            for example, length in zip(block, translator.lengths(block), strict=True):
                if length > translator.max_length:
                    raise InputError(f"{example.describe()} is longer than the translator's max_length")
        lost_text.warn(f"data.{split}")
        for field in SEARCH_FIELDS if split == "predict" else ():
            if any(field in example.extra for example in examples):
                log.warning("The field %r of data.predict has no effect: only seqrl translate follows it.", field)
        return examples if split == "predict" else _named_by_pair(examples)


def _split_sources(translator: Translator, lines: Iterable[Example]) -> Iterator[Example]:
    """Samples are drawn for what the model will be given. A reference is that of a whole line."""
    for has_references, stretch in groupby(lines, key=lambda line: bool(line.references)):
        yield from stretch if has_references else sentences_of(translator, stretch)  # noqa: B031


def _checked(examples: Iterable[Example], searcher: Searcher) -> Iterator[Example]:
    for block in in_blocks(examples):
        searcher.check(block)
        yield from block


def _named_by_pair(examples: list[Example]) -> list[Example]:
    """A corpus of several language pairs is scored as one corpus for each."""
    for places in by_corpus(examples).values():
        corpus = [examples[place] for place in places]
        if len({(example.source_lang, example.target_lang) for example in corpus if example.source}) > 1:
            for example in corpus:
                pair = "-".join(filter(None, (example.source_lang, example.target_lang))) or "other"
                require(bool(NAME.fullmatch(pair)), f"{example.describe()}: {pair!r} are no language codes")
                example.corpus = f"{example.corpus}.{pair}" if example.corpus else pair
    return examples


def _corpora(sources: Any, split: str) -> list[Corpus]:
    """A corpus has a name only if there are several."""
    if not sources:
        return []
    is_list = isinstance(sources, list) and isinstance(sources[0], Corpus)
    corpora: list[Corpus] = sources if is_list else [sources if isinstance(sources, Corpus) else Corpus(sources)]
    names = [corpus.name or str(number) for number, corpus in enumerate(corpora, start=1)]
    for corpus, name in zip(corpora, names, strict=True):
        where = f"data.{split}: the corpus {name!r}"
        require(bool(corpus.files), f"{where} has no files")
        require(bool(NAME.fullmatch(name)), f"{where} needs a name of letters, digits, . _ and -")
        require(names.count(name) == 1, f"{where} shares its name with another")
        require(corpus.weight is None or split == "train", f"{where} has a weight, which only data.train takes")
        require(corpus.weight is None or 0 < corpus.weight < math.inf, f"{where} needs a weight above 0")
        require((corpus.weight is None) == (corpora[0].weight is None), f"{where}: give all corpora a weight, or none")
    for option in ("name", "weight"):
        if len(corpora) == 1 and getattr(corpora[0], option) is not None:
            log.warning("data.%s: %s has no effect, because there is only one corpus.", split, option)
    return [replace(corpus, name=name if corpora[1:] else None) for corpus, name in zip(corpora, names, strict=True)]
