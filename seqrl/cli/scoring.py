"""`score` and `audit`, which run a reward over files."""

import logging
import sys
from dataclasses import replace
from inspect import signature
from statistics import fmean
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from tabulate import tabulate
from tqdm import tqdm

from seqrl.api.check import read_judged
from seqrl.api.files import has_units, write
from seqrl.api.models import load
from seqrl.api.values import as_list
from seqrl.cli.main import new_parser
from seqrl.data import FileFormat, read_corpus
from seqrl.data.catalogues.opening import is_catalogue
from seqrl.data.readers.file_format import CORPUS_ROLES
from seqrl.data.readers.unused_options import Use, warn_of_unused
from seqrl.errors import require
from seqrl.evaluator import Finding, audit
from seqrl.evaluator.audit import FEWEST_CASES
from seqrl.evaluator.corruptions import AUDIT_KINDS, KINDS
from seqrl.nn.devices import choose_device
from seqrl.records import Example
from seqrl.rewards import CrossEncoder, Reward
from seqrl.rewards.neural.evaluator import warn_of_unread
from seqrl.rewards.reward import Scorecard
from seqrl.search import SearchOptions, translate

log = logging.getLogger(__name__)

EVALUATOR_OPTIONS = [name for name in signature(CrossEncoder).parameters if name not in ("model", "weight", "name")]


def run_score(words: list[str]) -> None:
    parser = _parser("score")
    parser.add_argument("--hypotheses", type=str | None, help="The outputs. By default the translations in --source.")
    options = parser.parse_args(words[1:])
    require(options.hypotheses is not None or has_units(options.source), "the option --hypotheses is required")
    format = FileFormat().with_options(vars(options))
    references, languages = as_list(options.references), (None, options.target_lang)
    examples, hypotheses = read_judged(
        options.source, options.hypotheses, references, format, languages, has_both=False
    )
    warn_of_unused(format, [Use(file, CORPUS_ROLES) for file in (options.source, *references)])
    examples = [replace(example, target_lang=options.target_lang or example.target_lang) for example in examples]
    reward = _reward(parser, options)
    if reward.needs_references and is_catalogue(options.source):
        examples, hypotheses = _with_references(examples, hypotheses)
    reward.check(examples)
    if options.references and not reward.needs_references:
        log.warning("%r does not need the references.", options.evaluator or reward.name)
    warn_of_unread([reward], "The corpus", examples, hypotheses)
    card = Scorecard(examples, hypotheses)
    with _bar(examples) as bar:
        scores = card.run(reward, bar.update)
    write([[f"{score:.6f}" for score in scores.tolist()]], None)
    _report_cuts(reward)
    if not (tally := card.tally(reward)).is_mean or reward.weight != 1:
        print(f"corpus {tally.score:.6f}", file=sys.stderr)
    print(f"mean {scores.double().nanmean():.6f}", file=sys.stderr)  # last, where scripts look for it


def _with_references(examples: list[Example], hypotheses: list[str]) -> tuple[list[Example], list[str]]:
    """A catalogue is rarely translated to its end."""
    places = [place for place, example in enumerate(examples) if example.references] or range(len(examples))
    if len(places) < len(examples):
        log.warning("Leaving out %d of %d units, which have no reference.", len(examples) - len(places), len(examples))
    return [examples[place] for place in places], [hypotheses[place] for place in places]


def run_audit(words: list[str]) -> None:
    parser = _parser("audit")
    add = parser.add_argument
    add("--threshold", type=float, default=0.02, help="The share of a kind's cases that may reach the reference.")
    add("--kinds", type=list[str], default=list(AUDIT_KINDS), help=f"The bad outputs to try, of {', '.join(KINDS)}.")
    add("--fixed", type=str | None, help="The one string for everything. By default the most typical reference.")
    add("--seed", type=int, default=0, help="For making the bad outputs.")
    add("--model", type=str | None, help="A translator, whose greedy outputs take the place of references.")
    add("--source_prefix", type=str | None, help="For that model. A run's folder remembers its own.")
    options = parser.parse_args(words[1:])
    require(bool(options.model) or options.source_prefix is None, "source_prefix needs --model")
    require(not (options.model and options.references), "give --references or --model, not both")
    require(0 <= options.threshold <= 1, f"threshold is a share from 0 to 1, not {options.threshold}")
    require(options.fixed is None or "fixed" in options.kinds, "--fixed would not be tried: add fixed to kinds")
    corpus, reward = _corpus(options), _reward(parser, options)
    if options.model is not None:
        require(not reward.needs_references, f"{reward.name!r} needs references, so --model cannot stand in for them")
        corpus = _with_own_outputs(corpus, options)
    examples = [example for example in corpus if example.source and example.references]
    require(bool(examples), "the audit needs a parallel corpus: give --references, a table with a target, or --model")
    if len(examples) < len(corpus):
        log.warning("Leaving out %d of %d lines with an empty side.", len(corpus) - len(examples), len(corpus))
    warn_of_unread([reward], "The corpus", examples)
    with _bar(examples) as bar:
        findings = audit(reward, examples, options.kinds, options.fixed, options.seed, bar.update)
    _report_cuts(reward)
    failed = [finding for finding in findings if finding.tested and finding.failure_rate > options.threshold]
    print(_table(findings, failed))
    for finding in failed:
        case = finding.failures[0]
        print(f"\n{finding.kind}, at worst: {case.example.describe()}")
        print(f"  {case.score:.3f} {case.output!r}\n  {case.reference_score:.3f} {case.example.references[0]!r}")
    sys.stdout.flush()
    if failed:
        sys.exit(
            f"The audit failed: {', '.join(finding.kind for finding in failed)} above {100 * options.threshold:g}%."
        )
    require(
        any(finding.tested for finding in findings), f"nothing was tested, because no kind has {FEWEST_CASES} cases"
    )


