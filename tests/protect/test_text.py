import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from seqrl.errors import InputError
from seqrl.protect import put_back, take_out
from seqrl.protect.spans import syntax_of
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
        ("R&D file_name", "R&D X1", "F&E X1", "F&E file_name"),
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
        ("Hi %%name%%, ((a)), !b!", "Hi X1, X2, X3", "X3, X2, X1 da", "!b!, ((a)), %%name%% da"),
        (r"Hi *|FNAME|* or \(name)", "Hi X1 or X2", "X2 oder X1", r"\(name) oder *|FNAME|*"),
        ("♪ We sing ♪", "We sing", "Wir singen", "♪ Wir singen ♪"),
        ("Lock <i>it</i> up", "Lock X1 it X2 up", "Das X1-Rad X2 sperren", "Das <i>Rad</i> sperren"),
        ("Use <b>-v</b> now", "Use X1 now", "Jetzt X1 nutzen", "Jetzt <b>-v</b> nutzen"),
        ("50% done", "50% done", "%50 tamam", "%50 tamam"),
        ("%s for x86", "X1 for x86", "X1 für X86", "%s für X86"),
        ("Call g_free() on 0%o", "Call X1 on 0 X2", "X1 auf 0 X2 rufen", "g_free() auf 0%o rufen"),
        ("Show t_oolbar", "Show toolbar", "Symbolleiste", "Symb_olleiste"),
        ("Not a size_t", "Not a X1", "Kein X1", "Kein size_t"),
        ("  Back up as X_orig\n", "Back up as X1", "Als X1 sichern", "  Als X_orig sichern\n"),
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
    assert put_back("X2 hat X1", take_out("IPv4%s has %d")) % ("a", 1)
    assert put_back("X2 hat X1", take_out("IPv4%s has %d", numbers=True)) == "%2$d hat%1$s"


@pytest.mark.parametrize("numbers", [False, True])
@pytest.mark.parametrize(
    "source", ['<a href="%s">See</a> %d now', '<b id="%s">%d in %s</b>', '<a href="{}">See</a> {}']
)
def test_an_argument_keeps_its_order_inside_a_tag(source, numbers):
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


@pytest.mark.parametrize(
    "code",
    [
        *("%#@weeks@", "%2$#@folders@", "%(first-name)s", "%(user.name)s", "%<price>.2f", "%,d", "%1$tF", "%+v"),
        *("%[2]s", "%qs", "%I64d", "{total:{width}.2f}", "{0,choice,0#no files|1<{0} files}", "'{name}'"),
        *("`git add. Then --all`", "``a ` b``", "`rm %s <b>`", "```\nmake all\n```", "<%= user.name %>", "[[name]]"),
        *(":seconds", "@:menu.open", "@.lower:title", "@name@", "$(HOME)", "$HOME/bin", "__name__", "~a", r"\emph"),
        *("/etc/hosts", "~/.config", "../prices/winter.md", "notes.txt", "*.po", ".profile", "build/", "%s.bak"),
        *("--dry-run", "--color=auto", "-v", "mode=fast", "std::vector", "max_size", "userName", "close()", "a@b.org"),
        *("NullPointerException", "$t(app.title)", "on|off"),
    ],
)
def test_code_is_kept_whole_and_missed_by_the_guard(code):
    source = f"Use {code}, or stop."
    found = take_out(source)
    assert found.text == "Use X1, or stop."
    assert put_back("Nimm X1 oder halte.", found) == f"Nimm {code} oder halte."
    outputs = [f"Nimm {code} oder halte.", f"{code}を使う", "Nimm es.", f"Nimm {re.sub('[a-zA-Z]', 'x', code)}."]
    assert [Placeholders().fires(Example(source), text) for text in outputs] == [False, False, True, True]


