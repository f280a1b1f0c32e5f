"""A limit on a run's CPU time, which other work on the machine does not change."""

import json
import time
from pathlib import Path

import yaml
from commands import seqrl
from pytorch_lightning import Callback

from seqrl.runs.atomic import write_text

TIME_FILE = "cpu-seconds.json"


class Budget(Callback):
    """Times the training steps. Given `seconds`, it ends the run then, and the learning rate follows the clock."""

    def __init__(self, seconds: float | None = None):
        self.seconds, self.spent = seconds, 0.0

    def on_train_batch_start(self, trainer, module, *_):
        self.began = time.process_time()
        if self.seconds is not None:
            share = (self.spent + 1) / (self.seconds + 1)
            for group in trainer.optimizers[0].param_groups:
                group["lr"] = group["initial_lr"] * min(share / 0.05, (1 - share) / 0.95)  # the shape of the default
                self.rate = group["lr"]

    def on_before_optimizer_step(self, trainer, module, optimizer):
        is_own = self.seconds is None or optimizer.param_groups[-1]["lr"] == self.rate
        assert is_own, "likelihood_steps auto has replaced the budget's learning rate"

    def on_train_batch_end(self, trainer, module, *_):
        self.spent += time.process_time() - self.began
        trainer.should_stop = self.seconds is not None and self.spent >= self.seconds

    def on_train_end(self, trainer, module):
        write_text(Path(trainer.default_root_dir, TIME_FILE), json.dumps(self.spent))


def fit_for(seconds: float | None, config: str | Path, root: Path, *flags: str) -> float:
    """Runs `fit` unless that is done, and gives its steps' CPU time. A run for so many `seconds` has no validation."""
    if not (root / TIME_FILE).exists():
        budget = json.dumps({"class_path": "cpu_budget.Budget", "init_args": {"seconds": seconds}})
        own = [f"--config={config}", f"--trainer.default_root_dir={root}", f"--trainer.callbacks+={budget}"]
        own += ["--overwrite=true", "--trainer.enable_checkpointing=false", "--trainer.enable_progress_bar=false"]
        timed = ["--trainer.max_steps=100000", "--data.val=null", "--data.val_size=0", "--report=false"]
        seqrl(["fit", *own, *timed * (seconds is not None), *flags])
    return json.loads((root / TIME_FILE).read_text())


def fine_tune_like(recipe: Path, config: str, root: Path, *others: str) -> float:
    """Plain fine-tuning, with the time and the learning rate of the finished run in `recipe`."""
    rate = yaml.safe_load((recipe / "config.yaml").read_text())["model"]["optimizer"]["init_args"]["lr"]
    objective = [
        "requirements=null",
        "kl_model=null",
        "control=likelihood",
        "schedule={likelihood_steps: 0, likelihood_share: null}",
    ]
    flags = [f"--model.optimizer.lr={rate}", *(f"--model.objective.{setting}" for setting in objective)]
    return fit_for(json.loads((recipe / TIME_FILE).read_text()), config, root, *flags, *others)
