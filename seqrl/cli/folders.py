"""`init`, which makes a folder to try seqrl in, and `export` and `report`, which make something of a run."""

import os
import shlex
from pathlib import Path
from typing import Literal

from seqrl.analysis.report import render
from seqrl.api.files import check_output, write
from seqrl.api.models import holdings
from seqrl.cli.main import new_parser
from seqrl.errors import require
from seqrl.hf.saving import export
from seqrl.requirements.files import strip_glossaries
from seqrl.runs.atomic import replacing, write_text
from seqrl.runs.checkpoint import read_checkpoint
from seqrl.runs.ownership import check_free
from seqrl.runs.results import REPORT_FILE, RUN_FILES

SAMPLE = Path(__file__).parents[1] / "data/sample"
JOBS = {
    "translate": (SAMPLE, ["config.yaml", "train.tsv", "val.tsv", "glossary.tsv"]),
    "rewrite": (SAMPLE / "polite", ["config.yaml", "labelled.tsv", "unpaired.txt", "pairs.tsv", "val.tsv", "test.tsv"]),
}
START = '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n<meta http-equiv'  # of any report


def run_export(words: list[str]) -> None:
    parser = new_parser("export")
    parser.add_argument("checkpoint", type=str, help="A .ckpt file, such as RUN/checkpoints/last.ckpt.")
    parser.add_argument("--output", type=str, required=True, help="A new or empty folder.")
    options = parser.parse_args(words[1:])
    path, folder = Path(options.checkpoint), Path(options.output).resolve()
    require(path.is_file(), f"there is no file {path}. A run keeps its checkpoints in RUN/checkpoints")
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()) and folder != Path.cwd())
    require(is_free, f"output: {options.output} is in use. Name a new folder")
    checkpoint = read_checkpoint(path)
    require(checkpoint["export"] is not None, f"{path} does not hold one Hugging Face model, so it cannot be exported")
    with replacing(folder) as new:
        export(checkpoint["export"], checkpoint["state_dict"], new)
        strip_glossaries(new)
    print(f"The model of step {checkpoint['global_step']} is in {options.output}")
    print(holdings(folder), end="")


def run_init(words: list[str]) -> None:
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


def run_report(words: list[str]) -> None:
    parser = new_parser("report")
    parser.add_argument("runs", type=str, nargs="+", help="Runs' folders. They may still be training.")
    parser.add_argument("--output", type=str | None, help=f"By default {REPORT_FILE}, for one run in its folder.")
    options = parser.parse_args(words[1:])
    roots = list(dict.fromkeys(map(Path, options.runs)))
    path = Path(options.output or (REPORT_FILE if roots[1:] else roots[0] / REPORT_FILE))
    kept = (file for root in roots for name in RUN_FILES if name != REPORT_FILE for file in root.glob(name))
    check_output(path, map(str, [*kept, *(options.config or [])]), start=START if options.output else "")
    if options.output is None:
        check_free(path.parent, [path.name], "name a file with --output")
    write([[render(roots).removesuffix("\n")]], path)
    print(f"The report is in {path}")
