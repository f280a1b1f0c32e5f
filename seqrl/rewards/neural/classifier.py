"""A label as a reward."""

import re
from collections.abc import Sequence

import transformers
from torch import Tensor

from seqrl.data.judgements import SPOILED, Labelled, label_in, labels_of, read_labelled
from seqrl.data.readers.file_format import FileFormat, plain
from seqrl.errors import require
from seqrl.hf.folders import model_folder
from seqrl.hf.loading import load_config, load_model, load_tokenizer
from seqrl.records import Example
from seqrl.rewards.neural.evaluator import Dtype, Evaluator, FrozenModel, load_trained

ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MOST_PIECES = 1.4  # for each word. The English encoder cuts the words of other languages into more.
FEWEST_TEXTS = 10  # of a label that is rewarded


class Classifier(Evaluator):
    """The probability, from 0 to 1, that the output has a label. It does not read the source, so use it with `keep`.

    Give either a `model`, or `labels`. From those, training first makes a classifier, which it keeps in the run's
    folder. That one also learns that garbled text has none of the labels.

    Args:
        model: Hub name or folder of any `AutoModelForSequenceClassification`, or the run that fitted a classifier.
        labels: A table with the columns text and label.
        label: The label to reward. By default each source has its own, in `column`.
        column: The corpus's column with the label that each output should have.
        format: How to read `labels`, as in {columns: {text: review, label: stars}}.
        encoder: With `labels`, the model to start from. By default a small one that suits their language.
        pretraining_steps: With `labels`, the steps of masked pretraining on their texts.
        fitting_steps: With `labels`, the steps of fitting. By default one epoch, but from 100 to 2,000.
        refit: With `labels`, learn during training to reject the outputs in which the model overuses a word.
        max_length: The most tokens in an output. By default the model's limit.
        allow_cuts: Score what fits of a longer output. By default it gets the lowest score, 0.
        batch_size: Outputs per forward pass.
        device: Where the model runs. By default CUDA or MPS, if there is one.
        dtype: The model's precision, whatever the trainer's is.
        trust_remote_code: Whether to run code that comes with the model.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default classifier.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        labels: str | None = None,
        label: str | None = None,
        column: str = "label",
        format: FileFormat = FileFormat(),
        encoder: str | None = None,
        pretraining_steps: int = 0,
        fitting_steps: int | None = None,
        refit: bool = True,
        max_length: int | None = None,
        allow_cuts: bool | None = None,
        batch_size: int = 32,
        device: str | None = None,
        dtype: Dtype = "float32",
        trust_remote_code: bool = False,
        weight: float = 1.0,
        name: str | None = None,
    ) -> None:
        require((model is None) != (labels is None), "Classifier takes one of model and labels")
        super().__init__(str(model or labels), "source", weight, name, allow_cuts)
        require(pretraining_steps >= 0, f"pretraining_steps must be at least 0, not {pretraining_steps}")
        require(fitting_steps is None or fitting_steps >= 1, f"fitting_steps must be at least 1, not {fitting_steps}")
        self.labels, self.format, self.column, self.refit = labels, format, column, refit
        self.pretraining_steps, self.fitting_steps = pretraining_steps, fitting_steps
        self.trust_remote_code, self.is_fitted = trust_remote_code, labels is None
        self.texts = [] if labels is None else read_labelled(labels, format)
        if model is None:
            require(dtype == "float32" or not refit, "a Classifier that is fitted again needs the dtype float32")
            self.encoder = model_folder(encoder) if encoder else _encoder_for(self.texts)
            loaded = _untrained(self.encoder, labels_of(self.texts), trust_remote_code)
        else:
            require(
                not (encoder or pretraining_steps or fitting_steps),
                "encoder, pretraining_steps and fitting_steps are for a Classifier with labels, and not with a model",
            )
            loaded = load_trained(
                model_folder(model), transformers.AutoModelForSequenceClassification, trust_remote_code
            )
        config = loaded[0].config
        self.frozen = FrozenModel(*loaded, max_length=max_length, batch_size=batch_size, device=device, dtype=dtype)
        self._use_sigmoid = config.num_labels == 1 or config.problem_type == "multi_label_classification"
        self.outputs = {
            plain(label_in(text)): int(place) for place, text in (config.id2label or {}).items()
        }  # by label
        self._choices = [text for text in self.outputs if text != SPOILED]
        self.label = self._choices[0] if label is None and len(self._choices) == 1 else label
        if self.label is not None:
            self._known(self.label, f"label of the reward {self.name!r}")

    def label_for(self, example: Example) -> str:
        """The label that an output should have, in lower case."""
        if self.label is not None:
            return plain(label_in(self.label))
        cells = {plain(name): value for name, value in example.extra.items()}
        label = label_in(cells.get(plain(self.column)))
        require(
            bool(label),
            f"{example.describe()} has no {self.column!r} for the reward {self.name!r}. Fill that column, or set "
            f"label to one of {', '.join(self._choices)}",
        )
        return self._known(label, f"{example.describe()}: {self.column!r}")

    def check(self, examples: Sequence[Example]) -> None:
        super().check(examples)
        for label in {self.label_for(example) for example in examples} if self.texts else ():
            count = sum(plain(text.label) == label for text in self.texts)
            require(count >= FEWEST_TEXTS, f"{self.labels} has {count} text(s) labelled {label!r}: give it hundreds")

    def load_fitted(self, folder: str) -> None:
        model, _ = load_model(
            folder, transformers.AutoModelForSequenceClassification, trust_remote_code=self.trust_remote_code
        )
        self.frozen.model.load_state_dict(model.state_dict())
        self.is_fitted = True

    def compare(self, pairs: Sequence[tuple[str, ...]]) -> Tensor:
        require(
            self.is_fitted,
            f"the reward {self.name!r} has labels, from which fit or the callback OwnEvaluator makes a classifier. "
            "Anywhere else, give it a model, such as a run's folder evaluator/",
        )
        logits = self.frozen.run([(text,) for text, _ in pairs], lambda output, mask: output.logits)  # [N, labels]
        probabilities = logits.sigmoid() if self._use_sigmoid else logits.softmax(-1)
        return probabilities[range(len(pairs)), [self.outputs[label] for _, label in pairs]]

    def _inputs(self, example: Example, hypothesis: str) -> list[tuple[str, ...]]:
        return [(hypothesis, self.label_for(example))]

    def _model_inputs(self, pair: tuple[str, ...]) -> list[tuple[str, ...]]:
        return [pair[:1]]

    def _known(self, label: str, owner: str) -> str:
        require(
            (known := plain(label_in(label))) in self._choices,
            f"{owner} must be one of {', '.join(self._choices)}, not {label!r}",
        )
        return known


def _encoder_for(texts: Sequence[Labelled]) -> str:
    sample = " ".join(text.source for text in texts[:: len(texts) // 1000 + 1])
    pieces = load_tokenizer(ENGLISH_ENCODER)(sample, add_special_tokens=False, verbose=False).input_ids
    words = re.findall(r"\w+|[^\w\s]", sample)
    is_latin = sum(map(str.isascii, sample)) > 0.9 * len(sample)  # a word of unknown letters is one piece
    return ENGLISH_ENCODER if is_latin and len(pieces) <= MOST_PIECES * len(words) else MULTILINGUAL_ENCODER


def _untrained(
    encoder: str, labels: list[str], trust_remote_code: bool
) -> "tuple[transformers.PreTrainedModel, transformers.PreTrainedTokenizerBase]":
    """It shows at once whether the encoder loads, and whether it can read the corpus."""
    config = load_config(encoder, trust_remote_code)
    config.update({"id2label": dict(enumerate(labels)), "problem_type": "single_label_classification"})
    model, _ = load_model(
        encoder,
        transformers.AutoModelForSequenceClassification,
        config,
        trust_remote_code=trust_remote_code,
        may_be_new=lambda *_: True,
    )
    return model, load_tokenizer(encoder, trust_remote_code)
