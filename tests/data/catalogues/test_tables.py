import csv
import io
import json
from pathlib import Path
from random import Random
from zipfile import ZipFile

import pandas
import pytest
from openpyxl import Workbook, load_workbook
from openpyxl.chart import BarChart
from openpyxl.styles import Font
from python_calamine import CalamineWorkbook

from seqrl.data import Corpus, FileFormat
from tests.data.catalogues.samples import SEEDS, WORDS, fill, opened, phrase, save, sources


def table(rng, **options):
    """A header and rows, with or without a column of targets."""
    names = rng.sample(["id", "Source", "comment", *["Target"] * rng.randint(0, 1)][::-1], k=3)
    names += {"Source"} - set(names)
    rows = [[phrase(rng, **options) for _ in names] for _ in range(8)]
    for row in [rows[0], *rng.sample(rows, 4)] if "Target" in names else ():
        row[names.index("Target")] = ""
    return [names, *rows]


def filled_in(rows, texts):
    """With the note on each new translation."""
    names, new = rows[0] + ["target"] * ("Target" not in rows[0]) + ["seqrl_note"], iter(texts)
    column, wanted = [name.lower() for name in names].index("target"), [names]
    for row in rows[1:]:
        wanted.append(row := row + [""] * (len(names) - len(row)))
        if not row[column]:
            row[column], row[-1] = next(new), "misses it"
    return wanted


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_delimited_round_trip(suffix, seed):
    rng, text = Random(seed), io.StringIO()
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]) if suffix == "csv" else csv.QUOTE_NONE
    dialect = {"delimiter": rng.choice(",;") if suffix == "csv" else "\t", "quoting": quoting}
    dialect |= {"quotechar": None} if suffix == "tsv" else {}
    options = {"gaps": " "} if suffix == "tsv" else {}
    rows = table(rng, **(options if seed % 2 else {"words": WORDS[:5], "gaps": " "}))
    encoding, newline = rng.choice(["utf-8", "utf-8-sig", "utf-16"]), rng.choice(["\n", "\r\n"])
    csv.writer(text, lineterminator=newline, **dialect).writerows(rows)
    catalogue = opened(name := save(f"a.{suffix}", text.getvalue(), encoding), encoding=encoding)
    assert catalogue.filled({}) == Path(name).read_bytes()
    texts = [phrase(rng, **options) for _ in sources(catalogue, "open")]
    path = fill(catalogue, texts, ["misses it"])
    with path.open(encoding=encoding, newline="") as file:
        assert list(csv.reader(file, strict=True, **dialect)) == filled_in(rows, texts)
    assert path.read_bytes().decode(encoding).count("\r\n") == 9 * (newline == "\r\n")
    assert [unit.target for unit in opened(path, encoding=encoding).units if unit.target in texts] == texts


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_xlsx_round_trip(seed):
    rng, book = Random(seed), Workbook()
    rows = table(rng, words=WORDS[:-1])
    for row in [["A title"], [], *rows]:
        book.active.append([cell or None for cell in row])
    for cell in book.active[4]:
        cell.font = Font(bold=True)
    book.active.add_chart(BarChart(), "H1")
    book.create_sheet("Sums")["A1"] = "=1+1"
    book.save("a.xlsx")
    catalogue = opened("a.xlsx")
    assert sources(catalogue) == [row[rows[0].index("Source")] for row in rows[1:]]
    texts = [rng.choice(["", "=", "@"]) + phrase(rng) for _ in sources(catalogue, "open")]
    path = fill(catalogue, texts, ["misses it"])
    assert CalamineWorkbook.from_path(str(path)).get_sheet_by_index(0).to_python()[2:] == filled_in(rows, texts)
    sheet = load_workbook(path).active
    assert all(cell.font.b for cell in sheet[4][: len(rows[0])])
    assert not any(cell.data_type == "f" for row in sheet for cell in row)
    with ZipFile("a.xlsx") as old, ZipFile(path) as new:
        assert [name for name in old.namelist() if old.read(name) != new.read(name)] == ["xl/worksheets/sheet1.xml"]


