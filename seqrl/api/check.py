"""`check`, which says whether a model's or any system's outputs meet requirements."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from jsonargparse import Namespace

from seqrl.api.files import has_units
from seqrl.api.judged import read_judged, with_languages
from seqrl.api.messages import in_python, printable
from seqrl.api.values import IN_MEMORY, Rows, as_list, as_options, as_requirements, is_path, rows_of
from seqrl.data import FileFormat
from seqrl.data.readers.languages import Pair
from seqrl.data.readers.tables import Table, name_of
from seqrl.errors import InputError, require
from seqrl.lazy import without_collector
from seqrl.options import Parser, option
from seqrl.records import Example
from seqrl.requirements.files import read_requirements, remembered
from seqrl.requirements.findings import Finding, failing_lines, findings, misses, verdict_table
from seqrl.requirements.requirement import Requirements, with_own_limits

if TYPE_CHECKING:
    from seqrl.api.models import DecodingOptions

log = logging.getLogger(__name__)

SHOWN_LINES = 10  # that fail, for each requirement
LANGUAGES = ("source_lang", "target_lang")


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """A field that is made with `option` is the option of the same name. `complete` fills in the others.

    From Python, the source and the hypotheses may be lists.
    """

    requirements: str | None = option(None, "A YAML file of requirements. By default the model's own.")
    source: Table = option(None, "Lines, a table, a catalogue, a folder or a glob.", type=str, aliases=["input"])
    references: str | list[str] | None = option(None, "References, for guards that use them, such as Terms.")
    hypotheses: str | list[str] | None = option(
        None, "Any system's outputs. By default the translations in --source.", type=str | None
    )

    rules: Requirements = field(default_factory=Requirements)
    file_format: FileFormat = FileFormat()
    languages: Pair = (None, None)
    decoding: "DecodingOptions | None" = None


@dataclass(frozen=True, repr=False)
class Checked:
    """How outputs fare against requirements. It prints as a table."""

    lines: int  # how many there are
    missing: list[str]  # where a source has no output
    requirements: list[
        Finding
    ]  # each one's name, required, rate, interval, applicable, passed, met, failing, elsewhere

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
        options = {name: value for name, value in options.items() if value is not None}
        add_arguments(parser := Parser(), options)
        parsed = parser.parse_object(as_options(options))
        return run(complete(parser, parsed, rules, **in_memory))


def add_arguments(parser: Parser, given: Iterable[str]) -> None:
    """A model's options load torch, which takes seconds. They are left out if all names that are `given` are others."""
    parser.add_fields(CheckOptions, "What is checked", required=["source"])
    own = [member.name for member in fields(CheckOptions) if member.metadata]
    if set(given) <= {*own, "input", *LANGUAGES, *vars(FileFormat())}:
        parser.add_class_arguments(FileFormat, instantiate=False)
        for name in LANGUAGES:
            parser.add_argument(f"--{name}", type=str | None)
    else:
        with without_collector():
            from seqrl.api import check_model

        check_model.add_arguments(parser)


def complete(parser: Parser, given: Namespace, rules: Requirements | None = None, **in_memory: Any) -> CheckOptions:
    """Builds and checks what the parser has read. The requirements are the option's, or `rules`, or the model's own."""
    count = bool(given.get("model")) + (given.hypotheses is not None)
    source, decoding = in_memory.get("source", given.source), None
    require(count == 1 or (count == 0 and has_units(source)), "give one of --model and --hypotheses")
    if "model" in given:
        from seqrl.api import check_model

        decoding = check_model.decoding_options(parser.instantiate(given))
    if given.requirements is not None:
        rules = Requirements(read_requirements(given.requirements))
    elif rules is None and decoding and len(decoding.model) == 1:
        rules = remembered(decoding.model[0], decoding.trust_remote_code)
    if not rules:
        raise InputError("give --requirements, or a model that was trained with some")
    return CheckOptions(
        requirements=given.requirements,
        source=source,
        references=given.references,
        hypotheses=in_memory.get("hypotheses", given.hypotheses),
        rules=rules,
        file_format=FileFormat().with_options(vars(given)),
        languages=(given.source_lang, given.target_lang),
        decoding=decoding,
    )


def run(options: CheckOptions) -> Checked:
    requirements, references = options.rules, as_list(options.references)
    if options.decoding is None:
        (examples, texts), finished = _read(options), None
    else:
        from seqrl.api import check_model

        examples, outputs = check_model.translated(options.decoding, options.source, references, requirements)
        texts, finished = [output.text for output in outputs], [output.finished for output in outputs]
    for name, requirement in requirements.by_name.items():
        if requirement.guard.uses_references and not any(example.references for example in examples):
            log.warning("Without --references, %s asks for all that matches the source, in whatever sense.", name)
    unanswered = (example for example, text in zip(examples, texts, strict=True) if not text.strip())
    missing = [example.origin or example.describe() for example in unanswered if example.source.strip()]
    return Checked(len(examples), missing, findings(with_own_limits(requirements, examples), examples, texts, finished))


def _with_targets(rows: Sequence[Mapping[str, Any]], references: Iterable[Any] | None) -> Sequence[Mapping[str, Any]]:
    if references is None:
        return rows
    targets = [] if is_path(references) else list(references)
    require(len(targets) == len(rows), f"references: give a list with one for each of the {len(rows)} sources")
    return [{**row, "target": target} for row, target in zip(rows, targets, strict=True)]


def _read(options: CheckOptions) -> tuple[list[Example], list[str]]:
    examples, texts = read_judged(
        options.source, options.hypotheses, as_list(options.references), options.file_format, options.languages
    )
    options.rules.check(examples := with_languages(examples, options.languages), name_of(options.source))
    is_lines = is_path(options.hypotheses) and not has_units(options.hypotheses)  # a unit's edges are its own
    return examples, [text.strip() if is_lines else text for text in texts]
