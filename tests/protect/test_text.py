import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from seqrl.errors import InputError
from seqrl.protect import put_back, take_out
from seqrl.protect.sentences import join, split
from seqrl.protect.taking_out import with_stand_ins
from seqrl.records import Example
from seqrl.rewards import Markup, Placeholders

SEEDED = settings(derandomize=True, max_examples=300, deadline=None, database=None)
WORDS = st.sampled_from(["open", "the", "file", "Save", "now.", "a,", "(all)", "X1", "größe"])
JUNK = st.lists(
    st.sampled_from([*(f"X{n}" for n in range(1, 12)), *"%{}<&\n,", "%s", "Datei", "die", "X"]), max_size=14
)


def texts(*spans):
    return st.lists(WORDS | st.sampled_from(spans), min_size=1, max_size=9).map(" ".join)


def marked_up(inner):
    parts = st.tuples(st.sampled_from(["b", "i", "g"]), st.lists(inner, min_size=1, max_size=3).map(" ".join))
    return parts.map(lambda pair: f"<{pair[0]}>{pair[1]}</{pair[0]}>")


FRAGMENTS = st.lists(st.recursive(texts("<br/>", "&amp;", "\n"), marked_up, max_leaves=4), min_size=1, max_size=3)


@pytest.mark.parametrize(
    ("source", "seen", "written", "wanted"),
    [
        ("Open %s?\n", "Open X1?", "X1 öffnen?", "%s öffnen?\n"),
        ("Click <b>Save</b>.", "Click X1 Save X2.", "Auf X1 Sichern X2 klicken.", "Auf <b>Sichern</b> klicken."),
        ("<p><b>All</b></p>", "All", "Alle", "<p><b>Alle</b></p>"),
        ("Hi <b>{name}</b>, ${n} new", "Hi X1, X2 new", "X2 neue, X1", "${n} neue, <b>{name}</b>"),
        ("%dx%d big", "X1 x X2 big", "X1 x X2 groß", "%dx%d groß"),
        ("%2 of %1", "X1 of X2", "von X2: X1", "von %1: %2"),
        ("See https://a.org/x_y.", "See X1.", "Siehe X1.", "Siehe https://a.org/x_y."),
        ("Cut &amp; go", "Cut X1 go", "Schnitt X1 & los", "Schnitt &amp; &amp; los"),
        ("Save _As", "Save As", "Speichern als", "Speichern _als"),
        ("E&xit", "Exit", "Beenden", "&Beenden"),
        ("Mail <%s>", "Mail X1", "Post X1", "Post <%s>"),
        ("R&D file_name", "R&D file_name", "F&E", "F&E"),
        (
            "First one.\n  Then two.",
            "First one. Then two.",
            "Erst das eine. Dann zwei.",
            "Erst das eine.\n  Dann zwei.",
        ),
        ("Model X1 has %d", "Model X1 has X2", "X2 hat Modell X1", "%d hat Modell X1"),
        ("%s: %s", "X1: X2", "anything", "%s: %s"),
        ("%d percent", "X1 percent", "X1 %", "%d %%"),
        ("Can't open “%s” now", "Can't open “X1” now", "Kann „“ nicht öffnen", "Kann „%s“ nicht öffnen"),
        ("Delete %s?", "Delete X1?", "X1 X1 löschen X7?", "%s löschen ?"),
        ("%<PRIu64> bytes in %s", "X1 bytes in X2", "X1 Bytes in X2", "%<PRIu64> Bytes in %s"),
        ("Saved %Y-%m at %-l: %m", "Saved X1-X2 at X3: X4", "X2.X1 um X3: X4", "%m.%Y um %-l: %m"),
        ("%Ln file(s), 5%%of it", "X1 file(s), 5 X2 of it", "X1 Dateien, 5 X2 davon", "%Ln Dateien, 5%%davon"),
        ("An IPv4%s address", "An IPv4 X1 address", "Eine IPv4 X1 Adresse", "Eine IPv4%s Adresse"),
        ("$USER$ has $1 in $t(a.b)", "X1 has X2 in X3", "In X3 hat X1 X2", "In $t(a.b) hat $USER$ $1"),
        ("Set $PATH for $5.99", "Set X1 for $5.99", "X1 für 5,99 $", "$PATH für 5,99 $"),
        ("%{name} has %count% cats", "X1 has X2 cats", "X2 Katzen hat X1", "%count% Katzen hat %{name}"),
        (r"Open C:\new\notes.txt.", "Open X1.", "X1 öffnen.", r"C:\new\notes.txt öffnen."),
        ("♪ We sing ♪", "We sing", "Wir singen", "♪ Wir singen ♪"),
        ("Lock <i>it</i> up", "Lock X1 it X2 up", "Das X1-Rad X2 sperren", "Das <i>Rad</i> sperren"),
        ("Use <b>-v</b> now", "Use X1-v X2 now", "Jetzt X1-v X2 nutzen", "Jetzt <b>-v</b> nutzen"),
        ("50% done", "50% done", "%50 tamam", "%50 tamam"),
        ("%s for x86", "X1 for x86", "X1 für X86", "%s für X86"),
        ("Show t_oolbar", "Show toolbar", "Symbolleiste", "Symb_olleiste"),
        ("Not a size_t", "Not a size_t", "Kein size_t", "Kein size_t"),
        ("  Back up as X_orig\n", "Back up as X_orig", "Als X_orig sichern", "  Als X_orig sichern\n"),
        ("Quit!   Ends it", "Quit! Ends it", "Ende! Beendet es", "Ende!   Beendet es"),
        # As XLIFF holds a label, and HTML.
        ("E&amp;xit", "Exit", "Beenden", "&amp;Beenden"),
        ("R&amp;D", "R X1 D", "F X1 E", "F&amp;E"),
        ("a&amp;nbsp;day", "a X1 day", "ein X1 Tag", "ein&amp;nbsp;Tag"),
        ('Go &lt;a class="big">up&lt;/a>', "Go X1 up X2", "X1 Hoch X2 gehen", '&lt;a class="big">Hoch&lt;/a> gehen'),
        ("Pick &lt;none&gt;", "Pick X1 none X2", "X1 nichts X2 wählen", "&lt;nichts&gt; wählen"),
    ],
)
def test_a_source_is_shown_and_restored(source, seen, written, wanted):
    found = take_out(source)
    assert found.text == seen
    assert put_back(written, found) == wanted


