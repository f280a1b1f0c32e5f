import pytest

from seqrl.cli import main
from seqrl.errors import InputError
from seqrl.lightning import BestModel, DecodingCallback, LastCheckpoint, ProgressBar, TranslatorModule, with_run_folder
from seqrl.objective import Objective
from seqrl.runs.results import RunRecord, read_config, read_outputs
from seqrl.search import SearchOptions
from tests.cli.runs import contents, steps


@pytest.fixture
def fit(tiny, trainer, data, tmp_path):
    def fit(max_steps, checkpoint=None, fast_dev_run=False, config=None, **options):
        own = [ProgressBar(), DecodingCallback(search=SearchOptions(max_len_b=4)), BestModel(), LastCheckpoint()]
        shown = {"enable_progress_bar": True, "enable_checkpointing": True, "log_every_n_steps": 1}
        shown["fast_dev_run"] = fast_dev_run
        callbacks = with_run_folder(own, config=config, **options)
        module = TranslatorModule(tiny(), Objective(max_decoding_len=4))
        run = trainer(max_steps=max_steps, callbacks=callbacks, default_root_dir=tmp_path / "run", **shown)
        run.fit(module, data, ckpt_path=checkpoint and tmp_path / "run/checkpoints" / checkpoint)
        return tmp_path / "run"

    return fit


def test_a_python_run_has_a_record_that_the_commands_read(fit, data, examples, capsys):
    root = fit(2, config={"note": "größer"})
    record = RunRecord.read(root)
    assert (record.steps, record.trained_on, list(record.data)) == (2, ["bleu"], sorted({*data.paths()}))
    assert "sampling" in record.phases
    assert read_config(root) == {"note": "größer"}
    assert len(read_outputs(root, "val")[1]) == len(examples)
    main(["compare", str(root), "--split=val"])
    assert "trained on" in capsys.readouterr().out
    main(["report", str(root)])
    page = (root / "report.html").read_text(encoding="utf-8")
    assert "rewarded by bleu" in page
    assert "größer" not in page  # free text of a config may be private


def test_an_earlier_run_is_resumed_or_replaced_only_on_request(fit):
    before = contents(root := fit(2, config={"lr": 1}))
    with pytest.raises(InputError, match="holds an earlier run"):
        fit(4)
    fit(2, fast_dev_run=True, overwrite=True)
    assert contents(root) == before
    assert steps("train/loss", fit(4, "last.ckpt")) == [1, 2, 3, 4]
    assert read_config(root) == {"lr": 1}
    assert steps("train/loss", fit(2, overwrite=True)) == [1, 2]
