"""The options of `sweep`, and the tables and plots that it ends with."""

import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Literal

from jsonargparse import ArgumentParser
from tabulate import tabulate

from seqrl.analysis.comparison import Run
from seqrl.analysis.plots import plot_scores
from seqrl.api.files import exit_on_signals
from seqrl.api.training import defaults, rewriting
from seqrl.cli.compare import show
from seqrl.cli.main import new_parser
from seqrl.cli.sweep.plan import check_names, variants
from seqrl.cli.sweep.runs import Launcher, Sweep
from seqrl.errors import InputError, MissedRate, require
from seqrl.objective import Objective
from seqrl.options import Parser
from seqrl.requirements.findings import Finding, misses, percent
from seqrl.rewards import Reward
from seqrl.runs.atomic import locked, write_text
from seqrl.runs.results import BEFORE_FILE, RunRecord, hash_files, kept_outputs, read_config, read_outputs

TABLE, START = "comparison", "start"
OF_FIT = ("--model", "--data", "--trainer", "--decoding", "--best")


def run(words: list[str]) -> None:
    parser = _parser()
    for option in (word[2:].partition("=")[0] for word in words if word.startswith(OF_FIT)):
        raise InputError(f"--{option} is an option of fit. Put it into the config, or give --vary {option} VALUE")
    options = parser.parse_args(words[1:])
    require(options.jobs >= 1, f"jobs must be at least 1, not {options.jobs}")
    require(all(0 <= seed < 2**32 for seed in options.seeds), "seeds must be at least 0 and below 2**32")
    control_files = [] if options.control in ([True], [False]) else list(map(str, options.control))
    for option, name in [("config", options.config), *(("control", name) for name in control_files)]:
        require(Path(name).is_file(), f"{option}: there is no file {name}")
    check_names(control_files, "control")
    wanted, root = variants(options.vary or [], options.seeds), Path(options.output)
    inputs = hash_files([options.config, *control_files, *(value for variant in wanted for _, value in variant.values)])
    rewards = parser.instantiate(options).rewards or []
    with locked(root), exit_on_signals():  # so that the runs are stopped too
        sweep = Sweep(root, options.config, inputs, Launcher(options.jobs))
        sweep.check(wanted, control_files, options.split)
        ended = sweep.with_rewards(wanted, options.seeds)
        controls = [] if options.control == [False] else sweep.controls(ended, control_files, options.seeds)
        sweep.check_files()  # again, as one may have been edited between two runs
        folders = [sweep.folder(run) for runs in (controls, *ended.values()) for run in runs]
        print_rates(folders, options.split)
        if options.control != [False] and any(ended.values()) and not controls:  # each p would be against another row
            print("There is no table, since a gain shows only beside the control, which has failed.")
        else:
            compare_runs(root, folders, options.split, rewards)
    if sweep.failed:
        sys.stdout.flush()
        sys.exit(f"These runs failed: {', '.join(run.key for run in sweep.failed)}. The same command tries them again.")
    # A control is only measured by the requirements, and is expected to miss them.
    if missed := missed_rates([sweep.folder(run) for runs in ended.values() for run in runs], options.split):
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


def print_rates(folders: Sequence[Path], split: str) -> None:
    """Each requirement's, as a mean over the seeds."""
    systems: dict[str, dict[str, list[Finding]]] = {}
    for folder in folders:
        for finding in _findings(folder, split):
            systems.setdefault(str(folder.parent), {}).setdefault(finding["name"], []).append(finding)
    rows = [{"system": name} | {rule: _mean(seeds) for rule, seeds in rules.items()} for name, rules in systems.items()]
    print(f"{tabulate(rows, 'keys', disable_numparse=True)}\n\n" * bool(rows), end="")


def missed_rates(folders: Sequence[Path], split: str) -> list[str]:
    return [f"{miss} in {folder}" for folder in folders for miss in misses(_findings(folder, split))]


def _findings(folder: Path, split: str) -> list[Finding]:
    verdicts = RunRecord.read(folder).requirements
    return [finding for verdict in verdicts if verdict["split"] == split for finding in verdict["findings"]]


def _mean(seeds: Sequence[Finding]) -> str:
    if not seeds[0]["applicable"]:
        return "not applicable"
    return percent(mean(finding["rate"] for finding in seeds), seeds[0]["required"])


def compare_runs(root: Path, folders: Sequence[Path], split: str, rewards: Sequence[Reward]) -> None:
    """A table and a plot for each corpus of the split."""
    names = {name for folder in folders for name in kept_outputs(folder) if name.partition(".")[0] == split}
    objective = _rewriting_objective(folders[-1]) if names else None  # a variant's, since the controls come first
    for name in sorted(names):
        runs = [Run.read(str(folder), name, "utf-8") for folder in folders if name in kept_outputs(folder)]
        examples = runs[0].examples or []
        has_references = all(example.references for example in examples)
        judges = rewriting.judges(objective, has_references) if objective else []
        judges = [judge for judge in judges if all(judge.name != reward.name for reward in rewards)]
        if not (rewards or judges or any(example.references for example in examples)):
            continue
        for run in runs:
            run.check(examples, runs[0].name, with_references=True)
        table, plot = (root / f"{TABLE}{name.removeprefix(split)}.{suffix}" for suffix in ("csv", "svg"))
        print(f"{name}:\n" * (name != split), end="")
        show([*runs, *_starts(runs, name)], examples, [*judges, *rewards], table)
        if len(judges) > 1:
            print("right, right_chrf: by a judge that has learned from the same labels, and that gave no gradient.")
        if judges and split == "val":
            print("Each run's best step was chosen on these sentences. To compare on others, give --split test.")
        write_text(plot, plot_scores(table, without=f"{root}/"))
        print(f"The table is in {table}, and its plot in {plot}", end="\n" * (1 + (name != max(names))))


def _rewriting_objective(run: Path) -> Objective | None:
    """The run's, if it has judges of its own. One run's judges score all rows, so that those compare."""
    parser = Parser()
    parser.add_argument("--model.objective", type=Objective)
    objective = read_config(run)["model"].get("objective", {})
    given = {key: value for key, value in objective.get("init_args", {}).items() if key in ("rewards", "keep")}
    options = parser.parse_object({"model": {"objective": dict(defaults.DEFAULT_OBJECTIVE, init_args=given)}})
    return parser.instantiate(options).model.objective if rewriting.is_rewriting(options) else None


def _starts(runs: Sequence[Run], name: str) -> list[Run]:
    """The outputs from before training: a row for each different starting model."""
    first_seeds = {folder.parent: folder for folder in reversed([Path(run.name) for run in runs])}
    rows: dict[tuple[str, ...], Path] = {}
    for row, folder in reversed(first_seeds.items()):
        if name in kept_outputs(folder, BEFORE_FILE):
            rows.setdefault(tuple(read_outputs(folder, name, BEFORE_FILE)[1]), row)
    return [Run(START + f" of {row}" * (len(rows) > 1), list(outputs)) for outputs, row in rows.items()]
