"""`init`, which makes a folder to try seqrl in."""

import os
import shlex
from pathlib import Path
from typing import Literal

from seqrl.cli.main import new_parser
from seqrl.errors import require
from seqrl.runs.atomic import write_text

SAMPLE = Path(__file__).parents[1] / "data/sample"
JOBS = {
    "translate": (SAMPLE, ["config.yaml", "train.tsv", "val.tsv", "glossary.tsv"]),
    "rewrite": (SAMPLE / "polite", ["config.yaml", "labelled.tsv", "unpaired.txt", "pairs.tsv", "val.tsv", "test.tsv"]),
}


def run(words: list[str]) -> None:
    parser = new_parser("init")
    parser.add_argument("folder", type=str, help="It may exist, but none of its files is replaced.")
    jobs = "translate teaches a house style and a rule. rewrite is the quick start, which learns from labels."
    parser.add_argument("--job", type=Literal["translate", "rewrite"], default="translate", help=jobs)
    options = parser.parse_args(words[1:])
    folder, (sample, names) = Path(options.folder).expanduser(), JOBS[options.job]
    files = {name: name for name in names} | {"README.md": "SAMPLE.md"}  # a README.md may be the user's own
    for name in files.values():
        require(not os.path.lexists(folder / name), f"{folder / name} exists already. Name another folder")
    for source, name in files.items():
        write_text(folder / name, (sample / source).read_text(encoding="utf-8"))
    print(f"Wrote {', '.join(files.values())}. To train:")
    change = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
    print(f"  {change}seqrl fit --config config.yaml")
