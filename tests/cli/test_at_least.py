"""A classifier as a requirement, from training to translating."""

import json
from pathlib import Path

import pytest
import transformers as hf

from seqrl.rewards import Classifier
from seqrl.runs.results import RunRecord
from tests.cli.runs import logged
from tests.cli.test_requirements import rule, write


@pytest.fixture
def batches(monkeypatch):
    """The number of outputs in each call of a classifier."""
    sizes, score = [], Classifier.score
    monkeypatch.setattr(Classifier, "score", lambda self, e, texts: sizes.append(len(texts)) or score(self, e, texts))
    return sizes


@pytest.fixture
def at_least(save_encoder):
    folder = save_encoder(hf.BertForSequenceClassification)

    def write_rule(threshold):
        reward = {"class_path": "Classifier", "init_args": {"model": folder, "label": "LABEL_1"}}
        write(rule(guard="AtLeast", reward=reward, threshold=threshold))
        return folder

    return write_rule


def test_a_run_scores_in_batches_and_publishes_no_path(may_miss, refusal, fit, tiny_folder, at_least, batches):
    folder = at_least(0.5)
    rules = "--model.objective.requirements rules.yaml --model.objective.schedule.likelihood_steps 0"
    may_miss(f"{fit} --model.translator.name {tiny_folder('marian')} {rules}")
    assert len(batches) <= 3 * 2 + 3  # a step's probes, samples and references; the outlook and two validations
    assert logged("train/multiplier/classifier")
    assert f"classifier {folder}" in RunRecord.read(Path("run")).trained_on
    saved = Path("run/model/requirements.yaml").read_text()
    assert "threshold: 0.5" in saved
    assert not any(Path(folder).name.encode() in path.read_bytes() for path in Path("run/model").iterdir())
    assert "model was left out as private" in refusal("translate --model run --input val.en")


def test_check_scores_all_lines_at_once(seqrl, at_least, batches):
    at_least(2)
    with pytest.raises(SystemExit, match=r"Missed: classifier at 0\.0%"):
        seqrl("check --requirements rules.yaml --source all.en --hypotheses all.en --json result.json")
    assert batches == [36]
    assert "below 2" in json.loads(Path("result.json").read_text())["requirements"][0]["failing"][0]["why"]


def test_translate_scores_each_search_at_once(may_miss, command, at_least, batches):
    at_least(2)  # which nothing reaches, so every further search is made
    may_miss(f"{command} --requirements rules.yaml --input test.en --search.beam_size 3 --split_sentences false")
    assert 2 < len(batches) <= 5  # the first outputs, the rest of their beams, and three further searches


def test_labels_are_refused_before_any_work(refusal, fit, save_encoder):
    Path("labels.tsv").write_text("text\tlabel\n" + "the cat\tcat\nthe dog\tdog\n" * 20)
    options = {"labels": "labels.tsv", "label": "cat", "encoder": save_encoder(hf.BertForMaskedLM)}
    write(rule(guard="AtLeast", reward={"class_path": "Classifier", "init_args": options}, threshold=0.5))
    assert "AtLeast needs a Classifier with a model" in refusal(f"{fit} --model.objective.requirements rules.yaml")


def test_a_model_remembers_a_threshold_and_that_it_rewrites(may_miss, fit):
    reward = {"class_path": "ChrF", "init_args": {"compare_with": "source"}}
    write(rule(guard="AtLeast", reward=reward, threshold=0.3), rule(guard="CopiedSource"))
    may_miss(f"{fit} --model.objective.requirements rules.yaml --data.train [train.en,train.en]")
    assert "rewriting: true" in Path("run/model/requirements.yaml").read_text()
    assert (
        "chrf still fails"
        in may_miss("translate --model run --input val.en --search.max_len_b 2 --keep_incomplete true").err
    )
