"""`score`, which runs a reward over files, and what `audit` shares with it."""

import logging
import sys
from dataclasses import replace
from inspect import signature
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from tqdm import tqdm

from seqrl.api.files import has_units, write
from seqrl.api.judged import read_judged
from seqrl.api.values import as_list
from seqrl.cli.main import new_parser
from seqrl.data import FileFormat
from seqrl.data.catalogues.opening import is_catalogue
from seqrl.data.readers.file_format import CORPUS_ROLES
from seqrl.data.readers.unused_options import Use, warn_of_unused
from seqrl.errors import require
from seqrl.progress import progress_bar
from seqrl.records import Example
from seqrl.rewards import CrossEncoder, Reward
from seqrl.rewards.neural.evaluator import warn_of_unread
from seqrl.rewards.reward import Scorecard

log = logging.getLogger(__name__)

EVALUATOR_OPTIONS = [name for name in signature(CrossEncoder).parameters if name not in ("model", "weight", "name")]


def run_score(words: list[str]) -> None:
    parser = reward_parser("score")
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
    reward = chosen_reward(parser, options)
    if reward.needs_references and is_catalogue(options.source):
        examples, hypotheses = _with_references(examples, hypotheses)
    reward.check(examples)
    if options.references and not reward.needs_references:
        log.warning("%r does not need the references.", options.evaluator or reward.name)
    warn_of_unread([reward], "The corpus", examples, hypotheses)
    card = Scorecard(examples, hypotheses)
    with scoring_bar(examples) as bar:
        scores = card.run(reward, bar.update)
    write([[f"{score:.6f}" for score in scores.tolist()]], None)
    report_cuts(reward)
    if not (tally := card.tally(reward)).is_mean or reward.weight != 1:
        print(f"corpus {tally.score:.6f}", file=sys.stderr)
    print(f"mean {scores.double().nanmean():.6f}", file=sys.stderr)  # last, where scripts look for it


def _with_references(examples: list[Example], hypotheses: list[str]) -> tuple[list[Example], list[str]]:
    """A catalogue is rarely translated to its end."""
    places = [place for place, example in enumerate(examples) if example.references] or range(len(examples))
    if len(places) < len(examples):
        log.warning("Leaving out %d of %d units, which have no reference.", len(examples) - len(places), len(examples))
    return [examples[place] for place in places], [hypotheses[place] for place in places]


def reward_parser(command: str) -> ArgumentParser:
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


def chosen_reward(parser: ArgumentParser, options: Namespace) -> Reward:
    require((options.evaluator is None) != (options.reward is None), "give one of --evaluator and --reward")
    if options.evaluator is not None:
        if options.target_lang is not None and not options.get("model"):
            log.warning("target_lang has no effect, because an evaluator reads only text.")
        return CrossEncoder(options.evaluator, **{name: options[name] for name in EVALUATOR_OPTIONS})
    for name in EVALUATOR_OPTIONS:
        require(options[name] == parser.get_default(name), f"{name} belongs to --evaluator: use --reward.{name}")
    reward: Reward = parser.instantiate(options).reward
    return reward


def scoring_bar(examples: list[Example]) -> "tqdm[Any]":
    """Only on a terminal, since scripts read the mean from standard error."""
    return progress_bar("Scoring", "sentences", len(examples), disable=None)


def report_cuts(reward: Reward) -> None:
    for part in reward.parts():
        if cut := part.notes().get(f"cut/{part.name}"):
            log.warning("%d inputs in all were too long for %r.", cut, part.name)
