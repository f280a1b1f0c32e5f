"""Decoding and teacher forcing through a Hugging Face model's own forward pass, for any architecture.

The model is run in the modes that a pass needs, and is left as it was.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from itertools import count
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import Cache, PreTrainedModel
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutput

from seqrl.core.encoded import Chunk, Encoded, Prefixes, Step, Stepper, Tempered
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import require
from seqrl.hf.anatomy import output_layer
from seqrl.hf.internals import with_attention_weights
from seqrl.models.tuned.attention import bias_hiding
from seqrl.models.tuned.families import Unsupported
from seqrl.models.tuned.llama_encoded import NO_ATTENTION
from seqrl.nn.devices import steady_attention
from seqrl.records import Batch, Sequences
from seqrl.search.plan import Uncached

Caches = dict[str, Any]  # as arguments of the model


class _Untempered(Encoded):
    """A model's reading of a batch, whose logits get their temperatures afterwards."""

    def __init__(
        self, model: PreTrainedModel, batch: Batch, vocabulary: Vocabulary, dropout: bool, recompute: bool = False
    ) -> None:
        self.batch, self.vocabulary, self._model = batch, vocabulary, model
        self._running = partial(_running, model, dropout, recompute)
        with self._running():
            self._read()

    def start(self, rows_per_source: int, temperatures: Tensor | None = None, attention: bool = False) -> Stepper:
        stepper = self._start(rows_per_source, attention)
        return stepper if temperatures is None else Tempered(stepper, temperatures)

    def force(self, prefixes: Prefixes, temperatures: Tensor | None = None) -> Callable[[Chunk], Tensor]:
        logits_of = self._force(prefixes)
        if temperatures is None:
            return logits_of
        return lambda chunk: logits_of(chunk) / temperatures[prefixes.sources(chunk), None]

    @abstractmethod
    def _read(self) -> None: ...

    @abstractmethod
    def _start(self, rows_per_source: int, attention: bool) -> Stepper: ...

    @abstractmethod
    def _force(self, prefixes: Prefixes) -> Callable[[Chunk], Tensor]: ...


class GenericEncoded(_Untempered):
    """For encoder-decoders."""

    def _read(self) -> None:
        batch, encoder = self.batch, self._model.get_encoder()
        if batch.audio is not None:  # one by one, because padding would reach a recording through the convolutions
            states = [encoder(input_features=audio[None].to(self._model.dtype))[0][0] for audio in batch.audio]
            self._encoding = BaseModelOutput(cast(Any, pad_sequence(states, batch_first=True)))
            self._mask = pad_sequence([batch.prompt.new_ones(len(audio)) for audio in batch.audio], batch_first=True)
            return
        self._mask = batch.source.mask.long()  # [B, S]
        self._first_steps = None if batch.wait_k is None else batch.wait_k.first_steps(self._mask.size(1))  # [B, S]
        mask = self._mask if self._first_steps is None else self._bias(slice(None), self._first_steps)
        self._encoding = encoder(input_ids=batch.source.tokens, attention_mask=mask)

    def _start(self, rows_per_source: int, attention: bool) -> Stepper:
        def step(sources: Tensor, tokens: Tensor, done: int, caches: Caches) -> Any:
            prompt = self.batch.prompt[sources, :-1]
            start = prompt.size(1) + done if done else 0
            tokens = tokens if done else torch.cat([prompt, tokens], dim=1)
            with with_attention_weights(self._model, attention):
                return self._decode(sources, tokens, start, use_cache=True, output_attentions=attention, **caches)

        return CachedStepper(step, self.batch, attention=attention)

    def _force(self, prefixes: Prefixes) -> Callable[[Chunk], Tensor]:
        return forced_logits(self._model, prefixes, self.batch.prompt, partial(self._decode, start=0, use_cache=False))

    def _decode(self, sources: Tensor, tokens: Tensor, start: int, **arguments: Any) -> Any:
        """The model's output for decoder inputs [N, T], from the position `start` on, for the batch's `sources` [N]."""
        # Mixture-of-experts models insist on their own output class.
        encoding = type(self._encoding)(last_hidden_state=cast(Any, self._encoding.last_hidden_state)[sources])
        mask = self._mask[sources]
        if self.batch.wait_k is not None:
            steps = torch.arange(tokens.size(1), device=tokens.device) + start + 1 - self.batch.prompt.size(1)
            mask = self._bias(sources, steps.clamp(min=0)[None])
        with self._running():
            return self._model(encoder_outputs=encoding, attention_mask=mask, decoder_input_ids=tokens, **arguments)

    def _bias(self, sources: Tensor | slice, steps: Tensor) -> Tensor:
        """[N, 1, Q, S] what wait-k hides from queries that belong to `steps` [N, Q]."""
        assert self._first_steps is not None
        hidden = (self._first_steps[sources, None] > steps[..., None]) | (self._mask[sources, None] == 0)
        return bias_hiding(hidden[:, None], self._model.dtype)


