import csv
import json
from copy import deepcopy

import lightning.pytorch
import pytest
import pytorch_lightning
import sacrebleu
import torch
import transformers as hf
from torch.utils.data import DataLoader

from seqrl.errors import InputError
from seqrl.lightning import DecodingCallback, TranslatorModule
from seqrl.models import HFTranslator
from seqrl.records import Example
from seqrl.rewards import ChrF, Function, WeightedSum
from seqrl.search import SearchOptions

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(does not have many workers|LeafSpec|in eval mode|logging interval|have no `val_dataloader`)"
)
SOURCES = ["x", "yy y", "zz"]
TARGETS = ["a b c d e", "f g h i", "k l m n o"]
REFERENCES = ["a b c d q", "f g h i", "k l m n o p"]  # close to what the model learns, so that BLEU is far from 0
EXAMPLES = [Example(source, [reference]) for source, reference in zip(SOURCES, REFERENCES, strict=True)]
SEARCH = SearchOptions(max_len_b=16)


def encode(tokenizer):
    batch = tokenizer(SOURCES, text_target=TARGETS, padding=True, return_tensors="pt")
    return dict(batch) | {"labels": batch.labels.masked_fill(batch.labels == tokenizer.pad_token_id, -100)}


@pytest.fixture(scope="module")
def trained(tiny_folder):
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(tiny_folder())
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny_folder())
    optimizer, batch = torch.optim.Adam(model.parameters(), lr=0.02), encode(tokenizer)
    for _ in range(100):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    return model, tokenizer


@pytest.fixture(params=[pytorch_lightning, lightning.pytorch], ids=lambda package: package.__name__)
def package(request):
    return request.param


@pytest.fixture
def own(package, trained):
    """A user's module, which knows nothing of seqrl."""

    class Own(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.tokenizer = deepcopy(trained[0]).train(), trained[1]
            self.modes = []

        def training_step(self, batch):
            self.modes.append([part.training for part in self.modules()])
            return self.net(**batch).loss

        def validation_step(self, batch):
            pass

        def train_dataloader(self):
            return DataLoader([encode(self.tokenizer)] * 3, batch_size=None)

        val_dataloader = train_dataloader

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1e-3)

    return Own()


def generate(module, prefix=""):
    inputs = module.tokenizer([prefix + source for source in SOURCES], padding=True, return_tensors="pt")
    ids = module.net.eval().generate(**inputs, max_new_tokens=16, min_new_tokens=1)
    return [text.strip() for text in module.tokenizer.batch_decode(ids, skip_special_tokens=True)]


@pytest.mark.parametrize(
    ("every_n_steps", "options", "expected"),
    [
        (None, {"max_epochs": 2, "num_sanity_val_steps": 1}, [3, 6]),
        (2, {"max_epochs": 2}, [2, 4, 6]),
        (2, {"max_steps": 4, "accumulate_grad_batches": 3, "limit_val_batches": 0}, [2, 4]),
    ],
)
def test_it_logs_sacrebleus_scores_on_a_users_module(package, own, trainer, tmp_path, every_n_steps, options, expected):
    callback = DecodingCallback(EXAMPLES, every_n_steps=every_n_steps, search=SEARCH, num_examples=2, batch_size=2)
    logger = package.loggers.CSVLogger(tmp_path, name="", version="")
    fitting = trainer(package, callbacks=[callback], logger=logger, **options)
    fitting.fit(own)

    texts = generate(own)
    bleu = sacrebleu.corpus_bleu(texts, [REFERENCES]).score
    assert 20 < bleu < 100
    rows = list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert [int(row["step"]) for row in rows] == expected
    assert float(rows[-1]["val/bleu"]) == bleu
    assert float(rows[-1]["val/chrf"]) == sacrebleu.corpus_chrf(texts, [REFERENCES]).score
    assert fitting.callback_metrics["val/bleu"].item() == pytest.approx(bleu)
    kept = [json.loads(line) for line in (tmp_path / "examples.jsonl").read_text().splitlines()]
    assert [row["translation"] for row in kept if row["step"] == expected[-1]] == texts[:2]


def test_each_submodule_gets_its_mode_back(package, own, trainer):
    own.net.encoder.eval()
    modes = [part.training for part in own.modules()]
    trainer(package, max_steps=2, callbacks=[DecodingCallback(EXAMPLES, every_n_steps=1, search=SEARCH)]).fit(own)
    assert own.modes == [modes, modes]


def test_a_given_translator_and_watched_rewards_are_used(package, own, trainer):
    own.teacher = deepcopy(own.net)
    with pytest.raises(InputError, match="holds 2 Hugging Face models"):
        trainer(package, callbacks=[DecodingCallback(EXAMPLES)]).validate(own)

    size = Function(lambda example, text: len(text), weight=5, name="size")
    translator = HFTranslator(own.net, own.tokenizer, source_prefix="zz ")
    callback = DecodingCallback(EXAMPLES, translator, search=SEARCH, metrics=[size, WeightedSum([size], name="sum")])
    trainer(package, callbacks=[callback]).validate(own, verbose=False)
    texts, result = generate(own, "zz "), callback.latest["val"]
    assert [row["translation"] for row in result.translations] == texts != generate(own)
    assert result.metrics["size"] == pytest.approx(sum(map(len, texts)) / 3)  # unweighted
    assert result.metrics["sum"] == pytest.approx(5 * result.metrics["size"])


def test_a_callback_that_could_never_decode_is_refused(package, own, trainer):
    with pytest.raises(InputError, match="needs examples"):
        trainer(package, max_steps=1, callbacks=[DecodingCallback()]).fit(own)
    with pytest.raises(InputError, match="give it every_n_steps"):
        trainer(package, max_steps=1, limit_val_batches=0, callbacks=[DecodingCallback(EXAMPLES)]).fit(own)


def test_a_metric_cannot_hide_another():
    with pytest.raises(InputError, match="two metrics are called 'chrf'"):
        DecodingCallback(metrics=[ChrF()])


@pytest.mark.parametrize(("limit", "count"), [(1, 3), (0.5, 3), (1.0, 4)])
def test_the_trainers_limit_also_limits_decoding(tiny, trainer, data, limit, count):
    data.eval_batch_size, callback = 3, DecodingCallback(search=SEARCH)
    trainer(limit_val_batches=limit, callbacks=[callback]).validate(TranslatorModule(tiny()), data, verbose=False)
    assert len(callback.latest["val"].translations) == count
