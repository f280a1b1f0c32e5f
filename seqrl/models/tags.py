"""A second head, which gives a tag with each token, and an embedding through which the decoder reads it back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file

from seqrl.core.encoded import Encoded, Step, Stepper, Tempered
from seqrl.core.prefix_tree import Chunk, Prefixes
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import InputError, require
from seqrl.hf.anatomy import decoder_table, output_layer
from seqrl.records import Example
from seqrl.search.policy import WithPolicy
from seqrl.search.tagging import Factor, Tagged

TAG_LAYERS = "seqrl_tags"  # their name inside the model, with whose weights they are saved


class TagLayers(nn.Module):
    """At first the tags are equally likely, and change no token's probability."""

    def __init__(self, model: PreTrainedModel, count: int) -> None:
        super().__init__()
        like, width = output_layer(model).weight, decoder_table(model).embedding_dim
        self.embedding = nn.Parameter(like.new_zeros(count, width))
        self.weight = nn.Parameter(like.new_zeros(count, like.size(1)))
        self.bias = nn.Parameter(like.new_zeros(count))

    def load_saved(self, name: str) -> None:
        """transformers skips weights that its architecture does not have."""
        with safe_open(str(cached_file(name, SAFE_WEIGHTS_NAME)), "pt") as file:
            self.load_state_dict({key: file.get_tensor(f"{TAG_LAYERS}.{key}") for key in self.state_dict()})


class TaggedEncoded(WithPolicy):
    """Around a reading that runs the model's own forward pass: takes tagged ids, and adds the tags' logits.

    It needs hooks, because transformers has no way to run any architecture's decoder apart from its table and its head.
    """

    policy = Tagged

    def __init__(self, encoded: Encoded, model: PreTrainedModel) -> None:
        self.batch, self.vocabulary, self._encoded, self._model = encoded.batch, encoded.vocabulary, encoded, model

    def start(self, rows_per_source: int, temperatures: Tensor | None = None, attention: bool = False) -> Stepper:
        stepper = _TaggedStepper(self, self._encoded.start(rows_per_source, None, attention))
        return stepper if temperatures is None else Tempered(stepper, temperatures)

    def force(self, prefixes: Prefixes, temperatures: Tensor | None = None) -> Callable[[Chunk], Tensor]:
        token_logits_of = self._encoded.force(prefixes)

        def logits_of(chunk: Chunk) -> Tensor:
            with self.tag_logits() as by_pass:
                logits = torch.cat([token_logits_of(chunk), by_pass[-1][0]], dim=1)
            return logits if temperatures is None else logits / temperatures[prefixes.sources(chunk), None]

        return logits_of

    @contextmanager
    def tag_logits(self) -> Iterator[list[Tensor]]:
        """Meanwhile the decoder reads tags, and each pass leaves their logits [N, T, tags] in the list."""
        layers, table = getattr(self._model, TAG_LAYERS), decoder_table(self._model)
        tags: list[Tensor] = []
        by_pass: list[Tensor] = []

        def take_tags(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            tokens, their_tags = Factor(self.vocabulary).parted(inputs[0])
            tags.append(their_tags)
            return tokens

        def add_tags(_: nn.Module, inputs: object, embedded: Tensor) -> Tensor:
            has_tag = tags[-1] >= 0
            return embedded + nn.functional.embedding(tags[-1].clamp(min=0), layers.embedding) * has_tag[..., None]

        def predict(_: nn.Module, states: tuple[Tensor, ...], logits: Tensor) -> None:
            by_pass.append(nn.functional.linear(states[0], layers.weight, layers.bias))

        with (
            table.register_forward_pre_hook(take_tags),
            table.register_forward_hook(add_tags),
            output_layer(self._model).register_forward_hook(predict),
        ):
            yield by_pass


class _TaggedStepper(Stepper):
    def __init__(self, encoded: TaggedEncoded, stepper: Stepper) -> None:
        self._encoded, self._stepper = encoded, stepper

    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        with self._encoded.tag_logits() as by_pass:
            step = self._stepper.advance(tokens, parents)
        # [N, T, tags] from a cached step, and [1, N, tags] from an uncached one.
        tag_logits = by_pass[-1][:, -1] if len(by_pass[-1]) == len(tokens) else by_pass[-1][0]
        return replace(step, logits=torch.cat([step.logits, tag_logits], dim=1))


def tagged_tokens(example: Example, vocabulary: Vocabulary) -> list[int]:
    """The first reference's ids. Its `tags` are one for each token, or one for each word, which its tokens share."""
    given, words = example.extra.get("tags") or "", example.references[0].split()
    tags = given.split() if isinstance(given, str) else list(map(str, given if isinstance(given, list) else [given]))
    [tokens] = vocabulary.tokenize(example.references[:1])
    if len(tags) != len(tokens):
        counts = f"{len(tags)} tags, but its target has {len(tokens)} tokens in {len(words)} words"
        require(len(tags) == len(words), f"{example.describe()} has {counts}")
        ends = map(len, vocabulary.tokenize([" ".join(words[:count]) for count in range(len(words))]))
        sizes = [end - start for start, end in pairwise([*ends, len(tokens)])]
        tags = [tag for tag, size in zip(tags, sizes, strict=True) for _ in range(size)]
    if unknown := [tag for tag in tags if tag not in vocabulary.tags]:
        listed = ", ".join(vocabulary.tags)
        raise InputError(f"{example.describe()} has the tag {unknown[0]!r}, and tags lists {listed}")
    numbers = torch.tensor([vocabulary.tags.index(tag) for tag in tags], dtype=torch.long)
    return list(Factor(vocabulary).joined(torch.tensor(tokens, dtype=torch.long), numbers).tolist())