def _parser(command: str) -> ArgumentParser:
    parser = new_parser(command)
    add = parser.add_argument
    add("--evaluator", type=str | None, help="A fitted evaluator's folder or run, or any sequence classifier.")
    add("--reward", type=Reward | None, help="Any reward in place of --evaluator, such as ChrF or COMET.")
    add("--source", type=str, required=True, help="Lines, a table, a catalogue, a folder or a glob.")
    add("--references", type=str | list[str] | None, help="The references, one on each line, or a list of such files.")
    add("--target_lang", type=str | None, help="The outputs' language, for BLEU's tokenizer and the language guard.")
    parser.add_class_arguments(FileFormat, instantiate=False)
    parser.add_class_arguments(CrossEncoder, skip={"model", "weight", "name"}, instantiate=False, as_group=False)
    return parser


def _corpus(options: Namespace) -> list[Example]:
    examples = read_corpus(options.source, options.references, FileFormat().with_options(vars(options)))
    return [replace(example, target_lang=options.target_lang or example.target_lang) for example in examples]


def _with_own_outputs(corpus: list[Example], options: Namespace) -> list[Example]:
    """One that a length limit has cut is no good output, and stays without a reference."""
    settings = {name: options[name] for name in ("source_prefix", "target_lang")}
    translator = load(options.model, settings).to(choose_device(options.device, "the device")).eval()
    outputs = translate(translator, SearchOptions(beam_size=1).build(), corpus)
    return [
        replace(example, references=[output.text] if output.finished and output.text else [])
        for example, output in zip(corpus, outputs, strict=True)
    ]


def _reward(parser: ArgumentParser, options: Namespace) -> Reward:
    require((options.evaluator is None) != (options.reward is None), "give one of --evaluator and --reward")
    if options.evaluator is not None:
        if options.target_lang is not None and not options.get("model"):
            log.warning("target_lang has no effect, because an evaluator reads only text.")
        return CrossEncoder(options.evaluator, **{name: options[name] for name in EVALUATOR_OPTIONS})
    for name in EVALUATOR_OPTIONS:
        require(options[name] == parser.get_default(name), f"{name} belongs to --evaluator: use --reward.{name}")
    reward: Reward = parser.instantiate(options).reward
    return reward


def _bar(examples: list[Example]) -> "tqdm[Any]":
    """Only on a terminal, since scripts read the mean from standard error."""
    return tqdm(total=len(examples), desc="Scoring", unit=" sentences", leave=False, disable=None)


def _report_cuts(reward: Reward) -> None:
    for part in reward.parts():
        if cut := part.notes().get(f"cut/{part.name}"):
            log.warning("%d inputs in all were too long for %r.", cut, part.name)


def _table(findings: list[Finding], failed: list[Finding]) -> str:
    rows = []
    for finding in findings:
        verdict = "FAIL" if finding in failed else "pass" if finding.tested else "untested"
        row: list[object] = [finding.kind, verdict, len(finding.cases)]
        if cases := finding.cases:
            means = fmean(case.score for case in cases), fmean(case.reference_score for case in cases)
            row += [len(finding.failures), f"{finding.failure_rate:.1%}", *(f"{mean:.3f}" for mean in means)]
        rows.append(row + [""] * (7 - len(row)))
    headers = ["kind", "verdict", "cases", "at least as high", "share", "mean score", "reference's"]
    return tabulate(rows, headers, disable_numparse=True, colalign=("left", "left", *["right"] * 5))
