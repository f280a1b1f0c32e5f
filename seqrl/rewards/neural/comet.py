"""COMET and CometKiwi as rewards."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase, XLMRobertaTokenizer

from seqrl.data.segments import EncoderInput, Segments
from seqrl.errors import require
from seqrl.hf.loading import loading
from seqrl.records import Example
from seqrl.rewards.neural.comet_checkpoint import Checkpoint
from seqrl.rewards.neural.frozen_encoder import Dtype, FrozenModel
from seqrl.rewards.neural.pair_reward import Evaluator
from seqrl.rewards.neural.pooling import Pooling, first_token, max_pool, mean_pool

Texts = tuple[str, ...]

_POOLS: dict[str, Pooling] = {"avg": mean_pool, "max": max_pool, "cls": first_token, "default": first_token}
# A unified model's score is the mean over these joint inputs, of the hypothesis (0), source (1) and reference (2).
_VIEWS: dict[Texts, list[list[int]]] = {
    ("mt", "src"): [[0, 1]],
    ("mt", "ref"): [[0, 2]],
    ("mt", "src", "ref"): [[0, 1], [0, 2], [0, 1, 2]],
}


class COMET(Evaluator):
    """A COMET or CometKiwi model's score, as `unbabel-comet` gives it. Of several references, the best one counts.

    Scores are not clipped. Models from 2022 on were trained to give 0 to 1, and can stray a little outside. Older
    ones predict z-scores, which have no bounds and are often negative, unless the model ends in a sigmoid.

    Args:
        model: Hub name or folder with hparams.yaml and checkpoints/model.ckpt, such as Unbabel/wmt22-comet-da.
        encoder: Hub name or folder of the encoder's config and tokenizer. By default the one that the model names.
        max_length: The most tokens in an input. By default as many as in `unbabel-comet`.
        allow_cuts: Score what fits of a longer input, as `unbabel-comet` does. By default it gets −1.
        batch_size: Inputs per forward pass.
        device: Where the model runs. By default CUDA or MPS, if there is one.
        dtype: The encoder's precision, whatever the trainer's is. The rest runs in float32.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default comet.
    """

    _lowest_score = -1.0  # 0 is an average translation to a model that predicts z-scores

    def __init__(
        self,
        model: str,
        *,
        encoder: str | None = None,
        max_length: int | None = None,
        allow_cuts: bool | None = None,
        batch_size: int = 32,
        device: str | None = None,
        dtype: Dtype = "float32",
        weight: float = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(model, "source", weight, name, allow_cuts)
        checkpoint = Checkpoint(model)
        source = encoder or checkpoint.setting("pretrained_model")
        network, tokenizer = checkpoint.encoder(source), _load_tokenizer(source)
        self.frozen = FrozenModel(
            network, tokenizer, max_length=max_length, batch_size=batch_size, device=device, dtype=dtype
        )
        if max_length is None:
            self.frozen.segments = _CometSegments(tokenizer, None, network.config.max_position_embeddings - 2)

        self.unified = checkpoint.kind == "unified_metric"
        if self.unified:
            segments = checkpoint.choice("input_segments", [list(names) for names in _VIEWS])
            self.views, self.needs_references = _VIEWS[tuple(segments)], "ref" in segments
            pool, features = "cls", 1
        else:
            self.needs_references = checkpoint.kind == "regression_metric"
            pool, features = checkpoint.choice("pool", _POOLS), 6 if self.needs_references else 4
        self.pool, self.head = _POOLS[pool], checkpoint.head(features * network.config.hidden_size)

        count = network.config.num_hidden_layers + 1  # the embeddings are layer 0
        layer = checkpoint.choice("sent_layer" if self.unified else "layer", ["mix", *range(count)])
        layer = count - 1 if pool == "default" else layer  # that pooling reads the last layer, whatever is set
        self.shares = dict(enumerate(checkpoint.layer_shares(count))) if layer == "mix" else {layer: 1.0}
        self.standardize = layer == "mix" and checkpoint.setting("layer_norm")

    def compare(self, pairs: Sequence[Texts]) -> Tensor:
        vectors = self._embed([texts for pair in pairs for texts in self._model_inputs(pair)])
        vectors = vectors.unflatten(0, (len(pairs), -1))  # [N, inputs, D]
        features = vectors if self.unified else _contrasted(vectors)
        device = self.frozen.device
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
            scores: Tensor = self.head.to(device)(features.to(device))  # [N, views, 1]
        return scores.mean((1, 2)).cpu()

    def _inputs(self, example: Example, hypothesis: str) -> list[Texts]:
        pair = (hypothesis, example.source)
        return [(*pair, reference) for reference in example.references] if self.needs_references else [pair]

    def _model_inputs(self, pair: Texts) -> list[Texts]:
        views = self.views if self.unified else [[place] for place in range(len(pair))]
        return [tuple(pair[place] for place in view) for view in views]

    def _embed(self, inputs: Sequence[Texts]) -> Tensor:
        """[N, D], from one pass over each distinct input."""
        row_of = {texts: n for n, texts in enumerate(dict.fromkeys(inputs))}
        return self.frozen.run(list(row_of), self._mix_and_pool)[[row_of[texts] for texts in inputs]]

    def _mix_and_pool(self, output: Any, mask: Tensor) -> Tensor:
        """[N, D], from the encoder's layers [N, T, D] and their mask [N, T]."""
        mixed = torch.zeros_like(output.last_hidden_state, dtype=torch.float32)
        for layer, share in self.shares.items():
            states = output.hidden_states[layer].float()
            mixed += share * (_standardized(states, mask) if self.standardize else states)
        return self.pool(mixed, mask)


def _contrasted(vectors: Tensor) -> Tensor:
    """From each text's vector [N, texts, D]: [N, 1, 6 D] with a reference, and [N, 1, 4 D] without."""
    output, source, *reference = vectors.unbind(1)  # each [N, D]
    others = [*reference, source]
    contrasts = [part for other in others for part in (output * other, (output - other).abs())]
    return torch.cat([output, others[0], *contrasts], dim=1)[:, None]


def _load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    with loading("tokenizer", name):  # by its class, since for XLM-R XL the automatic one has no special tokens
        tokenizer: PreTrainedTokenizerBase = XLMRobertaTokenizer.from_pretrained(name)
    require(len(tokenizer) > len(tokenizer.all_special_ids) + 1, f"the tokenizer's files are missing from {name!r}")
    return tokenizer


def _standardized(states: Tensor, mask: Tensor) -> Tensor:
    """States [N, T, D] with mean 0 and variance 1 over a whole input, where a layer norm would take each token."""
    centred = states - mean_pool(states, mask).mean(1)[:, None, None]
    return centred / (mean_pool(centred.square(), mask).mean(1)[:, None, None] + 1e-12).sqrt()


class _CometSegments(Segments):
    """Cuts as `unbabel-comet` does, so that long inputs get its scores. The hypothesis comes first, and survives."""

    def _require_room(self, count: int) -> int:
        return self.max_length - 2 * max(2, count)

    def _join(self, texts: list[list[int]]) -> EncoderInput:
        start, end = self.tokenizer.cls_token_id, self.tokenizer.sep_token_id
        # A text alone, with its two special tokens, stays two tokens below the limit.
        joined = [token for text in texts for token in (end, *text[: self.max_length - 4], end)]
        ids = [start, *joined[1 : self.max_length]]
        self.cut += len(ids) < sum(len(text) + 2 for text in texts)
        return {"input_ids": ids}
