"""Makes the corpora of configs/translators/ in runs/data, from what download_data.py has fetched.

speech      Multi30k's English sentences, spoken by the program espeak-ng. `german` is for two-phase search.
documents   NTREX English-German, split by document
tags        Multi30k in lower case, with a tag for each word's first letter
trees       weather reports from templates, which a model wrote
typos       Multi30k whose English has lost its case, its punctuation and some letters. `draft` is the true text.
"""

import argparse
import csv
import random
import re
import subprocess
from pathlib import Path

from seqrl.data import Corpus, FileFormat, read_corpus

OUTPUT = Path("runs/data")
SPOKEN = {"train": 400, "val": 150}  # sentences


def multi30k(data: Path, split: str) -> list:
    return read_corpus(data / f"multi30k/{split}.en", data / f"multi30k/{split}.de")


def speech(data: Path, split: str) -> list[dict]:
    rows = []
    for example in multi30k(data, split)[: SPOKEN[split]]:
        name = f"{split}-{example.id}.wav"
        command = ["espeak-ng", "--stdin", "-v", "en-us", "-w", str(OUTPUT / "speech" / name)]
        subprocess.run(command, input=example.source, text=True, check=True)
        rows.append({"audio": name, "target": example.source, "german": example.references[0]})
    return rows


def documents(data: Path, split: str) -> list[dict]:
    files = [str(data / f"ntrex/newstest2019.{language}") for language in ("en", "de")]
    examples = list(Corpus(files, documents=str(data / "ntrex/DOCUMENT_IDS.tsv")).stream(FileFormat()))
    held_out = list(dict.fromkeys(example.document for example in examples))[::10]
    wanted = [example for example in examples if (example.document in held_out) == (split == "val")]
    return [{"document": e.document, "source": e.source, "target": e.references[0]} for e in wanted]


def tags(data: Path, split: str) -> list[dict]:
    pairs = [(example.source, example.references[0].split()) for example in multi30k(data, split)]
    return [
        {"source": source, "target": " ".join(words).lower(), "tags": " ".join("LU"[w[0].isupper()] for w in words)}
        for source, words in (pairs if split == "train" else pairs[:200])
    ]


def trees(data: Path, split: str) -> list[dict]:
    generator, rows = random.Random(split), []
    for _ in range(400 if split == "train" else 50):
        meanings, sentences = [], []
        for _ in range(generator.choice([1, 2])):
            city = f"[city {generator.choice(['Bern', 'Oslo', 'Rome', 'Paris', 'Berlin', 'Madrid'])} ]"
            sky = f"[sky {generator.choice(['sunny', 'cloudy', 'foggy', 'windy'])} ]"
            meanings.append(f"[inform {city} {sky} ]")
            sentences.append(f"[inform it is {sky} in {city} ]")
        source, target = " ".join(meanings), " and ".join(sentences)
        rows.append({"source": f"[join {source} ]", "target": f"[join {target} ]"})
    return rows


def typos(data: Path, split: str) -> list[dict]:
    generator = random.Random(split)

    def mistyped(word: str) -> str:
        lost = generator.randrange(len(word))
        return word[:lost] + word[lost + 1 :] if len(word) > 3 and generator.random() < 0.3 else word

    rows = []
    for example in multi30k(data, split)[: 5000 if split == "train" else 300]:
        source = " ".join(map(mistyped, re.findall(r"\w+", example.source.lower())))
        rows.append({"source": source, "draft": example.source, "target": example.references[0]})
    return rows


MAKERS = {make.__name__: make for make in (speech, documents, tags, trees, typos)}


def make(name: str, data: Path) -> None:
    (OUTPUT / name).mkdir(parents=True, exist_ok=True)
    for split in ("train", "val"):
        rows = MAKERS[name](data, split)
        with (OUTPUT / name / f"{split}.tsv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]), delimiter="\t", quoting=csv.QUOTE_ALL)
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=MAKERS)
    parser.add_argument("--data", type=Path, default=Path("data"), help="The folder that download_data.py fills.")
    arguments = parser.parse_args()
    make(arguments.name, arguments.data)