@pytest.mark.parametrize(
    "text",
    [
        "Read and/or write it at 10:30, e.g. in the U.S. for $50/month.",
        "Wait--what? A well-known e-mail... -I am #1 at 50% w/ 3.5 kWh.",
        "McDonald's file(s) [Music] on YouTube: C++ is *very* good, Ph.D. or not.",
        "Cannot open `this' or `that'.",
        "Die Lehrer*innen der GmbH, d.h. z.B. wir.",
    ],
)
def test_words_are_no_code(text):
    assert take_out(text).text == text


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("Read the [price list](prices/winter.md) first.", "[Preisliste](prices/winter.md)"),
        ('Read the ![price list](a_(b).png "Prices") first.', '![Preisliste](a_(b).png "Prices")'),
        ("Read the [price list][prices] first.", "[Preisliste][prices]"),
        ("Read the [url=a.org]price list[/url] first.", "[url=a.org]Preisliste[/url]"),
    ],
)
def test_a_links_text_is_translated_and_its_target_is_not(source, wanted):
    found = take_out(source)
    assert found.text == "Read the X1 price list X2 first."
    assert put_back("Lies X1 Preisliste X2.", found) == f"Lies {wanted}."
    assert not Markup().fires(Example(source), put_back("X2 Lies X1 Preisliste.", found))


@pytest.mark.parametrize(
    ("flags", "source", "written", "wanted"),
    [
        ("c-format", "Sum % d of %s", "X2: Summe X1", "%2$s: Summe %1$ d"),
        ("c-format", "Half done", "50% fertig", "50%% fertig"),
        ("fuzzy,python-format", "%s of %d", "X2 a X1 b", "%s %d a b"),
        ("no-c-format", "On %d of %b", "Im X2 am X1, 5%", "Im %b am %d, 5%"),
        ("python-brace-format", "{0} of %s", "X2 d'X1 5%", "%s d'{0} 5%"),
        ("vue-format", "Mail {n}", "X1 | a@b }", "{n} \uff5c a\uff20b )"),
        ("go-format", "The %q of %d", "X2 a X1 b", "%q %d a b"),
        ("java-format", "User {0} is out", "L'utilisateur X1 n'est pas là", "L''utilisateur {0} n''est pas là"),
        ("", "''{0}'' doesn''t exist", "'X1' n'existe pas", "''{0}'' n''existe pas"),
        ("", "Address of {user}", "L'adresse d'X1", "L'adresse d\u2019{user}"),
        ("", "Address of {{user}}", "L'adresse d'X1", "L'adresse d'{{user}}"),
        ("icu-message-format", "Open the <b>app</b> now", "Ouvre l'X1 appli X2", "Ouvre l\u2019<b>appli</b>"),
        ("icu-message-format", 'Open "{name}"', "Ouvre 'X1'", "Ouvre ''{name}''"),
    ],
)
def test_a_flag_decides_the_syntax(flags, source, written, wanted):
    example = Example(source, extra={"flags": flags})
    output = put_back(written, take_out(source, syntax=syntax_of(source, example.extra)))
    assert output == wanted
    assert not Placeholders().fires(example, output)


def test_a_model_reads_and_learns_single_apostrophes():
    found = take_out("''{0}'' doesn''t exist")
    assert (found.text, with_stand_ins("''{0}'' n''existe pas", found)) == ("'X1' doesn't exist", "'X1' n'existe pas")


def test_inline_codes_keep_their_order_where_they_must():
    first, second = (f'<ph id="{number}" order="kept"/>' for number in (1, 2))
    source = f"Show {first} last {second} messages"
    assert re.findall(r"\d", put_back("Les X2 messages de X1", take_out(source))) == ["1", "2"]
    assert all(guard.fires(Example(source), f"Les {second} de {first}") for guard in (Placeholders(), Markup()))


def test_a_name_that_the_model_must_write_is_shown_to_it():
    assert take_out("Install Node.js and main.js", phrases=["Node.js"]).text == "Install Node.js and X1"


def test_braces_that_never_close_are_signs():
    assert put_back("X1 Ende", take_out("{" * 5000 + " end")) == "{" * 5000 + " Ende"


def test_too_many_spans_are_refused():
    with pytest.raises(InputError, match="200 spans"):
        take_out("a %s " * 201)


def test_deploying_needs_no_torch():
    code = "import sys, seqrl.protect; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
