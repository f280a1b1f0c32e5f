"""COMET and CometKiwi as rewards, read from hparams.yaml and checkpoints/model.ckpt without `unbabel-comet`."""

import pickle
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.utils import cached_file

from seqrl.data.readers.yaml_files import read_yaml
from seqrl.data.segments import EncoderInput, Segments
from seqrl.errors import InputError, require
from seqrl.hf.loading import is_intact, load_config, loading, quietly
from seqrl.records import Example
from seqrl.rewards.neural.embedding import Pooling, first_token, max_pool, mean_pool
from seqrl.rewards.neural.evaluator import Dtype, Evaluator, FrozenModel

Texts = tuple[str, ...]

_POOLS: dict[str, Pooling] = {"avg": mean_pool, "max": max_pool, "cls": first_token, "default": first_token}
# A unified model's score is the mean over these joint inputs, of the hypothesis (0), source (1) and reference (2).
_VIEWS: dict[Texts, list[list[int]]] = {
    ("mt", "src"): [[0, 1]],
    ("mt", "ref"): [[0, 2]],
    ("mt", "src", "ref"): [[0, 1], [0, 2], [0, 1, 2]],
}

_SETTINGS, _WEIGHTS = "hparams.yaml", "checkpoints/model.ckpt"
_ENCODER_TYPES = {"XLM-RoBERTa": "xlm-roberta", "XLM-RoBERTa-XL": "xlm-roberta-xl"}
_ACTIVATIONS = {"Tanh": nn.Tanh, "Sigmoid": nn.Sigmoid}
# What `unbabel-comet` assumes for a setting that a checkpoint is too old to have.
_DEFAULTS = {"encoder_model": "XLM-RoBERTa", "layer_norm": True, "activations": "Tanh", "final_activation": None}
_REGRESSION = _DEFAULTS | {"layer": "mix", "layer_transformation": "softmax", "pool": "avg"}
_UNIFIED = _DEFAULTS | {"sent_layer": "mix", "layer_transformation": "sparsemax"}
_KINDS: dict[str, dict[str, Any]] = {
    "regression_metric": _REGRESSION,
    "referenceless_regression_metric": _REGRESSION,
    "unified_metric": _UNIFIED | {"input_segments": ["mt", "src", "ref"]},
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


def _load_tokenizer(name: str) -> "transformers.PreTrainedTokenizerBase":
    with loading("tokenizer", name):  # by its class, since for XLM-R XL the automatic one has no special tokens
        tokenizer: transformers.PreTrainedTokenizerBase = transformers.XLMRobertaTokenizer.from_pretrained(name)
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


class Checkpoint:
    """The settings and weights in a folder or on the hub, and the parts of the network that they describe."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.settings = listed = _read_settings(name)
        self.kind: str = self.choice("class_identifier", _KINDS)  # before gigabytes are downloaded
        saved = _read_weights(name)
        self.weights: dict[str, Tensor] = saved["state_dict"]
        # As in `unbabel-comet`, the settings that were saved with the weights count, and the file has one say:
        # CometKiwi records sparsemax but ran with softmax, which the file marks as "sparsemax_patch".
        self.settings = _KINDS[self.kind] | (saved.get("hyper_parameters") or listed)
        if "sparsemax_patch" in (listed.get("layer_transformation"), self.settings["layer_transformation"]):
            self.settings["layer_transformation"] = "softmax"

    def setting(self, key: str) -> Any:
        require(key in self.settings, f"the COMET model {self.name!r} has no setting {key}")
        return self.settings[key]

    def choice(self, key: str, supported: Collection[Any]) -> Any:
        """A setting, which is refused unless it is one of `supported`."""
        value = self.setting(key)
        require(
            value in list(supported),
            f"cannot reproduce the COMET model {self.name!r}: "
            f"its {key} {value!r} is not one of {', '.join(map(str, supported))}",
        )
        return value

    def encoder(self, source: str) -> "transformers.PreTrainedModel":
        """The encoder, which returns every layer. Only its configuration comes from `source`."""
        config, expected = load_config(source), _ENCODER_TYPES[self.choice("encoder_model", _ENCODER_TYPES)]
        require(
            config.model_type == expected,
            f"the COMET model {self.name!r} needs an encoder of type {expected}, but {source!r} is {config.model_type}",
        )
        config.output_hidden_states = True
        with torch.device("meta"):  # for the names and shapes alone
            outline = transformers.AutoModel.from_config(config, add_pooling_layer=False)
        state = self._state_of(outline, "encoder.model")
        with quietly():
            model: transformers.PreTrainedModel = type(outline).from_pretrained(
                None, config=config, state_dict=state, dtype=torch.float32, add_pooling_layer=False, use_kernels=False
            )
        return model

    def layer_shares(self, count: int) -> list[float]:
        """What each of `count` layers is multiplied by in the learned mix."""
        logits = torch.cat([self._tensor(f"layerwise_attention.scalar_parameters.{n}", (1,)) for n in range(count)])
        require(
            f"layerwise_attention.scalar_parameters.{count}" not in self.weights,
            f"the COMET model {self.name!r} has more than the {count - 1} layers of its encoder's configuration",
        )
        sparse = self.choice("layer_transformation", ["softmax", "sparsemax"]) == "sparsemax"
        shares = _sparsemax(logits) if sparse else logits.softmax(0)
        return (self._tensor("layerwise_attention.gamma", (1,)) * shares).tolist()

    def head(self, width: int) -> nn.Module:
        """The network from features [N, width] to scores [N, 1]."""
        activation = _ACTIVATIONS[self.choice("activations", _ACTIVATIONS)]
        final = self.choice("final_activation", [None, *_ACTIVATIONS])
        head = nn.Sequential()
        for size in self.setting("hidden_sizes"):
            head.extend([nn.Linear(width, size, device="meta"), activation(), nn.Identity()])  # in dropout's place
            width = size
        head.extend([nn.Linear(width, 1, device="meta"), _ACTIVATIONS.get(final, nn.Identity)()])
        head.load_state_dict(self._state_of(head, "estimator.ff"), assign=True)
        return head.requires_grad_(False)

    def _state_of(self, module: nn.Module, prefix: str) -> dict[str, Tensor]:
        return {key: self._tensor(f"{prefix}.{key}", tuple(like.shape)) for key, like in module.state_dict().items()}

    def _tensor(self, key: str, shape: tuple[int, ...]) -> Tensor:
        require(key in self.weights, f"the COMET model {self.name!r} would give random scores: it has no {key}")
        stored = tuple(self.weights[key].shape)
        require(
            stored == shape,
            f"the COMET model {self.name!r} does not fit its settings or its encoder's: {key} is {stored}, not {shape}",
        )
        return self.weights[key].float()


def _sparsemax(logits: Tensor) -> Tensor:
    """The nearest point [L] whose entries are not negative and sum to 1."""
    # Each k gives the shift that makes the top k sum to 1. The right k gives the largest.
    shifts = (logits.sort(descending=True).values.cumsum(0) - 1) / torch.arange(1, len(logits) + 1)
    return (logits - shifts.max()).clamp(min=0)


def _read_settings(name: str) -> dict[str, Any]:
    settings = read_yaml(_fetch(name, _SETTINGS))
    require(isinstance(settings, dict), f"{_SETTINGS} of {name!r} holds no settings")
    return dict(settings)


def _read_weights(name: str) -> dict[str, Any]:
    path = _fetch(name, _WEIGHTS)
    is_archive = zipfile.is_zipfile(path)  # a file from before torch 1.6 is none: it has no CRCs, and cannot be mapped
    require(not is_archive or is_intact(path), f"{path} is damaged. Delete it, and get the model {name!r} again")
    try:
        # Mapping leaves an optimizer's state on the disk.
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=is_archive)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError, OSError) as error:
        raise InputError(
            f"cannot read {_WEIGHTS} of {name!r}: it is damaged, or holds objects that could run code when loaded"
        ) from error
    require(isinstance(saved, dict) and "state_dict" in saved, f"{_WEIGHTS} of {name!r} has no state_dict")
    return dict(saved)


def _fetch(name: str, filename: str) -> Path:
    require(not Path(name).is_file(), f"the COMET model {name!r} is a file: give the folder that holds {_SETTINGS}")
    with loading("COMET model", name):
        path = cached_file(name, filename)
    if path is None:
        raise InputError(f"the COMET model {name!r} has no {filename}")
    return Path(path)
