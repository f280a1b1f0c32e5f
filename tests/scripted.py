"""A model that is a table of logits, a reward that is a hash, and brute force over it in plain Python."""

import math
import random
from dataclasses import replace
from itertools import product

import torch

from seqrl.core.encoded import Encoded, Step, Stepper, Tempered
from seqrl.core.vocabulary import Vocabulary
from seqrl.records import Batch, Example, Sequences
from seqrl.rewards import Reward
from seqrl.search.policy import policy_of

PAD, EOS, A, B, C = range(5)


class Scripted(Encoded):
    """`logits_after(source text, prefix)` gives the logits of the five tokens. A source has a token for each letter."""

    vocabulary = Vocabulary(
        size=5,
        pad=PAD,
        eos=EOS,
        tokenize=lambda texts: [["_$abc".find(letter) % 6 for letter in text.strip()] for text in texts],
        spell=lambda tokens: ["_$abc?"[token] for token in tokens],
        unk=5,
    )

    def __init__(self, logits_after, sources=("x",)):
        self.logits_after = logits_after
        examples = [Example(item) if isinstance(item, str) else item for item in sources]
        source = Sequences.pad([[A] * len(example.source) for example in examples], PAD)
        self.batch = Batch(examples, source, torch.full((len(sources), 1), PAD), None)
        self.rows_by_step = []

    def start(self, rows_per_source, temperatures=None, attention=False):
        return _ScriptedStepper(self) if temperatures is None else Tempered(_ScriptedStepper(self), temperatures)

    def force(self, prefixes, temperatures=None):
        def logits_of(chunk):
            tokens = prefixes.targets.tokens
            rows = zip(*(part.tolist() for part in prefixes.locate(chunk)), strict=True)
            rows = [(row // tokens.size(1), tokens.flatten(0, 1)[row, :length].tolist()) for row, length in rows]
            return self.logits(rows) / (1 if temperatures is None else temperatures[prefixes.sources(chunk), None])

        return logits_of

    def logits(self, rows):
        sources = [example.source for example in self.batch.examples]
        return torch.tensor([self.logits_after(sources[source], tuple(prefix)) for source, prefix in rows])


class Worded(Scripted):
    """Each letter is a word."""

    vocabulary = replace(
        Scripted.vocabulary,
        tokenize=lambda texts: Scripted.vocabulary.tokenize(["".join(text.split()) for text in texts]),
        write=lambda rows: [" ".join("_$abc?"[token] for token in row if token > EOS) for row in rows],
    )


class _ScriptedStepper(Stepper):
    def __init__(self, encoded):
        self.encoded, self.rows = encoded, [(source, []) for source in range(len(encoded.batch))]

    def advance(self, tokens, parents):
        pairs = zip(parents.tolist(), tokens.tolist(), strict=True)
        self.rows = [(self.rows[parent][0], [*self.rows[parent][1], token]) for parent, token in pairs]
        self.encoded.rows_by_step.append(len(self.rows))
        width = self.encoded.batch.source.tokens.size(1)
        attention = torch.tensor([attention_after(inputs[1:], width) for _, inputs in self.rows])
        return Step(self.encoded.logits([(source, inputs[1:]) for source, inputs in self.rows]), attention)


class Arbitrary(Reward):
    def score(self, examples, hypotheses):
        return [random.Random(text).random() for text in hypotheses]


def attention_after(prefix, width):
    """0.7 on a source token that the last output token picks, and 0.3 on the first."""
    looked_at = prefix[-1] % width if prefix else 0
    return [0.7 * (place == looked_at) + 0.3 * (place == 0) for place in range(width)]


def random_table(seed=0):
    def logits_after(source, prefix):
        generator = random.Random(f"{seed} {source} {prefix}")
        return [generator.gauss(0, 1.2) for _ in range(5)]

    return logits_after


def table_of(probabilities):
    """From {prefix: {token: probability}}. After any other prefix comes the EOS."""

    def logits_after(source, prefix):
        given = probabilities.get(prefix, {EOS: 1.0})
        return [math.log(given[token]) if token in given else -math.inf for token in range(5)]

    return logits_after


def all_outputs(limit, tokens=(A, B, C), eos=EOS):
    """Every output that ends in EOS within the limit, and every one that the limit cuts."""
    finished = [(*body, eos) for length in range(limit) for body in product(tokens, repeat=length)]
    return finished + list(product(tokens, repeat=limit))


def probabilities_after(table, source, prefix, temperature=1.0):
    weights = [0.0 if token == PAD else math.exp(x / temperature) for token, x in enumerate(table(source, prefix))]
    return [weight / sum(weights) for weight in weights]


def outputs_of(hypotheses, source=0):
    rows = zip(hypotheses.tokens[source].tolist(), hypotheses.lengths[source].tolist(), strict=True)
    return [tuple(tokens[:length]) for tokens, length in rows if length]


def fits(counts, probabilities):
    """Pearson's test at the level 0.001, with the cells that expect fewer than five draws pooled."""
    draws = sum(counts.values())
    assert all(probabilities.get(outcome, 0) > 0 for outcome in counts), "an impossible outcome was drawn"
    cells = [(counts.get(outcome, 0), draws * p) for outcome, p in probabilities.items() if draws * p >= 5]
    rest = (draws - sum(seen for seen, _ in cells), draws - sum(expected for _, expected in cells))
    cells += [rest] if rest[1] > 0.5 else []
    statistic = sum((seen - expected) ** 2 / expected for seen, expected in cells)
    return float(torch.special.gammaincc(torch.tensor((len(cells) - 1) / 2), torch.tensor(statistic / 2))) > 0.001


def rescore(searcher, encoded, outputs):
    """The scores that a loss gets for outputs [B, K, T], under the search's temperature and rules."""
    return policy_of(encoded).score(outputs, searcher)
