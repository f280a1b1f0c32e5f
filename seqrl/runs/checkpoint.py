"""The format of checkpoints, and reading one without running anything that it holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import torch

from seqrl.errors import InputError, require
from seqrl.hf.loading import is_intact

FORMAT_KEY, FORMAT_VERSION = "seqrl_format", 1
CHECKPOINTS = "checkpoints"
BEST_CHECKPOINT, LAST_CHECKPOINT = f"{CHECKPOINTS}/best.ckpt", f"{CHECKPOINTS}/last.ckpt"
FINE_TUNED_CHECKPOINT = f"{CHECKPOINTS}/fine-tuned.ckpt"  # the weights with which a run's rewards began
PAUSED = 75  # the exit status of a run that has saved its last checkpoint between its phases


def read_checkpoint(path: Path) -> dict[str, Any]:
    check_intact(path)
    try:
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:  # what a damaged file raises depends on where the damage is
        raise InputError(f"{path} is damaged, or is not a seqrl checkpoint") from error
    check_format(checkpoint, str(path))
    return checkpoint


def check_intact(path: Path) -> None:
    if not is_intact(path):
        intact = ", ".join(str(other) for other in sorted(path.parent.glob("*.ckpt")) if is_intact(other))
        beside = f"Intact beside it: {intact}" if intact else "There is no intact one beside it"
        raise InputError(f"{path} is damaged, or is not a seqrl checkpoint. {beside}")


def check_format(checkpoint: object, name: str) -> None:
    version = checkpoint.get(FORMAT_KEY) if isinstance(checkpoint, Mapping) else None
    require(isinstance(version, int), f"{name} is not a seqrl checkpoint")
    require(
        version == FORMAT_VERSION, f"{name} has format {version}, and this seqrl reads {FORMAT_VERSION}: upgrade it"
    )


def has_format(path: Path, if_damaged: bool) -> bool:
    """Whether seqrl wrote the file. It reads no weights."""
    try:
        with ZipFile(path) as archive:
            pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            return any(FORMAT_KEY.encode() in archive.read(name) for name in pickles)
    except Exception:
        return if_damaged