class FSMTEncoded(GenericEncoded):
    """FSMT's decoder sees the tokens to come, unless it is given a source, which it does not read again."""

    def _decode(self, sources: Tensor, tokens: Tensor, start: int, **arguments: Any) -> Any:
        return super()._decode(sources, tokens, start, input_ids=self.batch.source.tokens[sources], **arguments)


class CausalEncoded(_Untempered):
    """For decoder-only models. All of a prompt's samples continue its cache, with gradient too.

    The prompt is run once, but for its last token.
    """

    def _read(self) -> None:
        source = self.batch.source
        self._lengths = source.lengths - 1
        tokens = Sequences(source.tokens, self._lengths).last(max(1, source.tokens.size(1) - 1))  # padded on the left
        self._mask = (tokens >= 0).long()  # [B, S - 1]
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)
        # No logits are wanted here.
        with self._model.get_output_embeddings().register_forward_pre_hook(lambda _, states: states[0][:1, :1]):
            output = self._model(tokens.clamp(min=0), attention_mask=self._mask, position_ids=positions, use_cache=True)
        self._caches = _caches_of(output)
        kinds = {type(layer) for cache in self._caches.values() for layer in cache.layers}
        if not kinds or not kinds <= {DynamicLayer, DynamicSlidingWindowLayer}:
            raise Unsupported("it keeps another state than keys and values")

    def _start(self, rows_per_source: int, attention: bool) -> Stepper:
        require(not attention, NO_ATTENTION)
        return CachedStepper(self._continue, self.batch, self._forks())

    def _force(self, prefixes: Prefixes) -> Callable[[Chunk], Tensor]:
        def decode(sources: Tensor, tokens: Tensor) -> Any:
            caches = self._forks()
            for cache in caches.values():
                cache.reorder_cache(sources)
            return self._continue(sources, tokens, 0, caches)

        return forced_logits(self._model, prefixes, self.batch.prompt, decode)

    def _forks(self) -> Caches:
        return {name: _forked(cache) for name, cache in self._caches.items()}

    def _continue(self, sources: Tensor, tokens: Tensor, done: int, caches: Caches) -> Any:
        positions = self._lengths[sources, None] + done + torch.arange(tokens.size(1), device=tokens.device)
        positions = positions.clamp(max=(self.vocabulary.max_length or 2**62) - 1)  # padding may lie beyond the last
        mask = F.pad(self._mask[sources], (0, done + tokens.size(1)), value=1)
        with self._running():
            return self._model(tokens, attention_mask=mask, position_ids=positions, use_cache=True, **caches)


class UncachedCausalEncoded(_Untempered):
    """Reads the prompt and the output again at every step. That needs no cache, mask or positions from a model."""

    def _read(self) -> None:
        self._lengths = self.batch.source.lengths - 1

    def _start(self, rows_per_source: int, attention: bool) -> Stepper:
        require(not attention, NO_ATTENTION)
        return Uncached(self, rows_per_source, None)

    def _force(self, prefixes: Prefixes) -> Callable[[Chunk], Tensor]:
        def decode(sources: Tensor, tokens: Tensor) -> Any:
            places = self._lengths[sources, None] + torch.arange(tokens.size(1), device=tokens.device)
            whole = F.pad(self.batch.source.tokens[sources], (0, tokens.size(1))).scatter(1, places, tokens)
            with self._running():
                return self._model(whole[:, : self.vocabulary.max_length], use_cache=False)

        return forced_logits(self._model, prefixes, self.batch.prompt, decode, shifts=self._lengths)


