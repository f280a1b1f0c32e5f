"""`check`, which says whether a model's or any system's outputs meet requirements."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from jsonargparse import Namespace
from tqdm import tqdm

from seqrl.api import models
from seqrl.api.files import has_units
from seqrl.api.messages import in_python, printable
from seqrl.api.translating.enforcing import with_own_limits
from seqrl.api.translating.pipeline import MEMORY_ADVICE, Faults
from seqrl.api.values import IN_MEMORY, Rows, as_list, as_options, as_requirements, is_path, rows_of
from seqrl.data import FileFormat
from seqrl.data.catalogues.opening import KINDS, is_catalogue, is_many
from seqrl.data.catalogues.pairing import Units
from seqrl.data.corpus import stream_corpus
from seqrl.data.readers.file_format import suffix_of
from seqrl.data.readers.languages import Pair
from seqrl.data.readers.lines import read_lines
from seqrl.data.readers.tables import Table, name_of
from seqrl.errors import InputError, if_memory_runs_out, require
from seqrl.options import Parser, option
from seqrl.records import Example
from seqrl.requirements.files import read_requirements, remembered
from seqrl.requirements.findings import Finding, failing_lines, findings, misses, verdict_table
from seqrl.requirements.requirement import Requirements
from seqrl.search import Translation, fixed_weights, translate

log = logging.getLogger(__name__)

SHOWN_LINES = 10  # that fail, for each requirement


@dataclass(frozen=True, kw_only=True)
class CheckOptions(models.DecodingOptions):
    """Each field is the option of the same name. From Python, the source and the hypotheses may be lists."""

    requirements: str | None = option(None, "A YAML file of requirements. By default the model's own.")
    source: Table = option(None, "Lines, a table, a catalogue, a folder or a glob.", type=str, aliases=["input"])
    references: str | list[str] | None = option(None, "References, for guards that use them, such as Terms.")
    hypotheses: str | list[str] | None = option(
        None, "Any system's outputs. By default the translations in --source.", type=str | None
    )

    rules: Requirements = field(default_factory=Requirements)  # which `complete` fills in


@dataclass(frozen=True, repr=False)
class Checked:
    """How outputs fare against requirements. It prints as a table."""

    lines: int  # how many there are
    missing: list[str]  # where a source has no output
    requirements: list[Finding]  # each one's name, required, rate, interval, applicable, passed, met and failing

    @property
    def met(self) -> bool:
        return not self.missed

    @property
    def missed(self) -> list[str]:
        """What keeps it from being met, in words."""
        lacking = f"{len(self.missing):,} of {self.lines:,} translations are missing, the first at "
        return [lacking + origin for origin in self.missing[:1]] + misses(self.requirements)

    @property
    def rates(self) -> dict[str, float]:
        """By name, for the requirements that apply to a line."""
        return {finding["name"]: finding["rate"] for finding in self.requirements if finding["applicable"]}

    @property
    def failing(self) -> list[dict[str, Any]]:
        """Each has the requirement, line, origin, source, output and why."""
        return [
            {"requirement": finding["name"], **line} for finding in self.requirements for line in finding["failing"]
        ]

    def describe(self, most_lines: int = SHOWN_LINES) -> str:
        parts = [verdict_table(self.requirements), failing_lines(self.requirements, most_lines)]
        return "\n\n".join(filter(None, parts))

    def __repr__(self) -> str:
        verdict = "" if self.met else f"\n\nMissed: {'; '.join(self.missed)}."
        return printable(self.describe() + verdict)

    def __bool__(self) -> bool:
        return self.met


def check(
    requirements: Any, source: str | Path | Rows, hypotheses: str | Path | Iterable[str] | None = None, **options: Any
) -> Checked:
    """Check any system's outputs, or a model's, as `seqrl check` does.

    Args:
        requirements: A YAML file, or a list of {rate, guard}, in which a guard may be a function. A guard alone has
            the rate 1. None stands for those that `model` remembers.
        source: A file, a folder or a glob. Or a list of texts, pairs or dictionaries, a dataset or a DataFrame.
        hypotheses: The outputs, as a file or a list. By default those of `model`, or the translations in `source`.
        options: Those of the command, such as model or target_lang. Beside a list, `references` is a list of texts.
    """
    with in_python():
        in_memory: dict[str, Any] = {}
        if not is_path(source):
            in_memory["source"] = _with_targets(rows_of(source, "source"), options.pop("references", None))
        if not (hypotheses is None or is_path(hypotheses)):
            in_memory["hypotheses"] = texts = list(cast(Iterable[str], hypotheses))
            require(all(isinstance(text, str) for text in texts), "hypotheses: give a text for each source")
        rules = None if requirements is None or is_path(requirements) else as_requirements(requirements)
        options |= {"requirements": requirements if rules is None else None, "source": source, "hypotheses": hypotheses}
        options |= dict.fromkeys(in_memory, IN_MEMORY)
        add_arguments(parser := Parser())
        parsed = parser.parse_object(as_options({name: value for name, value in options.items() if value is not None}))
        return run(complete(parser, parsed, rules, **in_memory))


def add_arguments(parser: Parser) -> None:
    parser.add_fields(CheckOptions, "What is checked", required=["source"])
    models.add_decoding(parser, "A model, which translates once and does not search again")


def complete(parser: Parser, given: Namespace, rules: Requirements | None = None, **in_memory: Any) -> CheckOptions:
    """Builds and checks what the parser has read. The requirements are the option's, or `rules`, or the model's own."""
    options = CheckOptions.from_parsed(parser.instantiate(given), **in_memory)
    count = bool(options.model) + (options.hypotheses is not None)
    require(count == 1 or (count == 0 and has_units(options.source)), "give one of --model and --hypotheses")
    if options.model:
        options.check()
        require(not options.search.score_reference, "search.score_reference would pass the references off as outputs")
    else:
        for name, default in vars(models.DecodingOptions()).items():
            is_of_use = name in ("model", "file_format", "source_lang", "target_lang")  # guards use the languages too
            require(is_of_use or getattr(options, name) == default, f"{name} needs --model")
    if options.requirements is not None:
        rules = Requirements(read_requirements(options.requirements))
    elif rules is None and len(options.model) == 1:
        rules = remembered(options.model[0], options.trust_remote_code)
    if not rules:
        raise InputError("give --requirements, or a model that was trained with some")
    return replace(options, rules=rules)


def run(options: CheckOptions) -> Checked:
    requirements = options.rules
    examples, outputs = _translated(options) if options.model else _read(options)
    for name, requirement in requirements.by_name.items():
        if requirement.guard.uses_references and not any(example.references for example in examples):
            log.warning("Without --references, %s asks for all that matches the source, in whatever sense.", name)
    texts, finished = [output.text for output in outputs], [output.finished for output in outputs]
    unanswered = (example for example, text in zip(examples, texts, strict=True) if not text.strip())
    missing = [example.origin or example.describe() for example in unanswered if example.source.strip()]
    return Checked(len(examples), missing, findings(with_own_limits(requirements, examples), examples, texts, finished))


def _with_targets(rows: Sequence[Mapping[str, Any]], references: Iterable[Any] | None) -> Sequence[Mapping[str, Any]]:
    if references is None:
        return rows
    targets = [] if is_path(references) else list(references)
    require(len(targets) == len(rows), f"references: give a list with one for each of the {len(rows)} sources")
    return [{**row, "target": target} for row, target in zip(rows, targets, strict=True)]


def _corpus(options: CheckOptions, format: FileFormat) -> list[Example]:
    return list(stream_corpus(options.source, as_list(options.references), format, options.languages, unfinished=True))


def _with_languages(examples: list[Example], options: CheckOptions) -> list[Example]:
    return [
        replace(e, source_lang=e.source_lang or options.source_lang, target_lang=e.target_lang or options.target_lang)
        for e in examples
    ]


def _read(options: CheckOptions) -> tuple[list[Example], list[Translation]]:
    examples, texts = read_judged(
        options.source, options.hypotheses, as_list(options.references), options.file_format, options.languages
    )
    options.rules.check(examples := _with_languages(examples, options), name_of(options.source))
    is_lines = is_path(options.hypotheses) and not has_units(options.hypotheses)  # a unit's edges are its own
    return examples, [Translation(text.strip() if is_lines else text, finished=True) for text in texts]


def _translated(options: CheckOptions) -> tuple[list[Example], list[Translation]]:
    searcher, format, requirements = options.search.build(), options.file_format, options.rules
    units = _corpus(options, format) if is_catalogue(name_of(options.source)) else None  # before the model loads
    language = Units(str(options.source), format, options.languages).language if units else None
    options = options.offered(language)
    translator = models.build(options, options.device, options.dtype, for_catalogues=bool(units))
    models.check_language(translator.target_lang, language)
    examples = units or _corpus(options, format.for_audio() if translator.hears else format)
    examples = translator.with_languages(_with_languages(examples, options))
    requirements.check(examples, name_of(options.source))
    bar = tqdm(total=len(examples), desc="Translating", unit=" sentences", leave=False, disable=None)
    with (
        bar,
        fixed_weights(int8=options.dtype == "int8"),
        if_memory_runs_out(MEMORY_ADVICE),
    ):
        outputs = translate(translator, searcher, examples, options.batch_size, bar.update)
    faults = Faults(translator, translator, [])
    faults.watch(examples, [replace(example, references=[]) for example in examples], outputs)
    faults.warn()
    pairs = zip(examples, outputs, strict=True)
    return examples, [replace(output, text=requirements.substituted(line, output.text)) for line, output in pairs]


def read_judged(
    source: Any, hypotheses: Any, references: list[str], format: FileFormat, languages: Pair, has_both: bool = True
) -> tuple[list[Example], list[str]]:
    """The examples and the outputs that `check` and `score` judge. Each is a file's name or a list.

    Without `hypotheses`, the outputs are the source's own translations, which are then no references. `has_both` says
    whether the command has an option for each language, as it takes two to pick a table's columns.
    """
    if hypotheses is None:
        return Units(source, format, languages).judged(None, references)
    name = name_of(hypotheses)
    holds_units = is_path(hypotheses) and (
        is_catalogue(name) or is_many(name) or suffix_of(name) in (".tmx", ".parquet")
    )
    if not holds_units:
        hints = languages if has_both or is_catalogue(source) else (None, None)
        examples = list(stream_corpus(source, references, format, hints, unfinished=True))
        lines = read_lines(Path(name), format.encoding) if is_path(hypotheses) else hypotheses
        while len(lines) > len(examples) and not lines[-1].strip():  # blank lines at the end shift nothing
            lines.pop()
        while len(examples) > len(lines) and not examples[-1].source:
            examples.pop()
        # A file that is named like a table counts as plain lines, if it has one for each source.
        if len(lines) == len(examples) or not (suffix_of(name) in KINDS and has_units(source)):
            require(
                len(lines) == len(examples),
                f"Aligned files differ in length: {name_of(source)} has {len(examples)} sources "
                f"and {name} has {len(lines)} lines.",
            )
            return examples, lines
    require(has_units(source), f"hypotheses: {hypotheses} holds units, so --source must be a file of that kind too")
    return Units(source, format, languages).judged(hypotheses, references)
