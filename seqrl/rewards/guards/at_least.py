"""A reward as a guard."""

import math
from collections.abc import Sequence
from itertools import islice

import torch

from seqrl.errors import require
from seqrl.records import Example
from seqrl.rewards.guards.guard import Guard
from seqrl.rewards.neural.classifier import Classifier
from seqrl.rewards.reward import Reward

KEPT_SCORES = 10_000  # beside those of the latest batch


class AtLeast(Guard):
    """Fires on an output that a reward scores below a threshold, or does not score.

    If the reward needs references, it applies only to sources that have some.

    Args:
        reward: Any reward that scores one output at a time. Its weight counts, so -1 asks for at most -`threshold`.
        threshold: The lowest score that passes, on the scale that `seqrl score` prints.
        name: The name in the logs. By default the reward's.
    """

    def __init__(self, reward: Reward, threshold: float, *, name: str | None = None) -> None:
        require(isinstance(reward, Reward), f"AtLeast takes a Reward, such as BLEU(), not {reward!r:.50}")
        require(math.isfinite(threshold), f"threshold must be finite, not {threshold}")
        require(reward.weight != 0, f"the weight of {reward.name!r} is 0, so AtLeast would judge all outputs alike")
        reward.check_outputs(1, "AtLeast judges one output at a time")
        for part in reward.parts():
            require(
                not (isinstance(part, Classifier) and part.labels is not None),
                "AtLeast needs a Classifier with a model, since one with labels changes during training. Give it the "
                "folder evaluator/ of an earlier run, or make one with fit --task classifier",
            )
        self.reward, self.name = reward, name or reward.name
        self.threshold = float(torch.tensor(threshold, dtype=torch.float32))  # as the scores are, or 0.7 < 0.7
        self._scores: dict[tuple[str, ...], float] = {}  # the oldest first

    def applies(self, example: Example) -> bool:
        return bool(example.references) or not self.reward.needs_references

    def check(self, examples: Sequence[Example]) -> None:
        self.reward.check(list(filter(self.applies, examples)) or examples)

    def prepare(self, outputs: Sequence[tuple[Example, str]]) -> None:
        keyed = {self._key(example, text): (example, text) for example, text in outputs if self.applies(example)}
        scores = {key: self._scores.pop(key) for key in keyed if key in self._scores}
        if new := [key for key in keyed if key not in scores]:
            totals = self.reward.totals([keyed[key][0] for key in new], [[keyed[key][1]] for key in new])  # [N, 1]
            scores.update(zip(new, totals[:, 0].tolist(), strict=True))
            if len(self._scores) > 2 * KEPT_SCORES:
                self._scores = dict(islice(self._scores.items(), len(self._scores) - KEPT_SCORES, None))
        self._scores |= scores

    def fires(self, example: Example, hypothesis: str) -> bool:
        return self.applies(example) and not self._score(example, hypothesis) >= self.threshold

    def credit(self, example: Example, hypothesis: str) -> float:
        gap = (self.threshold - self._score(example, hypothesis)) / (abs(self.threshold) or 1)
        return 0.0 if math.isnan(gap) else math.exp(-2 * max(gap, 0))  # it ranks scores of any scale and sign

    def why(self, example: Example, hypothesis: str) -> str:
        if not (hypothesis.strip() and self.fires(example, hypothesis)):  # it is blank or cut
            return ""
        return f"scores {self._score(example, hypothesis):.4g}, below {self.threshold:.4g}"

    def _score(self, example: Example, hypothesis: str) -> float:
        if (key := self._key(example, hypothesis)) not in self._scores:
            self.prepare([(example, hypothesis)])
        return self._scores[key]

    def _key(self, example: Example, hypothesis: str) -> tuple[str, ...]:
        """An example is no key itself: searches pass on copies of it, and its columns may hold lists."""
        setting = example.source_lang, example.target_lang, example.audio_path, example.context, example.extra
        return hypothesis, example.source, repr(setting), *example.references
