import math
from collections import Counter

import pytest
import torch

from seqrl.errors import InputError
from seqrl.search import Rule, Searcher, SearchOptions
from seqrl.search.strategies.base import Greedy
from seqrl.search.strategies.beam import Beam
from seqrl.search.strategies.sampling import Sampling
from tests.scripted import (
    EOS,
    PAD,
    A,
    B,
    C,
    Scripted,
    all_outputs,
    fits,
    outputs_of,
    probabilities_after,
    random_table,
    rescore,
    table_of,
)

SOURCES = ["x", "yy", "zzz", "wwww"]
EVERY_STRATEGY = [{}, {"beam_size": 3}, {"sampling": True, "beam_size": 3, "seed": 5}]


def search(table, sources=("x",), **options):
    return SearchOptions(**{"min_len": 0, "max_len_b": 6} | options).build()(Scripted(table, sources))


def sampling_distribution(table, limit, temperature=1.0, min_len=0, sampling_topk=None, sampling_topp=None):
    """Each output's probability, from the options' definitions."""

    def allowed_after(prefix):
        given = probabilities_after(table, "x", prefix, temperature)
        ranked = sorted((t for t in (EOS, A, B, C) if t != EOS or len(prefix) >= min_len), key=lambda t: -given[t])
        ranked = ranked[:sampling_topk]
        mass = [sum(given[t] for t in ranked[: n + 1]) / sum(given[t] for t in ranked) for n in range(len(ranked))]
        ranked = ranked[: 1 + sum(total < sampling_topp for total in mass)] if sampling_topp else ranked
        return {token: given[token] / sum(given[t] for t in ranked) for token in ranked}

    return {
        output: math.prod(allowed_after(output[:n]).get(token, 0) for n, token in enumerate(output))
        for output in all_outputs(limit)
    }


def test_beam_finds_what_greedy_misses():
    table = table_of({(): {A: 0.6, B: 0.4}, (A,): {A: 0.4, B: 0.35, EOS: 0.25}, (B,): {C: 0.9, EOS: 0.1}})
    greedy, beam = search(table), search(table, beam_size=2)
    assert outputs_of(greedy) == [(A, A, EOS)]
    assert outputs_of(beam) == [(B, C, EOS), (A, A, EOS)]
    assert beam.scores[0].tolist() == pytest.approx([math.log(0.36) / 3, math.log(0.24) / 3])
    assert beam.log_probs[0, 0].exp().tolist() == pytest.approx([0.4, 0.9, 1.0])


@pytest.mark.parametrize("len_penalty", [0.0, 1.0, 2.0])
@pytest.mark.parametrize(("temperature", "min_len"), [(1.0, 0), (0.5, 2)])
def test_a_wide_beam_equals_brute_force(len_penalty, temperature, min_len):
    table = random_table()

    def score(output):
        steps = (probabilities_after(table, "x", output[:n], temperature)[token] for n, token in enumerate(output))
        return sum(map(math.log, steps)) / len(output) ** len_penalty

    possible = [output for output in all_outputs(3) if output[-1] != EOS or len(output) > min_len]
    expected = sorted(possible, key=lambda output: (output[-1] != EOS, -score(output)))
    found = search(table, beam_size=50, max_len_b=3, len_penalty=len_penalty, temperature=temperature, min_len=min_len)
    assert outputs_of(found) == expected
    assert found.scores[found.valid].tolist() == pytest.approx([score(output) for output in expected], abs=1e-5)
    assert found.finished[found.valid].tolist() == [output[-1] == EOS for output in expected]


@pytest.mark.parametrize("seed", range(5))
def test_a_beam_of_one_and_the_greedy_row_of_sampling_equal_greedy(seed):
    encoded = Scripted(random_table(seed), SOURCES)
    greedy, beam, pair = (Searcher(s, max_len_b=6)(encoded) for s in (Greedy(), Beam(1), Sampling(3, with_greedy=True)))
    for source in range(len(SOURCES)):
        assert outputs_of(beam, source) == outputs_of(greedy, source) == outputs_of(pair, source)[-1:]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.5},
        {"min_len": 2},
        {"sampling_topk": 2},
        {"sampling_topp": 0.7},
        {"sampling_topk": 3, "sampling_topp": 0.8, "temperature": 1.5, "min_len": 1},
    ],
)
def test_samples_follow_the_distribution_that_they_are_scored_under(options):
    table = random_table(1)
    expected = sampling_distribution(table, 3, **options)
    searcher = SearchOptions(**{"min_len": 0} | options, sampling=True, beam_size=3000, max_len_b=3, seed=0).build()
    samples = searcher(Scripted(table))
    outputs = outputs_of(samples)
    assert fits(Counter(outputs), expected)
    assert not fits(Counter(outputs), sampling_distribution(table, 3, temperature=0.8))
    probabilities = pytest.approx([expected[output] for output in outputs], rel=1e-4)
    assert samples.log_probs[0].sum(-1).exp().tolist() == probabilities
    assert rescore(searcher, Scripted(table), samples).log_probs[0].sum(-1).exp().tolist() == probabilities


@pytest.mark.parametrize("options", EVERY_STRATEGY)
@pytest.mark.parametrize("seed", range(3))
def test_a_sentence_decodes_the_same_alone_as_in_a_batch(options, seed):
    table, options = random_table(seed), options | {"max_len_a": 1.0, "max_len_b": 1, "min_len": 1}
    together = search(table, SOURCES, **options)
    for place, source in enumerate(SOURCES):
        assert outputs_of(together, place) == outputs_of(search(table, [source], **options))


