"""Where each family keeps its weights: first the encoder-decoders, then the decoder-only ones."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqrl.models.tuned.llama_network import NO_ROTARY, Layer, Llama, Rotary, unchanged
from seqrl.models.tuned.network import Block, Dropout, Network, Stack, Transform
from seqrl.nn.linear import Linears, compute_dtype
from seqrl.nn.lora import adapter_of, is_plain_linear, is_plain_lora
from seqrl.records import Batch

Entry = TypeVar("Entry")


class Unsupported(Exception):
    """The model has no weight map, or has been changed in a way that its map would miss."""


def network_of(model: nn.Module) -> Network:
    """Arrange the model's current parameters. This copies nothing, so it is done for every batch."""
    return _family_of(model, _FAMILIES)(model)


def _family_of(model: nn.Module, families: Mapping[str, Entry]) -> Entry:
    name = type(model).__name__
    if name not in families or not type(model).__module__.startswith("transformers."):
        raise Unsupported(f"there is no weight map for {name}")
    return families[name]


def _t5(model: Any, can_scale_output: bool) -> Network:
    config = model.config
    scale = config.d_model**-0.5 if can_scale_output and config.scale_decoder_outputs else 1.0
    cross = [block.layer[1].EncDecAttention for block in model.decoder.block]
    for_encoder, for_decoder, for_head = _tables(model.encoder, model.decoder, model.lm_head)
    return Network(
        model,
        encoder=_t5_stack(model.encoder, for_encoder, output_scale=1.0),
        decoder=_t5_stack(model.decoder, for_decoder, scale),
        memory=[linears(attention.k, attention.v) for attention in cross],
        head=Linears([for_head], [None]),
    )


def _t5_stack(stack: Any, look_up: Transform, output_scale: float) -> Stack:
    def self_attention(layer: Any) -> Block:
        module = layer.SelfAttention
        return Block(_rms_norm(layer.layer_norm), linears(module.q, module.k, module.v), linears(module.o))

    def cross_attention(layer: Any) -> Block:
        module = layer.EncDecAttention
        return Block(_rms_norm(layer.layer_norm), linears(module.q), linears(module.o))

    def feed_forward(layer: Any) -> Block:
        dense = layer.DenseReluDense
        inner = [dense.wi] if hasattr(dense, "wi") else [dense.wi_0, dense.wi_1]
        return Block(_rms_norm(layer.layer_norm), linears(*inner), linears(dense.wo))

    layers = [list(block.layer) for block in stack.block]
    first, rate = layers[0][0].SelfAttention, stack.dropout.p
    return Stack(
        embed=lambda tokens, _: look_up(tokens),
        self_attention=[self_attention(parts[0]) for parts in layers],
        cross_attention=[cross_attention(parts[1]) for parts in layers if stack.is_decoder],
        feed_forward=[feed_forward(parts[-1]) for parts in layers],
        activation=layers[0][-1].DenseReluDense.act.forward,
        finish=_rms_norm(stack.final_layer_norm, output_scale),
        norm_first=True,
        heads=first.n_heads,
        head_size=first.key_value_proj_dim,
        attention_scale=1.0,
        position_bias=first.compute_bias,
        dropout=Dropout(residual=rate, attention=first.dropout, activation=rate, output=rate),
    )


def _rms_norm(norm: Any, scale: float = 1.0) -> Transform:
    weight, epsilon = norm.weight, norm.variance_epsilon
    return lambda rows: torch.rms_norm(rows, weight.shape, weight if scale == 1 else weight * scale, epsilon)


def _fairseq(model: Any, norm_first: bool, positions: Callable[[Any], Tensor]) -> Network:
    """BART and its kin. `positions` gives the rows of a position table, from that of the first token on."""
    stacks = model.model.encoder, model.model.decoder
    *look_ups, for_head = _tables(*stacks, model.lm_head)
    encoder, decoder = (
        _fairseq_stack(stack, _scaled(stack, look_up), norm_first, positions(stack.embed_positions))
        for stack, look_up in zip(stacks, look_ups, strict=True)
    )
    bias = model.final_logits_bias[0] if hasattr(model, "final_logits_bias") else None
    return Network(model, encoder, decoder, _fairseq_memory(stacks[1]), Linears([for_head], [bias]))


def _whisper(model: Any) -> Network:
    """As mBART, but for the convolutions before the encoder, which hears all 30 seconds, with any silence."""
    hearing, writing = model.model.encoder, model.model.decoder
    _, look_up, for_head = _tables(writing, writing, model.proj_out)

    def read(batch: Batch) -> tuple[Tensor, Tensor]:
        features = torch.stack(batch.audio or []).to(for_head.dtype)
        frames = F.gelu(hearing.conv2(F.gelu(hearing.conv1(features)))).mT
        return frames, frames.new_ones(frames.shape[:2], dtype=torch.bool)

    encoder = _fairseq_stack(hearing, nn.Identity(), True, hearing.embed_positions.weight)
    decoder = _fairseq_stack(writing, look_up, True, writing.embed_positions.weight)
    return Network(model, encoder, decoder, _fairseq_memory(writing), Linears([for_head], [None]), read)


