"""A sweep's folder, and the runs in it. As a program, it is one such run."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from threading import Lock, Thread
from typing import Any, TypeVar

from seqrl.cli.main import MISSED_RATE_STATUS, main
from seqrl.cli.sweep.plan import Variant, controls_beside
from seqrl.errors import InputError, require
from seqrl.records import grouped
from seqrl.runs.atomic import LOCK_FILE, replacing, write_text
from seqrl.runs.checkpoint import LAST_CHECKPOINT, PAUSED
from seqrl.runs.migrate import NEW_DEFAULTS
from seqrl.runs.results import RECORD_FILE, RunRecord, hash_files, read_config

log = logging.getLogger(__name__)

STATE_FILE, CONTROL, FIRST_PHASE = "sweep.json", "fine-tuning", "first-phase"
DONE = (0, MISSED_RATE_STATUS, PAUSED)  # the exit statuses of a run that is not tried again
CALLBACKS = "seqrl.lightning.callbacks.for_sweeps"
PAUSE = f"--trainer.callbacks+={CALLBACKS}.PauseBeforeRewards"
# The control's time may run out in any epoch, and its learning rate follows the clock.
AS_CONTROL = [
    *("--model.objective.control=likelihood", "--model.objective.schedule.likelihood_steps=auto"),
    *("--model.scheduler=null", "--trainer.max_steps=-1", "--trainer.max_epochs=-1", "--trainer.max_time=null"),
]
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Run:
    name: str  # of its folder in the sweep's
    seed: int
    flags: tuple[str, ...]
    first_phase: "Run | None" = None  # which it goes on from

    @property
    def key(self) -> str:
        return f"{self.name}/seed-{self.seed}"


class Sweep:
    """`inputs` has the hashes of the configs, which may not change between two runs of one sweep."""

    def __init__(self, root: Path, config: str, inputs: Mapping[str, str], launcher: "Launcher") -> None:
        self.root, self._fit, self._launcher, self._lock = root, ["fit", f"--config={config}"], launcher, Lock()
        self.failed: list[Run] = []
        self._state: dict[str, Any] = {"inputs": {}, "flags": {}, "controls": {}, "status": {}} | self._stored()
        for name, digest in inputs.items():
            is_same = self._state["inputs"].setdefault(name, digest) == digest
            require(is_same, f"{name} has changed since the sweep in {root} began: choose another --output")
        require(self._state.setdefault("config", config) == config, f"{root} holds a sweep of another config")
        self.check_files()

    def check(self, variants: Sequence[Variant], control_files: Sequence[str], split: str) -> None:
        """A mistyped option or value is refused before any run starts."""

        def refusal(flags: Sequence[str]) -> str:
            with TemporaryDirectory() as folder:
                status = self._launcher.run([*self._fit, *flags, "--print_config"], Path(folder, "log"))
                if status:
                    return _last_line(Path(folder, "log")).removeprefix("error: ")
                has_no_test = "\n  test: null\n" in Path(folder, "log").read_text("utf-8", errors="replace")
                return "--split test needs data.test" * (split == "test" and has_no_test)

        wanted = {variant.name(): variant.flags for variant in variants}
        for name in wanted:
            require(not name.startswith((CONTROL, FIRST_PHASE)), f"vary: the sweep needs the name {name} for itself")
        if control_files:
            wanted |= {variant.name(CONTROL): variant.flags for variant in controls_beside(variants, control_files)}
        for name, flags in wanted.items():
            is_same = self._state["flags"].setdefault(name, flags) == flags
            require(is_same, f"{self.root / name} holds runs with other options: choose another --output")
        new = [name for name in wanted if not any(key.startswith(f"{name}/") for key in self._state["status"])]
        for name, message in zip(new, self._launcher.map(refusal, map(wanted.__getitem__, new)), strict=True):
            require(not message, f"{name}: {message}")

    def with_rewards(self, variants: Sequence[Variant], seeds: Sequence[int]) -> dict[Variant, list[Run]]:
        """Makes each variant's runs, and gives those that have ended well."""
        runs: dict[Variant, list[Run]] = {variant: [] for variant in variants}
        for shared, members in grouped((variant.for_first_phase, variant) for variant in variants).items():
            for seed in seeds:
                first = Run(shared.name(FIRST_PHASE), seed, (*members[0].flags, PAUSE)) if members[1:] else None
                for variant in members:
                    runs[variant].append(Run(variant.name(), seed, tuple(variant.flags), first))
        every = sorted((run for seeded in runs.values() for run in seeded), key=lambda run: run.seed)
        self._make(list(dict.fromkeys(run.first_phase for run in every if run.first_phase and not self._is_done(run))))
        self._make(every)
        return {variant: list(filter(self._is_done, seeded)) for variant, seeded in runs.items()}

    def controls(self, ended: Mapping[Variant, Sequence[Run]], files: Sequence[str], seeds: Sequence[int]) -> list[Run]:
        """Each gets the training time of the slowest variant beside it and, without a config, its learning rate."""
        runs = []
        for shared, beside in controls_beside(list(ended), files).items():
            if not (members := [variant for variant in beside if ended[variant]]):
                continue
            records = {variant: [RunRecord.read(self.folder(run)) for run in ended[variant]] for variant in members}
            of_cpu = all(record.cpu_seconds for record in chain(*records.values()))
            clock = attrgetter("cpu_seconds" if of_cpu else "seconds")
            times = {variant: fmean(map(clock, records[variant])) for variant in members}
            slowest, seconds = max(times.items(), key=lambda pair: pair[1])
            limit = {"class_path": f"{CALLBACKS}.TrainingTime", "init_args": {"seconds": seconds, "of_cpu": of_cpu}}
            flags = [
                f"--trainer.callbacks+={json.dumps(limit)}",
                *([] if files else _filled(self.folder(ended[slowest][0]))),
            ]
            # Seeds that are added later get the same time. A slower variant gets a new control.
            earlier = self._state["controls"].setdefault(shared.name(CONTROL), [])
            if not earlier or (slowest.name() not in earlier[-1]["beside"] and seconds > earlier[-1]["seconds"]):
                earlier.append({"beside": [variant.name() for variant in members], "seconds": seconds, "flags": flags})
            name = shared.name(f"{CONTROL}-{len(earlier)}" if earlier[1:] else CONTROL)
            runs += [Run(name, seed, (*shared.flags, *AS_CONTROL, *earlier[-1]["flags"])) for seed in seeds]
        self._make(runs)
        return list(filter(self._is_done, runs))

    def folder(self, run: Run) -> Path:
        return self.root / run.key

    def check_files(self) -> None:
        """The corpora and rules of the runs that have ended, which no `fit` will look at again."""
        ended = (self.root / key for key, status in self._state["status"].items() if status in DONE)
        records = [RunRecord.read(run) for run in ended if (run / RECORD_FILE).exists()]
        used = {pair for record in records for pair in (record.data | record.other_files).items()}
        today = hash_files(name for name, _ in used)
        for name, digest in sorted(used):
            is_same = today.get(name, digest) == digest
            require(is_same, f"{name} has changed since the sweep in {self.root} began: choose another --output")

    def _make(self, runs: Sequence[Run]) -> None:
        unfinished = [run for run in runs if not self._is_done(run)]
        for run in () if self._state.get(NEW_DEFAULTS) else unfinished:
            require(
                any((self.folder(start) / LAST_CHECKPOINT).exists() for start in (run, run.first_phase or run)),
                f"the sweep in {self.root} began under an earlier release, whose defaults a new run such as {run.key} "
                "would not have: choose another --output",
            )
        self._save()
        self._launcher.map(self._finish, unfinished)

    def _finish(self, run: Run) -> None:
        folder, log_file = self.folder(run), self.root / f"{run.key}.log"
        if run.first_phase and self._state["status"].get(run.first_phase.key) == PAUSED and not folder.exists():
            self._copy(self.folder(run.first_phase), folder)
        log.info("Running %s. Its progress is in %s.", run.key, log_file)
        words = [f"--seed_everything={run.seed}", f"--trainer.default_root_dir={folder}", "--ckpt_path=auto"]
        words += ["--overwrite=true"] * (not (folder / LAST_CHECKPOINT).exists())  # a try that saved nothing to resume
        status = self._launcher.run([*self._fit, *run.flags, *words], log_file)
        with self._lock:
            self._state["status"][run.key] = status
            self._save()
        if not self._is_done(run) and PAUSE not in run.flags:  # without a first phase, each run makes its own
            log.warning("%s has failed, and the others go on. %s ends: %s", run.key, log_file, _last_line(log_file))
            self.failed.append(run)

    def _copy(self, source: Path, target: Path) -> None:
        if (source / LAST_CHECKPOINT).exists():  # or checkpoints are off
            with replacing(target) as new:
                shutil.copytree(source, new)

    def _is_done(self, run: Run) -> bool:
        return self._state["status"].get(run.key) in DONE

    def _stored(self) -> dict[str, Any]:
        if not (self.root / STATE_FILE).exists():
            is_empty = all(path.name == LOCK_FILE for path in self.root.iterdir())
            require(is_empty, f"output: {self.root} holds files, and no sweep. Choose an empty or a new folder")
            return {NEW_DEFAULTS: True}
        try:
            return dict(json.loads((self.root / STATE_FILE).read_bytes()))
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.root / STATE_FILE} is damaged") from error

    def _save(self) -> None:
        write_text(self.root / STATE_FILE, json.dumps(self._state, indent=2) + "\n")


