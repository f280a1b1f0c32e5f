"""`export` and `report`, which make something of a run."""

from pathlib import Path

from seqrl.analysis.report import render
from seqrl.api.files import check_output, write
from seqrl.api.models import holdings
from seqrl.cli.main import new_parser
from seqrl.errors import require
from seqrl.hf.saving import export
from seqrl.requirements.files import strip_glossaries
from seqrl.runs.atomic import replacing
from seqrl.runs.checkpoint import read_checkpoint
from seqrl.runs.ownership import check_free
from seqrl.runs.results import REPORT_FILE, RUN_FILES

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