def _scaled(stack: Any, look_up: Transform) -> Transform:
    scale = getattr(stack.embed_tokens, "embed_scale", None) or stack.embed_scale
    return lambda tokens: look_up(tokens) * scale


def _fairseq_memory(decoder: Any) -> list[Linears]:
    return [linears(layer.encoder_attn.k_proj, layer.encoder_attn.v_proj) for layer in decoder.layers]


def _fairseq_stack(stack: Any, look_up: Transform, norm_first: bool, position_table: Tensor) -> Stack:
    def self_attention(layer: Any) -> Block:
        module = layer.self_attn
        inner = linears(module.q_proj, module.k_proj, module.v_proj)
        return Block(layer.self_attn_layer_norm.forward, inner, linears(module.out_proj))

    def cross_attention(layer: Any) -> Block:
        module = layer.encoder_attn
        return Block(layer.encoder_attn_layer_norm.forward, linears(module.q_proj), linears(module.out_proj))

    def feed_forward(layer: Any) -> Block:
        return Block(layer.final_layer_norm.forward, linears(layer.fc1), linears(layer.fc2))

    layers, first = stack.layers, stack.layers[0]
    norm = getattr(stack, "layernorm_embedding", nn.Identity())
    return Stack(
        embed=lambda tokens, positions: norm(look_up(tokens) + F.embedding(positions, position_table)),
        self_attention=[self_attention(layer) for layer in layers],
        cross_attention=[cross_attention(layer) for layer in layers if hasattr(layer, "encoder_attn")],
        feed_forward=[feed_forward(layer) for layer in layers],
        activation=first.activation_fn.forward,
        finish=getattr(stack, "layer_norm", nn.Identity()),
        norm_first=norm_first,
        heads=first.self_attn.num_heads,
        head_size=first.self_attn.head_dim,
        attention_scale=first.self_attn.scaling,
        position_bias=None,
        dropout=Dropout(stack.dropout, first.self_attn.dropout, first.activation_dropout, stack.layerdrop),
    )


def linears(*layers: Any) -> Linears:
    # An adapter that starts at zero would pass the self-check, and then get no gradient.
    if not all(is_plain_linear(layer) or is_plain_lora(layer) for layer in layers):
        raise Unsupported("it has quantised linear layers, or other adapters than LoRA without dropout")
    adapters = {place: adapter_of(layer) for place, layer in enumerate(layers) if not is_plain_linear(layer)}
    active = {place: adapter for place, adapter in adapters.items() if adapter is not None}
    return Linears([layer.weight for layer in layers], [layer.bias for layer in layers], active)


def _tables(encoder: Any, decoder: Any, head: nn.Module) -> tuple[Transform, Transform, Tensor]:
    """Each stack's look-up of tokens, and the head's weight."""
    source, target = encoder.embed_tokens, decoder.embed_tokens
    if not (isinstance(source, nn.Embedding) and isinstance(target, nn.Embedding)) or is_plain_lora(head):
        raise Unsupported("it has an adapted embedding or head")
    [weight] = linears(head).weights
    sparse = weight.is_cpu and source.weight is target.weight is weight
    weights = source.weight, target.weight, weight
    for_encoder, for_decoder, for_head = _Shared.apply(weight) if sparse else weights  # type: ignore[no-untyped-call]
    return (
        partial(F.embedding, weight=for_encoder, padding_idx=source.padding_idx, sparse=sparse),
        partial(F.embedding, weight=for_decoder, padding_idx=target.padding_idx, sparse=sparse),
        for_head,
    )