def test_terms_and_a_pattern_of_the_user_s():
    found = take_out("Ask Bike Go, not Bike Gone, about [[a]]", ["Bike", "Bike Go"], r"\[\[\w+\]\]")
    assert found.text == "Ask X1, not X2 Gone, about X3"
    assert put_back("X3 X2 X1 da", found) == "[[a]] Bike Bike Go da"


def test_arguments_get_numbers_only_where_the_format_allows_them():
    assert put_back("X2 hat X1", take_out("%d in %s", numbers=True)) == "%2$s hat %1$d"
    assert put_back("X1 in X2", take_out("%d in %s", numbers=True)) == "%d in %s"
    assert put_back("X2 hat X1", take_out("%d in %s")) % (1, "a")


@pytest.mark.parametrize("numbers", [False, True])
@pytest.mark.parametrize(
    "source", ['<a href="%s">See</a> %d now', '<b id="%s">%d in %s</b>', "IPv4%s has %d", '<a href="{}">See</a> {}']
)
def test_an_argument_keeps_its_order_inside_a_tag_or_after_a_digit(source, numbers):
    arguments = re.compile(r'"?(?:%[\d$]*[sd]|\{\})')
    for written in ("X3 a X1 b X2 c %", "X2 a X1 b %"):
        output = put_back(written, take_out(source, numbers=numbers))
        assert arguments.findall(output) == arguments.findall(source)
        assert ("%%" in output) == ("%" in source)


def test_escaped_tags_stay_nested():
    output = put_back("X2 a X1 b", take_out("Go &lt;b>up&lt;/b> now"))
    assert re.findall("/?b>", output) == ["b>", "/b>"]


def test_an_alignment_places_what_the_model_left_out():
    found = take_out("aaa bbb %s ccc")
    assert put_back("xxx yyy zzz", found) == "xxx yyy %s zzz"
    assert put_back("xxx yyy zzz", found, [(0.15, 0.1), (0.5, 0.9), (0.85, 0.9)]) == "xxx %s yyy zzz"


