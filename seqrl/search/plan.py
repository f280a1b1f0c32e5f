"""A searcher's settings, applied to one batch. The search and the loss both score tokens through it."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, replace

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded, Prefixes, Step, Stepper
from seqrl.errors import InputError
from seqrl.records import Example, Hypotheses, Sequences
from seqrl.search.beams import Beams
from seqrl.search.rules.base import Rule, ban
from seqrl.search.stand_ins import StandIns
from seqrl.search.strategies.base import Greedy, Strategy


@dataclass(frozen=True)
class PlanSettings:
    """Those of a searcher's settings that decide what may come next."""

    strategy: Strategy = field(default_factory=Greedy)
    rules: Sequence[Rule] = ()
    _: KW_ONLY
    temperature: float = 1.0
    max_len_a: float = 0.0
    max_len_b: int = 200
    eos: int | None = None
    use_cache: bool = True
    max_steps: int | None = None  # where a stream pauses: outputs are cut there, whatever the rules say
    symbols_to_strip_from_output: Sequence[int] = ()
    insists: bool = True  # whether a source for which no output obeys is an error, or just has none


class Plan:
    def __init__(self, searcher: PlanSettings, encoded: Encoded) -> None:
        if searcher.eos is not None:
            encoded.vocabulary.check("eos", [searcher.eos])
            encoded = copy(encoded)
            encoded.vocabulary = replace(encoded.vocabulary, eos=searcher.eos, other_ends=())
        encoded.vocabulary.check("symbols_to_strip_from_output", searcher.symbols_to_strip_from_output)
        batch = encoded.batch
        self.encoded, self._use_cache, self._is_paused = encoded, searcher.use_cache, searcher.max_steps is not None
        self.insists = searcher.insists
        self._banned = batch.prompt.new_tensor(encoded.vocabulary.banned)
        self._ends = batch.prompt.new_tensor([encoded.vocabulary.eos, *encoded.vocabulary.other_ends])
        self.strategy, self.rules = copy(searcher.strategy), [copy(rule) for rule in searcher.rules]
        if any(slot.stand_in for source in batch.protected or () for slot in source.slots):
            self.rules.append(StandIns())
        for example in batch.examples:
            self._check(example)
        wanted = (searcher.max_len_a * length + searcher.max_len_b for length in batch.source.lengths.tolist())
        limits = [int(min(limit, 2**62)) for limit in wanted]
        self.limits = batch.prompt.new_tensor(limits)  # [B] the most tokens of an output, EOS included
        self.strategy.prepare(encoded)
        for rule in self.rules:
            rule.prepare(encoded, self.limits)
        self.limits.clamp_(1, encoded.vocabulary.max_length)
        if batch.room is not None:
            self.limits.clamp_(max=batch.room)
        if self._is_paused:
            self.limits.clamp_(max=searcher.max_steps)
        temperatures = [example.temperature or searcher.temperature for example in batch.examples]
        self.temperatures = None if set(temperatures) == {1} else self.limits.float().new_tensor(temperatures)

    def for_drafts(self) -> "Plan | None":
        """The same plan without lexical constraints, if it has any."""
        if (strategy := self.strategy.for_drafts()) is None:
            return None
        plan = copy(self)
        plan.strategy = strategy
        return plan

    def start(self, keys: Tensor) -> Stepper:
        """`keys` [G] are the groups' random streams, for a plan that makes draws of its own."""
        rows = self.strategy.groups * self.strategy.width
        if any(rule.needs_coverage for rule in self.rules):
            return _Covering(self.encoded.start(rows, self.temperatures, attention=True))
        if self._use_cache:
            return self.encoded.start(rows, self.temperatures)
        return Uncached(self.encoded, rows, self.temperatures)

    def next_token_scores(self, scores: Tensor, context: Context) -> Tensor:
        """From tempered logits [N, V], which it overwrites, to the scores [N, V] that the strategy chooses by."""
        self._ban_what_the_model_must_not_write(scores, context)
        needs_log_probs = not self.strategy.renormalizes or any(rule.needs_log_probs for rule in self.rules)
        if needs_log_probs and not self.encoded.gives_scores:
            scores = _log_softmax(scores)
        scores = self.with_one_end(scores)
        for rule in self.rules:
            scores = rule(scores, context)
            if rule.needs_log_probs and scores.requires_grad:
                scores = scores.clone()  # what follows overwrites them, and the rule's backward pass may need them
        return self.strategy.restrict(scores, context)

    def with_one_end(self, scores: Tensor) -> Tensor:
        """The EOS stands for all stop tokens: for their sum in a draw, and else for the best. It works in place."""
        if len(self._ends) > 1:
            ends = scores[:, self._ends]
            scores.index_fill_(1, self._ends, -torch.inf)
            scores[:, self.encoded.vocabulary.eos] = ends.logsumexp(-1) if self.strategy.is_random else ends.amax(-1)
        return scores

    def finished(self, rows: Beams) -> Tensor:
        """[G, C] whether the rows have just chosen an EOS that no rule has forced on them."""
        finished = rows.tokens[..., -1] == self.encoded.vocabulary.eos
        for rule in self.rules:
            if type(rule).cuts_off is not Rule.cuts_off:
                finished &= ~rule.cuts_off(rows.context(self.encoded)).view_as(finished)
        return finished

    def accepts_cut(self, context: Context) -> Tensor:
        if self._is_paused:
            return torch.ones_like(context.alive)
        verdicts = [rule.accepts_cut(context) for rule in self.rules]
        return torch.stack([self.strategy.accepts_cut(context), *verdicts]).all(0)

    def context_of(self, results: Hypotheses) -> Context:
        """Results [B, K, T] as N = B * K rows."""
        outputs = Sequences(results.tokens.flatten(0, 1), results.lengths.flatten())
        source = torch.arange(len(outputs.lengths), device=outputs.lengths.device) // results.lengths.size(1)
        return Context(self.encoded.batch, self.encoded.vocabulary, source, outputs, results.valid.flatten())

    def _ban_what_the_model_must_not_write(self, logits: Tensor, context: Context) -> None:
        """Before the softmax, because Marian gives its padding real probability."""
        vocabulary = context.vocabulary
        if vocabulary.pad not in (vocabulary.eos, *vocabulary.other_ends):
            ban(logits[:, vocabulary.pad])
        if vocabulary.banned:
            logits.detach().index_fill_(1, self._banned, -torch.inf)
        for token in vocabulary.banned_first:
            ban(logits[:, token], context.outputs.lengths == 0)

    def _check(self, example: Example) -> None:
        if example.constraints and not self.strategy.takes_constraints:
            raise InputError(
                f"the constraints of {example.describe()} need plain beam search: "
                "a beam_size above 1, and no sampling or diversity"
            )
        if example.topk is not None and not (self.strategy.is_random and example.topk >= 1):
            raise InputError(f"the topk of {example.describe()} needs sampling, and must be at least 1")
        if example.temperature is not None and not 0 <= example.temperature < math.inf:
            raise InputError(f"the temperature of {example.describe()} must be at least 0, not {example.temperature}")
        if example.temperature == 0 and not self.strategy.is_random:
            raise InputError(f"the temperature 0 of {example.describe()} needs sampling")


