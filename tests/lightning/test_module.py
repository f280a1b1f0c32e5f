from copy import deepcopy
from itertools import pairwise
from pathlib import Path

import pytest
import torch
import transformers as hf
from pytorch_lightning.callbacks import LambdaCallback
from torch.nn.utils import parameters_to_vector

from seqrl.criteria import SelfCritical
from seqrl.errors import InputError
from seqrl.lightning import BestModel, DecodingCallback, LastCheckpoint, TranslationData, TranslatorModule
from seqrl.models import HFTranslator
from seqrl.objective import Objective
from seqrl.rewards import EmbeddingSimilarity, Function
from seqrl.search import SearchOptions

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|LeafSpec|sacremoses)")
SHORT = SearchOptions(max_len_b=6)


def objective(lambda_ratio=0.5, rewards=()):
    """Its reward tells almost any two outputs apart, so that every step has advantages."""
    letters = Function(lambda example, text: sum(map(ord, text)) / 1000, name="letters")
    return Objective([letters, *rewards], lambda_ratio=lambda_ratio, max_decoding_len=6)


def test_the_rate_warms_up_and_then_decays(tiny, trainer, data):
    rates = []
    watch = LambdaCallback(on_before_optimizer_step=lambda _, __, adam: rates.append(adam.param_groups[0]["lr"]))
    module = TranslatorModule(tiny(), objective(0), warmup=0.25)
    trainer(max_epochs=8, accumulate_grad_batches=2, limit_val_batches=0, callbacks=[watch]).fit(module, data)
    assert rates == pytest.approx([1e-4 * share for share in (1 / 3, 2 / 3, 1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6)])


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_clipping_bounds_the_update(tiny, trainer, data, precision):
    def update(limit):
        module = TranslatorModule(tiny(), objective(0), lambda p: torch.optim.SGD(p, lr=1, fused=True), warmup=0)
        before = parameters_to_vector(module.parameters())
        trainer(max_steps=1, gradient_clip_val=limit, precision=precision).fit(module, data)
        return (parameters_to_vector(module.parameters()) - before).norm().item()

    assert update(None) > 0.2
    assert update(0.1) == pytest.approx(0.1, rel=1e-4)


@pytest.mark.parametrize("lambda_ratio", [0.5, 1])
@pytest.mark.parametrize("name", ["t5", "marian"])
def test_every_trainable_parameter_gets_a_gradient_under_bf16(tiny, trainer, data, name, lambda_ratio):
    module, without = TranslatorModule(tiny(name), objective(lambda_ratio)), []

    def look(*_):
        # A bias on the keys shifts all of a query's scores alike, so its true gradient is 0.
        trained = [(key, p) for key, p in module.named_parameters() if p.requires_grad]
        without.append([key for key, p in trained if p.grad is None or not (p.grad.any() or "k_proj.bias" in key)])

    callbacks = [LambdaCallback(on_after_backward=look), DecodingCallback(search=SHORT, every_n_steps=1)]
    trainer(max_steps=2, precision="bf16-mixed", callbacks=callbacks).fit(module, data)
    assert without == [[], []]


def test_a_pretrained_model_trains_with_dropout_and_validates_without(tiny_folder, trainer, data):
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(tiny_folder())
    translator = HFTranslator(model, hf.AutoTokenizer.from_pretrained(tiny_folder()))
    module = TranslatorModule(translator, objective(0), lambda p: torch.optim.SGD(p, lr=0))
    data.batch_size, modes, losses = 4, [], []  # the weights and the batch never change, so only dropout moves a loss
    watch = LambdaCallback(
        on_train_batch_start=lambda *_: modes.append({part.training for part in model.modules()}),
        on_train_epoch_end=lambda fitting, _: losses.append(dict(fitting.callback_metrics)),
    )
    trainer(max_epochs=2, callbacks=[watch, DecodingCallback(search=SHORT)]).fit(module, data)
    assert modes == [{True}, {True}]
    assert losses[0]["val/ce_loss"] == losses[1]["val/ce_loss"]
    assert all(abs(epoch["train/ce_loss"] - epoch["val/ce_loss"]) > 1e-4 for epoch in losses)


def test_an_evaluator_stays_frozen_and_out_of_checkpoints(tiny, trainer, data, tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "ja", "ein"]
    hf.BertModel(hf.BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained(tmp_path / "bert")
    hf.BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}).save_pretrained(tmp_path / "bert")
    evaluator, translator, modes = EmbeddingSimilarity(str(tmp_path / "bert")), tiny(), []

    def look(part, *_):
        if isinstance(part, hf.BertModel):
            modes.append(any(layer.training for layer in part.modules()))

    fitting = trainer(max_epochs=2, callbacks=[DecodingCallback(search=SHORT, metrics=[evaluator]), BestModel()])
    with torch.nn.modules.module.register_module_forward_hook(look):
        fitting.fit(TranslatorModule(translator, objective(rewards=[evaluator])), data)
    assert len(modes) >= 4
    assert not any(modes)
    fitting.save_checkpoint(tmp_path / "checkpoints/last.ckpt")
    for name in ("best", "last"):
        stored = torch.load(tmp_path / f"checkpoints/{name}.ckpt", weights_only=True)
        assert set(stored["state_dict"]) == {f"translator.{key}" for key in translator.state_dict()}


