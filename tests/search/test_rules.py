"""Every rule under every strategy, against the definitions."""

import math
from collections import Counter
from dataclasses import replace

import pytest
import torch

from seqrl.errors import InputError
from seqrl.records import Example, Sequences
from seqrl.search import SearchOptions
from seqrl.search.rules.allowed import Trie
from tests.scripted import (
    EOS,
    A,
    B,
    C,
    Scripted,
    Worded,
    all_outputs,
    fits,
    outputs_of,
    random_table,
    rescore,
    table_of,
)
from tests.search.definitions import length_limit, token_scores


def alternating(batch_id, input_ids):
    return [EOS, A, B] if len(input_ids) % 2 else [C, B]


RULES = [
    {},
    {"normalize_scores": False},
    {"min_len_a": 0.5, "min_len": 1},
    {"max_len_a": 1.0, "max_len_b": 1},
    {"desired_length": 2},
    {"match_source_len": True},
    {"prefix_tokens": [B, A]},
    {"prefix_tokens": [C], "exclude_prefix_max_len": 2},
    {"allowed_outputs": ["a", "ab", "abc", "cab", "cc", "b"]},
    {"prefix_allowed_tokens_fn": alternating},
    {"no_repeat_ngram_size": 1},
    {"no_repeat_ngram_size": 2},
    {"no_repeat_ngram_size": 2, "ngram_repetition_penalty": 0.7},
    {"repetition_penalty": 1.5},
    {"repetition_penalty": 1.5, "repetition_penalty_slope": 0.8},
    {"repetition_penalty": 0.6, "repetition_penalty_slope": 0.5, "repetition_penalty_window_length": 2},
    {"bad_words_ids": [[EOS], [A, A], [B, C, A], [C, EOS]]},
    {"word_reward": 0.4, "lexicon_reward": -1.0, "lexicon": [B, B]},
    {"eos_factor": 1.5},
    {"use_cache": False, "temperature": 0.6},
    {"no_repeat_ngram_size": 2, "repetition_penalty": 1.3, "prefix_tokens": [A], "eos_factor": 2.0, "word_reward": 0.1},
]
STRATEGIES = [
    {},
    {"beam_size": 3},
    {"beam_size": 3, "stop_early": False},
    {"beam_size": 4, "diverse_beam_groups": 2},
    {"beam_size": 3, "diversity_rate": 0.3},
    {"beam_size": 3, "sampling": True, "seed": 1},
]
EXAMPLE = Example("xyz")


def name(options):
    return ",".join(options) or "plain"


def options_of(**given):
    exact = {"desired_length", "match_source_len"} & given.keys()
    return SearchOptions(**({} if exact else {"max_len_b": 4, "min_len": 0}) | given)


def possible_outputs(table, example, options, renormalize=False):
    scored = {
        o: token_scores(table, example, o, options, renormalize) for o in all_outputs(length_limit(example, options))
    }
    return {output: scores for output, scores in scored.items() if scores is not None}


def assert_equals_brute_force(example, options, seed=0):
    table, power = random_table(seed), options.len_penalty * options.normalize_scores
    expected = {o: sum(scores) / len(o) ** power for o, scores in possible_outputs(table, example, options).items()}
    ranked = sorted(expected, key=lambda output: (output[-1] != EOS, -expected[output]))
    found = options.build()(Scripted(table, [example]))
    assert outputs_of(found) == ranked != []
    assert found.scores[found.valid].tolist() == pytest.approx([expected[output] for output in ranked], abs=1e-5)


@pytest.mark.parametrize("rule", [*RULES, {"coverage_weight": 0.5}], ids=name)
def test_a_wide_beam_equals_brute_force(rule):
    assert_equals_brute_force(EXAMPLE, options_of(beam_size=130, **rule))


def test_an_examples_own_prefix_and_temperature_equal_brute_force():
    assert_equals_brute_force(replace(EXAMPLE, prefix="cb", temperature=0.5), options_of(beam_size=130))


