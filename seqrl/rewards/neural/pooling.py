"""How a sentence-transformers folder turns a text into one vector, read without that library.

That library would add SciPy and scikit-learn to every install, and COMET would still need the poolings here.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from seqrl.errors import require
from seqrl.hf.internals import optional_file
from seqrl.hf.loading import loading

Pooling = Callable[[Tensor, Tensor], Tensor]  # states [N, T, D] and their mask [N, T], padded on the right -> [N, D]


def mean_pool(states: Tensor, mask: Tensor) -> Tensor:
    return states.masked_fill(~mask[..., None], 0).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def max_pool(states: Tensor, mask: Tensor) -> Tensor:
    return states.masked_fill(~mask[..., None], -torch.inf).amax(1)


def first_token(states: Tensor, mask: Tensor) -> Tensor:
    return states[:, 0]


def last_token(states: Tensor, mask: Tensor) -> Tensor:
    return states[torch.arange(len(states), device=states.device), mask.sum(1) - 1]


_POOLS: dict[str, Pooling] = {
    "mean": mean_pool,
    "mean_sqrt_len": mean_pool,  # it differs by a scale, which the cosine ignores
    "max": max_pool,
    "cls": first_token,
    "lasttoken": last_token,
}


@dataclass(frozen=True)
class Recipe:
    """The settings of an embedding model that transformers does not read."""

    pool: Pooling
    max_length: int | None
    lowercase: bool


def read_recipe(model: str) -> Recipe:
    """The recipe in a folder or on the hub; mean pooling if it has none. Steps that are not built here are refused."""
    refusal = f"cannot reproduce the embeddings of {model!r}"
    pool: Pooling = mean_pool
    for module in _read_json(model, "modules.json") or []:
        kind = module["type"].rpartition(".")[2]
        require(kind in ("Transformer", "Pooling", "Normalize"), f"{refusal}: its {kind} module is not supported")
        if kind == "Pooling":
            path = f"{module['path']}/config.json"
            settings = _read_json(model, path)
            require(settings is not None, f"{refusal}: {path} is missing")
            mode = _pooling_mode(settings)
            require(mode in _POOLS, f"{refusal}: its pooling mode {mode!r} is not one of {', '.join(_POOLS)}")
            pool = _POOLS[mode]

    general = _read_json(model, "config_sentence_transformers.json") or {}
    prompt = (general.get("prompts") or {}).get(general.get("default_prompt_name"))
    require(not prompt, f"{refusal}: its default prompt {prompt!r} is not supported")

    text = _read_json(model, "sentence_bert_config.json") or {}
    return Recipe(pool, text.get("max_seq_length"), text.get("do_lower_case", False))


def _pooling_mode(settings: dict[str, Any]) -> str:
    """A folder either names its modes, or has a flag for each, such as `pooling_mode_cls_token`."""
    flags = [
        key.removeprefix("pooling_mode_") for key, on in settings.items() if on and key.startswith("pooling_mode_")
    ]
    named = settings.get("pooling_mode") or flags
    modes = [named] if isinstance(named, str) else named
    return "+".join(mode.removesuffix("_tokens").removesuffix("_token") for mode in modes)


def _read_json(model: str, filename: str) -> Any:
    """The file's contents, or None if the model has no such file."""
    with loading(f"{filename} of", model):
        path = optional_file(model, filename)
        return None if path is None else json.loads(Path(path).read_text(encoding="utf-8"))
