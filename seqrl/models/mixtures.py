"""Translators made of several models over one vocabulary: ensembles, and fusion with a language model."""

import logging
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

from seqrl.core.encoded import Chunk, Encoded, Prefixes, Step, Stepper
from seqrl.core.translator import Translator
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import require
from seqrl.hf.loading import load_config, load_model, load_tokenizer
from seqrl.models.generic import CachedStepper, Caches, forced_logits, in_mode
from seqrl.models.wrappers import Wrapper
from seqrl.records import Batch

log = logging.getLogger(__name__)

Mix = Callable[[Sequence[Tensor]], Tensor]
"""From each model's log-probabilities [N, V] to scores [N, V]."""


class Mixture(Wrapper):
    """Mixes the next token's log-probabilities."""

    def __init__(self, translators: Sequence[Translator]) -> None:
        super().__init__(translators)
        self.members = nn.ModuleList(translators)
        require(
            all(member.vocabulary.only_text for member in translators),
            "a model that writes more than a text, such as tags, takes no ensemble or fusion",
        )

    @property
    def vocabulary(self) -> Vocabulary:
        return min((member.vocabulary for member in self._translators), key=lambda v: v.max_length or math.inf)

    def encode(self, batch: Batch, dropout: bool = False) -> Encoded:
        return _MixedEncoded(self._parts(batch, dropout), self._mix, self.vocabulary)

    def _parts(self, batch: Batch, dropout: bool) -> list[Encoded]:
        return [member.encode(batch, dropout) for member in self._translators]

    @abstractmethod
    def _mix(self, log_probs: Sequence[Tensor]) -> Tensor: ...

    def _require_same_tokens(self, other: Vocabulary, name: str) -> None:
        ours, theirs = (v.spell(list(range(v.size))) for v in (self._translators[0].vocabulary, other))
        require(ours == theirs, f"the vocabulary of {name} differs from that of the first model")


class Ensemble(Mixture):
    """The weighted mean of several translators' probabilities.

    Args:
        translators: Models with one vocabulary, which read their input in the same way.
        model_weights: One for each. The default weighs them equally.
        log_linear: Add up weight · log-probability instead, without normalising.
    """

    def __init__(
        self, translators: list[Translator], model_weights: list[float] | None = None, log_linear: bool = False
    ) -> None:
        require(bool(translators), "an ensemble needs at least one model")
        super().__init__(translators)
        weights = [1 / len(translators)] * len(translators) if model_weights is None else model_weights
        require(len(weights) == len(translators), f"model_weights has {len(weights)} for {len(translators)} models")
        require(all(0 < weight < math.inf for weight in weights), f"model_weights must be above 0, not {weights}")
        if model_weights is not None and len(translators) == 1 and not log_linear:
            log.warning("model_weights has no effect, because there is only one model.")
        self.model_weights, self.log_linear = weights, log_linear
        first = translators[0].layout
        for number, member in enumerate(translators[1:], start=2):
            self._require_same_tokens(member.vocabulary, f"model {number}")
            differing = [name for name in {**first, **member.layout} if first.get(name) != member.layout.get(name)]
            require(not differing, f"model {number} and the first model differ in: {', '.join(differing)}")

    def save(self, folder: str | Path) -> None:
        """Write the models into the subfolders 1, 2 and so on."""
        for number, member in enumerate(self._translators, start=1):
            member.save(Path(folder, str(number)))

    def _mix(self, log_probs: Sequence[Tensor]) -> Tensor:
        pairs, total = zip(self.model_weights, log_probs, strict=True), sum(self.model_weights)
        if self.log_linear:
            return torch.stack([weight * part for weight, part in pairs]).sum(0)
        return torch.stack([math.log(weight / total) + part for weight, part in pairs]).logsumexp(0).clone()


