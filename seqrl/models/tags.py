"""The tag stream: a target factor, which is chosen beside each token and fed back with it.

A second head gives the tag, and the decoder reads it back through an embedding.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file

from seqrl.core.encoded import Chunk, Encoded, Prefixes, Step, Stepper, Tempered
from seqrl.core.teacher_forcing import score_tokens
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import InputError, require
from seqrl.hf.anatomy import decoder_table, output_layer
from seqrl.records import Example, Hypotheses, Sequences, TokenScores
from seqrl.search.beams import Beams
from seqrl.search.loop import Loop
from seqrl.search.plan import Plan
from seqrl.search.policy import Policy, WithPolicy, score_pass
from seqrl.search.strategies.base import Strategy

TAG_LAYERS = "seqrl_tags"  # their name inside the model, with whose weights they are saved


def check_strategy(strategy: Strategy) -> None:
    require(strategy.width == 1, "a model with tags needs greedy search or sampling, and takes no beam")


@dataclass(frozen=True)
class Factor:
    """One id stands for a token and its tag, and the tags' logits follow those of the tokens."""

    vocabulary: Vocabulary

    def joined(self, tokens: Tensor, tags: Tensor) -> Tensor:
        return tokens + self.vocabulary.size * (tags + 1)

    def parted(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens, and their tags or -1."""
        return ids % self.vocabulary.size, ids // self.vocabulary.size - 1

    def split(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The logits [N, V] of the tokens, and those of the tags. Each may be overwritten."""
        return logits[:, : self.vocabulary.size].clone(), logits[:, self.vocabulary.size :].clone()


class Tagged(Policy):
    """A tag's log-probability counts with its token's. An EOS has no tag."""

    def __init__(self, encoded: Encoded) -> None:
        super().__init__(encoded)
        self._factor = Factor(encoded.vocabulary)

    def search(self, loop: Loop, seed: int | None = None, starts: Tensor | None = None) -> Hypotheses:
        plan = _TaggingPlan(loop, self.encoded)
        results = loop.run(plan, seed, starts)
        return plan.tagging.added_to(results)

    def score(
        self, outputs: Sequences, loop: Loop | None = None, entropy: bool = False, start: Self | None = None
    ) -> TokenScores:
        tag_logits: dict[int, Tensor] = {}  # by each chunk's first prefix. They are few, and spare a second pass
        tagged, tags = Prefixes.of(outputs), self._tags(outputs)

        def for_tokens(policy: Self, _: Prefixes, temperatures: Tensor | None) -> Callable[[Chunk], Tensor]:
            both = policy.encoded.force(tagged, temperatures)

            def logits_of(chunk: Chunk) -> Tensor:
                assert isinstance(chunk, slice)
                logits, of_tags = self._factor.split(both(chunk).float())
                if policy is self:
                    tag_logits.setdefault(chunk.start, of_tags)
                return logits

            return logits_of

        prefixes = replace(tagged, targets=self.written(outputs))
        starting = None if start is None else partial(for_tokens, start)
        scores = score_pass(self.encoded, prefixes, loop, entropy, partial(for_tokens, self), starting)
        if not tag_logits:
            return scores
        table = torch.cat(list(tag_logits.values()))
        restrict = None if loop is None else Plan(loop, self.encoded).strategy.restrict
        tag_prefixes = replace(tagged, targets=tags)
        tag_scores = score_tokens(self.encoded, tag_prefixes, lambda chunk: table[chunk].clone(), restrict)
        if scores.mean_log_probs is not None and tag_scores.mean_log_probs is not None:
            scores.mean_log_probs = scores.mean_log_probs + tag_scores.mean_log_probs
        return replace(scores, log_probs=scores.log_probs + tag_scores.log_probs)

    def written(self, outputs: Sequences) -> Sequences:
        return Sequences(self._factor.parted(outputs.tokens)[0], outputs.lengths)

    def remarks(self, outputs: Hypotheses) -> dict[str, list[list[Any]]]:
        names, numbers = self.vocabulary.tags, self._factor.parted(outputs.tokens)[1].masked_fill(~outputs.mask, -1)
        tags = [[[names[tag] for tag in output if tag >= 0] for output in row] for row in numbers.tolist()]
        return super().remarks(outputs) | {"tags": tags}

    def _tags(self, outputs: Sequences) -> Sequences:
        tags = self._factor.parted(outputs.tokens)[1]
        return Sequences(tags, (outputs.mask & (tags >= 0)).sum(-1))


class _TaggingPlan(Plan):
    def start(self, keys: Tensor) -> Stepper:
        self.tagging = _Tagging(super().start(keys), self.encoded, self.strategy, keys, int(self.limits.max()))
        return self.tagging


class _Tagging(Stepper):
    """Chooses each row's tag as the strategy does its token, but by other draws. The search sees only the tokens."""

    def __init__(self, stepper: Stepper, encoded: Encoded, strategy: Strategy, keys: Tensor, longest: int) -> None:
        check_strategy(strategy)
        self._stepper, self._encoded, self._strategy = stepper, encoded, strategy
        self._factor = Factor(encoded.vocabulary)
        self._rows = Beams.start(~keys, strategy.groups, width=1)  # whose tokens are the tags
        self._tags = keys.new_zeros(len(keys), longest)  # by group
        self._log_probs = torch.zeros_like(self._tags, dtype=torch.float32)

    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        rows = self._rows
        if rows.step:
            rows = rows.select(parents)
            tokens = self._factor.joined(tokens, rows.tokens[:, 0, -1])
        step = self._stepper.advance(tokens, parents)
        logits, scores = self._factor.split(step.logits.float())
        scores = self._strategy.restrict(scores.log_softmax(-1), rows.context(self._encoded))
        choice = self._strategy.choose(scores[:, None], rows)
        at = rows.source * self._strategy.groups + rows.slot, rows.step
        self._tags[at], self._log_probs[at] = choice.tokens[:, 0], choice.scores[:, 0]
        self._rows = rows.extend(choice)
        return replace(step, logits=logits)

    def added_to(self, results: Hypotheses) -> Hypotheses:
        """The results with their tags, and with the log-probabilities of both choices."""
        vocabulary, width = self._encoded.vocabulary, results.tokens.size(-1)
        tags, log_probs = (table[:, :width].reshape_as(results.tokens) for table in (self._tags, self._log_probs))
        has_tag = results.mask & (results.tokens != vocabulary.eos)
        tokens = torch.where(has_tag, self._factor.joined(results.tokens, tags), results.tokens)
        return replace(results, tokens=tokens, log_probs=results.log_probs + log_probs.masked_fill(~has_tag, 0))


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
