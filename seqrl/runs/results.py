"""The files in which a run keeps its results, which `compare` and `report` read back."""

import csv
import hashlib
import json
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from seqrl.data.readers.lines import read_lines
from seqrl.data.readers.tables import parse_json_line
from seqrl.data.readers.yaml_files import read_yaml
from seqrl.errors import InputError, require
from seqrl.records import Example, by_corpus
from seqrl.runs.atomic import write_text
from seqrl.runs.ledger import recording

CONFIG_FILE = "config.yaml"
SPARE_CONFIG_FILE = "config.seqrl.yaml"  # in its place, if `config.yaml` is the user's
RECORD_FILE = "run.json"
ROLLOUTS_FILE = "rollouts.jsonl"
OUTPUTS_FILE = "outputs-{}.jsonl"
BEFORE_FILE = "before-{}.jsonl"  # the starting model's outputs
METRICS_FILE = "metrics.csv"
EXAMPLES_FILE = "examples.jsonl"
ALARMS_FILE = "alarms.jsonl"
REPORT_FILE = "report.html"
TARGETS_FILE = "targets.jsonl"  # the teacher's
PREDICTIONS_FILE = "predictions.txt"
RUN_FILES = (
    *(CONFIG_FILE, SPARE_CONFIG_FILE, RECORD_FILE, REPORT_FILE),
    *(ROLLOUTS_FILE, METRICS_FILE, EXAMPLES_FILE, ALARMS_FILE, TARGETS_FILE),
    *(OUTPUTS_FILE.format("*"), BEFORE_FILE.format("*")),
)
_KEPT = ("source", "references", "extra", "source_lang", "target_lang")  # of an example, beside its output

# Of a split's `total` sources, so many are `shared` with the corpus `training`, which has lost `left_out` examples.
Overlap = dict[str, Any]


@dataclass
class RunRecord:
    """What a run's config does not say."""

    data: dict[str, str]  # each file's SHA-256
    versions: dict[str, str]
    trained_on: list[str] = field(default_factory=list)  # what the rewards measure, if the run learned from them
    steps: int = 0
    seconds: float = 0.0  # in training steps and in making an evaluator, without validation
    phases: dict[str, float] = field(default_factory=dict)  # where the time went, in seconds
    earlier_data: list[dict[str, Any]] = field(default_factory=list)  # each changed file, sha256 and until_step
    requirements: list[dict[str, Any]] = field(default_factory=list)  # for each split, how the best model fares
    gains: list[dict[str, Any]] = field(default_factory=list)  # and what the rewards have added to fine-tuning
    overlaps: list[Overlap] = field(default_factory=list)
    other_files: dict[str, str] = field(default_factory=dict)  # as `data`, for those of rules and rewards
    start: dict[str, Any] = field(default_factory=dict)  # how it began, for the checkpoints that hold only weights
    cpu_seconds: float | None = None  # as `seconds`, over the first process's threads, if all steps ran on CPUs

    @classmethod
    def begin(cls, files: Iterable[str]) -> "RunRecord":
        return cls(hash_files(files), dict(_versions()))

    @classmethod
    def read(cls, root: Path) -> "RunRecord":
        try:
            return cls(**json.loads((root / RECORD_FILE).read_bytes()))
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"{root} is not a run's folder: its {RECORD_FILE} is missing or damaged") from error

    def write(self, root: Path) -> None:
        write_text(root / RECORD_FILE, json.dumps(asdict(self), indent=2) + "\n")


def describe_overlap(overlap: Overlap) -> str:
    shared = "{shared:,} of {total:,} sources of data.{split} are in {training} too".format_map(overlap)
    if overlap["left_out"]:
        return f"{shared}, so {overlap['left_out']:,} example(s) were left out of training."
    return f"{shared}, and are trained on. The {overlap['split']} scores may be too good."


def hash_files(names: Iterable[str]) -> dict[str, str]:
    return {name: _sha256(Path(name)) for name in dict.fromkeys(names) if Path(name).is_file()}


def config_path(root: Path) -> Path:
    return root / (SPARE_CONFIG_FILE if (root / SPARE_CONFIG_FILE).exists() else CONFIG_FILE)


def read_config(root: Path) -> Any:
    require(config_path(root).is_file(), f"{root} is not a run's folder: its {CONFIG_FILE} is missing")
    return read_yaml(config_path(root))


def read_metrics(root: Path) -> list[dict[str, Any]]:
    """Each row's step, and the values that it has."""
    try:
        rows = csv.DictReader(_whole_lines(root / METRICS_FILE))
        return [{key: (int if key == "step" else float)(cell) for key, cell in row.items() if cell} for row in rows]
    except (csv.Error, TypeError, ValueError) as error:
        raise InputError(f"{root / METRICS_FILE} is damaged: {error}") from error


def read_log(path: Path) -> Iterator[dict[str, Any]]:
    return (parse_json_line(line, f"{path}:{number}") for number, line in enumerate(_whole_lines(path), start=1))


def output_files(name: str, examples: Sequence[Example], file: str = OUTPUTS_FILE) -> dict[str, list[int]]:
    """Each of several corpora gets a file of its own, as NAME.CORPUS. Gives the places of each file's examples."""
    corpora = by_corpus(examples).items()
    return {file.format(f"{name}.{corpus}" if corpus else name): places for corpus, places in corpora}


def write_outputs(root: Path, name: str, outputs: Sequence[tuple[Example, str]], file: str = OUTPUTS_FILE) -> None:
    for filename, places in output_files(name, [example for example, _ in outputs], file).items():
        pairs = (outputs[place] for place in places)
        rows = ({key: getattr(example, key) for key in _KEPT} | {"translation": text} for example, text in pairs)
        with recording(root, filename) as new:
            new.write_text("".join(map(json_line, rows)), encoding="utf-8", newline="")


def kept_outputs(root: Path, file: str = OUTPUTS_FILE) -> list[str]:
    before, _, after = file.partition("{}")
    return sorted(path.name[len(before) : -len(after)] for path in root.glob(file.format("*")))


def read_outputs(root: Path, name: str, file: str = OUTPUTS_FILE) -> tuple[list[Example], list[str]]:
    path, kept = root / file.format(name), kept_outputs(root, file)
    advice = (
        f"choose a --split of {', '.join(kept)}"
        if kept
        else "fit keeps those of data.val and data.test when it ends, and test does with --keep_as"
    )
    require(path.is_file(), f"{root} has no outputs for {name!r}: {advice}")
    examples, hypotheses = [], []
    for index, line in enumerate(read_lines(path)):
        origin = f"{path}:{index + 1}"
        try:
            row = json.loads(line)
            examples.append(Example(**{key: row[key] for key in _KEPT}, id=index, origin=origin))
            hypotheses.append(row["translation"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{origin} is damaged: it is not an output as a run writes it") from error
    return examples, hypotheses


def json_line(record: Mapping[str, Any]) -> str:
    # JSON allows these three unescaped, but many readers break a line at them.
    escapes = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
    return json.dumps(record, ensure_ascii=False, default=str).translate(escapes) + "\n"


def _whole_lines(path: Path) -> Iterator[str]:
    """Those of a log that may not exist yet, without a last one that is being written, or that a kill has cut."""
    with suppress(FileNotFoundError), path.open(encoding="utf-8", errors="replace", newline="\n") as file:
        yield from (line for line in file if line.endswith("\n"))


@cache
def _versions() -> list[tuple[str, str]]:
    packages = (package.metadata for package in distributions())
    return [
        ("python", platform.python_version()),
        *sorted((p["Name"].lower(), p["Version"]) for p in packages if "Name" in p),
    ]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
