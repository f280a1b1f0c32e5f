"""The options of `translate`, and those that cannot combine."""

import logging
import os
from pathlib import Path
from typing import Literal

from jsonargparse import ArgumentParser, Namespace

from seqrl.cli import parsing
from seqrl.cli.inputs import fingerprint, named_in
from seqrl.cli.output import check_output
from seqrl.cli.translate import destination, enforcing, models
from seqrl.data import FileFormat
from seqrl.data.readers.file_format import CORPUS_ROLES, suffix_of
from seqrl.data.readers.unused_options import Use, warn_of_unused
from seqrl.errors import require
from seqrl.rewards import Reward
from seqrl.search import SearchOptions
from seqrl.search.options import idle_options

log = logging.getLogger(__name__)

INPUTS = (
    *("input", "documents", "requirements", "glossary", "allowed_outputs_file", "mbr", "rerank"),
    *(phase + name for phase in ("", "first.") for name in ("model", "lm", "search.rules", "search.strategy")),
    *("prompt_glossary", "first.prompt_glossary"),
)


def parse(words: list[str]) -> Namespace:
    """The options, with `search` and any reward built, the requirements in `enforced`, and a name for the `job`."""
    parser = _parser()
    given = parsing.parse(parser, words)
    inputs = named_in(given, INPUTS)
    options: Namespace = parser.instantiate(given)
    if os.path.isfile(options.output):  # noqa: PTH113, as it takes any text
        check_output(Path(options.output), inputs)  # a graver mistake than a wrong extension
    options.format = destination.chosen_format(options)
    _check(options)
    options.enforced = enforcing.chosen(options)
    inputs += [str(path) for requirement in options.enforced for path in requirement.guard._paths().values()]
    destination.check(options, inputs)
    options.job = fingerprint(words, inputs)
    files = ["stdin" if options.input == "-" else options.input, *filter(None, [options.glossary])]
    warn_of_unused(FileFormat().with_options(vars(options)), [Use(file, CORPUS_ROLES) for file in files])
    _warn_of_idle_options(parser, options)
    return options


def _parser() -> ArgumentParser:
    parser = parsing.new_parser("translate")
    models.add_arguments(parser, "Models")
    models.add_hardware(parser)

    add = parser.add_argument_group("Input and output").add_argument
    add("--input", type=str, default="-", help="A file, a folder or a glob. - is standard input.")
    add(
        "--output", type=str, default="-", help="A file or, for a folder of catalogues, a folder. - is standard output."
    )
    add("--documents", type=str | None, help="A file with the id of each line's document, for a model with context.")
    formats = (
        "By default as the output's name says. same fills in the input. jsonl adds n-best lists and scores to text."
    )
    add("--format", type=Literal["text", "jsonl", "same"] | None, help=formats)
    add("--overwrite", **models.SWITCH, help="Replace an existing output, with all that anybody has written in it.")
    add("--keep_incomplete", **models.SWITCH, help="Write a translation that is cut or has a gap, even unmarked.")
    add("--batch_size", type=int, default=32, help="Sources decoded at once.")
    add("--buffer_size", type=int, default=1000, help="Lines read and sorted by length at once. 1 answers each line.")

    parser.add_class_arguments(FileFormat, instantiate=False)

    add = parser.add_argument_group("Choosing a translation").add_argument
    again = "A YAML file of requirements, whose failing lines are searched again. By default the model's own; or none."
    add("--requirements", type=str | None, help=again)
    add("--glossary", type=str | None, help="A table or TBX file of terms that the output must use.")
    add("--allowed_outputs_file", type=str | None, help="search.allowed_outputs, as a file with one on each line.")
    add("--mbr", type=Reward | None, help="Take the candidate that this reward finds closest to the others.")
    add("--rerank", type=Reward | None, help="Take the candidate with the highest reward.")
    parser.add_class_arguments(SearchOptions, "search")

    models.add_arguments(
        parser, "Two-phase search: models whose transcripts the others translate", "first.", required=False
    )
    parser.add_class_arguments(SearchOptions, "first.search")
    return parser


def _check(options: Namespace) -> None:
    search: SearchOptions = options.search
    models.check(options)
    if options.first.model is not None:
        models.check(options.first, "first.")
    else:
        given = [name for name, value in options.first.items() if value not in (None, False, SearchOptions())]
        require(not given, f"first.{''.join(given[:1])} needs first.model")
    for name in ("batch_size", "buffer_size"):
        require(options[name] >= 1, f"{name} must be at least 1, not {options[name]}")
    require(options.mbr is None or options.rerank is None, "mbr cannot be combined with rerank")
    require(
        options.allowed_outputs_file is None or search.allowed_outputs is None,
        "allowed_outputs_file cannot be combined with search.allowed_outputs",
    )
    for name in ("nbest", "print_alignment", "score_reference"):
        if search.is_set(name):
            require(options.format == "jsonl", f"search.{name} needs --format jsonl")
            is_joinable = name == "nbest" or not options.split_sentences
            require(is_joinable, f"search.{name} cannot be combined with split_sentences")

    strategy = search.build().strategy
    for name in ("mbr", "rerank", "glossary"):
        if options[name] is not None:
            require(not search.score_reference, f"{name} cannot be combined with search.score_reference")
            require(strategy.groups * strategy.width > 1, f"{name} needs a search.beam_size above 1")
    require(
        options.glossary is None or strategy.takes_constraints,
        "glossary needs plain beam search, without sampling or diversity. With those, use --rerank TermAccuracy",
    )
    require(
        not (options.split_sentences and options.rerank is not None and options.rerank.needs_references),
        "split_sentences cannot be combined with a rerank reward that needs references",
    )


def _warn_of_idle_options(parser: ArgumentParser, options: Namespace) -> None:
    search: SearchOptions = options.search
    # A mixture tempers each of its models, and a second phase starts from the first one's scores.
    are_scores_used = options.format == "jsonl" or len(options.model) > 1 or options.lm or options.first.model
    reasons = {f"search.{name}": why for name, why in idle_options(search, bool(are_scores_used)).items()}
    is_batch_given = options.batch_size != parser.get_default("batch_size")
    if is_batch_given and options.batch_size > options.buffer_size and options.split_sentences is False:
        reasons["batch_size"] = f"no batch is larger than buffer_size, which is {options.buffer_size}"
    if options.allowed_outputs_file is not None and search.score_reference:
        reasons["allowed_outputs_file"] = "score_reference does not search"
    if search.is_set("constraints") and options.glossary is None and suffix_of(options.input) != ".jsonl":
        reasons["search.constraints"] = "constraints come from a glossary or a .jsonl file"
    for name in filter(options.first.search.is_set, ("nbest", "print_alignment", "constraints")):
        reasons[f"first.search.{name}"] = "the first phase only hands on all of its transcripts"
    for name in ("mbr", "rerank"):
        if options[name] is not None and options[name].weight == 0:
            reasons[name] = "its weight is 0"
    for name in ("lm", "first.lm"):
        if options[f"{name}_weight"] == 0:
            reasons[name] = f"{name}_weight is 0"
    for name, reason in reasons.items():
        log.warning("%s has no effect, because %s.", name, reason)
