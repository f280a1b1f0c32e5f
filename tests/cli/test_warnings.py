"""Text that would be lost, and options without effect, get one warning each."""

import json
import re
import warnings
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
from transformers import BertForMaskedLM, BertForSequenceClassification

from seqrl.api.messages import tidy_messages
from seqrl.cli import main
from seqrl.data import Corpus
from seqrl.data.lost_text import LostText
from seqrl.lightning import DecodingCallback, TranslationData
from seqrl.models import PerPair
from seqrl.records import Example
from seqrl.search import SearchOptions

UNKNOWN = "turns into <unk>"
ODD = "a {cat}\na dog\n{ñ\nyes</s> <pad>\n"


def warnings_of(printed, word):
    return [line for line in printed.err.splitlines() if word in line]


@pytest.mark.parametrize(
    "line",
    [
        "translate --model MODEL --input odd.en --buffer_size 1 --search.max_len_b 3 --keep_incomplete true",
        "predict --data.predict odd.en --output out.de --keep_incomplete true",
        "validate --data.val [odd.en,test.de]",
        "test --data.test [test.en,odd.en]",
    ],
)
def test_each_command_names_the_characters_and_counts_their_lines(seqrl, tiny_folder, line):
    Path("odd.en").write_text(ODD)
    line += "" if "MODEL" in line else " --model.translator.name MODEL --decoding.search.max_len_b 3"
    printed = seqrl(line.replace("MODEL", str(tiny_folder())))
    [unknown], [special] = warnings_of(printed, UNKNOWN), warnings_of(printed, "special tokens")
    assert re.search(r"in 3 line\(s\) \(\S+:1, \S+:3, \S+:4\): ", unknown)
    assert {"{", "}", "ñ"} <= set(unknown.split())
    assert "seqrl fit --model.translator.add_tokens" in unknown
    assert re.search(r"in 1 line\(s\) \(\S+:4\): </s> <pad> ", special)


def test_the_callback_warns_once_of_its_own_examples(tiny, caplog):
    trainer = type("Trainer", (), {"is_global_zero": True})
    callback = DecodingCallback([Example("a ñ", ["a"])], tiny())
    for stage in ("fit", "validate"):
        callback.setup(trainer, None, stage)
    assert caplog.text.count('add_tokens=["ñ"]') == 1


def test_barred_references_are_named(tiny, caplog):
    translator = tiny("whisper")
    [banned] = translator.vocabulary.tokenize(["z"])
    translator.codec.vocabulary = replace(translator.vocabulary, banned=tuple(banned[-1:]))
    lost_text = LostText(translator)
    lost_text.watch([Example("z.wav", ["a"], origin="t:1"), Example("ñ.wav", ["a z"], origin="t:2")])
    lost_text.warn("t")
    [message] = caplog.messages
    assert "barred from writing, in 1 line(s) (t:2): z " in message


def test_each_pairs_model_is_asked_about_its_own_lines(tiny, caplog):
    models = (
        tiny(source_lang="en", target_lang="de", add_tokens=["ä"], protect=False),
        tiny(source_lang="en", target_lang="fr", protect=False),
    )
    lost_text = LostText(PerPair(models))
    lost_text.watch([Example("ä", origin=code, source_lang="en", target_lang=code) for code in ("de", "fr")])
    lost_text.warn("t")
    assert "in 1 line(s) (fr): ä " in caplog.text


@pytest.mark.parametrize(
    "line",
    [
        "score --reward REWARD --source a.txt --hypotheses a.txt",
        "audit --reward REWARD --source a.txt --references a.txt",
        "compare a.txt a.txt --source a.txt --rewards [REWARD]",
        "COMMAND --input a.txt --buffer_size 1 --search.beam_size 2 --search.allowed_outputs [a] --rerank REWARD",
        "FIT --data.train [a.txt,a.txt] --model.objective.rewards [REWARD]",
        "FIT --data.val [a.txt,a.txt] --decoding.metrics [REWARD]",
    ],
    ids=lambda line: "-".join(line.split()[:2]),
)
def test_each_command_names_what_an_evaluator_cannot_read(seqrl, command, fit, save_encoder, capsys, line):
    Path("a.txt").write_text("a\na ñ\nñ ñ\n")
    evaluator = save_encoder(BertForSequenceClassification, num_labels=1)
    reward = json.dumps({"class_path": "CrossEncoder", "init_args": {"model": str(evaluator)}}, separators=",:")
    line = line.replace("COMMAND", command).replace("FIT", fit).replace("REWARD", reward)
    with pytest.raises(SystemExit, match="nothing was tested") if line.startswith("audit") else nullcontext():
        main(line.split())
    [warning] = warnings_of(capsys.readouterr(), "'cross_encoder' lacks")
    assert "in 2 line(s) (a.txt:2, a.txt:3): ñ " in warning


