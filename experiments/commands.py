"""Runs seqrl's commands for an experiment, to which a missed rate is a result and no error."""

import torch

from seqrl.cli.main import MISSED_RATE_STATUS, main

# Where the CPU multiplies in bf16, that saves a third of an experiment's time. All rows of a table then train in it.
HAS_BF16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
PRECISION = f"--trainer.precision={'bf16-mixed' if HAS_BF16 else '32-true'}"


def seqrl(words: list[str]) -> None:
    try:
        main(words)
    except SystemExit as ending:
        if ending.code != MISSED_RATE_STATUS:
            raise
