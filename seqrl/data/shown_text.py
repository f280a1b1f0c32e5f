"""What a reader sees of a text from a file whose texts hold markup."""

import html
import re

from seqrl.records import Example

MARKUP_COLUMN = "inline_markup"  # in `Example.extra`
_TAGS = {"xml": re.compile(r"</?\w[^<>]*>"), "cue": re.compile(r"</?\w[^<>]*>|\{\\[^{}]*\}")}
_ENTITY = re.compile(r"&#?\w+;")


def shown(example: Example, text: str) -> str:
    """The example's source or a translation of it, without tags and with a character for each entity."""
    if (tags := _TAGS.get(str(example.extra.get(MARKUP_COLUMN)))) is None:
        return text
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), tags.sub("", text))
