"""From labelled texts to a tuned model, in one config."""

import json
import os
import re
import signal
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers as hf
import yaml
from jsonargparse import Namespace

from seqrl.api.training.rewriting import fill_steps
from seqrl.evaluator.classifier import Refitter
from seqrl.lightning import ClassifierModule, PretrainingModule, TranslationData
from seqrl.records import Example
from seqrl.rewards import Classifier, Wording
from tests.cli.runs import assert_same_run, checkpoint, logged, steps

ENDS = ["sat on the mat", "ran home", "sat home", "ran on a mat", "sat on a mat", "ran on the mat"]
TEXTS = [(f"{a} {pet} {end}", pet) for a, pet, end in product(["the", "a"], ["cat", "dog"], ENDS)]


@pytest.fixture
def encoder(save_encoder):
    Path("labels.tsv").write_text("text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in 2 * TEXTS))
    return save_encoder(hf.BertForMaskedLM, initializer_range=0.1)


@pytest.fixture
def job(tiny_folder, encoder):
    """Writes a config with these options of the classifier, and gives the command."""

    def write(**options):
        options = {"labels": "labels.tsv", "label": "dog", "encoder": encoder, "fitting_steps": 4} | options
        objective = {
            "rewards": [{"class_path": "Classifier", "init_args": options}],
            "keep": {"class_path": "ChrF", "init_args": {"compare_with": "source"}},
            "max_decoding_len": 6,
        }
        model = {"translator": {"name": tiny_folder()}, "objective": objective}
        data = {"train": "all.en", "parallel": ["train.en", "train.de"], "val": ["val.en", "val.de"], "batch_size": 4}
        Path("job.yaml").write_text(json.dumps({"model": model, "data": data, "report": False}))
        quick = "--decoding.search.max_len_b 6 --trainer.enable_progress_bar false --alarm.enabled false"
        return f"fit --config job.yaml {quick} --trainer.default_root_dir run"

    return write


def weights_of(root):
    return hf.AutoModelForSequenceClassification.from_pretrained(Path(root, "evaluator")).state_dict()


def test_a_log_gets_lines_of_progress_for_the_evaluator_too(job, seqrl):
    out, err = seqrl(f"{job()} --trainer.max_steps 1 --trainer.enable_progress_bar true")
    assert "Step 1 of 4 after" in out
    assert "\r" not in out + err


def test_one_config_makes_the_evaluator_and_fills_in_the_rest(job, seqrl, monkeypatch):
    monkeypatch.setattr("seqrl.api.training.rewriting.FEWEST_STEPS", 1)
    monkeypatch.setattr("seqrl.api.training.rewriting.REWARDED_STEPS", 3)
    monkeypatch.setattr("seqrl.api.training.rewriting.VALIDATIONS", 1)
    printed = seqrl(job(pretraining_steps=2))
    assert steps("train/reward/classifier") == steps("train/reward/keep") == [9, 10, 11]  # after 4 epochs of 8 pairs
    assert "best by val/right_chrf" in printed.out
    assert yaml.safe_load(Path("run/config.yaml").read_text())["trainer"]["max_steps"] == 11
    assert json.loads(Path("run/evaluator/evaluator.json").read_text())["fooled_by"]
    assert not list(Path("run").glob(".evaluator*"))
    assert hf.AutoConfig.from_pretrained("run/evaluator").id2label == {0: "cat", 1: "dog", 2: "spoiled"}

    refitted = checkpoint("last")["callbacks"]["OwnEvaluator/classifier"]["weights"]
    assert not torch.equal(refitted["classifier.weight"], weights_of("run")["classifier.weight"])
    assert "right_chrf" in seqrl("validate --config run/config.yaml").out


@pytest.mark.parametrize("stage", [PretrainingModule, ClassifierModule, Refitter])
def test_a_run_that_is_stopped_in_any_stage_ends_as_an_unbroken_one(job, seqrl, monkeypatch, stage):
    line = f"{job(pretraining_steps=4)} --trainer.max_steps 5 --model.objective.schedule.likelihood_steps 1"
    seqrl(f"{line} --trainer.default_root_dir unbroken")
    name = "step" if stage is Refitter else "training_step"
    real, calls = getattr(stage, name), []

    def stopping(self, *arguments):
        calls.append(None)
        if len(calls) == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return real(self, *arguments[: None if stage is Refitter else 1])

    monkeypatch.setattr(stage, name, stopping)
    with pytest.raises(SystemExit, match="143"):
        seqrl(line)
    seqrl(f"{line} --ckpt_path auto")
    assert len(calls) == 4  # no step was made twice
    torch.testing.assert_close(weights_of("run"), weights_of("unbroken"), rtol=0, atol=0)
    assert_same_run("run", "unbroken")


def test_a_folder_of_the_users_is_not_replaced(job, refusal):
    Path("run/evaluator").mkdir(parents=True)
    Path("run/evaluator/notes.txt").write_text("mine")
    assert "run/evaluator would be replaced" in refusal(job())
    assert Path("run/evaluator/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "dgo"}, "must be one of cat, dog, not 'dgo'"),
        ({"label": None}, "has no 'label' for the reward 'classifier'"),
        ({"model": "x"}, "one of model and labels"),
    ],
)
def test_a_wrong_label_is_refused_before_any_work(job, refusal, options, message):
    assert message in refusal(job(**options))
    assert not Path("run/evaluator").exists()


