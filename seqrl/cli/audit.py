"""`audit`, which tries a reward on bad outputs."""

import logging
import sys
from dataclasses import replace
from statistics import fmean

from jsonargparse import Namespace
from tabulate import tabulate

from seqrl.api.models import load
from seqrl.cli.scoring import chosen_reward, report_cuts, reward_parser, scoring_bar
from seqrl.data import FileFormat, read_corpus
from seqrl.errors import require
from seqrl.evaluator import Finding, audit
from seqrl.evaluator.audit import FEWEST_CASES
from seqrl.evaluator.corruptions import AUDIT_KINDS, KINDS
from seqrl.nn.devices import choose_device
from seqrl.records import Example
from seqrl.rewards.neural.evaluator import warn_of_unread
from seqrl.search import SearchOptions, translate

log = logging.getLogger(__name__)


def run(words: list[str]) -> None:
    parser = reward_parser("audit")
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
    corpus, reward = _corpus(options), chosen_reward(parser, options)
    if options.model is not None:
        require(not reward.needs_references, f"{reward.name!r} needs references, so --model cannot stand in for them")
        corpus = _with_own_outputs(corpus, options)
    examples = [example for example in corpus if example.source and example.references]
    require(bool(examples), "the audit needs a parallel corpus: give --references, a table with a target, or --model")
    if len(examples) < len(corpus):
        log.warning("Leaving out %d of %d lines with an empty side.", len(corpus) - len(examples), len(corpus))
    warn_of_unread([reward], "The corpus", examples)
    with scoring_bar(examples) as bar:
        findings = audit(reward, examples, options.kinds, options.fixed, options.seed, bar.update)
    report_cuts(reward)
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
