import json
import shlex
from statistics import fmean

import pytest

from seqrl.data import Corpus, read_corpus
from seqrl.errors import InputError
from seqrl.lightning import TranslationData, TranslatorModule

PAIRS = [("a dog", "ein hund"), (" ", "nichts"), ("no", ""), ("long " * 9, "lang"), ("yes", "ja")]


@pytest.fixture
def module(tiny):
    return TranslatorModule(tiny(max_length=20))


def test_training_leaves_out_empty_and_long_pairs_and_says_where(table, module, caplog):
    path = table(PAIRS)
    data = TranslationData(path)
    data.load("fit", module)
    assert [example.source for example in data.examples["train"]] == ["a dog", "yes"]
    assert f"2 of 5 examples of data.train with an empty side: {path}:3, {path}:4" in caplog.text
    assert f"max_length: {path}:5" in caplog.text


def test_validation_refuses_a_long_pair_rather_than_skip_it(table, module):
    with pytest.raises(InputError, match=r"val\.tsv:5 .* max_length"):
        TranslationData(table(PAIRS), table(PAIRS, "val")).load("fit", module)


@pytest.mark.parametrize(("val_size", "expected"), [(None, 3), (10, 10), (0, 0)])
def test_the_held_out_part_is_never_trained_on(table, module, val_size, expected):
    data = TranslationData(table([(f"word {number}", "wort") for number in range(60)]), val_size=val_size)
    data.load("fit", module)
    train, val = (
        {example.source for batch in loader for example in batch.examples}
        for loader in (data.train_dataloader(), data.val_dataloader())
    )
    assert (len(val), len(train), len(train | val)) == (expected, 60 - expected, 60)


def test_the_summary_names_duplicates_overlap_and_unknown_characters(table, module, caplog):
    train = table([("a dog", "ein hund"), ("yes", "jä"), ("a  dog", "ein hund"), ("a dog", "hund"), ("l'ñ", "ää")])
    val = table([("no", "nein"), ("yes ", "ja")], "val")
    with caplog.at_level("INFO"):
        TranslationData(train, val).load("fit", module)
    assert f"5 usable examples, of which 1 repeat an earlier one, and are kept: {train}:4\n" in caplog.text
    assert f"Leaving out 1 of 5 examples of data.train whose source is in data.val: {train}:3\n" in caplog.text
    assert f"in 2 line(s) ({train}:3, {train}:6): ä ' ñ " in caplog.text
    assert shlex.split(caplog.text.partition("add_tokens ")[2].splitlines()[0]) == ["""["ä", "'", "ñ"]"""]


def test_examples_come_back_from_disk_as_they_were_read(tmp_path, module):
    rows = [{"source": f"s {n}", "target": ["a", f"b{n}"], "tags": {"n": [n]}} for n in range(1203)]
    (path := tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = TranslationData(str(path), val_size=0)
    data.load("fit", module)
    drawn = sorted((example for batch in data.train_dataloader() for example in batch.examples), key=lambda e: e.id)
    assert drawn == read_corpus(path)


def test_what_is_too_long_is_exactly_what_the_tokenizer_says(table, module):
    pairs = [("a" * n, "b" * (30 - n)) for n in range(1, 30)] + [("\u2026" * 30, "b"), ("a" * 3000, "b")]
    data = TranslationData(path := table(pairs), val_size=0)
    data.load("fit", module)
    examples = read_corpus(path)
    fitting = [e for e, length in zip(examples, module.translator.lengths(examples), strict=True) if length <= 20]
    assert list(data.examples["train"]) == fitting


def test_no_batch_exceeds_max_tokens(table, module):
    data = TranslationData(
        table([("a" * (n % 17 + 1), "b" * (n % 7 + 1)) for n in range(200)]), val_size=0, max_tokens=90
    )
    data.load("fit", module)
    batches = list(data.train_dataloader())
    costs = [len(b) * max(b.source.tokens.size(1), 1 + b.target.tokens.size(1)) for b in batches]
    assert max(costs) <= 90 < 1.2 * fmean(costs)
    assert sorted(example.id for batch in batches for example in batch.examples) == list(range(200))


def test_a_held_out_source_leaves_every_corpus(table, module):
    german, french = (table([(f"word {n}", text) for n in range(40)], text) for text in ("wort", "mot"))
    data = TranslationData([Corpus(german, "de"), Corpus(french, "fr")], val_size=2)
    data.load("fit", module)
    train, val = ({example.source for example in data.examples[split]} for split in ("train", "val"))
    assert not train & val
    assert len(data.examples["train"]) + len(data.examples["val"]) == 80
    assert {example.corpus for example in data.examples["val"]} == {"de", "fr"}


@pytest.mark.parametrize(
    ("corpora", "message"),
    [
        ([Corpus("a", weight=1), Corpus("b")], "give all corpora a weight, or none"),
        ([Corpus("a", weight=0)], "a weight above 0"),
        ([Corpus("a", "x"), Corpus("b", "x")], "shares its name"),
        ([Corpus("a", "../x")], "needs a name of letters"),
    ],
)
def test_bad_corpora_are_refused(corpora, message):
    with pytest.raises(InputError, match=message):
        TranslationData(corpora)


def test_what_is_held_out_leaves_the_parallel_corpus_too(table, module):
    path = table([(f"word {n}", "wort") for n in range(20)])
    data = TranslationData(path, parallel=path, val_size=5)
    data.load("fit", module)
    drawn = {example.source for batch in data.train_dataloader() for example in batch.parallel.examples}
    assert drawn == {example.source for example in data.examples["train"]}
