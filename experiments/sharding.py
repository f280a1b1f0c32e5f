"""The memory of DDP and of sharding, for results/sharding.csv. It needs 20 GB, and Multi30k from download_data.py."""

import os
import re
import subprocess
import sys
from itertools import product

from tables import write_results

# By default glibc keeps freed blocks of up to 32 MB, and reuses them poorly.
ALLOCATORS = {"Default": {}, "Returns freed memory": {"MALLOC_MMAP_THRESHOLD_": str(2**17)}}


def sharding() -> list[dict]:
    """Each process's peak over two steps with both losses. The second has the optimizer's state from its start."""
    line = [sys.executable, "train.py", "fit", "--config=configs/translators/decoder_only.yaml"]
    line += ["--model.objective.schedule.likelihood_steps=0"]
    line += ["--model.translator.name=HuggingFaceTB/SmolLM2-360M-Instruct", "--model.objective.max_decoding_len=24"]
    line += ["--data.batch_size=2", "--data.val=null", "--data.val_size=0", "--trainer.fast_dev_run=2"]
    line += ["--trainer.accelerator=cpu", "--trainer.devices=2", "--trainer.callbacks+=experiments.peak_memory.Peak"]
    records = []
    for (allocator, variables), strategy in product(ALLOCATORS.items(), ("ddp", "fsdp2")):
        command = [*line, f"--trainer.strategy={strategy}", "--trainer.enable_progress_bar=false"]
        output = subprocess.run(
            command, stdout=subprocess.PIPE, text=True, check=True, env=os.environ | variables
        ).stdout
        peak = max(map(int, re.findall(r"peak (\d+)", output))) / 2**20
        forecast = re.findall(r"about ([\d.]+)", output)[0]
        records.append({"allocator": allocator, "strategy": f"`{strategy}`", "forecast": forecast, "peak": peak})
    return records


if __name__ == "__main__":
    write_results("sharding", sharding())
