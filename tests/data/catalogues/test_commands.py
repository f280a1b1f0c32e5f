import json
import signal
from pathlib import Path

import polib
import pytest

from seqrl.requirements.repair import Repair
from seqrl.search import Translation
from tests.cli import conftest as cli
from tests.data.catalogues.samples import cue, opened, save, tmx, xliff

_workplace, command, fit, refusal, seqrl = cli._workplace, cli.command, cli.fit, cli.refusal, cli.seqrl

PO = 'msgid "a dog"\nmsgstr ""\n\nmsgid "we ran"\nmsgstr "wir"\n\n#, fuzzy\nmsgid "yes"\nmsgstr "alt"\n'
FILES = {
    "a.po": PO,
    "a.xlf": xliff('<trans-unit id="1"><source>a <g id="1">dog</g></source></trans-unit>'),
    "a.srt": cue(1, "we ran") + cue(2, "home"),
    "a.json": '{"a": {"b": "a dog"}}',
    "a.csv": "source,target\na dog,\nwe ran,wir\n",
    "a.tmx": tmx('<tu><tuv xml:lang="en"><seg>a dog</seg></tuv></tu><tu><tuv xml:lang="de"><seg>b</seg></tuv></tu>'),
}


@pytest.fixture
def translate(command):
    return f"{command} --search.min_len 2"


def require(limit):
    return save("r.yaml", f"- {{rate: 1, guard: {{class_path: Length, init_args: {{{limit}}}}}}}")


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_filled_in_and_checked(seqrl, translate, name):
    save(name, FILES[name])
    same = "--format same" * name.endswith(("csv", "tmx"))
    seqrl(f"{translate} --input {name} --output out-{name} {same}")
    assert Path(name).read_text() == FILES[name] != Path(f"out-{name}").read_text()
    check = f"check --requirements {require('max_length: 500')} --json - --source"
    found = json.loads(seqrl(f"{check} {name} --hypotheses out-{name}").out)
    assert found["met"]
    if not name.endswith(("srt", "json")):
        assert json.loads(seqrl(f"{check} out-{name}").out) == found


def test_new_units_get_the_models_lines_and_a_note_on_what_they_miss(seqrl, translate):
    save("a.po", PO)
    lines = seqrl(f"{translate} --input a.po --format text").out.splitlines()
    entries = polib.pofile(seqrl(f"{translate} --input a.po").out)
    assert [(e.msgstr, e.fuzzy) for e in entries] == [
        (lines[0].strip(), True),
        ("wir", False),
        ("alt", True),
    ]
    with pytest.raises(SystemExit, match=r"^3$"):
        seqrl(f"{translate} --input a.po --output b.po --requirements {require('min_ratio: 99')}")
    entries = polib.pofile("b.po")
    assert ["seqrl: misses the requirement length" in entry.tcomment for entry in entries] == [True, False, False]


def test_an_inline_element_beside_a_choice_is_not_copied_into_its_branches(seqrl, translate):
    source = '<x id="1"/> {n, plural, one {a <g id="2">dog</g>} other {we ran}}'
    save("a.xlf", xliff(f'<trans-unit id="1"><source>{source}</source></trans-unit>'))
    assert "misplaced inline elements" not in seqrl(f"{translate} --input a.xlf").out


def test_a_folder_goes_to_a_folder(seqrl, translate):
    save("in/x/a.pot", PO)
    save("in/b.json", FILES["a.json"])
    seqrl(f"{translate} --input in --output out")
    assert sorted(map(str, Path("out").rglob("*.*"))) == ["out/.b.json.seqrl", "out/b.json", "out/x/a.po"]
    assert "4 of 4" in seqrl(f"check --requirements {require('max_length: 500')} --source in --hypotheses out").out