def test_overfit_batches_repeats_one_batch(tiny, trainer, data):
    seen = set()
    watch = LambdaCallback(on_train_batch_start=lambda _, __, batch, ___: seen.add(repr(batch.examples)))
    trainer(max_epochs=4, overfit_batches=1, callbacks=[watch]).fit(TranslatorModule(tiny(), objective(0)), data)
    assert len(seen) == 1


@pytest.mark.parametrize("lambda_ratio", [0, 0.5])
def test_accumulated_batches_give_the_update_of_one_large_batch(tiny, trainer, data, lambda_ratio):
    def weights(batch_size, accumulated):
        torch.manual_seed(0)
        module = TranslatorModule(tiny(dropout=0), objective(lambda_ratio), lambda p: torch.optim.SGD(p, lr=1), 0)
        data.batch_size = batch_size
        trainer(max_steps=1, accumulate_grad_batches=accumulated, limit_val_batches=0).fit(module, data)
        return parameters_to_vector(module.parameters())

    whole = weights(4, 1)
    torch.testing.assert_close(weights(3, 2), whole)
    torch.testing.assert_close(weights(1, 8), whole)
    assert not torch.allclose(weights(3, 1), whole, atol=1e-3)


@pytest.mark.parametrize("broken", ["loss", "gradient"])
def test_a_step_that_is_not_finite_is_skipped_and_counted_until_it_persists(tiny, trainer, data, broken):
    class Broken(SelfCritical):
        def __call__(self, scores, rollout):
            loss = super().__call__(scores, rollout)
            if module.global_step != 1:
                loss.total = loss.total + (torch.inf if broken == "loss" else (0 * scores.log_probs.sum()).sqrt())
            return loss

    module, seen = TranslatorModule(tiny(), Objective(criterion=Broken(), max_decoding_len=3)), []
    watch = LambdaCallback(on_train_batch_start=lambda *_: seen.append(parameters_to_vector(module.parameters())))
    fitting = trainer(max_steps=50, limit_val_batches=0, callbacks=[watch, LastCheckpoint()])
    with pytest.raises(InputError, match="not been finite for 20 steps"):
        fitting.fit(module, data)
    assert [torch.equal(*pair) for pair in pairwise(seen)] == [True, False] + [True] * 19
    assert fitting.callback_metrics["train/skipped"] == 20
    assert torch.load(Path(fitting.default_root_dir, "checkpoints/last.ckpt"))["global_step"] == 2


def test_a_blank_validation_line_changes_no_loss(tiny, trainer, table):
    pairs, module = [("a dog", "ein hund"), ("yes", "ja")], TranslatorModule(tiny())

    def loss(path):
        (validating := trainer()).validate(module, TranslationData(val=path), verbose=False)
        return validating.callback_metrics["val/ce_loss"]

    assert loss(table(pairs, "clean")) == loss(table([*pairs, ("no", "")], "gappy"))


def test_each_step_draws_anew(tiny, trainer, data):
    module = TranslatorModule(tiny(), objective(1), lambda p: torch.optim.SGD(p, lr=0))
    data.batch_size, drawn = 4, []  # the weights and the batch never change

    def look(_, __, outputs, *___):
        drawn.append(sorted(outputs["outcome"].rollout.texts))

    trainer(max_epochs=2, limit_val_batches=0, callbacks=[LambdaCallback(on_train_batch_end=look)]).fit(module, data)
    assert drawn[0] != drawn[1]


def test_an_update_follows_the_objectives_own_gradient(tiny, trainer, data):
    module = TranslatorModule(tiny(dropout=0.0), objective(0.25), lambda p: torch.optim.SGD(p, lr=1), warmup=0)
    start, steps = deepcopy(module.translator), []
    watch = LambdaCallback(on_train_batch_end=lambda _, __, outputs, batch, *___: steps.append((outputs, batch)))
    trainer(max_steps=1, limit_val_batches=0, callbacks=[watch]).fit(module, data)
    [(outputs, batch)] = steps
    objective(0.25)(start, batch, rollout=outputs["outcome"].rollout).loss.backward()
    torch.optim.SGD(start.parameters(), lr=1).step()
    torch.testing.assert_close(dict(module.translator.named_parameters()), dict(start.named_parameters()))
