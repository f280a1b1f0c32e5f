"""Whatever is in an output stands, a run goes on where the last one stopped, and no draft passes for more."""

import gzip
import json
import re
import signal
from pathlib import Path

import pandas
import polib
import pytest
import srt
from lxml import etree
from openpyxl import Workbook, load_workbook

from seqrl.api import translate as translating
from seqrl.api.translating import filling
from seqrl.data import FileFormat, read_corpus
from seqrl.errors import InputError
from seqrl.search import Translation
from tests.cli import conftest as cli
from tests.data.catalogues.samples import cue, save, tmx, xliff

_workplace, refusal, seqrl = cli._workplace, cli.refusal, cli.seqrl

TEXTS = ["Go.", "We ran.", "A dog sat."]
LAYOUTS = {
    "po": (str, lambda n, text: f'#: a.c:{n}\nmsgid "{text}"\nmsgstr ""\n'),
    "xlf": (xliff, lambda n, text: f'<trans-unit id="{n}"><source>{text}</source></trans-unit>'),
    "xliff": (
        lambda units: xliff(units, "2.0"),
        lambda n, text: f'<unit id="{n}"><segment><source>{text}</source></segment></unit>',
    ),
    "tmx": (tmx, lambda n, text: f'<tu><tuv xml:lang="en"><seg>{text}</seg></tuv><tuv xml:lang="de"><seg/></tuv></tu>'),
    "srt": (str, cue),
    "vtt": ("WEBVTT\n\n{}".format, lambda n, text: cue(n, text).replace(",", ".")),
    "json": ('{{\n{}\n  "end": 1\n}}\n'.format, lambda n, text: f'  "k{n}": {{"a": "{text}"}},'),
    "csv": ("key,source\n{}\n".format, "k{},{}".format),
    "jsonl": ("{}\n".format, lambda n, text: json.dumps({"source": text})),
}


def source_file(suffix, places=(0, 1, 2)):
    if suffix in ("xlsx", "parquet"):
        frame = pandas.DataFrame({"source": [TEXTS[n] for n in places]})
        frame.to_excel("en.xlsx", index=False) if suffix == "xlsx" else frame.to_parquet("en.parquet")
        return f"en.{suffix}"
    around, unit = LAYOUTS[suffix]
    return save(f"en.{suffix}", around("\n".join(unit(n, TEXTS[n]) for n in places)))


def translations(suffix):
    """Those of the output, as another library reads them."""
    path = Path(f"de.{suffix}")
    if suffix == "po":
        texts = [entry.msgstr for entry in polib.pofile(str(path))]
    elif suffix in ("xlf", "xliff", "tmx"):
        texts = [e.text for e in etree.parse(path).xpath("//*[local-name()='target'] | //tuv[@xml:lang='de']/seg")]
    elif suffix in ("srt", "vtt"):
        texts = [one.content.strip() for one in srt.parse(path.read_text().removeprefix("WEBVTT\n\n"))]
    elif suffix == "json":
        texts = [value.get("a") for key, value in json.loads(path.read_text()).items() if key != "end"]
    else:
        readers = {"csv": pandas.read_csv, "xlsx": pandas.read_excel, "parquet": pandas.read_parquet}
        texts = readers.get(suffix, lambda path: pandas.read_json(path, lines=True))(path)["target"].dropna()
    return list(filter(None, texts))


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


@pytest.fixture
def model(monkeypatch):
    """The pipeline, but for its translations, which are the sources in capitals. `before` sees each one coming."""

    class Shouting(translating.Pipeline):
        asked, before, flaws = [], staticmethod(lambda source: None), {}

        def __init__(self, options):
            super().__init__(options)
            Shouting.asked, Shouting.windows, Shouting.language = [], [], self.translator.target_lang

        def __call__(self, lines, advance):
            Shouting.windows.append(len(lines))
            for place, line in enumerate(lines):
                Shouting.before(line.source)
                Shouting.asked.append(line.source)
                fields = {"text": line.source.upper(), "finished": True} | Shouting.flaws.get(line.source, {})
                yield place, self._enforcer.marked(line, [Translation(**fields)])

    monkeypatch.setattr(translating, "Pipeline", Shouting)
    return Shouting


