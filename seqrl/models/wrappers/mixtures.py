"""Translators made of several models over one vocabulary: ensembles, and fusion with a language model."""

import logging
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from seqrl.core.encoded import Encoded, Step, Stepper
from seqrl.core.prefix_tree import Chunk, Prefixes
from seqrl.core.translator import Translator
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import require
from seqrl.models.wrappers.language_model import LanguageModel
from seqrl.models.wrappers.wrapper import Wrapper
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
            all(one.vocabulary.only_text for one in translators),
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
        own, theirs = (v.spell(list(range(v.size))) for v in (self._translators[0].vocabulary, other))
        require(own == theirs, f"the vocabulary of {name} differs from that of the first model")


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
        return _MixedStepper(
            [part.start(rows_per_source, temperatures, attention) for part in self._parts], self._scores
        )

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
        return Step(
            self._scores([step.logits for step in steps]), torch.stack(attention).mean(0) if attention else None
        )