@pytest.mark.parametrize("rule", RULES, ids=name)
def test_samples_and_their_loss_follow_the_renormalised_distribution(rule):
    table, options = random_table(2), options_of(sampling=True, beam_size=600, seed=0, **rule)
    expected = possible_outputs(table, EXAMPLE, options, renormalize=True)
    searcher, encoded = replace(options, use_cache=True).build(), Scripted(table, [EXAMPLE])
    samples = searcher(encoded)
    outputs = outputs_of(samples)
    assert fits(Counter(outputs), {output: math.exp(sum(scores)) for output, scores in expected.items()})
    wanted = pytest.approx([score for output in outputs for score in expected[output]], abs=1e-5)
    assert samples.log_probs[samples.mask].tolist() == wanted
    assert rescore(searcher, encoded, samples).log_probs[samples.mask].tolist() == wanted


@pytest.mark.parametrize("strategy", STRATEGIES, ids=name)
@pytest.mark.parametrize("rule", RULES, ids=name)
def test_rules_hold_and_batching_changes_nothing(strategy, rule, monkeypatch):
    options, examples = options_of(**rule, **strategy), [Example("xyz"), Example("uv"), Example("wwww")]
    for seed in range(2):
        table = random_table(seed)
        with monkeypatch.context() as patch:
            patch.setattr("seqrl.search.loop.steps_between_drops", lambda device: 1 + 7 * seed)  # noqa: B023
            together = options.build()(Scripted(table, examples))
        for place, example in enumerate(examples):
            outputs = outputs_of(together, place)
            assert outputs == outputs_of(options.build()(Scripted(table, [example])))
            assert all(token_scores(table, example, output, options) is not None for output in outputs)


def test_a_rules_gradient_equals_finite_differences():
    """Repeated tokens are the case in which a penalty's gradient could count twice."""
    options = options_of(sampling=True, repetition_penalty=1.7, repetition_penalty_slope=0.5, word_reward=0.3)
    searcher = replace(options, no_repeat_ngram_size=2, ngram_repetition_penalty=0.4, bad_words_ids=[[A, C]]).build()
    outputs = Sequences(torch.tensor([[[A, A, B, A]]]), torch.tensor([[4]]))

    def log_prob(logits):
        encoded = Scripted(None)
        encoded.logits = lambda rows: logits[[len(prefix) for _, prefix in rows]]
        return rescore(searcher, encoded, outputs).log_probs.sum()

    logits = torch.randn(4, 5, requires_grad=True)
    steps = 0.01 * torch.eye(20).view(20, 4, 5)
    expected = torch.stack([(log_prob(logits + step) - log_prob(logits - step)).detach() / 0.02 for step in steps])
    torch.testing.assert_close(torch.autograd.grad(log_prob(logits), logits)[0].flatten(), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("options", [{"unk_penalty": 2.0}, {"unk_reward": -2.0}])
def test_the_unknown_token_pays(options):
    encoded = Scripted(table_of({(): {C: 0.8, A: 0.2}}))
    encoded.vocabulary = replace(encoded.vocabulary, unk=C)
    found = options_of(beam_size=2, normalize_scores=False, **options).build()(encoded)
    assert outputs_of(found) == [(A, EOS), (C, EOS)]
    assert found.scores[0].tolist() == pytest.approx([math.log(0.2), math.log(0.8) - 2])


@pytest.mark.parametrize("seed", range(5))
def test_a_trie_gives_each_prefixs_continuations(seed):
    torch.manual_seed(seed)
    listed = [tuple(torch.randint(4, (int(length),)).tolist()) for length in torch.randint(1, 6, (40,))]
    prefixes = Sequences(torch.randint(4, (60, 4)), torch.randint(5, (60,)))
    rows, tokens = Trie(listed, 4, torch.device("cpu")).continuations(prefixes)
    for row, (prefix, length) in enumerate(zip(prefixes.tokens.tolist(), prefixes.lengths.tolist(), strict=True)):
        expected = {
            other[length] for other in listed if len(other) > length and list(other[:length]) == prefix[:length]
        }
        assert tokens[rows == row].tolist() == sorted(expected)


@pytest.mark.parametrize("strategy", STRATEGIES, ids=name)
def test_the_callback_hears_of_running_rows_only_by_their_place_in_the_batch(strategy, monkeypatch):
    def spell(batch_id, input_ids):
        wanted = [0, *[A + batch_id] * (3 - batch_id), EOS]
        assert input_ids.tolist() == wanted[: len(input_ids)] != wanted
        return [wanted[len(input_ids)]]

    monkeypatch.setattr("seqrl.search.loop.steps_between_drops", lambda device: 8)
    found = options_of(prefix_allowed_tokens_fn=spell, **strategy).build()(Scripted(random_table(), "xyz"))
    assert [outputs_of(found, place)[0] for place in range(3)] == [(A, A, A, EOS), (B, B, EOS), (C, EOS)]


@pytest.mark.parametrize("strategy", STRATEGIES, ids=name)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefix_tokens": [A, A], "no_repeat_ngram_size": 1}, "after 'a', allow no token"),
        ({"allowed_outputs": ["ab"], "min_len": 3}, "after 'a b', allow no token"),
        ({"allowed_outputs": ["abcabc"]}, "length limit"),
        ({"prefix_tokens": [A] * 5}, "length limit"),
        ({"min_len_a": 5.0}, "length limit"),
        ({"min_len": 3, "exclude_prefix_max_len": 2}, "length limit"),
        ({"prefix_allowed_tokens_fn": lambda _, ids: [B] * (len(ids) < 2)}, r"after \[0, 3\]"),
    ],
)
def test_a_dead_end_names_its_sentence_and_prefix(strategy, options, message):
    with pytest.raises(InputError, match=rf"in\.txt:7 .*{message}"):
        options_of(**options, **strategy).build()(Scripted(random_table(), [Example("x", origin="in.txt:7")]))


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ({"constraints": ["a b c", "c c", "a a"]}, {"beam_size": 3}, "length limit"),
        ({"constraints": ["a"]}, {}, "need plain beam search"),
        ({"constraints": ["a"]}, {"beam_size": 2, "sampling": True}, "need plain beam search"),
        ({"constraints": ["az"]}, {"beam_size": 2}, "cannot write 'az'. The tokenizer lacks 'z'"),
        ({"constraints": [" "]}, {"beam_size": 2}, "empty phrase"),
        ({"constraints": "ab"}, {"beam_size": 2}, "a list of phrases"),
        ({"prefix": "z"}, {}, "cannot write 'z'"),
        ({"topk": 2}, {}, "needs sampling"),
        ({"temperature": -1.0}, {"sampling": True}, "at least 0"),
    ],
)
def test_an_example_that_cannot_be_obeyed_is_named(given, options, message):
    with pytest.raises(InputError, match=rf"in\.txt:7.*{message}"):
        options_of(**options).build()(Worded(random_table(), [Example("y"), Example("x", origin="in.txt:7", **given)]))


