"""A body of text as a reward."""

import math
from dataclasses import make_dataclass

import pytest

from seqrl.criteria import NoBaseline
from seqrl.data import FileFormat
from seqrl.errors import InputError
from seqrl.objective import Objective
from seqrl.records import Example
from seqrl.reranking import rerank
from seqrl.rewards import AtLeast, ChrF, Guarded, Wording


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
    # 0.5 times. So each of the three adds log((1.5 + 0.5) / (0.5 + 0.5)) to the difference, and counts a quarter.
    first = 1 / (1 + math.exp(-3 * math.log(2) / 4 / 2))
    assert shares(wording(*["Frau"] * 75, *["Dame"] * 25), "Frau", "Dame") == pytest.approx([first, 1 - first])


def test_a_phrase_stops_paying_once_the_model_writes_it_too_often(wording):
    reward = wording(*["eine Frau steht"] * 75, *["eine Dame steht"] * 25)
    for often, pays in ((10, True), (75, None), (95, False)):
        reward.recent = []
        reward.remember(10 * (["eine Frau steht"] * often + ["eine Dame steht"] * (100 - often)))
        share, _ = shares(reward, "eine Frau steht", "eine Dame steht")
        assert share == pytest.approx(0.5, abs=0.01) if pays is None else abs(share - 0.5) > 0.1
        assert pays is None or (share > 0.5) == pays


@pytest.mark.parametrize("spoiled", ["eine Frau steht an an an an", "steht Frau eine", "eine Frauenfrau steht"])
def test_garbled_text_loses(wording, spoiled):
    reward = wording(*["eine Frau steht", "ein Mann steht an der Bar"] * 50)
    intact, garbled = shares(reward, "eine Frau steht", spoiled)
    assert intact > 1.2 * garbled


def test_a_sample_earns_nothing_for_differing_from_the_others(wording):
    reward = wording(*["ein Mann steht da"] * 100)
    reward.remember(["ein Mann steht da"] * 100)
    intact, *_, swapped = shares(reward, *(f"ein rotes Einrad {verb}" for verb in "abc"), "ein Einrad rotes a")
    assert swapped <= intact + 1e-6


def test_old_outputs_are_forgotten(wording, monkeypatch):
    monkeypatch.setattr("seqrl.rewards.lexical.wording.REMEMBERED", 3)
    reward = wording(*["a"] * 100)
    reward.remember("ab"), reward.remember("cd")
    assert reward.recent == ["b", "c", "d"]


def test_what_cannot_work_is_refused(wording, monkeypatch):
    with pytest.raises(InputError, match=r"texts\.txt has 99 text"):
        wording(*["a"] * 99, "")
    with pytest.raises(InputError, match="cannot be a metric"):
        wording(*["a"] * 100).corpus_score([Example("")], ["a"])
    monkeypatch.setattr("seqrl.rewards.lexical.wording.MOST_TEXTS", 100)
    with pytest.raises(InputError, match="over 100 texts"):
        wording(*["a"] * 101)


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        (lambda reward: AtLeast(reward, 0.5), "AtLeast judges one"),
        (lambda reward: AtLeast(Guarded(reward), 0.5), "AtLeast judges one"),
        (lambda reward: Objective([ChrF()], keep=reward), "keep judges one"),
        (lambda reward: Objective([reward], NoBaseline(), rl_k=1), "Raise rl_k"),
    ],
)
def test_a_use_with_one_output_is_refused_before_training(wording, use, advice):
    with pytest.raises(InputError, match=f"'wording' compares a source's outputs.* {advice}"):
        use(wording(*["a"] * 100))


def test_it_reranks_only_once_it_knows_the_models_outputs(wording):
    reward, candidate = wording(*["eine Frau"] * 100), make_dataclass("Candidate", ["text", "utility"])
    candidates = [[candidate("eine Dame", None), candidate("eine Frau", None)]]
    with pytest.raises(InputError, match="remember"):
        rerank(Guarded(reward), ["a woman"], candidates)
    reward.remember(["eine Dame"] * 100)
    assert rerank(reward, ["a woman"], candidates)[0][0].text == "eine Frau"


@pytest.mark.parametrize(
    ("file", "given", "message"),
    [
        ("pairs.tsv", "pairs.tsv", "is a table"),
        ("folder/pairs.tsv", "folder", "has sources and their translations"),
        ("de.po", "de.po", "has sources and their translations"),
    ],
)
def test_the_sources_of_pairs_are_not_taken_for_the_wanted_texts(tmp_path, file, given, message):
    pairs = "source\ttarget\n" + "woman\tFrau\n" * 100
    units = "".join(f'msgid "woman {n}"\nmsgstr "Frau {n}"\n\n' for n in range(100))
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(units if file.endswith(".po") else pairs)
    with pytest.raises(InputError, match=message):
        Wording(str(tmp_path / given))


def test_a_named_column_counts_as_its_lines_do(wording, tmp_path):
    (path := tmp_path / "pairs.csv").write_text("source,target\n" + "Dame,Frau\n" * 100 + "Dame,\n")
    reward = Wording(str(path), FileFormat({"text": "target"}))
    assert shares(reward, "Frau", "Dame") == shares(wording(*["Frau"] * 100), "Frau", "Dame")
