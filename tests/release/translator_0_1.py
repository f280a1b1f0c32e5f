"""A translator as a user wrote it for release 0.1. Never adapt it to a later one."""

from dataclasses import replace

import torch
from seqrl.interfaces import Encoded, Step, Stepper, Translator
from seqrl.prefixes import Prefixes
from seqrl.vocabulary import Vocabulary

from seqrl.records import Batch, Sequences

LETTERS = "_$abc"
PAD, EOS = 0, 1


def ids(text):
    return [LETTERS.index(letter) for letter in text]


class Bigrams(Translator):
    """The next letter follows from the source's first one and the output's last one."""

    max_length = 20
    vocabulary = Vocabulary(
        size=len(LETTERS),
        pad=PAD,
        eos=EOS,
        tokenize=lambda texts: list(map(ids, texts)),
        spell=lambda tokens: [LETTERS[token] for token in tokens],
    )

    def __init__(self):
        super().__init__()
        self.hears, self.lookback = False, None
        self.table = torch.nn.Parameter(torch.zeros(3 * [len(LETTERS)]))

    def read(self, examples):
        return (replace(example, source=example.source.lower()) for example in examples)

    def collate(self, examples):
        targets = [[*ids(example.references[0]), EOS] for example in examples if example.references]
        target = Sequences.pad(targets, PAD) if len(targets) == len(examples) else None
        source = Sequences.pad([ids(example.source) for example in examples], PAD)
        return Batch(list(examples), source, torch.full((len(examples), 1), PAD), target)

    def lengths(self, examples):
        return [len(example.source) for example in examples]

    def encode(self, batch, dropout=False):
        return Rows(batch, self.vocabulary, self.table[batch.source.tokens[:, 0]])

    def save(self, folder):
        torch.save(self.state_dict(), f"{folder}/table.pt")


class Rows(Encoded):
    def __init__(self, batch, vocabulary, tables):
        self.batch, self.vocabulary, self.tables = batch, vocabulary, tables

    def tempered(self, temperatures):
        return self.tables if temperatures is None else self.tables / temperatures[:, None, None]

    def start(self, rows_per_source, temperatures=None, attention=False):
        return Walk(self.tempered(temperatures))

    def force(self, prefixes: Prefixes, temperatures=None):
        last = prefixes.decoder_inputs(self.batch.prompt).flatten()[prefixes.positions]
        return lambda chunk: self.tempered(temperatures)[prefixes.sources(chunk), last[chunk]]


class Walk(Stepper):
    def __init__(self, tables):
        self.tables = tables

    def advance(self, tokens, parents):
        self.tables = self.tables[parents]
        return Step(self.tables[torch.arange(len(tokens)), tokens])
