"""`seqrl.translate` and `seqrl.check`, against the commands."""

import json
from pathlib import Path

import datasets
import pytest

import seqrl as api
from seqrl.errors import InputError
from seqrl.rewards import Pattern
from tests.cli.runs import LIMIT, LINES

SOURCES, OUTPUTS = ["you go", "", "you stay", "it rains"], ["du gehst", "", "Sie bleiben", "Sie regnet"]
DU = {"rate": 0.6, "guard": {"class_path": "Pattern", "init_args": {"name": "du", "when": "you", "forbid": "Sie"}}}


@pytest.fixture
def translate(tiny_folder):
    """With the options of the fixture `command`."""
    options = {"search": {"max_len_b": LIMIT}, "keep_incomplete": True, "device": "cpu"}
    return lambda *arguments, **more: api.translate(Path(tiny_folder("marian")), *arguments, **options | more)


def test_sentences_and_files_get_the_commands_translations(seqrl, command, translate, capsys):
    wanted = seqrl(command).out
    for lines in (LINES, iter(LINES), datasets.Dataset.from_dict({"source": LINES}), "in.txt"):
        assert translate(lines) == wanted.splitlines()
    assert not capsys.readouterr().out
    assert translate(LINES, Path("out.txt")) == wanted.splitlines()
    assert Path("out.txt").read_text() == wanted
    with pytest.raises(InputError, match="may hold somebody's work"):
        translate(LINES, "out.txt")
    assert translate([]) == []


def test_a_table_is_filled_in(translate):
    Path("in.tsv").write_text("source\ttarget\nwe ran home\t\nyes\tja\nno\t\n")
    new = translate("in.tsv", "out.tsv")
    assert new == translate(["we ran home", "no"])
    assert [row.split("\t")[1] for row in Path("out.tsv").read_text().splitlines()[1:]] == [new[0], "ja", new[1]]


def test_a_function_reranks_the_candidates(translate):
    search = {"max_len_b": LIMIT, "beam_size": 4, "nbest": 4}
    candidates = [output.text for output in translate(["a dog"], search=search).nbest[0]]
    assert candidates[-1] != candidates[0]
    assert translate(["a dog"], search=search, rerank=lambda example, text: text == candidates[-1]) == candidates[-1:]


def test_missed_rates_and_cut_outputs_are_in_the_result(translate, capsys):
    result = translate(["a dog", "yes"], requirements=[Pattern(when="yes", require="Ä")], keep_incomplete=False)
    assert (result.met, result.missed) == (False, ["pattern at 0.0%, below 100.0%"])
    assert result.nbest[1][0].fails == ["pattern"]
    cut = [place for place, nbest in enumerate(result.nbest) if not nbest[0].finished]
    assert [result[place] for place in cut] == [""] * len(result.left_out) != []
    assert not result.met
    assert "Missed: pattern" in capsys.readouterr().err


def test_lists_get_the_commands_verdict(seqrl, capsys):
    for name, lines in {"in.txt": SOURCES, "out.txt": OUTPUTS, "rules.yaml": [json.dumps([DU])]}.items():
        Path(name).write_text("".join(f"{line}\n" for line in lines))
    with pytest.raises(SystemExit, match="Missed"):
        seqrl("check --requirements rules.yaml --source in.txt --hypotheses out.txt")
    shown = f"{capsys.readouterr().out}\nMissed: du at 50.0%, below 60.0%."
    assert str(api.check("rules.yaml", "in.txt", Path("out.txt"))) == shown
    result = api.check([DU], SOURCES, OUTPUTS)
    assert (result.met, bool(result), result.rates) == (False, False, {"du": 0.5})
    assert [(line["requirement"], line["line"], line["output"]) for line in result.failing] == [
        ("du", 3, "Sie bleiben")
    ]
    assert api.check([DU | {"rate": 0.5}], "in.txt", OUTPUTS).met


def test_blank_lines_at_the_end_do_not_count():
    for sources, outputs in (([*SOURCES, ""], OUTPUTS), (SOURCES, [*OUTPUTS, " "])):
        assert api.check([DU], sources, outputs).rates == {"du": 0.5}


def test_a_function_is_a_guard_that_sees_the_references():
    def is_exact(example, output):
        return output in example.references

    assert api.check(is_exact, ["a", "b"], ["x", "y"], references=["x", "z"]).rates == {"is_exact": 0.5}
    lacking = api.check(is_exact, [("a", "x"), ("b", "y")], ["x", ""])
    assert lacking.missing == ["list:2"]
    assert "1 of 2 translations are missing" in repr(lacking)


def test_a_models_outputs_are_checked(translate, tiny_folder):
    outputs = translate(LINES[:2])
    result = api.check(lambda *_: False, LINES[:2], model=tiny_folder("marian"), search={"max_len_b": LIMIT})
    assert [line["output"] for line in result.failing] == outputs


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: api.translate("m", ["a"], beam=2), "there is no option 'beam'"),
        (lambda: api.translate("m", ["a"], search={"beam_size": "wide"}), "search.beam_size: expected int"),
        (lambda: api.translate("m", ["a", 3]), "input: row 2"),
        (lambda: api.translate("m", "gone.txt"), "gone.txt"),
        (lambda: api.check([DU], SOURCES, OUTPUTS[1:]), "differ in length"),
        (lambda: api.check([DU], SOURCES, [None] * 4), "a text for each source"),
        (lambda: api.check([DU], SOURCES), "one of --model and --hypotheses"),
        (lambda: api.check([], SOURCES, OUTPUTS), "give --requirements"),
        (lambda: api.check([{"rate": 2, "guard": "Numbers"}], SOURCES, OUTPUTS), "share above 0"),
    ],
)
def test_bad_input_raises(call, message):
    with pytest.raises(InputError, match=message):
        call()
