import re
from itertools import product
from random import Random

import pytest

from seqrl.data import Glossary
from seqrl.data import terms as module
from seqrl.records import Example
from seqrl.requirements.requirement import Requirement, Requirements
from seqrl.rewards import DoNotTranslate, ForbiddenTerms, TermAccuracy, Terms
from tests.requirements.table import tallies

TERMS = {"erstellen": "erstell", "Datei": "Date", "Ordner": "Ordn", "Rad": "Rad", "Straße": "Straß"}  # with their stems
PIECES = [*TERMS, "erstellt", "Date", "name", "en", "Strasse", "x"]


def found(terms, text, **options):
    return ForbiddenTerms(terms, **options).advise(Example(""), text).avoid


@pytest.fixture
def glossary(tmp_path):
    rows = ["source\ttarget", "bike\tRad", "e-bike\tE-Rad", "drive\tdisque", "R&D\tF&E", "file\tDatei"]
    (path := tmp_path / "terms.tsv").write_text("\n".join(rows))
    return str(path)


@pytest.mark.parametrize(("compounds", "inflected", "case"), list(product([False, True], repeat=3)))
def test_a_list_finds_the_words_that_trying_each_term_on_each_word_finds(compounds, inflected, case):
    def is_term(word):
        for term, stem in TERMS.items():
            rest = r"\w*" * (compounds and len(term) > 3)
            if re.fullmatch(rest + (rf"{stem}\w{{0,4}}" if inflected else term) + rest, word, 0 if case else re.I):
                return True
        return False

    draws, hits = Random(0), 0
    for _ in range(100):
        words = (draws.choice([str, str, str.upper, str.lower])(word) for word in draws.choices(PIECES, k=4))
        text = "".join(word + draws.choice(["", " ", " ", "  ", "-"]) for word in words)
        wanted = list(filter(is_term, re.findall(r"\w+", text)))
        assert found(list(TERMS), text, compounds=compounds, inflected=inflected, case_sensitive=case) == wanted, text
        hits += bool(wanted)
    assert hits > 30


@pytest.mark.parametrize(
    ("term", "text", "wanted"),
    [
        ("neue Datei", "eine Neue\xa0 Datei", ["Neue Datei"]),
        ("İzmir", "izmir", ["izmir"]),
        ("\u0131rmak", "Irmak", ["Irmak"]),
        ("οδος", "ΟΔΟΣ", ["ΟΔΟΣ"]),
        ("l'eau", "de l\u2019eau", ["l\u2019eau"]),
        ("Cafe\u0301", "im Café", ["Café"]),
        ("file", "\ufb01le", ["\ufb01le"]),
        ("C++", "in C++, not C", ["C++"]),
        ("文件", "打开文件夹", ["文件"]),
        ("ID", "ユーザーID", ["ID"]),
        ("Ride", "Ride™ ❤\ufe0fRide", ["Ride", "Ride"]),
        ("Maße", "die Masse", []),
    ],
)
def test_other_spellings_of_the_same_words(term, text, wanted):
    assert found([term], text) == wanted


def test_a_name_keeps_its_spacing():
    guard, example = DoNotTranslate(["Wi-Fi"]), Example("Turn on Wi-Fi")
    assert [guard.fires(example, text) for text in ("Wi-Fi an", "Wi - Fi an", "Wi-fi an")] == [False, True, True]


def test_a_long_list_compiles_only_the_terms_that_a_text_may_hold():
    terms = [f"word{number}x" for number in range(5000)]
    module._loose_pattern.cache_clear()
    assert found(terms, "a Word77xes", inflected=True) == ["Word77xes"]
    assert DoNotTranslate(terms).fires(Example("word5x and word6x"), "word5x")
    assert module._loose_pattern.cache_info().currsize == 1


@pytest.mark.parametrize(
    ("source", "output", "share"),
    [
        ("a bike", "ein E-Rad", 0),
        ("a bike or an e-bike", "ein E-Rad", 0.5),
        ("a bike or an e-bike", "ein Rad oder E-Rad", 1),
        ("the R&D file", "die F&E-Datei", 1),
        ("the R&D file", "die FE-Datei", 0.5),
    ],
)
def test_the_guard_and_the_reward_agree(glossary, source, output, share):
    example = Example(source)
    assert [Terms(glossary).credit(example, output)] == TermAccuracy(glossary).score([example], [output]) == [share]


def test_a_longer_term_that_hides_a_missing_one_is_avoided(glossary):
    advice = Terms(glossary).advise(Example("a bike"), "ein E-Rad")
    assert (advice.include, advice.avoid) == ([("Rad",)], ["E-Rad"])
    assert not Terms(glossary).advise(Example("a bike or an e-bike"), "ein E-Rad").avoid
    assert not Terms(glossary, compounds=True).fires(Example("a bike"), "ein E-Rad")


def test_no_term_is_asked_for_inside_a_name_that_must_stay(glossary):
    terms = Terms(glossary)
    rules = Requirements([Requirement(1, terms), Requirement(1, DoNotTranslate(["Google Drive"]))])
    examples = [Example("Connect Google Drive"), Example("Copy the drive to Google Drive")]
    tally, _ = tallies(rules, examples, ["Connecter Google Drive", "Copier le lecteur sur Google Drive"])
    assert tally == ("terms", 1, [1])
    assert terms.glossary.terms == Glossary(glossary).terms
