"""What every reward shares: the interface, scoring a repeated output once, checking the scores, and corpus scores."""

import math
import reprlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

import torch
from torch import Tensor

from seqrl.errors import InputError, require
from seqrl.records import Example, Rewards
from seqrl.rewards.named import Named, describe_output

_FLOAT32_MAX = torch.finfo(torch.float32).max
SCORED_AT_ONCE = 1024  # examples of a corpus

ComparedWith = Literal["source", "reference"]


@dataclass(frozen=True)
class Tally:
    """The score of one output for each of N sentences, which serves for any part or resample without scoring again."""

    size: int
    of: Callable[[Tensor], float]  # the score if each sentence comes that many times: [N], float64, not all 0
    is_mean: bool = False  # of the sentences' own scores

    @property
    def score(self) -> float:
        return self.of(torch.ones(self.size, dtype=torch.float64))

    @classmethod
    def from_counts(cls, counts: object, score: Callable[[list[float]], float]) -> "Tally":
        """For a score that follows from the sums of some counts [N, C]."""
        table = torch.as_tensor(counts, dtype=torch.float64, device="cpu")
        return cls(len(table), lambda times: score((times @ table).tolist()))

    @classmethod
    def from_mean(cls, scores: Tensor) -> "Tally":
        """Of the scores [N] that are not NaN."""
        exact, is_scored = scores.double().nan_to_num(), ~scores.isnan()
        return cls(len(exact), lambda times: float(times @ exact / times[is_scored].sum()), is_mean=True)


def ratio(sums: list[float]) -> float:
    """The first count over the second."""
    return sums[0] / max(sums[1], 1)


