"""Runs seqrl's commands for an experiment, to which a missed rate is a result and no error."""

from seqrl.cli.main import MISSED_RATE_STATUS, main


def seqrl(words: list[str]) -> None:
    try:
        main(words)
    except SystemExit as ending:
        if ending.code != MISSED_RATE_STATUS:
            raise
