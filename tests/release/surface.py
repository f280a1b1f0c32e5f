"""Lists the public surface, one item on each line. After changing it: python -m tests.release.surface

The surface is what the manual shows. An item may leave it, if the changelog has the upgrade step.
"""

import inspect
import json
import pkgutil
from argparse import SUPPRESS
from contextlib import chdir, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from jsonargparse import ArgumentParser

import seqrl
from seqrl.api.fit import TASKS
from seqrl.cli import main
from seqrl.cli.main import COMMANDS
from seqrl.models.settings import Settings
from seqrl.runs.results import read_metrics
from tests.cli.runs import write_corpora
from tests.tiny import save_tiny

SNAPSHOT = Path(__file__).with_suffix(".txt")
EVERYTHING = (
    "fit --data.train [train.en,train.de] --data.val [val.en,val.de] --data.test [test.en,test.de] --wait_k 2 "
    "--model.objective.criterion SelfCritical --model.objective.kl_weight 0.1 --model.objective.entropy_weight 0.1 "
    "--model.objective.schedule.ramp_steps 1 --model.objective.rewards+=Guarded --model.objective.rewards.reward ChrF "
    "--model.objective.max_decoding_len 4 --decoding.search.max_len_b 4 --keep_rollouts true --trainer.max_steps 1 "
    "--trainer.default_root_dir run --trainer.enable_progress_bar false --model.translator.name"
)
METHODS = {  # what the docs and examples call or override
    "Criterion": "__call__ advantages uses observe state_dict load_state_dict",
    "Guard": "fires applies credit advise",
    "MLMCollator": "__call__",
    "Objective": "__call__ state_dict load_state_dict",
    "Reward": "__call__ score check",
    "Rule": "__call__ prepare",
    "SearchOptions": "build",
    "Searcher": "__call__",
    "Strategy": "choose",
    "Translator": "collate encode save",
}


def public_objects():
    for path in ["seqrl", *(module.name for module in pkgutil.walk_packages(seqrl.__path__, "seqrl."))]:
        module = import_module(path)
        yield from ((f"{path}.{name}", getattr(module, name)) for name in getattr(module, "__all__", ()))


def parameters(function):
    """With the fields of `Settings` in place of a translator's **settings."""
    named = dict(inspect.signature(function).parameters)
    if "settings" in named and named["settings"].kind is inspect.Parameter.VAR_KEYWORD:
        del named["settings"]
        for name, field in inspect.signature(Settings).parameters.items():
            named.setdefault(name, field.replace(kind=field.KEYWORD_ONLY))
    return list(named.values())


def options(line):
    """The options that a command's help lists."""
    with mock.patch.object(ArgumentParser, "print_help", autospec=True) as print_help, suppress(SystemExit):
        main([*line.split(), "--help"])
    actions = print_help.call_args.args[0]._actions
    return [action for action in actions if not action.dest.endswith("help") and action.help != SUPPRESS]


def command_lines():
    """validate, test and predict take the options of fit."""
    others = [name for name, (function, _) in COMMANDS.items() if function != COMMANDS["fit"][0]]
    return [*(f"fit --task {task}" for task in TASKS), *others]


def python_surface():
    for name, thing in public_objects():
        yield name
        has_signature = not (inspect.isclass(thing) and issubclass(thing, Exception))
        yield from _arguments(name, thing) if has_signature else ()
        for method in METHODS.get(name.rpartition(".")[2], "").split():
            yield from _arguments(f"{name}.{method}", getattr(thing, method))


def _arguments(name, function):
    for place, parameter in enumerate(parameters(function)):
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) and parameter.name[0] != "_":
            where = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"argument {place + 1}"
            yield f"{name}({parameter.name}): {where}{_default(parameter.default)}"


def command_surface():
    yield from (f"seqrl {name}" for name in COMMANDS)
    for line in command_lines():
        for action in options(line):
            names = [name for name in action.option_strings or [action.dest] if ":" not in name]  # jsonargparse's own
            if not action.dest.startswith("trainer.") and "-->" not in names[0]:  # Lightning's, and links
                yield f"seqrl {line}: {' '.join(names)}{_default(action.default)}"


def run_surface(model):
    """Trains in the current folder, which has the corpora."""
    main([*EVERYTHING.split(), model])
    run = Path("run")
    yield from (f"run: {path.relative_to(run)}" for path in [*run.glob("[!.]*"), *run.glob("checkpoints/*")])
    yield from (f"run: metrics.csv has {name}" for row in read_metrics(run) for name in row)
    for path in [*run.glob("*.jsonl"), run / "run.json"]:
        yield from (f"run: {path.name} has {key}" for key in json.JSONDecoder().raw_decode(path.read_text())[0])
    for task, cli in TASKS.items():
        yield from (f"run of {task}: val/{name}" for name in getattr(cli.module_class, "metric_names", ()))


def surface(model):
    return sorted({*python_surface(), *command_surface(), *run_surface(model)})


def _default(value):
    if value is inspect.Parameter.empty or value is SUPPRESS or "FACTORY" in type(value).__name__:
        return ""
    return f" = {value!r}" if isinstance(value, str | int | float | list | None) else f" = a {type(value).__name__}"


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        write_corpora(Path())
        SNAPSHOT.write_text("\n".join(surface(save_tiny("t5", Path("tiny")))) + "\n")
