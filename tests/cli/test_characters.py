"""`fit` adds the characters that its corpora and rules need."""

import json
from pathlib import Path

import pytest
import transformers as hf
import yaml

PAIRS = [("open it", "öffnen"), ("a café", "ein lokal"), ("łukasz ≤ me", "łukasz ≤ ich"), ("why", "wieso\xa0so")]


@pytest.fixture
def fit(fit):
    write(PAIRS)
    return f"{fit} --data.train pairs.tsv --model.translator.protect true"


def write(pairs):
    Path("pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in [("source", "target"), *pairs]), encoding="utf-8")


def added(run="run"):
    config = yaml.safe_load(Path(run, "config.yaml").read_text(encoding="utf-8"))
    return config["model"]["translator"]["init_args"]["add_tokens"]


def pattern(**arguments):
    Path("rules.yaml").write_text(
        json.dumps([{"rate": 1e-9, "guard": {"class_path": "Pattern", "init_args": arguments}}])
    )
    return "--model.objective.requirements rules.yaml --trainer.limit_val_batches 0"


def test_it_adds_what_is_written_or_translated_and_not_what_is_copied(seqrl, fit):
    printed = seqrl(fit).err
    assert added() == ["\xa0", "é", "ö"]
    assert "add_tokens: \\xa0 é ö" in printed
    tokenizer = hf.AutoTokenizer.from_pretrained("run/model")
    assert tokenizer.decode(tokenizer.encode("öl\xa0café"), skip_special_tokens=True) == "öl\xa0café"


def test_an_empty_list_adds_none(seqrl, fit):
    seqrl(f"{fit} --model.translator.add_tokens []")
    assert added() == []


def test_a_checkpoint_keeps_its_characters_when_the_corpus_has_changed(seqrl, fit):
    seqrl(fit)
    write([*PAIRS, ("apples", "äpfel")])
    seqrl(f"{fit} --ckpt_path last --trainer.max_steps 3")
    seqrl(f"{fit.replace('fit', 'validate', 1)} --ckpt_path best")
    assert "ä" not in hf.AutoTokenizer.from_pretrained("run/model").get_vocab()


def test_the_runs_config_gives_the_same_model_again(seqrl, fit):
    seqrl(f"{fit} --model.translator.lora.rank 2")
    seqrl("fit --config run/config.yaml --trainer.default_root_dir again")
    assert Path("run/model/model.safetensors").read_bytes() == Path("again/model/model.safetensors").read_bytes()


def test_a_kl_model_gets_them_too(seqrl, fit, tiny_folder):
    seqrl(f"{fit} --model.objective.kl_weight 0.1 --model.objective.kl_model {tiny_folder()}")


def test_thousands_are_added_and_few_are_named(seqrl, fit):
    signs = [chr(0x4E00 + number) for number in range(3000)]
    write([(f"line {'a' * (start // 100)}", "".join(signs[start : start + 100])) for start in range(0, 3000, 100)])
    assert "and 2,970 more" in seqrl(f"{fit} --model.translator.target_lang zh").err
    assert added() == signs


def test_it_adds_what_a_rule_asks_for_and_not_what_it_forbids(seqrl, fit):
    write([("a", "b"), ("c", "d")])
    seqrl(f"{fit} " + pattern(require=r"(?i)\bü\w{2,3}[à-ÿ]|\N{SECTION SIGN}(?!ß)", forbid=r"ñ|[^\u00a0]x|a(?!ç)"))
    assert added() == ["\xa0", "§", "ç", "ü"]


def test_it_adds_what_a_glossary_asks_for(seqrl, fit):
    write([("oil", "b"), ("c", "d")])
    Path("terms.tsv").write_text("source\ttarget\noil\töl\nnaïve\tnaiv\n", encoding="utf-8")
    guard = {"class_path": "Terms", "init_args": {"glossary": "terms.tsv", "references_decide": False}}
    Path("rules.yaml").write_text(json.dumps([{"rate": 0.5, "guard": guard}]))
    seqrl(f"{fit} --model.objective.requirements rules.yaml --trainer.limit_val_batches 0")
    assert added() == ["ö"]


def test_a_tokenizer_that_takes_none_is_refused_if_that_matters(seqrl, refusal, fit, tiny_folder):
    fit += f" --model.translator.name {tiny_folder('marian')}"
    assert "1 of 4 references need characters that the model cannot write" in refusal(fit)
    write([*PAIRS, *((f"a {'b' * length}", "c") for length in range(1, 20))])
    assert "requirement 'pattern' need" in refusal(f"{fit} {pattern(require='…')}")
    assert not Path("run").exists()
    seqrl(fit)
