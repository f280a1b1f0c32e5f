from itertools import product
from random import Random

import pytest

from seqrl.records import Example
from seqrl.rewards import DoNotTranslate, ForbiddenTerms
from seqrl.rewards.guards import terms as module
from seqrl.rewards.guards.terms import Wording

TERMS = ["Straße", "STRASSE", "erstellen", "Datei", "neue Datei", "e-bike", "İzmir", "\u0131rmak", "ΟΔΟΣ", "a", "文件"]
TERMS += ["l\u2019eau", "C++", "Cafe\u0301", "\ufb01le"]
PIECES = [*TERMS, "erstellt", "Dateiname", "IRMAK", "izmir", "οδός", "οδος", "l'eau", "Café", "file", "<b>", "%s", "x"]


@pytest.mark.parametrize(("compounds", "inflected", "case"), list(product([False, True], repeat=3)))
def test_a_list_finds_what_one_expression_of_all_its_terms_finds(compounds, inflected, case):
    guard = ForbiddenTerms(TERMS, compounds=compounds, inflected=inflected, case_sensitive=case)
    draws, hits = Random(0), 0
    for _ in range(150):
        words = (draws.choice([str, str, str.upper, str.lower])(word) for word in draws.choices(PIECES, k=4))
        text = "".join(word + draws.choice(["", " ", " ", "  ", "-"]) for word in words)
        wanted = Wording(compounds, inflected).find(TERMS, text, case)
        assert guard.advise(Example(""), text).avoid == wanted, text
        hits += bool(wanted)
    assert hits > 30


def test_a_long_list_compiles_only_the_terms_that_a_text_may_hold(monkeypatch):
    terms, compiled = [f"word{number}x" for number in range(20_000)], []
    expression = module._expression
    monkeypatch.setattr(module, "_expression", lambda *given: compiled.extend(given[1]) or expression(*given))
    assert ForbiddenTerms(terms, inflected=True).advise(Example(""), "a Word77xes").avoid == ["Word77xes"]
    assert DoNotTranslate(terms).fires(Example("word5x and word6x"), "word5x")
    assert set(compiled) == {"word77x", "word5x", "word6x"}
