"""The frozen model that training stays close to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import Tensor

from seqrl.core.translator import Translator
from seqrl.errors import require
from seqrl.hf.added_characters import added_to
from seqrl.hf.loading import ModelDtype
from seqrl.models import AutoTranslator, HFTranslator
from seqrl.records import Example, Hypotheses
from seqrl.search import Searcher, translate
from seqrl.search.policy import Policy, policy_of
from seqrl.search.strategies.sampling import Sampling


@dataclass(frozen=True)
class AnchorOptions:
    """How firmly requirements hold a model to its start.

    Args:
        weight: That of the starting model's distribution, which is the target wherever its output needs no change.
        closeness: A sample's reward for each nat by which the starting model finds it likelier.
        counterexamples: The weight of that distribution where a required word must not spread to a similar one.
    """

    weight: float = 4.0
    closeness: float = 0.05
    counterexamples: float = 4.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require(0 <= value < math.inf, f"anchor.{name} must be at least 0, not {value}")


class Anchor:
    """A copy of the translator or, by `name`, another model with its tokens. If it `can_move`, see `move_to`."""

    @torch.inference_mode(False)
    def __init__(self, translator: Translator, name: str | None, can_move: bool = False) -> None:
        self._moving = [key for key, weight in translator.named_parameters() if can_move and weight.requires_grad]
        if name is not None:
            self.model = _load(translator, name)
        else:  # under LoRA, a model's own kind of copy is its base without the adapters
            self.model = Translator.frozen_copy(translator) if can_move else translator.frozen_copy()

    @torch.inference_mode(False)  # validation has that mode, and weights that are made in it cannot be changed later
    def beside(self, translator: Translator) -> Translator:
        """The model, on the translator's device and in its precision."""
        first, *others = {weight.dtype for weight in translator.parameters()}  # several for adapters on a base in bf16
        return self.model.to(translator.device, None if others else first)

    def move_to(self, translator: Translator) -> None:
        """Takes the translator's present weights, so that what fine-tuning has taught is not undone."""
        self.load_state_dict({key: translator.get_parameter(key) for key in self._moving})

    def state_dict(self) -> dict[str, Tensor]:
        return {key: self.model.get_parameter(key).data for key in self._moving}

    @torch.no_grad()
    def load_state_dict(self, weights: Mapping[str, Tensor]) -> None:
        """Not through the model's own, which would release its gathered weights in the middle of a sharded step."""
        for key in weights.keys() & self._moving:
            self.model.get_parameter(key).copy_(weights[key])

    @torch.no_grad()
    def log_ratio(self, policy: Policy, outputs: Hypotheses, sampler: Searcher | None) -> Tensor:
        """[B, K] how much likelier this model finds the outputs. Its mean is minus the divergence of whole outputs.

        It blames a word for what it leads to, which the divergence of each next token, as in `kl_weight`, cannot. Both
        models get the `sampler`'s temperature and rules, but no top-k or top-p, which could ban the other's sample.
        """
        uncut = sampler and replace(sampler, strategy=Sampling())
        strategy = sampler and sampler.strategy
        is_known = isinstance(strategy, Sampling) and not (strategy.topk or strategy.topp)
        current = outputs.log_probs if is_known else policy.score(outputs, uncut).log_probs
        starting = policy_of(self.model.encode(policy.batch)).score(outputs, uncut).log_probs
        return (starting - current).sum(-1)

    def mean_log_likelihood(self, translator: Translator, examples: Sequence[Example], texts: Sequence[str]) -> float:
        """In nats, for a whole text."""
        model = self.beside(translator)
        paired = [replace(e, references=[text], constraints=()) for e, text in zip(examples, texts, strict=True)]
        for example in paired:
            # An output that ran into the length limit can take more tokens as a text, and is scored as far as it fits.
            while example.references[0] and model.lengths([example])[0] > model.max_length:
                example.references = [example.references[0][: len(example.references[0]) * 9 // 10]]
        return fmean(sum(output.token_scores) for output in translate(model, Searcher(score_reference=True), paired))


def _load(translator: Translator, name: str) -> Translator:
    require(isinstance(translator, HFTranslator), "kl_model needs a single Hugging Face model as the translator")
    assert isinstance(translator, HFTranslator)
    dtype: ModelDtype = "bfloat16" if translator.model.dtype == torch.bfloat16 else "float32"
    added = added_to(translator.codec.tokenizer)
    other = AutoTranslator(name, dtype=dtype, add_tokens=added, **translator.codec.settings.given())
    is_alike = type(other.codec) is type(translator.codec) and other.vocabulary.size == translator.vocabulary.size
    require(
        is_alike and other.codec.tokenizer.get_vocab() == translator.codec.tokenizer.get_vocab(),
        f"kl_model: {name} must be the same kind of model as the translator, with the same vocabulary",
    )
    return other.requires_grad_(False)
