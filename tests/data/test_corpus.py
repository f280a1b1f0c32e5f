import csv
import gzip
import io
import json
import re
import warnings
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqrl.data
from seqrl.data import FileFormat, read_corpus
from seqrl.errors import InputError
from seqrl.records import Example

pytestmark = pytest.mark.filterwarnings("error")

PAIRS = [
    ('"Stop," she said.', '"Halt", sagte sie.'),
    ('"A quotation that runs on', 'Ein 5" großes Stück'),
    ("one\u2028two\x85three\ffour\rfive", " Größe "),
    ('and ends here."', '"Ende"'),
]
EXPECTED = [(source, [target]) for source, target in PAIRS]
SAVED_AS = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "no final newline": lambda text: text.removesuffix("\n"),
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


def lines(rows):
    return "".join(row + "\n" for row in rows)


def as_csv(rows, quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter="\t", quoting=quoting).writerows([("source", "target"), *rows])
    return text.getvalue()


def as_jsonl(pairs):
    return lines(json.dumps({"source": source, "target": target}, ensure_ascii=False) for source, target in pairs)


def read_pairs(*paths, **options):
    return [(example.source, example.references) for example in read_corpus(*paths, format=FileFormat(**options))]


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_every_format_gives_the_same_pairs_however_it_was_saved(write, save):
    sources, targets = zip(*PAIRS, strict=True)
    assert read_pairs(write("a.en", save(lines(sources))), write("a.de", lines(targets))) == EXPECTED
    assert read_pairs(write("a.en", lines(sources)), Path(write("a.de", save(lines(targets))))) == EXPECTED
    assert read_pairs(write("a.tsv", save(lines(["source\ttarget", *map("\t".join, PAIRS)])))) == EXPECTED
    assert read_pairs(write("a.JSONL", save(as_jsonl(PAIRS)))) == EXPECTED


def test_blank_lines_keep_their_place_in_aligned_files(write):
    references = [write("a.de", "eins\nzwei\n\n\n"), write("b.de", "1\n \ndrei\n\n")]
    assert read_corpus(write("a.en", "one\n \nthree\nfour\n"), references) == [
        Example("one", ["eins", "1"], id=0, origin="a.en:1"),
        Example("", ["zwei"], id=1, origin="a.en:2"),
        Example("three", ["drei"], id=2, origin="a.en:3"),
        Example("four", [], id=3, origin="a.en:4"),
    ]


@pytest.mark.parametrize("targets", [None, []])
def test_plain_text_alone_has_no_references(write, targets):
    assert read_pairs(write("a.txt", "one\ttab\ntwo\n"), targets) == [("one\ttab", []), ("two", [])]


def test_tsv_columns_and_blank_rows(write):
    table = "\n\tTarget\t SOURCE \ttarget\tDomain\n0\teins\tone\t1\tnews\n\t\t\t\t\n \n1\t\ttwo\t2\t\n"
    assert read_corpus(write("a.TSV", table)) == [
        Example("one", ["eins", "1"], {"domain": "news"}, id=0, origin="a.TSV:3"),
        Example("two", ["2"], {"domain": ""}, id=1, origin="a.TSV:6"),
    ]


def test_jsonl_fields_and_blank_rows(write):
    text = '{"source": "one", "Target": ["eins", "", "1"], "docId": [7]}\n\n{"source": "two"}\n'
    assert read_corpus(write("a.jsonl", text)) == [
        Example("one", ["eins", "1"], {"docId": [7]}, id=0, origin="a.jsonl:1"),
        Example("two", [], id=1, origin="a.jsonl:3"),
    ]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("source", ['Say "hi".', '"Hi"', "a\tb", "a\n\nb", "plain"])
def test_a_table_that_a_csv_writer_quoted_is_unquoted(write, source, quoting):
    first, second = read_corpus(write("a.tsv", as_csv([(source, "x"), ("y", "z")], quoting)))
    assert (first.source, first.references) == (source, ["x"])
    assert (second.source, second.origin) == ("y", f"a.tsv:{3 + source.count(chr(10))}")


@pytest.mark.parametrize("rows", [[("a", "b"), ('"Yes, sir"', "c")], [("a", "b"), ("c", '"opens'), ("d", 'closes"')]])
def test_quotation_marks_that_could_be_either_are_kept_with_a_warning(write, rows):
    with pytest.warns(UserWarning, match=r"a\.tsv:3: .* kept as text"):
        pairs = read_pairs(write("a.tsv", lines(["source\ttarget", *map("\t".join, rows)])))
    assert pairs == [(source, [target]) for source, target in rows]


