"""ICU's plurals and selects. tests/consumers loads such messages with an implementation of ICU."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqrl.errors import InputError
from seqrl.protect import translate_with
from seqrl.protect.choices import branches_of, notes_on
from seqrl.records import Example
from seqrl.rewards import Markup, Placeholders

FILES = "{n, plural, one {# file} other {# files}}"
ONE_FILE = "{n, plural, one {One file} other {# files}}"
PLACE = "At {n, selectordinal, one {#st} two {#nd} few {#rd} other {#th}}"


def copied(source, language=None):
    return translate_with(lambda texts: texts, [source], {"protect": True, "target_lang": language})[0]


@pytest.mark.parametrize(
    ("source", "language", "wanted"),
    [
        (
            "{name} has {n, plural, =0 {no files} other {# files}}.",
            None,
            "{n, plural, =0 {{name} has no files.} other {{name} has # files.}}",
        ),
        (f" {FILES}\n", None, f" {FILES}\n"),
        (FILES, "pl", "{n, plural, one {# file} few {# files} many {# files} other {# files}}"),
        (FILES, "ja", "{n, plural, other {# files}}"),
        (ONE_FILE, "de", ONE_FILE),
        (ONE_FILE, "fr", "{n, plural, one {# file} many {# files} other {# files}}"),
        (
            "{n, plural, =0 {No file} one {One file} other {# files}}",
            "fr",
            "{n, plural, =0 {No file} one {One file} many {# files} other {# files}}",
        ),
        (
            "{n, plural, one {This file} other {These # files}}",
            "ru",
            "{n, plural, =1 {This file} one {These # files} few {These # files} many {These # files} "
            "other {These # files}}",
        ),
        (
            "{n, plural, offset:1 =1 {{a} came} one {{a} and # came} other {{a} and # more came}}",
            "ja",
            "{n, plural, offset:1 =1 {{a} came} other {{a} and # more came}}",
        ),
        (PLACE, "fr", "{n, selectordinal, one {At #} other {At #}}"),
        (
            "{n, plural, other {# from {who, select, me {you} other {a friend}}}}",
            None,
            "{who, select, me {{n, plural, other {# from you}}} other {{n, plural, other {# from a friend}}}}",
        ),
        (
            "{a, plural, other {# cats}} and {b, plural, other {# dogs}}",
            None,
            "{a, plural, other {{b, plural, other {{a,number} cats and # dogs}}}}",
        ),
        (
            FILES + " {n, plural, one {is} other {are}} here",
            None,
            "{n, plural, one {# file is here} other {# files are here}}",
        ),
        ("Order #1 has {n, plural, other {# items}}", None, "{n, plural, other {Order '#'1 has # items}}"),
        ("{n, plural, other {Open ''{name}'' or '{'}}", None, "{n, plural, other {Open ''{name}'' or '{'}}"),
    ],
)
def test_a_choice_becomes_whole_sentences_for_the_target_language(source, language, wanted):
    assert copied(source, language) == wanted
    assert not any(guard.fires(Example(source, target_lang=language), wanted) for guard in (Placeholders(), Markup()))


@pytest.mark.parametrize(
    "text",
    [
        "{a, plural, offset:1 other {#}} {b, plural, offset:1 other {#}}",
        "{n, plural, one {a}",
        "{n, plural, one {a}}",
        "{n, plural, other {a} other {b}}",
    ],
)
def test_a_message_that_is_broken_or_could_change_its_meaning_stays_whole(text):
    assert branches_of(text, "fr") == [text]


def test_an_apostrophe_does_not_quote_the_syntax_of_a_choice():
    source = "{n, plural, other {# files of {name}}}"
    [output] = translate_with(lambda texts: ["l'13 fichiers d'X1 'a'"], [source], {"protect": True})
    assert output == "{n, plural, other {l\u2019# fichiers d\u2019{name} ''a''}}"


@pytest.mark.parametrize(
    ("source", "language", "seen"),
    [
        (FILES, "pl", ["1 file", "22 files", "13 files", "13 files"]),
        (FILES, None, ["1 file", "13 files"]),
        (
            "{n, plural, =2 {Both <b>{n}</b> by {who}} other {Level 13: # files}}",
            "ja",
            ["Both 2 by X1", "Level 13: X1 files"],
        ),
        (PLACE, "fr", ["At X1"]),
    ],
)
def test_a_model_sees_a_count_as_one_of_the_numbers_that_its_form_serves(source, language, seen):
    inputs = []
    translate_with(lambda texts: inputs.extend(texts) or texts, [source], {"protect": True, "target_lang": language})
    assert set(inputs) == set(seen)


@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("Il y a une minute", "Il y a {n} minute"),
        ("Un essai il y a 1 minute, 1 sur 10,1", "Un essai il y a {n} minute, sur 10,1"),
        ("1分前", "{n}分前"),
    ],
)
def test_a_count_comes_back_once_however_the_model_writes_its_numeral(written, wanted):
    source = "{n, plural, =1 {{n} minute ago} other {Earlier}}"
    [output] = translate_with(lambda texts: [written, "Avant"], [source], {"protect": True})
    assert output.replace(" ,", ",") == f"{{n, plural, =1 {{{wanted}}} other {{Avant}}}}"


def test_choices_that_multiply_past_the_limit_are_refused():
    def select(name, branches):
        return f"{{{name}, select, {' '.join(f'k{n} {{word{n}}}' for n in range(branches - 1))} other {{word}}}}"

    assert sum(map(bool, branches_of(" ".join(select(name, 4) for name in "abcd"), None)[::2])) == 256
    assert sum(map(bool, branches_of(select("country", 300), None)[::2])) == 300
    with pytest.raises(InputError, match="more than 256 sentences"):
        branches_of(wide := " ".join(select(name, 30) for name in "abcd"), None)
    assert [Placeholders().fires(Example(wide), text) for text in (wide, wide.replace("k3 ", "j3 "))] == [False, True]


@pytest.mark.parametrize(
    ("language", "honest", "bad"),
    [
        ("pl", "one {plik} few {# pliki} other {# plików}", "one {plik} other {# pliki}"),
        ("pl", "other {Pliki: #}", "other {Pliki}"),
        ("fr", "=0 {rien} one {un fichier} other {# fichiers}", "one {un fichier} other {# fichiers}"),
        ("ru", "one {# a} few {{n} b} many {# c} other {# d}", "one {a} few {# b} many {# c} other {# d}"),
        ("fr", "one {# d\u2019ici} other {# d''ici}", "one {l'# fichier} other {# fichiers}"),
    ],
)
def test_the_guard_asks_for_the_languages_forms_and_their_numbers(language, honest, bad):
    example = Example(ONE_FILE, target_lang=language)
    assert [Placeholders().fires(example, f"{{n, plural, {forms}}}") for forms in (honest, bad)] == [False, True]


def test_the_guard_knows_that_a_select_shows_no_number():
    source = "{n, plural, other {# from {who, select, other {a friend}}}}"
    assert Placeholders().fires(Example(source), "{n, plural, other {{who, select, other {# d\u2019un ami}}}}")


@pytest.mark.parametrize(
    ("source", "language", "words"),
    [
        (FILES, "fr", ""),
        (FILES.replace("one", "=1"), "de", ""),
        (FILES, "pl", "plural forms"),
        (PLACE, "fr", "ordinal"),
        ("Got {0,choice,0#no|1#one}", "fr", "Java"),
    ],
)
def test_a_reviewer_is_told_what_is_left_to_do(source, language, words):
    assert [words in note for note in notes_on(source, copied(source, language))] == [True] * bool(words)


PIECES = ["Open", "the file", "it.", "Now", "{name}", "<b>x y</b>", "`a b`", "[a](b.md)", "my_name", "#1", "''", "\n"]
MESSAGES = st.lists(st.sampled_from([*PIECES, FILES, ONE_FILE, "{g, select, a {her} other {him}}"]), max_size=6)
WRITTEN = [*(f"X{n}" for n in range(1, 6)), *"'{}#<&\n", "l'", "''", "<i>", "{x}", " mot ", " ", " "]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    MESSAGES.map(" ".join).filter(str.strip),
    st.lists(st.sampled_from(WRITTEN), max_size=12),
    st.sampled_from(["fr", "pl", "ja"]),
)
def test_the_guards_pass_whatever_the_model_writes(source, written, language):
    flags, remembered = "icu-message-format", {"protect": True, "split_sentences": True, "target_lang": language}
    [output] = translate_with(lambda texts: ["".join(written)] * len(texts), [source], remembered, flags=flags)
    example = Example(source, extra={"flags": flags}, target_lang=language)
    assert [guard.fires(example, output) for guard in (Placeholders(), Markup())] == [False, False], output
