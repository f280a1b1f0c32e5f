"""Rules that reward or punish tokens: any, or those that repeat the decoder's prompt and the output so far."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.errors import require
from seqrl.records import Sequences
from seqrl.search.rules.base import Rule, lower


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


class NoRepeatNgram(Rule):
    """Bans a token that would complete an n-gram for the second time or, given a `penalty`, subtracts that."""

    needs_log_probs = False

    def __init__(self, size: int, penalty: float | None = None) -> None:
        require(size >= 1, f"no_repeat_ngram_size must be at least 0, not {size}")
        require(penalty is None or penalty >= 0, f"ngram_repetition_penalty must be at least 0, not {penalty}")
        self.size, self.penalty = size, math.inf if penalty is None else penalty

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        history = context.history
        if history.tokens.size(1) >= self.size:
            ngrams = history.tokens.unfold(1, self.size, 1)  # [N, M, size]
            repeats = (ngrams[..., :-1] == history.last(self.size - 1)[:, None]).all(-1)
            lower(scores, ngrams[..., -1], repeats & history.mask[:, self.size - 1 :], self.penalty)
        return scores


class BadWords(Rule):
    """Bans each sequence's last token after the rest of it. A lone EOS is ignored, as in transformers."""

    needs_log_probs = False

    def __init__(self, bad_words_ids: Sequence[Sequence[int]]) -> None:
        are_lists = all(isinstance(word, Sequence) and word for word in bad_words_ids)
        require(bool(bad_words_ids) and are_lists, "bad_words_ids must be lists of at least one token")
        self.bad_words_ids = bad_words_ids

    def prepare(self, encoded: Encoded, limits: Tensor) -> None:
        encoded.vocabulary.check("bad_words_ids", [token for word in self.bad_words_ids for token in word])
        words = Sequences.pad(self.bad_words_ids, 0).to(limits.device)
        self._words = words.last(words.tokens.size(1))  # [W, L] padded on the left
        self._counts = (words.lengths > 1) | (self._words[:, -1] != encoded.vocabulary.eos)

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        starts, ends = self._words[:, :-1], self._words[:, -1]
        matches = ((context.history.last(starts.size(1))[:, None] == starts) | (starts < 0)).all(-1)  # [N, W]
        lower(scores, ends.expand_as(matches), matches & self._counts)
        return scores


class RepetitionPenalty(Rule):
    """Multiplies an earlier token's log-probability by penalty^(1 + slope · (count − 1)); a positive score is divided.

    Only the latest `window` tokens count, if that is given.
    """

    def __init__(self, penalty: float, slope: float = 0.0, window: int | None = None) -> None:
        require(0 < penalty < math.inf, f"repetition_penalty must be above 0, not {penalty}")
        require(0 <= slope < math.inf, f"repetition_penalty_slope must be at least 0, not {slope}")
        require(window is None or window >= 1, f"repetition_penalty_window_length must be at least 1, not {window}")
        self.penalty, self.slope, self.window = penalty, slope, window

    def __call__(self, scores: Tensor, context: Context) -> Tensor:
        history = context.history
        width = history.tokens.size(1)
        seen = history.last(min(self.window or width, width)).sort().values
        starts, ends = torch.searchsorted(seen, seen), torch.searchsorted(seen, seen, right=True)
        first = (starts == torch.arange(seen.size(1), device=seen.device)) & (seen >= 0)  # each distinct token once
        factors = (self.penalty ** (1 + self.slope * (ends - starts - 1))).clamp(1e-30, 1e30)
        at = torch.arange(len(seen), device=seen.device)[:, None], seen.clamp(min=0)
        old = scores[at]
        old = torch.where(first & old.isfinite(), old, 0)
        return scores.scatter_add_(1, at[1], old * (torch.where(old < 0, factors, 1 / factors) - 1))
