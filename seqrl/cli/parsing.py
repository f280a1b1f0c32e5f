"""How the commands that need no Lightning read their options."""

from jsonargparse import ArgumentParser, Namespace

from seqrl.cli.command_table import COMMANDS
from seqrl.data.readers.option_values import PARSER_MODE, reading_configs


def new_parser(command: str, reads_config: bool = True) -> ArgumentParser:
    summary = COMMANDS[command][1]
    parser = ArgumentParser(
        prog=f"seqrl {command}", description=summary, exit_on_error=False, allow_abbrev=False, parser_mode=PARSER_MODE
    )
    if reads_config:
        parser.add_argument("-c", "--config", action="config", help="A YAML file with any of these options.")
    return parser


def parse(parser: ArgumentParser, words: list[str]) -> Namespace:
    """The first word is the command."""
    with reading_configs():
        return parser.parse_args(words[1:])
