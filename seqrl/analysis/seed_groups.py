"""What `compare` compares: runs and files of outputs, on one corpus, with the seeds of a recipe together."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os.path import commonprefix
from pathlib import Path
from typing import Any

from seqrl.data.readers.file_format import check_supported
from seqrl.data.readers.lines import read_lines
from seqrl.data.readers.tables import is_table
from seqrl.errors import InputError, require
from seqrl.records import Example
from seqrl.runs.results import RunRecord, read_config, read_outputs

SEEDS = {"seed_everything", "seed"}
NO_EFFECT = {"default_root_dir", "keep_rollouts", "report", "enable_progress_bar"}


@dataclass
class Run:
    """A run's outputs, or those of a file, about which nothing else is known."""

    name: str
    hypotheses: list[str]
    examples: list[Example] | None = None
    record: RunRecord | None = None
    config: Any = None

    @classmethod
    def read(cls, name: str, split: str, encoding: str) -> "Run":
        if not (path := Path(name)).is_dir():
            check_supported(path)
            require(not is_table(path), f"{name}: give a run's folder, or plain text")
            return cls(name, read_lines(path, encoding))
        record, config, (examples, hypotheses) = RunRecord.read(path), read_config(path), read_outputs(path, split)
        return cls(str(path), hypotheses, examples, record, config)

    def check(self, corpus: Sequence[Example], corpus_name: str, with_references: bool) -> None:
        require(
            len(self.hypotheses) == len(corpus),
            f"{self.name} has {len(self.hypotheses)} outputs, but {corpus_name} has {len(corpus)} sentences",
        )
        for own, wanted in zip(self.examples or corpus, corpus, strict=True):
            if own.source != wanted.source:
                raise InputError(f"{own.describe()} translates another source than {wanted.describe()}")
            if with_references and own.references != wanted.references:
                raise InputError(f"{own.origin} has other references than {wanted.origin}: choose some by --references")

    def is_another_seed_of(self, other: "Run") -> bool:
        if self.record is None or other.record is None or self.record.data != other.record.data:
            return False
        if any(other.record.other_files.get(name, own) != own for name, own in self.record.other_files.items()):
            return False
        differs = [
            _without(self.config, keys) != _without(other.config, keys) for keys in (NO_EFFECT, NO_EFFECT | SEEDS)
        ]
        return differs == [True, False]


@dataclass
class System:
    """Runs that differ only by seed."""

    runs: list[Run] = field(default_factory=list)

    @property
    def name(self) -> str:
        names = [run.name for run in self.runs]
        shared = commonprefix(names)  # noqa: RUF071
        return names[0] if len(names) == 1 else f"{shared}{{{','.join(name[len(shared) :] for name in names)}}}"

    @property
    def records(self) -> list[RunRecord]:
        return [run.record for run in self.runs if run.record is not None]


def group(runs: Sequence[Run]) -> list[System]:
    """In the order of each system's first run."""
    systems: list[System] = []
    for run in runs:
        fitting = [system for system in systems if all(run.is_another_seed_of(other) for other in system.runs)]
        if not fitting:
            systems.append(System())
        (fitting or systems[-1:])[0].runs.append(run)
    return systems


def _without(config: Any, keys: set[str]) -> Any:
    if not isinstance(config, dict):
        return config
    return {key: _without(value, keys) for key, value in config.items() if key not in keys}
