"""The cosine of two sentence embeddings as a reward, and how a model's states are pooled into one.

A sentence-transformers folder is read without that library. It would add SciPy and scikit-learn to every install, and
COMET would still need the poolings here.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from seqrl.errors import require
from seqrl.hf.internals import optional_file
from seqrl.hf.loading import load_config, loading
from seqrl.rewards.neural.evaluator import Dtype, Evaluator, FrozenModel, load_trained
from seqrl.rewards.reward import ComparedWith

Pooling = Callable[[Tensor, Tensor], Tensor]  # states [N, T, D] and their mask [N, T], padded on the right -> [N, D]


class EmbeddingSimilarity(Evaluator):
    """The cosine between the output's embedding and a reference's or the source's. A negative cosine counts as 0.

    An untranslated copy of the source scores 1 against the source, and with a multilingual model nearly 1 against
    the reference too.

    Args:
        model: Hub name or folder of a sentence-transformers model, or of any encoder, which is then mean-pooled.
        compare_with: What the output is compared with. Of several references, the best one counts.
        max_length: The most tokens in a text. By default the model's `max_seq_length`, or else its limit.
        allow_cuts: Score what fits of a longer input. By default it gets the lowest score, 0.
        batch_size: Texts per forward pass.
        device: Where the model runs. By default CUDA or MPS, if there is one.
        dtype: The model's precision, whatever the trainer's is.
        trust_remote_code: Whether to run code that comes with the model.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default embedding_similarity.
    """

    def __init__(
        self,
        model: str,
        *,
        compare_with: ComparedWith = "reference",
        max_length: int | None = None,
        allow_cuts: bool | None = None,
        batch_size: int = 32,
        device: str | None = None,
        dtype: Dtype = "float32",
        trust_remote_code: bool = False,
        weight: float = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(model, compare_with, weight, name, allow_cuts)
        config = load_config(model, trust_remote_code)
        self.recipe = read_recipe(model)
        require(not config.is_encoder_decoder, f"the evaluator {model!r} is an encoder-decoder, not an embedding model")
        self.frozen = FrozenModel(
            *load_trained(model, transformers.AutoModel, trust_remote_code, unused=["pooler"]),
            max_length=self.recipe.max_length if max_length is None else max_length,
            batch_size=batch_size,
            device=device,
            dtype=dtype,
        )

    def compare(self, pairs: Sequence[tuple[str, ...]]) -> Tensor:
        texts = list(dict.fromkeys(text for pair in pairs for text in pair))
        vectors = dict(zip(texts, self._embed(texts), strict=True))
        left = torch.stack([vectors[text] for text, _ in pairs])  # [N, D]
        right = torch.stack([vectors[text] for _, text in pairs])  # [N, D]
        return torch.cosine_similarity(left, right).clamp(0, 1)

    def _model_inputs(self, pair: tuple[str, ...]) -> list[tuple[str, ...]]:
        return [(text.strip().lower() if self.recipe.lowercase else text.strip(),) for text in pair]

    def _embed(self, texts: Sequence[str]) -> Tensor:
        """[texts, D]"""
        inputs = self._model_inputs(tuple(texts))
        return self.frozen.run(inputs, lambda output, mask: self.recipe.pool(output.last_hidden_state.float(), mask))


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
