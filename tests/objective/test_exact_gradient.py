"""On a model with 15 outputs, the expected gradient of each unbiased loss is that of the expected reward."""

from dataclasses import replace
from itertools import product

import pytest
import torch
from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

from seqrl.criteria import GroupNormalized, LeaveOneOut, MovingAverage, NoBaseline, SelfCritical
from seqrl.models import HFTranslator
from seqrl.objective import Objective, SamplingOptions
from seqrl.records import Example, Hypotheses, Loss, Rollout, Sequences
from tests import naive
from tests.scripted import Arbitrary, all_outputs, rescore

PAD, EOS, LIMIT, TEMPERATURE = 0, 1, 3, 0.7
OUTPUTS = all_outputs(LIMIT, tokens=(2, 3))


class FlippedSign(SelfCritical):
    def __call__(self, scores, rollout):
        loss = super().__call__(scores, rollout)
        return Loss(-loss.total, loss.count)


class Detached(SelfCritical):
    def __call__(self, scores, rollout):
        return super().__call__(replace(scores, log_probs=scores.log_probs.detach() + 0 * scores.log_probs), rollout)


def reward_of(output):
    return Arbitrary().score([], [str(output)])[0]


def setting(criterion, tuned=True, min_len=0, rl_k=2, listed=None):
    config = T5Config(vocab_size=4, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, decoder_start_token_id=PAD)
    tokenizer = T5Tokenizer([(token, -1.0) for token in ("<pad>", "</s>", "<unk>", "▁")], extra_ids=0)
    translator = HFTranslator(T5ForConditionalGeneration(config).eval(), tokenizer, tuned=tuned)
    search = SamplingOptions(temperature=TEMPERATURE, min_len=min_len, allowed_outputs=listed and list(listed))
    vocabulary = replace(translator.vocabulary, write=lambda rows: [str(tuple(ids)) for ids in rows])
    if listed:
        vocabulary = replace(vocabulary, unk=None)
        vars(vocabulary)["exact_tokens"] = lambda texts, _: [listed[text] for text in texts]
    translator.codec.vocabulary = vocabulary
    objective = Objective([Arbitrary()], criterion, lambda_ratio=1, rl_k=rl_k, max_decoding_len=LIMIT, search=search)
    return translator, objective, translator.collate([Example("a b")])


def log_prob_in_trie(model, batch, output, listed):
    """Each step is renormalised over the tokens that some listed output has there."""
    ends = [(*tokens, EOS) for tokens in listed.values()]
    if output not in ends:
        return torch.tensor(-torch.inf)
    logits = naive.logits(model, batch, 0, output) / TEMPERATURE
    allowed = [list({end[n] for end in ends if end[:n] == output[:n]}) for n in range(len(output))]
    return sum(logits[n, token] - logits[n, allowed[n]].logsumexp(0) for n, token in enumerate(output))


def exact(model, batch, min_len=0, listed=None):
    """Each possible output's probability, and the gradient of minus the expected reward."""
    every = {out: naive.log_prob(model, batch, 0, out, PAD, EOS, TEMPERATURE, min_len).exp() for out in OUTPUTS}
    if listed:
        every = {output: log_prob_in_trie(model, batch, output, listed).exp() for output in OUTPUTS}
    possible = {output: probability for output, probability in every.items() if probability > 0}
    assert sum(possible.values()).item() == pytest.approx(1)
    gradient = naive.gradients(-sum(p * reward_of(output) for output, p in possible.items()), model)
    return {output: p.item() for output, p in possible.items()}, naive.flat(gradient)


def error_of_expected_gradient(criterion, tuned=True, min_len=0, listed=None):
    translator, objective, batch = setting(criterion, tuned, min_len, listed=listed)
    probabilities, wanted = exact(translator.model, batch, min_len, listed)
    encoded = translator.encode(batch)
    earlier, _ = objective.roll_out(translator, encoded)
    criterion.observe(earlier)
    expected_loss = 0
    for pair in product(probabilities, repeat=2):
        padded = Sequences.pad(pair, PAD)
        samples = Hypotheses(padded.tokens[None], padded.lengths[None], None, None, None, None)
        rollout = Rollout(samples, torch.tensor([[reward_of(output) for output in pair]]), earlier.greedy_rewards)
        expected_loss += (
            probabilities[pair[0]]
            * probabilities[pair[1]]
            * objective.sequence_losses(encoded, rollout)["rl_loss"].mean
        )
    return naive.relative_error(naive.flat(naive.gradients(expected_loss, translator.model)), wanted)


@pytest.mark.parametrize("criterion", [SelfCritical(), LeaveOneOut()], ids=["self-critical", "leave-one-out"])
@pytest.mark.parametrize(("tuned", "min_len"), [(True, 0), (True, 2), (False, 0)])
def test_the_expected_gradient_is_exact(criterion, tuned, min_len):
    assert error_of_expected_gradient(criterion, tuned, min_len) < 1e-4


@pytest.mark.parametrize("criterion", [NoBaseline, MovingAverage])
def test_the_expected_gradient_is_exact_without_a_baseline_of_the_source(criterion):
    assert error_of_expected_gradient(criterion()) < 1e-4


@pytest.mark.parametrize("criterion", [FlippedSign(), Detached(), SelfCritical(rl_len_penalty=1), GroupNormalized()])
def test_the_check_fails_for_a_wrong_or_biased_loss(criterion):
    assert error_of_expected_gradient(criterion) > 0.1


@pytest.mark.parametrize("criterion", [SelfCritical(), LeaveOneOut()], ids=["self-critical", "leave-one-out"])
def test_the_whole_step_with_many_samples_comes_near_it(criterion):
    translator, objective, batch = setting(criterion, rl_k=20_000)
    _, wanted = exact(translator.model, batch)
    found = naive.gradients(objective(translator.train(), batch, seed=0).loss, translator.model)
    assert naive.relative_error(naive.flat(found), wanted) < 0.1


@pytest.mark.parametrize("criterion", [SelfCritical(), LeaveOneOut()], ids=["self-critical", "leave-one-out"])
def test_the_expected_gradient_is_exact_inside_a_trie(criterion):
    assert error_of_expected_gradient(criterion, listed={"a": [2], "ab": [2, 3], "ba": [3, 2], "bb": [3, 3]}) < 1e-4


def test_forced_tokens_earn_no_gradient():
    translator, objective, batch = setting(SelfCritical(), listed={"ab": [2, 3]})
    encoded = translator.encode(batch)
    log_probs = rescore(objective.searcher, encoded, objective.searcher(encoded)).log_probs
    assert not log_probs.any()
    assert not naive.flat(naive.gradients(log_probs.sum(), translator.model)).any()