@pytest.fixture
def translate(model, tiny_folder):
    return f"translate --model {tiny_folder()} --device cpu"


SHOUTED = [text.upper() for text in TEXTS]
NO_RAN = "- {rate: 1, guard: {class_path: Pattern, init_args: {forbid: RAN}}}"
ALL = [*LAYOUTS, "xlsx", "parquet"]


@pytest.mark.parametrize("suffix", LAYOUTS)
def test_an_edit_that_is_not_confirmed_stands(seqrl, translate, model, suffix):
    line = f"{translate} --input {source_file(suffix)} --output de.{suffix}"
    seqrl(line)
    assert translations(suffix) == SHOUTED
    edit(f"de.{suffix}", "WE RAN.", "We ran.")  # like a name, which stays as it is
    edited = Path(f"de.{suffix}").read_bytes()
    seqrl(line)
    assert (model.asked, Path(f"de.{suffix}").read_bytes()) == ([], edited)
    seqrl(f"{line} --overwrite")
    assert translations(suffix) == SHOUTED


@pytest.mark.parametrize("suffix", [suffix for suffix in LAYOUTS if suffix != "jsonl"])
def test_a_new_unit_joins_the_output(seqrl, translate, model, suffix):
    line = f"{translate} --input {source_file(suffix, (0, 2))} --output de.{suffix}"
    seqrl(line)
    edit(f"de.{suffix}", "GO.", "Los!")
    source_file(suffix)
    seqrl(line)
    assert model.asked == ["We ran."]
    in_order = suffix in ("json", "srt", "vtt")
    assert translations(suffix) == ["Los!", *(SHOUTED[1:] if in_order else SHOUTED[:0:-1])]


@pytest.mark.parametrize("suffix", ALL)
def test_a_terminated_run_keeps_what_is_done(seqrl, translate, model, suffix):
    line = f"{translate} --input {source_file(suffix)} --output de.{suffix}"
    model.before = lambda source: source == TEXTS[2] and signal.raise_signal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        seqrl(line)
    assert translations(suffix) == SHOUTED[:2]
    model.before = lambda source: None
    seqrl(line)
    assert (model.asked, translations(suffix)) == (TEXTS[2:], SHOUTED)
    assert not list(Path().glob("*.partial"))


@pytest.mark.parametrize(("change", "asked"), [("", TEXTS[2:]), ("options", TEXTS), ("input", TEXTS)])
def test_lines_go_on_only_for_the_same_job(seqrl, translate, model, change, asked):
    line = f"{translate} --input {save('in.txt', chr(10).join(TEXTS))} --output out.de.gz --buffer_size 2"
    model.before = lambda source: source == TEXTS[2] and signal.raise_signal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        seqrl(line)
    assert not Path("out.de.gz").exists()
    model.before = lambda source: None
    if change == "input":
        save("in.txt", "\n".join([*TEXTS, ""]))
    seqrl(line + " --search.beam_size 2" * (change == "options"))
    assert (model.asked, gzip.decompress(Path("out.de.gz").read_bytes()).decode().splitlines()) == (asked, SHOUTED)
    assert bool(list(Path().glob("*.partial"))) == bool(change)


def test_lines_are_kept_from_the_start_and_those_taken_over_count_for_the_verdict(seqrl, translate, model):
    save("in.txt", "\n".join(["Go.", "We ran.", *["A dog sat."] * 30]))
    line = f"{translate} --input in.txt --batch_size 1 --buffer_size 10 --requirements {save('r.yaml', NO_RAN)}"
    for output in ("out.txt", "out.jsonl"):
        model.before = lambda source: source == TEXTS[2] and signal.raise_signal(signal.SIGTERM)
        with pytest.raises(SystemExit, match="143"):
            seqrl(f"{line} --output {output}")
        model.before = lambda source: None
        with pytest.raises(SystemExit, match=r"^3$"):
            seqrl(f"{line} --output {output}")
        assert (model.windows, len(Path(output).read_text().splitlines())) == ([4, 8, 10, 8], 32)


