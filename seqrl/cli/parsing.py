"""How a command's parser is made."""

from seqrl.cli.main import COMMANDS
from seqrl.options import Parser


def new_parser(command: str, reads_config: bool = True) -> Parser:
    parser = Parser(prog=f"seqrl {command}", description=COMMANDS[command][1])
    if reads_config:
        parser.add_argument("-c", "--config", action="config", help="A YAML file with any of these options.")
    return parser
