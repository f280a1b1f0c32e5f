"""The options of `sweep`, and what it ends with."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Literal

from jsonargparse import ArgumentParser
from tabulate import tabulate

from seqrl.analysis.score_plot import plot_scores
from seqrl.cli.commands import compare
from seqrl.cli.parsing import new_parser, parse
from seqrl.cli.sweep.launching import Launcher
from seqrl.cli.sweep.plan import variants
from seqrl.cli.sweep.runs import Sweep
from seqrl.errors import require
from seqrl.runs.atomic import write_text
from seqrl.runs.lock import locked
from seqrl.runs.results import RunRecord, hash_files, read_outputs

TABLE_FILE, PLOT_FILE = "comparison.csv", "comparison.svg"


def run(words: list[str]) -> None:
    options = parse(_parser(), words)
    require(options.jobs >= 1, f"jobs must be at least 1, not {options.jobs}")
    require(all(0 <= seed < 2**32 for seed in options.seeds), "seeds must be at least 0 and below 2**32")
    require(Path(options.config).is_file(), f"config: there is no file {options.config}")
    wanted, root = variants(options.vary or [], options.seeds), Path(options.output)
    inputs = hash_files([options.config, *(value for one in wanted for _, value in one.values)])
    with locked(root), _exit_on_sigterm():
        sweep = Sweep(root, options.config, inputs, Launcher(options.jobs))
        sweep.check(wanted, options.split)
        ended = sweep.with_rewards(wanted, options.seeds)
        controls = sweep.controls(ended, options.seeds) if options.control else []
        folders = [sweep.folder(one) for runs in (controls, *ended.values()) for one in runs]
        _print_rates(folders, options.split)
        if folders and any(example.references for example in read_outputs(folders[0], options.split)[0]):
            compare.run(["compare", f"--split={options.split}", f"--csv={root / TABLE_FILE}", "--", *map(str, folders)])
            write_text(root / PLOT_FILE, plot_scores(root / TABLE_FILE, without=f"{root}/"))
            print(f"The table is in {root / TABLE_FILE}, and its plot in {root / PLOT_FILE}")
    if sweep.failed:
        sys.stdout.flush()
        sys.exit(f"These runs failed: {', '.join(one.key for one in sweep.failed)}. The same command tries them again.")


def _print_rates(folders: list[Path], split: str) -> None:
    """Each requirement's, as a mean over the seeds."""
    rates: dict[str, dict[str, list[float]]] = {}
    for folder in folders:
        for verdict in RunRecord.read(folder).requirements:
            for found in (one for one in verdict["findings"] if verdict["split"] == split and one["applicable"]):
                rates.setdefault(str(folder.parent), {}).setdefault(found["name"], []).append(found["rate"])
    rows = [{"system": name} | {key: fmean(own) for key, own in row.items()} for name, row in rates.items()]
    print(f"{tabulate(rows, 'keys', floatfmt='.1%')}\n\n" * bool(rows), end="")


def _parser() -> ArgumentParser:
    parser = new_parser("sweep", reads_config=False)
    add = parser.add_argument
    add("-c", "--config", type=str, required=True, help="A config of fit.")
    add("--output", type=str, required=True, help="The folder for all runs. A sweep that is in it goes on.")
    vary = "An option of fit and its values, as in --vary model.objective.rl_k 4 8. Several give every combination."
    add("--vary", nargs="+", action="append", metavar=("OPTION", "VALUE"), help=vary)
    add("--seeds", type=int, nargs="+", default=[1, 2, 3], help="Those of each variant.")
    add("--jobs", type=int, default=1, help="Runs at once. They share the cores.")
    add("--control", type=bool, default=True, help="Add runs of fine-tuning for the same time.")
    add("--split", type=Literal["val", "test"], default="val", help="Which outputs to compare: val or test.")
    return parser


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """So that the runs are stopped too."""
    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    heeded = [number for number in endings if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    earlier = {number: signal.signal(number, lambda number, _: sys.exit(128 + number)) for number in heeded}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
