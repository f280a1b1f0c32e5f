"""`seqrl.fit` and `seqrl.prepare`, against the command."""

import signal
from pathlib import Path

import datasets
import pandas as pd
import pytest
import torch
import yaml
from pytorch_lightning import Callback, Trainer
from transformers import BertForMaskedLM

import seqrl as api
from seqrl.api.training import defaults
from seqrl.errors import InputError
from seqrl.requirements import Requirement
from seqrl.rewards import ChrF, Length, Reward
from seqrl.runs.results import read_config
from tests.cli.runs import PAIRS, assert_same_run, checkpoint, logged, steps

SHORT = {"rate": 0.9, "guard": {"class_path": "Length", "init_args": {"max_length": 3, "name": "short"}}}
SOURCES = [source for source, _ in PAIRS]


@pytest.fixture
def quick(tiny_folder):
    """The keywords for what the fixture `fit` says in flags."""
    return {
        "model": {"translator": {"name": tiny_folder()}, "optimizer": {"lr": 0.01}},
        "train": ["train.en", "train.de"],
        "val": ["val.en", "val.de"],
        "data": {"batch_size": 4},
        "objective": {"max_decoding_len": 6},
        "decoding": {"search": {"max_len_b": 8}},
        "max_steps": 2,
        "output": "run",
        "trainer": {"enable_progress_bar": False},
        "report": False,
    }


def test_keywords_a_file_and_a_dictionary_make_the_commands_run(seqrl, fit, quick):
    seqrl(f"{fit} --trainer.default_root_dir command")
    run = api.fit(
        **quick
        | {
            "train": PAIRS[:8],
            "val": datasets.Dataset.from_dict({"source": SOURCES[8:11], "target": [t for _, t in PAIRS[8:11]]}),
        }
    )
    assert_same_run("run", "command")
    assert (run.model, run.met, run.step) == (Path("run/model"), True, checkpoint("best")["global_step"])
    assert run.scores["val"]["ce_loss"] == pytest.approx(dict(logged("val/ce_loss"))[run.step])
    assert run.before["val"]["ce_loss"] == pytest.approx(dict(logged("val/ce_loss"))[0])
    for name, config in {"file": Path("command/config.yaml"), "dictionary": read_config(Path("command"))}.items():
        api.fit(config, output=name)
        assert_same_run(name, "command")


def test_the_command_resumes_a_run_on_lists_functions_and_objects(may_miss, quick):
    api.fit(
        **quick | {"train": pd.DataFrame(PAIRS[:8], columns=["source", "target"])},
        rewards=[{"class_path": "BLEU"}, ChrF(weight=2)],
        requirements=[SHORT],
    )
    objective = read_config(Path("run"))["model"]["objective"]["init_args"]
    assert objective["rewards"][1]["init_args"]["weight"] == 2
    may_miss("fit --config run/config.yaml --ckpt_path last --trainer.max_steps 4")
    assert steps("train/loss") == [1, 2, 3, 4]


def test_the_same_call_resumes_a_run(quick):
    quick |= {"train": PAIRS[:8], "requirements": [Requirement(0.1, Length(max_length=40))], "ckpt_path": "auto"}
    api.fit(**quick)
    api.fit(**quick | {"max_steps": 3})
    assert steps("train/loss") == [1, 2, 3]


def test_rewards_and_guards_may_be_functions_or_local_classes(quick):
    class Local(Reward):
        def score(self, examples, hypotheses):
            return [0.25] * len(examples)

    def never(example, output):
        return False

    run = api.fit(
        **quick | {"train": SOURCES[:8], "val": SOURCES[8:11]},
        rewards=[lambda example, output: 0.5, Local()],
        requirements=never,
    )
    assert (logged("train/reward/lambda")[-1][1], logged("train/reward/local")[-1][1]) == (0.5, 0.25)
    assert (run.met, run.missed) == (False, ["never at 0.0%, below 100.0% on val"])
    assert [len(finding["failing"]) for finding in run.verdicts[0]["findings"]] == [3]


