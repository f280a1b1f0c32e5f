"""A run's progress bar."""

from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import TQDMProgressBar

from seqrl.lightning.internals import batches_done

SHORT_NAMES = {"train/sample_reward": "reward", "train/greedy_reward": "greedy"}


class ProgressBar(TQDMProgressBar):
    """Lightning's bar, short enough for one line."""

    BAR_FORMAT = "{l_bar} {n_fmt}/{total_fmt} [{elapsed}<{remaining}{postfix}]"

    @property
    def total_train_batches(self) -> int | float:
        """Lightning counts only those that remain, while the bar of a resumed epoch goes on from where it was."""
        batches, (done, _) = self.trainer.num_training_batches, batches_done(self.trainer)
        return min(batches, super().total_train_batches + (done if done < batches else 0))

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        metrics = trainer.progress_bar_metrics
        return {SHORT_NAMES.get(name, name.removeprefix("train/")): value for name, value in metrics.items()}

    def init_validation_tqdm(self) -> Any:
        bar = super().init_validation_tqdm()
        bar.leave = False
        return bar

    def init_test_tqdm(self) -> Any:
        bar = super().init_test_tqdm()
        bar.leave = False
        return bar