@pytest.mark.parametrize(
    "options", [{"bad_words_ids": [[9]]}, {"prefix_tokens": [-1]}, {"eos": 9}, {"lexicon": [9], "lexicon_reward": 1.0}]
)
def test_a_token_that_the_model_lacks_names_its_option(options):
    with pytest.raises(InputError, match=f"{next(iter(options))}: the model's tokens are 0 to 4"):
        options_of(**options).build()(Scripted(random_table()))


@pytest.mark.parametrize("answer", [None, ["a"], [2.5], torch.ones(5, dtype=torch.bool)], ids=str)
def test_a_callback_that_gives_no_token_ids_is_named(answer):
    with pytest.raises(InputError, match="prefix_allowed_tokens_fn must list"):
        options_of(prefix_allowed_tokens_fn=lambda *_: answer).build()(Scripted(random_table()))


def test_a_dead_end_is_named_after_a_token_that_the_tokenizer_lacks():
    encoded = Scripted(random_table())
    encoded.vocabulary = replace(encoded.vocabulary, spell=lambda tokens: [None] * len(tokens))  # as T5's last 28
    with pytest.raises(InputError, match="allow no token"):
        options_of(prefix_tokens=[A, A], no_repeat_ngram_size=1).build()(encoded)


def test_a_symbol_to_strip_that_the_model_lacks_is_refused():
    with pytest.raises(InputError, match="symbols_to_strip_from_output: the model's tokens are 0 to 4"):
        options_of(symbols_to_strip_from_output=[9]).build()(Scripted(random_table()))
