from fractions import Fraction

import pytest

from seqrl.errors import InputError
from seqrl.records import Example
from seqrl.requirements.findings import exact_percent, findings, misses, outlook, percent, verdict_table
from seqrl.requirements.requirement import Requirement, Requirements
from seqrl.rewards import Length, Pattern

QUESTIONS = Requirement(1, Pattern(name="mark", when=r"\?", require=r"\?"))
IDLE = [Requirement(1, Pattern(name="quotes", when='"', require="«")), Requirement(1, Length(column="maxwidth"))]


@pytest.mark.parametrize("required", ["0.97", "0.9995", "1", "0.6667", "0.3333", "0.07"])
def test_a_rate_is_shown_on_its_true_side_of_the_required_one(required):
    shown_required = Fraction(exact_percent(float(required))[:-1])
    assert shown_required == 100 * Fraction(required)
    for total in (3, 99, 100, 2001, 30_000):
        for passed in range(total + 1):
            shown = Fraction(percent(passed / total, float(required))[:-1])
            assert (shown < shown_required) == (Fraction(passed, total) < Fraction(required))


def test_a_near_miss_shows_in_the_table_and_the_last_line():
    rules = Requirements([Requirement(0.97, Pattern(forbid="x"))])
    found = findings(rules, [Example("a")] * 99, ["x"] * 3 + ["b"] * 96)
    assert verdict_table(found).splitlines()[-1].split()[:4] == ["pattern", "MISSED", "97.0%", "96.97%"]
    assert misses(found) == ["pattern at 96.97%, below 97.0%"]


def test_a_rule_that_applies_to_nothing_is_not_applicable():
    rules, examples = Requirements([QUESTIONS, *IDLE]), [Example("Delete it?")]
    rules.check(examples, "en.json")
    found = findings(rules, examples, ["Supprimer ?"])
    assert not misses(found)
    for table in (verdict_table(found), outlook(rules, examples, {})):
        assert ["not applicable" in row for row in table.splitlines()[2:]] == [False, True, True]


def test_it_is_an_error_if_no_rule_applies():
    with pytest.raises(InputError, match=r"no requirement applies to any sentence of en\.json.*'quotes'"):
        Requirements(IDLE[:1]).check([Example("Delete it?")], "en.json")
    with pytest.raises(InputError, match="no limit in a column 'maxwidth'"):
        Requirements(IDLE).check([Example("Delete it?")], "en.json")


def test_a_rule_that_applies_still_refuses_what_it_cannot_judge():
    rules = Requirements([QUESTIONS, IDLE[1]])
    with pytest.raises(InputError, match="must be a whole number"):
        rules.check([Example("Delete it?", extra={"maxwidth": "wide"})], "en.json")


def test_a_required_word_is_counted_where_its_rule_does_not_apply():
    rules = Requirements([Requirement(1, Pattern(name="velo", when="bike", require=r"\bVelo\b"))])
    examples = list(map(Example, ["a bike", "a car", "a bus", "a tram"]))
    results = findings(rules, examples, ["ein Velo", "ein Auto", "ein Velo", "ein Velo"])
    assert results[0]["elsewhere"] == [3, 4]
    assert "velo does not apply to 2 line(s) that have its word. Read line(s) 3, 4." in verdict_table(results)
    assert "references" not in outlook(rules, examples, {})