def _log_softmax(scores: Tensor) -> Tensor:
    """Rules may overwrite the result, so a backward pass needs its own."""
    return scores.log_softmax(-1).clone() if scores.requires_grad else torch.log_softmax(scores, -1, out=scores)


class _Covering(Stepper):
    """Gives, in place of each step's attention, its sum over the row's steps so far."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self._coverage: Tensor | None = None

    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        step = self._stepper.advance(tokens, parents)
        assert step.attention is not None
        self._coverage = step.attention if self._coverage is None else self._coverage[parents] + step.attention
        return Step(step.logits, self._coverage)


class Uncached(Stepper):
    """Teacher-forces the whole output at every step."""

    def __init__(self, encoded: Encoded, rows_per_source: int, temperatures: Tensor | None) -> None:
        self._encoded, self._width, self._temperatures = encoded, rows_per_source, temperatures
        self._inputs = encoded.batch.prompt[:, :0]  # [N, 1 + t] the prompt's last token, then the output
        self._sources = torch.arange(len(self._inputs), device=self._inputs.device)

    def advance(self, tokens: Tensor, parents: Tensor) -> Step:
        self._sources = sources = self._sources[parents]
        self._inputs = inputs = torch.cat([self._inputs[parents], tokens[:, None]], dim=1)
        at = sources, (sources[:, None] == sources).tril(-1).sum(-1)
        targets = inputs.new_zeros(len(self._encoded.batch), self._width, inputs.size(1))
        lengths = targets[..., 0].clone()
        targets[at], lengths[at] = inputs.roll(-1, dims=1), inputs.size(1)  # any token stands for the next one
        prefixes = Prefixes.of(Sequences(targets, lengths))
        return Step(self._encoded.force(prefixes, self._temperatures)(prefixes.index[at][:, -1]))
