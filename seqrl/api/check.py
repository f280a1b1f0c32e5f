"""`check`, which says whether a model's or any system's outputs meet requirements."""

import json
import logging
import sys
from dataclasses import replace
from pathlib import Path

from jsonargparse import ArgumentParser, Namespace
from tqdm import tqdm

from seqrl.cli import output
from seqrl.cli.commands.judged import has_units, read_judged, references_of
from seqrl.cli.inputs import named_in
from seqrl.cli.parsing import new_parser, parse
from seqrl.cli.translate import declared, models
from seqrl.cli.translate.faults import Faults
from seqrl.data import FileFormat
from seqrl.data.catalogues import is_catalogue
from seqrl.data.catalogues.pairing import Units
from seqrl.data.corpus import stream_corpus
from seqrl.errors import if_memory_runs_out, require
from seqrl.records import Example
from seqrl.requirements.files import given, remembered
from seqrl.requirements.findings import failing_lines, findings, misses, verdict_table
from seqrl.requirements.requirement import Requirements
from seqrl.search import SearchOptions, Translation, fixed_weights, translate

log = logging.getLogger(__name__)

INPUTS = ("requirements", "source", "references", "hypotheses", "model", "lm", "search.rules", "search.strategy")
FOR_A_MODEL = (*models.OPTIONS, "device", "dtype", "batch_size", "search")


def run(words: list[str]) -> None:
    parser = _parser()
    options = parse(parser, words)
    _check_options(parser, options)
    requirements, target = _requirements(options), None if options.json in (None, "-") else Path(options.json)
    if target is not None:
        read = [str(path) for one in requirements for path in one.guard._paths().values()]
        output.check_output(target, [*named_in(options, INPUTS), *read], "json", start='{\n  "met": ')
    judge = _translated if options.model is not None else _read
    examples, outputs = judge(parser.instantiate(options), requirements)
    for name, requirement in requirements.by_name.items():
        if requirement.guard.uses_references and not any(example.references for example in examples):
            log.warning("Without --references, %s asks for all that matches the source, in whatever sense.", name)
    requirements = declared.with_own_limits(requirements, examples)
    found = findings(requirements, examples, [one.text for one in outputs], [one.finished for one in outputs])
    pairs = zip(examples, outputs, strict=True)
    missing = [
        e.origin or e.describe() for e, translation in pairs if e.source.strip() and not translation.text.strip()
    ]
    missed = misses(found)
    if missing:
        missed.insert(0, f"{len(missing):,} of {len(examples):,} translations are missing, the first at {missing[0]}")
    if options.json is not None:
        result = {"met": not missed, "lines": len(examples), "missing": missing, "requirements": found}
        output.write([[json.dumps(result, ensure_ascii=False, indent=2)]], target)
    if options.json != "-":
        print("\n\n".join(filter(None, [verdict_table(found), failing_lines(found, options.show)])), flush=True)
    if missed:
        sys.exit(f"Missed: {'; '.join(missed)}.")


def _parser() -> ArgumentParser:
    parser = new_parser("check")
    add = parser.add_argument
    add("--requirements", type=str | None, help="A YAML file of requirements. By default the model's own.")
    add("--source", "--input", type=str, required=True, help="Lines, a table, a catalogue, a folder or a glob.")
    add("--references", type=str | list[str] | None, help="References, for guards that use them, such as Terms.")
    add("--hypotheses", type=str | None, help="Any system's outputs. By default the translations in --source.")
    add("--json", type=str | None, help="A file for the result, with every failing line. - is standard output.")
    add("--show", type=int, default=10, help="How many failing lines to print for each requirement.")
    parser.add_class_arguments(FileFormat, instantiate=False)
    models.add_arguments(parser, "A model, which translates once and does not search again", required=False)
    models.add_hardware(parser)
    add("--batch_size", type=int, default=32, help="Sources decoded at once.")
    parser.add_class_arguments(SearchOptions, "search")
    return parser


def _check_options(parser: ArgumentParser, options: Namespace) -> None:
    count = sum(option is not None for option in (options.model, options.hypotheses))
    require(count == 1 or (count == 0 and has_units(options.source)), "give one of --model and --hypotheses")
    require(options.show >= 0, f"show must be at least 0, not {options.show}")
    if options.model is not None:
        models.check(options)
        require(not options.search.score_reference, "search.score_reference would pass the references off as outputs")
        return
    defaults = parser.get_defaults()
    for name in FOR_A_MODEL:  # guards use the languages too
        require(options[name] == defaults[name] or name.endswith("_lang"), f"{name} needs --model")


def _requirements(options: Namespace) -> Requirements:
    if options.requirements is not None:
        return given(options.requirements)
    own = remembered(options.model[0], options.trust_remote_code) if len(options.model or ()) == 1 else None
    require(bool(own), "give --requirements, or a model that was trained with some")
    assert own is not None
    return own


def _corpus(options: Namespace, format: FileFormat) -> list[Example]:
    languages = options.source_lang, options.target_lang
    return list(stream_corpus(options.source, references_of(options), format, languages, unfinished=True))


def _with_languages(examples: list[Example], options: Namespace) -> list[Example]:
    return [
        replace(e, source_lang=e.source_lang or options.source_lang, target_lang=e.target_lang or options.target_lang)
        for e in examples
    ]


def _read(options: Namespace, requirements: Requirements) -> tuple[list[Example], list[Translation]]:
    examples, texts = read_judged(options, FileFormat().with_options(vars(options)))
    requirements.check(examples := _with_languages(examples, options), options.source)
    is_lines = options.hypotheses is not None and not has_units(options.hypotheses)  # a unit's edges are its own
    return examples, [Translation(text.strip() if is_lines else text, finished=True) for text in texts]


def _translated(options: Namespace, requirements: Requirements) -> tuple[list[Example], list[Translation]]:
    searcher, format = options.search.build(), FileFormat().with_options(vars(options))
    units = _corpus(options, format) if is_catalogue(options.source) else None  # before the model loads
    language = Units(options.source, format, (options.source_lang, options.target_lang)).language if units else None
    declared.offer_language(options, language)
    translator = models.build(options, options.device, options.dtype, for_catalogues=bool(units))
    declared.check_language(translator.target_lang, language)
    examples = units or _corpus(options, format.for_audio() if translator.hears else format)
    examples = translator.with_languages(_with_languages(examples, options))
    requirements.check(examples, options.source)
    bar = tqdm(total=len(examples), desc="Translating", unit=" sentences", leave=False, disable=None)
    with (
        bar,
        fixed_weights(int8=options.dtype == "int8"),
        if_memory_runs_out("lower --batch_size or --search.beam_size"),
    ):
        outputs = translate(translator, searcher, examples, options.batch_size, bar.update)
    faults = Faults(translator, translator, [])
    faults.watch(examples, [replace(example, references=[]) for example in examples], outputs)
    faults.warn()
    return examples, outputs
