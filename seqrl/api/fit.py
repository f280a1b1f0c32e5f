"""`fit`: from Python's arguments or a command's words to the job that they ask for."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from seqrl.api.messages import flags, in_python
from seqrl.api.training.encoder_jobs import ClassifierJob, EvaluatorJob, PretrainingJob
from seqrl.api.training.job import Job
from seqrl.api.training.job import Parts as Parts
from seqrl.api.training.request import Request
from seqrl.api.training.summary import Run as Run
from seqrl.api.training.translator_job import TranslatorJob
from seqrl.api.values import as_list, as_options, is_path
from seqrl.data.readers.yaml_files import read_yaml
from seqrl.errors import require
from seqrl.models.settings import Settings

TASKS = {job.task: job for job in (TranslatorJob, PretrainingJob, EvaluatorJob, ClassifierJob)}
# The option that a keyword stands for. Any other keyword is a key of the config.
KEYWORDS = {
    "output": "trainer.default_root_dir",
    "max_steps": "trainer.max_steps",
    "objective": "model.objective",
    **{name: f"data.{name}" for name in ("train", "val", "test", "parallel")},
    **{name: f"model.objective.{name}" for name in ("rewards", "keep", "requirements")},
    **{name: f"model.translator.{name}" for name in vars(Settings())},
}
KEEP_THE_SOURCE = {"class_path": "BLEU", "init_args": {"compare_with": "source"}}

Config = str | Path | Mapping[str, Any] | None


def fit(config: Config = None, **keywords: Any) -> Run:
    """Train, as `seqrl fit` does, and give the run. A missed rate raises nothing: see the run's `met`.

    Args:
        config: A YAML file's path, or a dictionary with the same keys.
        keywords: They replace what the config says. Each is one of its keys, such as trainer={"devices": 2}, or one
            of model, train, val, test, parallel, rewards, labels, label, keep, requirements, objective, output and
            max_steps, or a model's setting such as target_lang. One that is None is left out.
    """
    with in_python(_words(config)):
        run = _job(config, keywords).run()
        assert run is not None
        return run


def prepare(config: Config = None, **keywords: Any) -> Parts:
    """What `fit` would train with the same arguments, and with the same defaults, for a `Trainer` of your own."""
    with in_python(_words(config)):
        return _job(config, keywords).parts()


def job_for(
    command: str,
    words: Sequence[str],
    config: Mapping[str, Any],
    keywords: Mapping[str, Any],
    tables: Mapping[str, str],
) -> Job:
    """The arguments are those of `Request`."""
    task = str(keywords.get("task") or config.get("task") or _task_in(words))
    require(task in TASKS, f"task must be one of {', '.join(TASKS)}, not {task!r}")
    return TASKS[task](Request(command, TASKS[task].new_parser(command), words, config, keywords, tables))


def _task_in(words: Sequence[str]) -> str:
    """The last that a flag or a config file names. It decides which options there are, so it is read first."""
    task = TranslatorJob.task
    for flag, value in flags(words):
        if flag == "--task":
            task = value
        elif flag in ("-c", "--config"):
            with suppress(OSError, ValueError):  # the parser reports these
                config = read_yaml(Path(value)) if Path(value).is_file() else None
                task = str(config.get("task", task)) if isinstance(config, dict) else task
    return task


def _job(config: Config, keywords: Mapping[str, Any]) -> Job:
    is_usable = config is None or is_path(config) or isinstance(config, Mapping)
    require(is_usable, f"config is a YAML file's path or a dictionary, not {config!r:.50}")
    tables: dict[str, str] = {}
    values = as_options(config if isinstance(config, Mapping) else {}, tables)
    return job_for("fit", _words(config), values, as_options(_spelled_out(keywords), tables), tables)


def _words(config: Config) -> list[str]:
    return ["--config", str(config)] if is_path(config) else []


def _spelled_out(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """With the keys of a config."""
    given = {name: value for name, value in keywords.items() if value is not None}
    if "labels" in given:  # without `keep`, a model would answer everything with one text that has the label
        arguments = {"labels": given.pop("labels"), "label": str(given.pop("label")) if "label" in given else None}
        given["rewards"] = [*as_list(given.get("rewards")), {"class_path": "Classifier", "init_args": arguments}]
        given.setdefault("keep", KEEP_THE_SOURCE)
    if "model" in given and not isinstance(given["model"], Mapping):
        model = given.pop("model")
        given["model.translator.name" if is_path(model) else "model.translator"] = model
    options: dict[str, Any] = {}
    for name, value in given.items():
        _put(options, KEYWORDS.get(name, name), value)
    return options


def _put(options: dict[str, Any], name: str, value: Any) -> None:
    """Joins a group with what other keywords have put there."""
    group, _, rest = name.partition(".")
    value = {rest: value} if rest else value
    if not (isinstance(value, Mapping) and isinstance(options.get(group, {}), dict)) or hasattr(value, "num_rows"):
        require(group not in options, f"{group} is given twice")
        options[group] = value
        return
    for key, part in value.items():
        _put(options.setdefault(group, {}), key, part)
