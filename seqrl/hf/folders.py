"""Where a run keeps its model."""

from pathlib import Path

from seqrl.errors import require

MODEL_FOLDER = "model"


def model_folder(name: str) -> str:
    """The model inside a run's folder. Any other name stays as it is."""
    inner = Path(name, MODEL_FOLDER)
    return str(inner) if inner.is_dir() and not Path(name, "config.json").exists() else name


def refuse_run_without_model(name: str) -> None:
    """Such a run was stopped, is still training, or has kept none of its models."""
    is_empty = not (Path(name, MODEL_FOLDER).is_dir() or Path(name, "config.json").exists())
    stored = sorted(Path(name, "checkpoints").glob("*.ckpt"))
    advice = "Let it end, or run fit again"
    if stored:
        advice = f"Let it end, resume it, or make a model of a checkpoint: seqrl export {stored[0]} --output FOLDER"
    require(not (is_empty and Path(name, "run.json").is_file()), f"the run in {name} has no {MODEL_FOLDER}/. {advice}")
