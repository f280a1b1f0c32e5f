"""On a model whose outputs can be listed, training ends at the constrained optimum, which is found here without it."""

import re

import pytest
import torch

from seqrl.criteria import LeaveOneOut, SelfCritical
from seqrl.objective import Objective, SamplingOptions
from seqrl.records import Example
from seqrl.requirements import Requirement
from seqrl.rewards import Pattern
from tests.requirements.table import TEXTS, Table


def trained(rules, steps=600, criterion=LeaveOneOut(), table=None, samples=16):
    table = table or Table()
    requirements = [Requirement(rate, Pattern(require=pattern)) for pattern, rate in rules.items()]
    search = SamplingOptions(temperature=1.0)
    objective = Objective(None, criterion, lambda_ratio=1, rl_k=samples, search=search, requirements=requirements)
    optimizer, batch = (
        torch.optim.SGD(table.parameters(), lr=10),
        table.collate([Example("x", id=n) for n in range(24)]),
    )
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.02, steps)
    for step in range(steps):
        optimizer.zero_grad()
        outcome = objective(table, batch, seed=step)
        outcome.loss.backward()
        torch.nn.utils.clip_grad_norm_(table.parameters(), 0.03)
        optimizer.step()
        decay.step()
    return table.probabilities(), objective


def passing(pattern):
    return torch.tensor([bool(re.search(pattern, text)) for text in TEXTS])


def nearest(start, rules):
    """The distribution with the least KL from `start` that meets the rates, by Dykstra's projections."""
    found, factors = start.clone(), dict.fromkeys(rules, 1.0)
    for _ in range(200):
        for pattern, rate in rules.items():
            found[passing(pattern)] /= factors[pattern]
            share = float(found[passing(pattern)].sum() / found.sum())
            factors[pattern] = max(1.0, rate / (1 - rate) * (1 - share) / share)
            found[passing(pattern)] *= factors[pattern]
    return found / found.sum()


@pytest.mark.parametrize(
    ("rules", "criterion"),
    [({"b": 0.8}, LeaveOneOut()), ({"b": 0.8}, SelfCritical()), ({"b": 0.7, "c$": 0.5, "a|b": 0.1}, LeaveOneOut())],
    ids=["one", "self-critical", "three"],
)
def test_training_ends_at_the_constrained_optimum(rules, criterion):
    start = Table().probabilities()
    found, objective = trained(rules, criterion=criterion)
    wanted = nearest(start, rules)
    assert (start - wanted).abs().sum() / 2 > 0.2
    assert (found - wanted).abs().sum() / 2 < 0.03
    assert objective.prices.by_name.get("pattern_3", 0) == 0  # a rule that holds anyway has no price