@pytest.mark.parametrize("suffix", LAYOUTS)
def test_a_rate_stays_missed_until_the_file_is_mended(seqrl, translate, suffix):
    line = f"{translate} --input {source_file(suffix)} --output de.{suffix} --requirements {save('r.yaml', NO_RAN)}"
    for _ in range(2):
        with pytest.raises(SystemExit, match=r"^3$"):
            seqrl(line)
    edit(f"de.{suffix}", "WE RAN.", "Wir liefen.")
    seqrl(line)


def test_rules_that_apply_to_no_unit_are_an_error(refusal, translate):
    save("r.yaml", "- {rate: 1, guard: {class_path: Pattern, init_args: {when: cat, forbid: x}}}")
    assert "no requirement applies" in refusal(f"{translate} --input {source_file('po')} --requirements r.yaml")


def test_a_limit_that_only_a_late_unit_has_is_found(seqrl, tiny_folder):
    save("en.jsonl", '{"source": "a"}\n' * 5 + '{"source": "a cat", "limit": 9}\n')
    save("r.yaml", "- {rate: 1, guard: {class_path: Length, init_args: {column: limit}}}")
    options = "--batch_size 1 --search.allowed_outputs [a] --requirements r.yaml"
    seqrl(f"translate --model {tiny_folder()} --input en.jsonl --output de.jsonl {options}")


def test_work_is_saved_on_the_way_and_an_edit_during_the_run_stands(seqrl, translate, model, monkeypatch):
    monkeypatch.setattr(filling, "SAVE_EVERY", -1)
    mine = 'msgid "A dog sat."\nmsgstr "Ein Hund saß."'
    model.before = lambda source: source == TEXTS[2] and edit("de.po", 'msgid "A dog sat."\nmsgstr ""', mine)
    seqrl(f"{translate} --input {source_file('po')} --output de.po")
    assert translations("po") == [*SHOUTED[:2], "Ein Hund saß."]


def test_comments_and_entries_that_the_template_lacks_stand(seqrl, translate):
    theirs = 'msgid ""\nmsgstr "Language: ru\\nContent-Type: text/plain; charset=UTF-8\\n"\n\n'
    theirs += '# Anna: nearly done\n#, fuzzy\nmsgid "Go."\nmsgstr "Иди"\n\nmsgid "Old"\nmsgstr "Старый"\n'
    plural = '\nmsgid "%d dog"\nmsgid_plural "%d dogs"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    save("app.pot", Path(source_file("po")).read_text() + plural)
    seqrl(f"{translate} --input app.pot --output {save('de.po', theirs)}")
    assert theirs.partition("\n\n")[2] in Path("de.po").read_text()
    assert translations("po") == ["Иди", "Старый", *SHOUTED[1:]]
    assert list(polib.pofile("de.po")[-1].msgstr_plural.values()) == ["%D DOG", "%D DOGS", "%D DOGS"]


def test_json_keeps_further_keys_and_renews_only_a_draft_whose_source_has_changed(seqrl, translate):
    line = f"{translate} --input en.json --output de.json"
    save("en.json", '{"a": "one", "b": "two", "icon": "star", "c": ["x y"], "d": "four"}')
    save("de.json", '{"b": "zwei", "b_few": "zwo", "icon": "sun", "d": {"one": "vier"}}')
    seqrl(line)
    edit("en.json", '"one", "b": "two"', '"first", "b": "second"')
    seqrl(line)
    wanted = {"a": "FIRST", "b": "zwei", "b_few": "zwo", "icon": "sun", "c": ["X Y"], "d": {"one": "vier"}}
    assert Path("de.json").read_text() == json.dumps(wanted)
    edit("en.json", "{", '{"dir": "ltr", ')
    seqrl(line)
    assert Path("de.json").read_text() == json.dumps({"dir": "ltr"} | wanted)


UNIT = '<trans-unit id="0"><source>Stop.</source><target>Halt.</target></trans-unit>'


