"""Proves seqrl on a GPU, without a network: tests, commands and timings. It goes on after a failure.

The models have the shapes of t5-small, Llama 3.2 1B and MiniLM, and random weights. docs/performance.md explains the
report.
"""

import argparse
import json
import os
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import median

import chat_workloads
import pytest
import stand_ins
import torch
import transformers
import workloads
from contender import timed
from tabulate import tabulate

from seqrl import cli
from seqrl.data import read_corpus
from seqrl.runs.results import read_metrics

ROOT = Path(__file__).parents[1]
SECONDS = {"models": 50, "checks": 210, "timings": 200}  # for the three stages, which end within eight minutes
TESTS = {
    "decoding tests": "tests/cuda/test_decoding.py",
    "training tests": "tests/cuda/test_training.py",
    "gradient tests, fp32": "tests/objective/test_objective.py -k 'cuda and not bf16'",
    "gradient tests, bf16": "tests/objective/test_objective.py -k 'cuda and bf16'",
    "model tests": "tests/models/test_llama.py tests/rewards/test_comet.py tests/cli/test_translate.py -k cuda",
}
PRECISIONS = {"fp32": "32", "bf16": "bf16-mixed"}
RULE = [{"rate": 0.5, "guard": {"class_path": "Pattern", "init_args": {"forbid": r"\bEuro\b", "require": "€"}}}]
MISSED_RATE = 3  # random weights need not meet the rule


@dataclass
class Result:
    part: str
    verdict: str
    seconds: float
    log: str


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default="build/gpu-check.md", help="the file to write")
    parser.add_argument("--simulated", action="store_true", help="tiny models on the tests' simulated GPU, no tests")
    parser.add_argument("--part", help=argparse.SUPPRESS)  # with --folder, for the process of one part
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    options = parse_arguments()
    if options.part is not None:
        return run_part(options.part, options.folder, options.simulated)
    if not (options.simulated or torch.cuda.is_available()):
        sys.exit("torch sees no GPU. To try this check without one, add --simulated.")
    checks = [*([] if options.simulated else TESTS), *PRECISIONS]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        launch = partial(launch_part, folder=Path(folder), simulated=options.simulated)
        results = [launch("models", time.monotonic() + SECONDS["models"])]
        results += pool.map(partial(launch, deadline=time.monotonic() + SECONDS["checks"]), checks)
        results.append(launch("timings", time.monotonic() + SECONDS["timings"]))  # alone, on an idle device
        rows = [json.loads(path.read_text()) for path in sorted(Path(folder).glob("row*.json"))]
    options.report.parent.mkdir(parents=True, exist_ok=True)
    options.report.write_text(report(results, rows, options.simulated), "utf-8")
    print(f"The report is in {options.report}")
    return sys.exit(any(result.verdict != "passed" for result in results))


def launch_part(part: str, deadline: float, folder: Path, simulated: bool) -> Result:
    """Each part has a process of its own, since a CUDA error spoils all that follows it."""
    words = [sys.executable, "-u", __file__, "--part", part, "--folder", folder, *["--simulated"] * simulated]
    start, log = time.monotonic(), folder / f"{part}.log"
    offline = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // (1 if part in SECONDS else 4))),
    }
    seconds = None if simulated else deadline - start  # a test must not fail because its machine is busy
    with log.open("w") as file:
        try:
            ended = subprocess.run(words, stdout=file, stderr=file, cwd=ROOT, env=offline, timeout=seconds)
            verdict = "FAILED" if ended.returncode else "passed"
        except subprocess.TimeoutExpired:
            verdict = "OUT OF TIME"
    print(f"{part}: {verdict}", flush=True)
    return Result(part, verdict, time.monotonic() - start, log.read_text())


def run_part(part: str, folder: Path, simulated: bool) -> None:
    if simulated and part != "models":
        sys.path.append(str(ROOT))
        import_module("tests.cuda.simulator").pytest_configure()
    if part == "models":
        stand_ins.save_all(folder, tiny=simulated, device="cpu" if simulated else "cuda")
    elif part in TESTS:
        sys.exit(pytest.main(["-q", "--tb=short", "-p", "no:cacheprovider", *shlex.split(TESTS[part])]))
    elif part in PRECISIONS:
        run_commands(folder, part, tokens=3 if simulated else 24)
    else:
        time_rows(folder, *((2, 3, 1) if simulated else (16, 32, 3)))


