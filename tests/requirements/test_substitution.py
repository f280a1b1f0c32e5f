import json

import pytest

from seqrl.errors import InputError
from seqrl.lightning import TranslatorModule
from seqrl.objective import Objective
from seqrl.protect.deploying import with_substitutions
from seqrl.records import Example
from seqrl.requirements import Requirement
from seqrl.requirements.files import remembered
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import Pattern, Substitution
from tests.requirements.table import tallies

SPACING = Substitution(r"(?<=[^\s?!:;]) ?([?!:;])(?=\s|$)", r"\u00a0\1", name="spacing")


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Attention: plein !", "Attention\u00a0: plein\u00a0!"),
        ("Déjà\u00a0?", "Déjà\u00a0?"),
        ("Ouvrir {name}?", "Ouvrir {name}\u00a0?"),
        ('R&amp; D <a title="a: b">à 10:30</a>', 'R&amp; D <a title="a: b">à 10:30</a>'),
    ],
)
def test_it_changes_the_prose_alone(text, wanted):
    assert SPACING.substituted(Example("x"), text) == wanted
    assert SPACING.fires(Example("x"), text) == (text != wanted)


def test_it_runs_before_the_guards_on_a_model_s_outputs_and_not_on_given_ones():
    rules = Requirements([Requirement(1, Pattern(require="\u00a0[?]")), Requirement(1, SPACING)])
    assert rules.passes(Example("x"), "Quoi?")
    assert [failing for *_, failing in tallies(rules, [Example("x")], ["Quoi?"])] == [[0], [0]]


def test_one_that_matches_its_own_result_fails_and_says_why():
    rules = Requirements([Requirement(1, guard := Substitution("[?]", " ?"))])
    assert not rules.passes(Example("x"), "Quoi?")
    assert "find matches again" in guard.why(Example("x"), "Quoi?")


@pytest.mark.parametrize(("find", "replace"), [("a", r"\1"), ("(?i)(a)", r"\g<name>"), ("(", "a"), ("", "a")])
def test_a_wrong_one_is_refused_at_once(find, replace):
    with pytest.raises(InputError, match="substitution"):
        Substitution(find, replace)


def test_a_saved_model_keeps_it_for_seqrl_and_for_other_runtimes(tiny, tmp_path):
    rules = [Requirement(1, SPACING), Requirement(1, Substitution("Rad", "Velo", when="bike"))]
    TranslatorModule(tiny(), Objective(requirements=rules)).save(tmp_path)
    saved = json.loads((tmp_path / "config.json").read_text())["seqrl"]["substitutions"]
    for source, wanted in (("A bike?", "Ein Velo\u00a0?"), ("A wheel?", "Ein Rad\u00a0?")):
        assert with_substitutions(source, "Ein Rad?", saved) == wanted
        assert remembered(str(tmp_path), trust_code=False).substituted(Example(source), "Ein Rad?") == wanted
