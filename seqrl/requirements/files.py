"""Requirements in a YAML file, and in a model's folder."""

import logging
import re
from copy import deepcopy
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast

import yaml
from jsonargparse import ArgumentError, ArgumentParser

from seqrl import rewards
from seqrl.data.readers.option_values import PARSER_MODE, read_options
from seqrl.errors import InputError, condense, require
from seqrl.hf.loading import model_folder
from seqrl.requirements.requirement import Requirement, Requirements
from seqrl.rewards import Guard, Terms
from seqrl.rewards.guards.terms import SAVED_TERMS

log = logging.getLogger(__name__)

REMEMBERED = "requirements.yaml"  # in a model's folder
HOW_TO_READ = {"columns": None, "encoding": "utf-8"}  # the options of Terms for its file, with their defaults
LEFT_OUT = "<left out>"  # in place of an argument of a user's guard that is named like a secret, or is a path or a URL
_PRIVATE = re.compile(r"(?i)(key|token|secret|password|credentials?|authorization)':|['\"](~?/|[a-z]:\\)[\w\\]|://")


def read_requirements(path: str | Path) -> list[Requirement]:
    """Those of a YAML file, which holds a list of {rate, guard}, alone or under the key `requirements`.

    A file that a guard names is looked for beside it, and then from the working directory.
    """
    return _build(_entries(Path(path)), Path(path))


def given(requirements: list[Requirement] | str | None) -> Requirements:
    return Requirements(read_requirements(requirements) if isinstance(requirements, str | Path) else requirements or ())


def as_files(requirements: Requirements) -> dict[str, bytes]:
    """What a model's folder needs to remember them, by name. It may be published, so it gets no more than that."""
    entries, files = [], {}
    for name, requirement in requirements.by_name.items():
        guard, arguments = requirement.guard, _arguments(requirement.guard)
        if _class_path(guard) not in rewards.__all__:
            arguments = {key: LEFT_OUT if _is_private(key, value) else value for key, value in arguments.items()}
        for option, path in guard._paths().items():
            if isinstance(guard, Terms) and option == "glossary":
                arguments = {key: value for key, value in arguments.items() if key not in HOW_TO_READ}
                ending, content = SAVED_TERMS, guard._terms_only()
            else:  # a list of terms, or a file that a user's guard has asked to keep
                ending, content = f".{option}{path.suffix}", path.read_bytes()
            arguments[option] = f"requirement-{name}{ending}"
            files[arguments[option]] = content
        entries.append(_entry(requirement, arguments))
    if entries and not (text := _dumped(entries)):
        log.warning("The model cannot remember its requirements, because a guard's argument is no plain value.")
    return files | {REMEMBERED: text} if entries and text else {}


def fingerprint(requirements: Requirements) -> list[tuple[str, bytes]]:
    """All that they were made from. Checkpoints hold a hash of it, so its form must stay."""
    entries, files = [], {}
    for name, requirement in requirements.by_name.items():
        arguments = _arguments(requirement.guard)
        for option, path in requirement.guard._paths().items():
            arguments[option] = f"requirement-{name}-{path.name}"
            files[arguments[option]] = path.read_bytes()
        entries.append(_entry(requirement, arguments))
    return sorted((files | {REMEMBERED: text}).items()) if entries and (text := _dumped(entries)) else []


def remembered(model: str, trust_code: bool) -> Requirements:
    """Those of a model's or a run's folder. It may be a stranger's, so it brings no code or files from outside."""
    path = Path(model_folder(model), REMEMBERED)
    entries = _entries(path) if path.is_file() else []
    for entry in entries:
        named = entry["guard"].get("class_path") if isinstance(entry["guard"], dict) else entry["guard"]
        require(
            trust_code or named in rewards.__all__,
            f"{path} names the guard {named!r}, which is not seqrl's own. To run it, give that file as --requirements",
        )
    return Requirements(_build(entries, path, is_trusted=trust_code))


def strip_glossaries(folder: Path) -> None:
    """Release 0.2 kept whole copies of them. It builds no other guard, since a checkpoint may be a stranger's."""
    path = folder / REMEMBERED
    entries = yaml.safe_load(path.read_bytes()) if path.is_file() else []
    for number, entry in enumerate(entries, start=1):
        arguments = entry["guard"]["init_args"]
        if entry["guard"]["class_path"] == Terms.__name__ and not arguments["glossary"].endswith(SAVED_TERMS):
            [requirement] = _build([entry], path, is_trusted=False)
            (folder / arguments["glossary"]).unlink()
            arguments["glossary"] = f"requirement-{number}{SAVED_TERMS}"
            (folder / arguments["glossary"]).write_bytes(cast(Terms, requirement.guard)._terms_only())
            path.write_bytes(_dumped(entries) or b"")


def _entries(path: Path) -> list[dict[str, Any]]:
    content = read_options(path)
    entries = content["requirements"] if isinstance(content, dict) and set(content) == {"requirements"} else content
    require(isinstance(entries, list) and bool(entries), f"{path} must hold a list of requirements, as in - rate: 0.97")
    for number, entry in enumerate(entries, start=1):
        is_whole = isinstance(entry, dict) and set(entry) == {"rate", "guard"}
        require(is_whole, f"{path}: requirement {number} must have a rate and a guard, and nothing else")
    return list(entries)


def _build(entries: list[dict[str, Any]], path: Path, is_trusted: bool = True) -> list[Requirement]:
    parser = ArgumentParser(exit_on_error=False, parser_mode=PARSER_MODE)
    parser.add_class_arguments(Requirement, as_group=False, instantiate=False)
    requirements = []
    for number, entry in enumerate(entries, start=1):
        try:
            options = parser.parse_object(deepcopy(entry))
            arguments = options.guard.get("init_args")
            for option, written in (
                entry["guard"].get("init_args", {}) if isinstance(entry["guard"], dict) else {}
            ).items():
                require(written != LEFT_OUT, f"{option} was left out as private. Give your own file of requirements")
                if written in ("null", "~") and arguments[option] is None:  # the parser does so even between quotes
                    arguments[option] = written
            for option in resolve_name(options.guard.class_path).files:
                if isinstance(named := arguments[option], str):
                    is_beside = (path.parent / named).is_file()
                    require(is_trusted or (is_beside and Path(named).name == named), f"{named} is not in that folder")
                    arguments[option] = str(path.parent / named) if is_beside else named
            requirements.append(Requirement(**vars(parser.instantiate(options))))
        except (ArgumentError, InputError) as error:
            reason = condense(str(error)) if isinstance(error, ArgumentError) else " ".join(str(error).split())
            raise InputError(f"{path}: requirement {number}: {reason}") from None
    return requirements


def _arguments(guard: Guard) -> dict[str, Any]:
    unset = HOW_TO_READ.items() if isinstance(guard, Terms) else ()
    return dict(pair for pair in guard._arguments().items() if pair not in unset)


def _is_private(name: str, value: object) -> bool:
    return bool(value) and bool(_PRIVATE.search(repr({name: value})))


def _entry(requirement: Requirement, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"rate": requirement.rate, "guard": {"class_path": _class_path(requirement.guard), "init_args": arguments}}


def _dumped(entries: list[dict[str, Any]]) -> bytes | None:
    try:
        return yaml.safe_dump(entries, allow_unicode=True, sort_keys=False, encoding="utf-8")
    except yaml.YAMLError:
        return None


def _class_path(guard: Guard) -> str:
    kind = type(guard)
    return kind.__name__ if getattr(rewards, kind.__name__, None) is kind else f"{kind.__module__}.{kind.__qualname__}"