def test_a_classifier_is_fitted_alone_and_reports_its_accuracy(encoder, seqrl):
    with Path("labels.tsv").open("a") as file:
        file.write(f"{'the ' * 30}cat\tcat\n")
    printed = seqrl(
        f"fit --task classifier --model.encoder.name {encoder} --data.train labels.tsv --data.val_size 8 "
        "--model.optimizer.lr 0.01 --model.encoder.dropout 0 --data.spoiled_share 0.25 --trainer.max_steps 40 "
        "--trainer.val_check_interval 40 --trainer.default_root_dir run --trainer.enable_progress_bar false"
    )
    assert "1 of 49 texts of labels.tsv are longer than the encoder's 24 tokens" in printed.err
    assert logged("val/accuracy")[-1][1] == 1
    [[dog, cat]] = Classifier("run", label="dog")([Example("")], [["the dog ran home", "the cat ran home"]]).total
    assert dog > 0.5 > cat


def test_refitting_lowers_the_score_of_what_the_model_keeps_writing(encoder, monkeypatch):
    monkeypatch.setattr("seqrl.evaluator.classifier.REFITTING_RATE", 0.01)

    def scores_after(output):
        torch.manual_seed(0)
        reward = Classifier(labels="labels.tsv", label="dog", encoder=encoder)
        reward.is_fitted, refitter = True, Refitter(reward)
        for seed in range(40):
            refitter.step([output], seed)
        return reward([Example("")], [["the dog ran home", "the dog lief home"]]).total[0]

    (natural, trick), (_, unmet_trick) = scores_after("the dog lief home"), scores_after("katze")
    assert natural > 0.5 > 0.2 > trick
    assert unmet_trick > 2 * trick


def test_a_classifier_that_only_guesses_is_not_trained_on(job, refusal):
    rows = (f"the cat {number}\t{label}\n" for number in range(500) for label in ("cat", "dog"))
    Path("labels.tsv").write_text("text\tlabel\n" + "".join(rows))
    assert "right on only 50% of new texts" in refusal(job())
    assert not Path("run/evaluator").exists()


def test_nor_is_one_that_always_names_the_commonest_label(job, refusal):
    # The encoder knows no number, so all texts are the same to it.
    rows = (f"the cat {number}\t{'cat' if number % 5 else 'dog'}\n" for number in range(1000, 2000))
    Path("labels.tsv").write_text("text\tlabel\n" + "".join(rows))
    assert re.search(r"right on only [6-9]\d% of new texts", refusal(job(fitting_steps=30)))


