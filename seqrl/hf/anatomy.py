"""Where a model keeps its tokens and positions, for the architectures that transformers' own getters miss."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import nn

from seqrl.hf.loading import count_positions

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def output_layer(model: PreTrainedModel) -> nn.Linear:
    """The layer that gives the logits. FSMT's `get_output_embeddings` is its decoder's input."""
    is_fsmt = model.config.model_type == "fsmt"
    layer: nn.Linear = model.get_decoder().output_projection if is_fsmt else model.get_output_embeddings()
    return layer


def decoder_table(model: PreTrainedModel) -> nn.Embedding:
    """The embeddings through which the decoder reads its own output."""
    decoder = model.get_decoder()
    table: nn.Embedding = getattr(decoder, "embed_tokens", None) or decoder.get_input_embeddings()
    return table


def positions_by_side(model: Any) -> tuple[int | None, int | None]:
    """The most tokens of the encoder and of the decoder, in a model whose config has no one limit for both."""
    if model.config.model_type == "led":
        return model.config.max_encoder_position_embeddings, model.config.max_decoder_position_embeddings
    if model.config.model_type == "encoder-decoder":
        return count_positions(model.encoder), count_positions(model.decoder)
    return None, None
