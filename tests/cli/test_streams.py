"""A closed stream costs no work, and users' text cannot steer the terminal."""

import os
import pty
import sys
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from seqrl.api.messages import printable
from seqrl.cli import main

ESCAPE = "\x1b[31m\x07\x9b"
SPELLED = r"\x1b[31m\x07\x9b"


@pytest.fixture
def run_with():
    """Runs a command line with streams of one kind, and closes them as Python does at its exit."""

    def stream(kind):
        if kind == "full":
            return Path("/dev/full").open("w")
        reader, writer = os.pipe() if kind == "pipe" else pty.openpty()
        os.close(reader)
        return os.fdopen(writer, "w", buffering=1)

    def run(kind, line):
        with ExitStack() as stack:
            for redirect in (redirect_stdout, redirect_stderr):
                stack.enter_context(redirect(None if kind == "never open" else stack.enter_context(stream(kind))))
            main(line.split())

    return run


@pytest.mark.parametrize("kind", ["pipe", "terminal", "never open"])
def test_closed_streams_cost_no_file(run_with, seqrl, command, kind):
    run_with(kind, f"{command} --output out.txt")
    assert Path("out.txt").read_text() == seqrl(command).out
    run_with(kind, "compare val.en val.de --references val.de --csv table.csv")
    assert "val.de,1,,chrf,100," in Path("table.csv").read_text()


def test_a_run_with_progress_bars_outlives_its_reader(run_with, fit):
    run_with("pipe", f"{fit} --trainer.enable_progress_bar true --report true")
    assert all(Path("run", name).exists() for name in ("checkpoints/last.ckpt", "model/config.json", "report.html"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_table_that_is_lost_to_a_full_disk_is_an_error_once_the_work_is_done(run_with):
    with pytest.raises(SystemExit, match="cannot write to stdout: No space"):
        run_with("full", "compare val.de --references val.de --csv table.csv")
    assert Path("table.csv").exists()


def test_errors_warnings_and_tables_spell_out_control_characters(seqrl, refusal, command):
    assert SPELLED in refusal(f"{command} --input {ESCAPE}.txt")
    Path(f"{ESCAPE}.txt").write_text("a\n")
    warned = seqrl(f"{command} --input {ESCAPE}.txt --separator ;").err
    table = seqrl(f"compare {ESCAPE}.txt --references {ESCAPE}.txt").out
    for text in (warned, table):
        assert f"{SPELLED}.txt" in text
        assert not set(text) & {"\x1b", "\x07", "\x9b"}


def test_a_traceback_and_its_notes_spell_them_out_too(monkeypatch, capsys):
    Path("failing.py").write_text("def reward(example, text):\n    raise RuntimeError(text)\n")
    Path(ESCAPE).write_text(f"{ESCAPE}\n")
    line = f"seqrl score --reward Function --reward.function failing.reward --source {ESCAPE} --hypotheses {ESCAPE}"
    monkeypatch.setattr(sys, "argv", line.split())
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    with pytest.raises(RuntimeError) as raised:
        main()
    sys.excepthook(raised.type, raised.value, raised.tb)
    shown = capsys.readouterr().err
    assert f"RuntimeError: {SPELLED}\n" in shown
    assert f" of {SPELLED}:1" in shown


def test_ordinary_text_stays():
    text = "Größe\t中文\nمی\u200cشود\u200f\u00a0?"
    assert printable(f"{text}\r\u202e") == text + r"\r\u202e"
