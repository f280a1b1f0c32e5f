"""Download the public corpora that the shipped configs and experiments read.

Files are renamed and unpacked, and otherwise byte for byte as published. Finished files are skipped. Some corpora
also get the splits that the recipes read.
"""

import argparse
import gzip
import http.client
import io
import json
import sys
import tarfile
import urllib.request
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from random import Random

BASE_URL = "https://raw.githubusercontent.com"
TIMEOUT_SECONDS = 60
VALIDATION_PAIRS = 300  # of BConTrasT
SHORT_SENTENCE = 18  # words. Training on ASSET's longer ones takes a CPU twice the time.


@dataclass(frozen=True)
class File:
    name: str  # in the corpus's folder
    address: str  # in the corpus's repository
    member: str | None = None  # the file's name inside a tar archive
    repository: str | None = None  # if it is not the corpus's


@dataclass(frozen=True)
class Corpus:
    credit: str
    terms: str
    repository: str
    branch: str
    files: list[File]
    derive: Callable[[Path], dict[str, list[str]]] = lambda folder: {}  # the lines of further files, by name


def split_multi30k(folder: Path) -> dict[str, list[str]]:
    """Two ways to part `train` into pairs and further sources. Each part has some of every 29 lines."""
    pairs = list(zip(_lines(folder / "train.en"), _lines(folder / "train.de"), strict=True))
    files = {}
    for name, kept in (("few", range(1)), ("many", range(27))):
        files |= _aligned(f"{name}-pairs", [pair for place, pair in enumerate(pairs) if place % 29 in kept])
        files[f"beside-{name}.en"] = [source for place, (source, _) in enumerate(pairs) if place % 29 not in kept]
    # None of these German captions translates one of the English ones.
    files |= {"unpaired.en": [en for en, _ in pairs[0::18]], "unpaired.de": [de for _, de in pairs[1::2]]}
    val = zip(_lines(folder / "val.en"), _lines(folder / "val.de"), strict=True)
    return files | _aligned("first-200", list(val)[:200])


def split_yelp(folder: Path) -> dict[str, list[str]]:
    """Each direction's 500 rewritten sentences go 250 : 50 : 200 to the pairs, `val` and `test`.

    The other sentences are labelled and unpaired, but for 100 of each direction that only tune.
    """
    splits = defaultdict(list)
    rewritten = {*_lines(folder / "sentiment.test.0"), *_lines(folder / "sentiment.test.1")}
    for side, (has, wanted) in enumerate([("negative", "positive"), ("positive", "negative")]):
        task = {"label": wanted, "source_prefix": f"to {wanted}: "}
        # A few references have a byte that is no UTF-8.
        references = [_lines(folder / f"reference{writer}.{side}", errors="replace") for writer in range(4)]
        rows = list(zip(_lines(folder / f"sentiment.test.{side}"), *references, strict=True))
        Random(0).shuffle(rows)
        for split, part, count in (("pairs", rows[:250], 1), ("val", rows[250:300], 4), ("test", rows[300:], 4)):
            for source, *targets in part:
                splits[split].append({"source": source, "target": [t.strip().lower() for t in targets[:count]]} | task)
        others = [text for text in dict.fromkeys(_lines(folder / f"sentiment.dev.{side}")) if text not in rewritten]
        Random(0).shuffle(others)
        splits["tuning"] += [{"source": text} | task for text in others[:100]]
        splits["unpaired"] += [{"source": text} | task for text in others[100:]]
        splits["labelled"] += [{"text": text, "label": has} for text in others[100:]]
    return _json_lines(splits)


