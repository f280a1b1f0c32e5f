from tests.cli.conftest import _workplace, command, fit, may_miss, seqrl  # noqa: F401
