"""A function for TRL may decline to score an output, and may keep asynchronous state."""

import asyncio
import math
from dataclasses import replace

import pytest
import torch

from seqrl import criteria
from seqrl.criteria.policy_gradient import group_normalized
from seqrl.errors import InputError
from seqrl.objective import Objective
from seqrl.records import Example, Hypotheses, Rollout, TokenScores
from seqrl.requirements import Requirement
from seqrl.rewards import Function, Guarded, LengthRatio, Repetition, TRLFunction, WeightedSum

EXAMPLE, OUTPUTS = Example("Good morning to all of you."), ["", "Hallo.", "Hall", "Hallo du."]
CRITERIA = [
    *("NoBaseline", "MovingAverage", "SelfCritical", "LeaveOneOut", "GroupNormalized", "Risk", "SequenceNLL"),
    *("MaxMargin", "MultiMargin", "SoftmaxMargin", "BestOfK", "Preference"),
]


def penalty(completions):
    return [-1 - abs(len(text) - 6) if text else None for text in completions]


def never(completions):
    return [None] * len(completions)


def totals(reward):
    return reward([EXAMPLE], [OUTPUTS]).total


def gradient(name, rewards, columns):
    """Of the loss's sum, by the log-probabilities of some of four samples."""
    log_probs = (-torch.tensor([[[1.0, 2], [4, 3], [1, 1], [2, 5]]])).requires_grad_()
    mask, tokens = torch.ones(1, 4, 2, dtype=torch.bool), torch.arange(8).view(1, 4, 2)
    lengths = mask.sum(-1)
    samples = Hypotheses(tokens, lengths, log_probs.detach(), 0.0 * lengths, mask[..., 0], 0 * lengths).columns(columns)
    rollout, criterion = Rollout(samples, rewards[:, columns], torch.tensor([-2.5])), getattr(criteria, name)()
    criterion.observe(rollout)
    scores = TokenScores(log_probs[:, columns], mask[:, columns])
    loss = criterion(replace(scores, starting_log_probs=0 * scores.log_probs.detach()), rollout)
    assert loss.total.isfinite()
    return torch.autograd.grad(loss.total, log_probs)[0]


@pytest.mark.parametrize("name", CRITERIA)
def test_an_unscored_output_teaches_what_leaving_it_out_does(name):
    rewards = totals(TRLFunction(penalty))
    expected = gradient(name, rewards, slice(1, None))
    assert expected.any()
    torch.testing.assert_close(gradient(name, rewards, slice(None)), expected)
    assert not gradient(name, totals(TRLFunction(never)), slice(None)).any()


def test_the_spread_is_that_of_the_scored_outputs():
    scored = torch.tensor([-1.0, -3, -4])
    expected = [0, *((scored - scored.mean()) / (scored.std() + 1e-4)).tolist()]
    assert group_normalized(totals(TRLFunction(penalty)))[0].tolist() == pytest.approx(expected)


def test_in_a_sum_it_neither_gains_nor_loses():
    others = [TRLFunction(never), Function(lambda example, text: 10.0, name="ten")]
    assert totals(WeightedSum([TRLFunction(penalty), *others]))[0].tolist() == pytest.approx([10 - 8 / 3, 9, 7, 6])
    others[1].weight = 0
    assert totals(WeightedSum([TRLFunction(penalty), *others])).isnan().tolist() == [[True, False, False, False]]


def test_a_guard_still_catches_it():
    assert totals(Guarded(TRLFunction(penalty), [LengthRatio()], floor=-9))[0, 0] == -9


def test_a_metric_is_the_mean_of_the_scored_outputs():
    assert TRLFunction(penalty).corpus_score([EXAMPLE] * 4, OUTPUTS) == pytest.approx(-8 / 3)


def test_another_reward_may_not_decline():
    with pytest.raises(InputError, match="finite number"):
        totals(Function(lambda example, text: None))


@pytest.mark.parametrize("requirements", [None, [Requirement(0.9, Repetition())]])
def test_a_step_stays_finite_though_nothing_is_scored(tiny, requirements):
    translator = tiny()
    objective = Objective([TRLFunction(never)], lambda_ratio=1, max_decoding_len=4, requirements=requirements)
    outcome = objective(translator, translator.collate([Example("a dog")]), seed=0)
    outcome.loss.backward()
    assert all(map(math.isfinite, outcome.metrics.values()))
    assert outcome.rollout.rewards.isnan().all() == (requirements is None)


def test_one_loop_serves_all_calls_of_all_rewards_also_inside_a_notebooks_loop():
    limit = asyncio.Semaphore(1)

    async def ask(text):
        async with limit:
            await asyncio.sleep(0)
            return len(text)

    async def judge(completions):
        return await asyncio.gather(*map(ask, completions))

    async def notebook():
        return totals(TRLFunction(judge))

    results = [totals(TRLFunction(judge)), totals(TRLFunction(judge)), asyncio.run(notebook())]
    assert [result.tolist() for result in results] == [[[0, 6, 4, 9]]] * 3
