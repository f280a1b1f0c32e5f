import json
from pathlib import Path

import pytest

from seqrl.data import FileFormat, read_corpus
from seqrl.data.catalogues.pairing import Units
from seqrl.data.catalogues.unit import Filling
from seqrl.errors import InputError
from tests.data.catalogues.samples import fill, opened, save, sources

ONE, COUNTED, MANY = "One bike", "{{count}} bike", "{{count}} bikes"
BIKES = {"bike_one": ONE, "bike_other": MANY}


def copied(messages, language):
    """What a model that copies makes of the messages, and the notes."""
    catalogue = opened(save("en.json", json.dumps(messages)), language)
    catalogue.check_fillable()
    return json.loads(fill(catalogue, sources(catalogue), into=(notes := [])).read_text()), notes


@pytest.mark.parametrize(
    ("language", "forms", "notes"),
    [
        ("de", {"one": ONE, "other": MANY}, 0),
        ("fr", {"one": COUNTED, "many": MANY, "other": MANY}, 1),
        ("ro", {"one": ONE, "few": MANY, "other": MANY}, 2),
        ("ru", {"one": COUNTED, "few": MANY, "many": MANY, "other": MANY}, 3),
        ("ja", {"other": MANY}, 0),
    ],
)
def test_i18next_gets_the_targets_keys_in_the_place_of_the_sources(language, forms, notes):
    output, written_notes = copied({"a": "First", "in": [BIKES], "z": "Last"}, language)
    wanted = {"a": "First", "in": [{f"bike_{name}": text for name, text in forms.items()}], "z": "Last"}
    assert json.dumps(output) == json.dumps(wanted)
    assert len(written_notes) == notes * (language != "fr")  # a form for millions alone is not worth a note


def test_a_form_for_0_stays_and_leaves_the_singular_to_1():
    assert copied({"bike_zero": "None", **BIKES}, "fr")[0] == {"bike_zero": "None", "bike_many": MANY, **BIKES}


def test_ordinals_have_their_own_categories():
    endings = {"one": "st", "two": "nd", "few": "rd", "other": "th"}
    output, notes = copied({f"n_ordinal_{name}": "{{count}}" + end for name, end in endings.items()}, "pl")
    assert (output, notes) == ({"n_ordinal_other": "{{count}}th"}, ["an ordinal needs the target language's ending"])


def test_what_only_looks_like_a_plural_keeps_its_shape():
    messages = {"sex_other": "Other", "step_one": "Go", "step_two": "On", "step_other": "Or", "title": "Home | Shop"}
    messages |= {"code": "Type `a | b`", "icu": "{x, select, other {a | b}}", "pattern": "a|b"}
    assert copied(messages, "pl") == (messages, [])
    assert sources(opened("en.json"))[4:] == ["Home", "Shop", *list(messages.values())[5:]]


def test_i18nexts_forms_are_never_assumed():
    with pytest.raises(InputError, match=r"en\.json:1: this message needs .* Set target_lang\.$"):
        copied(BIKES, None)


@pytest.mark.parametrize(
    ("language", "source", "wanted"),
    [
        (None, "None | One ride | {n} rides", "None | One ride | {n} rides"),
        ("de", "One ride|{n} rides", "One ride|{n} rides"),
        ("fr", "One ride | {n} rides", "{n} ride | One ride | {n} rides"),
        ("pl", "city | cities", "cities | city | cities | cities"),
        ("ru", "None | One ride | {n} rides", "None | {n} ride | {n} rides | {n} rides"),
        ("ja", "One ride | {n} rides", "{n} rides"),
        ("ja", "None | One ride | {n} rides", "None | {n} rides | {n} rides"),
    ],
)
def test_vue_gets_the_targets_forms_and_continuing_asks_for_none_again(language, source, wanted):
    output, notes = copied({"a": source}, language)
    assert (output, any("order of 0, 1, 2, 5" in note for note in notes)) == ({"a": wanted}, language in ("pl", "ru"))
    assert not sources(opened("en.json", language).continued_in(opened("out.json")), "open")


def test_an_earlier_output_gets_only_the_forms_that_it_lacks():
    save("pl.json", '{"bike_one": "Rower", "bike_other": "{{count}} roweru", "a": "Brak | | {n} jazd"}')
    messages = BIKES | {"a": "None | One ride | {n} rides"}
    catalogue = opened(save("en.json", json.dumps(messages)), "pl").continued_in(opened("pl.json"))
    assert sources(catalogue, "open") == [MANY, MANY, "One ride"]
    Path("pl.json").write_bytes(catalogue.filled({1: Filling("2"), 2: Filling("5"), 5: Filling("Jazda")}))
    wanted = ["Rower", "2", "5", "{{count}} roweru", "Brak | Jazda | {n} jazd"]
    assert list(json.loads(Path("pl.json").read_text()).values()) == wanted


def test_a_translations_forms_are_paired_with_their_sources_without_its_language():
    save("en.json", json.dumps(BIKES | {"a": "One ride | {n} rides", "b": "Home | Shop"}))
    forms = {"bike_one": "{{count}} a", "bike_few": "{{count}} b", "bike_other": "{{count}} c"}
    save("xx.json", json.dumps(forms | {"a": "{n} d | e | {n} f | {n} g", "b": "h"}))
    wanted = [COUNTED, MANY, MANY, "{n} rides", "One ride", "{n} rides", "{n} rides", "Home | Shop"]
    pairs = [(example.source, example.references[0][-1]) for example in read_corpus("en.json", "xx.json")]
    assert pairs == list(zip(wanted, "abcdefgh", strict=True))
    _, texts = Units("en.json", FileFormat(), (None, "pl")).judged("xx.json", [])
    assert texts[:4] == ["{{count}} a", "{{count}} b", "", "{{count}} c"]  # Polish has `many` too
