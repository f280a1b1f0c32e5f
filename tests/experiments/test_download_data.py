import gzip
import io
import json
import tarfile
from pathlib import Path

import pytest

from experiments.download_data import main

MULTI30K = "multi30k/dataset/master/data/task1/raw"
MLQE = "sheffieldnlp/mlqe-pe/master/data/direct-assessments"
NTREX = "MicrosoftTranslator/NTREX/main"
COCOA = "amazon-science/contrastive-controlled-mt/HEAD/IWSLT2022/data"
ISOMETRIC = "amazon-science/isometric-slt/HEAD/dataset/isometric-mt-test/en-de"
WMT25 = "wmt-conference/wmt25-terminology/HEAD/ranking/references"

# Each file of the data folder: its published address, and its path inside if that is a tar archive.
PUBLISHED = {
    **{
        f"multi30k/{ours}.{language}": (f"{MULTI30K}/{theirs}.{language}.gz", None)
        for ours, theirs in {"train": "train", "val": "val", "test2016": "test_2016_flickr"}.items()
        for language in ["en", "de", "fr"]
    },
    "mlqe-pe/ro-en.train.tsv": (f"{MLQE}/train/ro-en-train.tar.gz", "ro-en-train/train.roen.df.short.tsv"),
    "mlqe-pe/ro-en.dev.tsv": (f"{MLQE}/dev/ro-en-dev.tar.gz", "ro-en-dev/dev.roen.df.short.tsv"),
    "mlqe-pe/ro-en.test20.tsv": (f"{MLQE}/test/ro-en-test.tar.gz", "ro-en/test20.roen.df.short.tsv"),
    "mlqe-pe/en-de.train.tsv": (f"{MLQE}/train/en-de-train.tar.gz", "en-de-train/train.ende.df.short.tsv"),
    "mlqe-pe/en-de.dev.tsv": (f"{MLQE}/dev/en-de-dev.tar.gz", "en-de-dev/dev.ende.df.short.tsv"),
    "mlqe-pe/en-de.test20.tsv": (f"{MLQE}/test/en-de-test.tar.gz", "en-de/test20.ende.df.short.tsv"),
    "ntrex/newstest2019.en": (f"{NTREX}/NTREX-128/newstest2019-src.eng.txt", None),
    "ntrex/newstest2019.de": (f"{NTREX}/NTREX-128/newstest2019-ref.deu.txt", None),
    "ntrex/newstest2019.zh": (f"{NTREX}/NTREX-128/newstest2019-ref.zho-CN.txt", None),
    "ntrex/DOCUMENT_IDS.tsv": (f"{NTREX}/DOCUMENT_IDS.tsv", None),
    **{f"bcontrast/{name}": (f"Unbabel/BConTrasT/HEAD/{name}", None) for name in ["train.json", "dev.json"]},
    **{
        f"cocoa/{ours}.{kind}": (f"{COCOA}/{theirs[:5].strip('.')}/en-de/formality-control.{theirs}.en-de.{kind}", None)
        for ours, theirs in {
            "telephony": "train.telephony",
            "topical-chat": "train.topical-chat",
            "test": "test",
        }.items()
        for kind in ["en", "informal.de", "informal.annotated.de", "formal.annotated.de"]
    },
    **{f"isometric/{name}": (f"{ISOMETRIC}/{name}", None) for name in ["test.en", "test.de"]},
    "wmt25-terms/terms.jsonl": (f"{WMT25}/track1/full_data.ende.jsonl", None),
    "wmt25-terms/pairs.en": (f"{WMT25}/track1raw/term_postedits.test.ende.src", None),
    "wmt25-terms/pairs.de": (f"{WMT25}/track1raw/term_postedits.test.ende.pe", None),
}
# These are shuffled into their splits. Each file's address, and its number of lines.
SHUFFLED = {
    **{
        f"yelp/{name}": (f"lijuncen/Sentiment-and-Style-Transfer/HEAD/data/yelp/{name}", 500)
        for name in ["sentiment.dev.0", "sentiment.dev.1", "sentiment.test.0", "sentiment.test.1"]
    },
    **{
        f"yelp/reference{writer}.{side}": (f"luofuli/DualRL/HEAD/references/yelp/reference{writer}.{side}", 500)
        for writer in range(4)
        for side in "01"
    },
    **{
        f"asset/asset.{part}.{kind}": (f"facebookresearch/asset/HEAD/dataset/asset.{part}.{kind}", lines)
        for part, lines in {"valid": 2000, "test": 359}.items()
        for kind in ["orig", *(f"simp.{writer}" for writer in range(10))]
    },
}


def chat(*turns):
    return json.dumps({"1": [dict(zip(("speaker", "source", "target"), turn, strict=True)) for turn in turns]}).encode()


def numbered(side, numbers):
    return "".join(f"{side} {number}\n" for number in numbers)


