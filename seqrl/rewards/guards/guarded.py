"""A reward behind guards."""

import math
import warnings
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.errors import require
from seqrl.records import Example, Rewards
from seqrl.rewards.guards.cheating import CopiedSource, LengthRatio, Numbers, Repetition
from seqrl.rewards.guards.guard import Guard
from seqrl.rewards.guards.spans import Markup, Placeholders
from seqrl.rewards.reward import Reward, Scorecard, Tally

FALSE_ALARMS = 0.1  # the share of references on which a guard may fire without a warning


class Guarded(Reward):
    """A reward's score, or at most `floor` if a guard fires. Each guard's share of outputs is logged as `guard/NAME`.

    Args:
        reward: Any reward. Its own score is still logged under its name.
        guards: By default LengthRatio, Repetition, CopiedSource, Numbers, Placeholders and Markup.
        floor: It should be below what the reward gives to any honest output. By default 0.
        weight: What the score is multiplied by in the total.
        name: The name in the logs. By default guarded.
    """

    def __init__(
        self,
        reward: Reward,
        guards: list[Guard] | None = None,
        *,
        floor: float | None = None,
        weight: float = 1.0,
        name: str | None = None,
    ) -> None:
        super().__init__(weight, name)
        require(
            floor is not None or reward.weight <= 0 or reward.highest_score > 0 or IS_OLD_RUN.get(),
            f"{reward.name!r} is never above 0, so {self.name!r} needs a `floor` below the scores of honest outputs",
        )
        floor = floor or 0.0
        require(math.isfinite(floor), f"floor must be finite, not {floor}")
        defaults = [LengthRatio(), Repetition(), CopiedSource(), Numbers(), Placeholders(), Markup()]
        self.reward, self.guards, self.floor = reward, defaults if guards is None else guards, floor
        self.needs_references, self._measures = reward.needs_references, reward.measures
        self.check_parts()
        self._warned_of: set[str] = set()  # `translate` checks each buffer of lines
        if not self.guards:
            warnings.warn(f"{self.name!r} has no effect, because guards is empty", stacklevel=1)
        elif reward.weight > 0 and floor >= reward.weight * reward.highest_score:
            warnings.warn(
                f"the guards of {self.name!r} have no effect, because {reward.name!r} is never above their floor of "
                f"{floor:g}: lower it",
                stacklevel=1,
            )

    def parts(self) -> Iterator[Reward]:
        yield self
        yield from self.reward.parts()

    def check(self, examples: Sequence[Example]) -> None:
        self.reward.check(examples)
        sample = [example for example in examples[:: len(examples) // 200 + 1] if example.references]
        for guard in self.guards:
            guard.check(examples)
            guard.prepare([(example, example.references[0]) for example in sample])
            alarms = [example for example in sample if guard.fires(example, example.references[0])]
            if len(alarms) > max(2, FALSE_ALARMS * len(sample)) and guard.name not in self._warned_of:
                self._warned_of.add(guard.name)
                warnings.warn(
                    f"the guard {guard.name!r} fires on {len(alarms) / len(sample):.0%} of the references, such as "
                    f"that of {alarms[0].describe()}: loosen it, or leave it out",
                    stacklevel=1,
                )

    def score(self, examples: Sequence[Example], hypotheses: Sequence[str]) -> Tensor:
        return self(examples, [[text] for text in hypotheses]).parts[self.name][:, 0]

    @torch.inference_mode(False)  # autograd cannot save tensors that were made in inference mode
    def __call__(self, examples: Sequence[Example], hypotheses: Sequence[Sequence[str]]) -> Rewards:
        inner = self.reward(examples, hypotheses)
        fired = self._fired(examples, hypotheses)
        score = inner.total
        for mask in fired.values():
            score = torch.where(mask, score.nan_to_num(self.floor).clamp(max=self.floor), score)
        return Rewards(self.weight * score, inner.parts | {self.name: score}, inner.notes | self._shares(fired))

    def shares(self, examples: Sequence[Example], hypotheses: Sequence[Sequence[str]]) -> dict[str, float]:
        """Of the outputs on which each guard fires, by its name in the logs."""
        return self._shares(self._fired(examples, hypotheses))

    def _shares(self, fired: dict[str, Tensor]) -> dict[str, float]:
        group = "guard" if self.name == Guarded.name else f"guard/{self.name}"
        return {f"{group}/{name}": float(mask.float().mean()) for name, mask in fired.items()}

    def _fired(self, examples: Sequence[Example], hypotheses: Sequence[Sequence[str]]) -> dict[str, Tensor]:
        """[B, K] for each name. Guards of one class count together."""
        fired: dict[str, Tensor] = {}
        for guard in self.guards:
            guard.prepare([(e, text) for e, row in zip(examples, hypotheses, strict=True) for text in row])
            table = [[guard.fires(e, text) for text in row] for e, row in zip(examples, hypotheses, strict=True)]
            fired[guard.name] = torch.tensor(table, dtype=torch.bool) | fired.get(guard.name, False)
        return fired

    def _tally(self, card: Scorecard) -> Tally:
        """Outputs that a guard holds at the floor count as that, by their share, and the others as a corpus."""
        scores, inner = card.scores(self), card.tally(self.reward)
        if inner.is_mean:
            return Tally.from_mean(scores)
        held = torch.zeros_like(scores, dtype=torch.bool)  # [N]
        for mask in self._fired(card.examples, [[text] for text in card.hypotheses]).values():
            held |= mask[:, 0] & (scores >= self.floor)

        def of(times: Tensor) -> float:
            unguarded = self.reward.weight * inner.of(times)
            if not (share := float(times[held].sum() / times.sum())):
                return unguarded
            others = self.reward.weight * inner.of(times * ~held) if share < 1 else 0.0
            # Without its worst sentences a corpus scores higher, which must not make a guard worth setting off.
            return min(unguarded, share * self.floor + (1 - share) * others)

        return Tally(len(scores), of)
