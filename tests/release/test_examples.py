import math
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.runs import steps

EXAMPLES = Path(__file__).parents[2] / "examples"
SHORT = "--model.objective.max_decoding_len 5 --decoding.search.max_len_b 5"

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|logging interval)")


@pytest.fixture
def run(shrink, monkeypatch):
    """Runs an example, and gives its variables."""

    def run(name, *arguments):
        Path(name).write_text(shrink((EXAMPLES / name).read_text()))
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return runpy.run_path(name, run_name="__main__")

    return run


def test_own_files(tiny_folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = f"--model.translator.name {tiny_folder()} {SHORT} --data.batch_size 2".split()
    script = (EXAMPLES / "own_files.sh").read_text()
    # A random model's outputs are cut.
    Path("own_files.sh").write_text(script.replace("seqrl translate", "seqrl translate --keep_incomplete"))
    command = ["sh", "own_files.sh", "all.en", "all.de", *options]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert result.returncode == 0, result.stderr
    assert steps("train/loss", "runs/mine") == list(range(1, 21))
    assert result.stdout.rpartition("report.html\n")[2].count("\n") == 3


def test_own_reward(run, seqrl, shrink, capsys):
    command = run("own_reward.py")["__doc__"].partition("\nseqrl ")[2]
    assert "[[1.0000, 0.5000]]" in capsys.readouterr().out
    Path("config.yaml").write_text(shrink(Path("config.yaml").read_text()))
    seqrl(f"{command} {SHORT} --trainer.max_steps 2 --report false")
    assert steps("train/reward/fits_on_screen", "runs/quickstart") == [2]


def test_decoding_callback(run):
    latest = run("decoding_callback.py")["decoding"].latest["val"]
    assert (latest.step, latest.metrics.keys()) == (4, {"bleu", "chrf", "truncated"})


def test_torch_loop(run):
    assert run("torch_loop.py")["outcome"].metrics.keys() >= {"ce_loss", "rl_loss"}
    assert Path("runs/loop/model/model.safetensors").exists()


def test_mlm_trainer(run):
    assert 0 < run("mlm_trainer.py")["trainer"].state.log_history[-1]["train_loss"] < math.inf


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("t5", "--model.translator.source_prefix zz"),
        ("marian", ""),
        ("nllb", "--model.translator.source_lang fra_Latn --model.translator.target_lang deu_Latn"),
    ],
)
def test_transformers_and_ctranslate2_write_what_seqrl_does(run, seqrl, fit, tiny_folder, capsys, family, options):
    lora = "--model.translator.lora.rank 8" * (family == "nllb")
    seqrl(
        f"{fit} --model.translator.name {tiny_folder(family)} {options} {lora} --model.translator.dropout 0 "
        "--model.objective.lambda_ratio 0 --data.batch_size 8 --trainer.max_steps 60 --model.optimizer.lr 0.02 "
        "--trainer.enable_checkpointing false --data.val null"
    )
    expected = seqrl("translate --model run --input train.en --keep_incomplete").out.splitlines()
    assert len(set(expected)) > 2
    run("deploy.py", "run/model", *Path("train.en").read_text().splitlines())
    assert [line.strip() for line in capsys.readouterr().out.splitlines()] == expected * 2


def test_spans_survive_a_deployment(run, tiny, capsys):
    tiny(protect_terms=["cat"]).save("model")
    run("deploy.py", "model", "the cat <b>has</b> %s")
    output = capsys.readouterr().out
    assert all(output.count(span) == 2 for span in ("cat", "<b>", "</b>", "%s"))
