import csv
import gzip
import io
import json
import sys
from pathlib import Path
from xml.sax.saxutils import escape

import datasets
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqrl.data import Corpus, FileFormat, read_corpus
from seqrl.errors import InputError
from tests.data.test_corpus import lines, read_pairs, write  # noqa: F401

# ruff: noqa: F811
EN_DE = {"source": "en", "target": "de"}
PAIRS = [("Yes, sir; now.", ["Ja, Herr; jetzt."]), ("Size", ["Größe"])]


def as_table(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL if separator == "\t" else csv.QUOTE_MINIMAL).writerows(
        rows
    )
    return text.getvalue()


def as_tmx(*units, source="en"):
    variants = ("".join(f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in u.items()) for u in units)
    return (
        f'<tmx><header srclang="{source}"/><body>\n' + lines(f"<tu>{unit}</tu>" for unit in variants) + "</body></tmx>"
    )


def texts(without):
    characters = st.characters(codec="utf-8", exclude_characters=without)
    return st.text(st.sampled_from([c for c in '"\t\n,;<&\u2028 ' if c not in without]) | characters).filter(str.strip)


NOT_IN_XML = "".join(map(chr, [*range(9), 11, 12, *range(13, 32), 0xFFFE, 0xFFFF]))
WRITERS = {  # the characters that a format cannot hold, and how to write pairs in it
    "text": ("\0\r\n\ufeff", lambda pairs: {"a.en": lines(s for s, _ in pairs), "a.de": lines(t for _, t in pairs)}),
    "tsv": ("\0\r", lambda pairs: {"a.tsv": as_table([("en", "de"), *pairs], "\t")}),
    "bare tsv": ("\0\r\n\t", lambda pairs: {"a.tsv": lines(map("\t".join, [("en", "de"), *pairs]))}),
    "csv": ("\0\r", lambda pairs: {"a.csv": as_table([("en", "de"), *pairs], ",")}),
    "semicolons": ("\0\r", lambda pairs: {"a.csv": as_table([("en", "de"), *pairs], ";")}),
    "jsonl": (
        "",
        lambda pairs: {"a.jsonl": lines(json.dumps({"en": s, "de": t}, ensure_ascii=False) for s, t in pairs)},
    ),
    "translation": (
        "",
        lambda pairs: {"a.jsonl": lines(json.dumps({"translation": {"de": t, "en": s}}) for s, t in pairs)},
    ),
    "tmx": (NOT_IN_XML, lambda pairs: {"a.tmx": as_tmx(*({"de": escape(t), "en": escape(s)} for s, t in pairs))}),
    "parquet": ("", lambda pairs: {"a.parquet": pyarrow.table(list(zip(*pairs, strict=True)), ["en", "de"])}),
}


