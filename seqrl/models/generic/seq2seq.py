"""Decoding and teacher forcing through a Hugging Face model's own forward pass, for any architecture."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from seqrl.core.encoded import Encoded, Step, Stepper, Tempered
from seqrl.core.prefix_tree import Chunk, Prefixes
from seqrl.core.vocabulary import Vocabulary
from seqrl.hf.anatomy import output_layer
from seqrl.hf.internals import with_attention_weights
from seqrl.models.generic.running import running
from seqrl.models.tuned.attention import bias_hiding
from seqrl.records import Batch

Caches = dict[str, Any]  # as arguments of the model


class Untempered(Encoded):
    """A model's reading of a batch, whose logits get their temperatures afterwards."""

    def __init__(
        self, model: PreTrainedModel, batch: Batch, vocabulary: Vocabulary, dropout: bool, recompute: bool = False
    ) -> None:
        self.batch, self.vocabulary, self._model = batch, vocabulary, model
        self._running = partial(running, model, dropout, recompute)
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


class GenericEncoded(Untempered):
    """For encoder-decoders."""

    def _read(self) -> None:
        batch, encoder = self.batch, self._model.get_encoder()
        if batch.audio is not None:  # one by one, because padding would reach a recording through the convolutions
            states = [encoder(input_features=one[None].to(self._model.dtype))[0][0] for one in batch.audio]
            self._encoding = BaseModelOutput(cast(Any, pad_sequence(states, batch_first=True)))
            self._mask = pad_sequence([batch.prompt.new_ones(len(one)) for one in batch.audio], batch_first=True)
            return
        self._mask = batch.source.mask.long()  # [B, S]
        self._first_steps = None if batch.wait_k is None else batch.wait_k.first_steps(self._mask.size(1))  # [B, S]
        mask = self._mask if self._first_steps is None else self._bias(slice(None), self._first_steps)
        self._encoding = encoder(input_ids=batch.source.tokens, attention_mask=mask)

    def _start(self, rows_per_source: int, attention: bool) -> Stepper:
        def step(sources: Tensor, tokens: Tensor, done: int, caches: Caches) -> Any:
            prompt = self.batch.prompt[sources, :-1]
            tokens, start = (tokens, prompt.size(1) + done) if done else (torch.cat([prompt, tokens], dim=1), 0)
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
        self._caches, self._done = caches_of(output), self._done + 1
        attention = output.cross_attentions[-1][:, :, -1].float().mean(1) if self._attention else None
        return Step(output.logits[:, -1], attention)


def caches_of(output: Any) -> Caches:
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
