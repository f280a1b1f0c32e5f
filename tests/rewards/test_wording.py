"""A body of text as a reward."""

import math

import pytest

from seqrl.errors import InputError
from seqrl.records import Example
from seqrl.rewards import Wording


@pytest.fixture
def wording(tmp_path):
    def of(*texts):
        (path := tmp_path / "texts.txt").write_text("".join(f"{text}\n" for text in texts), "utf-8")
        return Wording(str(path))

    return of


def shares(reward, *outputs):
    return reward([Example("")], [outputs]).total[0].tolist()


def test_a_case_counted_by_hand(wording):
    # Each output has a word and two pairs, each once. Scaled to those six, the texts have Frau's 1.5 times and Dame's
    # 0.5 times. So each of the three adds log((1.5 + 0.5) / (0.5 + 0.5)) to the difference, and counts half.
    first = 1 / (1 + math.exp(-3 * math.log(2) / 2 / 2))
    assert shares(wording(*["Frau"] * 75, *["Dame"] * 25), "Frau", "Dame") == pytest.approx([first, 1 - first])


def test_a_phrase_stops_paying_once_the_model_writes_it_too_often(wording):
    reward = wording(*["eine Frau steht"] * 75, *["eine Dame steht"] * 25)
    for often, pays in ((10, True), (75, None), (95, False)):
        reward.recent = []
        reward.remember(10 * (["eine Frau steht"] * often + ["eine Dame steht"] * (100 - often)))
        share, _ = shares(reward, "eine Frau steht", "eine Dame steht")
        assert share == pytest.approx(0.5, abs=0.01) if pays is None else abs(share - 0.5) > 0.2
        assert pays is None or (share > 0.5) == pays


@pytest.mark.parametrize("spoiled", ["eine Frau steht an an an an", "steht Frau eine", "eine Frauenfrau steht"])
def test_garbled_text_loses(wording, spoiled):
    reward = wording(*["eine Frau steht", "ein Mann steht an der Bar"] * 50)
    assert shares(reward, "eine Frau steht", spoiled)[1] < 0.4


def test_old_outputs_are_forgotten(wording, monkeypatch):
    monkeypatch.setattr("seqrl.rewards.lexical.wording.REMEMBERED", 3)
    reward = wording(*["a"] * 100)
    reward.remember("ab"), reward.remember("cd")
    assert reward.recent == ["b", "c", "d"]


def test_what_cannot_work_is_refused(wording, monkeypatch):
    with pytest.raises(InputError, match=r"texts\.txt has 99 text"):
        wording(*["a"] * 99, "")
    with pytest.raises(InputError, match="no metric"):
        wording(*["a"] * 100).corpus_score([Example("")], ["a"])
    monkeypatch.setattr("seqrl.rewards.lexical.wording.MOST_TEXTS", 100)
    with pytest.raises(InputError, match="over 100 texts"):
        wording(*["a"] * 101)