@pytest.mark.parametrize(
    ("source", "reference", "wanted"),
    [
        ("%d in %s\n", "In %2$s sind %1$d\n", "In X2 sind X1"),
        ("<b>_Open <i>%s</i></b>", "<b><i>%s</i> ö_ffnen</b>", "X1 öffnen"),
        ("&amp;Open %s", "%s ö&amp;ffnen", "X1 öffnen"),
        ("One {a}\nmore", "Noch\nein {a} {b}", "Noch ein X1 {b}"),
    ],
)
def test_a_reference_gets_its_source_s_stand_ins(source, reference, wanted):
    assert with_stand_ins(reference, take_out(source)) == wanted


@SEEDED
@given(texts("%s", "%d", "%%", "{a}", "\n", "<b>x</b>", "'%s'", "a%sb", "&lt;", "\t", "http://a.b/c", "<br>"))
def test_a_model_that_copies_gives_the_source_back(source):
    found = take_out(source)
    assert put_back(found.text, found).split() == source.split()


@SEEDED
@given(texts("%s", "%d", "%5.1f", "%%", "\n"), JUNK)
def test_python_can_fill_in_whatever_the_model_writes(source, written):
    kinds = re.findall(r"%[\d.]*([sdf%])", source)
    values = tuple({"s": f"text{n}", "d": 700 + n, "f": 800.0 + n}[k] for n, k in enumerate(kinds) if k != "%")
    output = put_back(" ".join(written), take_out(source))
    if kinds:
        assert re.findall(r"text\d|[78]0\d", output % values) == re.findall(r"text\d|[78]0\d", source % values)
        assert output.count("\n") == source.count("\n")


@SEEDED
@given(FRAGMENTS.map("".join), JUNK)
def test_markup_stays_well_formed_whatever_the_model_writes(source, written):
    output = put_back(" ".join(written), take_out(source))
    if "<" in source:
        ours, theirs = (
            sorted(node.tag for node in etree.fromstring(f"<a>{text}</a>").iter()) for text in (output, source)
        )
        assert ours == theirs


@SEEDED
@given(JUNK)
def test_nothing_leaves_its_branch(written):
    source = "Hi {name}, {n, plural, one {# <b>file</b>} other {# files of {g, select, a {her} other {him}}}}."
    output = put_back(" ".join(written), take_out(source))
    assert not Placeholders().fires(Example(source), output)
    assert not Markup().fires(Example(source), output)


def test_a_choice_becomes_whole_sentences():
    source = "{name} has {n, plural, =0 {no files} other {# files}}."
    parts = split(source)
    assert parts[::2] == ["", "{name} has no files.", "{name} has {#} files.", ""]
    output = join(parts, ["", "{name} hat nichts.", "{#} Dateien hat {name}.", ""])
    assert output == "{n, plural, =0 {{name} hat nichts.} other {# Dateien hat {name}.}}"
    assert not Placeholders().fires(Example(source), output)
    assert Placeholders().fires(Example(source), output.replace("hat {name}", "hat"))


@pytest.mark.parametrize(
    "text",
    ["Nr. # {n, plural, other {#}}", "{a, plural, other {#}} {b, plural, other {#}}", "{n, plural, one {a}", "a, b"],
)
def test_a_message_whose_meaning_could_change_stays_whole(text):
    assert split(text) == [text]


def test_the_space_around_a_choice_stays_outside_of_it():
    parts = split(" {n, plural, one {a file} other {files}}\n")
    assert join(parts, parts[::2]) == " {n, plural, one {a file} other {files}}\n"


def test_an_apostrophe_does_not_quote_the_syntax_of_a_choice():
    source = "{n, plural, other {# files of {name}}}"
    assert join(split(source), ["", "{#} fichiers d'{name}", ""]) == "{n, plural, other {# fichiers d\u2019{name}}}"
    quoted = split("{n, plural, other {Open ''{name}''}}")
    assert "''{name}''" in join(quoted, quoted[::2])


def test_too_many_spans_are_refused():
    with pytest.raises(InputError, match="200 spans"):
        take_out("a %s " * 201)


def test_deploying_needs_no_torch():
    code = "import sys, seqrl.protect; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
