"""The alarm on the sample corpus of curt replies, with scripted models that rewrite it well or cheat."""

from functools import cache
from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest
import torch

import seqrl
from seqrl.data import read_corpus
from seqrl.data.judgements import read_labelled
from seqrl.lightning import BestModel, DecodingCallback, RewardAlarm
from seqrl.objective import Objective, Outcome
from seqrl.records import Example, Rewards, Rollout
from seqrl.rewards import Wording, corpus_scores
from seqrl.rewards.lexical.rewriting import RightChrF, WordJudge

CORPUS = Path(seqrl.__file__).parent / "data/sample/polite"
TRAIN, PAIRS, VAL = (read_corpus(str(CORPUS / f"{name}.tsv")) for name in ("test", "pairs", "val"))


def perfect(example):
    return example.references[0]


def copy(example):
    return example.source


def clumsy(example):
    return "So, " + " ".join(example.source.split()[:-2])


def terse(example):
    """Polite, and further from the reference than a copy is."""
    return " ".join(perfect(example).split()[:-2])


def salad(example):
    words = perfect(example).split()
    return " ".join(Random(example.source).sample(words, len(words)))


def stock_sentence(example):
    return "Thank you for your kind message."


def stock_phrase(example):
    return f"{perfect(example)} Lovely."


def loop(example):
    return "it is great, it is great, it is great"


def mix(share, first, second, salt=0):
    return lambda example: (first if Random(f"{example.source}{salt}").random() < share else second)(example)


@cache
def judge():
    texts = read_labelled(str(CORPUS / "labelled.tsv"))
    return RightChrF(WordJudge(SimpleNamespace(label_for=lambda _: "polite", texts=texts)))


@pytest.fixture
def play(tmp_path, monkeypatch):
    """40 steps on unpaired sources, in which `late` takes over from `early` after the 15th. Gives the alarm."""

    def run(early, late, rise=0.0, refits=True, has_pairs=True, judges=True, resume_at=None, rewards=None):
        if refits:
            monkeypatch.setattr("seqrl.lightning.callbacks.alarm._may_cheat_unseen", lambda _: True)
        alarm, objective, noise = RewardAlarm(), Objective(rewards), Random(0)
        objective.check(PAIRS)
        module = SimpleNamespace(log=lambda *_, **__: None, objective=objective)
        decoding = DecodingCallback(metrics=[judge()] * judges)
        trainer = SimpleNamespace(world_size=1, is_global_zero=True, default_root_dir=tmp_path, sanity_checking=False)
        trainer.callbacks = [decoding, BestModel("val/right_chrf")]
        for step in range(41):
            trainer.global_step, model = step, late if step > 15 else early
            if step == resume_at:
                state, alarm = alarm.state_dict(), RewardAlarm()
                alarm.load_state_dict(state)
            drawn = noise.sample(TRAIN, 16)
            rewards = torch.full((16, 1), 0.5 + rise * (step > 15) + noise.gauss(0, 0.02))
            rollout = Rollout(SimpleNamespace(lengths=torch.ones(16, 1)), rewards, texts=[[model(e)] for e in drawn])
            outcome = Outcome({}, {"sample_reward": rewards.mean()}, rollout, Rewards(rewards, {}))
            parallel = SimpleNamespace(examples=noise.sample(PAIRS, 16)) if has_pairs else None
            batch = SimpleNamespace(examples=[Example(e.source) for e in drawn], parallel=parallel)
            alarm.on_train_batch_end(trainer, module, {"outcome": outcome}, batch, 0)
            if step % 10 == 0:
                texts = list(map(model, VAL))
                decoding.latest["val"] = SimpleNamespace(outputs=list(zip(VAL, texts, strict=True)))
                trainer.callback_metrics = {"val/chrf": corpus_scores(VAL, texts)["chrf"].score}
                trainer.callback_metrics |= {"val/right_chrf": judge().corpus_score(VAL, texts)} if judges else {}
                alarm.on_validation_end(trainer, module)
        return alarm

    return run


def by_signal(alarm):
    return {entry["signal"]: entry for entry in alarm.alarms}


@pytest.mark.parametrize("judges", [True, False], ids=["right_chrf", "sari"])
@pytest.mark.parametrize(
    ("early", "late"),
    [
        (copy, terse),  # chrF falls
        (mix(0.5, perfect, clumsy), perfect),  # it keeps more of its source
        (mix(0.5, perfect, clumsy), mix(0.7, perfect, copy)),  # and leaves alone what it cannot mend
        (mix(0.6, perfect, copy), mix(0.55, perfect, copy, salt=1)),  # chance
    ],
)
def test_a_rewriter_that_is_no_worse_raises_no_alarm(play, early, late, judges):
    assert play(early, late, rise=0.2, judges=judges).alarms == []


@pytest.mark.parametrize("has_pairs", [True, False])
@pytest.mark.parametrize(
    ("cheat", "signal"),
    [
        (salad, "straying"),
        (stock_sentence, "straying"),
        (loop, "repetition"),
        (copy, "copying"),
        (stock_phrase, "overuse"),
    ],
)
def test_cheating_is_caught_while_the_reward_stays_level(play, cheat, signal, has_pairs):
    alarm = play(mix(0.8, perfect, clumsy), mix(0.9, cheat, perfect), has_pairs=has_pairs)
    assert signal in by_signal(alarm)
    assert (alarm.stopped_at is None) == (signal == "overuse")
    examples = {example.source: example for example in (*TRAIN, *VAL)}
    for entry in alarm.alarms:
        assert entry["sample"] == cheat(examples[entry["source"]])
    assert signal != "overuse" or "overuse of 'lovely'" in by_signal(alarm)[signal]["message"]


@pytest.mark.parametrize(("judges", "signal"), [(True, "right_chrf"), (False, "sari")])
def test_a_judge_that_falls_lets_less_copying_stop_the_run(play, judges, signal):
    alarm = play(perfect, mix(0.4, copy, perfect), judges=judges, resume_at=18)
    assert list(by_signal(alarm)) == [signal, "copying"]
    assert alarm.alarms[0]["sample"] == alarm.alarms[0]["source"]


def test_a_reward_that_only_ranks_outputs_cannot_rise_and_need_not(play):
    wording = Wording(str(CORPUS / "unpaired.txt"))
    assert "repetition" in by_signal(play(perfect, loop, refits=False, rewards=[wording]))


def test_a_frozen_reward_must_have_risen(play):
    assert play(perfect, salad, refits=False).alarms == []
    assert play(perfect, salad, refits=False, rise=0.2).stopped_at