def run_commands(models: Path, precision: str, tokens: int) -> None:
    """What a user does: fit an evaluator, train on labels, on a rule and on that evaluator, resume and translate."""
    (folder := models / precision).mkdir()
    os.chdir(folder)
    Path("rule.yaml").write_text(json.dumps(RULE))
    lines = (stand_ins.SAMPLE / "val.tsv").read_text("utf-8").splitlines(keepends=True)
    Path("train.tsv").write_text("".join(lines[:33]), "utf-8")
    Path("val.tsv").write_text("".join([lines[0], *lines[33:37]]), "utf-8")
    trainer = f"--trainer.accelerator cuda --trainer.devices 1 --trainer.precision {PRECISIONS[precision]}"
    fit = f"fit {trainer} --trainer.enable_progress_bar false --trainer.max_steps 3 --data.batch_size 4 --report false"
    limits = f"--model.objective.max_decoding_len {tokens} --decoding.search.max_len_b {tokens}"
    train = f"{fit} {limits} --data.train train.tsv --data.val val.tsv --trainer.log_every_n_steps 1"
    t5 = f"{train} --model.translator.name ../t5 --model.translator.source_prefix '{stand_ins.PREFIX}'"
    dtype = "bfloat16" if precision == "bf16" else "float32"
    llama = f"{train} --model.translator.name ../llama --model.translator.dtype {dtype} --model.translator.lora.rank 8"
    # So few that too few are held out to refuse a classifier that only guesses.
    labels = (stand_ins.SAMPLE / "polite/labelled.tsv").read_text("utf-8").splitlines(keepends=True)
    Path("labels.tsv").write_text("".join(labels[:200]), "utf-8")
    labelled = "{labels: labels.tsv, label: polite, encoder: ../encoder, fitting_steps: 2}"
    rewrites = (
        f"--model.objective.rewards '[{{class_path: Classifier, init_args: {labelled}}}]' "
        "--model.objective.keep '{class_path: ChrF, init_args: {compare_with: source}}' "
        "--model.objective.schedule.likelihood_steps 1"
    )
    rewards = "--model.objective.rewards '[BLEU, {class_path: CrossEncoder, init_args: {model: judge/model}}]'"
    rules = "--model.objective.requirements rule.yaml --model.objective.schedule.likelihood_steps 1"
    translate = f"translate --input val.tsv --keep_incomplete --device cuda --dtype {dtype} --search.max_len_b {tokens}"
    commands = [
        f"{fit} --task evaluator --model.encoder.name ../encoder --data.train '{{parallel: train.tsv}}' "
        "--data.val_size 4 --best.monitor val/pair_accuracy --trainer.default_root_dir judge",
        f"{t5} {rewrites} --trainer.default_root_dir rewarded",
        "fit --config rewarded/config.yaml --ckpt_path last --trainer.max_steps 5",
        f"{t5} {rules} --trainer.default_root_dir ruled",
        f"{translate} --model ruled --search.beam_size 3",
        f"{llama} {rewards} --trainer.default_root_dir chat",
        f"{translate} --model chat",
    ]
    failed = [command for command in commands if not succeeds(command)]
    assert not failed, failed
    for run, steps in {"rewarded": 5, "ruled": 3, "chat": 3}.items():
        losses = [row["train/loss"] for row in read_metrics(Path(run)) if "train/loss" in row]
        assert len(losses) == steps, f"{run} made {len(losses)} of {steps} steps"
        assert torch.tensor(losses).isfinite().all(), f"{run} has the losses {losses}"


def succeeds(command: str) -> bool:
    print(f"\n$ seqrl {command}")
    try:
        cli.main(shlex.split(command))
    except SystemExit as ending:
        print(f"It ended with: {ending.code}")
        return ending.code in (None, 0, MISSED_RATE)
    except Exception:
        sys.excepthook(*sys.exc_info())
        return False
    return True


def time_rows(folder: Path, sources: int, tokens: int, rounds: int) -> None:
    """The benchmark's jobs, with outputs of one length. Each row is written as soon as it is known."""
    t5 = workloads.Setup(str(folder / "t5"), stand_ins.PREFIX, "cuda", 1, min_tokens=tokens, max_tokens=tokens)
    llama = replace(t5, model=str(folder / "llama"))
    workloads.save_evaluator(str(folder / "encoder"), judge := str(folder / "judge"))
    searches, steps = (
        (workloads.transformers_search, workloads.seqrl_search),
        (workloads.plain_step, workloads.seqrl_step),
    )
    chats = chat_workloads.transformers_rollout, chat_workloads.seqrl_rollout
    rows = [
        ("Rollout", "generate", searches, t5, {}),
        ("Beam 5", "generate", searches, t5, {"beam_size": 5}),
        ("Step with BLEU", "The plain recipe", steps, t5, {}),
        ("Step with an evaluator and BLEU", "The plain recipe", steps, t5, {"evaluator": judge}),
        ("Chat rollout", "generate", chats, llama, {}),
    ]
    corpus = read_corpus(stand_ins.SAMPLE / "train.tsv")
    batches = [corpus[n * sources : (n + 1) * sources] for n in range(rounds)]
    for number, (work, peer, make_jobs, setup, settings) in enumerate(rows):
        for precision in PRECISIONS:
            jobs = [make_job(replace(setup, bf16=precision == "bf16"), **settings) for make_job in make_jobs]
            # The first pass warms up. The two sides take turns at every batch.
            turns = [[timed(partial(job, batch)) for job in jobs] for batch in 2 * batches][rounds:]
            seconds = [median(seconds for seconds, _ in side) for side in zip(*turns, strict=True)]
            row = {"Work": work, "Precision": precision, "Against": peer, "Peer ms": 1000 * seconds[0]}
            row |= {"seqrl ms": 1000 * seconds[1], "Speed-up": seconds[0] / seconds[1]}
            row["Peer / seqrl tokens"] = " / ".join(str(count) for _, count in turns[-1])
            (folder / f"row{number}{precision}.json").write_text(json.dumps(row))


def report(results: list[Result], rows: list[dict], simulated: bool) -> str:
    device = "A simulated GPU, whose times mean nothing" if simulated else torch.cuda.get_device_name()
    versions = f"Python {platform.python_version()}, torch {torch.__version__}, transformers {transformers.__version__}"
    table = partial(tabulate, headers="keys", tablefmt="github", floatfmt=".1f")
    verdicts = [{"Part": result.part, "Result": result.verdict, "Seconds": result.seconds} for result in results]
    logs = [f"## {result.part}\n\n```text\n{result.log.strip()}\n```" for result in results if result.log.strip()]
    return "\n\n".join(["# GPU check", f"{device}. {versions}.", table(verdicts), table(rows), *logs]) + "\n"


if __name__ == "__main__":
    main()
