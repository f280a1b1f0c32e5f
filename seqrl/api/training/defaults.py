"""The settings that `fit` fills in for requirements or two phases, where the user has left them out."""

from statistics import median

import torch
from jsonargparse import ArgumentParser, Namespace

from seqrl.cli.training.inputs import map_strings
from seqrl.core.translator import Translator
from seqrl.data.catalogues import is_catalogue
from seqrl.data.readers.option_values import reading_configs

DEFAULT_OBJECTIVE = {"class_path": "seqrl.objective.Objective"}
OBJECTIVE = "model.objective.init_args"
LAMBDA, SAMPLES, TEMPERATURE = (f"{OBJECTIVE}.{name}" for name in ("lambda_ratio", "rl_k", "search.temperature"))
WIDTH, MONITOR = f"{OBJECTIVE}.search.beam_size", "best.monitor"
WARM_UP, RAMP = (f"{OBJECTIVE}.schedule.{name}" for name in ("likelihood_steps", "ramp_steps"))
OPTIMIZER, RATE, ADAMW = "model.optimizer", "model.optimizer.init_args.lr", "torch.optim.AdamW"
# A learning rate over the size of the weights. Sources alone have less to teach, and the higher rate harms the grammar.
RELATIVE_RATE, RELATIVE_RATE_ON_SOURCES = 2e-3, 1e-3
FILLED_SAMPLES, FILLED_TEMPERATURE, LAMBDA_WITH_REFERENCES = 6, 0.8, 0.3
_MARKS: dict[str, object] = {
    **dict.fromkeys([LAMBDA, TEMPERATURE, RATE], 0.123456789),
    **dict.fromkeys([WIDTH, WARM_UP], 123456789),
    MONITOR: "left out",
}


def left_out(parser: ArgumentParser, words: list[str]) -> set[str]:
    """A value that equals its default looks left out, so the words are read once more, with other defaults."""
    search = {"beam_size": _MARKS[WIDTH], "temperature": _MARKS[TEMPERATURE]}
    own = {"lambda_ratio": _MARKS[LAMBDA], "search": search, "schedule": {"likelihood_steps": _MARKS[WARM_UP]}}
    objective = DEFAULT_OBJECTIVE | {"init_args": own}
    optimizer = {"class_path": ADAMW, "init_args": {"lr": _MARKS[RATE]}}
    kept = {"model.objective": dict(DEFAULT_OBJECTIVE)} | {
        name: parser.get_default(name) for name in (MONITOR, OPTIMIZER)
    }
    parser.set_defaults({"model.objective": objective, MONITOR: _MARKS[MONITOR], OPTIMIZER: optimizer})
    try:
        with reading_configs():
            options = parser.parse_args(words)
    finally:
        parser.set_defaults(kept)
    return {name for name, mark in _MARKS.items() if options.get(name) == mark}


def fill_schedule(options: Namespace, open_options: set[str]) -> None:
    """A scheduler of the user's own, and a loss without samples, leave no room for two phases."""
    if WARM_UP in open_options and options[LAMBDA] != 0 and options.model.scheduler is None:
        options[WARM_UP] = "auto"


def expect_catalogues(options: Namespace, translator: Translator) -> None:
    """Tells the translator if a corpus is one."""
    names = list[str]()

    def note(option: str, text: str) -> str:
        names.append(text)
        return text

    map_strings([options.data[split] for split in ("train", "val", "test", "predict")], note)
    if any(map(is_catalogue, names)):
        translator.expect_catalogues()


def fill_rate(options: Namespace, model: torch.nn.Module, has_references: bool) -> float | None:
    """Adam moves a weight by about the learning rate, whatever its size, and T5's weights are ten times BERT's.

    Gives the new rate, if that is above the default.
    """
    if options[OPTIMIZER].class_path != ADAMW:
        return None
    matrices = (
        weight.detach() for name, weight in model.named_parameters() if weight.dim() == 2 and "lora_" not in name
    )
    sizes = [float(weight.norm()) / weight.numel() ** 0.5 for weight in matrices]
    relative = RELATIVE_RATE if has_references else RELATIVE_RATE_ON_SOURCES
    rate = float(f"{relative * median(sizes or [0]):.0e}")
    if not rate > options[RATE]:
        return None
    options[RATE] = rate
    return rate


def may_have_no_plan(options: Namespace) -> bool:
    """Whether λ and the schedule have their defaults. Only `left_out` can tell if they were given."""
    values = (options.get(name) for name in (LAMBDA, WARM_UP, RAMP, f"{OBJECTIVE}.control"))
    return tuple(values) == (0.5, 0, 0, None)


def fill_sampling(options: Namespace, open_options: set[str]) -> None:
    """Other searches than sampling keep their defaults."""
    if not options.get(f"{OBJECTIVE}.search.sampling") or options[LAMBDA] == 0:
        return
    if WIDTH in open_options and options[SAMPLES] is None:
        options[SAMPLES] = FILLED_SAMPLES
    if TEMPERATURE in open_options:
        options[TEMPERATURE] = FILLED_TEMPERATURE
