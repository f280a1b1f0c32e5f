import pytest
from sacrebleu import corpus_chrf

from seqrl.records import Example
from seqrl.requirements import Requirement
from seqrl.requirements.damage import Damage
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import Length, Pattern
from seqrl.search import Searcher, Translation

VELO = Pattern(when="bike", forbid="Fahrrad", require=r"\bVelo\b")
SOURCES, UNTUNED = ["Take the bike.", "The station is full."], ["Nehmen Sie das Fahrrad.", "Die Station ist voll."]


def measure(model, guard, references=(None, None)):
    examples = [Example(source, [text] if text else []) for source, text in zip(SOURCES, references, strict=True)]
    untuned = [Translation(text, finished=True) for text in UNTUNED]
    return Damage(Requirements([Requirement(1, guard)]), model, Searcher(), examples, untuned)


def test_without_references_it_is_the_change_outside_the_rule_s_words(german):
    damage = measure(german, VELO)
    assert damage(UNTUNED) == damage(["Nehmen Sie das Velo.", UNTUNED[1]]) == 0
    wanted = 100 - corpus_chrf(["Nehmen Sie das", "Das Velo ist voll."], [["Nehmen Sie das", UNTUNED[1]]]).score
    assert damage(["Nehmen Sie das Velo.", "Das Velo ist voll."]) == pytest.approx(wanted)
    assert wanted > damage.default_bound


def test_with_references_it_is_the_loss_against_the_mended_ones(german):
    damage = measure(german, VELO, ["Nimm das Fahrrad.", "Die Station ist belegt."])
    assert damage(UNTUNED) == 0
    before = corpus_chrf(["Nehmen Sie das", UNTUNED[1]], [["Nimm das", "Die Station ist belegt."]]).score
    assert damage(["Nimm das Velo.", "Die Station ist belegt."]) == pytest.approx(before - 100)
    assert damage(["Velo.", "Voll."]) > damage.default_bound


def test_a_line_that_must_be_reworded_does_not_count(german):
    damage = measure(german, Length(max_length=21))
    assert damage(["Nimm das Rad.", UNTUNED[1]]) == 0 < damage([UNTUNED[0], "Voll."])