@pytest.mark.parametrize(("given", "wanted"), [(None, defaults.LAMBDA_WITH_TARGETS), (0.5, 0.5)])
def test_a_trainer_of_ones_own_gets_the_defaults_for_what_is_none(quick, given, wanted):
    quick["objective"]["lambda_ratio"] = given
    parts = api.prepare(**quick, requirements=[SHORT])
    objective = parts.module.objective
    assert (objective.lambda_ratio, objective.schedule.likelihood_steps) == (wanted, "auto")
    assert objective.searcher.temperature == defaults.FILLED_TEMPERATURE
    before = [weight.clone() for weight in parts.module.parameters()]
    Trainer(**parts.trainer_options | {"max_steps": 3}).fit(parts.module, parts.data)
    assert not all(map(torch.equal, before, parts.module.parameters()))
    assert steps("train/loss") == [1, 2, 3]
    assert Path("run/model/config.json").exists()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_step": 1}, "there is no option 'max_step'"),
        ({"max_steps": "many"}, "trainer.max_steps: expected int"),
        ({"objective": {"lambda_ratio": 2}}, "lambda_ratio must be between 0 and 1"),
        ({"rewards": "chrf"}, "Did you mean ChrF"),
        ({"train": [("a", "b"), 3]}, "train: row 2 is no text"),
        ({"train": ["train.en", "gone.de"]}, "gone.de"),
        ({"train": datasets.DatasetDict(train=datasets.Dataset.from_dict({"source": ["a"]}))}, "one split"),
        ({"trainer": {"max_steps": 3}}, "max_steps is given twice"),
        ({"config": "gone.yaml"}, "gone.yaml"),
    ],
)
def test_bad_input_raises_and_leaves_no_folder(quick, keywords, message):
    with pytest.raises(InputError, match=message):
        api.fit(**quick | keywords)
    assert not Path("run").exists()


def test_keywords_join_a_config_and_may_hold_a_loaded_model(quick, tiny):
    objective = {"class_path": "Objective", "init_args": {"rl_k": 3, "rewards": ["BLEU"]}}
    Path("mine.yaml").write_text(yaml.safe_dump({"model": {"objective": objective}}))
    parts = api.prepare("mine.yaml", **quick | {"model": (translator := tiny())}, rewards=ChrF)
    assert parts.module.translator is translator
    assert parts.module.objective.searcher.strategy.groups == 3
    assert [reward.name for reward in parts.module.objective.reward.parts()] == ["chrf"]


def test_labels_may_be_a_list(quick, save_encoder, monkeypatch):
    for name in ("ENGLISH_ENCODER", "MULTILINGUAL_ENCODER"):
        monkeypatch.setattr(f"seqrl.rewards.neural.classifier.{name}", save_encoder(BertForMaskedLM))
    labels = [(source, number % 2) for number, source in enumerate(SOURCES)]
    objective = api.prepare(**quick, labels=labels, label=1).module.objective
    [classifier] = objective.own_classifiers
    assert [(text.source, int(text.label)) for text in classifier.texts] == labels
    assert (classifier.label, objective.keeping.keep.needs_references) == ("1", False)


def test_ctrl_c_saves_and_does_not_end_the_interpreter(quick):
    class Interrupt(Callback):
        def on_train_batch_end(self, *_):
            signal.raise_signal(signal.SIGINT)

    handler = signal.getsignal(signal.SIGINT)
    quick["trainer"]["callbacks"] = [Interrupt()]
    with pytest.raises(KeyboardInterrupt):
        api.fit(**quick)
    assert (checkpoint("last")["global_step"], signal.getsignal(signal.SIGINT)) == (1, handler)
    assert yaml.safe_load(Path("run/config.yaml").read_text())["trainer"]["callbacks"] == ["<Interrupt from Python>"]
