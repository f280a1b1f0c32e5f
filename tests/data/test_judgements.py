import json

import pytest

from seqrl.data import FileFormat, read_corpus
from seqrl.data.judgements import read_rankings, read_scores
from seqrl.errors import InputError

MLQE = FileFormat({"source": "original", "hypothesis": "translation", "score": "z_mean"})


@pytest.fixture
def write(tmp_path):
    def write(text, name="t.tsv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def rows(judgements):
    return [(one.source, one.hypothesis, one.score) for one in judgements]


@pytest.mark.parametrize(
    "text",
    [
        'source\thypothesis\tscore\n"Da," zise\tyes\t-0.5\nnu\tno\t2\n',
        '\ufeffScore \tSource\tHypothesis\r\n-0,5\t"Da," zise\tyes\r\n\r\n2\tnu\tno',
        '"source"\t"hypothesis"\t"score"\n"""Da,"" zise"\t"yes"\t"-5e-1"\n"nu"\t"no"\t" 2 "\n',
    ],
)
def test_scores_read_alike_however_they_were_saved(write, text):
    assert rows(read_scores(write(text))) == [('"Da," zise', "yes", -0.5), ("nu", "no", 2.0)]


def test_a_european_spreadsheets_csv_gives_the_same_scores(write):
    text = 'Ratings, May\r\n\r\nSource;Hypothesis;Score\r\n"Da; da";yes, yes;-0,5\r\n;;\r\n'
    assert rows(read_scores(write(text, "t.csv"))) == [("Da; da", "yes, yes", -0.5)]


def test_named_columns_win_over_those_with_the_usual_names(write):
    path = write("original\ttranslation\tz_mean\tscore\tsource\nda\tyes\t0.5\t99\twiki\n")
    assert rows(read_scores(path, MLQE)) == [("da", "yes", 0.5)]
    (example,) = read_corpus(path, format=FileFormat({"source": "original", "target": "translation"}))
    assert (example.source, example.references) == ("da", ["yes"])


def test_rankings_and_references_from_json_lines(write):
    path = write(json.dumps({"source": "da", "better": "yes", "worse": "no", "target": "aye"}), "t.jsonl")
    (one,) = read_rankings(path, with_reference=True)
    assert (one.source, one.hypothesis, one.worse, one.references, one.score) == ("da", "yes", ["no"], ["aye"], None)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.tsv", "original\ttranslation\tmean\na\tb\t1\n", r"t.tsv:1: no 'z_mean' column"),
        ("t.tsv", "original\ttranslation\tz_mean\na\tb\t1\na\tb\tgood\n", r"t.tsv:3: the column 'z_mean' .* 'good'"),
        ("t.tsv", "original\ttranslation\tz_mean\na\tb\t\n", r"t.tsv:2: the column 'z_mean'"),
        ("t.tsv", "original\ttranslation\tz_mean\na\tb\tNaN\n", r"t.tsv:2: the column 'z_mean'"),
        (
            "t.tsv",
            "original\ttranslation\tz_mean\na\tb\t1.5\na\tb\t1,000\n",
            r"t.tsv:3: .* '1,000'.* may group thousands",
        ),
        ("t.tsv", "original\ttranslation\tz_mean\n", "t.tsv has no rows"),
        ("t.jsonl", '{"original": "a", "translation": "b"}', r"t.jsonl:1: no 'z_mean' column"),
        ("t.jsonl", '{"original": "a", "translation": "b", "z_mean": true}', r"t.jsonl:1: the column 'z_mean'"),
        ("t.txt", "original\ttranslation\tz_mean\na\tb\t1\n", r"t.txt: expected a table"),
    ],
)
def test_a_bad_table_is_named_with_its_row_and_column(write, name, text, message):
    with pytest.raises(InputError, match=message):
        read_scores(write(text, name), MLQE)


def test_a_hypothesis_without_a_source_is_refused(write):
    with pytest.raises(InputError, match=r"t.tsv:3: the column 'source' is empty"):
        read_scores(write("source\thypothesis\tscore\nda\tyes\t1\n\tno\t1\n"))


@pytest.mark.parametrize(
    "others",
    ["Total\t\t88.00\n", "Grand total:\t\t=SUM(C2:C4)\n", "Yhteensä\t\t88\nKeskiarvo\t\t29.3\n", "\t\tpoints\n"],
)
def test_a_row_without_a_hypothesis_is_no_score(write, caplog, others):
    found = read_scores(write(f"source\thypothesis\tscore\nda\tyes\t0,75\n{others}Total\tTotal\t88,5\n"))
    assert rows(found) == [("da", "yes", 0.75), ("Total", "Total", 88.5)]
    count = others.count("\n")
    assert f"Leaving out {count} row(s) without a translation, such as {found[0].origin[:-1]}3" in caplog.text


def test_a_row_of_totals_needs_no_reference_and_is_no_ranking(write):
    path = write("source,target,hypothesis,score,better,worse\nda,aye,yes,1,yes,no\nTotal,,,1,,\n", "t.csv")
    for read in (read_scores, read_rankings):
        assert [one.source for one in read(path, with_reference=True)] == ["da"]


def test_a_typographic_minus_and_full_width_digits(write):
    path = write("source\thypothesis\tscore\na\tb\t−1.25\nc\td\t\uff10\uff0e\uff15\n")
    assert [one.score for one in read_scores(path)] == [-1.25, 0.5]
