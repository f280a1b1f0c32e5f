import math

import numpy as np
import pytest
import torch

from seqrl.errors import InputError
from seqrl.records import Example
from seqrl.rewards import BLEU, Reward, WeightedSum

EXAMPLES = [Example("one", ["eins"], origin="train.tsv:2"), Example("two", ["zwei"], origin="train.tsv:3")]
OUTPUTS = [["a", "bbb", "a"], ["a", "cc", ""]]
LENGTHS = torch.tensor([[1.0, 3, 1], [1, 2, 0]])


class OutputLength(Reward):
    def score(self, examples, hypotheses):
        self.seen = [(example.source, text) for example, text in zip(examples, hypotheses, strict=True)]
        return [len(text) for text in hypotheses]


class Fixed(Reward):
    def __init__(self, result):
        self.result = result

    def score(self, examples, hypotheses):
        return self.result


def test_a_subclass_needs_only_score():
    rewards = OutputLength()(EXAMPLES, OUTPUTS)
    torch.testing.assert_close(rewards.total, LENGTHS)
    torch.testing.assert_close(rewards.parts, {"output_length": LENGTHS})


def test_a_repeated_output_is_scored_once_for_each_example():
    reward = OutputLength()
    reward(EXAMPLES, OUTPUTS)
    assert reward.seen == [("one", "a"), ("one", "bbb"), ("two", "a"), ("two", "cc"), ("two", "")]


@pytest.mark.parametrize(
    "result",
    [
        (True, 0),
        np.array([1.0, 0.0]),
        [np.float32(1), np.bool_(False)],
        [torch.tensor(1.0), torch.tensor(0)],
        torch.tensor([1.0, 0.0], dtype=torch.bfloat16, requires_grad=True),
    ],
)
def test_any_kind_of_number_becomes_plain_float32(result):
    total = Fixed(result)(EXAMPLES, [["a"], ["b"]]).total
    torch.testing.assert_close(total, torch.tensor([[1.0], [0.0]]))
    assert not total.requires_grad


@pytest.mark.parametrize("reward", [OutputLength(), WeightedSum([OutputLength()])])
def test_rewards_from_inference_mode_can_weigh_a_loss(reward):
    with torch.inference_mode():
        rewards = reward(EXAMPLES, OUTPUTS)
    for tensor in [rewards.total, *rewards.parts.values()]:
        (torch.ones(2, 3, requires_grad=True) * tensor).sum().backward()


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, 1e39, None, "0.5", [0.5], 1j, torch.tensor(math.nan)])
def test_a_bad_score_names_the_reward_and_the_sentence(bad):
    with pytest.raises(InputError, match=r"'fixed' must return a finite number.*'second' of train.tsv:3 \('two'\)"):
        Fixed([0.5, bad])(EXAMPLES, [["first"], ["second"]])


@pytest.mark.parametrize("bad", [None, 0.5, [0.5], [0.5] * 3, torch.zeros(2, 1), torch.zeros(1, 2), {0: 1, 1: 1}])
def test_a_wrong_shape_names_the_reward_and_the_sentence(bad):
    with pytest.raises(InputError, match=r"'fixed'.*'first' of train.tsv:2"):
        Fixed(bad)(EXAMPLES, [["first"], ["second"]])


@pytest.mark.parametrize("outputs", [["ab", "cd"], [["a"]], [["a"], ["b", "c"]]])
def test_outputs_must_form_a_table(outputs):
    with pytest.raises(InputError, match="one list of outputs per example"):
        OutputLength()(EXAMPLES, outputs)


@pytest.mark.parametrize("reward", [BLEU(), WeightedSum([OutputLength(), BLEU()])])
def test_a_missing_reference_names_the_reward_and_the_line(reward):
    examples = [EXAMPLES[0], Example("three", origin="train.tsv:4")]
    assert reward.needs_references
    with pytest.raises(InputError, match=r"'bleu' needs references, but train\.tsv:4"):
        reward.check(examples)
    with pytest.raises(InputError, match=r"'bleu' needs references, but train\.tsv:4"):
        reward(examples, OUTPUTS)


def test_a_sum_weighs_its_total_but_not_its_parts():
    rewards = WeightedSum([OutputLength(weight=2), OutputLength(weight=-0.5, name="again")])(EXAMPLES, OUTPUTS)
    torch.testing.assert_close(rewards.total, 1.5 * LENGTHS)
    torch.testing.assert_close(rewards.parts, {"output_length": LENGTHS, "again": LENGTHS})


def test_sums_nest():
    inner = WeightedSum([OutputLength(weight=2, name="inner")], weight=3)
    outer = WeightedSum([inner, OutputLength()])
    rewards = outer(EXAMPLES, OUTPUTS)
    torch.testing.assert_close(rewards.total, 7 * LENGTHS)
    assert list(rewards.parts) == ["inner", "output_length"]
    assert outer.score(EXAMPLES, ["a", "bb"]).tolist() == [7, 14]


def test_bad_sums_are_refused():
    class Unweighable(Fixed):
        weight = math.inf

    with pytest.raises(InputError, match="empty"):
        WeightedSum([])
    with pytest.raises(InputError, match="two rewards are named 'bleu'"):
        WeightedSum([BLEU(), WeightedSum([BLEU()])])
    with pytest.raises(InputError, match="'unweighable' must be finite"):
        WeightedSum([Unweighable([])])
    with pytest.raises(InputError, match="'bleu' must be finite"):
        BLEU(weight=math.nan)


@pytest.mark.parametrize("rewards", [BLEU(), [BLEU], [len]], ids=["no list", "a class", "a function"])
def test_what_is_no_list_of_rewards_is_refused(rewards):
    with pytest.raises(InputError, match="list of Reward objects"):
        WeightedSum(rewards)


def test_a_reference_is_not_read_letter_by_letter():
    with pytest.raises(InputError, match="not one string"):
        Example("a dog", "ein Hund")
