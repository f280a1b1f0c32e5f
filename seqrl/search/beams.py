"""The rows that a search is still extending.

A search runs G independent groups of W rows. Beam search has one group of K rows for each source, and sampling has K
groups of one row. Every shape is known in advance, so that a GPU never waits for the host to learn one.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from seqrl.core.encoded import Context, Encoded
from seqrl.records import Sequences


@dataclass
class Choice:
    """A strategy's C >= W candidates for each group, best first."""

    parents: Tensor  # [G, C] the row in the group that each extends
    tokens: Tensor  # [G, C]
    scores: Tensor  # [G, C] what each token adds to its parent's total


@dataclass
class Beams:
    """G groups of W rows, each with t tokens."""

    source: Tensor  # [G] the group's place in the batch
    slot: Tensor  # [G] which of its source's groups it is
    key: Tensor  # [G] its random stream
    tokens: Tensor  # [G, W, t]
    log_probs: Tensor  # [G, W, t] each token's score
    totals: Tensor  # [G, W] their sum; -inf for a row that has ended
    parents: Tensor  # [G, W] the stepper's row that each row continues
    origins: Tensor  # [G, W] the start that each row grew from

    @classmethod
    def start(cls, keys: Tensor, groups: int, width: int, starts: Tensor | None = None) -> "Beams":
        """`groups` for each source, each with one live and empty row. Or its first k rows have the scores `starts`.

        Those [B, k] are for k rows of the stepper. With k = 1, every group starts from that one.
        """
        group, columns = torch.arange(len(keys), device=keys.device), torch.arange(width, device=keys.device)
        source, slot = group // groups, group % groups
        starts = keys.new_zeros(len(keys) // groups, 1, dtype=torch.float32) if starts is None else starts.float()
        count = starts.size(1)
        origins = (slot[:, None] * width + columns).clamp(max=count - 1)
        totals = starts[source[:, None], origins].masked_fill(columns >= count, -torch.inf)
        tokens, log_probs = group.new_zeros(*totals.shape, 0), totals.new_zeros(*totals.shape, 0)
        return cls(source, slot, keys, tokens, log_probs, totals, source[:, None] * count + origins, origins)

    @property
    def step(self) -> int:
        return self.tokens.size(-1)

    @property
    def alive(self) -> Tensor:
        """[G, W]"""
        return self.totals > -torch.inf

    def last_tokens(self, prompt: Tensor) -> Tensor:
        """[G * W] what the stepper reads next."""
        last = self.tokens[..., -1] if self.step else prompt[self.source, -1:].expand_as(self.totals)
        return last.flatten()

    def context(self, encoded: Encoded, coverage: Tensor | None = None) -> Context:
        source = self.source[:, None].expand_as(self.totals).flatten()
        outputs = Sequences(self.tokens.flatten(0, 1), torch.full_like(source, self.step))
        return Context(encoded.batch, encoded.vocabulary, source, outputs, self.alive.flatten(), coverage=coverage)

    def extend(self, choice: Choice) -> "Beams":
        """The C candidates of each group, as rows."""
        rows = self.take(choice.parents)
        rows.tokens = torch.cat([rows.tokens, choice.tokens[..., None]], dim=-1)
        rows.log_probs = torch.cat([rows.log_probs, choice.scores[..., None]], dim=-1)
        rows.totals = torch.where(rows.alive, rows.totals + choice.scores, -torch.inf)
        first_rows = torch.arange(len(self.source), device=self.source.device) * self.totals.size(1)
        rows.parents = first_rows[:, None] + choice.parents
        return rows

    def take(self, rows: Tensor) -> "Beams":
        """The rows [G, n] of each group."""
        at = torch.arange(len(rows), device=rows.device)[:, None], rows
        taken = self.tokens[at], self.log_probs[at], self.totals[at], self.parents[at], self.origins[at]
        return Beams(self.source, self.slot, self.key, *taken)

    def end(self, ended: Tensor) -> None:
        """End the rows where `ended` [G, W] is true."""
        self.totals = self.totals.masked_fill(ended, -torch.inf)

    def without_ended_groups(self) -> "Beams":
        running = self.alive.any(-1).nonzero()[:, 0]
        return self if len(running) == len(self.source) else self.select(running)

    def select(self, groups: Tensor) -> "Beams":
        return Beams(**{name: tensor[groups] for name, tensor in vars(self).items()})
