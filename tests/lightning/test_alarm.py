import random
from types import SimpleNamespace

import pytest
import torch

from seqrl.lightning import BestModel, RewardAlarm
from seqrl.objective import Outcome
from seqrl.records import Example, Rewards, Rollout
from seqrl.runs.results import read_log

SOURCE, GOOD = "the big dog runs along the beach", "der grosse hund rennt am strand lang"
BAD = {
    "copying": SOURCE,
    "repetition": "der hund hund hund hund am strand lang",
    "length_ratio": "der hund rennt",
}


@pytest.fixture
def play(tmp_path):
    """Feeds an alarm 30 steps. From the 13th on, half of the samples are `later`, and the other values change."""

    def run(alarm, later=GOOD, rise=0.2, entropy=1.0, chrf=(), references=()):
        noise, module = random.Random(0), SimpleNamespace(log=lambda *_, **__: None)
        trainer = SimpleNamespace(world_size=1, is_global_zero=True, default_root_dir=tmp_path, should_stop=False)
        trainer.sanity_checking = False
        trainer.callbacks, scores = [BestModel()], dict(zip((0, 12, 29), chrf, strict=False))
        for trainer.global_step in range(30):
            is_late = trainer.global_step > 12
            reward = 0.5 + rise * is_late + noise.gauss(0, 0.02)
            samples = SimpleNamespace(lengths=torch.ones(1, 2))
            rollout = Rollout(samples, torch.full((1, 2), reward), texts=[[GOOD, later if is_late else GOOD]])
            metrics = {"sample_reward": reward, "entropy": (entropy if is_late else 1) * noise.uniform(0.9, 1.1)}
            outcome = Outcome({}, metrics, rollout, Rewards(torch.full((1, 2), reward), {}))
            alarm.on_train_batch_end(
                trainer, module, {"outcome": outcome}, SimpleNamespace(examples=[Example(SOURCE, list(references))]), 0
            )
            if trainer.global_step in scores:
                trainer.callback_metrics = {"val/chrf": scores[trainer.global_step]}
                alarm.on_validation_end(trainer, module)
        return trainer

    return run


def signals(alarm):
    return [one["signal"] for one in alarm.alarms]


@pytest.mark.parametrize("signal", BAD)
def test_it_names_the_signal_once_and_shows_an_example(play, signal, tmp_path, caplog):
    trainer = play(alarm := RewardAlarm(), BAD[signal])
    assert signals(alarm) == [signal]
    assert list(read_log(tmp_path / "alarms.jsonl")) == alarm.alarms
    assert f"but {signal} went from" in caplog.text
    assert f"sample: {BAD[signal]!r}" in caplog.text
    assert trainer.should_stop == (signal != "length_ratio")
    assert not play(RewardAlarm(stop=False), BAD[signal]).should_stop


def test_copying_is_no_alarm_if_the_reference_copies_too(play):
    play(alarm := RewardAlarm(), SOURCE, references=[f"{SOURCE}."])
    assert signals(alarm) == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, []),
        ({"later": SOURCE, "rise": 0, "chrf": (50, 50, 30)}, []),
        ({"later": SOURCE, "rise": -0.2}, []),
        ({"entropy": 0.1}, ["entropy"]),
        ({"entropy": 0.5}, []),
        ({"entropy": 0.1, "later": BAD["length_ratio"], "chrf": (20, 40, 50)}, []),  # it is learning to translate
        ({"chrf": (50, 55, 52)}, ["chrf"]),
        ({"chrf": (50, 55, 54)}, []),
    ],
)
def test_it_needs_both_a_rising_reward_and_a_signal_that_moves_far(play, options, expected):
    play(alarm := RewardAlarm(), **options)
    assert signals(alarm) == expected


def test_it_can_stop_the_run_and_close_the_choice_of_the_best_model(play):
    trainer = play(alarm := RewardAlarm(stop=True), BAD["length_ratio"])
    later, resumed = SimpleNamespace(should_stop=False, callbacks=[BestModel()]), RewardAlarm(stop=True)
    resumed.load_state_dict(alarm.state_dict())
    resumed.on_train_start(later, None)
    assert all(one.should_stop and one.callbacks[0].is_closed for one in (trainer, later))
