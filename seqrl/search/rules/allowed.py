"""Rules that say which tokens may come next, and ban all others."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.core.vocabulary import Vocabulary, describe_obstacles
from seqrl.errors import InputError, require
from seqrl.records import Example, Sequences
from seqrl.search.rules.base import Rule, force, keep_only

log = logging.getLogger(__name__)

AllowedTokensFn = Callable[[int, Tensor], Sequence[int]]
"""From a sentence's number and its decoder's input so far [P + t], to the tokens that may follow."""


class Prefix(Rule):
    """Forces each output to begin with its example's `prefix`, or with `prefix_tokens`. They keep their real scores.

    With `exclude_prefix_max_len`, at most that many tokens follow.
    """

    needs_log_probs = False

    def __init__(self, prefix_tokens: Sequence[int] = (), exclude_prefix_max_len: int | None = None) -> None:
        require(
            exclude_prefix_max_len is None or exclude_prefix_max_len >= 1,
            f"exclude_prefix_max_len must be at least 1, not {exclude_prefix_max_len}",
        )
        self.prefix_tokens, self.exclude_prefix_max_len = prefix_tokens, exclude_prefix_max_len

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:
        prefixes = [self._tokens_of(example, encoded.vocabulary) for example in encoded.batch.examples]
        self._any = any(prefixes)
        self._prefixes = Sequences.pad(prefixes, 0).to(limits.device)
        if self.exclude_prefix_max_len is not None:
            limits.clamp_(max=self._prefixes.lengths + self.exclude_prefix_max_len)

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        if self._any:
            tokens, step = self._prefixes.tokens, context.outputs.lengths
            force(scores, tokens[context.source, step.clamp(max=tokens.size(1) - 1)], ~self.accepts_cut(context))
        return scores

    def accepts_cut(self, context: Context) -> Tensor:
        return context.outputs.lengths >= self._prefixes.lengths[context.source]

    def _tokens_of(self, example: Example, vocabulary: Vocabulary) -> Sequence[int]:
        if example.prefix and self.prefix_tokens:
            raise InputError(f"prefix_tokens cannot be combined with the prefix of {example.describe()}")
        prefix = example.prefix or self.prefix_tokens
        if isinstance(prefix, str):
            return vocabulary.exact_tokens([prefix.rstrip()], f"the prefix of {example.describe()}")[0]
        vocabulary.check("prefix_tokens", prefix)
        return prefix


class AllowedOutputs(Rule):
    """Limits the output to one of a list of strings, as in entity retrieval."""

    needs_log_probs = False

    def __init__(self, outputs: Sequence[str]) -> None:
        require(bool(outputs) and not isinstance(outputs, str), "allowed_outputs must be a list of at least one string")
        self.outputs = outputs
        self._tries: dict[tuple[Vocabulary, torch.device], Trie] = {}  # which every copy of the rule shares

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:
        key = vocabulary, device = encoded.vocabulary, limits.device
        if key not in self._tries:
            rows = vocabulary.exact_tokens(self._not_barred(vocabulary), "allowed_outputs")
            outputs = [[*ids, vocabulary.eos] for ids in rows]
            self._tries[key] = Trie(outputs, vocabulary.size, device)
        self._trie = self._tries[key]

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        keep_only(scores, *self._trie.continuations(context.outputs))
        return scores

    def accepts_cut(self, context: Context) -> Tensor:
        rows, tokens = self._trie.continuations(context.outputs)
        return torch.zeros_like(context.alive).index_fill_(0, rows[tokens == context.vocabulary.eos], True)

    def _not_barred(self, vocabulary: Vocabulary) -> list[str]:
        """The outputs without those that the model is barred from writing, if that leaves any."""
        outputs = list(self.outputs)
        rows = zip(outputs, vocabulary.tokenize(outputs), strict=True) if vocabulary.banned else ()
        barred = {
            text: why for text, ids in rows if vocabulary.is_barred(ids) and (why := vocabulary.obstacle(text, ids))
        }
        others = [text for text in outputs if text not in barred]
        if barred and others:
            log.warning("Of allowed_outputs, %s", describe_obstacles(barred))
        return others or outputs


class AllowedTokens(Rule):
    """Asks a callback about each running row.

    Args:
        function: Gets the sentence's place among those that the caller passed in.
        factory: In place of that: gets each batch's examples, and returns a function that gets the place among those.
    """

    needs_log_probs = False

    def __init__(
        self, function: AllowedTokensFn | None = None, factory: Callable[[list[Example]], AllowedTokensFn] | None = None
    ) -> None:
        require(
            (function is None) != (factory is None),
            "give one of prefix_allowed_tokens_fn and prefix_allowed_tokens_factory",
        )
        self.function, self.factory = function, factory

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:
        batch = encoded.batch
        self._places = batch.places if batch.places and self.factory is None else range(len(batch))
        if self.factory is not None:
            self.function = self.factory(batch.examples)

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        assert self.function is not None
        history, sources = context.history.to("cpu"), context.source.tolist()
        rows, answers = context.alive.nonzero()[:, 0], []
        for row in rows.tolist():
            inputs = history.tokens[row, : int(history.lengths[row])]
            answer = _as_tokens(self.function(self._places[sources[row]], inputs))
            if not len(answer) or answer.min() < 0 or answer.max() >= scores.size(1):
                raise InputError(
                    f"prefix_allowed_tokens_fn must list at least one of the model's {scores.size(1)} tokens, "
                    f"and did not for {context.batch.examples[sources[row]].describe()} after {inputs.tolist()}"
                )
            answers.append(answer)
        if answers:
            counts = rows.new_tensor([len(answer) for answer in answers])
            keep_only(scores, rows.repeat_interleave(counts), torch.cat(answers).to(rows.device))
        return scores


def _as_tokens(answer: Sequence[int]) -> Tensor:
    """[M], and empty for anything but a list of integers. A mask would otherwise pass for the tokens 0 and 1."""
    with suppress(TypeError, ValueError, RuntimeError):
        tokens = torch.as_tensor(answer, device="cpu")
        if tokens.dim() == 1 and tokens.dtype != torch.bool and not tokens.is_floating_point():
            return tokens.long()
    return torch.empty(0)


class Trie:
    """Token sequences as one sorted tensor of edges, which all rows walk at once.

    An edge is the number `node * V + token`. The root is node 0, and the i-th smallest edge leads to node i + 1.
    """

    def __init__(self, sequences: Sequence[Sequence[int]], vocabulary_size: int, device: torch.device) -> None:
        tokens = torch.tensor([token for sequence in sequences for token in sequence])
        lengths = torch.tensor([len(sequence) for sequence in sequences])
        ends = lengths.cumsum(0)
        cursors, nodes, levels = ends - lengths, torch.zeros_like(ends), list[Tensor]()
        while len(cursors):
            edges, taken = (nodes * vocabulary_size + tokens[cursors]).unique(return_inverse=True)
            nodes = sum(map(len, levels)) + taken + 1
            levels.append(edges)
            going_on = cursors + 1 < ends
            cursors, nodes, ends = cursors[going_on] + 1, nodes[going_on], ends[going_on]
        self._edges, self._size = torch.cat(levels).to(device), vocabulary_size

    def continuations(self, prefixes: Sequences) -> tuple[Tensor, Tensor]:
        """Rows [M] and tokens [M]: each token that can follow each of the prefixes [N, T]."""
        nodes, last = torch.zeros_like(prefixes.lengths), len(self._edges) - 1
        for tokens, real in zip(prefixes.tokens.T, prefixes.mask.T, strict=True):
            edges = nodes * self._size + tokens
            places = torch.searchsorted(self._edges, edges).clamp_(max=last)
            nodes = torch.where(real, torch.where(self._edges[places] == edges, places + 1, -1), nodes)
        starts = torch.searchsorted(self._edges, nodes * self._size)
        counts = torch.searchsorted(self._edges, (nodes + 1) * self._size) - starts
        rows = torch.repeat_interleave(counts)
        places = torch.arange(len(rows), device=rows.device) + (starts + counts - counts.cumsum(0))[rows]
        return rows, self._edges[places] % self._size
