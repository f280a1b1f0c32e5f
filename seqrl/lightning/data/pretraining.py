"""The text on which an evaluator's encoder is pretrained."""

from collections.abc import Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from torch import Tensor

from seqrl.data import Corpus, FileFormat, MLMCollator
from seqrl.data.corpus import uses_of
from seqrl.data.readers.file_format import Columns
from seqrl.data.readers.unused_options import Use
from seqrl.data.training.batching import Batching
from seqrl.errors import require
from seqrl.lightning.data.splits import Corpora, Files
from seqrl.lightning.loaders import EvaluationBatches, TrainingBatches
from seqrl.lightning.modules.pretraining import PretrainingModule
from seqrl.records import Example
from seqrl.rewards.neural.unread import Unread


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
        examples = self._read_without_blanks(self.files[split], f"data.{split}", translations=1)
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
