from pathlib import Path

import pytest

from experiments.requirement_measures import fits
from seqrl.errors import InputError
from seqrl.protect import spans
from seqrl.records import Example
from seqrl.rewards import DoNotTranslate, ForbiddenTerms, Length, Omissions, Pattern, Terms

DU = {"when": r"(?i)\byour?\b", "forbid": r"\b(Sie|Ihnen|Ihr\w*)\b", "require": r"(?i)\b(du|dich|dir|dein\w*)\b"}


@pytest.fixture
def glossary(tmp_path):
    Path(tmp_path, "terms.tsv").write_text("source\ttarget\nfile\tDatei\nopen\toffen\ncreate\terstellen\n")
    return str(tmp_path / "terms.tsv")


@pytest.mark.parametrize(
    ("output", "fires", "credit"),
    [("Kannst du?", False, 1), ("Geht es?", True, 0.5), ("Können Sie dich?", True, 0.5), ("Können Sie?", True, 0)],
)
def test_a_pattern_gives_credit_for_each_condition(output, fires, credit):
    guard, example = Pattern(**DU), Example("Can you?")
    assert (guard.fires(example, output), guard.credit(example, output)) == (fires, credit)
    assert not guard.applies(Example("Young people can."))
    assert not guard.fires(Example("Young people can."), output)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"when": "a"}, "needs forbid or require"),
        ({"forbid": "("}, "forbid of"),
        ({"require": "\bdu"}, "single quotes"),
    ],
)
def test_a_bad_pattern_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Pattern(**options)


def test_a_pattern_s_time_is_limited(monkeypatch):
    monkeypatch.setattr(spans, "MOST_SECONDS", 0.01)
    with pytest.raises(InputError, match=r"forbid of the guard 'slow' took over"):
        Pattern(forbid=r"^(a|aa)+\1$", name="slow").fires(Example("x"), "a" * 80 + "b")


def test_a_length_ratio_agrees_with_the_isometric_task_s_measure():
    guard = Length(min_ratio=0.9, max_ratio=1.1, unit="characters_without_spaces", ignore_up_to=10)
    for source in (" ".join("x" * size) for size in range(1, 61)):
        for output in ("y " * size for size in range(75)):
            assert guard.fires(Example(source), output) != fits(source, output)


@pytest.mark.parametrize(
    ("options", "extra", "longest"),
    [
        ({"max_length": 5}, {}, "ab cd"),
        ({"max_length": 2, "unit": "words"}, {}, "ab cd"),
        ({"max_length": 2}, {}, "a\u0308b"),
        ({"column": "room"}, {"Room": "5.0"}, "ab cd"),
        ({"column": "room", "max_length": 2}, {"room": 5}, "ab"),
        ({"column": "room", "max_ratio": 2}, {"room": ""}, "ab cde"),
    ],
)
def test_the_tightest_limit_holds(options, extra, longest):
    guard, example = Length(**options), Example("abc", extra=extra)
    assert not guard.fires(example, longest)
    assert guard.fires(example, f"{longest} x")


def test_nearer_lengths_get_more_credit():
    guard, example = Length(min_ratio=1, max_ratio=1), Example("x" * 20)
    credits = [guard.credit(example, "y" * size) for size in (5, 15, 19, 21, 25, 40)]
    assert credits == pytest.approx([0, 0.5, 0.9, 0.9, 0.5, 0])


def test_a_bad_or_missing_column_is_named():
    with pytest.raises(InputError, match=r"in\.tsv:2: 'room' must be a whole number"):
        Length(column="room").check([Example("a", extra={"room": "wide"}, origin="in.tsv:2")])
    with pytest.raises(InputError, match="the other columns are limit"):
        Length(column="room").check([Example("a", extra={"limit": "3"})])


@pytest.mark.parametrize(
    ("source", "output", "options", "passes"),
    [
        ("_Open the file", "_Datei offen", {}, True),
        ("{file}", "{file}", {}, True),
        ("file name", "Dateiname", {}, False),
        ("file name", "Dateiname", {"compounds": True}, True),
        ("log file", "Protokolldatei", {"compounds": True}, True),
        ("file", "{Datei}", {}, False),
        ("create it", "erstellt es", {}, False),
        ("create it", "erstellt es", {"inflected": True}, True),
        ("create it", "erst es", {"inflected": True}, False),
    ],
)
def test_which_spellings_are_a_term(glossary, source, output, options, passes):
    assert Terms(glossary, **options).fires(Example(source), output) != passes


def test_references_decide_which_terms_apply(glossary):
    example = Example("open the file", ["Datei öffnen"])
    assert not Terms(glossary).fires(example, "Öffne die Datei")
    assert Terms(glossary, references_decide=False).credit(example, "Öffne die Datei") == 0.5
    assert not Terms(glossary).applies(Example("open it", ["öffne es"]))
    [remark] = Terms(glossary).remarks([example] * 3)
    assert "use 50%" in remark
    assert remark.endswith("1 of its entries: open → offen (0 of 3).")


def test_forbidden_terms_from_a_list_or_a_file(tmp_path):
    Path(tmp_path, "words.txt").write_bytes("\ufeffHandy\r\n\r\nAuto\r\n".encode())
    for terms in (["Handy", "Auto"], str(tmp_path / "words.txt")):
        assert ForbiddenTerms(terms).advise(Example("x"), "Ein handy im Automaten").avoid == ["handy"]
        assert ForbiddenTerms(terms, compounds=True).fires(Example("x"), "Handyhülle")
        assert not ForbiddenTerms(terms, case_sensitive=True).fires(Example("x"), "handy")


def test_names_stay_as_they_are():
    guard, example = DoNotTranslate(["Night Ride", "Ride", "C++"]), Example("Night Ride in C++")
    assert not guard.fires(example, "Night Ride in C++")
    assert guard.credit(example, "night ride in C++") == 0.5
    assert not guard.applies(Example("a night ride"))


@pytest.mark.parametrize(
    ("output", "fires"),
    [
        ("Entsperre zuerst das Fahrrad an der Station. Gute Fahrt!", False),
        ("Entsperre zuerst das Fahrrad an der Station, und gute Fahrt!", False),
        ("Entsperre zuerst das Rad an der Station.", True),
        ("Gute Fahrt!", True),
    ],
)
def test_omissions(output, fires):
    assert Omissions().fires(Example("First unlock the bike at the station nearby. Enjoy it!"), output) == fires


def test_a_pattern_matches_however_its_accents_are_encoded():
    assert Pattern(forbid="fu\u0308r").fires(Example("x"), "für")
    assert Pattern(forbid="für").fires(Example("x"), "fu\u0308r")


def test_a_pattern_asks_for_the_word_that_it_spells_out_and_not_for_words_that_hide_it():
    advice = Pattern(require="(?i)velo").advise(Example("a bike"), "ein Rad")
    assert [word for word in ("development", "velocity", "Velo") if advice.include_word(word)] == ["Velo"]
    assert advice.spare_words == ["velo", "Velo"]
    assert Pattern(require=r"\d").advise(Example("two"), "zwei").include_word("A2")
