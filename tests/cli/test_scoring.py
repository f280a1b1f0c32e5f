import re
from pathlib import Path

import pytest
import sacrebleu
import transformers as hf

from tests.cli.runs import contents, logged, scripted


@pytest.fixture
def _run(seqrl, fit):
    """A run whose starting, best (step 1) and last (step 4) models all differ."""
    seqrl(f"{fit} --trainer.max_steps 4 --trainer.val_check_interval 1 --model.optimizer.lr 0.05 {scripted(1)}")


def lines(path):
    return Path(path).read_text().splitlines()


@pytest.mark.usefixtures("_run")
def test_validate_scores_the_weights_that_it_is_asked_for(seqrl, tiny_folder):
    losses, earlier = {step: f"{loss:.3f}" for step, loss in logged("val/ce_loss")}, contents()
    assert len(set(losses.values())) == 5
    start = f"--model.translator.name {tiny_folder()}"
    for option, step in {"": 1, start: 0, "--ckpt_path best": 1, "--ckpt_path last": 4}.items():
        assert re.search(rf"val ce_loss +{losses[step]}", seqrl(f"validate --config run/config.yaml {option}").out)
    assert contents() == earlier


@pytest.mark.usefixtures("_run")
def test_only_a_run_s_own_outputs_land_in_its_folder(seqrl, refusal, tiny_folder):
    predict = "predict --config run/config.yaml --data.predict all.en --keep_incomplete true"
    assert "name another file with --output" in refusal(f"{predict} --model.translator.name {tiny_folder()}")
    seqrl(f"{predict} --model.translator.name {tiny_folder()} --output untrained.txt")
    seqrl(f"{predict} --model.translator.name run/model --output trained.txt")
    seqrl(predict)
    assert lines("run/predictions.txt") == lines("trained.txt") != lines("untrained.txt")
    Path("other.yaml").write_text("model: {translator: {name: run/model}}")
    assert "began with another model" in refusal(f"{predict} --config other.yaml")


def test_predict_replaces_nobody_s_file_and_passes_off_no_cut_line(seqrl, refusal, tiny_folder):
    predict = f"predict --model.translator.name {tiny_folder()} --data.predict test.en --decoding.search.max_len_b 4"
    references = lines("val.de")
    assert "exists already" in refusal(f"{predict} --output val.de")
    assert lines("val.de") == references
    assert "use seqrl translate" in refusal(f"{predict} --output de.csv")
    seqrl(f"{predict} --output val.de --overwrite true --decoding.search.allowed_outputs [a]")
    assert lines("val.de") == ["a"] * 4
    assert "4 line(s) are left blank" in refusal(f"{predict} --output cut.de --decoding.search.word_reward 99")
    assert lines("cut.de") == [""] * 4


@pytest.mark.usefixtures("_run")
def test_predict_test_and_plain_transformers_agree(seqrl):
    options = "--config run/config.yaml --ckpt_path best --data.test [test.en,test.de]"
    assert seqrl(f"predict {options} --keep_incomplete true").out == "4 translations are in run/predictions.txt\n"
    translations = lines("run/predictions.txt")
    tokenizer = hf.AutoTokenizer.from_pretrained("run/model")
    inputs = tokenizer(lines("test.en"), padding=True, return_tensors="pt")
    ids = hf.AutoModelForSeq2SeqLM.from_pretrained("run/model").generate(**inputs, max_length=9, min_new_tokens=1)
    assert translations == [text.strip() for text in tokenizer.batch_decode(ids, skip_special_tokens=True)]
    chrf = sacrebleu.corpus_chrf(translations, [lines("test.de")]).score
    assert chrf > 0
    assert re.search(rf"test chrF +{chrf:.2f} +nrefs:1", seqrl(f"test {options}").out)


@pytest.mark.filterwarnings("ignore:.*sacremoses")
def test_a_model_needs_no_run_and_blank_lines_keep_their_place(seqrl, tiny_folder):
    model = f"--model.translator.name {tiny_folder('marian')} --decoding.search.max_len_b 8"
    Path("new.en").write_text("cat sat\n\ndog ran\n")
    seqrl(f"predict {model} --data.predict new.en --output out/greedy.de --keep_incomplete true")
    seqrl(
        f"predict {model} --data.predict new.en --output out/long.de --decoding.search.min_len 8 --keep_incomplete true"
    )
    assert [bool(line) for line in lines("out/greedy.de")] == [True, False, True]
    assert len(lines("out/long.de")[2]) > len(lines("out/greedy.de")[2])
    assert "test BLEU" in seqrl(f"test {model} --data.test [test.en,test.de]").out
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("validate", "data.val"),
        ("test", "data.test"),
        ("predict", "data.predict"),
        ("test --data.test test.en", "data.test has no references"),
        ("predict --data.predict test.en --output test.en/out", "output: cannot write"),
    ],
)
def test_a_command_names_what_it_lacks(refusal, tiny_folder, line, named):
    assert named in refusal(f"{line} --model.translator.name {tiny_folder()}")
