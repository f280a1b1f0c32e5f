"""All that the objective and `translate` do with a batch that a model has read: search it, score it and read it."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from seqrl.core.encoded import Chunk, Encoded, Prefixes
from seqrl.core.teacher_forcing import score_tokens
from seqrl.records import Hypotheses, Sequences, TokenScores
from seqrl.search.loop import Loop
from seqrl.search.plan import Plan
from seqrl.search.stand_ins import restored

Forcing = Callable[[Prefixes, Tensor | None], Callable[[Chunk], Tensor]]
"""As `Encoded.force`."""


class Policy:
    """Writes a text in one pass. A subclass writes more, such as tags or a draft, and only it can read those ids."""

    def __init__(self, encoded: Encoded) -> None:
        self.encoded, self.batch, self.vocabulary = encoded, encoded.batch, encoded.vocabulary

    def search(self, loop: Loop, seed: int | None = None, starts: Tensor | None = None) -> Hypotheses:
        """As `Loop.run`."""
        return loop.run(Plan(loop, self.encoded), seed, starts)

    def score(
        self, outputs: Sequences, loop: Loop | None = None, entropy: bool = False, start: Self | None = None
    ) -> TokenScores:
        """Teacher-force outputs [B, K, T], with gradient, under a loop's temperature and rules or under the raw model.

        `entropy` adds each position's entropy, and `start`, a frozen model's policy, the divergence from it.
        """
        starting = None if start is None else start.encoded.force
        return score_pass(self.encoded, Prefixes.of(outputs), loop, entropy, self.encoded.force, starting)

    def written(self, outputs: Sequences) -> Sequences:
        """[B, K, T] the tokens of the outputs' text, which are their last ones."""
        return outputs

    def attention(self, outputs: Sequences) -> Tensor:
        """[B, K, T, S] from the text's tokens to the source. Reading them again spares a search from carrying this."""
        sources, count, _ = outputs.tokens.shape
        stepper = self.encoded.start(count, attention=True)
        rows = torch.arange(sources * count, device=outputs.tokens.device)
        steps = [stepper.advance(self.batch.prompt[rows // count, -1], rows // count).attention]
        steps += [stepper.advance(tokens, rows).attention for tokens in outputs.tokens.flatten(0, 1).T[:-1]]
        return torch.unflatten(torch.stack([step for step in steps if step is not None], dim=1), 0, (sources, count))

    def remarks(self, outputs: Hypotheses) -> dict[str, list[list[Any]]]:
        """[B][K] for each further field of a `Translation`."""
        wait_k = self.batch.wait_k
        return {} if wait_k is None else {"lag": wait_k.lags(outputs.lengths - outputs.finished.long()).tolist()}

    def texts(self, outputs: Sequences, loop: Loop) -> list[list[str]]:
        """[B][K] as rewards get them."""
        tokens = self.written(outputs)
        return restored(self.encoded, tokens, loop.texts(self.vocabulary, tokens))


class WithPolicy(Encoded):
    """A reading whose outputs hold more than their text."""

    policy: type[Policy]


def policy_of(encoded: Encoded) -> Policy:
    return (encoded.policy if isinstance(encoded, WithPolicy) else Policy)(encoded)


def score_pass(
    encoded: Encoded, prefixes: Prefixes, loop: Loop | None, entropy: bool, force: Forcing, starting: Forcing | None
) -> TokenScores:
    """`Policy.score` for one pass, whose logits come from `force`, and the starting model's from `starting`."""
    if loop is None:
        logits_of = force(prefixes, None)
        return score_tokens(encoded, prefixes, logits_of, None, entropy, starting and starting(prefixes, None))
    plan = Plan(loop, encoded)

    def planned(forcing: Forcing) -> Callable[[Chunk], Tensor]:
        """The divergence compares two models' chances of stopping, with whichever token."""
        logits_of = forcing(prefixes, plan.temperatures)
        return lambda chunk: plan.with_one_end(logits_of(chunk).float()) if starting else logits_of(chunk)

    return score_tokens(
        plan.encoded, prefixes, planned(force), plan.next_token_scores, entropy, starting and planned(starting)
    )
