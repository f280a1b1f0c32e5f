"""Writes the pages of docs/reference/ that come from docstrings and parsers: python -m tests.release.reference"""

import inspect
import re
from collections import defaultdict
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path

import docstring_parser

from seqrl.cli.main import COMMANDS
from seqrl.models import HFTranslator
from seqrl.models.settings import Settings
from tests.release import surface

FOLDER = Path(__file__).parents[2] / "docs/reference"
NOTICE = "<!-- Written by `python -m tests.release.reference`. Edit the docstrings and parsers, not this page. -->"
# Groups of options that several commands share, and where each is described once.
SHARED = {
    r"(\w+\.)?search\b": "[`SearchOptions`](../python/search.md#searchoptions)",
    r"first\b": "the options of the models once more, for [the first of two phases](../speech.md#two-phase)",
    r"trainer\b": "the arguments of Lightning's `Trainer`, with [seqrl's defaults](../runs.md#the-trainer)",
}
# Options whose keys are a class's arguments.
CLASSES = {
    "model.translator": "Its keys are those of `seqrl.models.AutoTranslator`.",
    "model.objective": "Its keys are those of `seqrl.objective.Objective`.",
}


def pages():
    """Each page's text, by its path in the folder."""
    by_module = defaultdict(list)
    for name, thing in surface.public_objects():
        module, _, own = name.rpartition(".")
        by_module[module].append((own, thing))
    found = {
        f"python/{module.removeprefix('seqrl.')}.md": _module_page(module, named) for module, named in by_module.items()
    }
    found |= {f"commands/{line.replace(' --task ', '-')}.md": _command_page(line) for line in surface.command_lines()}
    return {path: "\n\n".join([*filter(None, parts), NOTICE]) + "\n" for path, parts in found.items()}


def _command_page(line):
    command, shared, rows = line.split()[0], {}, []
    for action in surface.options(line):
        flags = [flag for flag in action.option_strings if not re.search(r"\+$|^--no_|:|-->", flag)]
        if group := next(filter(None, (re.match(pattern, action.dest) for pattern in SHARED)), None):
            shared[group[0]] = SHARED[group.re.pattern]
        elif action.dest in CLASSES:
            rows.append((flags[0], "", f"{action.help} {CLASSES[action.dest]}"))
        elif (flags or not action.option_strings) and not re.match(
            "Print the|Path to a configuration file.$", action.help
        ):
            rows.append((", ".join(flags or [action.dest]), _shown(action.default), action.help))
    also = "`validate`, `test` and `predict` take the same options. Each flag is also a key of the config."
    groups = "\n".join(f"- `--{name}.*`: {meaning}." for name, meaning in shared.items())
    return [f"# seqrl {line}", COMMANDS[command][1], also * (command == "fit"), _table("Option", rows), groups]


def _module_page(module, named):
    parts = [f"# {module}", _text(inspect.getdoc(import_module(module)))]
    for name, thing in named:
        bases = [
            f"[`{own}`](#{own.lower()})"
            for base in getattr(thing, "__mro__", ())[1:]
            for own, one in named
            if one is base
        ]
        parts += [f"## {name}", f"Extends {bases[0]}." if bases else "", *_described(name, thing)]
        for method in surface.METHODS.get(name, "").split():
            parts += [f"### {name}.{method}".replace("__", r"\_\_"), *_described(method, getattr(thing, method))]
    return parts


def _described(name, thing):
    own = inspect.getdoc(thing) or ""
    prose = re.split(r"\n(?:Args|Returns):\n", own)[0] if not own.startswith(f"{name}(") else ""
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return [_text(prose)]
    owners = [base for base in reversed(getattr(thing, "__mro__", [thing])) if base.__module__.startswith("seqrl")]
    meanings = _field_comments(thing) | {
        one.arg_name: one.description
        for owner in [Settings] * (HFTranslator in owners) + owners
        for one in docstring_parser.parse(inspect.getdoc(owner) or "", docstring_parser.Style.GOOGLE).params
    }
    arguments = [one for one in surface.parameters(thing) if not re.match("self$|_", one.name)]
    call = inspect.Signature([one.replace(annotation=one.empty, default=one.empty) for one in arguments])
    rows = [(one.name, _shown(one.default), meanings.get(one.name, "")) for one in arguments]
    returns = own.partition("\nReturns:\n")[2].strip()
    table = _table("Argument", rows) if any(default or meaning for _, default, meaning in rows) else ""
    return [
        f"`{name}{call}`" if len(arguments) < 10 else "",
        _text(prose),
        table,
        returns and f"Returns: {_text(returns)}",
    ]


def _field_comments(thing):
    """A record's fields are explained beside them."""
    if not is_dataclass(thing):
        return {}
    source = "".join(inspect.getsource(base) for base in thing.__mro__ if is_dataclass(base))
    found = (re.search(rf"^    {field.name}: .*  # (.*)", source, re.MULTILINE) for field in fields(thing))
    return {field.name: comment[1] for field, comment in zip(fields(thing), found, strict=True) if comment}


def _shown(default):
    """As a config spells it."""
    if isinstance(default, bool):
        return f"`{str(default).lower()}`"
    is_plain = isinstance(default, str | int | float) and default not in ("", "==SUPPRESS==")
    return f"`{default}`" if is_plain else ""


def _table(kind, rows):
    cells = [
        (f"`{name}`", default, " ".join(_text(meaning).split()).replace("|", r"\|")) for name, default, meaning in rows
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in [(kind, "Default", "Meaning"), ["---"] * 3, *cells])


def _text(text):
    """Markdown would take a shape for a link, and a tag for HTML."""
    pieces = re.split(r"(`[^`]*`|^    .*)", (text or "").replace("%%", "%").strip(), flags=re.MULTILINE)
    return "".join(
        piece if n % 2 else re.sub(r"([\[*])", r"\\\1", piece).replace("<", "&lt;") for n, piece in enumerate(pieces)
    )


if __name__ == "__main__":
    for path, text in pages().items():
        (FOLDER / path).parent.mkdir(parents=True, exist_ok=True)
        (FOLDER / path).write_text(text, encoding="utf-8")
