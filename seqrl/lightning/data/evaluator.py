"""An evaluator's data: text to pretrain on, and scores, ranked pairs and errors made from parallel text to fit to."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from random import Random
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqrl.data import Corpus, FileFormat, MLMCollator
from seqrl.data.batching import Batching
from seqrl.data.corpus import uses_of
from seqrl.data.judgements import RANKING_ROLES, SCORE_ROLES, Judgement, read_rankings, read_scores
from seqrl.data.readers.file_format import Columns
from seqrl.data.readers.unused_options import Use
from seqrl.data.training_set import first_origins
from seqrl.errors import require
from seqrl.evaluator.corruptions import TRAINING_KINDS, Corruptions
from seqrl.evaluator.network import Head
from seqrl.lightning.data.splits import Corpora, Files
from seqrl.lightning.loaders import EvaluationBatches, TrainingBatches
from seqrl.lightning.modules.evaluator import EvaluatorModule, PretrainingModule
from seqrl.records import Example
from seqrl.rewards.neural.evaluator import Unread

log = logging.getLogger(__name__)

ERRORS_PER_PAIR = 3


class PretrainingData(Corpora[Example]):
    """Each corpus is one file of text, or pairs: two line-aligned files, or a table.

    Args:
        train: The training corpus. Both sides of a pair are masked.
        val: The validation corpus. Without one, a part of `train` is held out.
        test: The test corpus. `fit` scores it before training and with the best model.
        columns: What a table's source and target are called.
        encoding: That of text files, such as cp1252 or utf-16.
        separator: What stands between a table's cells. By default the header shows it.
        quoted: Whether quotation marks wrap a table's cells, as in CSV, or are text. By default the file shows it.
        mlm_probability: The share of the tokens to predict.
        whole_word: Hide all tokens of a word together.
        val_size: How many examples to hold out without `val`. The default is 5%, and at most 500.
        batch_size: Examples in a training batch.
        eval_batch_size: Examples in any other batch.
        keep_overlap: Train also on the examples whose source is in `val` or `test`. By default they are left out.
    """

    _module: PretrainingModule

    def __init__(
        self,
        train: Files = None,
        val: Files = None,
        test: Files = None,
        *,
        columns: Columns | None = None,
        encoding: str = "utf-8",
        separator: str | None = None,
        quoted: bool | None = None,
        mlm_probability: float = 0.15,
        whole_word: bool = False,
        val_size: int | None = None,
        batch_size: int = 32,
        eval_batch_size: int = 32,
        keep_overlap: bool | None = None,
    ) -> None:
        format = FileFormat(columns, encoding, separator, quoted)
        splits = {"train": train, "val": val, "test": test}
        super().__init__(splits, format, val_size, batch_size, eval_batch_size, keep_overlap)
        require(0 < mlm_probability <= 1, f"mlm_probability must be above 0 and at most 1, not {mlm_probability}")
        self.mlm_probability, self.whole_word = mlm_probability, whole_word
        self._masked_once: dict[str, list[dict[str, Tensor]]] = {}

    def _read(self, split: str) -> list[Example]:
        examples = _read_without_blanks(self.files[split], self.format, f"data.{split}", translations=1)
        unread = Unread("the encoder", self._module.network.segments.tokenizer)
        unread.watch(examples, [" ".join([example.source, *example.references[:1]]) for example in examples])
        unread.warn(f"data.{split}")
        return examples

    def _uses(self) -> Iterator[Use]:
        for files in filter(None, self.files.values()):
            yield from uses_of(Corpus(files), ("source", "target"))

    def _loader(self, split: str) -> Iterable[Any]:
        segments = self._module.network.segments
        inputs = [(example.source, *example.references[:1]) for example in self.examples[split]]
        collator = partial(MLMCollator, segments.tokenizer, self.mlm_probability, whole_word=self.whole_word)
        if split == "train":
            mask = collator(pad_fn=segments.pad)
            batching = Batching([len(inputs)], self.batch_size, np.array(segments.lengths(inputs)))
            return TrainingBatches(
                batching, lambda at, _: mask(segments([inputs[n] for n in at])), self.seed, self.trainer
            )
        if split not in self._masked_once:  # so that the scores of any two steps can be compared
            mask, size = collator(pad_fn=segments.pad, seed=0), self.eval_batch_size
            rows = sorted(segments(inputs), key=lambda row: len(row["input_ids"]))
            self._masked_once[split] = [mask(rows[start : start + size]) for start in range(0, len(rows), size)]
        return EvaluationBatches(self._masked_once[split], 1, itemgetter(0), self.trainer)


@dataclass(frozen=True)
class Judgements:
    """Any of three kinds of data.

    Args:
        scores: A table with source, hypothesis and score.
        rankings: A table with source, better and worse.
        parallel: A parallel corpus, whose translations are ranked above errors that are made from them.
    """

    scores: str | None = None
    rankings: str | None = None
    parallel: Files = None

    def __bool__(self) -> bool:
        return bool(self.scores or self.rankings or self.parallel)


class EvaluatorData(Corpora[Judgement]):
    """Scores train the score head. Rankings and parallel text train the rank head.

    Args:
        train: The training data.
        val: The validation data. Without any, a part of `train` is held out.
        test: The test data. `fit` scores it before training and with the best model.
        columns: What the tables call source, target, hypothesis, score, better and worse.
        encoding: That of text files, such as cp1252 or utf-16.
        separator: What stands between a table's cells. By default the header shows it.
        quoted: Whether quotation marks wrap a table's cells, as in CSV, or are text. By default the file shows it.
        errors: The kinds of error to make from parallel text. By default all but fixed, appended, spliced,
            untranslated and misspelled.
        errors_per_pair: How many to make from each translation, anew in each epoch.
        val_size: How many examples to hold out without `val`. The default is 5%, and at most 500.
        batch_size: Rows of the files in a training batch.
        eval_batch_size: Rows in any other batch.
        keep_overlap: Train also on the examples whose source is in `val` or `test`. By default they are left out.
        allow_cuts: Take what fits of an input that is too long. By default `train` goes without it, and it is refused
            in `val` and `test`.
    """

    _module: EvaluatorModule

    def __init__(
        self,
        train: Judgements = Judgements(),
        val: Judgements = Judgements(),
        test: Judgements = Judgements(),
        *,
        columns: Columns | None = None,
        encoding: str = "utf-8",
        separator: str | None = None,
        quoted: bool | None = None,
        errors: list[str] | None = None,
        errors_per_pair: int = ERRORS_PER_PAIR,
        val_size: int | None = None,
        batch_size: int = 16,
        eval_batch_size: int = 128,
        keep_overlap: bool | None = None,
        allow_cuts: bool | None = None,
    ) -> None:
        format = FileFormat(columns, encoding, separator, quoted)
        splits = {"train": train, "val": val, "test": test}
        super().__init__(splits, format, val_size, batch_size, eval_batch_size, keep_overlap)
        require(errors_per_pair >= 1, f"errors_per_pair must be at least 1, not {errors_per_pair}")
        self.errors_per_pair, self.allow_cuts = errors_per_pair, allow_cuts
        self.errors = Corruptions([], TRAINING_KINDS if errors is None else errors).kinds
        changed = {"errors": errors is not None, "errors_per_pair": errors_per_pair != ERRORS_PER_PAIR}
        for option, is_changed in changed.items():
            if is_changed and not any(files.parallel for files in self.files.values()):
                log.warning("data.%s has no effect, because errors are made from parallel text only.", option)
        needed: dict[Head, object] = {"score": train.scores, "rank": train.rankings or train.parallel}
        self.heads = [head for head, files in needed.items() if files] or None  # what the training data teaches

    def load(self, stage: str, module: Any) -> None:
        super().load(stage, module)
        for split, judgements in self.examples.items():
            where = f"data.{split}" if self.files[split] else "the part that data.val_size holds out"
            scores = {judgement.score for judgement in judgements} - {None}
            require(split == "train" or len(scores) != 1, f"{where}: a correlation needs two different scores")
            if parallel := list(filter(_is_parallel, judgements)):
                corruptions = Corruptions([pair.hypothesis for pair in parallel], self.errors)
                require(
                    any(self._spoiled(pair, corruptions, 0).worse for pair in parallel),
                    f"{where}: no error of data.errors ({', '.join(self.errors)}) can be made from its translations",
                )

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        return batch  # it is text

    def _read(self, split: str) -> list[Judgement]:
        files, with_reference = self.files[split], self._module.network.with_reference
        judgements = read_scores(files.scores, self.format, with_reference) if files.scores else []
        if files.rankings:
            judgements += read_rankings(files.rankings, self.format, with_reference)
        if files.parallel:
            for example in _read_without_blanks(
                files.parallel, self.format, f"data.{split}.parallel", 1 + with_reference
            ):
                require(
                    len(example.references) > with_reference,
                    f"{example.describe()} needs a translation"
                    + with_reference * " and a second one as its reference, because with_reference is set",
                )
                good, *references = example.references
                judgements.append(Judgement(example.source, references, origin=example.origin, hypothesis=good))
        judgements = judgements if self.allow_cuts else self._whole(judgements, split)
        if split == "train":
            self._module.network.scale_to(judgements)
        unread = Unread("the encoder", self._module.network.segments.tokenizer)
        texts = ([row.source, row.hypothesis, *row.worse, *row.references[:with_reference]] for row in judgements)
        unread.watch(judgements, list(map(" ".join, texts)))
        unread.warn(f"data.{split}")
        return judgements

    def _whole(self, judgements: list[Judgement], split: str) -> list[Judgement]:
        """Those that the encoder reads to their end. It would learn another's score for a text that it never saw."""
        network = self._module.network
        rows = [(place, text) for place, row in enumerate(judgements) for text in (row.hypothesis, *row.worse)]
        fits = network.segments.fit([network.input_for(judgements[place], text) for place, text in rows])
        if not (too_long := {place for (place, _), is_whole in zip(rows, fits, strict=True) if not is_whole}):
            return judgements
        which = (
            f"{len(too_long):,} of {len(judgements):,} examples of data.{split} are longer than the encoder's "
            f"{network.segments.max_length} tokens, the first at {judgements[min(too_long)].origin}"
        )
        can_leave_out = split == "train" and len(too_long) < len(judgements)
        require(can_leave_out, f"{which}. Shorten or remove them, or set data.allow_cuts to take what fits")
        log.warning("%s. They are left out.", which)
        return [judgement for place, judgement in enumerate(judgements) if place not in too_long]

    def _uses(self) -> Iterator[Use]:
        reference = ["target"] * self._module.network.with_reference
        for files in self.files.values():
            for table, roles in ((files.scores, SCORE_ROLES), (files.rankings, RANKING_ROLES)):
                if table:
                    yield Use(table, [*roles, *reference])
            if files.parallel:
                yield from uses_of(Corpus(files.parallel), ("source", "target"))

    def _loader(self, split: str) -> Iterable[Any]:
        judgements = self.examples[split]
        corruptions = Corruptions([pair.hypothesis for pair in filter(_is_parallel, judgements)], self.errors)

        def with_errors(batch: Sequence[Judgement]) -> list[Judgement]:
            seed = int(torch.randint(2**62, ())) if split == "train" else 0  # every validation meets the same errors
            return [self._spoiled(row, corruptions, seed) if _is_parallel(row) else row for row in batch]

        if split != "train":
            return EvaluationBatches(judgements, self.eval_batch_size, with_errors, self.trainer)
        lengths = self._module.network.segments.lengths([(row.source, row.hypothesis) for row in judgements])
        batching = Batching([len(judgements)], self.batch_size, np.array(lengths))
        return TrainingBatches(
            batching, lambda at, _: with_errors([judgements[n] for n in at]), self.seed, self.trainer
        )

    def _spoiled(self, judgement: Judgement, corruptions: Corruptions, seed: int) -> Judgement:
        random = Random(f"{seed} {judgement.source}")
        errors = corruptions.draw(judgement.source, judgement.hypothesis, self.errors_per_pair, random)
        return replace(judgement, worse=errors)


def _read_without_blanks(files: str | list[str], format: FileFormat, option: str, translations: int) -> list[Example]:
    """Leaves out what has no source or, in a parallel corpus, no reference. Only so many references are used."""
    examples = list(Corpus(files).stream(format))
    parallel = any(example.references for example in examples)
    kept = [example for example in examples if example.source and (example.references or not parallel)]
    blank = [example for example in examples if not example.source or (parallel and not example.references)]
    require(bool(kept), f"{option} has only examples with an empty side: {first_origins(blank)}")
    if blank:
        message = "Leaving out %d of %d examples of %s with an empty side: %s"
        log.warning(message, len(blank), len(examples), option, first_origins(blank))
    if surplus := [example for example in kept if len(example.references) > translations]:
        message = "%d examples of %s have more translations than the %d that it uses: %s"
        log.warning(message, len(surplus), option, translations, first_origins(surplus))
    return kept


def _is_parallel(judgement: Judgement) -> bool:
    return judgement.score is None and not judgement.worse