class Fusion(Mixture):
    """Adds `lm_weight` times a language model's log-probabilities, which are untempered and see the target only.

    Args:
        translator: The translator, which may be an ensemble.
        lm: A causal language model with the translator's vocabulary, by hub name or folder. It is not trained.
        lm_weight: Its weight.
    """

    def __init__(self, translator: Translator, lm: str, lm_weight: float = 1.0) -> None:
        super().__init__([translator])
        require(math.isfinite(lm_weight), f"lm_weight must be finite, not {lm_weight}")
        self.lm, self.lm_weight = LanguageModel(lm, translator.vocabulary), lm_weight
        self._require_same_tokens(self.lm.vocabulary, repr(lm))

    @property
    def vocabulary(self) -> Vocabulary:
        return self.lm.limited(super().vocabulary)

    def save(self, folder: str | Path) -> None:
        """Write the translator alone."""
        self._translators[0].save(folder)

    def save_settings(self, folder: Path) -> None:
        self._translators[0].save_settings(folder)

    def _parts(self, batch: Batch, dropout: bool) -> list[Encoded]:
        return [*super()._parts(batch, dropout), self.lm.encode(batch)]

    def _mix(self, log_probs: Sequence[Tensor]) -> Tensor:
        return log_probs[0] + self.lm_weight * log_probs[1]


class _MixedEncoded(Encoded):
    gives_scores = True

    def __init__(self, parts: list[Encoded], mix: Mix, vocabulary: Vocabulary) -> None:
        self.batch, self.vocabulary, self._parts, self._mix = parts[0].batch, vocabulary, parts, mix

    def start(self, rows_per_source: int, temperatures: Tensor | None = None, attention: bool = False) -> Stepper:
        steppers = [part.start(rows_per_source, temperatures, attention) for part in self._parts]
        return _MixedStepper(steppers, self._scores)

    def force(self, prefixes: Prefixes, temperatures: Tensor | None = None) -> Callable[[Chunk], Tensor]:
        forced = [part.force(prefixes, temperatures) for part in self._parts]
        return lambda chunk: self._scores([logits_of(chunk) for logits_of in forced])

    def _scores(self, logits: Sequence[Tensor]) -> Tensor:
        log_probs = []
        for part, scores in zip(self._parts, logits, strict=True):
            if not part.gives_scores and part.vocabulary.pad != part.vocabulary.eos:
                scores = scores.float()
                # As a search would, before the softmax. The floor is finite, so that the mixture has a gradient.
                scores.detach()[:, part.vocabulary.pad] = scores.detach().amin(-1) - 30
            log_probs.append(scores if part.gives_scores else scores.float().log_softmax(-1))
        return self._mix(log_probs)


class _MixedStepper(Stepper):
    def __init__(self, steppers: list[Stepper], scores: Mix) -> None:
        self._steppers, self._scores = steppers, scores

    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        steps = [stepper.advance(tokens, parents) for stepper in self._steppers]
        attention = [step.attention for step in steps if step.attention is not None]
        scores = self._scores([step.logits for step in steps])
        return Step(scores, torch.stack(attention).mean(0) if attention else None)


class LanguageModel(nn.Module):
    """A frozen causal model over a translator's target side. It starts from its own BOS or, without one, the EOS."""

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
        return _LanguageModelEncoded(self, batch)

    def forward(self, tokens: Tensor, cache_arguments: dict[str, Any]) -> Any:
        with in_mode(self.model, training=False):
            return self.model(input_ids=tokens, attention_mask=None, **cache_arguments)


class _LanguageModelEncoded(Encoded):
    gives_scores = True

    def __init__(self, model: LanguageModel, batch: Batch) -> None:
        self.batch, self.vocabulary, self._model = batch, model.vocabulary, model

    def start(self, rows_per_source: int, temperatures: Tensor | None = None, attention: bool = False) -> Stepper:
        def step(_: Tensor, tokens: Tensor, done: int, caches: Caches) -> Any:
            tokens = tokens if done else torch.full_like(tokens, self._model.start)
            output = self._model(tokens, {"use_cache": True, **caches})
            output.logits = output.logits.float().log_softmax(-1)
            return output

        return CachedStepper(step, self.batch)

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
