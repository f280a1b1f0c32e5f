"""`schedule.likelihood_steps: auto`: cross-entropy for as long as it helps, and then the sequence loss."""

import logging
import math
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Timer
from torch import Tensor

from seqrl.errors import require
from seqrl.lightning.evaluation import UNRANKED, Ranking
from seqrl.lightning.internals import also_validate, callbacks_of, is_accumulating
from seqrl.lightning.modules.training import rise_and_fall
from seqrl.objective import Objective
from seqrl.runs.checkpoint import FINE_TUNED_CHECKPOINT

log = logging.getLogger(__name__)

PATIENCE = 3  # validations without improvement that end the first phase
SHARE_WITH_OWN_GOALS = 0.7
SHARE_OF_TEACHER = 0.9  # on sources alone and without rewards, where samples only add what its targets lack
# Without such goals, time taken from cross-entropy that still learns is a loss. So the rewards get a tenth of the
# time, and one of their steps costs about five of the others.
SHARE_OF_TIME, SHARE_OF_STEPS = 0.9, 0.98
# Checkpoints hold these attributes by their names.
STORED = ("switched_at", "best_step", "_switch_seconds", "_is_ending", "_validated_at", "_weights")


class Phases(Callback):
    """Ends the first phase, goes back to its best weights, and gives each phase a warm-up and decay of its own.

    Progress is the share that is gone of the steps or of `max_time`, whichever is further.
    """

    def __init__(self, objective: Objective, warmup: float) -> None:
        self._objective, self._warmup = objective, warmup
        self.steps = math.inf  # of the whole run, if it has a limit
        self.switched_at: int | None = None  # the steps of the first phase, once it is over
        self.best_step = 0  # of the weights that the second phase starts from
        self._switch_seconds, self._is_ending, self._is_set = 0.0, False, False
        self._validated_at = 0
        self._ranking = Ranking("val/ce_loss", -1, PATIENCE)  # of the first phase. `BestModel`'s monitor comes first.
        self._weights: dict[str, Tensor] = {}

    @property
    def has_two(self) -> bool:
        return self._objective.lambda_ratio > 0 and self._objective.job.has_lessons

    @property
    def is_between(self) -> bool:
        """Whether the next update is the first with rewards."""
        return self._is_ending and self.switched_at is None

    @property
    def _share(self) -> float:
        if self._objective.lambda_ratio == 0:  # a control has no second phase
            return 1.0
        if (share := self._objective.schedule.likelihood_share) is not None:
            return share
        most = 1 - 1 / max(2, self.steps)  # the rewards get at least one step
        if not (self._objective.job.rewards_in_use or self._objective.job.learns_references):
            return min(SHARE_OF_TEACHER, most)
        if self._objective.job.has_own_rewards or self._objective.requirements:
            return SHARE_WITH_OWN_GOALS
        if self.steps == math.inf:
            return SHARE_OF_TIME
        return min(SHARE_OF_STEPS, most)

    @property
    def _second_lr_ratio(self) -> float:
        """A requirement moves a model far, and so does a reward that `keep` holds in check. Others only refine it."""
        objective = self._objective
        after_lessons = 0.5 if objective.requirements else 0.3 if objective.keeping else 0.1
        return objective.schedule.lr_ratio or (after_lessons if objective.job.has_lessons else 1.0)

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        if not self._objective.job.has_lessons and self.switched_at is None:
            self.switched_at = 0
        callbacks = callbacks_of(trainer)
        timers = [callback for callback in callbacks if isinstance(callback, Timer)]
        self._timer = next((timer for timer in timers if timer.time_remaining() is not None), None)
        self._seconds = math.inf  # of the whole run
        if self._timer is not None:
            self._seconds = self._timer.time_elapsed() + (self._timer.time_remaining() or 0.0)
        self._selector = next((callback for callback in callbacks if isinstance(callback, Ranking)), None)
        if self._selector is not None:
            self._selector.may_stop = self._objective.lambda_ratio == 0 or self.switched_at is not None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        require(
            self._timer is not None or self.steps < math.inf,
            "likelihood_steps auto shares out a budget: give trainer.max_steps, max_epochs or max_time",
        )
        also_validate(trainer, lambda: self._owes_validation(trainer))

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, batch_idx: int) -> None:
        if batch_idx % trainer.accumulate_grad_batches and self._is_set:
            return
        step, seconds = trainer.global_step, self._spent(trainer)
        progress = self._progress(step, seconds)
        if self.is_between:
            self._switch(trainer, module, seconds)
        pace = progress / step if step and progress else 1 / min(self.steps, 100)  # of one step
        if self.switched_at is None:
            expected = round(self._share / pace)
            self._objective.job.plan_likelihood_steps(max(step + 1, expected))
            factor = rise_and_fall(progress, pace, self._share, self._warmup * self._share)
        else:
            self._objective.job.plan_likelihood_steps(self.switched_at)
            start = self._progress(self.switched_at, self._switch_seconds)  # a resumed run may have a new budget
            span = 1 - start
            factor = self._second_lr_ratio * rise_and_fall(progress - start, pace, span, self._warmup * span)
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = factor * group["initial_lr"]
        self._is_set = True

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self._is_in_first_phase and not is_accumulating(trainer):
            self._is_ending |= self._progress(trainer.global_step, self._spent(trainer)) >= self._share - 1e-9

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        step, metrics = trainer.global_step, trainer.callback_metrics
        if trainer.state.fn != "fit" or not self._is_in_first_phase or step <= self._validated_at:
            return
        self._validated_at = step
        if (rank := (self._selector or self._ranking).rank_of(metrics)) == UNRANKED:
            return
        if self._ranking.enter(rank):
            self.best_step = step
            self._weights = {name: weight.detach().to("cpu", copy=True) for name, weight in _trained(module).items()}
        self._is_ending |= self._ranking.is_out_of_patience

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._is_in_first_phase:
            log.warning("The run has ended within its likelihood steps, so no reward was used.")

    def state_dict(self) -> dict[str, Any]:
        ranking = {"_best": self._ranking.best_rank, "_waited": self._ranking.waited}
        return {name: getattr(self, name) for name in STORED} | ranking

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({name: state_dict[name] for name in STORED})
        self._ranking.best_rank, self._ranking.waited = state_dict["_best"] or UNRANKED, state_dict["_waited"]

    @property
    def _is_in_first_phase(self) -> bool:
        return self.switched_at is None and self._objective.lambda_ratio > 0

    def _owes_validation(self, trainer: Trainer) -> bool:
        """The fine-tuned model must be a candidate for the best."""
        is_new = self._validated_at < trainer.global_step
        return self.is_between and is_new and trainer.enable_validation

    def _spent(self, trainer: Trainer) -> float:
        """The seconds so far, by the first process's clock."""
        return 0.0 if self._timer is None else trainer.strategy.broadcast(self._timer.time_elapsed())

    def _progress(self, step: int, seconds: float) -> float:
        return min(1.0, max(step / self.steps, seconds / max(self._seconds, 1e-9)))

    def _switch(self, trainer: Trainer, module: LightningModule, seconds: float) -> None:
        self.switched_at, self._switch_seconds = trainer.global_step, seconds
        self.best_step = self.best_step or trainer.global_step
        module.load_state_dict(self._weights, strict=False)
        self._weights = {}
        trainer.optimizers[0].state.clear()  # its moments are those of another loss, and maybe of other weights
        is_stalled = self._ranking.is_out_of_patience
        why = "validation has stopped improving" if is_stalled else "planned"
        log.info("Fine-tuning ends, as %s. The rewards go on from step %d's weights.", why, self.best_step)
        if self._selector is not None:
            self._selector.may_stop, self._selector.waited = True, 0  # the new phase gets all of its patience
            if not getattr(trainer, "fast_dev_run", False):
                trainer.save_checkpoint(Path(trainer.default_root_dir, FINE_TUNED_CHECKPOINT), weights_only=True)


def _trained(module: LightningModule) -> dict[str, Tensor]:
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
