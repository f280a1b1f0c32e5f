"""A translator from a hub name, a folder or a config, made ready for training."""

import logging
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, cast, get_args

import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel
from transformers.pytorch_utils import Conv1D

from seqrl.core.encoded import Encoded
from seqrl.errors import InputError, import_extra, require
from seqrl.hf.added_characters import add_characters, add_missing_mask
from seqrl.hf.anatomy import output_layer
from seqrl.hf.finetuning import check_vocabulary, configure, freeze_modules
from seqrl.hf.folders import model_folder
from seqrl.hf.internals import can_load
from seqrl.hf.loading import (
    SAVED_SETTINGS,
    ModelDtype,
    load_config,
    load_model,
    load_processor,
    load_tokenizer,
    loading,
)
from seqrl.models.codecs import codec_for
from seqrl.models.translator import HFTranslator
from seqrl.nn.linear import speed_up_linears
from seqrl.nn.lora import is_plain_lora
from seqrl.records import Batch

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoRA:
    """Train small adapters, and freeze the model.

    Args:
        rank: The adapters' rank. Without one, the whole model is trained.
        alpha: An adapter's output is multiplied by alpha / rank. The default is twice the rank.
        modules: The linear layers to adapt, by the end of their names, as in [q, v]. The default is all but the head.
        embeddings: Train the embeddings and the output layer too, as a new script needs.
    """

    rank: int | None = None
    alpha: float | None = None
    modules: list[str] | None = None
    embeddings: bool | None = None

    def __post_init__(self) -> None:
        require(
            self.rank is not None or (self.alpha, self.modules, self.embeddings) == (None, None, None),
            "lora needs a rank",
        )
        require(self.rank is None or self.rank >= 1, f"lora.rank must be at least 1, not {self.rank}")
        require(self.alpha is None or 0 < self.alpha < math.inf, f"lora.alpha must be above 0, not {self.alpha}")

    def add_to(self, model: PreTrainedModel) -> None:
        if self.rank is None:
            return
        peft = import_extra("peft", "lora", "lora")
        is_transposed = any(isinstance(module, Conv1D) for module in model.modules())
        require(not is_transposed, "lora cannot be merged into this model, whose linear layers are GPT-2's Conv1D")
        for wanted in self.modules or []:
            layers = [module for name, module in model.named_modules() if f".{name}".endswith(f".{wanted}")]
            is_inner = [type(layer).__name__ == "Linear" and layer is not output_layer(model) for layer in layers]
            require(bool(layers) and all(is_inner), f"lora.modules: {wanted!r} is no linear layer inside the model")
        alpha, modules = self.alpha or 2 * self.rank, self.modules or "all-linear"
        try:
            peft.inject_adapter_in_model(peft.LoraConfig(r=self.rank, lora_alpha=alpha, target_modules=modules), model)
        except ValueError as error:
            raise InputError(f"lora: {error}") from error
        for weight in model.parameters():
            if weight.requires_grad:  # in the precision of a base in bf16, most updates would be rounded away
                weight.data = weight.data.float()
        for table in (model.get_input_embeddings(), output_layer(model)) if self.embeddings else ():
            table.weight.requires_grad_()


