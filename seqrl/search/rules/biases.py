"""Rules that add to scores."""

import math
from collections.abc import Sequence

from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.errors import require
from seqrl.search.rules.base import Rule


class TokenBias(Rule):
    """Adds `word_reward` to every token but the EOS, `unk_reward` to the unknown one and `lexicon_reward` to some."""

    needs_log_probs = False

    def __init__(
        self,
        word_reward: float = 0.0,
        unk_reward: float = 0.0,
        lexicon_reward: float = 0.0,
        lexicon: Sequence[int] = (),
    ) -> None:
        require(math.isfinite(word_reward), f"word_reward must be finite, not {word_reward}")
        require(math.isfinite(lexicon_reward), f"lexicon_reward must be finite, not {lexicon_reward}")
        require(unk_reward < math.inf, f"unk_reward less unk_penalty must be finite or -inf, not {unk_reward}")
        require(bool(lexicon) == bool(lexicon_reward), "lexicon and lexicon_reward need each other")
        self.word_reward, self.unk_reward = word_reward, unk_reward
        self.lexicon_reward, self.lexicon = lexicon_reward, list(lexicon)

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:
        vocabulary = encoded.vocabulary
        vocabulary.check("lexicon", self.lexicon)
        self._bias = limits.float().new_full((vocabulary.size,), self.word_reward)
        self._bias[vocabulary.eos] = 0
        self._bias[self.lexicon] += self.lexicon_reward
        if self.unk_reward:
            require(
                vocabulary.unk not in (None, vocabulary.eos), "unk_penalty and unk_reward need a model with an <unk>"
            )
            self._bias[vocabulary.unk] += self.unk_reward

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        return scores.add_(self._bias)


class Coverage(Rule):
    """Rewards source tokens that have had half a unit of attention, and punishes those that have had more than one."""

    needs_log_probs = False
    needs_coverage = True

    def __init__(self, coverage_weight: float) -> None:
        require(0 <= coverage_weight < math.inf, f"coverage_weight must be at least 0, not {coverage_weight}")
        self.coverage_weight = coverage_weight

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        if (coverage := context.coverage) is None:
            return scores  # in the loss, where what is added to a whole row changes nothing
        bonus = (coverage > 0.5).sum(-1) - ((coverage > 1) * (coverage - 0.3)).sum(-1)
        return scores.add_(self.coverage_weight * bonus[:, None])
