from pathlib import Path

import pytest

import seqrl.data
from seqrl.data import Glossary, read_corpus
from seqrl.errors import InputError
from seqrl.lightning import DecodingCallback
from seqrl.records import Example
from seqrl.rewards import TermAccuracy
from seqrl.search import Translation

SAMPLE = Path(seqrl.data.__file__).parent / "sample"
GLOSSARY = str(SAMPLE / "glossary.tsv")


@pytest.fixture
def glossary(tmp_path):
    def read(text):
        (path := tmp_path / "terms.tsv").write_text(text, encoding="utf-8")
        return Glossary(path)

    return read


@pytest.mark.parametrize(
    ("source", "terms"),
    [
        ("Bikes and more bikes", ["bike"]),
        ("An e-bike, two cargo  bikes", ["e-bike", "cargo bike"]),
        ("Batteries, passes and the phone's map", ["battery", "pass", "phone", "map"]),
        ("Unlocked while riding, says the rider", ["unlock", "ride", "rider"]),
        ("Feel the coffee, feed the password to a motorbike", []),
    ],
)
def test_terms_are_whole_words_with_an_ending_and_the_longest_wins(source, terms):
    assert [term.sources[0] for term in Glossary(GLOSSARY).terms_in(source)] == terms


@pytest.mark.parametrize(
    ("output", "score"),
    [("Entsperre die Räder.", 1), ("Entsperre das Fahrrad.", 0.5), ("Öffne das E-Rad an der Radstation.", 0)],
)
def test_the_reward_is_the_share_of_terms_in_any_listed_form(output, score):
    assert TermAccuracy(GLOSSARY)([Example("Unlock the bikes.")], [[output]]).total.item() == score


def test_the_metric_counts_terms_and_not_sentences():
    examples = [Example("A bike, a map and a fee."), Example("Your pass."), Example("Hello.")]
    outputs = [Translation(text, finished=True) for text in ("Ein Rad.", "Dein Abo.", "Hallo.")]
    callback = DecodingCallback(metrics=[TermAccuracy(GLOSSARY, weight=3)])
    assert callback._score(examples, outputs)[0]["term_accuracy"] == 2 / 4


def test_the_samples_references_follow_its_glossary():
    examples = read_corpus(SAMPLE / "val.tsv")
    assert TermAccuracy(GLOSSARY).corpus_score(examples, [example.references[0] for example in examples]) == 1


def test_the_case_rule_holds_on_both_sides(glossary):
    terms = glossary("source\ttarget\tcase\nIT\tEDV\tSensitive\nmouse | mice\tMaus\t\n")
    assert terms.count("Is it a mouse?", "maus") == (1, 1)
    assert terms.count("IT has MICE", "edv Maus") == (1, 2)
    assert terms.count("IT has MICE", "EDV Maus") == (2, 2)


def test_a_listed_form_wins_over_an_inflected_one(glossary):
    terms = glossary("source\ttarget\ndock\tPlatz\ndocking\tAndocken\n")
    assert terms.count("docking", "Andocken") == (1, 1)


def test_chinese_needs_no_spaces(glossary):
    assert glossary("source\ttarget\nbike\t单车\n").count("a bike", "我的单车很好") == (1, 1)


@pytest.mark.parametrize(
    ("term", "output", "found"),
    [("मान", "इसका मान", 1), ("मान", "मेरा सामान", 0), ("कम", "कमी", 0), ("จักรยาน", "ปลดล็อกจักรยานของคุณ", 1)],
)
def test_a_vowel_sign_does_not_end_a_word_and_thai_needs_no_spaces(glossary, term, output, found):
    assert glossary(f"source\ttarget\nbike\t{term}\n").count("a bike", output) == (found, 1)


def test_constraints_add_to_the_examples_own():
    found = Glossary(GLOSSARY).constrain(Example("Unlock it for a ride or trip.", constraints=["bitte"])).constraints
    assert (found[0], found[2:]) == ("bitte", [["Tour", "Touren"]])
    assert {"entsperre", "Entsperre"} <= set(found[1])


def test_a_corpus_without_terms_warns():
    with pytest.warns(UserWarning, match="no source has a term"):
        TermAccuracy(GLOSSARY).check([Example("Dein Rad.")])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bike\tRad\n", "needs the header source, target"),
        ("source\ttarget\n", "no rows"),
        ("source\ttarget\nbike\t\n", ":2: the term has no 'target'"),
        ("source\ttarget\n|\tRad\n", ":2: the term has no 'source'"),
        ("source\ttarget\tcase\nbike\tRad\tyes\n", ":2: 'case' must be"),
        ("source\ttarget\nbike\tRad\nBike\tVelo\n", ":3: 'Bike' is on line 2 too"),
    ],
)
def test_a_bad_glossary_is_refused_with_its_line(glossary, text, message):
    with pytest.raises(InputError, match=message):
        glossary(text)


@pytest.mark.parametrize(
    ("source", "output", "count"),
    [
        ("_Open file", "_Datei öffnen", (1, 1)),
        ("F&ile", "D_atei", (1, 1)),
        ("{file}", "{file}", (0, 0)),
        ('<a href="file">%(file)s</a>', "", (0, 0)),
        ("The file", "Die {Datei}", (0, 1)),
        ("One\\nfile", "Eine\\nDatei", (1, 1)),
        ("An R&D file", "Eine F&E-Datei", (2, 2)),
        ("An RD file", "Eine FE-Datei", (1, 1)),
        ("By {brand}", "Von {brand}", (1, 1)),
    ],
)
def test_terms_are_found_in_prose_unless_they_hold_what_prose_leaves_out(glossary, source, output, count):
    assert glossary("source\ttarget\nfile\tDatei\nR&D\tF&E\n{brand}\t{brand}\n").count(source, output) == count