def _filled(run: Path) -> list[str]:
    """The learning rate and how often to validate, which `fit` would fill in otherwise for a control."""
    config = read_config(run)
    optimizer, interval = config["model"]["optimizer"], config["trainer"]["val_check_interval"]
    rate = optimizer.get("init_args", {}).get("lr") if isinstance(optimizer, dict) else None
    flags = [f"--model.optimizer.lr={rate}"] if rate else []
    return [*flags, f"--trainer.val_check_interval={interval}"] if isinstance(interval, int) else flags


def _last_line(path: Path) -> str:
    return path.read_text("utf-8", errors="replace").strip().rpartition("\n")[2]


class Launcher:
    """Runs commands side by side, each in a process of its own, so that none can take the others down.

    `jobs` run at once, and share the cores evenly. That holds for the last one too, so that times compare.
    """

    def __init__(self, jobs: int) -> None:
        self._jobs, self._lock, self._is_stopping = jobs, Lock(), False
        self._running: set[subprocess.Popen[bytes]] = set()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._environment = {"OMP_NUM_THREADS": str(max(1, cores // jobs)), **os.environ}

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        with ThreadPoolExecutor(self._jobs) as pool:
            try:
                return list(pool.map(work, items))
            except BaseException:  # each run saves a checkpoint on this signal, and the pool waits for that
                with self._lock:
                    self._is_stopping = True
                    for process in self._running:
                        process.terminate()
                raise

    def run(self, words: list[str], log: Path) -> int:
        """The exit status. All output is added to `log`."""
        log.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", __name__, *words]
        with self._lock, log.open("ab") as file:
            if self._is_stopping:
                raise InterruptedError
            # In a session of its own, it gets one signal on Ctrl-C. A second would end it without a checkpoint.
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                env=self._environment,
                start_new_session=True,
            )
            self._running.add(process)
        with process:  # which then closes the pipe
            status = process.wait()
        with self._lock:
            self._running.remove(process)
            if self._is_stopping:
                raise InterruptedError
        return status


def _stop_with_the_sweep() -> None:
    """As on SIGTERM, even if the sweep was killed."""
    os.read(sys.stdin.fileno(), 1)  # the sweep writes nothing, and the system closes its end of the pipe
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    Thread(target=_stop_with_the_sweep, daemon=True).start()
    main()
