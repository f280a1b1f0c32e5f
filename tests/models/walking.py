"""The contract of every translator."""

from collections import Counter
from functools import partial

import torch

from tests import naive

ROWS_PER_SOURCE = 4


def walk(translator, batch, generator, logits_of=None, choices=(5, 6)):
    """Repeat, permute and drop rows at random, and compare the last steps with the forward pass, or `logits_of`."""
    logits_of = logits_of or partial(naive.logits, translator.model, batch)
    steps, as_tensor = translator.encode(batch).start(ROWS_PER_SOURCE), batch.prompt.new_tensor
    rows = [(source, []) for source in range(len(batch))]
    for length in range(7):
        offered = [place for place in range(len(rows)) for _ in range(generator.choice([0, 1, 1, 2, 3]))] or [0]
        generator.shuffle(offered)
        taken, parents = Counter(), []
        for place in offered:
            taken[rows[place][0]] += 1
            parents += [place] * (taken[rows[place][0]] <= ROWS_PER_SOURCE)
        tokens = [generator.choice(choices) if length else int(batch.prompt[p, -1]) for p in parents]
        rows = [(rows[p][0], [*rows[p][1], token] if length else []) for p, token in zip(parents, tokens, strict=True)]
        found = steps.advance(as_tensor(tokens), as_tensor(parents)).logits
        if length in (0, 3, 6):
            expected = [logits_of(source, [*output, 0])[-1] for source, output in rows]
            torch.testing.assert_close(found, torch.stack(expected), rtol=1e-4, atol=1e-4)
        found.fill_(torch.nan)  # the caller may overwrite them
