"""The options of `translate`, those that cannot combine, and what is written where.

The output's name decides its format, and no text that is there is replaced.
"""

import logging
import os
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from jsonargparse import Namespace

from seqrl.api import models
from seqrl.api.files import check_output, fingerprint, has_content, named_in
from seqrl.api.translating import enforcing
from seqrl.api.values import Rows
from seqrl.data.catalogues.opening import KINDS, files_of, is_catalogue, is_many
from seqrl.data.catalogues.pairing import translated_name
from seqrl.data.readers.file_format import CORPUS_ROLES, check_supported, suffix_of
from seqrl.data.readers.tables import HUB
from seqrl.data.readers.unused_options import Use, warn_of_unused
from seqrl.errors import require
from seqrl.options import Parser, option
from seqrl.requirements.repair import WIDEST_BEAM
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import Reward
from seqrl.search import SearchOptions
from seqrl.search.options import idle_options

log = logging.getLogger(__name__)

Format = Literal["text", "jsonl", "same"]

BATCHES_AT_ONCE = 4  # an interruption loses those that are under way
INPUTS = (
    *("input", "documents", "requirements", "glossary", "allowed_outputs_file", "mbr", "rerank"),
    *(phase + name for phase in ("", "first.") for name in ("model", "lm", "search.rules", "search.strategy")),
    *("prompt_glossary", "first.prompt_glossary"),
)


@dataclass(frozen=True, kw_only=True)
class TranslateOptions(models.DecodingOptions):
    """A field that is made with `option` is the option of the same name. `complete` fills in the others."""

    input: str = option("-", "A file, a folder or a glob. - is standard input.")
    # From Python, None is no file.
    output: str | None = option("-", "A file or, for a folder of catalogues, a folder. - is standard output.", type=str)
    documents: str | None = option(None, "A file with the id of each line's document, for a model with context.")
    format: Format | None = option(
        None,
        "By default as the output's name says. same fills in the input. jsonl adds n-best lists and scores to text.",
    )
    overwrite: bool = option(False, "Replace an existing output, with all that anybody has written in it.")
    keep_incomplete: bool = option(False, "Write a translation that is cut or has a gap, even unmarked.")
    buffer_size: int = option(1000, "Lines read and sorted by length at once. 1 answers each line.")
    requirements: str | Requirements | None = option(
        None,
        "A YAML file of requirements, whose failing lines are searched again. By default the model's own; or none.",
        type=str | None,
    )
    widest_beam: int = option(
        WIDEST_BEAM,
        "The widest beam of that further search. A line with a length or words to steer by gets half. A wider one "
        "mends more, and takes longer.",
    )
    glossary: str | None = option(None, "A table or TBX file of terms that the output must use.")
    allowed_outputs_file: str | None = option(None, "search.allowed_outputs, as a file with one on each line.")
    mbr: Reward | None = option(None, "Take the candidate that this reward finds closest to the others.")
    rerank: Reward | None = option(None, "Take the candidate with the highest reward.")
    first: models.ModelOptions = models.ModelOptions()  # of a two-phase search

    rows: Rows | None = None  # from Python, in place of the input
    enforced: Requirements = field(default_factory=Requirements)  # the given requirements, or the model's own
    job: str = ""  # the same for the same request on the same files

    @property
    def first_window(self) -> int:
        """How many units are translated at once, or how many lines at the start."""
        return min(self.buffer_size, BATCHES_AT_ONCE * self.batch_size)


def add_arguments(parser: Parser) -> None:
    parser.add_fields(TranslateOptions, "Input, output, and choosing a translation")
    models.add_decoding(parser, "Models", required=["model"])
    models.add_models(parser, "Two-phase search: models whose transcripts the others translate", "first.")


def complete(
    parser: Parser, given: Namespace, rules: Requirements | None = None, rows: Rows | None = None
) -> TranslateOptions:
    """Builds and checks what the parser has read. `rules` and `rows` are requirements and an input from Python."""
    inputs, built = named_in(given, INPUTS), parser.instantiate(given)
    if os.path.isfile(given.output or ""):  # noqa: PTH113, as it takes any text
        check_output(Path(given.output), inputs)  # a graver mistake than a wrong extension
    options = TranslateOptions.from_parsed(
        built,
        first=models.ModelOptions.from_parsed(built.first),
        format=_chosen_format(given.input, given.output, given.format),
        requirements=given.requirements if rules is None else rules,
        rows=rows,
    )
    _check(options)
    enforced = enforcing.chosen(options.requirements, options.model, options.trust_remote_code)
    inputs += [str(path) for requirement in enforced for path in requirement.guard.paths().values()]
    _check_outputs(options, inputs)
    files = ["stdin" if options.input == "-" else options.input, *filter(None, [options.glossary])]
    warn_of_unused(options.file_format, [Use(file, CORPUS_ROLES) for file in files])
    _warn_of_idle_options(options)
    return replace(options, enforced=enforced, job=fingerprint([given, rules and vars(rules), rows], inputs))


