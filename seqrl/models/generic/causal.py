"""Decoder-only models, through their own forward pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from seqrl.core.encoded import Stepper
from seqrl.core.prefix_tree import Chunk, Prefixes
from seqrl.errors import require
from seqrl.models.generic.running import forked
from seqrl.models.generic.seq2seq import CachedStepper, Caches, Untempered, caches_of, forced_logits
from seqrl.models.tuned.families import Unsupported
from seqrl.models.tuned.llama.encoded import NO_ATTENTION
from seqrl.records import Sequences
from seqrl.search.plan import Uncached


class CausalEncoded(Untempered):
    """Runs each prompt once, but for its last token. All its samples continue that cache, with gradient too."""

    def _read(self) -> None:
        source = self.batch.source
        self._lengths = source.lengths - 1
        tokens = Sequences(source.tokens, self._lengths).last(max(1, source.tokens.size(1) - 1))  # padded on the left
        self._mask = (tokens >= 0).long()  # [B, S - 1]
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)
        # No logits are wanted here.
        with self._model.get_output_embeddings().register_forward_pre_hook(lambda _, states: states[0][:1, :1]):
            output = self._model(tokens.clamp(min=0), attention_mask=self._mask, position_ids=positions, use_cache=True)
        self._caches = caches_of(output)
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
        return {name: forked(cache) for name, cache in self._caches.items()}

    def _continue(self, sources: Tensor, tokens: Tensor, done: int, caches: Caches) -> Any:
        positions = self._lengths[sources, None] + done + torch.arange(tokens.size(1), device=tokens.device)
        positions = positions.clamp(max=(self.vocabulary.max_length or 2**62) - 1)  # padding may lie beyond the last
        mask = F.pad(self._mask[sources], (0, done + tokens.size(1)), value=1)
        with self._running():
            return self._model(tokens, attention_mask=mask, position_ids=positions, use_cache=True, **caches)


class UncachedCausalEncoded(Untempered):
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