sentences = st.text(st.sampled_from('"\t\n ,a') | st.characters(codec="utf-8", exclude_characters="\0\r")).filter(
    str.strip
)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=4))
def test_what_standard_writers_write_is_read_back_or_warned_about(tmp_path_factory, pairs):
    folder = tmp_path_factory.mktemp("corpus")
    expected = [(source, [target]) for source, target in pairs]
    for name, text in [("a.jsonl", as_jsonl(pairs)), ("a.tsv", as_csv(pairs, csv.QUOTE_ALL)), ("b.tsv", as_csv(pairs))]:
        (folder / name).write_bytes(text.encode())
    assert read_pairs(folder / "a.jsonl") == read_pairs(folder / "a.tsv") == expected
    with warnings.catch_warnings(record=True, action="always") as warned:
        assert read_pairs(folder / "b.tsv") == expected or warned


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "", "a.txt is empty"),
        ("a.tsv", "\n", "a.tsv is empty"),
        ("a.jsonl", "\ufeff\n \n", "a.jsonl is empty"),
        ("a.tsv", "a\tb\tc\n", "a.tsv:1: no 'source' column; found ['a', 'b', 'c']. Name it in columns.source"),
        ("a.txt", b"\xef\xbb\xbfa\nb\n\xe4\n", "a.txt:3: byte 0xe4 is not valid UTF-8"),
        ("a.txt", "one\n".encode("utf-16"), "a.txt:1: byte 0xff is not valid UTF-8"),
        ("a.txt", "one\n".encode("utf-16-le"), "a.txt:1: a NUL byte"),
        ("a.txt", lambda: "one\r" * 3_000_000, "a.txt: lines end in CR alone"),
        ("a.txt", "Source\tTarget\none\teins\n", "a.txt:1: this is a table's header"),
        ("a.XLS", "PK", "a.XLS: .xls files are not supported"),
        ("a.tsv.gz", b"\x1f\x8b", "Cannot read a.tsv.gz"),
        ("a.txt.gz", gzip.compress(b"one\n" * 9, mtime=0)[:-4], "Cannot read a.txt.gz"),
        ("a.txt", lambda: "a\n" + "b" * 10_000_001, "a.txt:2: the line is longer than the limit of 10,000,000"),
        ("a.parquet", "source\n", "Cannot read a.parquet"),
        ("a.csv", "Yes, sir;Ja\n", "a.csv has no header, and its cells may be separated by ',' or ';'"),
        ("a.csv", "source,target\nYes, sir,Ja\n", "a.csv:2: 3 comma-separated field(s), but the table has 2"),
        ("a.tmx", "<tmx>\n<body>", "a.tmx:2: invalid XML"),
        ("a.csv", 'source;target\n"I came.;Ich kam.\nI saw.";Ich sah.\n', "a.csv:2: from here, quotation marks"),
        ("a.tsv", "Quelle\tÜbersetzung\na\tb\n", "may be a header or the first pair"),
        ("a.tmx", "<tmx/>", "a.tmx has no translation unit"),
        ("a.jsonl", '{"translation": {"de": "a", "en": "b"}}', "a.jsonl:1: which of the languages de, en"),
        ("a.tsv", "source\ttarget\n", "a.tsv has a header but no rows"),
        ("a.tsv", "en\tde\none\teins\n", "a.tsv:1: ['en', 'de'] may be a header or the first pair. Set columns"),
        ("a.tsv", "source\ttarget\na\tb\nc\n", "a.tsv:3: 1 tab-separated field(s), but the table has 2"),
        ("a.tsv", 'source\ttarget\n"a\tb\nc\td\te\n', "a.tsv:3: 3 tab-separated field(s)"),
        ("a.tsv", 'source\ttarget\n"a ""b"""\tc\n"d" e\tf\n', "a.tsv:3: the table quotes cells as CSV does"),
        ("a.tsv", "source\tsource\na\tb\n", "more than one 'source' column"),
        ("a.tsv", "source\tnote\tNote\na\tb\tc\n", "more than one 'note' column"),
        ("a.jsonl", '{"source": "a"}\n{"source":\n', "a.jsonl:2: invalid JSON"),
        ("a.jsonl", '["a", "b"]\n', "a.jsonl:1: expected one object per line"),
        ("a.jsonl", '{"en": "a", "de": "b"}\n', "a.jsonl:1: no 'source' field; found ['en', 'de']"),
        ("a.jsonl", '{"source": 5}\n', "a.jsonl:1: 'source' must be text, not 5"),
        ("a.jsonl", '{"source": "a", "target": ["b", 1]}\n', "a.jsonl:1: 'target' must be text, not 1"),
        ("a.jsonl", '{"source": "\\ud83d"}\n', "a.jsonl:1: 'source' holds half of a Unicode surrogate pair"),
    ],
)
def test_a_bad_file_is_named_in_one_line(write, name, content, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        read_corpus(write(name, content() if callable(content) else content))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("missing.de", "Cannot read missing.de"),
        ("folder", "Cannot read folder"),
        ("short.de", "a.en has 2 lines and short.de has 1"),
        ("b.tsv", "b.tsv: give a table alone"),
        ("a.de.xz", ".xz files are not supported"),
    ],
)
def test_a_bad_reference_file_is_named(write, target, message):
    Path("folder").mkdir()
    write("short.de", "eins\n")
    with pytest.raises(InputError, match=re.escape(message)):
        read_corpus(write("a.en", "one\ntwo\n"), [write("a.de", "eins\nzwei\n"), target])


def test_the_sample_corpus_is_readable_and_its_parts_share_no_source():
    folder = Path(seqrl.data.__file__).parent / "sample"
    train, val = read_corpus(folder / "train.tsv"), read_corpus(folder / "val.tsv")
    assert len(train) + len(val) >= 600
    assert all(example.source and example.references for example in train + val)
    assert not {example.source for example in train} & {example.source for example in val}
