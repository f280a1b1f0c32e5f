import shutil
from pathlib import Path

import pytest
import torch
import transformers as hf

from tests.cli.runs import checkpoint, contents


def files(folder):
    return {path.name: content for path, content in contents(folder).items()}


@pytest.mark.parametrize(
    ("name", "options"),
    [("t5-gated", "--model.translator.add_tokens [ä]"), ("t5", ""), ("marian", "--model.translator.lora.rank 2")],
)
def test_a_checkpoint_alone_gives_the_runs_model_folder(seqrl, fit, tiny_folder, name, options):
    shutil.copytree(tiny_folder(name), "start")
    seqrl(f"{fit} --model.translator.name start --model.translator.source_prefix zz {options}")
    shutil.rmtree("start")
    assert "step 2 is in out" in seqrl("export run/checkpoints/last.ckpt --output out").out
    assert files("out") == files("run/model")


def test_an_encoders_checkpoint_too(seqrl, save_encoder):
    Path("text.txt").write_text("the cat sat\na dog ran\n")
    seqrl(
        f"fit --task pretraining --model.encoder.name {save_encoder(hf.BertForMaskedLM)} --data.train text.txt "
        "--trainer.max_steps 1 --trainer.default_root_dir run"
    )
    seqrl("export run/checkpoints/best.ckpt --output out")
    assert files("out") == files("run/model")


def test_export_replaces_nothing_and_writes_nowhere_else(seqrl, refusal, fit):
    seqrl(fit)
    assert "run/model is in use" in refusal("export run/checkpoints/best.ckpt --output run/model")
    assert "no file run" in refusal("export run --output out")
    stored = checkpoint("best")
    stored["export"]["files"]["../outside"] = torch.ones(1, dtype=torch.uint8)
    torch.save(stored, "odd.ckpt")
    assert "names a file elsewhere" in refusal("export odd.ckpt --output out")
    assert not list(Path().glob("out*"))
