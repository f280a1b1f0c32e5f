"""Each loss against its formula, written out for one source at a time."""

from dataclasses import replace

import pytest
import torch

from seqrl import criteria
from seqrl.errors import InputError
from seqrl.records import Hypotheses, Loss, Rollout, Sequences, TokenScores
from seqrl.testing import assert_unbiased, gradient_error

# Duplicates, a candidate that is not there, a tie for the best, and a source whose rewards are all equal.
OUTPUTS = [
    [(2, 3, 1), (2, 1), (2, 1), (3, 3, 3), (2, 3, 1)],
    [(3, 1), (2, 2, 1), (4, 4, 1), (1,), ()],
    [(2, 1), (3, 1), (2, 1), (4, 2, 1), (3, 1)],
]
REWARDS = [[0.4, 0.1, 0.1, 0.9, 0.4], [0.2, 0.7, 0.7, 0.5, 1.0], [0.5] * 5]


def setting():
    padded = Sequences.pad([output for row in OUTPUTS for output in row], 0)
    old, start, new = (-2 * torch.rand(3, 5, 3, dtype=torch.float64) for _ in range(3))
    samples = Hypotheses(padded.tokens.view(3, 5, 3), padded.lengths.view(3, 5), old, None, None, None)
    return Rollout(samples, torch.tensor(REWARDS, dtype=torch.float64)), new.requires_grad_(), start


def loss_of(criterion, rollout, log_probs, start):
    """As the objective calls it: what the criterion does not use is not scored."""
    mask = rollout.samples.mask & criterion.uses(rollout)[..., None]
    return criterion(TokenScores(log_probs * mask, mask, starting_log_probs=start * mask), rollout).mean


def assert_same(found, expected, log_probs):
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-7)
    gradients = [torch.autograd.grad(loss, log_probs)[0] for loss in (found, expected)]
    assert gradients[1].any()
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-7)


def top(values):
    return max(range(len(values)), key=values.__getitem__)


def hinge(s, r, y, scale):
    return max(0 * s[y], scale * (r[top(r)] - r[y]) - s[top(r)] + s[y]) * (y != top(r))


def risk(s, r, sharpness):
    weights = [score.exp() ** sharpness for score in s]
    return -sum(weight * reward for weight, reward in zip(weights, r, strict=True)) / sum(weights)


def softmax_margin(s, r, scale):
    return -s[top(r)] + sum((s[y] + scale * (max(r) - r[y])).exp() for y in range(len(s))).log()


def dpo(s, r, beta):
    return 0 if max(r) == min(r) else -(beta * (s[top(r)] - s[r.index(min(r))])).sigmoid().log()