def test_the_seed_fixes_the_samples():
    def samples(seed):
        return outputs_of(search(random_table(), sampling=True, beam_size=20, seed=seed))

    assert samples(1) == samples(1) != samples(2)
    assert samples(None) != samples(None)


@pytest.mark.parametrize("options", EVERY_STRATEGY)
def test_the_limit_follows_each_source_and_adds_no_eos(options):
    found = search(lambda *_: [0.0, -30.0, 0.0, 0.1, 0.2], SOURCES, max_len_a=2.0, max_len_b=1, **options)
    assert found.lengths[:, 0].tolist() == [3, 5, 7, 9]
    assert not found.finished.any()
    assert EOS not in found.tokens


def test_the_limit_can_be_a_fraction_of_the_source():
    found = search(lambda *_: [0.0, -30.0, 0.0, 0.1, 0.2], SOURCES, max_len_a=0.8, max_len_b=0)
    assert found.lengths[:, 0].tolist() == [1, 1, 2, 3]


@pytest.mark.parametrize("options", EVERY_STRATEGY)
def test_pad_is_banned_before_the_softmax(options):
    found = search(table_of({(): {PAD: 0.9, A: 0.1}}), **options)
    assert set(outputs_of(found)) == {(A, EOS)}
    assert found.scores[0, 0] == 0


def test_finished_rows_leave_the_batch():
    encoded = Scripted(lambda source, prefix: [0.0, 9.0 * (len(prefix) >= len(source)), 5.0, 0.0, 0.0], SOURCES)
    Searcher()(encoded)
    assert encoded.rows_by_step == [4, 4, 3, 2, 1]


@pytest.mark.parametrize("options", EVERY_STRATEGY)
def test_dropping_rows_late_as_on_a_gpu_changes_nothing(options, monkeypatch):
    expected = search(random_table(), SOURCES, max_len_a=3.0, **options)
    monkeypatch.setattr("seqrl.search.loop.steps_between_drops", lambda device: 8)
    found = search(random_table(), SOURCES, max_len_a=3.0, **options)
    torch.testing.assert_close(vars(found), vars(expected))


@pytest.mark.parametrize("options", [*EVERY_STRATEGY, {"sampling": True, "sampling_topk": 2, "sampling_topp": 0.9}])
def test_nan_scores_name_their_sentence(options):
    with pytest.raises(InputError, match=r"'yy'.*NaN"):
        search(
            lambda source, prefix: [math.nan if source == "yy" and prefix else 0.0] * 5, SOURCES, **options, min_len=1
        )


def test_a_rule_gets_log_probabilities_unless_it_does_without():
    class Record(Rule):
        def __call__(self, scores, context):
            masses.append(float(scores.exp().sum(-1).mean()))
            return scores

    masses = []
    Searcher(Sampling(), [Record()], max_len_b=1)(Scripted(random_table()))
    assert masses == pytest.approx([1.0])


def test_a_rule_whose_backward_pass_needs_its_result_can_be_trained_through(tiny, examples):
    class Sharpen(Rule):
        def __call__(self, scores, context):
            return (2 * scores).log_softmax(-1)

    def gradient(searcher):
        encoded = translator.encode(translator.collate(examples))
        return torch.autograd.grad(rescore(searcher, encoded, searcher(encoded, 0)).log_probs.sum(), weight)

    translator = tiny()
    weight, plain = translator.model.shared.weight, Searcher(Sampling(2), temperature=0.5, max_len_b=4)
    torch.testing.assert_close(gradient(Searcher(Sampling(2), [Sharpen()], max_len_b=4)), gradient(plain))


def test_a_beam_stops_when_it_has_its_results():
    table = table_of({(): {EOS: 0.3, A: 0.7}, (A,): {EOS: 0.1, A: 0.9}})
    assert outputs_of(search(table, beam_size=2)) == [(EOS,), (A, EOS)]  # though (A, A, EOS) would be the best


def test_rescoring_keeps_a_token_that_fell_just_outside_top_k():
    table = table_of({(): {A: 0.5, B: 0.3, C: 0.2}})
    outputs = search(table, beam_size=3).columns(slice(1, 2))
    assert outputs_of(outputs) == [(B, EOS)]
    scores = rescore(Searcher(Sampling(topk=1)), Scripted(table), outputs)
    assert float(scores.log_probs.sum().exp()) == pytest.approx(0.3 / 0.8)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"beam_size": 0}, "beam_size"),
        ({"temperature": 0.0}, "temperature"),
        ({"sampling_topk": 5}, "sampling_topk needs sampling"),
        ({"sampling": True, "sampling_topk": 0}, "sampling_topk"),
        ({"sampling": True, "sampling_topp": 1.5}, "sampling_topp"),
        ({"min_len": -1}, "min_len"),
        ({"min_len": 9, "max_len_b": 5}, "min_len"),
        ({"max_len_b": 0}, "max_len_b"),
        ({"len_penalty": math.nan}, "len_penalty"),
        ({"len_penalty": 1000.0}, "len_penalty"),
        ({"seed": 1}, "seed needs sampling"),
        ({"stop_early": False}, "stop_early needs a beam_size"),
        ({"bad_words_ids": [2, 3]}, "bad_words_ids"),
    ],
)
def test_bad_options_are_refused_by_name(options, named):
    with pytest.raises(InputError, match=named):
        SearchOptions(**options)