class CachedStepper(Stepper):
    """`step` gives the model's output for sources [N], their newest tokens [N, 1], the steps done, and the caches."""

    def __init__(
        self,
        step: Callable[[Tensor, Tensor, int, Caches], Any],
        batch: Batch,
        caches: Caches | None = None,
        attention: bool = False,
    ) -> None:
        self._step, self._caches, self._attention = step, caches or {}, attention
        self._sources, self._done = torch.arange(len(batch), device=batch.prompt.device), 0

    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        if not (parents.is_cpu and torch.equal(parents, torch.arange(len(self._sources)))):
            for cache in self._caches.values():
                cache.reorder_cache(parents)
        self._sources = self._sources[parents]
        output = self._step(self._sources, tokens[:, None], self._done, self._caches)
        self._caches, self._done = _caches_of(output), self._done + 1
        attention = output.cross_attentions[-1][:, :, -1].float().mean(1) if self._attention else None
        return Step(output.logits[:, -1], attention)


def _caches_of(output: Any) -> Caches:
    """A cache goes back in under the name that it came out with, which differs between transformers releases."""
    return {name: value for name, value in output.items() if isinstance(value, Cache)}


def forced_logits(
    model: PreTrainedModel,
    prefixes: Prefixes,
    prompt: Tensor,
    decode: Callable[[Tensor, Tensor], Any],
    shifts: Tensor | None = None,
) -> Callable[[Chunk], Tensor]:
    """Teacher forcing, given the model's output for sources [n] and their decoder inputs [n, T].

    `shifts` [B] says how many tokens `decode` puts before each source's inputs.
    """
    inputs = prefixes.decoder_inputs(prompt)  # [B, K, P + T - 1]

    def logits_of(chunk: Chunk) -> Tensor:
        rows, lengths = prefixes.locate(chunk)
        needed, rows = rows.unique(return_inverse=True)
        columns = lengths + prompt.size(1) - 1
        tokens = inputs.flatten(0, 1)[needed, : int(columns.max()) + 1]
        columns = columns if shifts is None else columns + shifts[prefixes.sources(chunk)]
        # Only the wanted positions reach the output layer; whatever the model does after it is elementwise.
        with output_layer(model).register_forward_pre_hook(lambda _, states: states[0][rows, columns][None]):
            logits: Tensor = decode(needed // inputs.size(1), tokens).logits
        return logits[0]

    return logits_of


@contextmanager
def _running(model: nn.Module, dropout: bool, recompute: bool) -> Iterator[None]:
    """transformers recomputes layers only in training mode, and the samples are scored without dropout."""
    wanted = recompute and torch.is_grad_enabled()
    layers = [m for m in model.modules() if isinstance(m, GradientCheckpointingLayer)] if wanted else []
    require(bool(layers) or not wanted, "gradient_checkpointing: transformers marks no layers of this model for it")
    for layer in layers:
        vars(layer)["forward"] = partial(_recomputed, layer, dropout)
    try:
        with in_mode(model, dropout):
            yield
    finally:
        for layer in layers:
            del layer.forward


@contextmanager
def in_mode(model: nn.Module, training: bool) -> Iterator[None]:
    """Switch dropout on or off, then give every submodule back the mode that it had."""
    switched = [module for module in model.modules() if module.training != training]
    for module in switched:
        module.training = training
    try:
        with steady_attention():
            yield
    finally:
        for module in switched:
            module.training = not training


def _forked(cache: Cache) -> Cache:
    """A cache that can grow apart. Dynamic layers replace their tensors, so these are shared, with their graph."""
    fork = copy(cache)
    fork.layers = [copy(layer) for layer in cache.layers]
    return fork


def _recomputed(layer: nn.Module, dropout: bool, *arguments: Any, **options: Any) -> Any:
    """The backward pass runs the layer again: in whatever mode the model then is, and after its cache has grown."""
    before = {id(value): _forked(value) for value in (*arguments, *options.values()) if isinstance(value, Cache)}
    runs = count()

    def run(*arguments: Any, **options: Any) -> Any:
        caches = {key: _forked(cache) for key, cache in before.items()} if next(runs) else {}
        with in_mode(layer, dropout):
            named = {name: caches.get(id(value), value) for name, value in options.items()}
            return type(layer).forward(layer, *(caches.get(id(value), value) for value in arguments), **named)

    return checkpoint(run, *arguments, use_reentrant=False, **options)
