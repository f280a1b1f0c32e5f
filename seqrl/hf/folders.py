"""Where a run keeps its model."""

from pathlib import Path

MODEL_FOLDER = "model"


def model_folder(name: str) -> str:
    """The model inside a run's folder. Any other name stays as it is."""
    inner = Path(name, MODEL_FOLDER)
    return str(inner) if inner.is_dir() and not Path(name, "config.json").exists() else name
