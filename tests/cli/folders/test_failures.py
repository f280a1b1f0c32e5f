"""A run that fails keeps its work, and one that cannot be trusted says so."""

import hashlib
import shlex
import signal as signals
from pathlib import Path
from zipfile import ZipFile

import pytest
import torch
from pytorch_lightning import Callback, Trainer, seed_everything

from seqrl.cli import main
from seqrl.errors import InputError
from seqrl.lightning import BestModel, LastCheckpoint, TranslationData, TranslatorModule
from seqrl.objective import Objective
from seqrl.runs.atomic import locked
from seqrl.runs.results import RunRecord
from tests.cli.processes import launch
from tests.cli.runs import assert_same_run, checkpoint, contents, model_holds, steps
from tests.cli.test_distributed import TWO, succeed
from tests.cli.test_resume import BUSY, RESUME, USER, signal

QUIET = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
QUIET |= {"accelerator": "cpu", "default_root_dir": "run"}


def small_data():
    return TranslationData(["all.en", "all.de"], ["val.en", "val.de"], batch_size=4)


def failing(step, hook, rank=0):
    option = "--trainer.callbacks"
    return f"{option}+={USER}.Fail {option}.step {step} {option}.hook {hook} {option}.rank {rank}"


@pytest.mark.parametrize(
    ("options", "stops"),
    [
        ("", [(1, "on_before_optimizer_step"), (3, "on_train_batch_end"), (5, "on_train_epoch_end")]),
        (
            "--trainer.accumulate_grad_batches 2 --model.objective.criterion.updates_per_rollout 2",
            [(1, "on_before_optimizer_step"), (4, "on_after_backward")],
        ),
    ],
)
def test_a_run_that_exceptions_stop_ends_as_one_that_went_through(seqrl, fit, options, stops):
    line = f"{fit} {BUSY} {options} --trainer.val_check_interval 3 --trainer.max_steps 6 --ckpt_path auto"
    seqrl(f"{line} --trainer.default_root_dir whole")
    for step, hook in stops:
        with pytest.raises(RuntimeError, match=f"after step {step}. To go on: seqrl {RESUME}"):
            seqrl(f"{line} {failing(step, hook)}")
        assert checkpoint("last")["global_step"] == step
    seqrl(line)
    assert_same_run("run", "whole")


def test_an_exception_in_one_process_is_saved_for_both(fit):
    line = f"{fit} {BUSY} {TWO} --data.batch_size 4 --trainer.max_steps 4 --ckpt_path auto"
    failure = failing(2, "on_before_backward", rank=1)
    assert launch([f"{line} --trainer.default_root_dir whole", f"{line} {failure}"], 2) == [1, 1]
    assert checkpoint("last")["global_step"] == 2
    succeed([line])
    assert_same_run("run", "whole")


