from statistics import fmean

import pytest
from sacrebleu import sentence_chrf

from seqrl.errors import InputError
from seqrl.objective import Objective
from seqrl.records import Example
from seqrl.rewards import Consensus, Function

GROUPS = [["ein Hund", "ein Hund", "ein Hund läuft", ""], ["die Katze", "eine Katze", "ja", "die Katze da"]]


def test_a_sample_earns_its_mean_chrf_against_the_others_and_no_reference_counts():
    rewards = Consensus(weight=2)([Example("a dog"), Example("the cat", ["ja"])], GROUPS)
    for row, found in zip(GROUPS, rewards.total.tolist(), strict=True):
        others = [row[:k] + row[k + 1 :] for k in range(len(row))]
        wanted = [fmean(sentence_chrf(row[k], [one]).score for one in own) / 50 for k, own in enumerate(others)]
        assert found == pytest.approx(wanted, abs=1e-6)


def test_it_trains_on_sources_alone(tiny):
    translator, examples = tiny(), [Example("a dog"), Example("the cat", id=1)]
    objective = Objective([Consensus()], lambda_ratio=1, max_decoding_len=8)
    objective.check(examples)
    objective(translator, translator.collate(examples), seed=0).loss.backward()
    assert any(weight.grad.any() for weight in translator.parameters() if weight.grad is not None)


def test_what_has_nothing_to_compare_is_refused():
    with pytest.raises(InputError, match="cannot be a metric"):
        Consensus().corpus_score([Example("a")], ["b"])
    with pytest.raises(InputError, match="reads a reference"):
        Consensus(Function(lambda source, hypothesis: 1.0))
