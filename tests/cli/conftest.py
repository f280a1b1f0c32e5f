import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest

from seqrl.cli import main
from seqrl.cli.sweep.runs import Launcher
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
def may_miss(capsys):
    """As `seqrl`, for a model too small to be relied on to meet its rates. Any other failure is raised."""

    def run(line):
        capsys.readouterr()
        try:
            main(line.split())
        except SystemExit as stop:
            if stop.code != 3:
                raise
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
    """The command line that translates LINES. Later options replace these. A random model's outputs are cut."""
    Path("in.txt").write_text("".join(f"{line}\n" for line in LINES))
    limit = f"--search.max_len_b {LIMIT} --keep_incomplete true"
    return f"translate --model {tiny_folder('marian')} --input in.txt {limit} --device cpu"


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


@pytest.fixture
def launched(monkeypatch):
    """The folders of the runs that have been started. They run in this process, which saves each its imports."""
    folders = []

    def run(self, words, log):
        folders.extend(word.partition("=")[2] for word in words if "default_root_dir" in word)
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a") as file, redirect_stdout(file), redirect_stderr(file), mock.patch.dict(os.environ):
            try:
                main(words)
            except SystemExit as ending:
                print(ending.code)
                return ending.code if isinstance(ending.code, int) else 1
        return 0

    monkeypatch.setattr(Launcher, "run", run)
    monkeypatch.setattr(Launcher, "map", lambda self, work, items: list(map(work, items)))
    return folders
