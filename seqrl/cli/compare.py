"""`compare`, which puts runs and files of outputs side by side."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jsonargparse import ArgumentParser, Namespace

from seqrl.analysis.comparison import Run, csv_lines, group, is_trained_on, table
from seqrl.analysis.significance import (
    FEWEST_SENTENCES,
    Measure,
    compare,
    is_testable,
    reward_measure,
    standard_measures,
)
from seqrl.api.files import check_output, named_in, write
from seqrl.api.values import as_list
from seqrl.cli.main import new_parser
from seqrl.data import FileFormat, read_corpus
from seqrl.errors import require
from seqrl.records import Example
from seqrl.rewards import Reward
from seqrl.rewards.lexical.sacre import TITLES
from seqrl.rewards.neural.evaluator import warn_of_unread
from seqrl.rewards.reward import warn_of_weights
from seqrl.runs.results import RUN_FILES

log = logging.getLogger(__name__)

RESAMPLES = 1000


def run(words: list[str]) -> None:
    parser = _parser()
    options = parser.parse_args(words[1:])
    require(options.resamples >= 1, f"resamples must be at least 1, not {options.resamples}")
    references = as_list(options.references)
    inputs = named_in(options, ("systems", "source", "references", "rewards"))
    rewards = parser.instantiate(options).rewards or []
    if options.csv is not None:
        kept = [str(path) for name in options.systems for file in RUN_FILES for path in Path(name).glob(file)]
        check_output(Path(options.csv), [*inputs, *kept], "csv", start="system,runs,")
    runs = [Run.read(name, options.split, options.encoding) for name in options.systems]
    examples = _corpus(options, references, runs)
    _warn_of_idle_options(parser, options, runs, is_testable(len(group(runs)), len(examples)))
    show(runs, examples, rewards, options.csv and Path(options.csv), options.resamples, options.seed)


def show(
    runs: Sequence[Run],
    examples: list[Example],
    rewards: Sequence[Reward],
    csv_file: Path | None,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> None:
    measures = _measures(examples, rewards)
    if rewards:
        all_outputs = list(map(" ".join, zip(*(run.hypotheses for run in runs), strict=True)))
        warn_of_unread(rewards, "The corpus", examples, all_outputs)
    systems = group(runs)
    outputs = [[run.hypotheses for run in system.runs] for system in systems]
    results = {measure: compare(measure, outputs, resamples, seed) for measure in measures}

    print(table(systems, results), end="\n\n")
    if len(systems) > 1 and len(examples) < FEWEST_SENTENCES:
        print(f"Significance needs at least {FEWEST_SENTENCES} sentences.")
    elif len(systems) > 1:
        print(f"p: paired bootstrap against the first row, over {len(examples)} sentences and each row's runs.")
    if any(is_trained_on(system, measure) for system in systems for measure in measures):
        print("*: trained on this metric, so it flatters the system.")
    for measure in filter(lambda measure: measure.signature, measures):
        print(f"{TITLES[measure.name]}: {measure.signature}")
    if csv_file is not None:
        write([csv_lines(systems, results)], csv_file)


def _parser() -> ArgumentParser:
    parser = new_parser("compare")
    add = parser.add_argument
    add(
        "systems",
        type=str,
        nargs="+",
        help="Runs' folders, or files with an output on each line. The first is the baseline.",
    )
    add("--split", type=str, default="test", help="Which outputs of a run: val, test, or a name given to --keep_as.")
    add("--source", type=str | None, help="The sources, or a table. By default those of the runs.")
    add("--references", type=str | list[str] | None, help="The references, one on each line, or a list of such files.")
    add("--target_lang", type=str | None, help="The outputs' language, for BLEU's tokenizer.")
    add("--rewards", type=list[Reward] | None, help="More columns, as in --rewards+=TER.")
    add("--csv", type=str | None, help="Write the table to this file too.")
    add("--resamples", type=int, default=RESAMPLES, help="For the significance test.")
    add("--seed", type=int, default=0, help="For the significance test.")
    parser.add_class_arguments(FileFormat, instantiate=False)
    return parser


def _warn_of_idle_options(parser: ArgumentParser, options: Namespace, runs: Sequence[Run], has_test: bool) -> None:
    has_corpus = bool(options.source or options.references)
    kinds = {"file" if run.record is None else "run" for run in runs}
    for names, is_used, why in (
        (["split"], "run" in kinds, "no system is a run's folder"),
        (["resamples", "seed"], has_test, f"significance needs two rows and {FEWEST_SENTENCES} sentences"),
        (["columns", "separator", "quoted"], has_corpus, "the corpus comes from a run"),
        (["encoding"], has_corpus or "file" in kinds, "only runs' own files are read"),
    ):
        for name in names:
            if not is_used and options[name] != parser.get_default(name):
                log.warning("%s has no effect, because %s.", name, why)


def _corpus(options: Namespace, references: list[str], runs: Sequence[Run]) -> list[Example]:
    """What the options leave open comes from the first run."""
    name, kept = next(((run.name, run.examples) for run in runs if run.examples), ("", []))
    format = FileFormat().with_options(vars(options))
    if options.source is not None:
        name, examples = options.source, read_corpus(options.source, references or None, format)
    elif references:
        require(bool(kept) or not options.rewards, "rewards may read the sources: give --source too")
        name, examples = references[0], read_corpus(references[0], references, format)
        if len(kept) == len(examples):
            examples = [replace(old, references=new.references) for old, new in zip(kept, examples, strict=True)]
    else:
        require(bool(kept), "files of outputs need --references, or --source with a table")
        examples = kept
    for run in runs:
        run.check(examples, name, with_references=examples is kept)
    language = options.target_lang or (kept[0].target_lang if kept else None)
    return [replace(example, target_lang=language or example.target_lang) for example in examples]


def _measures(examples: list[Example], rewards: Sequence[Reward]) -> list[Measure]:
    warn_of_weights(rewards)
    for reward in rewards:
        reward.check(examples)
    measures = [reward_measure(reward, examples) for reward in rewards]
    if any(example.references for example in examples):
        overlaps, length_ratio = standard_measures(examples)
        measures = [*overlaps, *measures, length_ratio]
    require(bool(measures), "there are no references: give --references, or --rewards that need none")
    names = [measure.name for measure in measures]
    for name in names:
        require(names.count(name) == 1, f"two metrics are called {name!r}: give a reward another name")
    return measures
