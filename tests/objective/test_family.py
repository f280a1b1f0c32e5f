"""The criteria, regularisers, schedules and controls, on a tiny model."""

from collections import Counter
from dataclasses import replace
from itertools import permutations
from statistics import fmean

import pytest
import torch
from torch.distributions import Categorical, kl_divergence
from torch.nn.functional import cross_entropy

from seqrl import criteria
from seqrl.errors import InputError
from seqrl.objective import Objective, SamplingOptions, Schedule
from seqrl.objective.candidates import controlled
from seqrl.records import Example, Rollout, Sequences
from seqrl.rewards import Function
from seqrl.search import SearchOptions
from tests import naive
from tests.scripted import Arbitrary, fits

BEAM = SamplingOptions(sampling=False, temperature=1.0)


def objective_with(**options):
    return Objective(**{"rewards": [Arbitrary()], "max_decoding_len": 6, "lambda_ratio": 1} | options)


def outputs(rollout):
    for source, row in enumerate(zip(rollout.samples.tokens.tolist(), rollout.samples.lengths.tolist(), strict=True)):
        for tokens, length in zip(*row, strict=True):
            yield source, tokens[:length]


def rewards_in_training(translator, **options):
    share_of_a = Function(lambda _, text: text.count("a") / 6)
    objective = objective_with(rewards=[share_of_a], rl_k=16, **options)
    batch, rewards = translator.collate([Example("one"), Example("two more")]), []
    optimizer = torch.optim.Adam(translator.parameters(), lr=0.01)
    for _ in range(24):
        rollout = None
        for _ in range(objective.criterion.updates_per_rollout):
            outcome = objective(translator, batch, rollout=rollout)
            outcome.loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            rollout = outcome.rollout
            rewards += [] if outcome.rewards is None else [float(outcome.metrics["sample_reward"])]
    return rewards[0], fmean(rewards[-3:])


NAMES = ["NoBaseline", "MovingAverage", "SelfCritical", "GroupNormalized", "Risk", "SequenceNLL", "MaxMargin"]
NAMES += ["MultiMargin", "SoftmaxMargin", "BestOfK", "Preference"]
RECIPES = {name: {"criterion": getattr(criteria, name)()} for name in NAMES} | {
    "token": {"criterion": criteria.LeaveOneOut(normalization="token")},
    "clipped": {"criterion": criteria.GroupNormalized(updates_per_rollout=2)},
    "kl": {"criterion": criteria.LeaveOneOut(), "kl_weight": 0.01},
    "entropy": {"criterion": criteria.LeaveOneOut(), "entropy_weight": 0.01},
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_loss_raises_the_reward(tiny, recipe):
    before, after = rewards_in_training(tiny("t5-gated"), **RECIPES[recipe])
    assert after > before + 0.3


@pytest.mark.parametrize("control", ["constant", "shuffled"])
def test_a_control_does_not(tiny, control):
    before, after = rewards_in_training(tiny("t5-gated"), criterion=criteria.GroupNormalized(), control=control)
    assert after < before + 0.1


@pytest.mark.parametrize("tuned", [True, False], ids=["tuned", "generic"])
@pytest.mark.parametrize("topk", [None, 5])
def test_entropy_and_kl_and_their_gradients_equal_torchs(tiny, examples, monkeypatch, tuned, topk):
    translator, start = tiny("marian", tuned=tuned).eval(), tiny("marian").eval()
    vocabulary, batch = translator.vocabulary, translator.collate(examples)
    monkeypatch.setattr("seqrl.core.teacher_forcing.LOGITS_PER_CHUNK", 20 * vocabulary.size)
    search = SamplingOptions(sampling_topk=topk, word_reward=0.5)
    objective = objective_with(control="constant", kl_weight=0.3, entropy_weight=0.2, search=search)
    assert objective(translator, batch).metrics["kl"].item() == pytest.approx(0, abs=1e-6)
    with torch.no_grad():
        for parameter in translator.parameters():
            parameter += 0.05 * parameter.requires_grad * torch.randn_like(parameter)

    outcome, divergences, entropies = objective(translator, batch), [], []
    for source, output in outputs(outcome.rollout):
        now, then = (naive.logits(one.model, batch, source, output) / 0.7 for one in (translator, start))
        bias = torch.full_like(now, 0.5)
        bias[:, vocabulary.eos], bias[:, vocabulary.pad], bias[0, vocabulary.eos] = 0, -torch.inf, -torch.inf
        for t in range(len(output)):
            scores = now[t] + bias[t]
            allowed = scores.topk(topk or int(scores.isfinite().sum())).indices
            p, q = (Categorical(logits=(logits[t] + bias[t])[allowed]) for logits in (now, then.detach()))
            divergences.append(kl_divergence(p, q) / 16)
            entropies.append(p.entropy() / 16)
    assert sum(divergences) > 0.01
    torch.testing.assert_close(outcome.metrics["kl"], sum(divergences).detach())
    expected = 0.3 * sum(divergences) - 0.2 * sum(entropies)
    torch.testing.assert_close(outcome.loss, expected)
    found, wanted = (naive.gradients(loss, translator.model) for loss in (outcome.loss, expected))
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-5)


