"""All that seqrl uses of transformers' private parts. tests/test_internals.py holds each to its word.

The names of each family's layers are in models/tuned/families.py, and the self-check guards them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import copy
from typing import TYPE_CHECKING, Any

import transformers
from transformers.utils import cached_file

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel


@contextmanager
def with_attention_weights(model: PreTrainedModel, wanted: bool) -> Iterator[None]:
    """Fused attention returns no weights. T5's stacks have configs of their own, so each part is switched."""
    parts = [part for part in model.modules() if isinstance(part, transformers.PreTrainedModel)] if wanted else []
    before = [(part.config, part.config._attn_implementation) for part in parts]
    for config, _ in before:
        config._attn_implementation = "eager"
    try:
        yield
    finally:
        for config, implementation in before:
            config._attn_implementation = implementation


def keep_attention_among(config: PreTrainedConfig, implementations: Collection[str]) -> None:
    """In place of any other that the config names, the model takes its default."""
    if config._attn_implementation not in (None, *implementations):
        config._attn_implementation = None


def can_load(auto_class: Any, config: PreTrainedConfig) -> bool:
    return type(config) in auto_class._model_mapping or auto_class.__name__ in getattr(config, "auto_map", {})


def optional_file(model: str, filename: str) -> str | None:
    """Its path, from a folder or the hub."""
    return cached_file(model, filename, _raise_exceptions_for_missing_entries=False)


def saving_all_weights(model: PreTrainedModel) -> PreTrainedModel:
    """A shallow copy. After `add_adapter` or `load_adapter`, a model's own `save_pretrained` writes only that."""
    whole = copy(model)
    whole._hf_peft_config_loaded = False
    return whole


def mark_as_edited(config: GenerationConfig) -> None:
    """Or transformers takes it for a copy of the model's config, and drops its other settings on loading it."""
    vars(config)["_from_model_config"] = False
