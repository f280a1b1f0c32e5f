"""A frozen causal language model over a translator's target side."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

from seqrl.core.encoded import Encoded, Step, Stepper
from seqrl.core.prefix_tree import Chunk, Prefixes
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import require
from seqrl.hf.loading import load_config, load_model, load_tokenizer
from seqrl.models.generic.running import in_mode
from seqrl.models.generic.seq2seq import CachedStepper, Caches, forced_logits
from seqrl.records import Batch


class LanguageModel(nn.Module):
    """Starts each output from its own BOS token or, without one, its EOS."""

    def __init__(self, name: str, translators: Vocabulary) -> None:
        super().__init__()
        config, tokenizer = load_config(name), load_tokenizer(name)
        require(not config.is_encoder_decoder, f"{name!r} is an encoder-decoder, not a causal language model")
        self.model, _ = load_model(name, AutoModelForCausalLM, config, advice="it is no trained language model")
        self.requires_grad_(False)
        size = self.model.get_output_embeddings().weight.size(0)
        self.start = translators.eos if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        self.max_length: int | None = getattr(config, "max_position_embeddings", None)
        self.vocabulary = replace(translators, size=size, spell=lambda ids: list(tokenizer.convert_ids_to_tokens(ids)))

    def limited(self, vocabulary: Vocabulary) -> Vocabulary:
        """The vocabulary, with a length that this model has positions for."""
        return replace(vocabulary, max_length=min(filter(None, (vocabulary.max_length, self.max_length)), default=None))

    def encode(self, batch: Batch) -> Encoded:
        return _Reading(self, batch)

    def forward(self, tokens: Tensor, cache_arguments: dict[str, Any]) -> Any:
        with in_mode(self.model, training=False):
            return self.model(input_ids=tokens, attention_mask=None, **cache_arguments)


class _Reading(Encoded):
    gives_scores = True

    def __init__(self, model: LanguageModel, batch: Batch) -> None:
        self.batch, self.vocabulary, self._model = batch, model.vocabulary, model

    def start(self, rows_per_source: int, temperatures: Tensor | None = None, attention: bool = False) -> Stepper:
        def step(_: Tensor, tokens: Tensor, done: int, caches: Caches) -> Any:
            tokens = tokens if done else torch.full_like(tokens, self._model.start)
            return self._model(tokens, {"use_cache": True, **caches})

        return _Normalized(CachedStepper(step, self.batch))

    def force(self, prefixes: Prefixes, temperatures: Tensor | None = None) -> Callable[[Chunk], Tensor]:
        if limit := self._model.max_length:
            for example, length in zip(self.batch.examples, prefixes.targets.lengths.amax(1).tolist(), strict=True):
                problem = f"the target of {example.describe()} has {length} tokens"
                require(length <= limit, f"{problem}, and the language model takes {limit}")
        prompt = torch.full_like(self.batch.prompt[:, :1], self._model.start)
        logits_of = forced_logits(
            self._model.model, prefixes, prompt, lambda _, tokens: self._model(tokens, {"use_cache": False})
        )
        return lambda chunk: logits_of(chunk).float().log_softmax(-1)


class _Normalized(Stepper):
    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper

    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        return Step(self._stepper.advance(tokens, parents).logits.float().log_softmax(-1))
