"""A sequence classifier as a reward."""

from collections.abc import Sequence

import transformers
from torch import Tensor

from seqrl.errors import require
from seqrl.hf.folders import model_folder
from seqrl.hf.loading import SAVED_SETTINGS, load_config
from seqrl.records import Example
from seqrl.rewards.neural.evaluator import Dtype, Evaluator, FrozenModel, load_trained
from seqrl.rewards.reward import ComparedWith


class CrossEncoder(Evaluator):
    """A classifier's probability, from 0 to 1, for the pair of the source or a reference, and the output.

    It is the softmax probability of `label`, or the sigmoid if the model has one output or is a multi-label one.
    An evaluator that seqrl fitted remembers its settings, and its score is the mean over its heads.

    Args:
        model: Hub name or folder of any `AutoModelForSequenceClassification`, or the run that fitted an evaluator.
        compare_with: What comes first in the pair. Of several references, the best one counts.
        label: The label to reward. Needed if the model has several.
        max_length: The most tokens in a pair. By default the model's limit.
        allow_cuts: Score what fits of a longer input. By default it gets the lowest score, 0.
        batch_size: Pairs per forward pass.
        device: Where the model runs. By default CUDA or MPS, if there is one.
        dtype: The model's precision, whatever the trainer's is.
        trust_remote_code: Whether to run code that comes with the model.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default cross_encoder.
    """

    def __init__(
        self,
        model: str,
        *,
        compare_with: ComparedWith = "source",
        label: str | None = None,
        max_length: int | None = None,
        allow_cuts: bool | None = None,
        batch_size: int = 32,
        device: str | None = None,
        dtype: Dtype = "float32",
        trust_remote_code: bool = False,
        weight: float = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(model, compare_with, weight, name, allow_cuts)
        model = model_folder(model)
        config = load_config(model, trust_remote_code)
        fitted = getattr(config, SAVED_SETTINGS, {})
        self.with_reference: bool = fitted.get("with_reference", False)
        require(
            "heads" not in fitted or compare_with == "source",
            f"the evaluator {model!r} was fitted with the source first, so compare_with must be source",
        )
        self.needs_references |= self.with_reference
        self.frozen = FrozenModel(
            *load_trained(model, transformers.AutoModelForSequenceClassification, trust_remote_code),
            max_length=fitted.get("max_length") if max_length is None else max_length,
            batch_size=batch_size,
            device=device,
            dtype=dtype,
        )
        # After loading, so that a model with no classifier is told so, and not asked for one of two made-up labels.
        columns = {text: int(column) for column, text in (config.id2label or {}).items()}
        require(
            label in columns or (label is None and (config.num_labels == 1 or "heads" in fitted)),
            f"set `label` of the evaluator {model!r} to one of {', '.join(columns)}"
            + ("" if label is None else f", not {label!r}"),
        )
        self.columns = list(columns.values()) if label is None else [columns[label]]
        self.use_sigmoid = config.num_labels == 1 or config.problem_type == "multi_label_classification"

    def compare(self, pairs: Sequence[tuple[str, ...]]) -> Tensor:
        logits = self.frozen.run(pairs, lambda output, mask: output.logits)  # [N, labels]
        probabilities = logits.sigmoid() if self.use_sigmoid else logits.softmax(-1)
        return probabilities[:, self.columns].mean(-1)

    def _inputs(self, example: Example, hypothesis: str) -> list[tuple[str, ...]]:
        if self.with_reference:
            return [(example.source, hypothesis, reference) for reference in example.references]
        return super()._inputs(example, hypothesis)