CONTENTS = {name: f'{name}\t"Größe\r\n'.encode() for name in PUBLISHED} | {
    "bcontrast/train.json": chat(("agent", "Hi", "Hallo"), ("customer", "Ja ", "Yes"), ("agent", "Hi", "Hallo")),
    "bcontrast/dev.json": chat(("agent", "Hi", "Hallo"), ("customer", "Nein", "No")),
    "wmt25-terms/terms.jsonl": b"".join(b'{"proper": {"File": "%s"}}\n' % x for x in (b"Akte", b"Datei", b"Datei")),
    "wmt25-terms/pairs.en": b"a\nb\nc\n",  # their CRCs end in 7, 1 and 5
    "wmt25-terms/pairs.de": b"A\nB\nC\n",
    **{f"multi30k/train.{side}": numbered(side, range(30)).encode() for side in ("en", "de")},
    **{f"multi30k/val.{side}": numbered(side, range(201)).encode() for side in ("en", "de")},
    **{f"ntrex/newstest2019.{side}": numbered(side, range(501)).encode() for side in ("en", "de")},
}
DERIVED = {
    "multi30k": {f"few-pairs.{side}": numbered(side, [0, 29]) for side in ("en", "de")}
    | {f"many-pairs.{side}": numbered(side, [*range(27), 29]) for side in ("en", "de")}
    | {"beside-few.en": numbered("en", range(1, 29)), "beside-many.en": numbered("en", [27, 28])}
    | {"unpaired.en": numbered("en", [0, 18]), "unpaired.de": numbered("de", range(1, 30, 2))}
    | {f"first-200.{side}": numbered(side, range(200)) for side in ("en", "de")},
    "ntrex": {f"first-500.{side}": numbered(side, range(500)) for side in ("en", "de")},
    "bcontrast": {"train.en": "Hi\nYes\n", "train.de": "Hallo\nJa\n", "val.en": "No\n", "val.de": "Nein\n"},
    "wmt25-terms": {"train.en": "b\nc\n", "train.de": "B\nC\n", "val.en": "a\n", "val.de": "A\n", "test.en": ""}
    | {"test.de": "", "glossary.tsv": "source\ttarget\nfile\tDatei\n"},
}
EVERYTHING = CONTENTS | {f"{d}/{name}": text.encode() for d, files in DERIVED.items() for name, text in files.items()}


def tar(members):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def publish(mirror, contents):
    for name, (address, member) in PUBLISHED.items():
        content = contents[name]
        if member:
            content = tar({member.replace("/", "/._"): b"macOS metadata", member: content})
        (mirror / address).parent.mkdir(parents=True, exist_ok=True)
        (mirror / address).write_bytes(gzip.compress(content) if address.endswith(".gz") else content)


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def download(tmp_path):
    publish(tmp_path / "mirror", CONTENTS)

    def download(*corpora):
        corpora = corpora or sorted({name.partition("/")[0] for name in PUBLISHED})
        main(["--data", str(tmp_path / "data"), "--base-url", (tmp_path / "mirror").as_uri(), *corpora])
        return files_in(tmp_path / "data")

    return download


def test_every_file_arrives_byte_for_byte_with_its_terms(download, capsys):
    assert download() == EVERYTHING
    printed = capsys.readouterr().out
    assert all(text in printed for text in ["Elliott", "non-commercial", "Fomicheva", "CC0", "Federmann", "CC BY-SA"])


@pytest.mark.parametrize(
    ("corpus", "sizes"),
    [
        ("yelp", {"pairs": 500, "val": 100, "test": 400, "tuning": 200, "unpaired": 800, "labelled": 800}),
        ("asset", {"pairs": 300, "val": 100, "test": 359, "unpaired": 950, "labelled": 1900}),
    ],
)
def test_a_rewriting_corpus_keeps_its_scored_sentences_out_of_training(download, tmp_path, corpus, sizes):
    for name, (address, lines) in SHUFFLED.items():
        part = next((part for part in ("dev", "valid") if part in name), "test")
        group = part + name[-1] * name.startswith("yelp")  # a sentence and its rewrites share their first two words
        (tmp_path / "mirror" / address).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mirror" / address).write_text("".join(f"{group} {n} {name}\n" for n in range(lines)))
    files = download(corpus)
    rows = {split: list(map(json.loads, files[f"{corpus}/{split}.jsonl"].splitlines())) for split in sizes}
    assert {split: len(rows[split]) for split in sizes} == sizes

    def sentences(*splits):
        return {tuple((row.get("source") or row["text"]).split()[:2]) for split in splits for row in rows[split]}

    assert not sentences("val", "test") & sentences("pairs", "unpaired", "labelled")
    assert all(text.split()[:2] == row["source"].split()[:2] for row in rows["test"] for text in row["target"])


def test_corpora_are_chosen_by_name(download, capsys):
    assert set(download("ntrex")) == {name for name in EVERYTHING if name.startswith("ntrex/")}
    with pytest.raises(SystemExit):
        download("wmt")
    assert "unknown corpus 'wmt'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: path.write_bytes(path.read_bytes()[:-20]),
        lambda path: path.write_bytes(b"<html>Sign in to this network</html>"),
        lambda path: path.write_bytes(gzip.compress(tar({"other.tsv": b""}))),
    ],
    ids=["missing", "cut short", "not an archive", "member missing"],
)
def test_a_failure_names_the_address_and_the_next_run_continues(download, tmp_path, damage):
    damage(tmp_path / "mirror" / MLQE / "dev/ro-en-dev.tar.gz")
    with pytest.raises(SystemExit, match=r"Could not download .*ro-en-dev\.tar\.gz"):
        download()
    finished = files_in(tmp_path / "data")
    assert finished
    assert finished.items() < EVERYTHING.items()

    publish(tmp_path / "mirror", CONTENTS | dict.fromkeys(finished, b"must not be fetched again"))
    assert download() == EVERYTHING


def test_a_write_that_stops_halfway_is_not_taken_for_a_finished_file(download, monkeypatch):
    def fill_the_disk(path, content, write=Path.write_bytes):
        write(path, content[:3])
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_the_disk)
        with pytest.raises(SystemExit, match="No space left"):
            download()
    assert download() == EVERYTHING
