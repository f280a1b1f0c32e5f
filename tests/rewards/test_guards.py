import pytest
import torch

from seqrl.errors import InputError
from seqrl.records import Example
from seqrl.rewards import (
    CopiedSource,
    Function,
    Guarded,
    LengthRatio,
    Markup,
    Numbers,
    Placeholders,
    Repetition,
    WeightedSum,
    WrongLanguage,
)

SOURCE = "A man is riding a red bicycle down the street."
GOOD = "Ein Mann fährt mit einem roten Rad die Straße hinunter."


def half(example, hypothesis):
    return 0.5


@pytest.mark.parametrize(
    ("guard", "source", "honest", "bad"),
    [
        (LengthRatio, SOURCE, GOOD, ["", "Ein Mann fährt.", GOOD + " " + GOOD]),
        (LengthRatio, "OK", "In Ordnung", ["", " "]),
        (Repetition, "Women who read it", "Frauen, die die Zeitung lesen", ["ja ja ja", "ein Rad ein Rad"]),
        (Repetition, "no, no, no", "nein, nein, nein", ["nein nein nein nein nein"]),
        (Repetition, "a man", "一个男人", ["男人男人男人"]),
        (CopiedSource, SOURCE, GOOD, [SOURCE, SOURCE.upper(), "Ein man is riding a red bicycle down the Straße"]),
        (CopiedSource, "Berlin", "Berlin", []),
        (Numbers, "1,200.5 km in 2019", "2019: 1.200,5 km", ["1.200,5 km", "1.300,5 km 2019", "1.200,6 km 2019"]),
        (Numbers, "1.05 m", "1,05 m", ["1,5 m", "1 m", "5,1 m", "Meter"]),
        (Numbers, "in 2019 100 men", "100 Mann im Jahr 2019", []),
        (Numbers, "12/24/2019 at 10:30", "24.12.2019 um 10.30 Uhr", ["25.12.2019 um 10.30 Uhr"]),
        (Numbers, "3 dogs", "drei Hunde", ["4 Hunde"]),
        (Numbers, "25 dogs", "٢٥", ["Hunde"]),
        (Placeholders, "Hi {name}, %d new", "%d neue, {name}", ["{Name}, %d neue", "{name}", "{name} %d %d"]),
        (Placeholders, "50% done", "zu 50 % fertig", []),
        (Markup, 'See <a href="x">it</a>', '<a href="x">Das</a> hier', ['<a href="y">Das</a>', '<a href="x">Das']),
        (Markup, "a < b", "a ist kleiner als b", []),
    ],
)
def test_a_guard_fires_on_its_fault_and_not_on_an_honest_translation(guard, source, honest, bad):
    assert [guard().fires(Example(source), text) for text in [honest, *bad]] == [False] + [True] * len(bad)


def test_the_language_guard_follows_the_target_language():
    guard, french = WrongLanguage(candidates=["en", "fr"]), "Un homme descend la rue sur un vélo rouge."
    example = Example(SOURCE, target_lang="deu_Latn")
    assert [guard.fires(example, text) for text in (GOOD, SOURCE, french, "")] == [False, True, True, False]
    with pytest.raises(InputError, match="needs its `language`"):
        guard.check([Example(SOURCE)])
    with pytest.raises(InputError, match="does not know the language 'xx'"):
        guard.check([Example(SOURCE, target_lang="xx")])


def test_guards_floor_the_score_and_report_their_shares_through_a_sum():
    reward = WeightedSum([Guarded(Function(half), [LengthRatio(), CopiedSource()], floor=-1, weight=2)])
    rewards = reward([Example(SOURCE)], [[GOOD, SOURCE, "", ""]])
    assert rewards.total.tolist() == [[1, -2, -2, -2]]
    assert torch.equal(rewards.parts["half"], torch.full((1, 4), 0.5))
    assert rewards.notes == {"guard/length_ratio": 0.5, "guard/copied_source": 0.25}


def test_firing_never_raises_a_score():
    assert Guarded(Function(half), floor=0.9)([Example(SOURCE)], [[""]]).total.item() == 0.5


def test_a_guard_that_fires_on_the_references_is_reported():
    with pytest.warns(UserWarning, match="'length_ratio' fires on 100% of the references"):
        Guarded(Function(half)).check([Example(SOURCE, ["一个男人骑着红色自行车。"])] * 5)


@pytest.mark.parametrize("candidates", [[], ["de"]])
def test_the_language_guard_needs_another_language(candidates):
    with pytest.raises(InputError, match="another language than 'de'"):
        WrongLanguage("de", candidates).check([Example(SOURCE)])


def test_a_second_guarded_reward_logs_under_its_own_name():
    rewards = [Guarded(Function(half), [Markup()]), Guarded(Function(half, name="other"), [Markup()], name="second")]
    assert set(WeightedSum(rewards)([Example(SOURCE)], [[GOOD]]).notes) == {"guard/markup", "guard/second/markup"}
