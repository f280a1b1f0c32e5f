import itertools

import pytest
from lxml import etree

from seqrl.errors import InputError
from seqrl.protect.spans import find_spans, prose
from seqrl.records import Example
from seqrl.rewards import Length, Markup, Placeholders

BIKES = "{n, plural, one {# bike} other {# bikes}}"
GENDER = "{g, select, female {She has {n}} other {They have {n}}}"


@pytest.mark.parametrize(
    ("source", "honest", "bad"),
    [
        ("%s has %d files", ["%2$d Dateien hat %1$s"], ["%d Dateien hat %s", "%1$d Dateien hat %2$s", "%s hat %2$d"]),
        ("%s of %s", ["%2$s von %1$s", "%s von %s"], ["%s", "%1$s von %1$s"]),
        ("%lu a", ["%lu b"], ["b", "%u b"]),
        ("%ld bikes are free", ["%ld Räder sind frei"], ["Räder sind frei"]),
        ("%'d a", ["%'d b"], ["b"]),
        ("%.*s and %d", ["%3$d und %2$.*1$s"], ["und %d", "%d und %.*s"]),
        ("%(a)s, %(b)d", ["%(b)d, %(a)s"], ["%(a)s"]),
        ("%1 of %2", ["%2: %1", "%1%2"], ["%1", "%1 %2 %3"]),
        ("one\ntwo", ["eins\nzwei", "eins\nund\nzwei"], ["eins zwei", "eins\nzwei\n"]),
        ("one %s", [], ["eins\n%s"]),
        ("{} of {}", ["{1}: {0}"], ["{}"]),
        ("Of {name}", ["d\u2019{name}", "de « {name} »"], ["d'{name}", "de {name} }"]),
        ("Open '{name}'", ["Ouvrir « {name} »"], []),
        ("Open $t(app.title), {user}", ["{user}: $t(app.title)"], ["$t(appli.titre), {user}"]),
        ("%d done", ["%d %% fertig"], ["%d % fertig"]),
        ("%[2]s after %[1]d", ["%d vor %s"], ["%[1]s nach %[2]d"]),
        ("Wait :seconds", [":seconds秒"], [":Sekunden", ":secondsx"]),
        ("_Open <b>it</b>", ["<b>Es</b> ö_ffnen"], ["<b>Es</b> öffnen", "Es ö_ffnen"]),
        ("{0,choice,0#no files|1<files}", ["{0,choice,0#keine|1<Dateien}"], ["{1,choice,0#keine|1<Dateien}"]),
        ("50% done, 100%%", ["%50 bitti", "100%ig"], ["%s"]),
        (
            BIKES,
            ["{n, plural, one {# Rad} other {# Räder}}", "{n,plural, one {rower} few {# rowery} other {# rowerów}}"],
            [
                "{n, plural, one {# Rad}}",
                "{n, plural, eins {# Rad} other {# Räder}}",
                "{m, plural, one {# Rad} other {# Räder}}",
                "{n, plural, one {# Rad} other {Räder}}",
                "{n, plural, one {{x} Rad} other {# Räder}}",
                "{n, plural, one {# Rad} other {# Räder}",
            ],
        ),
        (GENDER, ["{g, select, female {Sie hat {n}} other {{n} haben sie}}"], ["{g, select, other {Sie haben {n}}}"]),
    ],
)
def test_placeholders_pass_where_a_program_could_fill_them_in(source, honest, bad):
    assert [text for text in honest + bad if Placeholders().fires(Example(source), text)] == bad


@pytest.mark.parametrize(
    ("flags", "source", "honest", "bad"),
    [
        ("java-format", "User {0}", "L''utilisateur {0}", "L'utilisateur {0}"),
        ("c-format", "Sum % d", "Summe % d", "Summe"),
        ("c-format", "Half", "50%% fertig", "50% fertig"),
        ("no-c-format", "%d %b", "%b %d", "%b"),
        ("python-brace-format", "Of {name}", "d'{name}", "d'{nom}"),
        ("vue-format", "Mail {n}", "{n} {'@'} Post", "{n} @ Post"),
    ],
)
def test_a_flag_decides_what_passes(flags, source, honest, bad):
    example = Example(source, extra={"flags": flags})
    assert [Placeholders().fires(example, text) for text in (honest, bad)] == [False, True]


def test_an_accelerators_mark_takes_no_room():
    pairs = [("_Cancel", "_Annuler"), ("_Cancel", "Annu_lers"), ("a file_name", "fil_name")]
    assert [Length(max_length=7).fires(Example(source), text) for source, text in pairs] == [False, True, True]


def test_a_placeholders_name_takes_no_room_on_a_screen():
    example = Example("Hi {{userDisplayName}}", extra={"maxwidth": "8"})
    texts = ["Salut {{userDisplayName}}", "Bonjour {{userDisplayName}}"]
    assert [Length(column="maxwidth").fires(example, text) for text in texts] == [False, True]


def test_printf_orders_pass_exactly_where_python_can_format_them():
    for order in itertools.permutations(["%s", "%d", "%c"]):
        try:
            " ".join(order) % ("text", 2**40, "c")
        except (TypeError, OverflowError):
            assert Placeholders().fires(Example("%s %d %c"), " ".join(order))
        else:
            assert not Placeholders().fires(Example("%s %d %c"), " ".join(order))


def test_tags_pass_exactly_where_xml_is_well_formed():
    tags = ["<b>", "</b>", '<a href="%s">', "</a>", "<x/>"]
    for order in itertools.permutations(tags):
        try:
            is_well_formed = etree.fromstring(f"<p>{'w'.join(order)}</p>") is not None
        except etree.XMLSyntaxError:
            is_well_formed = False
        assert Markup().fires(Example("w".join(tags)), "w".join(order)) != is_well_formed


def test_tags_that_the_source_leaves_open_may_stay_so():
    assert not Markup().fires(Example("end</i> <b>a<br>b</b>"), "Ende</i> <br><b>ab</b>")


def test_spans_stand_where_they_say():
    text = f"<b>%1$s</b>\n${{x}} {BIKES}"
    assert all(text[span.start : span.end] == span.text for span in find_spans(text))
    assert prose(text + " `code`").split() == ["bike", "bikes"]


@pytest.mark.parametrize(("text", "read"), [("Datei ö_ffnen", "Datei öffnen"), ("&File", "File"), ("a_b_c", "a_b_c")])
def test_an_accelerator_is_no_part_of_a_word(text, read):
    assert prose(text) == read


def test_a_pattern_of_ones_own_replaces_the_parser_and_has_a_time_limit(monkeypatch):
    assert [Placeholders(r"@\w+").fires(Example("@a @b %s"), text) for text in ("@b @a", "@a")] == [False, True]
    monkeypatch.setattr("seqrl.protect.spans.MOST_SECONDS", 0.01)
    with pytest.raises(InputError, match="'placeholders' took over"):
        Placeholders(r"(a|aa)+$").fires(Example("a" * 80 + "!"), "")