FORMULAS = {
    "risk": (criteria.Risk(), lambda s, r: risk(s, r, 1)),
    "shen": (criteria.Risk(sharpness=0.3, rl_len_penalty=0), lambda s, r: risk(s, r, 0.3)),
    "nll": (criteria.SequenceNLL(), lambda s, r: -(s[top(r)].exp() / sum(x.exp() for x in s)).log()),
    "max": (criteria.MaxMargin(2), lambda s, r: hinge(s, r, top(s), 2)),
    "multi": (criteria.MultiMargin(0.5), lambda s, r: sum(hinge(s, r, y, 0.5) for y in range(len(s)))),
    "softmax": (criteria.SoftmaxMargin(3, rl_len_penalty=0.5), lambda s, r: softmax_margin(s, r, 3)),
    "best": (criteria.BestOfK(), lambda s, r: -s[top(r)]),
    "preference": (criteria.Preference(0.7), lambda s, r: dpo(s, r, 0.7)),
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("seed", range(3))
def test_a_candidate_set_loss_and_its_gradient_follow_the_formula(name, seed):
    torch.manual_seed(seed)
    (criterion, formula), (rollout, log_probs, start) = FORMULAS[name], setting()
    by_token = log_probs - start if name == "preference" else log_probs
    expected = 0
    for b, row in enumerate(OUTPUTS):
        kept = [k for k, output in enumerate(row) if output and output not in row[:k]]
        scores = [by_token[b, k, : len(row[k])].sum() / len(row[k]) ** criterion.rl_len_penalty for k in kept]
        rewards = [REWARDS[b][k] for k in kept]
        if min(rewards) == max(rewards):
            scores, rewards = [torch.zeros((), dtype=torch.float64)], rewards[:1]
        expected += formula(scores, rewards) / len(OUTPUTS)
    assert_same(loss_of(criterion, rollout, log_probs, start), expected, log_probs)


@pytest.mark.parametrize("normalization", ["sequence", "token"])
@pytest.mark.parametrize("updates", [1, 2])
def test_a_policy_gradient_and_its_clipped_surrogate_follow_the_formula(normalization, updates):
    criterion = criteria.GroupNormalized(
        rl_len_penalty=0.5, normalization=normalization, updates_per_rollout=updates, clip=0.3
    )
    rollout, log_probs, start = setting()
    total, tokens = 0, 0
    for b, row in enumerate(OUTPUTS):
        rewards = rollout.rewards[b]
        for k, output in enumerate(row):
            advantage, tokens = (rewards[k] - rewards.mean()) / (rewards.std() + 1e-4), tokens + len(output)
            for t in range(len(output)):
                ratio = log_probs[b, k, t].exp() / rollout.samples.log_probs[b, k, t].exp()
                bounded = min(ratio, 1.3) if advantage > 0 else max(ratio, 0.7)
                total -= advantage * (log_probs[b, k, t] if updates == 1 else bounded) / len(output) ** 0.5
    expected = total / (tokens if normalization == "token" else 15)
    assert_same(loss_of(criterion, rollout, log_probs, start), expected, log_probs)


def test_the_moving_average_weighs_earlier_rollouts_and_can_be_restored():
    criterion, restored = criteria.MovingAverage(decay=0.5), criteria.MovingAverage(decay=0.5)
    first, second, third = (Rollout(None, torch.tensor([[mean - 0.1, mean + 0.1]])) for mean in (0.2, 0.8, 0.5))
    torch.testing.assert_close(criterion.advantages(first), first.rewards)
    criterion.observe(first)
    restored.load_state_dict(criterion.state_dict())
    restored.observe(second)
    torch.testing.assert_close(restored.advantages(third), third.rewards - (0.5 * 0.2 + 0.8) / 1.5)


class OwnMean(criteria.Reinforce):
    def advantages(self, rollout):
        return rollout.rewards - rollout.rewards.mean(-1, keepdim=True)


class Flipped(criteria.LeaveOneOut):
    def __call__(self, scores, rollout):
        loss = super().__call__(scores, rollout)
        return Loss(-loss.total, loss.count)


class SkipsTooMuch(criteria.LeaveOneOut):
    def uses(self, rollout):
        return self.advantages(rollout) > 0


@pytest.mark.parametrize("name", ["NoBaseline", "MovingAverage", "SelfCritical", "LeaveOneOut"])
@pytest.mark.parametrize(("samples", "updates"), [(2, 1), (3, 1), (2, 4)])
def test_the_offered_check_passes_the_unbiased_criteria(name, samples, updates):
    assert gradient_error(getattr(criteria, name)(updates_per_rollout=updates), samples) < 1e-9


def test_the_offered_check_sees_a_criterion_that_is_right_for_one_source_only():
    class FirstRow(criteria.NoBaseline):
        def advantages(self, rollout):
            return rollout.rewards[:1].expand_as(rollout.rewards)

    class CountsOneSource(criteria.NoBaseline):
        def __call__(self, scores, rollout):
            return replace(super().__call__(scores, rollout), count=torch.tensor(rollout.rewards.size(1)))

    assert [gradient_error(FirstRow()), gradient_error(CountsOneSource())] == pytest.approx([1, 1])


def test_the_offered_check_measures_a_known_bias():
    assert gradient_error(Flipped()) == pytest.approx(2)
    assert gradient_error(OwnMean(), samples=3) == pytest.approx(1 / 3)  # its gradient is (K − 1) / K of the true one
    assert_unbiased(criteria.LeaveOneOut())
    for criterion in (SkipsTooMuch(), criteria.LeaveOneOut(normalization="token"), criteria.Risk()):
        with pytest.raises(AssertionError, match=type(criterion).__name__):
            assert_unbiased(criterion)


@pytest.mark.parametrize(
    ("criterion", "option", "value"),
    [
        (criteria.Risk, "sharpness", 0),
        (criteria.MaxMargin, "margin_scale", -1),
        (criteria.Preference, "beta", 0),
        (criteria.MovingAverage, "decay", 2),
        (criteria.NoBaseline, "normalization", "word"),
        (criteria.NoBaseline, "updates_per_rollout", 0),
        (criteria.NoBaseline, "clip", 0),
    ],
)
def test_bad_settings_are_refused_by_name(criterion, option, value):
    with pytest.raises(InputError, match=option):
        criterion(**{option: value})