class AutoTranslator(HFTranslator):
    """A text encoder-decoder, a causal language model, Whisper or Speech2Text, in training mode.

    Args:
        name: A hub name, a model folder or a run's folder; with `random_weights`, also a config.json.
        source_prefix: Text put before each source, such as "translate English to German: ".
        max_length: The most tokens of a source or target. The default is the model's limit, or 1024 if it has none.
        dropout: The main dropout rate, and a cap on the model's other ones. The default is the model's own.
        freeze: Modules that are not trained, such as [encoder, shared]. `*` matches anything.
        tokenizer: The tokenizer's hub name or folder, if it is not with the model.
        random_weights: Take only the config from `name`, and start from random weights.
        config: Values that replace those in the model's config, such as {num_layers: 2}.
        trust_remote_code: Run Python code that comes with the model.
        tuned: Use seqrl's fast implementation of the architecture. False calls the model's own forward pass.
        gradient_checkpointing: Keep only each layer's input for the backward pass, which computes the rest again.
        lora: Train low-rank adapters only.
        add_tokens: Characters to add to the tokenizer and the model, such as [Ä, ñ]. By default `fit` finds them.
        dtype: The precision in which the weights are loaded. LoRA's adapters stay in fp32.
        settings: How the input is laid out, with the options of `HFTranslator`, such as target_lang or prompt.
    """

    def __init__(
        self,
        name: str,
        source_prefix: str | None = None,
        *,
        max_length: int | None = None,
        dropout: float | None = None,
        freeze: list[str] | None = None,
        tokenizer: str | None = None,
        random_weights: bool = False,
        config: dict[str, Any] | None = None,
        trust_remote_code: bool = False,
        tuned: bool = True,
        gradient_checkpointing: bool = False,
        lora: LoRA = LoRA(),
        add_tokens: list[str] | None = None,
        dtype: ModelDtype = "float32",
        **settings: Any,
    ) -> None:
        require(dtype in get_args(ModelDtype), f"dtype is {' or '.join(get_args(ModelDtype))}, not {dtype!r}")
        name = model_folder(name)
        model_config = load_config(name, trust_remote_code)
        codec = codec_for(model_config, name)
        _require_loadable(codec.auto_class, model_config, name)
        configure(model_config, config or {}, dropout)
        beside_model = str(Path(name).parent) if Path(name).is_file() else name
        processor = (load_processor if codec.hears else load_tokenizer)(tokenizer or beside_model, trust_remote_code)
        loaded_tokenizer = processor.tokenizer if codec.hears else processor
        model, _ = load_model(
            name,
            codec.auto_class,
            model_config,
            trust_remote_code=trust_remote_code,
            random_weights=random_weights,
            lists_unused=not getattr(model_config, SAVED_SETTINGS, {}).get("tags"),  # whose layers would be listed
            dtype=dtype,
        )
        if codec.hears and random_weights:  # Whisper lists its languages there
            with loading("generation config", beside_model):
                model.generation_config = GenerationConfig.from_pretrained(beside_model)
        add_missing_mask(model, loaded_tokenizer)
        check_vocabulary(model, loaded_tokenizer, name)
        add_characters(model, loaded_tokenizer, add_tokens or [])
        lora.add_to(model)
        if not model_config.is_encoder_decoder:
            speed_up_linears(model)
        super().__init__(
            model,
            processor,
            source_prefix,
            max_length=max_length,
            tuned=tuned,
            gradient_checkpointing=gradient_checkpointing,
            **settings,
        )
        freeze_modules(model, freeze or [])
        if (start := (config or {}).get("decoder_start_token_id")) is not None and self.codec.prompt[:1] != [start]:
            log.warning("config.decoder_start_token_id has no effect, because the model's other files set the start.")
        if model_config.model_type == "marian":
            freeze_modules(model, ["embed_positions"])  # they load as trainable, but are not saved
            _pin_embedding(model, self.codec.vocabulary.pad)
        self.train()  # `from_pretrained` leaves dropout off

    def encode(self, batch: Batch, dropout: bool = False) -> Encoded:
        if self.model.config.model_type == "marian":  # again, as sharding replaces the weights
            _pin_embedding(self.model, self.codec.vocabulary.pad)
        return super().encode(batch, dropout)

    def frozen_copy(self) -> Self:
        """With adapters, the starting model is the same model with those switched off."""
        copy = super().frozen_copy()
        for layer in filter(is_plain_lora, copy.modules()):
            cast(Any, layer).enable_adapters(False)
        return copy


def _require_loadable(auto_class: Any, config: PreTrainedConfig, name: str) -> None:
    """Object detectors and forecasters are encoder-decoders too."""
    require(
        can_load(auto_class, config),
        f"{name!r} is a {config.model_type} model, and seqrl runs those that {auto_class.__name__} loads",
    )


def _pin_embedding(model: PreTrainedModel, token: int) -> None:
    """Marian starts its decoder from the pad embedding, and other runtimes assume that this stays zero."""
    weight = model.get_decoder().embed_tokens.weight
    if weight.requires_grad and not hasattr(weight, "keeps_pad_row"):
        weight.register_hook(partial(_without_row, row=token))
        weight.keeps_pad_row = True


def _without_row(gradient: Tensor, row: int) -> Tensor:
    return gradient.index_fill(0, torch.tensor(row, device=gradient.device), 0)
