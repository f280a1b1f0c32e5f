"""What a reader sees of a text from a file whose texts hold markup."""

import html
import re

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.protect.spans import accelerator_in, find_spans, without_accelerator
from seqrl.records import Example

MARKUP_COLUMN = "inline_markup"  # in `Example.extra`
CUE_TAG = re.compile(r"</?\w[^<>\n]*>|\{\\[^{}\n]*\}")
_TAGS = {"xml": re.compile(r"</?\w[^<>]*>"), "cue": CUE_TAG}
_ENTITY = re.compile(r"&#?\w+;")


def shown(example: Example, text: str) -> str:
    """The source or a translation of it, without tags or an accelerator's mark, and with entities resolved.

    A `maxwidth` is room on a screen, where nobody sees a placeholder's name. So with one, each takes the room of %s.
    """
    for span in reversed(list(find_spans(text))) if example.extra.get("maxwidth") and not IS_OLD_RUN.get() else ():
        if span.kind in ("printf", "braces", "variable"):
            text = f"{text[: span.start]}%s{text[span.end :]}"
    text = without_accelerator(text) if accelerator_in(example.source) else text
    if (tags := _TAGS.get(str(example.extra.get(MARKUP_COLUMN)))) is None:
        return text
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), tags.sub("", text))
