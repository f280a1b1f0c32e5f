"""A reward as a requirement."""

import math
from statistics import fmean

import pytest
import torch

from seqrl.errors import InputError
from seqrl.objective import Objective, SamplingOptions
from seqrl.records import Example
from seqrl.requirements import Requirement
from seqrl.requirements.files import REMEMBERED, as_files, fingerprint, remembered
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import (
    TER,
    AtLeast,
    ChrF,
    Consensus,
    Function,
    Guarded,
    Pattern,
    Repetition,
    TRLFunction,
    WeightedSum,
)
from tests.requirements.table import TEXTS, Table, tallies


def number(example, text):
    return float(text) + example.extra.get("bonus", 0)


def test_the_threshold_passes_and_a_nearer_miss_earns_more():
    for threshold in (0.7, -3, 0):
        rule = Requirement(1, AtLeast(Function(number), threshold))
        credits = [rule.credit(Example("x"), str(threshold + gap)) for gap in (-5, -0.5, -0.01, 0, 1)]
        assert 0 <= credits[0] < credits[1] < credits[2] <= 0.5
        assert credits[3:] == [1, 1]
    assert not rule.guard.fires(Example("x", extra={"bonus": 1}), "-0.5")  # another column, so another score
    assert AtLeast(TRLFunction(lambda completions, **_: [None], name="silent"), 0).fires(Example("x"), "y")


def test_a_reward_that_needs_references_applies_where_there_are_some():
    rules = Requirements([Requirement(1, AtLeast(ChrF(), 0.5))])
    examples = [Example("x", ["ein hund"]), Example("x", ["die katze"]), Example("x")]
    rules.check(examples, "the corpus")
    assert tallies(rules, examples, ["ein hund"] * 3) == [("chrf", 2, [1])]
    with pytest.raises(InputError, match="needs references"):
        rules.check(examples[2:], "the corpus")


@pytest.mark.parametrize(("reward", "threshold"), [(Consensus(), 0.5), (ChrF(), math.nan), (ChrF(weight=0), 0.5)])
def test_what_cannot_judge_is_refused(reward, threshold):
    with pytest.raises(InputError):
        AtLeast(reward, threshold)


def test_a_model_remembers_rewards_inside_rewards(tmp_path):
    def rules(threshold):
        reward = WeightedSum([Guarded(ChrF(compare_with="source"), [Repetition(0)]), TER(weight=0.1)])
        return Requirements([Requirement(0.9, AtLeast(reward, threshold, name="alike"))])

    (tmp_path / REMEMBERED).write_bytes(as_files(rules(0.4))[REMEMBERED])
    examples, texts = [Example("a b c d", ["a b c"])] * 3, ["a b c", "a b c c d", "x"]
    for requirements in (remembered(str(tmp_path), trust_code=False), rules(0.4)):
        assert tallies(requirements, examples, texts) == [("alike", 3, [1, 2])]
        assert requirements.by_name["alike"].rate == 0.9
    assert fingerprint(rules(0.4)) != fingerprint(rules(0.5))


@pytest.mark.parametrize(
    "reward",
    [
        "{class_path: tests.cli.user_code.OneScore}",
        "tests.cli.user_code.OneScore",
        "{class_path: Function, init_args: {function: tests.cli.user_code.vowels}}",
        "{class_path: WeightedSum, init_args: {rewards: [{class_path: tests.cli.user_code.OneScore}]}}",
        "{class_path: WeightedSum, init_args: {rewards+: tests.cli.user_code.OneScore}}",
        "{class_path: CrossEncoder, init_args: {model: org/name, trust_remote_code: true}}",
        "{class_path: TermAccuracy, init_args: {glossary: FOLDER/terms.tsv}}",
    ],
)
def test_a_strangers_model_brings_no_code_or_file_in_a_reward(tmp_path, reward):
    guard = f"{{class_path: AtLeast, init_args: {{threshold: 0.5, reward: {reward}}}}}"
    (tmp_path / REMEMBERED).write_text(f"- rate: 0.9\n  guard: {guard.replace('FOLDER', str(tmp_path))}\n")
    with pytest.raises(InputError, match="give that file as --requirements"):
        remembered(str(tmp_path), trust_code=False)


def course(guard, seed, steps=64, rate=0.8):
    """Each step's price and true rate, where the reward pays 1 for breaking the rule. So the right price is over 1."""
    table, rival = Table(seed), Function(lambda _, text: "b" not in text, name="rival")
    search, requirements = SamplingOptions(temperature=1.0), [Requirement(rate, guard)]
    objective = Objective([rival], lambda_ratio=1, rl_k=6, search=search, requirements=requirements)
    optimizer, batch = (
        torch.optim.Adam(table.parameters(), 0.05),
        table.collate([Example("x", id=n) for n in range(16)]),
    )
    prices, rates = [], []
    for step in range(steps):
        optimizer.zero_grad()
        objective(table, batch, seed=1000 * seed + step).loss.backward()
        optimizer.step()
        prices.append(objective.prices.by_name[guard.name])
        rates.append(float(table.probabilities()[["b" in text for text in TEXTS]].sum()))
    return prices, rates


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_its_price_finds_its_level_within_tens_of_steps(seed):
    prices, rates = course(AtLeast(Function(lambda _, text: "b" in text, name="b"), 1), seed)
    assert any(rate == pytest.approx(0.8, abs=0.05) for rate in rates[:40])
    assert fmean(rates[40:]) == pytest.approx(0.8, abs=0.05)
    assert 1 < fmean(prices[40:]) < 1.5
    assert max(course(Pattern(require="b"), seed, steps=40)[1]) < 0.7  # the same rule, at the other guards' pace
