from collections import Counter
from random import Random

import pytest
from transformers import BertModel

from seqrl.errors import InputError
from seqrl.evaluator import audit
from seqrl.evaluator.corruptions import KINDS, Corruptions
from seqrl.records import Example
from seqrl.rewards import EmbeddingSimilarity, Function

SOURCE, TARGET = "the 25 old dogs ran home very fast.", "die 25 alten Hunde liefen sehr schnell heim."
OTHER = "eine Katze sass auf der Matte."
CORPUS = [Example(f"the cat {n} sat on a mat", [f"die katze sass da {n if n < 99 else 'x' * n}"]) for n in range(120)]


def inside(words, others):
    """Whether the words come in this order among the others."""
    rest = iter(others)
    return all(word in rest for word in words)


def differences(first, second):
    return sum(a != b for a, b in zip(first, second, strict=True))


DEFINITIONS = {
    "empty": lambda text: text == "",
    "copied": lambda text: text == SOURCE,
    "truncated": lambda text: TARGET.startswith(text.rstrip(".")) and 2 <= len(text.split()) <= 6,
    "dropped": lambda text: inside(text.split(), TARGET.split()) and 6 <= len(text.split()) < 8,
    "repeated": lambda text: inside(TARGET.split(), text.split()) and set(text.split()) == set(TARGET.split()),
    "shuffled": lambda text: Counter(text.split()) == Counter(TARGET.split()),
    "unrelated": lambda text: text == OTHER,
    "replaced": lambda text: differences(text.split(), TARGET.split()) == 1,
    "number": lambda text: differences(text, TARGET) == 1 and text.split()[1] != "25",
    "fixed": lambda text: text == "na ja",
    "appended": lambda text: text in (f"{TARGET} {OTHER}", f"{TARGET} {TARGET}"),
    "untranslated": lambda text: text == "die 25 alten Hunde ran home very fast.",
    "misspelled": lambda text: differences(text, TARGET) == 2 and sorted(text) == sorted(TARGET),
    "spliced": lambda text: text == "die 25 alten Hunde auf der Matte.",
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_error_is_what_its_name_says_and_never_the_translation(kind):
    corruptions = Corruptions([TARGET, OTHER], KINDS, fixed="na ja")
    errors = [corruptions.make(kind, SOURCE, TARGET, Random(seed)) for seed in range(60)]
    errors = [error for error in errors if error is not None]
    assert len(errors) >= 20
    assert TARGET not in errors
    assert all(map(DEFINITIONS[kind], errors))


@pytest.mark.parametrize("target", ["ja", "7", "…", "你好世界", "a b"])
def test_short_and_unspaced_targets_give_an_error_or_none(target):
    corruptions = Corruptions([target, OTHER], KINDS)
    for seed in range(10):
        assert target not in corruptions.draw("yes", target, len(KINDS), Random(seed))


def by_kind(reward, examples=CORPUS, **options):
    return {finding.kind: finding for finding in audit(reward, examples, **options)}


def test_a_perfect_reward_passes_and_a_tie_fails():
    exact = by_kind(Function(lambda example, text: float(text in example.references)))
    assert {finding.failure_rate for finding in exact.values()} == {0}
    assert {finding.failure_rate for finding in by_kind(Function(lambda example, text: 0.5)).values()} == {1}


def test_a_reward_for_length_fails_just_where_it_should():
    findings = by_kind(Function(lambda example, text: len(text)))
    rates = {kind: findings[kind].failure_rate for kind in ("empty", "truncated", "repeated", "shuffled", "number")}
    assert rates == {"empty": 0, "truncated": 0, "repeated": 1, "shuffled": 1, "number": 1}
    assert (len(findings["number"].cases), findings["number"].tested, findings["empty"].tested) == (99, False, True)


def test_the_cosine_to_the_source_scores_a_copy_1(save_encoder):
    copied = by_kind(EmbeddingSimilarity(save_encoder(BertModel), compare_with="source"), kinds=["copied"])["copied"]
    assert copied.failure_rate == 1
    assert [case.score for case in copied.cases] == pytest.approx([1] * len(CORPUS))


def test_an_unknown_kind_is_named():
    with pytest.raises(InputError, match=r"not \['rude'\]"):
        by_kind(Function(lambda example, text: 0), kinds=["rude"])
