"""A search as a value, which serves any model."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, Self

from seqrl.core.encoded import Encoded
from seqrl.errors import require
from seqrl.records import Example, Hypotheses, Sequences, TokenScores
from seqrl.search.loop import Loop
from seqrl.search.policy import policy_of


@dataclass(frozen=True)
class Searcher(Loop):
    """Decodes with a strategy under rules. It holds no model. `SearchOptions` builds one, and explains the fields."""

    _: KW_ONLY
    # What `translate` does around the search.
    nbest: int = 1
    retain_dropout: bool = False
    score_reference: bool = False
    print_alignment: Literal["hard", "soft"] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        count = self.strategy.groups * self.strategy.width
        require(1 <= self.nbest <= count, f"nbest must be from 1 to beam_size, not {self.nbest}")
        require(self.print_alignment in (None, "hard", "soft"), "print_alignment must be hard or soft")
        require(self.use_cache or not any(r.needs_coverage for r in self.rules), "coverage_weight needs use_cache")

    def __call__(self, encoded: Encoded, seed: int | None = None) -> Hypotheses:
        """K hypotheses for each source. Draws follow `seed`, else the searcher's own, else torch's generator."""
        return policy_of(encoded).search(self, seed)

    def for_nbest(self) -> Self:
        """For a caller that takes only the `nbest` first results. If that is one, a search may neglect the others."""
        return replace(self, _only_best=self.nbest == 1)

    def check(self, examples: Sequence[Example]) -> None:
        """Refuse examples that a rule cannot take, before long work starts."""
        for rule in self.rules:
            rule.check(examples)

    def rescore(
        self, encoded: Encoded, outputs: Sequences, entropy: bool = False, start: Encoded | None = None
    ) -> TokenScores:
        """`Policy.score` of outputs [B, K, T], under this search's temperature and rules."""
        return policy_of(encoded).score(outputs, self, entropy, None if start is None else policy_of(start))
