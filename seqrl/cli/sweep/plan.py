"""Which runs a sweep makes."""

import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import PurePath

from seqrl.errors import require
from seqrl.records import grouped

OBJECTIVE = "model.objective."
FOR_BOTH_LOSSES = ("label_smoothing", "sentence_avg", "requirements")  # a control is only measured by the last
# A first phase of cross-entropy is the same whatever these are.
FOR_THE_SECOND_PHASE = (
    *("rewards", "criterion", "rl_k", "kl_weight", "entropy_weight", "seq_keep_reference", "search.temperature"),
    *("schedule.lr_ratio", "schedule.ramp_steps", "schedule.initial_temperature", "schedule.temperature_steps"),
)
SET_BY_THE_SWEEP = ("seed_everything", "trainer.default_root_dir", "ckpt_path", "overwrite")
MOST_RUNS, LONGEST_NAME = 1000, 80


@dataclass(frozen=True)
class Variant:
    """A value for each of some options."""

    values: tuple[tuple[str, str], ...]

    def name(self, title: str = "") -> str:
        """Of its folder. One that had to be changed gets a checksum, so that no two are the same."""
        parts = [title] * bool(title) + [_label(key, value) for key, value in self.values]
        wanted = ",".join(parts) or "rewards"
        safe = re.sub(r"[^\w=,.+-]+", "_", wanted)[:LONGEST_NAME]
        return safe if safe == wanted else f"{safe}-{zlib.crc32(wanted.encode()):08x}"

    @property
    def flags(self) -> list[str]:
        return [f"--{key}={value}" for key, value in self.values]

    @property
    def for_control(self) -> "Variant":
        """Fine-tuning gets each learning rate and batch size that the rewards get."""
        return Variant(
            tuple((k, v) for k, v in self.values if not k.startswith(OBJECTIVE) or _is_among(k, FOR_BOTH_LOSSES))
        )

    @property
    def for_first_phase(self) -> "Variant":
        return Variant(tuple(pair for pair in self.values if not _is_for_the_second_phase(*pair)))


def variants(lists: Sequence[Sequence[str]], seeds: Sequence[int]) -> list[Variant]:
    """Every combination. Each list is an option and its values."""
    options: dict[str, Sequence[str]] = {}
    count = len(seeds)
    for option, *values in lists:
        require(bool(values), f"vary: {option} needs values, as in --vary model.objective.rl_k 4 8")
        require(option not in options and len(set(values)) == len(values), f"vary: {option} or a value comes twice")
        require(option not in SET_BY_THE_SWEEP, f"vary: the sweep itself sets {option}")
        options[option], count = values, count * len(values)
    require(len(set(seeds)) == len(seeds), "seeds: one comes twice")
    require(count <= MOST_RUNS, f"that would be {count:,} runs, and the limit is {MOST_RUNS:,}")
    check_names(options.get("config", ()), "vary")
    return [Variant(tuple(zip(options, values, strict=True))) for values in product(*options.values())]


def check_names(configs: Sequence[str], option: str) -> None:
    names = [_label("config", file) for file in configs]
    for name in names:
        require(names.count(name) == 1, f"{option}: two configs are called {name}, and their runs would share a folder")
        require(re.match(r"\w", name) is not None, f"{option}: a config's name must start with a letter or a digit")


def controls_beside(variants: Sequence[Variant], files: Sequence[str]) -> Mapping[Variant, list[Variant]]:
    """The variants that each control stands beside. One with a config of its own stands beside them all."""
    if not files:
        return grouped((variant.for_control, variant) for variant in variants)
    shared = [pair for pair in variants[0].for_control.values if all(pair in variant.values for variant in variants)]
    return {Variant((("config", file), *(p for p in shared if p[0] != "config"))): list(variants) for file in files}


def _label(option: str, value: str) -> str:
    return PurePath(value).stem if option == "config" else f"{option.rpartition('.')[2]}={value}"


def _is_for_the_second_phase(option: str, value: str) -> bool:
    if option == f"{OBJECTIVE}lambda_ratio":  # at 0 there is no second phase, and the first takes the whole budget
        return re.fullmatch(r"[0.]+", value) is None
    return _is_among(option, FOR_THE_SECOND_PHASE) and "updates_per_rollout" not in option + value


def _is_among(option: str, names: Sequence[str]) -> bool:
    return any(re.match(rf"{re.escape(OBJECTIVE + name)}(\.|\+|$)", option) for name in names)