def split_asset(folder: Path) -> dict[str, list[str]]:
    """Of `valid`, 100 sentences are `val`. Each other gives the labels either itself or its shortest simplification."""

    def rows(part: str) -> list[tuple[str, ...]]:
        names = [f"asset.{part}.orig", *(f"asset.{part}.simp.{writer}" for writer in range(10))]
        return list(zip(*(_lines(folder / name) for name in names), strict=True))

    valid = rows("valid")
    Random(0).shuffle(valid)
    originals, simplified = valid[100:1050], valid[1050:]

    def short(rows: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
        return [row for row in rows if len(row[0].split()) <= SHORT_SENTENCE]

    return _json_lines(
        {
            "pairs": [{"source": row[0], "target": row[1]} for row in short(simplified)[:300]],
            "val": [{"source": source, "target": targets} for source, *targets in valid[:100]],
            "test": [{"source": source, "target": targets} for source, *targets in rows("test")],
            "unpaired": [{"source": row[0]} for row in short(originals)],
            "labelled": [{"text": row[0], "label": "complex"} for row in originals]
            + [{"text": min(row[1:], key=len), "label": "simple"} for row in simplified],
        }
    )


def split_ntrex(folder: Path) -> dict[str, list[str]]:
    pairs = zip(_lines(folder / "newstest2019.en"), _lines(folder / "newstest2019.de"), strict=True)
    return _aligned("first-500", list(pairs)[:500])


def split_bcontrast(folder: Path) -> dict[str, list[str]]:
    """English and German lines, without repeated sources. `val` is every n-th line of `dev` that `train` lacks."""

    def pairs(name: str) -> dict[str, str]:
        turns = (turn for chat in json.loads((folder / name).read_bytes()).values() for turn in chat)
        both = ((t["source"], t["target"])[:: 1 if t["speaker"] == "agent" else -1] for t in turns)
        return {" ".join(english.split()): " ".join(german.split()) for english, german in both}

    train = pairs("train.json")
    unseen = [pair for pair in pairs("dev.json").items() if pair[0] not in train]
    val = unseen[:: max(1, len(unseen) // VALIDATION_PAIRS)][:VALIDATION_PAIRS]
    return _aligned("train", train.items()) | _aligned("val", val)


def split_wmt25_terms(folder: Path) -> dict[str, list[str]]:
    """A split by a hash of the source, about 70 : 10 : 20, and each marked term with its most frequent translation."""
    translations: dict[str, Counter[str]] = defaultdict(Counter)
    for line in _lines(folder / "terms.jsonl"):
        for term, translation in json.loads(line)["proper"].items():
            translations[term.lower().strip()][translation.strip()] += 1
    rows = [f"{term}\t{counts.most_common(1)[0][0]}" for term, counts in sorted(translations.items())]
    files = {"glossary.tsv": ["source\ttarget", *rows]}
    pairs = list(zip(_lines(folder / "pairs.en"), _lines(folder / "pairs.de"), strict=True))
    for split, tenths in (("train", range(7)), ("val", [7]), ("test", [8, 9])):
        files |= _aligned(split, [pair for pair in pairs if zlib.crc32(pair[0].encode()) % 10 in tenths])
    return files


def _aligned(split: str, pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    kept = [pair for pair in pairs if all(pair)]
    return {f"{split}.en": [english for english, _ in kept], f"{split}.de": [german for _, german in kept]}


def _json_lines(splits: dict[str, list[dict]]) -> dict[str, list[str]]:
    return {f"{split}.jsonl": [json.dumps(row, ensure_ascii=False) for row in rows] for split, rows in splits.items()}


def _lines(path: Path, errors: str = "strict") -> list[str]:
    return path.read_text("utf-8", errors).removesuffix("\n").split("\n")


CORPORA = {
    "multi30k": Corpus(
        credit="Multi30K: Elliott, Frank, Sima'an and Specia 2016; French from Elliott et al. 2017",
        terms="non-commercial research and education",
        repository="multi30k/dataset",
        branch="master",
        files=[
            File(f"{split}.{language}", f"data/task1/raw/{published}.{language}.gz")
            for split, published in [("train", "train"), ("val", "val"), ("test2016", "test_2016_flickr")]
            for language in ["en", "de", "fr"]
        ],
        derive=split_multi30k,
    ),
    "mlqe-pe": Corpus(
        credit="MLQE-PE: Fomicheva et al. 2020, scored by their annotators",
        terms="CC0",
        repository="sheffieldnlp/mlqe-pe",
        branch="master",
        files=[
            File(
                f"{pair}.{split}.tsv",
                f"data/direct-assessments/{published}/{pair}-{published}.tar.gz",
                member=f"{split}.{pair.replace('-', '')}.df.short.tsv",
            )
            for pair in ["ro-en", "en-de"]
            for split, published in [("train", "train"), ("dev", "dev"), ("test20", "test")]
        ],
    ),
    "ntrex": Corpus(
        credit="NTREX-128: Federmann, Kocmi and Xin 2022",
        terms="CC BY-SA 4.0",
        repository="MicrosoftTranslator/NTREX",
        branch="main",
        files=[
            File("newstest2019.en", "NTREX-128/newstest2019-src.eng.txt"),
            File("newstest2019.de", "NTREX-128/newstest2019-ref.deu.txt"),
            File("newstest2019.zh", "NTREX-128/newstest2019-ref.zho-CN.txt"),
            File("DOCUMENT_IDS.tsv", "DOCUMENT_IDS.tsv"),
        ],
        derive=split_ntrex,
    ),
    "bcontrast": Corpus(
        credit="BConTrasT: Farajian et al. 2020, translated at Unbabel",
        terms="CC BY-SA 4.0",
        repository="Unbabel/BConTrasT",
        branch="HEAD",
        files=[File("train.json", "train.json"), File("dev.json", "dev.json")],
        derive=split_bcontrast,
    ),
    "cocoa": Corpus(
        credit="CoCoA-MT: Nădejde et al. 2022, written and marked by their translators",
        terms="CDLA-Sharing-1.0",
        repository="amazon-science/contrastive-controlled-mt",
        branch="HEAD",
        files=[
            File(f"{part}.{kind}", f"IWSLT2022/data/{split}/en-de/formality-control.{published}.en-de.{kind}")
            for part, split, published in [
                ("telephony", "train", "train.telephony"),
                ("topical-chat", "train", "train.topical-chat"),
                ("test", "test", "test"),
            ]
            for kind in ["en", "informal.de", "informal.annotated.de", "formal.annotated.de"]
        ],
    ),
    "isometric": Corpus(
        credit="The IWSLT 2022 isometric task",
        terms="CC BY 4.0",
        repository="amazon-science/isometric-slt",
        branch="HEAD",
        files=[File(name, f"dataset/isometric-mt-test/en-de/{name}") for name in ["test.en", "test.de"]],
    ),
    "wmt25-terms": Corpus(
        credit="The WMT25 terminology task, from SAP's data",
        terms="CC BY-NC 4.0",
        repository="wmt-conference/wmt25-terminology",
        branch="HEAD",
        files=[
            File("terms.jsonl", "ranking/references/track1/full_data.ende.jsonl"),
            File("pairs.en", "ranking/references/track1raw/term_postedits.test.ende.src"),
            File("pairs.de", "ranking/references/track1raw/term_postedits.test.ende.pe"),
        ],
        derive=split_wmt25_terms,
    ),
    "yelp": Corpus(
        credit="Yelp reviews: Li, Jia, He and Liang 2018, with three further references by Luo et al. 2019",
        terms="CC BY-SA 4.0",
        repository="lijuncen/Sentiment-and-Style-Transfer",
        branch="HEAD",
        files=[
            *(
                File(f"sentiment.{p}.{side}", f"data/yelp/sentiment.{p}.{side}")
                for p in ("dev", "test")
                for side in "01"
            ),
            *(
                File(name, f"references/yelp/{name}", repository="luofuli/DualRL")
                for name in [f"reference{writer}.{side}" for writer in range(4) for side in "01"]
            ),
        ],
        derive=split_yelp,
    ),
    "asset": Corpus(
        credit="ASSET: Alva-Manchego et al. 2020",
        terms="CC BY-NC 4.0",
        repository="facebookresearch/asset",
        branch="HEAD",
        files=[
            File(f"asset.{part}.{kind}", f"dataset/asset.{part}.{kind}")
            for part in ["valid", "test"]
            for kind in ["orig", *(f"simp.{writer}" for writer in range(10))]
        ],
        derive=split_asset,
    ),
}


def fetch(url: str, member: str | None) -> bytes:
    """The unpacked content at `url`. Archives are read in memory, so their paths never reach the disk."""
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
        content: bytes = response.read()
    if url.endswith(".gz"):
        content = gzip.decompress(content)
    if member is None:
        return content
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for entry in archive:
            # The folder inside is named differently from split to split.
            if PurePosixPath(entry.name).name == member and (file := archive.extractfile(entry)):
                return file.read()
    raise ValueError(f"the archive has no {member}")


def save(content: bytes, path: Path) -> None:
    """Write under another name first, so that a file with its final name is always whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".part")
    partial.write_bytes(content)
    partial.replace(path)


def download(corpus: Corpus, folder: Path, base_url: str) -> None:
    print(f"{corpus.credit}\nTerms: {corpus.terms}. See https://github.com/{corpus.repository}")
    for file in corpus.files:
        path = folder / file.name
        if path.is_file():
            print(f"  already there: {path}")
            continue
        url = f"{base_url.rstrip('/')}/{file.repository or corpus.repository}/{corpus.branch}/{file.address}"
        try:
            save(fetch(url, file.member), path)
        except (OSError, EOFError, ValueError, http.client.HTTPException, tarfile.TarError, zlib.error) as error:
            sys.exit(f"Could not download {url} to {path}: {error}\nRun the command again to continue from this file.")
        print(f"  downloaded: {path}")
    for name, lines in corpus.derive(folder).items():
        save("".join(f"{line}\n" for line in lines).encode(), folder / name)
        print(f"  made: {folder / name}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="*", metavar="corpus", help=f"any of {', '.join(CORPORA)} (default: all)")
    parser.add_argument("--data", type=Path, default=Path("data"), metavar="DIR", help="where to (default: data)")
    parser.add_argument("--base-url", default=BASE_URL, metavar="URL", help=f"a mirror of {BASE_URL}")
    options = parser.parse_args(arguments)
    for name in options.corpora:  # argparse's `choices` rejects an empty list before Python 3.12
        if name not in CORPORA:
            parser.error(f"unknown corpus {name!r}; choose from {', '.join(CORPORA)}")
    for name in options.corpora or CORPORA:
        download(CORPORA[name], options.data / name, options.base_url)


if __name__ == "__main__":
    main()
