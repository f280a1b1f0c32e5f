"""What a checkpoint keeps so that it can become a Hugging Face folder with nothing else at hand."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from shutil import copymode
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from seqrl.errors import require
from seqrl.hf.internals import saving_all_weights
from seqrl.hf.loading import load_config, quietly
from seqrl.nn.lora import is_mergeable, lora_scales, merged


def savable(model: Any) -> PreTrainedModel:
    """The model inside any wrapper of peft's. Adapters that `save_model` would lose are refused."""
    inner: PreTrainedModel = model.get_base_model() if type(model).__module__.startswith("peft.") else model
    for name, part in model.named_modules():
        require(
            not type(part).__module__.startswith("peft.") or is_mergeable(part) or inner in part.modules(),
            f"seqrl cannot save {name}, which is peft's, but not one plain LoRA adapter on a linear layer. "
            "Merge the adapters first, with peft's merge_and_unload",
        )
    return inner


def save_model(model: PreTrainedModel, folder: Path) -> None:
    """Write the config and the weights, with any LoRA merged."""
    scales = lora_scales(model := savable(model))
    _write(saving_all_weights(model), merged(model.state_dict(), scales) if scales else None, folder)


def _write(model: PreTrainedModel, weights: dict[str, Tensor] | None, folder: Path) -> None:
    with quietly():
        model.save_pretrained(folder, state_dict=weights)
    for file in folder.glob("model*.safetensors"):  # which safetensors lets only their owner read
        copymode(folder / "config.json", file)


def config_to_save(model: PreTrainedModel) -> PreTrainedConfig:
    """A copy of the config, with what `save_pretrained` adds to it."""
    config = deepcopy(model.config)
    # Adapters in fp32 are merged in fp32, and loading that in the bf16 of their base would undo most of them.
    dtypes = {model.dtype, *(weight.dtype for name, weight in model.named_parameters() if "lora_" in name)}
    config.architectures, config.dtype = [type(model).__name__], max(dtypes, key=lambda dtype: dtype.itemsize)
    if config.model_type == "bigbird_pegasus":  # it leaves sparse attention for good at the first short input
        config.attention_type = model.get_encoder().attention_type
    return config


def describe_model(holder: nn.Module, save_settings: Callable[[Path], None]) -> dict[str, Any] | None:
    """Where the weights of `holder`'s model are, and its folder's other files. None if it has no such folder."""
    with TemporaryDirectory() as folder:
        save_settings(Path(folder))
        contents = {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}
    models = [(name, part) for name, part in holder.named_modules() if isinstance(part, PreTrainedModel)]
    if not contents or not models:
        return None
    prefix, model = models[0]
    files = {name: torch.tensor(np.frombuffer(data, np.uint8)) for name, data in contents.items()}
    return {"prefix": f"{prefix}.", "class": type(model).__name__, "lora": lora_scales(model), "files": files}


def export(description: Mapping[str, Any], state: Mapping[str, Tensor], folder: Path) -> None:
    """Write the folder that `describe_model` describes, with the weights in its holder's `state`."""
    model_class: Any = getattr(transformers, description["class"], None)
    require(
        isinstance(model_class, type) and issubclass(model_class, PreTrainedModel),
        f"{description['class']} is no model of transformers, and export runs no other code",
    )
    paths = {(folder / name).resolve(): content for name, content in description["files"].items()}
    require(all(path.is_relative_to(folder.resolve()) for path in paths), "the checkpoint names a file elsewhere")

    def write_settings() -> None:
        for path, content in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.numpy().tobytes())

    write_settings()
    prefix = description["prefix"]
    weights = {name.removeprefix(prefix): weight for name, weight in state.items() if name.startswith(prefix)}
    with torch.device("meta"):  # it only knows which weights are tied, and their names in a file
        model = model_class(load_config(str(folder)))
    _write(model, merged(weights, description["lora"]), folder)
    write_settings()  # in place of the new model's defaults
