"""The tables and plots that a sweep ends with."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean

from jsonargparse import ArgumentParser
from tabulate import tabulate

from seqrl.analysis.score_plot import plot_scores
from seqrl.analysis.seed_groups import Run
from seqrl.cli.commands.compare import show
from seqrl.cli.training import filling, rewriting
from seqrl.data.readers.option_values import PARSER_MODE
from seqrl.objective import Objective
from seqrl.requirements.findings import Finding, misses, percent
from seqrl.rewards import Reward
from seqrl.runs.atomic import write_text
from seqrl.runs.results import BEFORE_FILE, RunRecord, kept_outputs, read_config, read_outputs

TABLE, START = "comparison", "start"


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
        show([*runs, *_starts(root, runs, name)], examples, [*judges, *rewards], table)
        if len(judges) > 1:
            print("right, right_chrf: by a judge that has learned from the same labels, and that gave no gradient.")
        if judges and split == "val":
            print("Each run's best step was chosen on these sentences. To compare on others, give --split test.")
        write_text(plot, plot_scores(table, without=f"{root}/"))
        print(f"The table is in {table}, and its plot in {plot}", end="\n" * (1 + (name != max(names))))


def _rewriting_objective(run: Path) -> Objective | None:
    """The run's, if it has judges of its own. One run's judges score all rows, so that those compare."""
    parser = ArgumentParser(parser_mode=PARSER_MODE)
    parser.add_argument("--model.objective", type=Objective)
    objective = read_config(run)["model"].get("objective", {})
    given = {key: value for key, value in objective.get("init_args", {}).items() if key in ("rewards", "keep")}
    options = parser.parse_object({"model": {"objective": dict(filling.DEFAULT_OBJECTIVE, init_args=given)}})
    return parser.instantiate(options).model.objective if rewriting.is_rewriting(options) else None


def _starts(root: Path, runs: Sequence[Run], name: str) -> list[Run]:
    """The outputs from before training: a row for each different starting model."""
    first_seeds = {folder.parent: folder for folder in reversed([Path(run.name) for run in runs])}
    rows: dict[tuple[str, ...], Path] = {}
    for row, folder in reversed(first_seeds.items()):
        if name in kept_outputs(folder, BEFORE_FILE):
            rows.setdefault(tuple(read_outputs(folder, name, BEFORE_FILE)[1]), row)
    return [Run(f"{row if len(rows) > 1 else root}/{START}", list(outputs)) for outputs, row in rows.items()]
