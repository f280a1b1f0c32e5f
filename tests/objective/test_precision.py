"""A sampler that differs from the learner, and the importance weights that make up for it."""

from copy import deepcopy
from itertools import product

import pytest
import torch

from seqrl.criteria import LeaveOneOut, NoBaseline, Risk
from seqrl.errors import InputError
from seqrl.objective import Objective, SamplingOptions
from seqrl.objective.precision import RolloutPrecision
from seqrl.records import Hypotheses, Rollout, Sequences, TokenScores
from tests import naive
from tests.objective.test_exact_gradient import OUTPUTS, PAD, TEMPERATURE, exact, reward_of, setting
from tests.scripted import Arbitrary, rescore


def error_with_a_rounded_sampler(criterion, cap):
    translator, plain, batch = setting(criterion)
    _, wanted = exact(translator.model, batch)
    sampler = deepcopy(translator)
    with torch.no_grad():
        for weight in sampler.parameters():
            weight.copy_((2 * weight).round() / 2)
        every = Sequences.pad(OUTPUTS, PAD)
        drawn = rescore(plain.searcher, sampler.encode(batch), Sequences(every.tokens[None], every.lengths[None]))
    chances, _ = exact(sampler.model, batch)
    search = SamplingOptions(temperature=TEMPERATURE, min_len=0)
    objective = Objective([Arbitrary()], criterion, lambda_ratio=1, rl_k=2, search=search, importance_cap=cap)
    encoded, expected_loss = translator.encode(batch), 0
    for pair in map(list, product(range(len(OUTPUTS)), repeat=2)):
        samples = Hypotheses(every.tokens[None, pair], every.lengths[None, pair], drawn.log_probs[:, pair], *[None] * 3)
        rollout = Rollout(samples, torch.tensor([[reward_of(OUTPUTS[n]) for n in pair]]))
        chance = chances[OUTPUTS[pair[0]]] * chances[OUTPUTS[pair[1]]]
        expected_loss += chance * objective.sequence_losses(encoded, rollout)["rl_loss"].mean
    return naive.relative_error(naive.flat(naive.gradients(expected_loss, translator.model)), wanted)


@pytest.mark.parametrize("criterion", [LeaveOneOut(), NoBaseline(), LeaveOneOut(updates_per_rollout=2)])
def test_the_expected_gradient_is_exact_when_nothing_is_truncated(criterion):
    assert error_with_a_rounded_sampler(criterion, cap=1e9) < 1e-4


@pytest.mark.parametrize("cap", [None, 1.0])
def test_it_is_not_without_the_weights_or_with_truncated_ones(cap):
    assert error_with_a_rounded_sampler(LeaveOneOut(), cap) > 0.1


@pytest.mark.parametrize(("name", "tuned"), [("llama", True), ("llama", False), ("t5", True), ("t5", False)])
def test_a_rollout_in_bf16_logs_its_gap(tiny, examples, name, tuned):
    def gap(**options):
        translator = tiny(name, tuned=tuned)
        outcome = Objective([Arbitrary()], max_decoding_len=6, **options)(translator, translator.collate(examples), 0)
        outcome.loss.backward()
        assert outcome.metrics["capped"] == 0
        return outcome.metrics["sampler_gap"]

    assert gap(importance_cap=2) < 1e-5 < 1e-4 < gap(rollout_dtype="bfloat16") < 0.1


def test_a_gap_that_grows_gets_one_warning(caplog):
    precision, ones = RolloutPrecision("bfloat16", None, LeaveOneOut()), torch.ones(1, 1, 1)

    def step(gap):
        samples = Hypotheses(ones, ones[0], -gap * ones, *[None] * 3)
        precision.corrected(TokenScores(0 * ones, ones.bool()), Rollout(samples, ones[0]))

    for _ in range(20):
        step(0.03)
    assert not caplog.records
    for _ in range(20):
        step(0.2)
    assert len(caplog.records) == 1
    assert "has grown from 0.030" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"importance_cap": 0.5}, "at least 1"),
        ({"rollout_dtype": "int8"}, "bfloat16 or float16"),
        ({"importance_cap": 2, "criterion": Risk()}, "does not apply to Risk"),
    ],
)
def test_wrong_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Objective(**options)
