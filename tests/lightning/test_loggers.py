import json

import pytest
from pytorch_lightning import loggers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from seqrl.lightning import DecodingCallback, TranslationData, TranslatorModule
from seqrl.objective import Objective
from seqrl.search import SearchOptions

SOURCE = "a [dog](x) <b>"


@pytest.fixture
def fit(tiny, trainer, table):
    def run(logger):
        data = TranslationData(path := table([(SOURCE, "ein hund")]), path, keep_overlap=True)
        options = {
            "max_steps": 1,
            "log_every_n_steps": 1,
            "callbacks": [DecodingCallback(search=SearchOptions(max_len_b=3))],
        }
        trainer(logger=logger, **options).fit(TranslatorModule(tiny(), Objective(max_decoding_len=3)), data)

    return run


def test_tensorboard_gets_curves_and_translations_as_plain_text(fit, tmp_path):
    fit(logger := loggers.TensorBoardLogger(tmp_path))
    events = EventAccumulator(logger.log_dir).Reload()
    assert [event.step for name in ("train/loss", "val/bleu") for event in events.Scalars(name)] == [1, 1]
    [text] = events.Tensors("val/examples/text_summary")
    assert text.tensor_proto.string_val[0].decode().startswith(f"    {SOURCE}\n    ")


def test_wandb_gets_a_table(fit, tmp_path, monkeypatch):
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    fit(logger := loggers.WandbLogger(save_dir=tmp_path, offline=True))
    logger.experiment.finish()
    [table] = tmp_path.glob("wandb/offline-*/files/media/table/val/*.json")
    assert json.loads(table.read_text())["data"][0][::2] == [SOURCE, "ein hund"]


def test_mlflow_gets_metrics_and_an_artifact(fit, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    fit(logger := loggers.MLFlowLogger(tracking_uri=(tmp_path / "mlruns").as_uri()))
    assert {"train/loss", "val/bleu"} <= logger.experiment.get_run(logger.run_id).data.metrics.keys()
    [artifact] = tmp_path.rglob("examples-1.json")
    assert json.loads(artifact.read_text())[0]["source"] == SOURCE
