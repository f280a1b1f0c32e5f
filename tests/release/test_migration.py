"""A stored run keeps the defaults that it had, however it is resumed."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from jsonargparse import Namespace

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.runs.migrate import migrate
from seqrl.runs.results import RunRecord, read_config
from tests.cli.runs import contents
from tests.release.test_promises import STORED


@pytest.fixture(params=["0.1", "0.2"])  # whose defaults differ from today's
def _stored(request):
    """Its test corpus overlaps with its training corpus, and its languages now make it a translation."""
    shutil.copytree(Path(__file__).with_name(STORED[request.param]), ".", dirs_exist_ok=True)
    Path("test.tsv").write_text("source\ttarget\ncat dog\tkatze hund\n")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config["model"]["translator"] = {"name": "start", "source_prefix": "zz", "source_lang": "en", "target_lang": "de"}
    config["data"]["test"] = "test.tsv"
    del config["alarm"]
    Path("own.yaml").write_text(yaml.safe_dump(config))


def settings(root="run"):
    config, [overlap] = read_config(Path(root)), RunRecord.read(Path(root)).overlaps
    saved = json.loads(Path(root, "model/config.json").read_text())["seqrl"]
    translator = saved | {key: value for key, value in config["model"]["translator"]["init_args"].items() if value}
    return bool(translator.get("protect")), bool(translator.get("split_sentences")), overlap["left_out"]


OLD, NEW = (False, False, 0), (True, True, 1)


@pytest.mark.usefixtures("_stored")
def test_a_run_keeps_its_defaults_each_time_that_the_user_s_own_config_resumes_it(may_miss):
    for steps in (11, 12):
        may_miss(f"fit --config own.yaml --ckpt_path auto --trainer.max_steps {steps}")
        assert settings() == OLD
        assert read_config(Path("run"))["model"]["translator"]["init_args"]["split_sentences"] is False
        assert read_config(Path("run"))["alarm"]["stop"] is False
    may_miss("fit --config own.yaml --ckpt_path auto --trainer.max_steps 13 --data.keep_overlap false")
    assert settings() == (False, False, 1)


@pytest.mark.usefixtures("_stored")
def test_a_run_s_config_repeats_that_run_and_any_other_config_begins_a_new_one(may_miss):
    stored = contents()
    flags = "--data.test test.tsv --model.translator.source_lang en --model.translator.target_lang de"
    may_miss(f"fit --config run/config.yaml {flags} --trainer.max_steps 2 --trainer.default_root_dir again")
    assert settings("again") == OLD
    new = "fit --config own.yaml --trainer.default_root_dir new --ckpt_path auto --trainer.max_steps"
    for steps in (2, 3):
        may_miss(f"{new} {steps}")
        assert settings("new") == NEW
        assert "keeps the defaults" not in may_miss("validate --config new/config.yaml").err
    assert contents() == stored


@pytest.mark.usefixtures("_stored")
def test_the_best_model_is_scored_as_it_was_trained(seqrl):
    assert "keeps the defaults" in seqrl("validate --config own.yaml").err


def po(language, target):
    header = f'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\nLanguage: {language}\\n"\n\n'
    return f'{header}msgid "cat"\nmsgstr "{target}"\n'


UNIT = '<tu><tuv xml:lang="en"><seg>cat</seg></tuv><tuv xml:lang="de" creationid="{}"><seg>katze</seg></tuv></tu>'
MEMORY = f'<tmx><header srclang="en"/><body>{UNIT.format("anna")}{UNIT.format("MT!")}</body></tmx>'
GUARDED = '[{"class_path":"Guarded","init_args":{"reward":"TER"}}]'


@pytest.mark.usefixtures("_stored")
@pytest.mark.parametrize(
    ("files", "options"),
    [
        ({"a.tmx": MEMORY}, "a.tmx"),
        ({"a.csv": "source,target,seqrl_note\ncat,katze,\ndog,hund,was cut\ndog,x,draft\n"}, "a.csv"),
        ({"a.csv": "source,target,\ncat,katze,\ndog,hund,more\n"}, "a.csv"),
        ({"a/ch.po": po("de_CH", "velo"), "a/de.po": po("de_DE", "rad"), "a/fr.po": po("fr", "chat")}, "a"),
        ({"en.json": '{"a": "cat", "id": "dog"}', "de.json": '{"a": "katze", "id": "hund"}'}, "[en.json,de.json]"),
        ({"a.tsv": "source\ttarget\ncat\tแมวนั่งอยู่\ndog\tหมาวิ่งไป\n"}, f"a.tsv --decoding.metrics {GUARDED}"),
    ],
)
def test_a_run_reads_what_its_release_read(seqrl, files, options):
    Path("a").mkdir()
    for name, text in files.items():
        Path(name).write_text(text)
    seqrl(f"test --config own.yaml --keep_as kept --data.test {options}")
    assert len(Path("run/outputs-kept.jsonl").read_text().splitlines()) == 2
    assert not IS_OLD_RUN.get()


def translator(**given):
    options = ("name", "protect", "protect_terms", "protect_pattern", "split_sentences", "thinking", "add_tokens")
    return Namespace(**dict.fromkeys([*options, "source_prefix", "language_prefixes"]) | given)


def migrated(options, files, **identity):
    exported = {name: torch.tensor(list(text.encode()), dtype=torch.uint8) for name, text in files.items()}
    checkpoint = {"run": {"add_tokens": [], **identity}, "export": {"files": exported}}
    migrate(Namespace(model=Namespace(translator=Namespace(init_args=options))), checkpoint)
    return options, checkpoint["run"]


@pytest.mark.parametrize(
    ("config", "template", "option", "value"),
    [
        ({"seqrl": {"protect": True}}, "", "protect", True),
        ({"seqrl": {}}, "{{ enable_thinking }}", "thinking", True),
        ({"seqrl": {"thinking": False}}, "{{ enable_thinking }}", "thinking", False),
        ({"seqrl": {"chat": False}}, "{{ enable_thinking }}", "thinking", None),
        ({"seqrl": {}, "task_specific_params": {"summarization": {}}}, "", "source_prefix", ""),
        ({"seqrl": {"source_prefix": "x"}, "task_specific_params": {"summarization": {}}}, "", "source_prefix", None),
    ],
)
def test_the_run_s_own_model_says_what_it_used(config, template, option, value):
    options, _ = migrated(translator(), {"config.json": json.dumps(config), "chat_template.jinja": template})
    assert options[option] == value


def test_each_translator_of_a_wrapper_is_migrated():
    Path("protected").mkdir()
    Path("protected/config.json").write_text('{"seqrl": {"protect": true}}')
    members = [translator(name="plain"), translator(name="protected"), translator(protect_terms=["Nimbus"])]
    migrated(Namespace(translators=[Namespace(init_args=member) for member in members]), {})
    assert [member.protect for member in members] == [False, True, True]


def test_added_characters_are_those_that_the_tokenizer_made_of_them():
    tokenizer = json.loads(Path(__file__).with_name("release_0_2").joinpath("start/tokenizer.json").read_text())
    files, given = {"tokenizer.json": json.dumps(tokenizer | {"normalizer": {"type": "NFKC"}})}, list("Ä\xb5…\xa0")
    options, identity = migrated(translator(add_tokens=given), files, add_tokens=given)
    assert options.add_tokens == identity["add_tokens"] == list("Ä\u03bc.")
