"""A classifier that learns labels, and that garbled text has none of them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoModelForSequenceClassification

from seqrl.criteria.losses import summed
from seqrl.data.judgements import SPOILED, Labelled, readable
from seqrl.data.readers.file_format import plain
from seqrl.data.segments import Segments
from seqrl.data.words import bare_words
from seqrl.errors import require
from seqrl.evaluator.corruptions import Corruptions
from seqrl.evaluator.encoder import Encoder, EncoderOptions
from seqrl.hf.folders import model_folder
from seqrl.hf.loading import load_config
from seqrl.nn.devices import steady_attention
from seqrl.records import Loss
from seqrl.rewards import Classifier

SPOILING_KINDS = ("shuffled", "truncated", "repeated", "spliced", "replaced", "dropped")
# What each step of refitting learns from: labelled texts, garbled versions of some, and the model's outputs.
LABELLED, GARBLED, OUTPUTS = 16, 4, 3
REFITTING_RATE = 3e-5
# A word is overused if this share of a step's outputs have it, which is this many times its share of labelled texts.
OVERUSED_SHARE, OVERUSED_FACTOR = 0.25, 3


class ClassifierNetwork(Encoder):
    """It has an output for each of the `labels`, or for those of a fitted model."""

    def __init__(self, options: EncoderOptions, labels: Sequence[str] | None) -> None:
        labels = labels or list(
            (load_config(model_folder(options.name), options.trust_remote_code).id2label or {}).values()
        )
        self.outputs = {plain(label): place for place, label in enumerate(labels)}
        names = {"id2label": dict(enumerate(labels)), "label2id": {label: n for n, label in enumerate(labels)}}
        super().__init__(
            options, AutoModelForSequenceClassification, names | {"problem_type": "single_label_classification"}
        )

    def forward(self, texts: Sequence[Labelled]) -> tuple[Tensor, Tensor]:
        """The logits [N, labels], and the right output [N]."""
        return _classify(self._logits_of, self.segments, self.outputs, texts, self.model.device)


def classification_loss(logits: Tensor, targets: Tensor) -> Loss:
    return summed(F.cross_entropy(logits, targets, reduction="none"))


def spoiled(texts: Sequence[Labelled], corruptions: Corruptions, random: Random) -> list[Labelled]:
    """A garbled version of each text that allows one."""
    return [Labelled(bad, label=SPOILED) for text in texts for bad in corruptions.draw("", text.source, 1, random)]


class Refitter:
    """Goes on fitting a reward's classifier, with the outputs that have an overused word as spoiled texts.

    Other outputs are mostly good. If they counted too, a model would pad them with whatever the labelled texts say more
    often, as in "Your session timed out, so please."
    """

    def __init__(self, reward: Classifier) -> None:
        self._reward, self._model = reward, reward.frozen.model.to(reward.frozen.device)
        self._weights = {name: weight for name, weight in self._model.named_parameters() if "embed" not in name}
        self._optimizer = torch.optim.AdamW(self._weights.values(), REFITTING_RATE, fused=True)
        self._texts = readable(reward.texts, reward.frozen.segments)
        self._corruptions = Corruptions([text.source for text in self._texts], SPOILING_KINDS)
        self._usual_shares = _word_shares([text.source for text in self._texts])

    def step(self, outputs: Sequence[str], seed: int) -> None:
        """Without dropout, so that every process makes the same step."""
        overused = {
            word
            for word, share in _word_shares(outputs).items()
            if share >= max(OVERUSED_SHARE, OVERUSED_FACTOR * self._usual_shares.get(word, 0))
        }
        if not (tricks := [output for output in outputs if overused.intersection(bare_words(output))]):
            return
        random, frozen = Random(seed), self._reward.frozen
        texts = random.choices(self._texts, k=LABELLED)
        texts += spoiled(texts[:GARBLED], self._corruptions, random)
        texts += [Labelled(output, label=SPOILED) for output in random.choices(tricks, k=OUTPUTS)]
        for weight in self._weights.values():
            weight.requires_grad_()
        with torch.enable_grad(), steady_attention():
            classified = _classify(self._logits_of, frozen.segments, self._reward.outputs, texts, frozen.device)
            classification_loss(*classified).mean.backward()
        torch.nn.utils.clip_grad_norm_(self._weights.values(), 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        weights = {name: weight.data for name, weight in self._weights.items()}
        return {"weights": weights, "optimizer": self._optimizer.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._model.load_state_dict(state["weights"], strict=False)
        self._optimizer.load_state_dict(state["optimizer"])

    def _logits_of(self, inputs: Mapping[str, Tensor]) -> Tensor:
        logits: Tensor = self._model(**inputs).logits
        return logits


def _word_shares(texts: Sequence[str]) -> dict[str, float]:
    """The share of the texts that have each word."""
    counts = Counter(word for text in texts for word in set(bare_words(text)))
    return {word: count / len(texts) for word, count in counts.items()}


def _classify(
    logits_of: Callable[[Any], Tensor],
    segments: Segments,
    outputs: Mapping[str, int],
    texts: Sequence[Labelled],
    device: torch.device,
) -> tuple[Tensor, Tensor]:
    for text in texts:
        require(plain(text.label) in outputs, f"{text.origin}: the classifier has no label {text.label!r}")
    rows = 16 if device.type == "cpu" else 256  # a CPU pays for padding, and a GPU for every call
    logits = segments.apply(logits_of, [(text.source,) for text in texts], rows, device)
    return logits.float(), torch.tensor([outputs[plain(text.label)] for text in texts], device=device)