def _check(options: TranslateOptions) -> None:
    search = options.search
    options.check()
    if options.first.model:
        options.first.check("first.")
    else:
        given = [name for name, value in vars(options.first).items() if value not in (None, False, [], SearchOptions())]
        require(not given, f"first.{''.join(given[:1])} needs first.model")
    for name, size in {"batch_size": options.batch_size, "buffer_size": options.buffer_size}.items():
        require(size >= 1, f"{name} must be at least 1, not {size}")
    require(options.mbr is None or options.rerank is None, "mbr cannot be combined with rerank")
    require(
        options.allowed_outputs_file is None or search.allowed_outputs is None,
        "allowed_outputs_file cannot be combined with search.allowed_outputs",
    )
    for name in ("nbest", "print_alignment", "score_reference"):
        if search.is_set(name):
            require(_shows_details(options), f"search.{name} needs --format jsonl")
            is_joinable = name == "nbest" or not options.split_sentences
            require(is_joinable, f"search.{name} cannot be combined with split_sentences")

    strategy = search.build().strategy
    for name in ("mbr", "rerank", "glossary"):
        if getattr(options, name) is not None:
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


def _shows_details(options: TranslateOptions) -> bool:
    return options.format == "jsonl" or options.output is None


def _warn_of_idle_options(options: TranslateOptions) -> None:
    search = options.search
    # A mixture tempers each of its models, and a second phase starts from the first one's scores.
    are_scores_used = _shows_details(options) or len(options.model) > 1 or options.lm or options.first.model
    reasons = {f"search.{name}": why for name, why in idle_options(search, bool(are_scores_used)).items()}
    is_batch_given = options.batch_size != TranslateOptions.batch_size
    if is_batch_given and options.batch_size > options.buffer_size and options.split_sentences is False:
        reasons["batch_size"] = f"no batch is larger than buffer_size, which is {options.buffer_size}"
    if options.allowed_outputs_file is not None and search.score_reference:
        reasons["allowed_outputs_file"] = "score_reference does not search"
    if search.is_set("constraints") and options.glossary is None and suffix_of(options.input) != ".jsonl":
        reasons["search.constraints"] = "constraints come from a glossary or a .jsonl file"
    for name in filter(options.first.search.is_set, ("nbest", "print_alignment", "constraints")):
        reasons[f"first.search.{name}"] = "the first phase only hands on all of its transcripts"
    for name, reward in {"mbr": options.mbr, "rerank": options.rerank}.items():
        if reward is not None and reward.weight == 0:
            reasons[name] = "its weight is 0"
    for name, weight in {"lm": options.lm_weight, "first.lm": options.first.lm_weight}.items():
        if weight == 0:
            reasons[name] = f"{name}_weight is 0"
    for name, reason in reasons.items():
        log.warning("%s has no effect, because %s.", name, reason)


def _chosen_format(source: str, target: str | None, given: str | None) -> str:
    """`format` only settles what the names leave open."""
    if target is None:
        require(given is None, "format needs an output")
        return "text"
    has_units = not source.startswith(HUB) and all(suffix_of(file) in KINDS for file in files_of(source).values())
    if given == "same" and not has_units:
        require(not source.startswith(HUB), "format same needs a file as the input, not a dataset")
        given = "text"  # plain text is the same as lines
    if suffix_of(target) not in KINDS or is_many(target):
        check_supported(target)
        is_filled = (is_catalogue(source) and suffix_of(target) != ".txt") or (is_many(source) and is_many(target))
        return given or ("same" if is_filled and has_units else "text")
    possible = ["same"] if has_units and not is_many(source) and _is_alike(source, target) else []
    possible += ["jsonl"] if suffix_of(target) == ".jsonl" else []
    advice = "name a folder" if is_many(source) else "give it the input's extension"
    require(bool(possible), f"output: {source} cannot become a file like {target}: {advice}, or use .txt or .jsonl")
    require(given in (None, *possible), f"output: the name {target} stands for another format than {given}")
    return given or possible[0]


def outputs(source: str, output: str) -> dict[Path, Path]:
    """With the format `same`, the file to write for each of the input's."""
    target, files = Path(output), files_of(source)
    if not is_many(source):
        require(suffix_of(target) != ".txt", f"output: the name {target} stands for another format than same")
        return dict.fromkeys(files, target)
    is_folder = output != "-" and (target.is_dir() or not target.exists())
    require(is_folder, f"output: {source} stands for several files, so name a folder to write them into")
    paths = {key: target / translated_name(key) for key in files}
    twice = [path for path, count in Counter(paths.values()).items() if count > 1]
    require(not twice, f"output: two inputs would both be written to {''.join(map(str, twice[:1]))}")
    return paths


def _check_outputs(options: TranslateOptions, inputs: list[str]) -> None:
    is_filled = options.format == "same"
    if options.output is None or (options.output == "-" and not (is_filled and is_many(options.input))):
        return
    for key, path in outputs(options.input, options.output).items() if is_filled else [(Path(), Path(options.output))]:
        check_output(path, inputs)
        # Lines have no keys by which to tell whose translations they are, or of what.
        require(
            options.overwrite or not has_content(path) or (is_filled and _is_alike(key, path)),
            f"output: {path} exists, and may hold somebody's work. Name another output, or give --overwrite",
        )


def _is_alike(source: str | Path, target: str | Path) -> bool:
    ours, theirs = suffix_of(source), suffix_of(target)
    return ours == theirs or (KINDS.get(ours) is KINDS.get(theirs) and ours not in (".srt", ".vtt", ".csv", ".tsv"))
