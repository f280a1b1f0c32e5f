"""The checks behind docs/reference/resuming.md and corpora.md.

python experiments/long_runs.py kills --processes 2   # kill a run 20 times, and compare it with an unbroken one
python experiments/long_runs.py memory                # resident memory over 2,000 steps
python experiments/long_runs.py corpus --pairs 5000000   # time and memory until the first step
"""

import argparse
import multiprocessing
import os
import random
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

BEGAN = time.perf_counter()

import torch  # noqa: E402
from pytorch_lightning import Callback  # noqa: E402

from seqrl.cli import main as seqrl  # noqa: E402
from seqrl.runs.results import read_metrics  # noqa: E402

SAMPLE = Path(__file__).parents[1] / "seqrl/data/sample"
QUIET = ["--trainer.enable_progress_bar=false", "--report=false", "--trainer.accelerator=cpu"]
SMALL_RUN = [
    "fit",
    "--model.translator.name=google-t5/t5-small",
    "--model.translator.random_weights=true",
    "--model.translator.config={d_model: 16, d_ff: 32, d_kv: 8, num_heads: 2, num_layers: 1, num_decoder_layers: 1}",
    "--model.objective.rewards+=ChrF",
    "--model.objective.criterion=MovingAverage",
    "--model.objective.max_decoding_len=6",
    "--model.objective.rl_k=2",
    "--model.optimizer.lr=0.01",
    f"--data.train={SAMPLE / 'val.tsv'}",
    "--data.val_size=5",
    "--data.batch_size=2",
    "--decoding.search.max_len_b=6",
    "--alarm.stop=false",  # a random model repeats itself
    *QUIET,
]


def resident_megabytes(field="VmRSS"):
    [line] = [line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field)]
    return int(line.split()[1]) / 1000


class Memory(Callback):
    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step % 250 == 0:
            print(f"step {trainer.global_step}: {resident_megabytes():.0f} MB", flush=True)


class FirstStep(Callback):
    def on_train_batch_start(self, *_):
        print(
            f"first step after {time.perf_counter() - BEGAN:.0f} s, with at most {resident_megabytes('VmHWM'):.0f} MB"
        )
        sys.exit()


def memory(options, folder):
    steps = ["--trainer.max_steps=2000", "--trainer.val_check_interval=200", "--trainer.callbacks+=__main__.Memory"]
    seqrl([*SMALL_RUN, *steps, f"--trainer.default_root_dir={folder}"])


def corpus(options, folder):
    """Multi30k's pairs, joined two by two and numbered: distinct, and about as long as news sentences."""
    global BEGAN
    paused = time.perf_counter()
    for language in ("en", "de"):
        lines = (options.data / f"multi30k/train.{language}").read_text(encoding="utf-8").split("\n")[:-1]
        with (folder / f"train.{language}").open("w", encoding="utf-8") as file:
            file.writelines(f"{lines[n % 29_000]} {lines[n % 28_999]} {n}\n" for n in range(options.pairs))
    print(f"{sum(path.stat().st_size for path in folder.iterdir()) / 1e6:.0f} MB of text")
    BEGAN += time.perf_counter() - paused
    model = ["--model.translator.name=google-t5/t5-small", "--trainer.limit_val_batches=0"]
    data = [f"--data.train=[{folder}/train.en, {folder}/train.de]", "--data.max_tokens=2000"]
    watch = ["--trainer.callbacks+=__main__.FirstStep", f"--trainer.default_root_dir={folder}/run"]
    seqrl(["fit", *model, *data, *watch, *QUIET])


def kills(options, folder):
    chance, steps = random.Random(options.seed), 8 * options.kills
    line = [*SMALL_RUN, f"--trainer.devices={options.processes}", f"--trainer.max_steps={steps}", "--ckpt_path=auto"]
    line += ["--last.every_n_steps=3", "--trainer.val_check_interval=7", "--keep_rollouts=true"]
    whole, killed = folder / "whole", folder / "killed"
    assert not any(finish(start(line, whole, options.processes)))
    for number in range(options.kills):
        processes, name = start(line, killed, options.processes), chance.choice(["SIGKILL", "SIGTERM"])
        target = 7 * number + chance.randint(1, 7)
        began = time.time()
        while not has_reached(killed, target, began):
            assert all(process.is_alive() for process in processes)
            time.sleep(0.01)
        time.sleep(chance.uniform(0, 0.3))  # into a step, a validation or a save
        os.kill(chance.choice(processes).pid, getattr(signal, name))
        codes, cut = finish(processes), [path.name for path in killed.rglob("*.partial")]
        print(f"{name} at step {read_metrics(killed)[-1]['step']}: exit {codes}", *cut, flush=True)
        assert all(codes)
    assert not any(finish(start(line, killed, options.processes)))
    for name in ("last", "best"):
        ours, theirs = (torch.load(root / f"checkpoints/{name}.ckpt")["state_dict"] for root in (killed, whole))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert read_metrics(killed) == read_metrics(whole)
    for path in [*whole.glob("*.jsonl"), *whole.glob("model/*")]:
        assert path.read_bytes() == (killed / path.relative_to(whole)).read_bytes(), path
    print(f"After {options.kills} kills, the weights, the model folder and the logs equal the unbroken run's.")


def has_reached(root, step, since):
    with suppress(FileNotFoundError, IndexError):
        return (root / "metrics.csv").stat().st_mtime > since and read_metrics(root)[-1]["step"] >= step
    return False


def start(line, root, count):
    """Processes as torchrun would start them, but forked, which spares each its imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["seqrl.api.fit", "transformers.models.t5.modeling_t5"])
    with socket.create_server(("127.0.0.1", 0)) as probe:
        cluster = {"TORCHELASTIC_RUN_ID": 1, "GROUP_RANK": 0, "WORLD_SIZE": count, "MASTER_ADDR": "127.0.0.1"}
        cluster["MASTER_PORT"] = probe.getsockname()[1]
    environments = [cluster | {"RANK": rank, "LOCAL_RANK": rank} if count > 1 else {} for rank in range(count)]
    processes = [context.Process(target=work, args=(line, root, own)) for own in environments]
    for process in processes:
        process.start()
    return processes


def work(line, root, environment):
    os.environ.update({name: str(value) for name, value in environment.items()})
    for stream in (1, 2):
        os.dup2(os.open(root.parent / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    seqrl([*line, f"--trainer.default_root_dir={root}"])


def finish(processes):
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


if __name__ == "__main__":
    experiments = {function.__name__: function for function in (kills, memory, corpus)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pairs", type=int, default=500_000)
    parser.add_argument("--data", type=Path, default=Path("data"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        experiments[arguments.experiment](arguments, Path(scratch))