class _Shared(torch.autograd.Function):
    """A tied table for its three uses, which on a CPU then share one dense gradient, and do not make three."""

    @staticmethod
    def forward(ctx: Any, table: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        return table.detach(), table.detach(), table.detach()

    @staticmethod
    def backward(ctx: Any, from_encoder: Tensor | None, from_decoder: Tensor, from_head: Tensor) -> Tensor:
        # The head's gradient comes fresh from a matrix product, so nothing else reads it.
        total = from_head.add_(from_decoder)
        return total if from_encoder is None else total.add_(from_encoder)  # None if every decoder layer was dropped


def _learned(table: Any) -> Tensor:
    rows: Tensor = table.weight[getattr(table, "offset", 0) :]
    return rows


def _after_padding(table: Any) -> Tensor:
    rows: Tensor = table.weights[table.padding_idx + 1 :]
    return rows


_FAMILIES: dict[str, Callable[[Any], Network]] = {
    "T5ForConditionalGeneration": partial(_t5, can_scale_output=True),
    "MT5ForConditionalGeneration": partial(_t5, can_scale_output=False),
    "BartForConditionalGeneration": partial(_fairseq, norm_first=False, positions=_learned),
    "MarianMTModel": partial(_fairseq, norm_first=False, positions=_learned),
    "MBartForConditionalGeneration": partial(_fairseq, norm_first=True, positions=_learned),
    "M2M100ForConditionalGeneration": partial(_fairseq, norm_first=True, positions=_after_padding),
    "WhisperForConditionalGeneration": _whisper,
}

# Whether a family has Gemma's norms: one more after each block, and weights that are stored less 1.
_IS_GEMMA = {f"{name}ForCausalLM": False for name in ("Llama", "Mistral", "Qwen2", "Qwen3", "SmolLM3")}
_IS_GEMMA |= {"Gemma2ForCausalLM": True, "Gemma3ForCausalLM": True}


def llama_of(model: Any, dropout: bool, recompute: bool) -> Llama:
    """Arrange the model's current parameters. This copies nothing, so it is done for every batch."""
    is_gemma, body, config = _family_of(model, _IS_GEMMA), model.model, model.config
    _, look_up, head = _tables(body, body, model.lm_head)
    modules = body.layers[: config.num_hidden_layers]
    layers, first = [_llama_layer(module, is_gemma) for module in modules], modules[0].self_attn
    if not first.is_causal:
        raise Unsupported("its tokens see those after them")

    def embed(tokens: Tensor) -> Tensor:
        scale = body.embed_tokens.embed_scale.to(head.dtype) if is_gemma else 1
        return look_up(tokens).float() * scale  # the sum of the layers' outputs stays in fp32

    rotaries = {layer.rotary for layer in layers} - {NO_ROTARY}
    return Llama(
        owner=model,
        embed=embed,
        layers=layers,
        finish=_llama_norm(body.norm, is_gemma),
        head=Linears([head], [None]),
        rotaries={name: _rotary(body.rotary_emb, name) for name in rotaries},
        activation=modules[0].mlp.act_fn.forward,
        key_heads=config.num_key_value_heads,
        head_size=first.head_dim,
        attention_scale=first.scaling,
        # Small products are slow in a CPU's bf16.
        attention_dtype=torch.float32 if head.is_cpu else compute_dtype(head),
        attention_dropout=first.attention_dropout * dropout,
        attention_cap=config.attn_logit_softcapping if config.model_type == "gemma2" else None,  # Gemma 3 ignores it
        logit_cap=config.final_logit_softcapping if is_gemma else None,
        recompute=recompute,
    )


def _llama_layer(module: Any, is_gemma: bool) -> Layer:
    def norm(owner: Any, name: str) -> Transform:
        return _llama_norm(getattr(owner, name), is_gemma) if hasattr(owner, name) else unchanged

    attention, mlp, config = module.self_attn, module.mlp, module.self_attn.config
    rotary = f"{attention.layer_type}_" if config.model_type == "gemma3_text" else ""  # the start of its buffers' names
    window = config.sliding_window if config.model_type == "mistral" else getattr(attention, "sliding_window", None)
    return Layer(
        before_attention=norm(module, "input_layernorm"),
        queries_keys_values=linears(attention.q_proj, attention.k_proj, attention.v_proj),
        query_norm=norm(attention, "q_norm"),
        key_norm=norm(attention, "k_norm"),
        rotary=rotary if getattr(attention, "use_rope", True) else NO_ROTARY,
        window=window,
        output=linears(attention.o_proj),
        after_attention=norm(module, "post_attention_layernorm") if is_gemma else unchanged,
        before_feed_forward=norm(module, "pre_feedforward_layernorm" if is_gemma else "post_attention_layernorm"),
        gate_and_up=linears(mlp.gate_proj, mlp.up_proj),
        down=linears(mlp.down_proj),
        after_feed_forward=norm(module, "post_feedforward_layernorm"),
    )


def _llama_norm(module: Any, is_gemma: bool) -> Transform:
    weight = module.weight
    if is_gemma:
        return lambda rows: torch.rms_norm(rows.float(), weight.shape, weight.float() + 1, module.eps)
    return lambda rows: torch.rms_norm(rows.float(), weight.shape, weight.float(), module.variance_epsilon)


def _rotary(module: Any, prefix: str) -> Rotary:
    """Dynamic scaling leaves the frequencies alone within the model's positions, which `max_length` keeps to."""
    kind = module.rope_type[prefix.removesuffix("_")] if prefix else module.rope_type
    if kind == "longrope":
        raise Unsupported("its rotary frequencies change with a batch's length")
    return Rotary(getattr(module, f"{prefix}original_inv_freq"), getattr(module, f"{prefix}attention_scaling"))