@pytest.mark.parametrize(
    ("options", "theirs", "message"),
    [
        ("en.xlf de.xlf", xliff(UNIT), "it lacks en.xlf:3"),
        ("en.csv de.csv", "key,source,target\nk0,Stop.,Halt.\n", "it lacks en.csv:2"),
        ("en.po de.po", '#~ msgid "Go."\n#~ msgstr "Los."\n', "it lacks en.po:2"),
        ("en.srt de.srt", cue(1, "Los.", start=50), "has other times"),
        ("done.po de.po", '#, fuzzy\nmsgid "Go."\nmsgstr "GO."\n', "has a finished translation that it lacks"),
        ("en.po de.po --format text", 'msgid "Go."\nmsgstr "Los."\n', "stands for another format than text"),
        ("val.en de.csv", "source,target\nGo.,Los.\n", "cannot become a file like de.csv"),
        ("val.en de.docx", "x", ".docx files are not supported"),
        ("val.en de.txt", "Los.\n", "may hold somebody's work"),
        ("en.po de.new", "Los.\n", "may hold somebody's work"),
    ],
)
def test_what_cannot_be_joined_is_refused_before_the_model_loads(refusal, options, theirs, message):
    for suffix in ("xlf", "csv", "po", "srt"):
        source_file(suffix)
    save("done.po", 'msgid "Go."\nmsgstr "Los."\n')
    source, target, *more = options.split()
    assert message in refusal(
        f"translate --model missing --input {source} --output {save(target, theirs)} {' '.join(more)}"
    )
    assert Path(target).read_text() == theirs


@pytest.mark.parametrize("flaw", [{"finished": False}, {"gap": True}, {"text": ""}])
@pytest.mark.parametrize("suffix", ["json", "srt", "vtt"])
def test_a_file_that_cannot_mark_a_flaw_goes_without_that_unit(seqrl, refusal, translate, model, suffix, flaw):
    model.flaws, line = {TEXTS[1]: flaw}, f"{translate} --input {source_file(suffix)} --output de.{suffix}"
    assert re.search(rf"1 translation\(s\) are left out .* en\.{suffix}:\d+: the translation", refusal(line))
    assert translations(suffix) == SHOUTED[::2]
    model.flaws = {}
    seqrl(line)
    assert translations(suffix) == SHOUTED


@pytest.mark.parametrize("flaw", [{"finished": False}, {"gap": True}])
def test_lines_go_without_it_too_and_other_formats_mark_it(seqrl, refusal, translate, model, flaw):
    model.flaws, line = {TEXTS[1]: flaw}, f"{translate} --input {source_file('po')}"
    assert "1 translation(s) are left out" in refusal(f"{line} --output de.txt")
    assert Path("de.txt").read_text().splitlines() == ["GO.", "", "A DOG SAT."]
    assert seqrl(f"{line} --format text --keep_incomplete").out.splitlines() == SHOUTED
    seqrl(f"{line} --output de.jsonl")
    assert ["incomplete" in json.loads(row) for row in Path("de.jsonl").read_text().splitlines()] == [0, 1, 0]
    assert ["seqrl: the translation" in entry.tcomment for entry in polib.pofile(seqrl(line).out)] == [0, 1, 0]


def test_a_described_message_is_left_out_whole(refusal, translate, model):
    model.flaws = {"two": {"finished": False}}
    save("en.json", json.dumps({key: {"message": key, "description": "d"} for key in ("one", "two")}))
    refusal(f"{translate} --input en.json --output de.json")
    assert json.loads(Path("de.json").read_text()) == {"one": {"message": "ONE", "description": "d"}}


def test_a_formula_stands_and_its_row_counts_as_left_out(refusal, translate):
    book = Workbook()
    for row in [["source", "target"], ["Go.", "=D2"], ["We ran.", "#N/A"]]:
        book.active.append(row)
    book.save("en.xlsx")
    assert "Sheet!2: its target is a formula" in refusal(f"{translate} --input en.xlsx --output de.xlsx")
    assert list(load_workbook("de.xlsx").active.values)[1:] == [("Go.", "=D2", None), ("We ran.", "WE RAN.", "draft")]


