from pathlib import Path

import pytest
import transformers as hf

from seqrl.api import fit as fitting
from tests.cli.conftest import _workplace, fit, launched, may_miss, refusal, seqrl  # noqa: F401

SHORT_FIT = {  # for each call of seqrl.fit. The rewards get one of the steps
    "max_steps": 4,
    "objective": {"max_decoding_len": 5},
    "decoding": {"search": {"max_len_b": 5}},
    "data": {"batch_size": 4},
    "report": False,
}


@pytest.fixture
def shrink(seqrl, tiny_folder, save_encoder, monkeypatch):  # noqa: F811
    """Makes the folder one of `seqrl init`, and gives a function that puts tiny models in place of a text's own."""
    seqrl("init .")
    for name, rows in (("train.tsv", 17), ("val.tsv", 4)):
        Path(name).write_text("".join(Path(name).read_text().splitlines(keepends=True)[:rows]))
    with Path("train.tsv").open("a") as file:  # for the config's requirement
        file.write("It costs 2 euros.\tEs kostet 2 Euro.\n")
    encoder = save_encoder(hf.BertForMaskedLM, max_position_embeddings=128)
    monkeypatch.setattr("seqrl.rewards.neural.classifier.ENGLISH_ENCODER", encoder)
    monkeypatch.setattr("seqrl.lightning.callbacks.own_evaluator.FEWEST_STEPS", 1)
    job = fitting._job
    monkeypatch.setattr(fitting, "_job", lambda config, keywords: job(config, keywords | SHORT_FIT))
    models = {
        "google-t5/t5-small": tiny_folder("t5"),
        "distilbert/distilbert-base-uncased": encoder,
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": encoder,
    }

    def shrunk(text):
        for name, folder in models.items():
            text = text.replace(name, folder)
        return text

    return shrunk