@pytest.mark.parametrize("kind", WRITERS)
@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(data=st.data(), packed=st.booleans())
def test_any_text_is_read_back_from_every_format(tmp_path_factory, kind, data, packed):
    without, writer = WRITERS[kind]
    pairs = data.draw(st.lists(st.tuples(texts(without), texts(without)), min_size=1, max_size=4))
    folder, paths = tmp_path_factory.mktemp("corpus"), []
    for name, content in writer(pairs).items():
        paths.append(folder / (name + ".gz" * packed))
        with (gzip.open if packed else open)(paths[-1], "wb") as file:
            file.write(content.encode()) if isinstance(content, str) else pyarrow.parquet.write_table(content, file)
    quoted = False if kind == "bare tsv" else None
    assert read_pairs(*paths, columns=EN_DE, quoted=quoted) == [(source, [target]) for source, target in pairs]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.csv", 'Source,TARGET\n"Yes, sir; now.","Ja, Herr; jetzt."\nSize,Größe', {}),
        ("a.csv", 'sep=;\nsource;target;\n"Yes, sir; now.";"Ja, Herr; jetzt.";\n;;\nSize;Größe;\n', {}),
        ("a.csv", "Source, with its target\n\nsource\ttarget\nYes, sir; now.\tJa, Herr; jetzt.\nSize\tGröße\t\n", {}),
        ("a.tsv", "Yes, sir; now.\tJa, Herr; jetzt.\nSize\tGröße\n", {}),
        ("a.csv", '"Yes, sir; now.";"Ja, Herr; jetzt."\nSize;Größe\n', {}),
        ("a.csv", "Yes, sir; now.|Ja, Herr; jetzt.\nSize|Größe\n", {}),
        ("a.csv", '"Yes, sir; now.", "Ja, Herr; jetzt."\nSize, Größe\n', {}),
        ("a.csv", 'source, target\n"Yes, sir; now.", "Ja, Herr; jetzt."\nSize, Größe\n', {}),
        ("a.tsv", "7\tJa, Herr; jetzt.\tYes, sir; now.\n8\tGröße\tSize\n", {"columns": {"source": 3, "target": 2}}),
        ("a.tsv", 'source\ttarget\n"Yes, sir; now."\tJa, Herr; jetzt.\nSize\tGröße\n', {"quoted": True}),
        ("a.csv", "source~target\nYes, sir; now.~Ja, Herr; jetzt.\nSize~Größe\n", {"separator": "~"}),
        ("a.tsv", "source\ttarget\r\nYes, sir; now.\tJa, Herr; jetzt.\r\nSize\tGröße\r\n", {"encoding": "utf-16"}),
        ("a.tsv", "source\ttarget\nYes, sir; now.\tJa, Herr; jetzt.\nSize\tGröße\n", {"encoding": "cp1252"}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_tables_as_people_save_them(write, name, text, options):
    assert read_pairs(write(name, text.encode(options.get("encoding", "utf-8"))), **options) == PAIRS


def test_bare_quotation_marks_in_a_csv_are_text(write):
    text = 'source;target\n"Stop," she said.;Halt\n"It runs on;Es geht weiter\n'
    assert read_pairs(write("a.csv", text)) == [('"Stop," she said.', ["Halt"]), ('"It runs on', ["Es geht weiter"])]


def test_a_word_of_the_corpus_is_no_header(write):
    assert len(read_pairs(write("a.tsv", "the river\tder Fluss\nsource\tQuelle\nA, source, target, b\tc\n"))) == 3


def test_a_long_cell_is_read_whole(write):
    assert read_pairs(write("a.csv", f'source\n"{"a, " * 100_000}"\n')) == [("a, " * 100_000, [])]


def test_tmx_follows_its_header_and_keeps_markup_and_gaps(write):
    bold = "<bpt>&lt;b&gt;</bpt>Ja<ept>&lt;/b&gt;</ept><!-- checked -->"
    text = as_tmx({"de-DE": bold, "EN-us": "Yes"}, {"EN-us": "No"}, {"EN-us": "Or", "fr": "Ou"}, source="en-US")
    examples = read_corpus(write("a.tmx", f'<?xml version="1.0" encoding="UTF-16"?>{text}'.encode("utf-16")))
    assert [(e.source, e.references, e.origin) for e in examples] == [
        ("Yes", ['<bpt id="1">Ja</bpt>'], "a.tmx:2"),
        ("No", [], "a.tmx:3"),
        ("Or", [], "a.tmx:4"),  # French is not mixed in
    ]


def test_the_translators_languages_pick_from_several(write):
    path = write("a.tmx", as_tmx({"en": "Yes", "de": "Ja", "fr": "Oui"}))
    [example] = Corpus(path).stream(FileFormat(), ("deu_Latn", "fr_XX"))
    assert (example.source, example.references) == ("Ja", ["Oui"])
    with pytest.raises(InputError, match=r"a.tmx:2: which of the languages en, de, fr .* columns.target"):
        read_corpus(path)


def test_a_language_that_the_file_lacks_is_not_replaced_by_a_guess(write):
    path = write("a.tmx", as_tmx({"de": "Nein"}, {"en": "Yes", "de": "Ja"}))
    with pytest.raises(InputError, match="which of the languages en, de"):
        list(Corpus(path).stream(FileFormat(), ("fra_Latn", "eng_Latn")))
    assert read_pairs(path, columns=EN_DE) == [("", ["Nein"]), ("Yes", ["Ja"])]


def test_tmx_reads_no_other_file(write):
    secret = Path(write("secret.txt", "hidden")).absolute().as_uri()
    with pytest.raises(InputError, match="the entity 'x' is not plain text"):
        read_corpus(
            write("a.tmx", f'<!DOCTYPE tmx [<!ENTITY x SYSTEM "{secret}">]>' + as_tmx({"en": "&x;", "de": "a"}))
        )


def test_a_dataset_by_name_or_as_an_object(write, monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    dataset = datasets.Dataset.from_list([{"translation": {"de": t, "en": s}, "id": 1} for s, [t] in PAIRS])
    Path("local").mkdir()
    dataset.to_parquet("local/train.parquet")
    for table in (dataset, dataset.to_iterable_dataset(), "hf:local@train", "local/train.parquet"):
        assert read_pairs(table, columns=EN_DE) == PAIRS
    assert (
        read_pairs(dataset.select([1]), columns=EN_DE) == read_pairs("hf:local@train[1:]", columns=EN_DE) == PAIRS[1:]
    )
    with pytest.raises(InputError, match=r"Cannot load hf:local@dev: .*dev"):
        read_corpus("hf:local@dev")
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match=r"pip install 'seqrl\[datasets\]'"):
        read_corpus("hf:local@train")
