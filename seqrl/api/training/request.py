"""What a command is asked to do: the options that every task has, and the values that they were given."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from pytorch_lightning import Trainer

from seqrl.api.messages import flags
from seqrl.api.training import defaults
from seqrl.api.values import described
from seqrl.errors import require
from seqrl.hf.folders import model_folder
from seqrl.lightning import BestModel, LastCheckpoint
from seqrl.options import Parser, leaves, texts_in
from seqrl.runs.atomic import locked, write_text
from seqrl.runs.results import REPORT_FILE

READING = ("data", "model", "decoding")  # the groups of options that can name an input


def common_parser(command: str, task: str, module: type, data: type, linked: Collection[str]) -> Parser:
    """The commands take the same options, so that one config serves them all. `linked` arguments get no option."""
    parser = Parser(prog=f"seqrl {command}", dump_header=[f"pytorch_lightning=={version('pytorch_lightning')}"])
    add = parser.add_argument
    add("-c", "--config", action="config", help="Path to a configuration file in json or yaml format.")
    add("--seed_everything", type=bool | int, default=1, help="Seeds the order of the data, dropout and the samples.")
    for name, kind in {"trainer": Trainer, "model": module, "data": data}.items():
        skip = set[str | int](linked if name == "model" else ())
        parser.add_class_arguments(kind, name, skip=skip, fail_untyped=False, instantiate=False, sub_configs=True)
    tasks = "What to train: translator, pretraining, evaluator or classifier. The other options follow it."
    add("--task", type=str, default=task, help=tasks)
    parser.add_class_arguments(BestModel, "best", instantiate=False)
    parser.add_class_arguments(LastCheckpoint, "last", instantiate=False)
    add("--report", type=bool, default=True, help=f"Let fit end by writing {REPORT_FILE}.")
    add("--overwrite", type=bool, default=False, help="Let fit replace a run, and predict a file.")
    checkpoint = (
        "A checkpoint to resume or to score: best, last or a file. For fit, auto is last if there is one. "
        "The other commands take the best of the config's run, unless a flag names a model."
    )
    add("--ckpt_path", type=str | None, help=checkpoint)
    parser.set_defaults(defaults.TRAINER)
    return parser


class Request:
    """The words of a command line come first. From Python, `config` counts as a config, and `keywords` as flags.

    `tables` has the corpora from Python, by their names in the run's folder.
    """

    def __init__(
        self,
        command: str,
        parser: Parser,
        words: Sequence[str],
        config: Mapping[str, Any],
        keywords: Mapping[str, Any],
        tables: Mapping[str, str],
    ) -> None:
        self.command, self.parser, self._tables = command, parser, tables
        parsed = parser.read(words, list(filter(None, [config, keywords])))
        self.options, self.left_out = parsed.options, parsed.left_out
        self.configs = [Path(str(file)) for file in self.options.get("config") or [] if file is not None]
        configs = [file.resolve() for file in self.configs]
        self.value_files = [file for file in parsed.files if file.resolve() not in configs]  # each is an option's value
        self.flags = [(flag[2:].removesuffix("+"), value) for flag, value in flags(words) if flag.startswith("--")]
        self.flags += [(option, str(holder[key])) for option, holder, key in leaves(dict(keywords))]

    def check(self) -> None:
        """Refuses the values that Lightning would take, only to fail later or to do nothing."""
        seed, trainer = self.options.seed_everything, self.options.trainer
        require(0 <= seed < 2**32, f"seed_everything must be at least 0 and below 2**32, not {seed}")
        for option in ("accumulate_grad_batches", "val_check_interval", "check_val_every_n_epoch", "max_epochs"):
            require(trainer[option] != 0, f"trainer.{option} cannot be 0")
        for option in ("accumulate_grad_batches", "gradient_clip_val"):
            require((trainer[option] or 0) >= 0, f"trainer.{option} cannot be negative")

    def has_flag(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, name) for name, _ in self.flags)

    def built(self, option: str, *without: str) -> Any:
        """The option's value, with an object for each class. For a group, that is its arguments."""
        part, options = Namespace(), self.options.clone()  # type: ignore[no-untyped-call]
        for name in filter(options.__contains__, ("model.encoder", option)):  # the parser always makes that dataclass
            part[name] = options[name]
        for name in without:
            part.pop(f"{option}.{name}")
        value = self.parser.instantiate(part)[option]
        return dict(value.items(branches=True, nested=False)) if isinstance(value, Namespace) else value

    def keep_tables(self, root: Path) -> None:
        """As files, they let the command line resume the run. Their names follow their content, so none is lost."""
        for _, holder, key in leaves(self.options) if self._tables else ():
            if isinstance(holder[key], str) and (text := self._tables.get(holder[key])) is not None:
                holder[key] = str(path := root / holder[key])
                with locked(path.parent, wait=True):  # each process comes by
                    write_text(path, text)

    def inputs(self) -> dict[str, str]:
        """Each existing path with its option. Any reward may read a file, so every string counts."""
        inputs: dict[str, str] = {}
        for option, text in texts_in(self.options):
            if option.partition(".")[0] in READING and os.path.exists(text):  # noqa: PTH110, as it takes any text
                inputs.setdefault(model_folder(text), option)
        return inputs

    def as_yaml(self) -> str:
        """A run's config.yaml."""
        config = self.options.clone(with_meta=False)
        config["overwrite"], config["ckpt_path"] = False, None  # so that reusing the file destroys nothing
        for _, holder, key in leaves(config):
            holder[key] = described(holder[key])
        return str(self.parser.dump(config, skip_unset=False, skip_validation=True))
