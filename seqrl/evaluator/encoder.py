"""A Hugging Face encoder that is being trained: with any head, or by masked language modelling."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoModelForMaskedLM

from seqrl.data.mlm import IGNORED_LABEL, require_mask_token
from seqrl.data.segments import Segments
from seqrl.errors import require
from seqrl.hf.finetuning import check_vocabulary, configure, freeze_modules
from seqrl.hf.folders import model_folder
from seqrl.hf.loading import count_positions, load_config, load_model, load_tokenizer, prepare_kernels
from seqrl.hf.saving import config_to_save, save_model
from seqrl.nn.devices import KeepsFrequencies, steady_attention
from seqrl.nn.linear import speed_up_linears

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EncoderOptions:
    """The model to start from.

    Args:
        name: A hub name, a model folder or a run's folder.
        max_length: The most tokens of an input. Any cut shortens its longest text. The default is the model's limit.
        dropout: The main dropout rate, and a cap on the model's other ones. The default is the model's own.
        freeze: Modules that are not trained, such as [embeddings, "layer.[0-3]"]. `*` matches anything.
        tokenizer: The tokenizer's hub name or folder, if it is not with the model.
        random_weights: Take only the config from `name`, and start from random weights.
        config: Values that replace those in the model's config, such as {num_hidden_layers: 2}.
        trust_remote_code: Run Python code that comes with the model.
    """

    name: str
    max_length: int | None = None
    dropout: float | None = None
    freeze: list[str] | None = None
    tokenizer: str | None = None
    random_weights: bool = False
    config: dict[str, Any] | None = None
    trust_remote_code: bool = False


class Encoder(KeepsFrequencies):
    """The model that `auto_class` loads, in fp32 and in training mode. `head` holds its head's values of the config."""

    def __init__(self, options: EncoderOptions, auto_class: Any, head: dict[str, Any] | None = None) -> None:
        super().__init__()
        name, remote = model_folder(options.name), options.trust_remote_code
        config = load_config(name, remote)
        require(not config.is_encoder_decoder, f"{name!r} is an encoder-decoder, and an evaluator needs an encoder")
        configure(config, options.config or {}, options.dropout)
        for key in sorted({*head, "num_labels"} & (options.config or {}).keys()) if head else ():
            log.warning("config.%s has no effect, because the evaluator's heads decide it.", key)
        config.update(head or {})
        tokenizer = load_tokenizer(options.tokenizer or name, remote)
        require(tokenizer.pad_token is not None, f"Tokenizer {tokenizer.name_or_path} has no pad token.")
        self.check_tokenizer(tokenizer)
        self.model, new = load_model(
            name,
            auto_class,
            config,
            trust_remote_code=remote,
            random_weights=options.random_weights,
            may_be_new=lambda model, key: not key.startswith(model.base_model_prefix) or ".pooler." in key,
        )
        if new:
            log.info("%s has no weights for this head, so it gets a new one.", name)
        check_vocabulary(self.model, tokenizer, name)
        freeze_modules(self.model, options.freeze or [])
        speed_up_linears(self.model)
        if not torch.cuda.is_available():  # in bf16 on a CPU, the fused kernel's backward pass would be half of a step
            self.model.set_attn_implementation("eager")
        self.segments = Segments(tokenizer, count_positions(self.model), options.max_length)
        self.train()

    def check_tokenizer(self, tokenizer: Any) -> None:
        """Refuse a tokenizer that this head cannot use, before the weights are loaded."""

    def _logits_of(self, inputs: Mapping[str, Any]) -> Tensor:
        prepare_kernels(self.model)
        with steady_attention():
            logits: Tensor = self.model(**inputs).logits
        return logits

    def save(self, folder: Path) -> None:
        """Write a plain Hugging Face folder."""
        save_model(self.model, folder)
        self.save_settings(folder)

    def save_settings(self, folder: Path) -> None:
        """Write all of that folder but the weights."""
        config_to_save(self.model).save_pretrained(folder)
        self.segments.tokenizer.save_pretrained(folder)


class MaskedModel(Encoder):
    """An encoder that predicts the tokens that `MLMCollator` hid, which adapts it to a domain or a language pair."""

    def __init__(self, options: EncoderOptions) -> None:
        super().__init__(options, AutoModelForMaskedLM)

    def check_tokenizer(self, tokenizer: Any) -> None:
        require_mask_token(tokenizer)

    def forward(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The cross-entropy [M] of each of the M chosen tokens, and whether it was the best guess."""
        inputs = dict(batch)
        labels = inputs.pop("labels")
        chosen = labels != IGNORED_LABEL  # [B, T]
        # With a multilingual vocabulary, the output layer would otherwise cost more than the encoder.
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda _, states: states[0][chosen]):
            logits = self._logits_of(inputs)
        logits = logits if logits.dim() == 2 else logits[chosen]  # a few models read that layer's weight directly
        return F.cross_entropy(logits.float(), labels[chosen], reduction="none"), logits.argmax(-1) == labels[chosen]
