"""The entry point: runs a command, turns bad input into one line, and outlives the reader of its output."""

import atexit
import errno
import gc
import os
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from pkgutil import resolve_name
from traceback import format_exception
from typing import IO, TYPE_CHECKING, Any

from seqrl import __version__
from seqrl.api.messages import discard_output, explain, printable, tidy_messages
from seqrl.errors import InputError, MissedRate
from seqrl.lazy import without_collector

if TYPE_CHECKING:
    from seqrl.options import Parser

MISSED_RATE_STATUS = 3  # 1 is for an error, and 2 for a wrong command line
TRAINING = "seqrl.cli.training:run"
# The function that runs each command, given all its words, and its summary. Listing them imports none.
COMMANDS = {
    "init": ("seqrl.cli.init:run", "Write a config and sample data into a folder."),
    "fit": (TRAINING, "Train a translator or an evaluator."),
    "validate": (TRAINING, "Score a model on the validation data."),
    "test": (TRAINING, "Score a model on the test data."),
    "predict": (TRAINING, "Translate a corpus with a run's config."),
    "translate": ("seqrl.cli.translating:run_translate", "Translate text, line by line."),
    "check": ("seqrl.cli.check:run", "Check a model or a file of outputs against requirements."),
    "score": ("seqrl.cli.scoring:run_score", "Score translations with an evaluator or any reward, line by line."),
    "audit": ("seqrl.cli.audit:run", "Count how often a reward puts bad outputs level with the reference."),
    "compare": ("seqrl.cli.compare:run", "Compare runs or files of outputs, with paired significance."),
    "sweep": ("seqrl.cli.sweep.command:run", "Train a config's variants and seeds, beside fine-tuning for as long."),
    "report": ("seqrl.cli.folders:run_report", "Write a page about a run, or about several side by side."),
    "export": ("seqrl.cli.folders:run_export", "Turn a checkpoint into a Hugging Face folder."),
    "doctor": ("seqrl.cli.doctor:run", "Check and time seqrl against transformers, on this machine."),
}
READER_IS_GONE = (errno.EPIPE, errno.EIO, errno.ECONNRESET)  # a closed pipe, terminal or socket


def main(arguments: list[str] | None = None) -> None:
    """Run a command. `arguments` defaults to those of the process."""
    words = sys.argv[1:] if arguments is None else arguments
    if arguments is None:
        sys.excepthook = _show_traceback
    try:
        with safe_streams():
            _run(words, owns_process=arguments is None)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except MissedRate as missed:
        print(printable(f"Missed: {missed}."), file=sys.stderr)
        sys.exit(MISSED_RATE_STATUS)
    except Exception as error:
        explanation = explain(error, words)
        if explanation is None:
            raise
        sys.exit(printable(f"error: {explanation}"))


def new_parser(command: str, reads_config: bool = True) -> "Parser":
    from seqrl.options import Parser  # the list of commands need not wait for it

    parser = Parser(prog=f"seqrl {command}", description=COMMANDS[command][1])
    if reads_config:
        parser.add_argument("-c", "--config", action="config", help="A YAML file with any of these options.")
    return parser


def _run(words: list[str], owns_process: bool) -> None:
    command = _parser().parse_args(words[:1] or ["--help"]).command
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # or DDP advises against a setting that seqrl needs
    # Before tidying, because importing Lightning sets its log levels.
    run = (_import_for_good if owns_process else resolve_name)(COMMANDS[command][0])
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # a user's own rewards and criteria, as `python train.py` finds them
    with tidy_messages():
        run(words)


def _import_for_good(name: str) -> Any:
    """Keeps the libraries' million objects from the garbage collector, which saves seconds at the start and the end."""
    with without_collector():
        function = resolve_name(name)
        gc.freeze()
    atexit.register(gc.freeze)  # for those that a command imports later
    return function


def _show_traceback(_: object, error: BaseException, __: object) -> None:
    with safe_streams():
        print("".join(format_exception(error)), end="", file=sys.stderr)


def _parser() -> ArgumentParser:
    """It reads the first word alone, so that only the command that runs is imported."""
    parser = ArgumentParser(
        prog="seqrl",
        description="Train sequence models on the metrics that you measure.",
        epilog="seqrl COMMAND --help lists a command's options, which come after it.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"seqrl {__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


class SafeStream:
    """A text stream whose writes never raise. What seqrl itself prints to it is made `printable`."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        # Progress bars and users' own code draw with control characters.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("seqrl."):
            encoding = getattr(self._stream, "encoding", None) or "utf-8"
            text = printable(text).encode(encoding, "backslashreplace").decode(encoding)
        with self._surviving():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._surviving():
            self._stream.flush()

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = error
            discard_output(self._stream)


@contextmanager
def safe_streams() -> Iterator[None]:
    """The work goes on when a stream fails. If output that someone wanted was lost, that is an error at the end."""
    with ExitStack() as undo:
        # Python has None for a stream that was closed before it started.
        out, err = (SafeStream(s or undo.enter_context(Path(os.devnull).open("w"))) for s in (sys.stdout, sys.stderr))
        undo.callback(out.flush)
        undo.callback(err.flush)
        with redirect_stdout(out), redirect_stderr(err):
            yield
    if out.failure is not None and out.failure.errno not in READER_IS_GONE:
        raise InputError(f"cannot write to stdout: {out.failure.strerror}")
