"""Example translations for the loggers that can show text."""

import json
from collections.abc import Mapping, Sequence
from typing import Any


def log_translations(logger: Any, split: str, step: int, translations: Sequence[Mapping[str, Any]]) -> None:
    """Loggers go by their class's name, because each of Lightning's two packages has its own."""
    kinds, key = {kind.__name__ for kind in type(logger).__mro__}, f"{split}/examples"
    rows = [[one["source"], one["translation"], " | ".join(one["references"])] for one in translations]
    if "TensorBoardLogger" in kinds:  # it renders Markdown, in which an indented line stays text
        lines = (f"    {line}" for row in rows for text in (*row, "") for line in text.splitlines() or [""])
        logger.experiment.add_text(key, "\n".join(lines), step)
    elif "WandbLogger" in kinds:
        logger.log_text(key, ["source", "translation", "references"], rows, step=step)
    elif "MLFlowLogger" in kinds:
        text = json.dumps(translations, ensure_ascii=False, indent=2)
        logger.experiment.log_text(logger.run_id, text, f"{key}-{step}.json")
