"""Messages and warnings as plain lines on standard error."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial

from tqdm import tqdm

from seqrl.cli.streams import printable

# Whichever of Lightning's two packages was imported last owns the logger that both write to.
LOG_LEVELS = {
    "seqrl": logging.INFO,
    **dict.fromkeys(
        ["pytorch_lightning", "lightning_fabric", "lightning.pytorch", "lightning.fabric"], logging.WARNING
    ),
}
# Advice that does not apply to seqrl's runs.
IRRELEVANT_WARNINGS = (
    "Experiment logs directory .* exists and is not empty",  # the run folder is checked before
    "Checkpoint directory .* exists and is not empty",
    "The checkpoint was not created with WeightAveraging",  # the best one holds the average alone
    "The dirpath has changed",
    "Total length of `list` across ranks is zero",  # a run without validation
    r"\s*(By default only one JsonargparseDeprecationWarning|``instantiate_classes`` was deprecated)",  # Lightning's
    "Recommended: pip install sacremoses",  # Marian's tokenizer loads it, but tokenises without it
    r".*isinstance\(treespec, LeafSpec\)",
)


class AboveTheBar(logging.Handler):
    """Writes a message on a line of its own, without breaking a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(printable(prefix + record.getMessage()), file=sys.stderr)


@contextmanager
def tidy_messages() -> Iterator[None]:
    """Show seqrl's messages and everyone's warnings as plain lines, and hide Lightning's chatter."""
    log = logging.getLogger("seqrl")
    with warnings.catch_warnings(), ExitStack() as undo:
        # Python forgets what it has shown whenever a library changes the filters.
        show_once = cache(partial(log.warning, "%s"))
        warnings.showwarning = lambda message, *_, **__: show_once(str(message))
        for pattern in IRRELEVANT_WARNINGS:
            warnings.filterwarnings("ignore", pattern)
        for name, level in LOG_LEVELS.items():
            logger = logging.getLogger(name)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        log.addHandler(handler := AboveTheBar())
        undo.callback(log.removeHandler, handler)
        undo.callback(setattr, log, "propagate", log.propagate)
        log.propagate = False
        yield
