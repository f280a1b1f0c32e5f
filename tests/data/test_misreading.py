"""Files and options that must not be misread, or ignored, in silence."""

import re
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pyarrow.parquet
import pytest

from seqrl.data import Corpus, FileFormat, Glossary, read_corpus
from seqrl.data.judgements import read_scores
from seqrl.data.readers.lines import read_lines
from seqrl.data.translate_input import stream_examples
from seqrl.errors import InputError
from seqrl.lightning import EvaluatorData, PretrainingData, TranslationData
from seqrl.lightning.data.evaluator import Judgements
from tests.data.test_corpus import read_pairs, write  # noqa: F401
from tests.data.test_formats import EN_DE

# ruff: noqa: F811
PAIRS = [("Yes, sir.", ["Ja, Herr."]), ("No", ["Nein"])]


def as_input(name, **options):
    return list(stream_examples(Path(name), FileFormat(**options)))


def warned(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("suffix", ["html", "HTM", "resx", "ass.gz", "xls"])
def test_every_reader_refuses_a_structured_file_by_name(write, suffix):
    path, plain = Path(write(f"a.{suffix}", "source\ttarget\n")), write("a.en", "one\n")
    readers = [read_corpus, as_input, read_lines, read_scores, Glossary, lambda path: read_corpus(plain, path)]
    for read in [*readers, lambda path: list(Corpus(plain, documents=str(path)).stream(FileFormat()))]:
        with pytest.raises(InputError, match=rf"a\.{suffix}: \.\w+ files are not supported"):
            read(path)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("\neng\tdeu\tYes.\tJa.\n", {"columns": {"source": 3, "target": 4}}, "a.txt:2: columns is set and this is a"),
        ("Yes.;Ja.\n", {"columns": {"source": 1}, "separator": ";"}, "a.txt:1: columns is set"),
        ("id,EN,de\n1,Yes,Ja\n", {"columns": EN_DE}, "a.txt:1: this is a table's header"),
        ("source;target\nYes;Ja\n", {}, "a.txt:1: this is a table's header"),
        ('<?xml version="1.0"?>\n<TS/>\n', {}, "starts a structured file"),
        ('msgid ""\nmsgstr ""\n', {}, "starts a structured file"),
        ("WEBVTT\n\n", {}, "starts a structured file"),
    ],
)
def test_what_is_no_plain_text_is_not_read_as_whole_lines(write, text, options, message):
    for read in (as_input, read_pairs):
        with pytest.raises(InputError, match=message):
            read(write("a.txt", text), **options)


def test_plain_text_is_read_beside_a_table_with_numbered_columns_and_under_any_language_code(write):
    format = FileFormat({"source": 1, "target": 2}, separator=",")
    examples = read_corpus(write("a.en", "Yes, sir.\nNo\n"), write("a.tar", "Ja, Herr.\nNein\n"), format)
    assert [(example.source, example.references) for example in examples] == PAIRS


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.tsv", "source\ttarget\t\t\nYes, sir.\tJa, Herr.\nNo\tNein\t\n", {}),
        ("a.tsv", "Yes, sir.\tJa, Herr.\t\t\nNo\tNein\n", {}),
        ("a.tsv", "Yes, sir.\tJa, Herr.\t\nNo\tNein\t\n", {}),
        ("a.tsv", "1\tYes, sir.\tJa, Herr.\t\n2\tNo\tNein\n", {"columns": {"source": 2, "target": 3}}),
        ("a.csv", 'source,target,,\n"Yes, sir.","Ja, Herr."\nNo,Nein\n', {}),
        ("a.csv", "source;target\t\nYes, sir.;Ja, Herr.\nNo;Nein\n", {}),
        ("a.csv", "Yes, sir.;Ja, Herr.;\nNo;Nein\n", {}),
        ("a.csv", "source;target\rYes, sir.;Ja, Herr.\rNo;Nein\r", {}),
    ],
)
def test_trailing_separators_and_mac_line_ends(write, caplog, name, text, options):
    assert read_pairs(write(name, text), **options) == PAIRS
    assert not warned(caplog)


