"""A translator that is a trainable table, with twelve outputs: one or two of the letters a, b and c."""

from dataclasses import replace
from itertools import product

import torch
from torch import nn

from seqrl.core.translator import Translator
from seqrl.records import Sequences
from seqrl.requirements.findings import findings
from tests.scripted import EOS, PAD, A, Scripted

TEXTS = ["".join(letters) for length in (1, 2) for letters in product("abc", repeat=length)]


def tallies(requirements, examples, texts, finished=None):
    """Each requirement's name, how many lines it applies to, and the places of those that fail."""
    results = findings(requirements, examples, texts, finished)
    return [(one["name"], one["applicable"], [line["line"] - 1 for line in one["failing"]]) for one in results]


class Table(Translator):
    max_length = 10
    vocabulary = Scripted.vocabulary

    def __init__(self, seed=0):
        super().__init__()
        # A row for the start, one after each first letter, and one after the second.
        self.weights = nn.Parameter(0.7 * torch.randn(5, 5, generator=torch.Generator().manual_seed(seed)))
        self.bias = torch.zeros(5, 5)
        self.bias[:, PAD] = self.bias[0, EOS] = self.bias[4, A:] = -1e4

    def logits(self, prefixes):
        return (self.weights + self.bias)[[4 if p[1:] else p[0] - A + 1 if p else 0 for p in prefixes]]

    def probabilities(self):
        """Those of TEXTS."""
        rows = [[*tokens, EOS] for tokens in self.vocabulary.tokenize(TEXTS)]
        steps = [self.logits([row[:n] for n in range(len(row))]).log_softmax(-1)[range(len(row)), row] for row in rows]
        return torch.stack([step.sum() for step in steps]).exp().detach().double()

    def collate(self, examples):
        batch = Scripted(None, examples).batch
        if not all(example.references for example in examples):
            return batch
        rows = self.vocabulary.tokenize([example.references[0] for example in examples])
        return replace(batch, target=Sequences.pad([[*row, EOS] for row in rows], PAD))

    def lengths(self, examples):
        return [1] * len(examples)

    def encode(self, batch, dropout=False):
        encoded = Scripted(None, batch.examples)
        encoded.batch = batch
        encoded.logits = lambda rows: self.logits([prefix for _, prefix in rows]).clone()
        return encoded

    def save(self, folder):
        torch.save(self.weights, folder / "weights.pt")
