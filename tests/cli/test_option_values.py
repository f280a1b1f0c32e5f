"""YAML in configs and flags."""

from functools import partial
from pathlib import Path
from typing import Any

import pytest
import yaml
from jsonargparse import ActionYesNo

from seqrl.cli.main import new_parser
from seqrl.data import Corpus, FileFormat
from seqrl.data.readers.yaml_files import read_yaml
from seqrl.errors import InputError
from seqrl.rewards import Reward
from seqrl.search import SearchOptions
from tests.cli.runs import steps

LOOKALIKES = ["no", "NO", "on", "true", "1e-4", "1.5e3", "007", "0x1F", "1_000", "1.10", "12:30", "2024-01-01", ".inf"]
ALIASES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(12))
REFUSED = {
    "a block twice": ("x:\n  a: 1\nx:\n  b: 1\n", "bad.yaml: the key 'x' is given twice, on lines 1 and 3"),
    "a key twice": ("x:\n- a: 1\n- a: 1\n  b: 2\n  'a': 3\n", "bad.yaml: the key 'x.a' .* lines 3 and 5"),
    "with and without a dot": ("x.a: 1\nx: {a: 2}\n", "bad.yaml: the key 'x.a' .* lines 1 and 2"),
    "aliases": (ALIASES, "bad.yaml:5: the aliases stand for more than 10,000 values"),
    "merges": (MERGES, "bad.yaml:5: the aliases stand for more than 10,000 values"),
    "recursion": ("x: &x [1, *x]\n", r"bad.yaml:1: the alias \*x is inside"),
    "depth": ("x: " + "[" * 500 + "]" * 500, "bad.yaml:1: this is nested more than 50 deep"),
    "depth by aliases": (
        "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60)),
        "bad.yaml:50: this is nested",
    ),
}


def new():
    parser = new_parser("translate")
    parser.add_class_arguments(FileFormat, instantiate=False)
    parser.add_class_arguments(SearchOptions, "search")
    parser.add_argument("--switch", action=ActionYesNo, nargs="?", default=False)
    types = {"text": str | None, "prefixes": dict[str, str], "free": dict[str, Any], "reward": Reward}
    for name, kind in (types | {"train": str | list[str] | list[Corpus]}).items():
        parser.add_argument(f"--{name}", type=kind)
    return parser


def options(*words, config=None):
    if config is not None:
        Path("my.yaml").write_text(config)
    return new().parse_args([*["--config", "my.yaml"] * (config is not None), *words])


@pytest.mark.parametrize("word", LOOKALIKES)
def test_an_unquoted_word_is_text_where_text_is_meant_and_is_dumped_so(word):
    config = f"text: {word}\nreward: {{class_path: BLEU, init_args: {{name: {word}}}}}"
    flags = ["--train", f"[{{files: [{word}], target_lang: {word}}}]", "--search.allowed_outputs", f"[{word}, a]"]
    given = options(*flags, config=config)
    dumped = new().dump(given)
    for found in (given, options(config=dumped)):
        texts = found.text, found.reward.init_args.name, found.train[0].files[0], found.train[0].target_lang
        assert (*texts, found.search.allowed_outputs[0]) == (word,) * 5
    assert yaml.safe_load(dumped)["text"] == yaml.safe_load(dumped)["reward"]["init_args"]["name"] == word


def test_norwegian_is_a_column_and_a_key():
    found = options("--columns", "{source: en, target: no}", "--prefixes", "{no: 'Norsk: ', off: a}")
    assert (found.columns, found.prefixes) == ({"source": "en", "target": "no"}, {"no": "Norsk: ", "off": "a"})


def test_booleans_and_numbers_stay_what_they_are():
    config = "quoted: no\nswitch: on\ncolumns: {source: 2}\nsearch: {sampling: yes, temperature: 5e-1}\n"
    found = options("--free", "{a: no, b: {c: [off, 1e-4], 0: d}}", config=config)
    assert (found.quoted, found.switch, found.search.sampling, found.search.temperature) == (False, True, True, 0.5)
    assert (found.columns, found.free) == ({"source": 2}, {"a": False, "b": {"c": [False, 0.0001], 0: "d"}})


@pytest.mark.parametrize("text", ["en: Hi\nde: Hallo\nen: {source}\nde:", "{source}", "#1", "[a] b", "*", "a: b"])
def test_text_need_not_be_good_yaml(text):
    assert options("--text", text).text == options(config=yaml.safe_dump({"text": text})).text == text


def test_a_config_is_utf8_whatever_the_locale(monkeypatch):
    monkeypatch.setattr("jsonargparse._paths.open", partial(open, encoding="cp1252"), raising=False)  # as on Windows
    Path("my.yaml").write_text("text: Übersetze\nsearch: search.yaml", encoding="utf-8")
    Path("search.yaml").write_text("allowed_outputs: [Tür]", encoding="utf-8")
    found = options("--config", "my.yaml")
    assert (found.text, found.search.allowed_outputs) == ("Übersetze", ["Tür"])


def test_a_merged_key_may_be_overridden():
    config = "free:\n  a: &a {x: 1, y: 2}\n  b: {<<: *a, x: 3}\n"
    assert options(config=config).free == read_yaml(Path("my.yaml"))["free"] == yaml.safe_load(config)["free"]


@pytest.mark.parametrize("kind", REFUSED)
def test_yaml_that_loses_a_value_or_has_no_bound_is_refused_in_any_file(kind):
    text, message = REFUSED[kind]
    Path("bad.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_yaml(Path("bad.yaml"))
    for words, config in [(["--config", "bad.yaml"], None), (["--search", "bad.yaml"], None), ([], "search: bad.yaml")]:
        with pytest.raises(InputError, match=message):
            options(*words, config=config)


@pytest.mark.parametrize("flag", [("--columns", "{source: a, source: b}"), ("--train", "[{files: a, files: b}]")])
def test_a_key_twice_in_a_flag_is_refused(flag):
    with pytest.raises(InputError, match="is given twice"):
        options(*flag)


@pytest.mark.parametrize("start", ["fit --config", "fit --model.objective", "translate -c", "score -c", "compare a -c"])
def test_every_command_refuses_a_key_twice(refusal, start):
    Path("bad.yaml").write_text("trainer:\n  max_steps: 100\ntrainer:\n  devices: 1\n")
    assert "bad.yaml: the key 'trainer' is given twice, on lines 1 and 3" in refusal(f"{start} bad.yaml")


def test_a_run_in_a_folder_named_like_a_number_resumes(seqrl, fit):
    seqrl(f"{fit} --trainer.default_root_dir 1e-4")
    config = Path("1e-4/config.yaml")
    assert "default_root_dir: '1e-4'" in config.read_text()
    Path("unquoted.yaml").write_text(config.read_text().replace("'1e-4'", "1e-4"))  # as release 0.1 stored it
    seqrl(f"fit --config {config} --ckpt_path last --trainer.max_steps 3")
    seqrl("fit --config unquoted.yaml --ckpt_path last --trainer.max_steps 4")
    assert steps("val/bleu", "1e-4")[-1] == 4
