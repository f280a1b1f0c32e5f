"""The tag stream: a target factor, which is chosen beside each token and fed back with it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from seqrl.core.encoded import Encoded, Step, Stepper
from seqrl.core.prefix_tree import Chunk, Prefixes
from seqrl.core.teacher_forcing import score_tokens
from seqrl.core.vocabulary import Vocabulary
from seqrl.errors import require
from seqrl.records import Hypotheses, Sequences, TokenScores
from seqrl.search.beams import Beams
from seqrl.search.loop import Loop
from seqrl.search.plan import Plan
from seqrl.search.policy import Policy, score_pass
from seqrl.search.strategies.base import Strategy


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