class Reward(Named, ABC):
    """Scores outputs. A subclass implements `score`.

    It is not an `nn.Module`, so a model inside it stays out of checkpoints and ignores the trainer's `train()`.

    Args:
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default the class's own, in snake case.
    """

    # Defaults on the class, so that a subclass need not call `__init__`.
    weight: float = 1.0
    needs_references: bool = False
    highest_score: float = math.inf
    fewest_outputs: int = 1  # of one source. A reward that scores each against the others needs several.
    _measures: str | None = None
    _may_abstain = False  # whether `score` may give None, which becomes NaN

    def __init__(self, weight: float = 1.0, name: str | None = None) -> None:
        self.name = name or self.name
        self.weight = weight
        require(math.isfinite(weight), f"the weight of the reward {self.name!r} must be finite, not {weight}")

    @property
    def measures(self) -> str:
        """What the reward measures, whatever it is called in the logs. `compare` marks by it what was trained on."""
        return self._measures or type(self).name

    @abstractmethod
    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> Sequence[float] | Tensor:
        """One number for each hypothesis. The lists are flat and parallel, so an example may come several times."""

    def check(self, examples: Sequence[Example]) -> None:
        """Refuse a corpus that this reward cannot score. It is called before training or reranking."""
        self._require_references(examples)

    def check_outputs(self, count: int, advice: str = "It cannot be a metric") -> None:
        """Refuse `count` outputs for each source, if a part needs more."""
        for part in self.parts():
            require(
                count >= part.fewest_outputs,
                f"the reward {part.name!r} compares a source's outputs, so it needs {part.fewest_outputs} or more, "
                f"not {count}. {advice}",
            )

    def notes(self) -> dict[str, float]:
        """Numbers to log beside the scores, by name."""
        return {}

    def parts(self) -> Iterator["Reward"]:
        """The rewards whose scores a call reports by name."""
        yield self

    def check_parts(self) -> None:
        """For a reward that holds others."""
        names = set()
        for part in self.parts():
            require(part.name not in names, f"two rewards are named {part.name!r}: give one of them another `name`")
            names.add(part.name)
            # A user's own reward may have set its weight without `Reward.__init__`.
            require(
                math.isfinite(part.weight), f"the weight of the reward {part.name!r} must be finite, not {part.weight}"
            )

    def totals(
        self,
        examples: Sequence[Example],
        hypotheses: Sequence[Sequence[str]],
        progress: Callable[[int], object] | None = None,
    ) -> Tensor:
        """A call's total [B, K] for a corpus of any size. `progress` is told how many more examples are done."""
        return torch.cat([rewards.total for rewards in _in_parts(self, examples, hypotheses, progress)])

    def corpus_score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> float:
        """The reward as a metric, for one output per example: by default the mean, without the weight."""
        return self.inherited_tally(Scorecard(examples, hypotheses)).score

    def inherited_tally(self, card: "Scorecard") -> Tally:
        """A class's counts say nothing of a subclass that scores in its own way, so that one gets its mean."""
        self._require_references(card.examples)
        has_own_scores = _is_users(self.score) or _is_users(self.__call__)
        return Tally.from_mean(card.scores(self)) if has_own_scores else self._tally(card)

    def _tally(self, card: "Scorecard") -> Tally:
        """What `corpus_score` is made of."""
        return Tally.from_mean(card.scores(self))

    def __call__(self, examples: Sequence[Example], hypotheses: Sequence[Sequence[str]]) -> Rewards:
        """Score K hypotheses for each of B examples. The tensors are [B, K], float32 and on the CPU."""
        widths = {len(row) for row in hypotheses}
        if len(hypotheses) != len(examples) or len(widths) != 1 or isinstance(hypotheses[0], str):
            raise InputError(f"the reward {self.name!r} takes one list of outputs per example, all equally long")
        self._require_references(examples)

        distinct = list(dict.fromkeys((b, text) for b, row in enumerate(hypotheses) for text in row))
        values = self._checked_scores([examples[b] for b, _ in distinct], [text for _, text in distinct])
        value_of = dict(zip(distinct, values, strict=True))
        table = [[value_of[b, text] for text in row] for b, row in enumerate(hypotheses)]
        with torch.inference_mode(False):  # autograd cannot save tensors that were made in inference mode
            part = torch.tensor(table, dtype=torch.float32, device="cpu")  # [B, K]
            return Rewards(self.weight * part, {self.name: part}, self.notes())

    def _require_references(self, examples: Sequence[Example]) -> None:
        if not self.needs_references:
            return
        for example in examples:
            if not example.references:
                raise InputError(f"the reward {self.name!r} needs references, but {example.describe()} has none")

    def _checked_scores(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> list[float]:
        with torch.no_grad():
            values = _plain(self.score(examples, hypotheses))
        if not isinstance(values, Sequence) or len(values) != len(hypotheses):
            got = f"{len(values)} values" if isinstance(values, list | tuple) else reprlib.repr(values)
            raise InputError(
                f"the reward {self.name!r} must return one number per output, but returned {got} for "
                f"{len(hypotheses)} outputs, starting with {describe_output(examples[0], hypotheses[0])}"
            )
        numbers = []
        for example, hypothesis, value in zip(examples, hypotheses, map(_plain, values), strict=True):
            if value is None and self._may_abstain:
                value = math.nan
            elif not (isinstance(value, Real) and abs(float(value)) <= _FLOAT32_MAX):  # NaN fails the comparison too
                raise InputError(
                    f"the reward {self.name!r} must return a finite number, but returned {reprlib.repr(value)} for "
                    f"{describe_output(example, hypothesis)}"
                )
            numbers.append(float(value))
        return numbers


class Scorecard:
    """One output for each example of a corpus. Validation, `score` and `compare` all take their figures from it.

    A reward that holds others scores them too, so it keeps every part's scores, and no model has to run twice.
    """

    def __init__(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> None:
        require(
            len(examples) == len(hypotheses) > 0 and not isinstance(hypotheses, str),
            f"cannot score {len(hypotheses)} outputs for {len(examples)} examples",
        )
        self.examples, self.hypotheses = examples, hypotheses
        self._scores: dict[int, Tensor] = {}  # [N] each, by the reward's identity

    def run(self, reward: Reward, progress: Callable[[int], object] | None = None) -> Tensor:
        """[N] each output's total."""
        results = list(_in_parts(reward, self.examples, [[text] for text in self.hypotheses], progress))
        total = torch.cat([result.total for result in results])[:, 0]
        self._scores[id(reward)] = total / (reward.weight or 1)  # a sum is no part
        for part in reward.parts():
            if all(part.name in result.parts for result in results):
                self._scores[id(part)] = torch.cat([result.parts[part.name] for result in results])[:, 0]
        return total

    def scores(self, reward: Reward) -> Tensor:
        """[N] each output's score, without the weight."""
        if id(reward) not in self._scores:
            self.run(reward)
        return self._scores[id(reward)]

    def tally(self, reward: Reward) -> Tally:
        """The reward as a metric. Nothing is known of a user's own `corpus_score`, so each resample has to call it."""
        if not _is_users(reward.corpus_score):
            return reward.inherited_tally(self)

        def of(times: Tensor) -> float:
            places = torch.repeat_interleave(times.long()).tolist()
            return float(reward.corpus_score([self.examples[n] for n in places], [self.hypotheses[n] for n in places]))

        return Tally(len(self.examples), of)


def is_reference(compare_with: ComparedWith) -> bool:
    require(compare_with in get_args(ComparedWith), f"compare_with must be source or reference, not {compare_with!r}")
    return compare_with == "reference"


def warn_of_weights(metrics: Sequence[Reward]) -> None:
    for metric in metrics:
        if metric.weight != 1:
            warnings.warn(f"the weight of {metric.name!r} has no effect, because a metric is unweighted", stacklevel=1)


def _is_users(method: object) -> bool:
    return not str(getattr(method, "__module__", "")).startswith("seqrl.")


def _in_parts(
    reward: Reward,
    examples: Sequence[Example],
    hypotheses: Sequence[Sequence[str]],
    progress: Callable[[int], object] | None,
) -> Iterator[Rewards]:
    for start in range(0, len(examples), SCORED_AT_ONCE):
        part = slice(start, start + SCORED_AT_ONCE)
        yield (rewards := reward(examples[part], hypotheses[part]))
        if progress is not None:
            progress(len(rewards.total))


def _plain(value: object) -> object:
    """Tensors, arrays and their scalars as Python lists and numbers."""
    return value.tolist() if hasattr(value, "tolist") else value
