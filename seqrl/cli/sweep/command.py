"""The options of `sweep`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from jsonargparse import ArgumentParser

from seqrl.cli.parsing import new_parser, parse
from seqrl.cli.sweep.ending import compare_runs, missed_rates, print_rates
from seqrl.cli.sweep.launching import Launcher
from seqrl.cli.sweep.plan import check_names, variants
from seqrl.cli.sweep.runs import Sweep
from seqrl.errors import MissedRate, require
from seqrl.rewards import Reward
from seqrl.runs.lock import locked
from seqrl.runs.results import hash_files


def run(words: list[str]) -> None:
    parser = _parser()
    options = parse(parser, words)
    require(options.jobs >= 1, f"jobs must be at least 1, not {options.jobs}")
    require(all(0 <= seed < 2**32 for seed in options.seeds), "seeds must be at least 0 and below 2**32")
    control_files = [] if options.control in ([True], [False]) else list(map(str, options.control))
    for option, name in [("config", options.config), *(("control", name) for name in control_files)]:
        require(Path(name).is_file(), f"{option}: there is no file {name}")
    check_names(control_files, "control")
    wanted, root = variants(options.vary or [], options.seeds), Path(options.output)
    inputs = hash_files([options.config, *control_files, *(value for one in wanted for _, value in one.values)])
    rewards = parser.instantiate(options).rewards or []
    with locked(root), _exit_on_sigterm():
        sweep = Sweep(root, options.config, inputs, Launcher(options.jobs))
        sweep.check(wanted, control_files, options.split)
        ended = sweep.with_rewards(wanted, options.seeds)
        controls = [] if options.control == [False] else sweep.controls(ended, control_files, options.seeds)
        sweep.check_files()  # again, as one may have been edited between two runs
        folders = [sweep.folder(one) for runs in (controls, *ended.values()) for one in runs]
        print_rates(folders, options.split)
        compare_runs(root, folders, options.split, rewards)
    if sweep.failed:
        sys.stdout.flush()
        sys.exit(f"These runs failed: {', '.join(one.key for one in sweep.failed)}. The same command tries them again.")
    # A control is only measured by the requirements, and is expected to miss them.
    if missed := missed_rates([sweep.folder(one) for runs in ended.values() for one in runs], options.split):
        raise MissedRate("; ".join(missed))


def _parser() -> ArgumentParser:
    parser = new_parser("sweep", reads_config=False)
    add = parser.add_argument
    add("-c", "--config", type=str, required=True, help="A config of fit.")
    add("--output", type=str, required=True, help="The folder for all runs. A sweep that is in it goes on.")
    vary = "An option of fit and its values, as in --vary model.objective.rl_k 4 8. Several give every combination."
    add("--vary", nargs="+", action="append", metavar=("OPTION", "VALUE"), help=vary)
    add("--seeds", type=int, nargs="+", default=[1, 2, 3], help="Those of each variant.")
    add("--jobs", type=int, default=1, help="Runs at once. They share the cores.")
    control = "Whether to add fine-tuning for the same time. Or configs, each with the settings of one such control."
    add("--control", type=bool | str, nargs="+", default=[True], help=control)
    add("--rewards", type=list[Reward] | None, help="More columns of the table, as in --rewards+=TER.")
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