def test_risk_on_a_beam_and_the_reference_equals_the_naive_one(tiny, examples):
    translator = tiny("bart").eval()
    batch = translator.collate(examples)
    outcome = objective_with(criterion=criteria.Risk(), search=BEAM, rl_k=3, seq_keep_reference=True)(translator, batch)
    beams = SearchOptions(beam_size=3, max_len_b=6).build()(translator.encode(batch))
    texts = [[*e.references, *row] for e, row in zip(examples, translator.vocabulary.detokenize(beams), strict=True)]
    assert outcome.rollout.texts == texts
    rewards = Arbitrary()(examples, texts).total
    scores = [
        -cross_entropy(naive.logits(translator.model, batch, b, out), torch.tensor(out))
        for b, out in outputs(outcome.rollout)
    ]
    expected = -(torch.stack(scores).view(4, 4).softmax(-1) * rewards).sum(-1).mean()
    torch.testing.assert_close(outcome.loss, expected)
    torch.testing.assert_close(*(naive.gradients(loss, translator.model) for loss in (outcome.loss, expected)))
    torch.testing.assert_close(outcome.metrics["sample_reward"], rewards[:, 1:].mean())
    assert "entropy" not in outcome.metrics


def test_a_search_that_finds_fewer_candidates_than_asked_for_still_trains(tiny, examples):
    translator, search = tiny(), replace(BEAM, allowed_outputs=["ja", "da"])
    outcome = objective_with(criterion=criteria.SoftmaxMargin(), search=search)(
        translator, translator.collate(examples)
    )
    assert outcome.rollout.valid.tolist() == [[True, True, False, False]] * 4
    assert outcome.metrics["sample_reward"] == pytest.approx(fmean(Arbitrary().score([], ["ja", "da"])))
    assert naive.flat(naive.gradients(outcome.loss, translator.model)).isfinite().all()


def test_preference_starts_level_and_then_compares_with_the_starting_model(tiny, examples):
    translator, objective = tiny(), objective_with(criterion=criteria.Preference())
    batch, optimizer = translator.collate(examples), torch.optim.SGD(translator.parameters(), lr=0.1)
    first = objective(translator, batch)
    assert first.loss.item() == pytest.approx(0.693147, abs=1e-5)
    first.loss.backward()
    optimizer.step()
    assert objective(translator, batch, rollout=first.rollout).loss < first.loss - 1e-3


def test_the_schedule_warms_up_on_likelihood_and_then_ramps(tiny, examples):
    schedule = Schedule(likelihood_steps=2, ramp_steps=3, initial_temperature=1.5, temperature_steps=2)
    translator, objective = tiny().eval(), objective_with(lambda_ratio=0.8, schedule=schedule)
    batch = translator.collate(examples)
    outcomes = [objective(translator, batch, seed=0) for _ in range(7)]
    ratios, temperatures = [0, 0, 0.2, 0.4, 0.6, 0.8, 0.8], [1.5, 1.5, 1.5, 1.1, 0.7, 0.7, 0.7]
    for outcome, ratio, temperature in zip(outcomes, ratios, temperatures, strict=True):
        assert (outcome.metrics["lambda_ratio"], outcome.metrics["temperature"]) == pytest.approx((ratio, temperature))
        assert (outcome.rollout is None) == (ratio == 0)
        fixed = objective_with(lambda_ratio=ratio, search=SamplingOptions(temperature=temperature))
        torch.testing.assert_close(outcome.loss, fixed(translator, batch, seed=0).loss)
    again = objective(translator, batch, step=6, rollout=outcomes[2].rollout)  # at the temperature of its samples
    torch.testing.assert_close(again.metrics["rl_loss"], outcomes[2].metrics["rl_loss"])


@pytest.mark.parametrize("options", [{"schedule": Schedule(ramp_steps=1)}, {"control": "likelihood"}])
def test_any_likelihood_step_needs_references_from_the_start(options):
    with pytest.raises(InputError, match=r"cross-entropy needs references.*train\.en:3"):
        objective_with(**options).check([Example("a dog", origin="train.en:3")])


@pytest.mark.parametrize(
    "options", [{"likelihood_steps": -1}, {"initial_temperature": 1.0}, {"temperature_steps": 3}], ids=str
)
def test_a_bad_schedule_is_refused_by_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Schedule(**options)


def test_shuffling_gives_each_order_of_a_sources_rewards_alike():
    samples = Sequences(None, torch.tensor([[1, 0, 1]] * 3000))
    rollout = controlled(Rollout(samples, torch.tensor([[1.0, 9, 2]] * 3000), torch.full((3000,), 3.0)), "shuffled")
    rows = torch.cat([rollout.rewards, rollout.greedy_rewards[:, None]], dim=1).tolist()
    assert fits(Counter(map(tuple, rows)), {(a, 9, b, c): 1 / 6 for a, b, c in permutations([1, 2, 3])})


def test_a_control_logs_the_true_rewards(tiny, examples):
    translator = tiny()
    true, constant = (
        objective_with(control=c)(translator, translator.collate(examples), 0) for c in (None, "constant")
    )
    assert constant.metrics["sample_reward"] == true.metrics["sample_reward"]
    assert constant.metrics["advantage_size"] == 0 != true.metrics["advantage_size"]


def test_a_moving_baseline_stands_still_until_a_rollouts_last_update(tiny, examples):
    translator, criterion = tiny(), criteria.MovingAverage(updates_per_rollout=2)
    objective, batch = objective_with(criterion=criterion), translator.collate(examples)
    first = objective(translator, batch)
    assert objective(translator, batch, rollout=first.rollout).loss == first.loss
    assert criterion.average == pytest.approx(first.metrics["sample_reward"])


@pytest.mark.parametrize(("likelihood_steps", "kl_weight"), [(2, 0.1), (0, 0.1), (2, 0)])
def test_a_penalty_that_would_undo_the_warm_up_gets_a_warning(tiny, caplog, likelihood_steps, kl_weight):
    objective_with(kl_weight=kl_weight, schedule=Schedule(likelihood_steps)).start_from(tiny())
    assert ("from before schedule.likelihood_steps" in caplog.text) == bool(likelihood_steps and kl_weight)
