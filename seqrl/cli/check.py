"""`check`."""

import json
import sys
from pathlib import Path

from seqrl.api import check
from seqrl.api.files import check_output, named_in, write
from seqrl.cli.main import new_parser
from seqrl.errors import require

CHECKED = ("requirements", "source", "references", "hypotheses", "model", "lm", "search.rules", "search.strategy")


def run(words: list[str]) -> None:
    names = {word.partition("=")[0].lstrip("-") for word in words if word.startswith("-")}
    check.add_arguments(parser := new_parser("check"), names - {"json", "show", ""})  # a lone - is a value
    add = parser.add_argument
    add("--json", type=str | None, help="A file for the result, with every failing line. - is standard output.")
    add("--show", type=int, default=check.SHOWN_LINES, help="How many failing lines to print for each requirement.")
    options = parser.parse_args(words[1:])
    require(options.show >= 0, f"show must be at least 0, not {options.show}")
    checking = check.complete(parser, options)
    target = None if options.json in (None, "-") else Path(options.json)
    if target is not None:
        read = [str(path) for requirement in checking.rules for path in requirement.guard.paths().values()]
        check_output(target, [*named_in(options, CHECKED), *read], "json", start='{\n  "met": ')
    result = check.run(checking)
    if options.json is not None:
        write([[json.dumps({"met": result.met, **vars(result)}, ensure_ascii=False, indent=2)]], target)
    if options.json != "-":
        print(result.describe(options.show), flush=True)
    if not result.met:
        sys.exit(f"Missed: {'; '.join(result.missed)}.")