@pytest.mark.parametrize(
    ("name", "text", "pairs"),
    [
        ("a.csv", 'source, target\nYes sir,"Ja, Herr"\nNo, Nein\n', [("Yes sir", ["Ja, Herr"]), PAIRS[1]]),
        ("a.tsv", '"Yes, sir."\t"Ja, Herr."\n"No"\t"Nein"\n', PAIRS),
        ("a.tsv", 'source\ttarget\tnote\n"Yes\tsir"\tJa\t\nNo\tNein\t\n', [("Yes\tsir", ["Ja"]), PAIRS[1]]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_quotation_marks_that_can_only_wrap_cells(write, name, text, pairs):
    assert read_pairs(write(name, text)) == pairs


def test_a_first_row_that_may_be_a_title_is_warned_of(write, caplog):
    assert read_pairs(write("a.tsv", "Our corpus\t\nYes, sir.\tJa, Herr.\nNo\tNein\n")) == [("Our corpus", []), *PAIRS]
    assert "line 1 is a source without a target" in warned(caplog)[0]


def test_a_sentence_is_not_cut_at_its_comma(write):
    path = write("a.tsv", "Yes, sir.\nNo, madam.\n")
    assert read_pairs(path, columns={"source": 1}) == [("Yes, sir.", []), ("No, madam.", [])]
    with pytest.raises(InputError, match=r"a\.tsv:1: no 'source' column.* its number"):
        read_pairs(path)


def test_a_first_row_in_one_language_is_not_taken_for_the_source(write):
    path = write("a.jsonl", '{"translation": {"de": "Ja"}}\n{"translation": {"en": "No", "de": "Nein"}}\n')
    assert read_pairs(path, columns=EN_DE) == [("", ["Ja"]), ("No", ["Nein"])]
    assert [source for source, _ in read_pairs(path, columns={"source": "en"})] == ["", "No"]
    with pytest.raises(InputError, match=r"a\.jsonl:1: .* only 'de'"):
        list(Corpus(path, source_lang="en").stream(FileFormat()))
    with pytest.raises(InputError, match=r"a\.jsonl:1: .* only 'de'"):
        read_pairs(write("a.jsonl", '{"translation": {"de": "Ja"}}\n{"translation": {"en": "No"}}\n'))


@pytest.mark.parametrize("read", [as_input, read_pairs])
def test_a_source_language_that_no_row_has_is_warned_of(write, caplog, read):
    read(write("a.jsonl", '{"translation": {"en": "No", "de": "Nein"}}\n'), columns={"source": "fr", "target": "de"})
    assert warned(caplog) == ["columns.source has no effect on a.jsonl, which has no text in 'fr'."]


def test_text_behind_the_last_name_is_refused(write):
    with pytest.raises(InputError, match=r"a\.csv:3: there is text after the last named column"):
        read_pairs(write("a.csv", "source,target,\nNo,Nein,\nYes please,Ja, bitte\n"))


def test_blank_lines_after_the_end_shift_nothing(write):
    corpus = Corpus([write("a.en", "a\nb\n\n"), write("a.de", "c\nd\n")], documents=write("ids", "1\n2\n \n\n"))
    found = [(e.source, e.references, e.document) for e in corpus.stream(FileFormat())]
    assert found == [("a", ["c"], "1"), ("b", ["d"], "2")]
    with pytest.raises(InputError, match=r"a\.en has 4 lines and a\.de has 2"):
        read_corpus(write("a.en", "a\nb\n\ne\n"), "a.de")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"source": "a", "source": "b"}', "a.jsonl:1: the key 'source' is given twice"),
        ('{"translation": {"en": "a", "de": "b", "de": "c"}}', "a.jsonl:1: the key 'de' is given twice"),
        ('{"source": "a", "document": "1", "Document": "2"}', "a.jsonl:1: more than one 'Document'"),
    ],
)
def test_a_json_key_twice_is_refused(write, line, message):
    for read in (as_input, read_corpus):
        with pytest.raises(InputError, match=message):
            read(write("a.jsonl", line))


