"""Decoding and teacher forcing through a Hugging Face model's own forward pass, for any architecture."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import Cache, PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutput

from seqrl.errors import require
from seqrl.interfaces import Encoded, Step, Stepper, Tempered
from seqrl.prefixes import Chunk, Prefixes
from seqrl.records import Batch, Vocabulary


class GenericEncoded(Encoded):
    def __init__(
        self, model: PreTrainedModel, batch: Batch, vocabulary: Vocabulary, dropout: bool, recompute: bool = False
    ) -> None:
        self.batch, self.vocabulary = batch, vocabulary
        self._model, self._dropout, self._recompute = model, dropout, recompute
        self._mask = batch.source.mask.long()  # [B, S]
        with self._running():
            self._encoding = model.get_encoder()(input_ids=batch.source.tokens, attention_mask=self._mask)

    def start(self, rows_per_source: int, temperatures: Tensor | None = None, attention: bool = False) -> Stepper:
        stepper = GenericStepper(self, attention)
        return stepper if temperatures is None else Tempered(stepper, temperatures)

    def force(self, prefixes: Prefixes, temperatures: Tensor | None = None) -> Callable[[Chunk], Tensor]:
        decode = partial(self.decode, arguments={"use_cache": False})
        logits_of = forced_logits(self._model, prefixes, self.batch.prompt, decode)
        if temperatures is None:
            return logits_of
        return lambda chunk: logits_of(chunk) / temperatures[prefixes.sources(chunk), None]

    def decode(self, sources: Tensor, tokens: Tensor, arguments: dict[str, Any]) -> Any:
        """The model's output for decoder inputs [N, T], which continue the batch's `sources` [N]."""
        # Mixture-of-experts models insist on their own output class.
        encoding: BaseModelOutput = type(self._encoding)(last_hidden_state=self._encoding.last_hidden_state[sources])
        with self._running(), _eager(self._model, arguments.get("output_attentions", False)):
            return self._model(
                encoder_outputs=encoding,
                attention_mask=self._mask[sources],
                decoder_input_ids=tokens,
                **arguments,
            )

    @contextmanager
    def _running(self) -> Iterator[None]:
        """transformers recomputes layers only in training mode, and the samples are scored without dropout."""
        wanted = self._recompute and torch.is_grad_enabled()
        layers = [m for m in self._model.modules() if isinstance(m, GradientCheckpointingLayer)] if wanted else []
        require(bool(layers) or not wanted, "gradient_checkpointing: transformers marks no layers of this model for it")
        for layer in layers:
            vars(layer)["forward"] = partial(checkpoint, partial(self._run_layer, layer), use_reentrant=False)
        try:
            with in_mode(self._model, self._dropout):
                yield
        finally:
            for layer in layers:
                del layer.forward

    def _run_layer(self, layer: nn.Module, *arguments: Any, **options: Any) -> Any:
        with in_mode(layer, self._dropout):  # the backward pass calls this too, in whatever mode the model then is
            return type(layer).forward(layer, *arguments, **options)


class GenericStepper(Stepper):
    def __init__(self, encoded: GenericEncoded, attention: bool) -> None:
        self._encoded, self._attention = encoded, attention
        self._sources = torch.arange(len(encoded.batch), device=encoded.batch.prompt.device)
        self._caches: dict[str, Any] = {}

    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        self._sources = self._sources[parents]
        inputs = tokens[:, None]
        if not self._caches:
            inputs = torch.cat([self._encoded.batch.prompt[self._sources, :-1], inputs], dim=1)
        for cache in self._caches.values():
            cache.reorder_cache(parents)
        arguments = {"use_cache": True, "output_attentions": self._attention, **self._caches}
        output = self._encoded.decode(self._sources, inputs, arguments)
        self._caches = caches_of(output)
        attention = output.cross_attentions[-1][:, :, -1].float().mean(1) if self._attention else None
        return Step(output.logits[:, -1], attention)


def caches_of(output: Any) -> dict[str, Any]:
    """A cache goes back in under the name that it came out with, which differs between transformers releases."""
    return {name: value for name, value in output.items() if isinstance(value, Cache)}


def forced_logits(
    model: PreTrainedModel, prefixes: Prefixes, prompt: Tensor, decode: Callable[[Tensor, Tensor], Any]
) -> Callable[[Chunk], Tensor]:
    """Teacher forcing, given the model's output for sources [n] and their decoder inputs [n, T]."""
    inputs = prefixes.decoder_inputs(prompt)  # [B, K, P + T - 1]

    def logits_of(chunk: Chunk) -> Tensor:
        rows, lengths = prefixes.locate(chunk)
        needed, rows = rows.unique(return_inverse=True)
        columns = lengths + prompt.size(1) - 1
        tokens = inputs.flatten(0, 1)[needed, : int(columns.max()) + 1]
        # Only the wanted positions reach the output layer; whatever the model does after it is elementwise.
        with model.get_output_embeddings().register_forward_pre_hook(lambda _, states: states[0][rows, columns][None]):
            logits: Tensor = decode(needed // inputs.size(1), tokens).logits
        return logits[0]

    return logits_of


@contextmanager
def _eager(model: PreTrainedModel, wanted: bool) -> Iterator[None]:
    """Fused attention returns no weights. T5's stacks have configs of their own, so each part is switched."""
    parts = [part for part in model.modules() if isinstance(part, PreTrainedModel)] if wanted else []
    before = [(part.config, part.config._attn_implementation) for part in parts]
    for config, _ in before:
        config._attn_implementation = "eager"
    try:
        yield
    finally:
        for config, implementation in before:
            config._attn_implementation = implementation


@contextmanager
def in_mode(model: nn.Module, training: bool) -> Iterator[None]:
    """Switch dropout on or off, then give every submodule back the mode that it had."""
    switched = [module for module in model.modules() if module.training != training]
    for module in switched:
        module.training = training
    try:
        yield
    finally:
        for module in switched:
            module.training = not training