class Counting(TranslatorModule):
    """It changes state of each kind in place, and fails in the middle of its fourth step."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.register_buffer("begun", torch.zeros(()))
        self.own = {"begun": torch.zeros(()), "ended": []}

    def training_step(self, batch):
        self.begun += 1
        self.own["begun"] += 1
        if self.global_step == 3:
            raise RuntimeError("a bug")
        return super().training_step(batch)

    def on_train_batch_end(self, *arguments):
        super().on_train_batch_end(*arguments)
        self.own["ended"].append(self.global_step)

    def on_save_checkpoint(self, checkpoint):
        super().on_save_checkpoint(checkpoint)
        checkpoint["own"] = self.own


class Saves(Callback):
    count = 0

    def on_save_checkpoint(self, *_):
        self.count += 1


def test_any_state_of_a_module_is_saved_as_of_the_last_whole_update(tiny):
    seed_everything(1)
    saves, module = Saves(), Counting(tiny(), Objective(lambda_ratio=0))
    trainer = Trainer(max_steps=5, callbacks=[saves, LastCheckpoint()], **QUIET)
    with pytest.raises(RuntimeError, match="ckpt_path="):
        trainer.fit(module, small_data())
    stored = checkpoint("last")
    assert (stored["global_step"], stored["state_dict"]["begun"]) == (3, 3)
    assert stored["own"] == {"begun": 3, "ended": [1, 2, 3]}
    assert saves.count == 1
    assert "on_train_batch_end" not in vars(module) | vars(saves)


def test_a_hangup_saves_and_its_advice_can_be_pasted(fit, capsys, request):
    inherited = signals.signal(signals.SIGHUP, signals.SIG_DFL)  # the tests may run under nohup
    request.addfinalizer(lambda: signals.signal(signals.SIGHUP, inherited))
    options = f"{fit} {signal('SIGHUP', 0)} --trainer.max_steps 3".split()
    with pytest.raises(SystemExit, match="129"):
        main([*options, "--trainer.default_root_dir", "my run"])
    main(shlex.split(capsys.readouterr().err.partition("To go on: seqrl ")[2]))
    assert steps("train/loss", "my run") == [1, 2, 3]


def test_a_second_run_is_refused_only_while_the_first_lives(refusal, fit):
    with locked(Path("run")):
        assert "another run is training in run" in refusal(fit)
    assert launch([f"{fit} --trainer.max_steps 4 {signal('SIGKILL', 3)}"]) == [-9]
    with locked(Path("run")):
        earlier = contents()
        for options in ("", "--overwrite true", "--ckpt_path last"):
            assert "another run is training in run" in refusal(f"{fit} {options}")
        assert contents() == earlier


class Second(Callback):
    def on_train_batch_end(self, trainer, *_):
        with pytest.raises(InputError, match="another run"), locked(Path(trainer.default_root_dir)):
            pass
        print("it was locked")


def test_a_live_run_holds_its_folder(seqrl, fit):
    assert "it was locked" in seqrl(f"{fit} --trainer.callbacks+={__name__}.Second").out


def test_one_wrong_bit_in_a_checkpoint_is_refused(seqrl, refusal, fit):
    seqrl(fit)
    path = Path("run/checkpoints/last.ckpt")
    with ZipFile(path) as archive:
        weights = archive.read(next(name for name in archive.namelist() if name.endswith("/data/0")))
    damaged = bytearray(path.read_bytes())
    damaged[damaged.index(weights) + 8] ^= 1
    path.write_bytes(damaged)
    assert checkpoint("last")["global_step"] == 2  # torch does not notice
    for line in (RESUME, f"export {path} --output out"):
        message = refusal(line)
        assert f"{path} is damaged" in message
        assert message.endswith("Intact beside it: run/checkpoints/best.ckpt")


def test_an_edited_corpus_is_reported_once_and_its_hash_is_kept(seqrl, fit):
    seqrl(fit)
    corpus = Path("train.de")
    digest = hashlib.sha256(corpus.read_bytes()).hexdigest()
    corpus.write_text(corpus.read_text().replace("hund", "katze"))
    err = seqrl(f"{RESUME} --trainer.max_steps 3").err
    assert "train.de has changed since step 2. The run goes on as far into the epoch" in err
    assert "has changed" not in seqrl(f"{RESUME} --trainer.max_steps 4").err
    record = RunRecord.read(Path("run"))
    assert record.earlier_data == [{"file": "train.de", "sha256": digest, "until_step": 2}]
    assert record.data["train.de"] == hashlib.sha256(corpus.read_bytes()).hexdigest()


def test_a_run_that_skipped_every_step_fails(refusal, fit):
    options = f"--model.objective.criterion {USER}.Constant --model.objective.criterion.value 1e300"  # too big for fp32
    assert "all 2 steps were skipped" in refusal(f"{fit} {options}")
    assert not Path("run/model").exists()


class Odd(Callback):
    def on_validation_epoch_end(self, trainer, module):
        module.log("val/odd", [torch.nan, -5.0, torch.nan, torch.inf][trainer.global_step - 1])


def test_a_score_that_is_not_finite_never_chooses_the_best_model(tiny, caplog):
    callbacks = [Odd(), BestModel("val/odd")]
    trainer = Trainer(max_steps=4, val_check_interval=1, num_sanity_val_steps=0, callbacks=callbacks, **QUIET)
    trainer.fit(TranslatorModule(tiny(), Objective(lambda_ratio=0)), small_data())
    assert checkpoint("best")["global_step"] == 2
    assert model_holds(checkpoint("best"))
    assert "val/odd is nan at step 3" in caplog.text
