"""What a new user meets first: the help, `init`, and the recipes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from seqrl import __version__
from seqrl.cli.main import COMMANDS
from seqrl.runs.results import read_metrics
from tests.cli.runs import PAIRS

ROOT = Path(__file__).parents[2]
QUICKLY = "--trainer.max_steps 2 --model.objective.max_decoding_len 5 --decoding.search.max_len_b 5 --report false"


@pytest.mark.parametrize(("flag", "expected"), [("--help", list(COMMANDS)), ("--version", [__version__])])
def test_the_first_answers_wait_for_no_large_library(flag, expected):
    command = [sys.executable, "-X", "importtime", ROOT / "train.py", flag]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert set(expected) <= set(result.stdout.split())
    assert not {"torch", "transformers", "jsonargparse", "numpy"} & set(result.stderr.split())


@pytest.mark.parametrize("line", ["fitt --config x", "--verison", "--config x fit", "--"])
def test_a_first_word_that_is_no_command_is_named(seqrl, capsys, line):
    with pytest.raises(SystemExit, match="2"):
        seqrl(line)
    assert line.split()[0] in capsys.readouterr().err.splitlines()[-1]


def test_init_writes_the_quick_start(seqrl):
    seqrl("init polite --job rewrite")
    config = Path("polite/config.yaml").read_text()
    assert config == (ROOT / "configs/quickstart.yaml").read_text().replace("seqrl/data/sample/polite/", "")
    labelled = Path("polite/labelled.tsv").read_text()
    for name in ("val.tsv", "test.tsv"):  # nothing that is scored has been learned
        rows = [row.split("\t")[:2] for row in Path("polite", name).read_text().splitlines()[1:]]
        assert not [text for row in rows for text in row if f"\n{text}\t" in labelled]


def test_init_writes_a_translation_job_which_then_trains(seqrl, shrink):
    config = Path("config.yaml").read_text()
    assert config == (ROOT / "configs/requirements/house_style.yaml").read_text().replace("seqrl/data/sample/", "")
    Path("config.yaml").write_text(shrink(config))
    assert "runs/quickstart/model" in seqrl(f"fit --config config.yaml {QUICKLY}").out


def test_init_replaces_nothing(seqrl, refusal):
    Path("mine").mkdir()
    Path("mine/val.tsv").write_text("mine")
    assert "mine/val.tsv exists already" in refusal("init mine")
    assert [path.read_text() for path in Path("mine").iterdir()] == ["mine"]
    assert "cannot write train.en/config.yaml" in refusal("init train.en")


@pytest.mark.parametrize(
    ("name", "family", "reward"),
    [("opus_mt", "marian", "chrf"), ("nllb_lora", "nllb", "chrf_plus_plus"), ("summarization", "bart", "rouge_l")],
)
def test_a_recipe_trains_its_architecture_with_both_losses(seqrl, tiny_folder, name, family, reward):
    Path("train.jsonl").write_text("".join(json.dumps({"article": a, "summary": b}) + "\n" for a, b in PAIRS[:8]))
    model = f"--model.translator.name {tiny_folder(family)}"
    length = "--trainer.max_steps 4 --trainer.max_epochs 4"  # so that both phases get a step
    seqrl(f"fit --config {ROOT}/configs/recipes/{name}.yaml {model} --data.val_size 2 {QUICKLY} {length}")
    logged = {key for row in read_metrics(Path("runs", name)) for key in row}
    assert {"train/rl_loss", "train/ce_loss", f"train/reward/{reward}"} <= logged
    assert (
        seqrl(f"translate --model runs/{name} --input val.en --search.max_len_b 5 --keep_incomplete").out.count("\n")
        == 3
    )


def test_the_recipe_for_a_7b_model_trains_a_tiny_one(may_miss, tiny_folder):
    Path("glossary.tsv").write_text("source\ttarget\ncat\tkatze\n")
    model = f"--model.translator.name {tiny_folder('llama')} --model.translator.max_length 200"
    model += " --model.translator.config.max_position_embeddings 200 --data.val [train.en,train.de]"
    model += " --data.keep_overlap true"
    Path("train.en").write_text("the cat sat on the mat today\n")
    Path("train.de").write_text("die katze sass\n")
    options = "--trainer.max_steps 4 --trainer.accumulate_grad_batches 1 --model.objective.max_decoding_len 4"
    may_miss(f"fit --config {ROOT}/configs/recipes/mistral_7b.yaml {model} {QUICKLY} {options}")
    assert {"train/rl_loss", "train/ce_loss"} <= {key for row in read_metrics(Path("runs/mistral_7b")) for key in row}


@pytest.mark.parametrize("name", ["informal", "isometric", "glossary", "tu"])
def test_a_recipe_with_requirements_trains(may_miss, tiny_folder, name):
    for folder in map(Path, ("data/bcontrast", "data/informal", "data/wmt25-terms")):
        folder.mkdir(parents=True)
        for split in ("train", "val"):
            (folder / f"{split}.en").write_text("okay you and the man!\nopen your file\n")
            (folder / f"{split}.de").write_text("du und der mann\ndeine datei\n")
    Path("data/wmt25-terms/glossary.tsv").write_text("source\ttarget\nfile\tdatei\n")
    options = f"--model.translator.name {tiny_folder()} {QUICKLY} --data.keep_overlap true"
    options += f" --model.objective.kl_model {tiny_folder()}" * (name == "informal")
    may_miss(
        f"fit --config {ROOT}/configs/requirements/{name}.yaml {options} --model.objective.schedule.likelihood_steps 0"
    )
    assert any(
        key.startswith("train/multiplier/") for row in read_metrics(Path("runs/requirements", name)) for key in row
    )
