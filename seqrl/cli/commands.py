"""The commands that need no Lightning, and how they read their options."""

from jsonargparse import ArgumentParser, Namespace

from seqrl.errors import InputError

# The function that runs each command, and its summary.
COMMANDS = {
    "translate": ("seqrl.cli.translate:run", "Translate text, line by line."),
    "score": ("seqrl.cli.rewards:run_score", "Score translations with an evaluator or any reward, line by line."),
    "compare": ("seqrl.cli.compare:run", "Compare runs or files of outputs, with paired significance."),
    "report": ("seqrl.cli.report:run", "Write a page about a run, or about several side by side."),
    "export": ("seqrl.cli.export:run", "Turn a checkpoint into a Hugging Face folder."),
    "audit": ("seqrl.cli.rewards:run_audit", "Count how often a reward puts bad outputs level with the reference."),
}


def new_parser(command: str) -> ArgumentParser:
    summary = COMMANDS[command][1]
    parser = ArgumentParser(prog=f"seqrl {command}", description=summary, exit_on_error=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="config", help="A YAML file with any of these options.")
    return parser


def parse(parser: ArgumentParser, arguments: list[str]) -> Namespace:
    try:
        return parser.parse_args(arguments)
    except UnicodeDecodeError as error:
        raise InputError("config: the file is not UTF-8 text") from error