def test_a_parquet_column_twice_is_refused(write):
    pyarrow.parquet.write_table(pyarrow.table([["a"], ["b"]], ["source", "source"]), "a.parquet")
    with pytest.raises(InputError, match="the column 'source' is given twice"):
        read_corpus("a.parquet")


def test_columns_are_renamed_beside_a_translation_field(write):
    path = write("a.jsonl", '{"translation": {"en": "a", "de": "b"}, "doc": "7"}')
    assert read_corpus(path, format=FileFormat(EN_DE | {"document": "doc"}))[0].document == "7"


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("a.txt", {"columns": EN_DE, "quoted": False}, ["columns has no effect on a.txt", "quoted has no effect"]),
        ("a.txt", {"encoding": "cp1252", "columns": {"source": "audio"}}, []),
        ("a.jsonl", {"separator": ";"}, ["separator has no effect on a.jsonl"]),
        ("a.jsonl", {"columns": {"document": "doc"}}, ["columns.document has no effect on a.jsonl, .* 'doc'"]),
        ("a.parquet", {"encoding": "cp1252"}, ["encoding has no effect on a.parquet"]),
        ("a.tsv", {"columns": {"score": "z"}}, ["columns.score has no effect: the roles here are source, target"]),
        ("a.tsv", {"columns": {"source": "source"}, "encoding": "cp1252", "separator": "tab", "quoted": True}, []),
    ],
)
def test_an_option_that_the_file_cannot_use_is_warned_of(write, caplog, name, options, expected):
    write("a.txt", "a\nb\n"), write("a.jsonl", '{"source": "a"}\n' * 2), write("a.tsv", "source\na\nb\n")
    pyarrow.parquet.write_table(pyarrow.table([["a", "b"]], ["source"]), "a.parquet")
    assert read_pairs(name, **options)[1:]
    assert len(warned(caplog)) == len(expected)
    assert all(map(re.match, expected, warned(caplog)))


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        (TranslationData, {"train": "a.tsv", "val": ["a.en", "a.de"], "columns": EN_DE, "quoted": True}, []),
        (TranslationData, {"train": ["a.en", "a.de"], "columns": EN_DE}, ["data.columns has no effect on a.en, a.de"]),
        (
            TranslationData,
            {"train": [Corpus("a.tsv", columns=EN_DE)], "columns": EN_DE},
            ["data.columns has no effect on a.tsv: each corpus sets its own"],
        ),
        (TranslationData, {"train": "a.tsv", "test": [Corpus("a.tmx", quoted=True)]}, ["data.test: quoted has no"]),
        (PretrainingData, {"train": "a.tsv", "columns": {"tags": "pos"}}, ["data.columns.tags has no effect"]),
        (
            EvaluatorData,
            {"train": Judgements("a.tsv"), "columns": {"score": "z", "target": "de"}, "errors_per_pair": 1},
            ["data.errors_per_pair has no effect", "data.columns.target has no effect"],
        ),
        (
            EvaluatorData,
            {"train": Judgements("a.tsv", parallel="b.tsv"), "columns": {"score": "z", "target": "de"}},
            [],
        ),
    ],
)
def test_a_run_warns_only_of_what_none_of_its_files_uses(caplog, monkeypatch, kind, options, expected):
    monkeypatch.setattr(kind, "_read", lambda *_: [])
    monkeypatch.setattr(kind, "_hold_out", lambda *_: [])
    monkeypatch.setattr(kind, "_separate", lambda *_: None)
    data = kind(**options)
    for _ in range(2):
        data.load("fit", SimpleNamespace(network=SimpleNamespace(with_reference=False)))
    assert len(warned(caplog)) == len(expected)
    assert all(map(re.match, expected, warned(caplog)))


def test_translations_that_pretraining_leaves_unused_are_counted(write, caplog, monkeypatch):
    monkeypatch.setattr("seqrl.lightning.data.evaluator.Unread", Mock())  # it needs a tokenizer
    PretrainingData(write("a.tsv", "source\ttarget\ttarget\na\tb\tc\nd\te\t\nf\tg\th\n")).load("fit", Mock())
    assert warned(caplog) == [
        "2 examples of data.train have more translations than the 1 that it uses: a.tsv:2, a.tsv:4"
    ]
