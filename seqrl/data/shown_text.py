"""What a reader sees of a text from a file whose texts hold markup."""

import html
import re

from seqrl.protect.spans import accelerator_in, without_accelerator
from seqrl.records import Example

MARKUP_COLUMN = "inline_markup"  # in `Example.extra`
_TAGS = {"xml": re.compile(r"</?\w[^<>]*>"), "cue": re.compile(r"</?\w[^<>]*>|\{\\[^{}]*\}")}
_ENTITY = re.compile(r"&#?\w+;")


def shown(example: Example, text: str) -> str:
    """The source or a translation of it, without tags or an accelerator's mark, and with entities resolved."""
    text = without_accelerator(text) if accelerator_in(example.source) else text
    if (tags := _TAGS.get(str(example.extra.get(MARKUP_COLUMN)))) is None:
        return text
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), tags.sub("", text))
