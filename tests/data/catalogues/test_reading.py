import gc
import gzip
import re
import sys
import tracemalloc
from contextlib import nullcontext
from pathlib import Path

import pytest
from openpyxl import Workbook

from seqrl.data import Corpus, FileFormat, Glossary, hold_out, read_corpus
from seqrl.data.catalogues.opening import is_catalogue
from seqrl.errors import InputError
from tests.data.catalogues.samples import cue, fill, of_size, opened, save, sources, tmx, xliff


def po(language, *pairs):
    entries = "".join(f'\nmsgid "{source}"\nmsgstr "{target}"\n' for source, target in pairs)
    return f'msgid ""\nmsgstr "Language: {language}\\n"\n{entries}'


def pairs(*names):
    return [(example.source, *example.references) for example in read_corpus(*names)]


BROKEN = [
    ("a.po", 'msgid "a"\nmsgstr "b\n', "a.po:2: expected a keyword"),
    ("a.po", 'msgid "a"\nmsgstr "b"\n\n<<<<<<< HEAD\n', "a.po:4: expected a keyword"),
    ("a.po", 'msgid "a"\n\nmsgid "b"\nmsgstr ""\n', "a.po:3: expected msgstr or msgid_plural"),
    ("a.po", 'msgid "a"\nmsgid_plural "b"\nmsgstr[1] ""\n', "a.po:3: expected msgstr[0]"),
    ("a.po", 'msgid "a"\nmsgstr ""\n\nmsgid "b"\n', "a.po:4: the file ends before"),
    ("a.po", '\nmsgid "a\\q"\nmsgstr ""\n', "a.po:2: this entry has a backslash"),
    ("a.po", 'msgid "a"\nmsgstr "ä"\n', "a.po:2: byte 0xe4 is not valid UTF-8"),
    ("a.po", po("de"), "a.po has no text to translate"),
    ("a.pot", "\n", "a.pot is empty"),
    ("a.xlf", xliff("<trans-unit><source>a & b</source></trans-unit>"), "a.xlf:3: invalid XML"),
    ("a.xlf", xliff('<trans-unit id="k"/>'), "a.xlf:3: the unit 'k' has no source"),
    ("a.xlf", xliff('<trans-unit id="k" maxwidth="x"><source/></trans-unit>'), "a.xlf:3: the unit 'k' has the limit"),
    ("a.xlf", xliff('<unit id="k"><segment/></unit>', "2.0"), "a.xlf:3: the unit 'k' has a segment without"),
    ("a.xlf", "<TS/>", "a.xlf:1: expected the element xliff"),
    ("a.xlf", "<g>" * 999, "a.xlf:1: the element g is nested too deeply"),
    ("a.xlf", '<!DOCTYPE x [\n<!ENTITY e SYSTEM "a.txt">]><x>&e;</x>', "a.xlf:2: the entity 'e'"),
    ("a.xlf", '<!DOCTYPE x [<!ENTITY a "a">\n<!ENTITY b "&a;&a;">]><x>&b;</x>', "a.xlf:2: the entity 'b'"),
    ("a.xlf", '<!DOCTYPE x SYSTEM "a.dtd">\n<x>&nbsp;</x>', "a.xlf:2: the entity 'nbsp'"),
    ("a.tmx", tmx('<tu><tuv xml:lang="en"><seg>a</seg></tuv></tu>'), "which language is to be translated into which"),
    ("a.srt", cue(1, "a") + cue(2, "b").replace("-->", "->"), "a.srt:5: expected a cue"),
    ("a.srt", cue(1, "a").replace("-->", "->"), "a.srt:1: expected a cue"),
    ("a.srt", cue(1, "a", seconds=-1), "a.srt:2: the cue ends before"),
    ("a.srt", cue(1, "a")[:-1] + cue(2, "b"), "a.srt:5: a blank line must"),
    ("a.vtt", cue(1, "a"), "a.vtt:1: a WebVTT file starts"),
    ("a.json", '{\n"a": "b"\n"c": 1}', "a.json:3: invalid JSON"),
    ("a.json", '{"a": {"b": "c",\n"b": "d"}}', "a.json:2: the key 'b' is given twice"),
    ("a.json", '{\n"a": "\\ud800"}', "a.json:2: 'a' holds half"),
    ("a.json", '[{"source": "a"}]', "a.json:1: a JSON catalogue is one object"),
    ("a.csv", "source,target\na,b,c\n", "a.csv:2: 3 comma"),
    ("a.xlsx", "source\n", "a.xlsx: this is no valid XLSX"),
]


