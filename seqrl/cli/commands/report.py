"""`report`, which writes a page about runs."""

from pathlib import Path

from seqrl.analysis.report.page import render
from seqrl.cli import output
from seqrl.cli.parsing import new_parser, parse
from seqrl.runs.ownership import check_free
from seqrl.runs.results import REPORT_FILE, RUN_FILES

START = '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n<meta http-equiv'  # of any report


def run(words: list[str]) -> None:
    parser = new_parser("report")
    parser.add_argument("runs", type=str, nargs="+", help="Runs' folders. They may still be training.")
    parser.add_argument("--output", type=str | None, help=f"By default {REPORT_FILE}, for one run in its folder.")
    options = parse(parser, words)
    roots = list(dict.fromkeys(map(Path, options.runs)))
    path = Path(options.output or (REPORT_FILE if roots[1:] else roots[0] / REPORT_FILE))
    kept = (file for root in roots for name in RUN_FILES if name != REPORT_FILE for file in root.glob(name))
    output.check_output(path, map(str, [*kept, *(options.config or [])]), start=START if options.output else "")
    if options.output is None:
        check_free(path.parent, [path.name], "name a file with --output")
    output.write([[render(roots).removesuffix("\n")]], path)
    print(f"The report is in {path}")