@pytest.mark.parametrize(
    ("suffix", "old", "new"),
    [
        ("po", '#, fuzzy\nmsgid "Go."\nmsgstr "GO."', 'msgid "Go."\nmsgstr "Los"'),
        ("tmx", "><seg>GO.", ' changeid="anna"><seg>Los'),
        ("csv", "GO.,draft", "Los,"),
        ("jsonl", '"GO.", "seqrl_note": "draft"', '"Los"'),
        *((suffix, "GO.", "Los") for suffix in ("json", "srt", "vtt")),
    ],
)
def test_only_what_a_person_has_confirmed_is_learnt_from(seqrl, translate, suffix, old, new):
    seqrl(f"{translate} --input {source_file(suffix)} --output de.{suffix}")
    edit(f"de.{suffix}", old, new)
    files = [f"en.{suffix}"] * (suffix in ("json", "srt", "vtt")) + [f"de.{suffix}"]
    assert [(example.source, example.references) for example in read_corpus(*files)] == [("Go.", ["Los"])]


def test_a_table_without_a_header_has_drafts_too(seqrl, translate):
    save("en.csv", "Go.,\nNo.,Nein.\n")
    seqrl(f"{translate} --input en.csv --output de.csv --columns " + '{"source":1,"target":2}')
    assert [e.references for e in read_corpus("de.csv", format=FileFormat({"source": 1, "target": 2}))] == [["Nein."]]


def test_a_files_language_reaches_the_model_and_another_is_refused(seqrl, refusal, translate, model, tiny):
    save("fr.po", 'msgid ""\nmsgstr "Language: fr_CA\\n"\n\nmsgid "Go."\nmsgstr ""\n')
    tiny(target_lang="de").save(Path("german"))
    for line in (f"{translate} --input fr.po", f"{translate} --input fr.po --format text"):
        seqrl(line)
        assert model.language == "fr_CA"
        seqrl(f"{line} --target_lang fra_Latn")
        assert "into fr_CA, but target_lang is de" in refusal(f"{line} --target_lang de")
        assert "into fr_CA, but the model translates into de" in refusal(f"{line} --model german")
    assert "into fr_CA" in refusal(f"{translate} --input {source_file('po')} --output fr.po --target_lang de")
    save("r.yaml", "- {rate: 1, guard: Placeholders}")
    assert "into fr_CA, but the model" in refusal("check --requirements r.yaml --source fr.po --model german")


def test_plural_forms_are_never_assumed(seqrl, refusal, translate, tiny):
    save("a.pot", 'msgid "%d dog"\nmsgid_plural "%d dogs"\nmsgstr[0] ""\nmsgstr[1] ""\n')
    for language in ("", "--target_lang tlh"):
        assert "a.pot:1: this message needs the target language's plural" in refusal(
            f"{translate} --input a.pot {language}"
        )
    tiny(target_lang="pl").save(Path("polish"))
    assert len(polib.pofile(seqrl(f"{translate} --input a.pot --model polish").out)[0].msgstr_plural) == 3


def test_an_encoding_is_never_detected_but_an_output_that_became_utf_8_is_continued(seqrl, refusal, translate, model):
    assert "set encoding" in refusal(f"{translate} --input {save('en.srt', cue(1, 'Go.'), 'utf-16')}")
    line = f"{translate} --input {save('en.srt', cue(1, '5 µm.'), 'cp1252')} --output de.srt --encoding cp1252"
    seqrl(line)  # the capital of µ is Greek
    save("en.srt", cue(1, "5 µm.") + cue(2, "Go."), "cp1252")
    seqrl(line)
    assert Path("de.srt").read_text("utf-8-sig") == cue(1, "5 µm.".upper()) + cue(2, "GO.")
    assert "byte-order mark, but is read as cp1252" in refusal(f"{translate} --input de.srt --encoding cp1252")


def test_a_broken_list_of_drafts_is_named():
    save(".de.json.seqrl", '{"a": 1}\n')
    with pytest.raises(InputError, match=r"\.de\.json\.seqrl:1: expected a draft"):
        read_corpus(source_file("json"), save("de.json", '{"k0": {"a": "Los"}}'))
