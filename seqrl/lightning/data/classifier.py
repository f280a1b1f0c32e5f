"""The labelled texts that a classifier is fitted to."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from random import Random
from typing import Any

import numpy as np
import torch

from seqrl.data import FileFormat
from seqrl.data.batching import Batching
from seqrl.data.judgements import LABEL_ROLES, SPOILED, Labelled, labels_of, read_labelled, readable
from seqrl.data.readers.file_format import Columns
from seqrl.data.readers.unused_options import Use
from seqrl.errors import require
from seqrl.evaluator.classifier import SPOILING_KINDS, spoiled
from seqrl.evaluator.corruptions import Corruptions
from seqrl.lightning.data.splits import Corpora
from seqrl.lightning.loaders import EvaluationBatches, TrainingBatches
from seqrl.lightning.modules.evaluator import ClassifierModule
from seqrl.rewards.neural.evaluator import Unread

log = logging.getLogger(__name__)


class ClassifierData(Corpora[Labelled]):
    """Each split is a table with the columns text and label.

    Args:
        train: The training data.
        val: The validation data. Without any, a part of `train` is held out.
        test: The test data. `fit` scores it before training and with the best model.
        columns: What the tables call text and label.
        encoding: That of text files, such as cp1252 or utf-16.
        separator: What stands between a table's cells. By default the header shows it.
        quoted: Whether quotation marks wrap a table's cells, as in CSV, or are text. By default the file shows it.
        spoiled_share: The share of the texts of which a garbled version is added, with the label spoiled.
        val_size: How many examples to hold out without `val`. The default is 5%, and at most 500.
        batch_size: Rows of the file in a training batch.
        eval_batch_size: Rows in any other batch.
        keep_overlap: Train also on the texts that are in `val` or `test`. By default they are left out.
    """

    _module: ClassifierModule

    def __init__(
        self,
        train: str | None = None,
        val: str | None = None,
        test: str | None = None,
        *,
        columns: Columns | None = None,
        encoding: str = "utf-8",
        separator: str | None = None,
        quoted: bool | None = None,
        spoiled_share: float = 0.5,
        val_size: int | None = None,
        batch_size: int = 32,
        eval_batch_size: int = 128,
        keep_overlap: bool = False,
    ) -> None:
        format = FileFormat(columns, encoding, separator, quoted)
        files = {"train": train, "val": val, "test": test}
        super().__init__(files, format, val_size, batch_size, eval_batch_size, keep_overlap)
        require(0 <= spoiled_share <= 1, f"spoiled_share must be from 0 to 1, not {spoiled_share}")
        self.spoiled_share = spoiled_share

    @cached_property
    def labels(self) -> list[str] | None:
        """What the training data teaches."""
        return labels_of(read_labelled(self.files["train"], self.format)) if self.files["train"] else None

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        return batch  # it is text

    def _read(self, split: str) -> list[Labelled]:
        rows, segments = read_labelled(self.files[split], self.format), self._module.network.segments
        if len(texts := readable(rows, segments)) < len(rows):
            which = f"{len(rows) - len(texts):,} of {len(rows):,} texts of {self.files[split]}"
            which += f" are longer than the encoder's {segments.max_length} tokens"
            require(split == "train" and bool(texts), f"{which}. Shorten or remove them")
            log.warning("%s. They are left out.", which)
        unread = Unread("the encoder", segments.tokenizer)
        unread.watch(texts, [text.source for text in texts])
        unread.warn(f"data.{split}")
        return texts

    def _uses(self) -> Iterator[Use]:
        return (Use(file, LABEL_ROLES) for file in self.files.values() if file)

    def _loader(self, split: str) -> Iterable[Any]:
        texts, network = self.examples[split], self._module.network
        corruptions = Corruptions([text.source for text in texts], SPOILING_KINDS)
        share = self.spoiled_share if SPOILED in network.outputs else 0

        def with_spoiled(batch: Sequence[Labelled]) -> list[Labelled]:
            random = Random(int(torch.randint(2**62, ())) if split == "train" else 0)  # validation stays the same
            return [*batch, *spoiled(random.sample(batch, round(share * len(batch))), corruptions, random)]

        if split != "train":
            return EvaluationBatches(texts, self.eval_batch_size, with_spoiled, self.trainer)
        lengths = np.array(network.segments.lengths([(text.source,) for text in texts]))
        batching = Batching([len(texts)], self.batch_size, lengths)
        return TrainingBatches(batching, lambda at, _: with_spoiled([texts[n] for n in at]), self.seed, self.trainer)