@pytest.mark.parametrize("task", ["pretraining --data.train a.tsv", "evaluator --data.train.parallel a.tsv"])
def test_an_encoders_training_names_what_it_cannot_read(seqrl, save_encoder, task):
    Path("a.tsv").write_text("source\ttarget\na a\ta a a\na\ta ñ a\n")
    options = "--trainer.max_steps 1 --trainer.default_root_dir run --report false"
    printed = seqrl(f"fit --task {task} --model.encoder.name {save_encoder(BertForMaskedLM)} {options}")
    [warning] = warnings_of(printed, "the encoder lacks")
    assert "in 1 line(s) (a.tsv:3): ñ " in warning


def test_an_output_with_a_gap_is_reported(seqrl, command, tiny):
    unk = tiny("marian").vocabulary.unk
    [warning] = warnings_of(seqrl(f"{command} --search.prefix_tokens [{unk}] --buffer_size 2"), "has a gap")
    assert "5 line(s) (in.txt:1, in.txt:2, in.txt:4, ...)" in warning
    Path("odd.en").write_text("a dog\n{ñ\n")
    [warning] = warnings_of(seqrl(f"{command} --search.prefix_tokens [{unk}] --input odd.en"), "has a gap")
    assert "1 line(s) (odd.en:1)" in warning  # the other has a warning of its own
    assert not warnings_of(seqrl(f"{command} --search.bad_words_ids [[{unk}]]"), "has a gap")


def test_unwritable_forms_of_all_buffers_get_one_warning(seqrl, command):
    lines = ({"source": "a dog", "constraints": [[form, "a"]]} for form in ("öl", "ja", "maß"))
    Path("in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    printed = seqrl(f"{command} --input in.jsonl --search.beam_size 2 --buffer_size 1")
    [warning] = warnings_of(printed, "other forms")
    assert re.search(r"2 line\(s\) \(in.jsonl:1, in.jsonl:3\).*cannot write 'öl', 'maß'", warning)


@pytest.mark.parametrize(("term", "count"), [("dog", 0), ("bike", 1)])
def test_a_glossary_is_called_idle_only_if_no_buffer_has_a_term(seqrl, command, term, count):
    Path("terms.tsv").write_text(f"source\ttarget\n{term}\thund\n")
    printed = seqrl(f"{command} --search.beam_size 2 --buffer_size 1 --rerank TermAccuracy --rerank.glossary terms.tsv")
    assert len(warnings_of(printed, "no source has a term")) == count


def test_a_warning_is_shown_once_though_the_filters_change(capsys):
    with tidy_messages():
        for _ in range(2):
            warnings.simplefilter("default")
            warnings.warn("again", stacklevel=1)
    assert capsys.readouterr().err == "warning: again\n"


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--batch_size 64 --buffer_size 10 --no_split_sentences", "batch_size"),
        ("--search.beam_size 2 --mbr ChrF --mbr.weight 0", "mbr"),
        ("--search.temperature 0.7", "search.temperature"),
        ("--search.len_penalty 2", "search.len_penalty"),
        ("--search.beam_size 2 --search.constraints ordered", "search.constraints"),
        ("--input in.tsv --format jsonl --search.score_reference true --search.max_len_b 9", "search.max_len_b"),
        ("--search.temperature 0.7 --search.len_penalty 2 --format jsonl", None),
        ("--search.temperature 0.7 --search.word_reward 1", None),
        ("--buffer_size 1", None),
    ],
)
def test_translate_warns_of_an_option_without_effect(seqrl, command, options, named):
    Path("in.tsv").write_text("source\ttarget\na dog\tein Hund\n")
    found = warnings_of(seqrl(f"{command} {options}"), "has no effect")
    assert [line.partition("warning: ")[2].split()[0] for line in found] == ([named] if named else [])


def test_training_warns_of_options_without_effect(seqrl, tiny_folder, caplog):
    with pytest.warns(UserWarning, match="nbest has no effect"):
        DecodingCallback(search=SearchOptions(2, nbest=2))
    with pytest.warns(UserWarning, match="temperature has no effect"):
        DecodingCallback(search=SearchOptions(temperature=2))
    TranslationData([Corpus("a.tsv", weight=2)], test=[Corpus("b.tsv", name="news")])
    assert [text.partition(" has no effect")[0] for text in caplog.messages] == [
        "data.train: weight",
        "data.test: name",
    ]
    Path("in.jsonl").write_text('{"source": "a dog", "prefix": "ein"}\n')
    predict = f"predict --model.translator.name {tiny_folder()} --decoding.search.max_len_b 3 --output out.de"
    assert (
        "'prefix' of data.predict has no effect"
        in seqrl(f"{predict} --data.predict in.jsonl --keep_incomplete true").err
    )
