"""What seqrl needs of the libraries' private parts. After an upgrade, a failure here names the part."""

import json
import signal
import sys
from inspect import isfunction

import jsonargparse
import pytest
import sacrebleu
import torch
import transformers
from jsonargparse import ArgumentError
from peft import LoraConfig, inject_adapter_in_model
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.cli import LightningCLI
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.strategies import DDPStrategy

from seqrl.hf import internals as hf
from seqrl.lightning import internals as lightning
from seqrl.nn import internals as nn
from seqrl.nn.lora import is_plain_lora, lora_scales, merged
from seqrl.options import Parser
from seqrl.records import Example
from seqrl.rewards.lexical import sacre

BATCHES = 5


class Watched(LightningModule):
    """`seen` gets what `look` gives after each batch, and "validation" for each of those."""

    def __init__(self, look=lambda trainer: None):
        super().__init__()
        self.weight, self.look, self.seen = torch.nn.Parameter(torch.ones(())), look, []

    def training_step(self, batch):
        if self.global_step == 0:
            self.log_dict({"train/once": 1.0, "other/once": 1.0})
        return self.weight**2

    def on_train_batch_end(self, *_):
        self.seen.append(self.look(self.trainer))

    def validation_step(self, batch):
        self.seen.append("validation")

    def train_dataloader(self):
        return torch.zeros(BATCHES, 1)

    def val_dataloader(self):
        return torch.zeros(1, 1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def quiet(**options):
    off = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return Trainer(**{"accelerator": "cpu", "max_epochs": 1, "num_sanity_val_steps": 0} | off | options)


def seen(look, **options):
    quiet(**options).fit(module := Watched(look))
    return module.seen


@pytest.mark.filterwarnings("ignore")
class TestLightning:
    def test_callbacks_of(self):
        assert lightning.callbacks_of(quiet(callbacks=[own := Callback()])) == [own]

    def test_gradient_scaler(self):
        scaler = torch.amp.GradScaler("cpu")
        assert lightning.gradient_scaler(quiet(plugins=[MixedPrecision("16-mixed", "cpu", scaler)])) is scaler
        assert lightning.gradient_scaler(quiet()) is None

    def test_is_accumulating(self):
        assert seen(lightning.is_accumulating, accumulate_grad_batches=3)[:5] == [True, True, False, True, False]

    def test_batches_done(self):
        assert seen(lightning.batches_done, max_epochs=2)[4:7] == [(5, 5), "validation", (1, 6)]

    def test_load_training_data(self):
        class Early(Callback):
            def on_fit_start(self, trainer, module):
                lightning.load_training_data(trainer)
                self.batches = trainer.num_training_batches

        seen(bool, callbacks=[early := Early()])
        assert early.batches == BATCHES

    def test_is_validation_due(self):
        assert seen(lightning.is_validation_due, val_check_interval=3) == [
            False,
            False,
            True,
            "validation",
            False,
            False,
        ]

    def test_also_validate(self):
        found = seen(lambda trainer: lightning.also_validate(trainer, lambda: trainer.global_step == 2))
        assert [place for place, one in enumerate(found) if one] == [2, 6]

    def test_forget_logged(self):
        def look(trainer):
            trainer.callback_metrics.clear()
            lightning.forget_logged(trainer, "train/")

        (trainer := quiet(max_steps=1, limit_val_batches=0)).fit(Watched(look))
        assert set(trainer.callback_metrics) == {"other/once"}

    def test_checkpoint_in_memory(self):
        class Writing(Callback):
            def state_dict(self):
                return {"a": 1}

            def on_save_checkpoint(self, *_):
                raise AssertionError

        checkpoint = seen(lightning.checkpoint_in_memory, callbacks=[Writing()])[2]
        assert (checkpoint["global_step"], checkpoint["callbacks"]) == (3, {Writing().state_key: {"a": 1}})
        assert checkpoint["optimizer_states"]

    @pytest.mark.parametrize("validate_first", [False, True])
    def test_note_loops_and_resume_at(self, tmp_path, validate_first):
        (trainer := quiet(max_steps=1)).fit(Watched())
        checkpoint = lightning.checkpoint_in_memory(trainer) | {"loops": None}
        lightning.note_loops(trainer, checkpoint)
        lightning.resume_at(checkpoint, 1, 3, BATCHES, 8, validate_first)
        torch.save(checkpoint, tmp_path / "a.ckpt")
        module = Watched(lambda trainer: (trainer.current_epoch, *lightning.batches_done(trainer)))
        quiet(max_epochs=2, val_check_interval=3).fit(module, ckpt_path=tmp_path / "a.ckpt")
        assert module.seen == ["validation"] * validate_first + [(1, 4, 9), (1, 5, 10)]

    def test_leave_signals_alone(self):
        module, trainer = Watched(lambda trainer: signal.getsignal(signal.SIGTERM)), quiet()
        lightning.leave_signals_alone(trainer)
        trainer.fit(module)
        assert module.seen[0] == signal.getsignal(signal.SIGTERM)

    def test_starts_by_script(self):
        assert lightning.starts_by_script(DDPStrategy())
        assert not lightning.starts_by_script(DDPStrategy(start_method="spawn"))

    def test_allow_unused_parameters(self):
        lightning.allow_unused_parameters(strategy := DDPStrategy())
        assert vars(strategy)["_ddp_kwargs"] == vars(DDPStrategy(find_unused_parameters=True))["_ddp_kwargs"]

    def test_the_method_that_strict_cli_overrides(self):
        assert callable(LightningCLI._parse_ckpt_path)


class TestTorch:
    @pytest.mark.parametrize("retain", [False, True])
    def test_is_graph_retained(self, retain):
        found, number = [], torch.ones((), requires_grad=True)
        number.register_hook(lambda gradient: found.append(nn.is_graph_retained()))
        (2 * number).backward(retain_graph=retain)
        assert found == [retain]

    @pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
    def test_has_onednn(self):
        assert nn.has_onednn(torch.float32)

    @pytest.mark.skipif("fbgemm" not in torch.backends.quantized.supported_engines, reason="this is no x86 CPU")
    def test_has_fbgemm(self):
        assert nn.has_fbgemm()


class TestTransformers:
    def test_with_attention_weights(self):
        config = transformers.BertConfig(hidden_size=12, num_hidden_layers=1, intermediate_size=4, vocab_size=4)
        model, ids = transformers.BertModel(config), torch.ones(1, 3, dtype=torch.long)
        with hf.with_attention_weights(model, True):
            assert model(ids, output_attentions=True).attentions[0].shape == (1, 12, 3, 3)
        assert not model(ids, output_attentions=True).attentions

    def test_can_load(self):
        assert hf.can_load(transformers.AutoModelForSeq2SeqLM, transformers.T5Config())
        assert not hf.can_load(transformers.AutoModelForSeq2SeqLM, transformers.BertConfig())

    def test_optional_file(self, tmp_path):
        (tmp_path / "a.json").touch()
        assert [hf.optional_file(str(tmp_path), name) for name in ("a.json", "b")] == [str(tmp_path / "a.json"), None]

    def test_saving_all_weights(self, tmp_path):
        model = transformers.BertModel(transformers.BertConfig(hidden_size=12, num_hidden_layers=1, vocab_size=4))
        model.add_adapter(LoraConfig(r=2, target_modules=["query"]))
        hf.saving_all_weights(model).save_pretrained(tmp_path)
        assert {file.name for file in tmp_path.iterdir()} == {"config.json", "model.safetensors"}

    def test_mark_as_edited(self, tmp_path):
        config = transformers.GenerationConfig.from_model_config(transformers.T5Config())
        config.language = "de"
        hf.mark_as_edited(config)
        config.save_pretrained(tmp_path)
        assert transformers.GenerationConfig.from_pretrained(tmp_path).language == "de"


class TestSacreBLEU:
    @pytest.mark.parametrize("metric", [sacrebleu.BLEU(), sacrebleu.CHRF(), sacrebleu.TER()], ids=type)
    def test_counts_table_and_score_from(self, metric):
        outputs, references = ["a b c d, e", "F g"], ["a b c d e", "f g h"]
        counts = sacre.counts_table(lambda _: metric, [Example("", [text]) for text in references], outputs)
        assert sacre.score_from(metric, counts.sum(0).tolist()) == metric.corpus_score(outputs, [references]).score

    def test_expects_plain_text(self):
        assert [sacre.expects_plain_text(sacrebleu.BLEU(force=force)) for force in (False, True)] == [True, False]


class TestPeft:
    def test_is_plain_lora_and_merged(self):
        def layers():
            return torch.nn.Sequential(torch.nn.Linear(3, 3))

        config = LoraConfig(r=2, lora_alpha=6, target_modules=["0"], init_lora_weights=False)
        adapted, plain, rows = inject_adapter_in_model(config, layers()), layers(), torch.randn(2, 3)
        assert is_plain_lora(adapted[0])
        plain.load_state_dict(merged(adapted.state_dict(), lora_scales(adapted)))
        torch.testing.assert_close(plain(rows), adapted(rows))


class TestJsonargparse:
    def test_keep_paths_as_text(self, tmp_path):
        (path := tmp_path / "names.json").write_text(json.dumps(["a"]))
        parser = Parser()
        for option in ("--data.x", "--y"):
            parser.add_argument(option, type=list[str] | str, sub_configs=True)
        parser.keep_paths_as_text("data.")
        options = parser.parse_args([f"--data.x={path}", f"--y={path}"])
        assert (options.data.x, options.y) == (str(path), ["a"])

    def test_an_unquoted_value_goes_by_its_type(self):
        parser = Parser()
        parser.add_argument("--language", type=str)
        parser.add_argument("--is_on", type=bool)
        parser.add_argument("--config", action="config")
        options = parser.parse_args(["--config", "{language: no, is_on: no}"])
        assert (options.language, options.is_on) == ("no", False)

    def test_nothing_of_it_stays_replaced(self):
        parser = Parser()
        parser.add_argument("--number", type=int)
        assert parser.dump(parser.parse_args(["--number", "1"])) == "number: 1\n"
        with pytest.raises(ArgumentError):
            parser.parse_args(["--number", "one"])
        modules = [module for name, module in sys.modules.items() if name.startswith("jsonargparse")]
        members = [member for module in modules for member in vars(module).values()]
        members += [part for member in members if isinstance(member, type) for part in vars(member).values()]
        members += jsonargparse._loaders_dumpers.dumpers.values()
        assert not [member for member in members if isfunction(member) and member.__module__.startswith("seqrl")]


def test_torch_keeps_a_modules_loading_hooks_by_their_handles():
    model, calls = torch.nn.Sequential(torch.nn.Linear(1, 1)), []
    model[0].register_load_state_dict_post_hook(lambda *_: calls.append("old"))
    with nn.no_new_loading_hooks([model]):
        model[0].register_load_state_dict_post_hook(lambda *_: calls.append("new"))
    model.load_state_dict(model.state_dict())
    assert calls == ["old"]
