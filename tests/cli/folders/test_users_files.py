"""No command replaces its own input, or a file that seqrl did not write."""

import shutil
from pathlib import Path

import pytest

from seqrl.runs.results import read_config
from tests.cli.processes import launch
from tests.cli.runs import checkpoint, contents, model_holds, steps

RELEASED = Path(__file__).parents[2] / "release/format1"
USERS = {
    "metrics.csv": "loss,step\n1,2\n",
    "run.json": '{"steps": 3}',
    "examples.jsonl": '{"source": "cat"}\n',
    "outputs-val.jsonl": '{"source": "cat"}\n',
    "checkpoints/last.ckpt": "mine",
    "model/config.json": "{}",
}


def put(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.fixture
def _released():
    """A run as release 0.1 has left it."""
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", USERS)
def test_a_users_file_with_the_name_of_a_runs_is_not_replaced(refusal, fit, name):
    put(f"run/{name}", USERS[name])
    earlier = contents()
    assert f"run/{name.removesuffix('/config.json')} would be replaced" in refusal(f"{fit} --overwrite true")
    assert contents() == earlier


@pytest.mark.usefixtures("_released")
@pytest.mark.parametrize("option", ["data.predict run/outputs-val.jsonl", "model.translator.name run/model"])
def test_what_a_run_has_written_is_not_replaced_while_it_is_an_input(refusal, option):
    earlier = contents()
    message = refusal(f"fit --config run/config.yaml --overwrite true --{option}")
    assert "{}: {} is an input".format(*option.split()) in message
    assert contents() == earlier


def test_a_corpus_called_examples_survives(refusal, fit):
    put("run/examples.jsonl", corpus := '{"source": "cat", "target": "katze"}\n')
    assert "data.train: run/examples.jsonl is an input" in refusal(f"{fit} --data.train run/examples.jsonl")
    assert Path("run/examples.jsonl").read_text() == corpus


def test_a_users_config_and_other_files_stay_in_the_runs_folder(seqrl, fit):
    put("run/config.yaml", "trainer: {log_every_n_steps: 1}\n")
    seqrl(f"{fit} --config run/config.yaml")
    for name in ("model/README.md", "checkpoints/kept.ckpt", "outputs-mine.jsonl"):
        put(f"run/{name}")
    mine = {path: text for path, text in contents().items() if text == b"mine" or path.name == "config.yaml"}
    seqrl(f"{fit} --config run/config.yaml --overwrite true --trainer.max_steps 1")
    assert len(mine) == 4
    assert mine.items() <= contents().items()
    assert read_config(Path("run"))["trainer"]["max_steps"] == 1
    assert model_holds(checkpoint("last"))
    assert "BLEU" in seqrl("compare run --split val").out


@pytest.mark.usefixtures("_released")
def test_a_released_run_and_its_copy_are_replaced_one_at_a_time(seqrl):
    put("run/model/README.md")
    shutil.copytree("run", "copy")
    earlier = contents()
    seqrl("fit --config copy/config.yaml --overwrite true --trainer.max_steps 1")
    assert contents() == earlier
    assert steps("train/loss", "copy") == [1]
    assert model_holds(checkpoint("last", "copy"), "copy")
    assert Path("copy/model/README.md").exists()
    assert not Path("copy/config.seqrl.yaml").exists()


@pytest.mark.usefixtures("_released")
def test_a_released_runs_config_that_was_edited_begins_a_run_where_it_says(seqrl):
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("default_root_dir: run", "default_root_dir: next"))
    earlier = contents()
    seqrl("fit --config run/config.yaml --trainer.max_steps 1")
    assert steps("train/loss", "next") == [1]
    assert contents() == earlier


def test_a_copied_run_is_its_own(seqrl, fit):
    seqrl(fit)
    shutil.copytree("run", "copy")
    earlier = contents()
    predict = "predict --config run/config.yaml --data.predict test.en --keep_incomplete true"
    seqrl(f"{predict} --ckpt_path copy/checkpoints/best.ckpt")
    assert len(Path("copy/predictions.txt").read_text().splitlines()) == 4
    seqrl("fit --config copy/config.yaml --ckpt_path last --trainer.max_steps 3")
    assert steps("train/loss", "copy") == [1, 2, 3]
    seqrl("fit --config copy/config.yaml --overwrite true --trainer.max_steps 1")
    assert steps("train/loss", "copy") == [1]
    assert contents() == earlier


@pytest.mark.usefixtures("_released")
def test_predict_and_report_replace_only_their_own_files(seqrl, refusal):
    predict = "predict --config run/config.yaml --ckpt_path best --data.predict test.en --keep_incomplete true"
    for line, name in ((predict, "run/predictions.txt"), ("report run", "run/report.html")):
        seqrl(line)
        seqrl(line)
        put(name)
        assert "--output" in refusal(line)
        assert Path(name).read_text() == "mine"
    assert "also an input" in refusal(f"{predict} --output start/config.json")


@pytest.mark.usefixtures("_released")
def test_a_failed_write_of_predict_leaves_the_old_file():
    put("out.txt")
    put("many.en", "cat dog\n" * 1200)
    line = "predict --config run/config.yaml --data.predict many.en --output out.txt --data.eval_batch_size 1200"
    assert launch([f"{line} --overwrite true --keep_incomplete true"], largest_file=1000) == [1]
    assert Path("out.txt").read_text() == "mine"
    assert "cannot write to out.txt" in Path("stderr0").read_text()
