"""Drawing tokens at random.

The random numbers are a hash of seed, example, sample and step, and so do not depend on batching or device.
"""

from collections.abc import Sequence
from hashlib import blake2b

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.errors import require
from seqrl.nn.graphs import by_replay
from seqrl.records import Example
from seqrl.search.beams import Beams, Choice
from seqrl.search.rules.base import ban
from seqrl.search.strategies.base import Strategy, draw, top

# The constants of SplitMix64 (Steele, Lea and Flood 2014), as signed integers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - 2**64, 0x94D049BB133111EB - 2**64)


class Sampling(Strategy):
    """Independent samples, reported with their log-probabilities under the distribution that they were drawn from.

    Args:
        samples: How many to draw for each source.
        topk: Draw from the k best tokens, unless an example has its own `topk`.
        topp: Draw from the fewest best tokens whose probability reaches p, after `topk`.
        with_greedy: Decode greedily in the same batch, as each source's last hypothesis.
    """

    is_random = True
    renormalizes = True

    def __init__(
        self, samples: int = 1, topk: int | None = None, topp: float | None = None, with_greedy: bool = False
    ) -> None:
        require(samples >= 1, f"the number of samples must be at least 1, not {samples}")
        require(topk is None or topk >= 1, f"sampling_topk must be at least 1, not {topk}")
        require(topp is None or 0 < topp <= 1, f"sampling_topp must be above 0 and at most 1, not {topp}")
        self.samples, self.topk, self.topp = samples, topk, None if topp == 1 else topp
        self.groups = samples + with_greedy

    def prepare(self, encoded: Encoded) -> None:
        size = encoded.vocabulary.size
        counts = [min(self._topk_of(example) or size, size) for example in encoded.batch.examples]
        self._counts, self._most = encoded.batch.prompt.new_tensor(counts), max(counts)
        self._cuts = self.topp is not None or min(counts) < size

    def restrict(self, scores: Tensor, context: Context) -> Tensor:
        if self._cuts:
            kept = self._best_tokens(scores.detach(), self._counts[context.source])
            if context.chosen is not None:
                # Rounding can move a token that was drawn just past the cut, where its loss would be infinite.
                kept[context.chosen] = True
            ban(scores, ~kept)
        return scores

    def choose(self, scores: Tensor, beams: Beams) -> Choice:
        is_greedy = [beams.slot[:, None] == self.samples] if self.groups > self.samples else []
        steps = torch.full_like(beams.key, beams.step)
        tokens, log_probs = by_replay(_drawn, scores[:, 0], beams.key, steps, *is_greedy)
        return Choice(torch.zeros_like(tokens), tokens, log_probs)

    def _topk_of(self, example: Example) -> int | None:
        return 1 if example.temperature == 0 else example.topk or self.topk

    def _best_tokens(self, scores: Tensor, counts: Tensor) -> Tensor:
        """[N, V] true for the tokens that top-k, with each row's k in `counts`, and top-p keep."""
        most = min(self._most, scores.size(1))  # tags are fewer than tokens
        best, tokens = top(scores, most)
        kept = (torch.arange(most, device=scores.device) < counts[:, None]) & (best != -torch.inf)  # NaN stays
        if self.topp is not None:
            kept[:, 1:] &= best.masked_fill(~kept, -torch.inf).softmax(-1).cumsum(-1)[:, :-1] < self.topp
        # A banned place in `tokens` may repeat a real one, so the kept ones must win.
        return torch.zeros_like(scores, dtype=torch.bool).scatter_add_(1, tokens, kept)


def _drawn(scores: Tensor, keys: Tensor, steps: Tensor, is_greedy: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Tokens and their log-probabilities [G, 1], from scores [G, V], which it overwrites."""
    dead_ends = scores.amax(-1, keepdim=True) == -torch.inf
    probabilities = torch.softmax(scores, -1, out=scores)
    tokens = draw(probabilities, uniform(keys, steps))
    if is_greedy is not None:
        tokens = torch.where(is_greedy, top(probabilities, 1)[1], tokens)
    return tokens, probabilities.gather(1, tokens).log().masked_fill(dead_ends, -torch.inf)


def stream_keys(seed: int, examples: Sequence[Example], streams: int) -> Tensor:
    """[B * streams] the keys of independent random streams, `streams` for each example."""
    names = (f"{seed} {example.id} {stream} {example.source}" for example in examples for stream in range(streams))
    digests = (blake2b(name.encode(), digest_size=8).digest() for name in names)
    return torch.tensor([int.from_bytes(digest, signed=True) for digest in digests])


def uniform(keys: Tensor, step: int | Tensor) -> Tensor:
    """Each stream's number in (0, 1) for this step."""
    state = keys + (torch.ones_like(keys) + step) * _INCREMENT
    for shift, multiplier in zip((30, 27), _MULTIPLIERS, strict=True):
        state = (state ^ _top_bits(state, 64 - shift)) * multiplier
    return (_top_bits(state, 23).float() + 0.5) / 2**23


def _top_bits(state: Tensor, count: int) -> Tensor:
    return (state >> (64 - count)).bitwise_and((1 << count) - 1)
