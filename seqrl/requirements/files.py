"""Requirements in a YAML file, and in a model's folder."""

import inspect
import logging
import os
import re
from copy import deepcopy
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, cast

import yaml
from jsonargparse import ArgumentError

from seqrl import rewards
from seqrl.errors import InputError, condense, require
from seqrl.hf.folders import model_folder
from seqrl.options import Parser, read_options
from seqrl.requirements.requirement import Requirement, Requirements
from seqrl.rewards import CopiedSource, Terms
from seqrl.rewards.guards.terms import SAVED_TERMS
from seqrl.rewards.named import Named

log = logging.getLogger(__name__)

REMEMBERED = "requirements.yaml"  # in a model's folder
HOW_TO_READ = {"columns": None, "encoding": "utf-8"}  # the options of Terms for its file, with their defaults
LEFT_OUT = "<left out>"  # in place of an argument of a user's guard that is named like a secret, or is a path or a URL
_PRIVATE = re.compile(r"(?i)(key|token|secret|password|credentials?|authorization)':|['\"](~?/|[a-z]:\\)[\w\\]|://")
# The arguments of seqrl's rewards and guards that hold further ones, that may be a path, and that run code.
HOLDING = ("reward", "rewards", "guards", "utility")
LOCATING = ("model", "encoder", "tokenizer", "labels", "glossary", "terms")
RUNNING = ("function", "trust_remote_code")


def read_requirements(path: str | Path) -> list[Requirement]:
    """Those of a YAML file, which holds a list of {rate, guard}, alone or under the key `requirements`.

    A file that a guard names is looked for beside it, and then from the working directory.
    """
    return _build(_entries(Path(path)), Path(path))


def given(requirements: list[Requirement] | str | None) -> Requirements:
    return Requirements(read_requirements(requirements) if isinstance(requirements, str | Path) else requirements or ())


def as_files(requirements: Requirements) -> dict[str, bytes]:
    """What a model's folder needs to remember them, by name. It may be published, so it gets no more than that."""
    if not (files := _files(requirements, is_published=True)) and requirements:
        log.warning("The model cannot remember its requirements, because a guard's argument is no plain value.")
    return files


def fingerprint(requirements: Requirements) -> list[tuple[str, bytes]]:
    """All that they were made from. Checkpoints hold a hash of it, so its form must stay."""
    return sorted(_files(requirements, is_published=False).items())


def _files(requirements: Requirements, is_published: bool) -> dict[str, bytes]:
    entries, files = [], {}
    for name, requirement in requirements.by_name.items():
        guard, arguments = requirement.guard, _arguments(requirement.guard, is_published)
        for option, path in guard.paths().items():
            if is_published and isinstance(guard, Terms) and option == "glossary":
                arguments = {key: value for key, value in arguments.items() if key not in HOW_TO_READ}
                ending, content = SAVED_TERMS, guard.terms_only()
            else:  # also a list of terms, or a file that a user's guard has asked to keep
                ending, content = f".{option}{path.suffix}" if is_published else f"-{path.name}", path.read_bytes()
            arguments[option] = f"requirement-{name}{ending}"
            files[arguments[option]] = content
        entries.append({"rate": requirement.rate, "guard": {"class_path": _class_path(guard), "init_args": arguments}})
    return files | {REMEMBERED: text} if entries and (text := _dumped(entries)) else {}


def remembered(model: str, trust_code: bool) -> Requirements:
    """Those of a model's or a run's folder. It may be a stranger's, so it brings no code or files from outside."""
    path = Path(model_folder(model), REMEMBERED)
    entries = _entries(path) if path.is_file() else []
    for entry in entries:
        if not trust_code:
            _require_own(entry["guard"], path)
    return Requirements(_build(entries, path, is_trusted=trust_code))


