import os
import sys
from pathlib import Path
from unittest import mock

import pytest

from seqrl.cli import main
from tests.cli.runs import LIMIT, LINES, write_corpora


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    """An empty folder with corpora. The command seeds the environment and extends the path, so both are restored."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_corpora(tmp_path)
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def seqrl(capsys):
    """Runs a command line, and returns what it printed."""

    def run(line):
        capsys.readouterr()
        main(line.split())
        return capsys.readouterr()

    return run


@pytest.fixture
def fit(tiny_folder):
    """The command line of a short run into `run/`. Later options replace these."""
    return (
        f"fit --model.translator.name {tiny_folder()} --data.train [train.en,train.de] --data.val [val.en,val.de] "
        "--data.batch_size 4 --model.objective.max_decoding_len 6 --decoding.search.max_len_b 8 "
        "--model.optimizer.lr 0.01 --trainer.max_steps 2 --trainer.default_root_dir run "
        "--trainer.enable_progress_bar false --report false"
    )


@pytest.fixture
def command(tiny_folder):
    """The command line that translates LINES. Later options replace these."""
    Path("in.txt").write_text("".join(f"{line}\n" for line in LINES))
    return f"translate --model {tiny_folder('marian')} --input in.txt --search.max_len_b {LIMIT} --device cpu"


@pytest.fixture
def refusal(seqrl):
    """Runs a command line that must fail, and returns its one line."""

    def run(line):
        with pytest.raises(SystemExit) as stop:
            seqrl(line)
        message = stop.value.code
        assert message.startswith("error: ")  # Python prints it, and exits with 1
        assert "\n" not in message
        assert len(message) < 400
        return message

    return run
