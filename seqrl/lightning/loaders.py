"""Each process's batches, and where among them a run is, so that it resumes with the very next one.

All processes get equally many, so that none waits for another that has ended.
"""

import logging
import random
from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from seqrl.data.batching import Batching
from seqrl.data.split import Numbers
from seqrl.lightning.internals import batches_done, is_accumulating, load_training_data, resume_at

log = logging.getLogger(__name__)

Made = TypeVar("Made")


class TrainingBatches(Generic[Made]):
    """Starts wherever the trainer is in its epoch, and seeds the random generators from each batch's place.

    A batch and its step then depend on nothing that came before, so a resumed run needs no generator's state.

    Args:
        batching: Which examples share a batch.
        collate: From their places and the epoch to a batch.
        seed: The run's.
        trainer: Without one, this is the first epoch of one process.
        repeats: How many updates in a row get the same batches. An epoch's leftover batches may share an update.
    """

    def __init__(
        self,
        batching: Batching,
        collate: Callable[[Numbers, int], Made],
        seed: int,
        trainer: Trainer | None,
        repeats: int = 1,
    ) -> None:
        self._batching, self._collate, self._trainer, self.repeats = batching, collate, trainer, repeats
        self._seed = seed if trainer is None else trainer.strategy.broadcast(seed)
        self._rank, self._ranks = (0, 1) if trainer is None else (trainer.global_rank, trainer.world_size)
        self._accumulated = 1 if trainer is None else trainer.accumulate_grad_batches
        self._distinct = ceil(len(batching.epoch(self._seed, 0)) / self._ranks)  # Lightning needs equally long epochs
        self.update: list[Made] = []  # this process's batches in the current update

    def __len__(self) -> int:
        return self._distinct * self.repeats

    def __iter__(self) -> Iterator[Made]:
        epoch, first, end = 0, 0, len(self)
        if (trainer := self._trainer) is not None:
            epoch, end = trainer.current_epoch, int(min(end, trainer.num_training_batches))
            first, _ = batches_done(trainer)
        shuffle = 0 if getattr(trainer, "overfit_batches", 0) else epoch
        batches = self._batching.epoch(self._seed, shuffle)
        for start in range(first, end, self._accumulated):
            places, self.update = range(start, min(start + self._accumulated, end)), []
            for number in map(self._number_at, places):
                _seed_generators(self._seed, shuffle, number, 1)
                self.update.append(self._collate(batches.batch(number), shuffle))
            for place, batch in zip(places, self.update, strict=True):
                _seed_generators(self._seed, epoch, place * self._ranks + self._rank, 2)
                yield batch

    # These tell Lightning that the loader can resume. It has no state of its own.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass

    def _number_at(self, place: int) -> int:
        group, within = divmod(place, self._accumulated * self.repeats)
        first = group * self._accumulated
        return (first + within % min(self._accumulated, self._distinct - first)) * self._ranks + self._rank


class EvaluationBatches(Generic[Made]):
    """The same batches on any number of processes, which take turns. Another process's batch is an empty list."""

    def __init__(
        self, items: Sequence[Any], size: int, collate: Callable[[Any], Made], trainer: Trainer | None
    ) -> None:
        self._items, self._size, self._collate = items, size, collate
        self._rank, self._ranks = (0, 1) if trainer is None else (trainer.global_rank, trainer.world_size)

    def __len__(self) -> int:
        return ceil(len(self._items) / self._size)

    def __iter__(self) -> Iterator[Made | list[Any]]:
        for number in range(len(self)):
            is_own = number % self._ranks == self._rank
            yield self._collate(self._items[number * self._size : (number + 1) * self._size]) if is_own else []


def _seed_generators(*key: int) -> None:
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


class Position(Callback):
    """Notes the place of each update, and sets Lightning's loop to it when a run is resumed.

    Lightning's own counters depend on which hook saved the checkpoint, and some of them skip or repeat batches.
    """

    def __init__(self) -> None:
        self._place: dict[str, int] = {}
        self._validated = False
        self.extra_steps = 0  # that a resumed run has made beyond what its place says, if its epochs were longer

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, _: Any, __: Any, batch_idx: int) -> None:
        self._validated = False
        if not is_accumulating(trainer) and isinstance(trainer.train_dataloader, TrainingBatches):
            self._place = {
                "epoch": trainer.current_epoch,
                "done": batch_idx + 1,
                "of": int(trainer.num_training_batches),
                "in_all": batches_done(trainer)[1],
            }

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._validated = True

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self._place:
            checkpoint["position"] = self._place | {"before_validation": trainer.validating and not self._validated}

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit" or not (place := checkpoint.get("position")):
            return
        load_training_data(trainer)
        batches, accumulated = trainer.num_training_batches, trainer.accumulate_grad_batches
        if not isinstance(trainer.train_dataloader, TrainingBatches):
            return
        epoch, done = place["epoch"], place["done"] * int(batches) // place["of"]
        if batches != place["of"]:
            log.info("An epoch now has %d batches, not %d. The run goes on as far into it.", batches, place["of"])
        done -= done % accumulated if done < batches else 0
        self._place = {"epoch": epoch, "done": done, "of": int(batches), "in_all": place["in_all"]}
        self.extra_steps = checkpoint["global_step"] - epoch * ceil(batches / accumulated) - ceil(done / accumulated)
        if done == batches and not place["before_validation"]:
            epoch, done = epoch + 1, 0
        resume_at(checkpoint, epoch, done, int(batches), place["in_all"], place["before_validation"])
