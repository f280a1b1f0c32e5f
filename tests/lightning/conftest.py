import pytest
import pytorch_lightning

from seqrl.lightning import TranslationData


@pytest.fixture
def trainer(tmp_path):
    """Builds a quiet trainer of either Lightning package, which writes under `tmp_path`."""
    defaults = {"accelerator": "cpu", "logger": False, "default_root_dir": tmp_path, "num_sanity_val_steps": 0}
    off = dict.fromkeys(["enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return lambda package=pytorch_lightning, **options: package.Trainer(**defaults | off | options)


@pytest.fixture
def table(tmp_path):
    """Writes pairs as a TSV file, and returns its path."""

    def write(pairs, name="corpus"):
        path = tmp_path / f"{name}.tsv"
        path.write_text("".join(f"{source}\t{target}\n" for source, target in [("source", "target"), *pairs]))
        return str(path)

    return write


@pytest.fixture
def data(table, examples):
    """Two batches for training, and the same examples for validation."""
    path = table([(example.source, example.references[0]) for example in examples])
    return TranslationData(path, path, batch_size=2, keep_overlap=True)
