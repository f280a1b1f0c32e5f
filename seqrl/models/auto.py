"""A translator from a hub name, a folder or a config, made ready for training."""

from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import torch
from torch import Tensor
from transformers import AutoModelForSeq2SeqLM, PreTrainedConfig, PreTrainedModel

from seqrl.adapters import is_plain_lora
from seqrl.errors import require
from seqrl.hub import load_config, load_tokenizer, loading, model_folder, quietly
from seqrl.models.characters import add_characters
from seqrl.models.lora import LoRA
from seqrl.models.translator import HFTranslator
from seqrl.trainable import check_vocabulary, configure, freeze_modules


class AutoTranslator(HFTranslator):
    """Any model that `AutoModelForSeq2SeqLM` loads, in fp32 and in training mode.

    Args:
        name: A hub name, a model folder or a run's folder; with `random_weights`, also a config.json.
        source_prefix: Text put before each source, such as "translate English to German: ".
        source_lang: The source's language code, which multilingual models need.
        target_lang: The target's language code. It also picks BLEU's tokenizer, for any model.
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
        add_tokens: Characters to add to the tokenizer and the model, such as [Ä, ñ]. `fit` lists those that it lacks.
    """

    def __init__(
        self,
        name: str,
        source_prefix: str | None = None,
        source_lang: str | None = None,
        target_lang: str | None = None,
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
    ) -> None:
        name = model_folder(name)
        model_config = load_config(name, trust_remote_code)
        require(
            model_config.is_encoder_decoder, f"{name!r} is a {model_config.model_type} model, not an encoder-decoder"
        )
        configure(model_config, config or {}, dropout)
        beside_model = str(Path(name).parent) if Path(name).is_file() else name
        loaded_tokenizer = load_tokenizer(tokenizer or beside_model, trust_remote_code)
        model = _load(name, model_config, random_weights, trust_remote_code)
        check_vocabulary(model, loaded_tokenizer, name)
        add_characters(model, loaded_tokenizer, add_tokens or [])
        lora.add_to(model)
        for table in (model.get_input_embeddings(), model.get_output_embeddings()) if add_tokens else ():
            table.weight.requires_grad_()  # adapters could not tell the new tokens apart
        languages = source_lang, target_lang
        super().__init__(model, loaded_tokenizer, source_prefix, *languages, max_length, tuned, gradient_checkpointing)
        freeze_modules(model, freeze or [])
        if model_config.model_type == "marian":
            freeze_modules(model, ["embed_positions"])  # they load as trainable, but are not saved
            _pin_embedding(model, self.codec.vocabulary.pad)
        self.train()  # `from_pretrained` leaves dropout off

    def frozen_copy(self) -> Self:
        """With adapters, the starting model is the same model with those switched off."""
        copy = super().frozen_copy()
        for layer in filter(is_plain_lora, copy.modules()):
            cast(Any, layer).enable_adapters(False)
        return copy


def _load(name: str, config: PreTrainedConfig, random_weights: bool, trust_remote_code: bool) -> PreTrainedModel:
    model: PreTrainedModel
    with loading("model", name), quietly():
        if random_weights:
            model = AutoModelForSeq2SeqLM.from_config(config, dtype=torch.float32, trust_remote_code=trust_remote_code)
        else:
            model = AutoModelForSeq2SeqLM.from_pretrained(
                name, config=config, dtype=torch.float32, trust_remote_code=trust_remote_code
            )
    return model


def _pin_embedding(model: PreTrainedModel, token: int) -> None:
    """Marian starts its decoder from the pad embedding, and other runtimes assume that this stays zero."""
    weight = model.get_decoder().embed_tokens.weight
    if weight.requires_grad:
        weight.register_hook(partial(_without_row, row=token))


def _without_row(gradient: Tensor, row: int) -> Tensor:
    return gradient.index_fill(0, torch.tensor(row, device=gradient.device), 0)