def test_score_pairs_units_and_check_fails_one_that_is_untranslated(seqrl):
    save("a.po", PO)
    save("b.po", 'msgid "we ran"\nmsgstr "wir"\n')
    assert seqrl("score --reward ChrF --source a.po --hypotheses b.po").out == "1.000000\n"
    with pytest.raises(SystemExit, match=r"length at 66\.7%"):
        seqrl(f"check --requirements {require('max_length: 500')} --source a.po")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--input in/a.po --output in/a.po", "is also an input"),
        ("--input in --output in", "is also an input"),
        ("--input in --format text --output in/a.po", "is also an input"),
        ("--input in", "name a folder"),
        ("--input in/a.po --output a.xlf", "cannot become a file like a.xlf"),
        ("--input in/*.xlf --output out", "no file matches"),
        ("--input bad.po --output out.po", "bad.po:1"),
        ("--input bad.po --format text", "bad.po:1"),
    ],
)
def test_refusals_come_before_the_model_loads(refusal, options, message):
    save("in/a.po", PO)
    save("bad.po", "msgid a\n")
    assert message in refusal(f"translate --model missing {options}")
    assert Path("in/a.po").read_text() == PO


def test_fit_learns_from_a_folder_and_records_its_files(seqrl, fit):
    save("po/a.po", PO)
    save("po/b.po", 'msgid "a cat"\nmsgstr "eine"\n')
    seqrl(f"{fit} --data.train po --data.val po --data.keep_overlap true --trainer.max_steps 1")
    assert list(json.loads(Path("run/run.json").read_text())["data"]) == ["po/a.po", "po/b.po"]


def test_a_files_own_limit_holds_without_being_asked(seqrl, translate):
    save("a.xlf", xliff('<trans-unit id="1" maxwidth="1"><source>a dog</source></trans-unit>'))
    with pytest.raises(SystemExit, match=r"^3$"):
        seqrl(f"{translate} --input a.xlf --output b.xlf --search.min_len 8")
    assert "misses the requirement maxwidth" in Path("b.xlf").read_text()
    with pytest.raises(SystemExit, match="maxwidth at 0"):
        seqrl(f"check --requirements {require('max_length: 500')} --source b.xlf")


def test_a_translation_that_was_made_to_fit_says_so(seqrl, translate, monkeypatch):
    save("a.xlf", xliff('<trans-unit id="1" maxwidth="4"><source>a dog</source></trans-unit>'))
    monkeypatch.setattr(Repair, "lines", lambda _, __, lines, *___: [Translation("Hund", True) for _ in lines])
    assert (
        '>Hund</target><note from="seqrl">changed to meet a requirement, from '
        in seqrl(f"{translate} --input a.xlf").out
    )


def test_a_stop_during_the_further_search_keeps_the_units_that_passed(seqrl, translate, monkeypatch):
    unit = '<trans-unit id="{0}" maxwidth="{0}"><source>a dog</source></trans-unit>'.format
    save("a.xlf", xliff(unit(1) + unit(2).replace(' maxwidth="2"', "")))
    monkeypatch.setattr(Repair, "lines", lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        seqrl(f"{translate} --input a.xlf --output b.xlf --search.min_len 8")
    assert [unit.state for unit in opened("b.xlf").units] == ["open", "unreviewed"]


def test_check_judges_each_cue(seqrl):
    save("en.srt", cue(1, "I think", 0, 1) + cue(2, "that we should go home.", 1, 6))
    check = f"check --requirements {require('max_per_second: 17')} --source en.srt --hypotheses de.srt"
    save("de.srt", cue(1, "Ich denke,", 0, 1) + cue(2, "dass wir heimgehen sollten.", 1, 6))
    seqrl(check)
    save("de.srt", cue(1, "Ich denke, dass wir", 0, 1) + cue(2, "heimgehen sollten.", 1, 6))
    with pytest.raises(SystemExit, match="length at 0"):
        seqrl(check)


def test_the_options_of_reading_reach_the_glossary(seqrl, translate):
    save("terms.csv", "Ours;Theirs;Größe\nqz;dog;\n", "cp1252")
    options = "--glossary terms.csv --encoding cp1252 --columns.source Theirs --columns.target Ours"
    printed = seqrl(f"{translate} --input {save('a.txt', 'a dog')} --search.beam_size 2 {options}")
    assert ("qz" in printed.out, "has no effect" in printed.err) == (True, False)
    assert "separator has no effect on a.txt" in seqrl(f"{translate} --input a.txt --separator ;").err
