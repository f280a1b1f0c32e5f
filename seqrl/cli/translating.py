"""`translate`."""

from seqrl.api import translate
from seqrl.api.translating.options import TranslateOptions, add_arguments, complete
from seqrl.cli.main import new_parser
from seqrl.errors import InputError, MissedRate


def translate_options(words: list[str]) -> TranslateOptions:
    add_arguments(parser := new_parser("translate"))
    return complete(parser, parser.parse_args(words[1:]))


def run_translate(words: list[str]) -> None:
    result = translate.run(translate_options(words))
    if result.left_out:
        raise InputError(translate.describe_left_out(result.left_out))
    if result.missed:
        raise MissedRate("; ".join(result.missed))