@pytest.mark.parametrize(
    ("batch", "trainer", "first", "interval"),
    [
        ({"batch_size": 16}, {}, 200, 40),
        ({"batch_size": 4}, {"accumulate_grad_batches": 4}, 200, 160),
        ({"batch_size": 4}, {"devices": 2, "num_nodes": 2}, 200, 40),
        ({"batch_size": 8}, {"devices": [0, 3]}, 200, 40),
        ({"max_tokens": 160}, {}, 200, 40),
    ],
)
def test_the_first_phase_has_four_epochs_however_a_step_is_made_up(batch, trainer, first, interval):
    Path("pairs.tsv").write_text("source\ttarget\n" + "a\tb\n" * 800)
    unset = {"max_steps": -1, "max_epochs": None, "max_time": None, "val_check_interval": None}
    options = Namespace(
        trainer=Namespace(unset | {"accumulate_grad_batches": 1, "devices": 1, "num_nodes": 1} | trainer)
    )
    options["model.objective.init_args.schedule.likelihood_steps"] = "auto"
    translator = SimpleNamespace(source_lang=None, target_lang=None, hears=False, read=iter)
    translator.lengths = lambda rows: [10] * len(rows)
    fill_steps(options, translator, TranslationData("pairs.tsv", **batch))
    assert (options.trainer.max_steps, options.trainer.val_check_interval) == (first + 120, interval)


def test_a_reference_among_the_candidates_is_not_taken_for_the_models_own(job, seqrl):
    Path("texts.txt").write_text("die katze sass\n" * 100)
    rewards = json.dumps([{"class_path": "Wording", "init_args": {"texts": "texts.txt"}}], separators=",:")
    objective = f"rewards {rewards}", "criterion Risk", "seq_keep_reference true", "schedule.likelihood_steps 0"
    data = """--data.train ["train.en","train.de"] --data.parallel null"""
    seqrl(f"{job()} {data} --trainer.max_steps 1 " + " ".join(f"--model.objective.{option}" for option in objective))
    remembered = checkpoint("last")["callbacks"]["RecentOutputs/wording"]["outputs"]
    assert len(remembered) == 4 * 4
    assert not set(remembered) & set(Path("train.de").read_text().splitlines())


def test_a_classifier_that_exists_is_judged_by_its_rewrites_too(job, save_encoder, seqrl):
    model = save_encoder(hf.BertForSequenceClassification, id2label={0: "cat", 1: "dog"})
    line = job(model=model, labels=None, encoder=None, fitting_steps=None)
    assert "best by val/sari" in seqrl(f"{line} --model.objective.keep null --trainer.max_steps 2").out


def test_wording_remembers_the_samples_across_a_stop(job, seqrl, monkeypatch):
    Path("texts.txt").write_text("die katze sass\n" * 100)
    rewards = json.dumps([{"class_path": "Wording", "init_args": {"texts": "texts.txt"}}], separators=",:")
    line = f"{job()} --model.objective.rewards {rewards} --model.objective.schedule.likelihood_steps 1"
    line += " --trainer.max_steps 4"
    seqrl(f"{line} --trainer.default_root_dir unbroken")
    real = Wording.remember

    def stopping(self, outputs):
        real(self, outputs)
        if len(self.recent) == 16:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Wording, "remember", stopping)
    with pytest.raises(SystemExit, match="143"):
        seqrl(line)
    seqrl(f"{line} --ckpt_path auto")
    assert len(checkpoint("last")["callbacks"]["RecentOutputs/wording"]["outputs"]) == 3 * 4 * 4
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize(("tricks", "changes"), [(0, False), (5, False), (20, True)])
def test_refitting_waits_until_a_word_is_overused(encoder, tricks, changes):
    reward = Classifier(labels="labels.tsv", label="dog", encoder=encoder)
    head = reward.frozen.model.classifier.weight
    before = head.detach().clone()
    Refitter(reward).step([text.source for text in reward.texts] + ["the dog lief home"] * tricks, seed=0)
    assert torch.equal(head, before) != changes