@pytest.mark.parametrize(("name", "text", "message"), BROKEN, ids=[message for _, _, message in BROKEN])
def test_a_broken_file_names_its_line_or_unit(name, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        opened(save(name, text, "latin-1"))


def test_training_leaves_out_and_counts_fuzzy_and_empty_units(caplog):
    text = po("de", ("a", "A"), ("b", ""), ("c", "C")) + '\n#, fuzzy\nmsgid "d"\nmsgstr "D"\n'
    Path("a.po.gz").write_bytes(gzip.compress(text.encode()))
    assert pairs("a.po.gz") == [("a", "A"), ("c", "C")]
    assert "Leaving out 2 of 4 units of a.po.gz: 1 untranslated, 1 fuzzy or unreviewed" in caplog.text
    assert pairs(save("a.pot", po("", ("a", "")))) == [("a",)]


def test_a_folder_or_a_glob_is_a_corpus_whose_duplicates_stay_together():
    for program in "abc":
        save(f"po/{program}/de.po", po("de", *((f"s{n}", program) for n in range(20)), (program, "x")))
    save("po/README.md", "Not read")
    save("po/.git/de.po", "Not read")
    examples = read_corpus("po")
    assert examples == read_corpus("po/*/de.po") == read_corpus("po/**/*.po")
    assert [example.id for example in examples] == list(range(63))
    train, val = hold_out(examples, 15, seed=0)
    assert val
    assert not {example.source for example in train} & {example.source for example in val}


def test_a_folder_never_mixes_languages():
    save("po/de.po", po("de_DE", ("a", "de")))
    save("po/fr.po", po("fr", ("a", "fr")))
    with pytest.raises(InputError, match="po has translations into de-de, fr"):
        read_corpus("po")
    assert [e.references for e in Corpus("po", target_lang="deu_Latn").stream(FileFormat())] == [["de"]]


def test_files_of_one_language_pair_up_by_key_time_or_name():
    save("en/a.json", '{"x": {"y": "Yes"}, "n": "No", "m": "Maybe"}')
    save("de/a.json", '{"n": "Nein", "x": {"y": "Ja"}}')
    assert pairs("en/a.json", "de/a.json") == pairs("en", "de") == [("Yes", "Ja"), ("No", "Nein")]
    english, german = cue(1, "We go") + cue(2, "home.") + cue(3, "No."), cue(1, "Los.") + cue(2, "Heim.")
    assert pairs(save("en.srt", english), save("de.srt", german)) == [("We go home.", "Los. Heim.")]
    for name in ("a.en", "b.en", "a.de", "b.de", "c.fr"):
        save(name, f"{name}\n")
    assert pairs("*.en", "*.de") == [("a.en", "a.de"), ("b.en", "b.de")]
    with pytest.raises(InputError, match="do not pair up"):
        read_corpus("*.en", "*.fr")


def test_is_catalogue():
    save("po/a.po", "")
    save("tables/a.tsv", "")
    assert all(map(is_catalogue, ["x.POT", "x.xliff.gz", "x.xlsx", "po", "po/*", "*/a.*"]))
    assert not any(map(is_catalogue, ["-", "x.tmx", "x.jsonl", "tables", "tables/*", "hf:a/b.json", "", "x" * 999]))


def test_a_glossary_may_be_a_workbook_or_a_termbase():
    book = Workbook()
    for row in [["Source", "Target"], ["bike", "Velo|Rad"]]:
        book.active.append(row)
    book.save("a.xlsx")
    section = '<langSet xml:lang="{}"><tig><term>{}</term>{}</tig></langSet>'.format
    old = section("de", "Drahtesel", '<termNote type="administrativeStatus">deprecatedTerm-admn-sts</termNote>')
    entries = [section("de", "Velo", "") + old, section("de", "Rad", ""), ""]
    body = "".join(f"<termEntry>{one}{section('en-US', 'bike', '')}</termEntry>" for one in entries)
    text = f'<martif xml:lang="en"><text><body>{body}</body></text></martif>'
    newer = text.replace("termEntry", "conceptEntry").replace("langSet", "langSec").replace("tig", "termSec")
    wanted = Glossary(save("a.csv", "source,target\nbike,Velo|Rad\n")).terms
    assert all(Glossary(name).terms == wanted for name in ("a.xlsx", save("a.tbx", text), save("b.tbx", newer)))
    save("c.tbx", text.replace("</termEntry>", f"{section('fr', 'vélo', '')}</termEntry>"))
    assert Glossary("c.tbx", target_lang="de").terms == wanted
    with pytest.raises(InputError, match="which of the languages"):
        Glossary("c.tbx")


@pytest.mark.parametrize("suffix", ["po", "xlf", "tmx", "srt", "vtt", "json", "csv", "xlsx"])
def test_calls_and_memory_grow_in_proportion(suffix):
    def cost(count):
        name, calls = of_size(suffix, count), [0]
        gc.collect()  # empties the free lists, whose reuse would not be counted
        tracemalloc.start()
        sys.setprofile(lambda *_: calls.append(calls.pop() + 1))
        try:
            catalogue = opened(name, "de")
            fill(catalogue, sources(catalogue))
            return calls[0], tracemalloc.get_traced_memory()[1]
        finally:
            sys.setprofile(None)
            tracemalloc.stop()

    small, large = cost(150), min(cost(600), cost(600), key=sum)  # one of Python's own tables may grow in a run
    assert large[0] < 4.6 * small[0]
    assert large[1] < 4.6 * small[1]


@pytest.mark.parametrize(
    ("codes", "wanted", "read"),
    [
        ("de_CH de_DE", None, None),
        ("de_CH de_DE", "de", None),
        ("pt pt_BR", None, None),
        ("de_CH de_DE", "de-CH", "de_CH"),
        ("pt pt_BR", "pt", "pt"),
        ("de de_CH de_DE", "de_DE", "de de_DE"),
        ("de de_DE", None, "de de_DE"),
    ],
)
def test_nor_varieties(codes, wanted, read):
    for code in codes.split():
        save(f"po/{code}.po", po(code, ("a", code)))
    with nullcontext() if read else pytest.raises(InputError, match="Set target_lang to one of these"):
        examples = list(Corpus("po", target_lang=wanted).stream(FileFormat()))
        assert [example.references[0] for example in examples] == read.split()


def test_a_termbases_notes_are_read_by_their_type():
    term = '<tig><term>{}</term><termNote type="{}">{}</termNote></tig>'.format
    german = term("Drahtesel", "forbidden", "true") + term("Velo", "administrativeStatus", "admittedTerm-admn-sts")
    german += term("Rad", "usageNote", "Obsolete spelling: Rath") + term("Fahrrad", "preferred", "true")
    english = term("bike", "forbidden", "false")
    entry = f'<langSet xml:lang="en">{english}</langSet><langSet xml:lang="de">{german}</langSet>'
    save("a.tbx", f'<martif xml:lang="en"><termEntry>{entry}</termEntry></martif>')
    assert Glossary("a.tbx").terms == Glossary(save("a.csv", "source,target\nbike,Fahrrad|Velo|Rad\n")).terms