@pytest.mark.parametrize("seed", SEEDS[:5])
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_records_round_trip(suffix, seed):
    rng = Random(seed)
    rows = table(rng)
    frame = pandas.DataFrame(rows[1:], columns=rows[0])
    frame.to_json("a.jsonl", orient="records", lines=True) if suffix == "jsonl" else frame.to_parquet("a.parquet")
    catalogue = opened(f"a.{suffix}")
    texts = [phrase(rng) for _ in sources(catalogue, "open")]
    path = fill(catalogue, texts, ["misses it"])
    frame = pandas.read_json(path, lines=True) if suffix == "jsonl" else pandas.read_parquet(path)
    assert [list(frame), *frame.fillna("").to_numpy().tolist()] == filled_in(rows, texts)


def test_a_formula_stays_text_and_a_plain_table_keeps_its_rows():
    catalogue = opened(save("a.tsv", "source\ttarget\nA\t\nB\t\nC\t\nD\tfertig\n"))
    path = fill(catalogue, ["=1+1", "-5", "a\tb\nc"])
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    assert [row[1] for row in rows] == ["target", "'=1+1", "-5", "a b c", "fertig"]
    assert [row[2][:5] for row in rows] == ["seqrl", "an ap", "draft", "a sep", ""]
    assert opened(path).units[0].target == "=1+1"


def test_a_table_without_a_header_gets_no_further_column():
    catalogue = opened(save("a.csv", "7;A b;\n8;C d;fertig\n"), columns={"source": 2, "target": 3})
    assert fill(catalogue, ["x;y"], ["misses it"]).read_text() == '7;A b;"x;y"\n8;C d;fertig\n'


def nested(rng, depth=0):
    kind = rng.choice(["text", "text", "other", "object", "list"] if depth < 3 else ["text"]) if depth else "object"
    if kind in ("object", "list"):
        values = [phrase(rng), *(nested(rng, depth + 1) for _ in range(rng.randint(0, 3)))]
        return values if kind == "list" else {f"{phrase(rng)}{n}": value for n, value in enumerate(values)}
    return phrase(rng) + rng.choice(["", " ", "\n"]) if kind == "text" else rng.choice([1.5, None, True, "", {}, []])


def mapped(value, change):
    if isinstance(value, dict):
        return {key: mapped(part, change) for key, part in value.items()}
    if isinstance(value, list):
        return [mapped(part, change) for part in value]
    return change(value) if value and isinstance(value, str) else value


@pytest.mark.parametrize("seed", SEEDS)
def test_json_round_trip(seed):
    rng = Random(seed)
    content, saved = {"ä": nested(rng)}, (rng.choice(["utf-8", "utf-8-sig", "utf-16"]), rng.choice(["\n", "\r\n"]))
    layout = {"indent": rng.choice([None, 2, "\t"]), "ensure_ascii": rng.random() < 0.5}
    catalogue = opened(save("a.json", json.dumps(content, **layout), *saved), encoding=saved[0])
    path = fill(catalogue, [f'"Ü" {source.strip()}' for source in sources(catalogue)])
    save("wanted.json", json.dumps(mapped(content, '"Ü" {}'.format), **layout), *saved)
    assert path.read_bytes() == Path("wanted.json").read_bytes()


def test_a_setting_is_not_translated():
    settings = {"locale": "en", "dir": "ltr", "dateFormat": "MM/DD/YYYY", "icon": "arrow-left", "bg": "#ff0000"}
    settings |= {"back_icon": "chevron", "long": "MMM D, YYYY", "next": "/account/new", "event": "user_signed_in"}
    labels = {"color": "Color", "format": "format", "link": "links", "mail": "e-mail", "add": "add", "ampm": "a.m."}
    labels |= {"status": "active", "path": "the path", "mass": "mass", "or": "and/or", "tag": "#general"}
    labels |= {"helpLink": "here", "image": "photo"}
    assert sources(opened(save("a.json", json.dumps(settings | labels))), "open") == list(labels.values())


def test_a_row_may_have_its_own_prefix():
    corpus = Corpus(save("a.tsv", "source\tsource_prefix\na\tto French: \nb\t\n"), source_prefix="to German: ")
    assert [example.source_prefix for example in corpus.stream(FileFormat())] == ["to French: ", "to German: "]


def test_what_describes_a_message_is_not_translated():
    described = {"@@locale": "en", "a": {"message": "Hi", "description": "A greeting", "placeholders": {"n": "$1"}}}
    assert sources(opened(save("a.json", json.dumps(described)))) == ["Hi"]
    plain = {"title": "App", "error": {"message": "Oops", "description": "It broke"}}
    assert sources(opened(save("b.json", json.dumps(plain)))) == ["App", "Oops", "It broke"]