def _require_own(entry: Any, path: Path, is_held: bool = False) -> None:
    """Of a guard, and of all that it holds. The parser would also follow a dotted key, or a text that names a file."""
    named, arguments = (entry.get("class_path"), entry.get("init_args", {})) if isinstance(entry, dict) else (entry, {})
    advice = "To run it, give that file as --requirements"
    kind = "reward" if is_held else "guard"
    require(named in rewards.__all__, f"{path} names the {kind} {named!r}, which is not seqrl's own. {advice}")
    options = inspect.signature(getattr(rewards, str(named)).__init__).parameters.keys()
    if not (is_held or options & set(HOLDING)):
        return
    is_plain = isinstance(entry, dict) and set(entry) <= {"class_path", "init_args"} and isinstance(arguments, dict)
    require(is_plain and set(arguments) <= options, f"{path} has {named} in a form that seqrl does not save. {advice}")
    for option, value in arguments.items():
        reaches_out = option in RUNNING or (option in LOCATING and _is_path(value, Path.cwd()))
        is_safe = not (reaches_out and value) or value == LEFT_OUT
        require(is_safe, f"{path} gives {named} the {option} {value!r}, from outside its folder. {advice}")
        for part in (value if isinstance(value, list) else [value]) if option in HOLDING and value else ():
            _require_own(part, path, is_held=True)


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
            (folder / arguments["glossary"]).write_bytes(cast(Terms, requirement.guard).terms_only())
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
    parser = Parser()
    parser.add_class_arguments(Requirement, as_group=False, instantiate=False)
    requirements = []
    for number, entry in enumerate(entries, start=1):
        try:
            if hidden := re.search(rf"(\w+)': '{LEFT_OUT}'", repr(entry)):  # at any depth
                raise InputError(f"{hidden[1]} was left out as private. Give your own file of requirements")
            options = parser.parse_object(deepcopy(entry))
            arguments = options.guard.get("init_args")
            as_written = entry["guard"].get("init_args", {}) if isinstance(entry["guard"], dict) else {}
            for option, written in as_written.items():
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


def _arguments(guard: Named, is_published: bool) -> dict[str, Any]:
    unset: list[tuple[str, Any]] = [*HOW_TO_READ.items()] * isinstance(guard, Terms)
    unset += [("rewriting", None)] * isinstance(guard, CopiedSource)  # older checkpoints know nothing of these
    arguments = dict(pair for pair in guard.given_arguments().items() if pair not in unset)
    if is_published and _class_path(guard) not in rewards.__all__:
        arguments = {key: LEFT_OUT if _is_private(key, value) else value for key, value in arguments.items()}
    if is_published and isinstance(guard, CopiedSource) and guard.rewriting:  # `translate` has no references to show it
        arguments["rewriting"] = True
    return {key: _described(value, is_published) for key, value in arguments.items()}


def _described(value: Any, is_published: bool) -> Any:
    """A reward or guard inside a guard, as YAML would give it. The model's folder keeps no copy of its files."""
    if isinstance(value, list | tuple) and any(isinstance(part, Named) for part in value):
        return [_described(part, is_published) for part in value]
    if not isinstance(value, Named):
        return value
    parameters, arguments = inspect.signature(type(value).__init__).parameters, {}
    for key, given in _arguments(value, is_published).items():
        if key == "device" or (key in parameters and repr(given) == repr(parameters[key].default)):
            continue
        is_local = key in LOCATING and _is_path(given, value.made_in)
        is_hidden = not _dumped([{key: given}]) or (is_published and is_local)  # a function, for one, is no plain value
        arguments[key] = LEFT_OUT if is_hidden else given
    return {"class_path": _class_path(value), "init_args": arguments}


def _is_path(value: object, folder: Path) -> bool:
    """Any other name is one of the Hub's."""
    if not isinstance(value, str):
        return isinstance(value, Path)
    return _is_private("", value) or os.path.exists(folder / value)  # noqa: PTH110, as it takes any text


def _is_private(name: str, value: object) -> bool:
    return bool(value) and bool(_PRIVATE.search(repr({name: value})))


def _dumped(entries: list[dict[str, Any]]) -> bytes | None:
    try:
        return yaml.safe_dump(entries, allow_unicode=True, sort_keys=False, encoding="utf-8")
    except yaml.YAMLError:
        return None


def _class_path(guard: Named) -> str:
    kind = type(guard)
    return kind.__name__ if getattr(rewards, kind.__name__, None) is kind else f"{kind.__module__}.{kind.__qualname__}"
