"""What the data modules share: which corpora a stage needs, and keeping validation and test apart from training."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass, replace
from itertools import compress
from typing import Any, Generic

import numpy as np
import torch
from pytorch_lightning import LightningDataModule

from seqrl.data import Corpus, FileFormat, hold_out
from seqrl.data.catalogues.opening import paths_of
from seqrl.data.corpus import uses_of
from seqrl.data.readers.unused_options import Use, warn_of_unused
from seqrl.data.split import Mask, Numbers, Record, source_keys
from seqrl.data.training_set import first_origins
from seqrl.errors import require
from seqrl.records import Example
from seqrl.runs.results import Overlap, describe_overlap

log = logging.getLogger(__name__)

Files = str | list[str] | None


class Corpora(LightningDataModule, ABC, Generic[Record]):
    """Reads each split of `files` once. A subclass says how, and makes the batches."""

    def __init__(
        self,
        files: Mapping[str, Any],
        format: FileFormat,
        val_size: int | None,
        batch_size: int,
        eval_batch_size: int,
        keep_overlap: bool | None,
    ) -> None:
        super().__init__()
        require(batch_size >= 1, f"batch_size must be at least 1, not {batch_size}")
        require(eval_batch_size >= 1, f"eval_batch_size must be at least 1, not {eval_batch_size}")
        require(val_size is None or val_size >= 0, f"val_size must be at least 0, not {val_size}")
        require(
            not (files["val"] and val_size), "val_size holds out a part of train, so it cannot be combined with val"
        )
        self.files, self.format, self.val_size = files, format, val_size
        self.batch_size, self.eval_batch_size = batch_size, eval_batch_size
        self.keep_overlap = bool(keep_overlap)
        self.examples: dict[str, Sequence[Record]] = {}
        self.overlaps: list[Overlap] = []

    @abstractmethod
    def _read(self, split: str) -> Sequence[Record]:
        """A split's examples. What the module cannot use is refused."""

    @abstractmethod
    def _loader(self, split: str) -> Iterable[Any]: ...

    def setup(self, stage: str) -> None:
        assert self.trainer is not None
        self.load(stage, self.trainer.lightning_module)

    def load(self, stage: str, module: Any) -> None:
        """Read the corpora that `stage` needs, once, and refuse what the module cannot use."""
        self._module = module
        if not self.examples:
            self.seed = torch.initial_seed()  # training seeds the generator anew for each batch
            warn_of_unused(self.format, self._uses(), "data.")
        needed = {"fit": "train", "validate": "val" if self.files["val"] else "train"}.get(stage, stage)
        option = "val" if stage == "validate" else needed
        require(bool(self.files.get(needed)), f"{getattr(stage, 'value', stage)} needs a corpus: give data.{option}")
        for split in ("val", "test", "train") if stage == "fit" else (needed,):  # the largest last
            if self.files[split] and split not in self.examples:
                self.examples[split] = self._read(split)
                if split == "train" and not self.files["val"] and (held := self._hold_out()):
                    total = len(held) + len(self.examples["train"])
                    log.info("Holding out %d of %d training examples for validation.", len(held), total)
                    self.examples["val"] = held
                if split == "train":  # after holding out, which must not depend on the test corpus
                    self._separate()

    def paths(self) -> list[str]:
        """Every file that the options name."""
        return [path for name in _strings(list(self.files.values())) for path in paths_of(name)]

    def train_dataloader(self) -> Iterable[Any]:
        return self._loader("train")

    def val_dataloader(self) -> Iterable[Any]:
        return self._loader("val") if "val" in self.examples else []

    def test_dataloader(self) -> Iterable[Any]:
        return self._loader("test")

    def _uses(self) -> Iterator[Use]:
        """The files of every split. A corpus's own options are checked on the way."""
        for split, corpora in self.files.items():
            for corpus in corpora if split != "predict" or corpora != self.files["test"] else ():
                uses = [replace(use, own_options=()) for use in uses_of(corpus)]
                warn_of_unused(FileFormat().with_options(vars(corpus)), uses, f"data.{split}: ")
                yield from uses_of(corpus)

    def _size_to_hold_out(self, examples: int) -> int:
        return min(examples // 20, 500) if self.val_size is None else self.val_size

    def _hold_out(self) -> Sequence[Record]:
        """The split is the same for every run, so that runs can be compared."""
        train = self.examples["train"]
        self.examples["train"], held = hold_out(train, self._size_to_hold_out(len(train)), seed=0)
        return held

    def _separate(self) -> None:
        """Takes the scored sources out of the training data, or a score would reward learning them by heart."""
        for split in filter(self.examples.__contains__, ("val", "test")):
            inputs = [(place, text) for place, line in enumerate(self.examples[split]) for text in self._inputs(line)]
            places, scored = np.array([place for place, _ in inputs]), source_keys(text for _, text in inputs)
            for option, keys in self._training_keys().items():
                if not (is_scored := np.isin(keys, scored)).any():
                    continue
                shared = set(places[np.isin(scored, keys[is_scored])])
                is_kept = self.keep_overlap and self.files[split]
                counts = {"shared": len(shared), "total": len(self.examples[split])}
                counts["left_out"] = 0 if is_kept else int(is_scored.sum())
                self.overlaps.append({"split": split, "training": option, **counts})
                if is_kept:
                    log.warning("%s", describe_overlap(self.overlaps[-1]))
                    continue
                require(
                    not is_scored.all(),
                    f"every source of {option} is in data.{split} too, which leaves nothing to train on. Give other "
                    f"sentences as data.{split}, or set data.keep_overlap to true",
                )
                self._drop(option, is_scored, f"whose source is in data.{split}")

    def _inputs(self, line: Record) -> Sequence[Example]:
        """The forms in which a model may meet a scored line."""
        return [line]

    def _training_keys(self) -> dict[str, Numbers]:
        """Those of each training corpus's sources, by its option."""
        return {"data.train": source_keys(self.examples["train"])}

    def _drop(self, option: str, unwanted: Mask, why: str) -> None:
        train = self.examples["train"]
        self.examples["train"], bad = list(compress(train, ~unwanted)), list(compress(train, unwanted))
        log.warning("Leaving out %d of %d examples of %s %s: %s", len(bad), len(train), option, why, first_origins(bad))


def _strings(option: Any) -> Iterator[str]:
    if isinstance(option, str):
        yield option
    elif isinstance(option, Corpus):
        yield from _strings([option.files, option.documents])
    elif isinstance(option, list) or is_dataclass(option):
        for part in option if isinstance(option, list) else vars(option).values():
            yield from _strings(part)
