"""A source without its spans, and the orders in which those may come back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from seqrl.protect.placeholder_syntax import Span

STAND_IN = "X"  # and a number. docs/explanation/software-results.md compares it with other kinds
SPACING = "newline"  # the kind of span that only lays a text out


@dataclass
class Slot:
    """Spans that touch each other, and so move together."""

    spans: list[Span]
    stand_in: str  # the word that the model sees. Spacing has none, and is always placed by alignment.
    place: float = 0.0  # where it stands, as a share of the model's input
    # Whether its left and its right side take no space. None leaves that to the model.
    glued: tuple[bool | None, bool | None] = (False, False)

    @property
    def text(self) -> str:
        return "".join(span.text for span in self.spans)


class Protected:  # no dataclass, which Lightning would rebuild when it casts a batch
    """What `take_out` makes of a source. The model translates `text`."""

    def __init__(self, source: str, terms: Sequence[str], pattern: str | None) -> None:
        self.source, self.terms, self.pattern = source, terms, pattern
        self.text = ""
        self.slots: list[Slot] = []
        self.edges = "", ""  # what stands around the whole text, and needs no stand-in
        self.accelerator = ""  # its mark and letter, as in _O
        self.pairs: list[tuple[int, int]] = []  # the slots of each opening tag and its closing one
        self.chain: list[int] = []  # slots that must keep their order
        self.numbered: list[Span] = []  # printf arguments that get numbers if their order changes
        self.unreadable: list[str] = []  # the signs and words that were taken out because the tokenizer lacks them
        self.is_foreign = False  # whether those are most of the words
        self.typography: dict[str, str] = {}  # the source's spelling of what the model writes plainly, as … of ...

    @property
    def has_words(self) -> bool:
        """Without any there is nothing to translate."""
        return sum(map(str.isalpha, self.text)) > sum(bool(slot.stand_in) for slot in self.slots)

    def allows(self, order: Sequence[int]) -> bool:
        """Whether these slots may stand in this order, with the others still to be placed."""
        at = {slot: place for place, slot in enumerate(order)}
        chained = [at[slot] for slot in self.chain if slot in at]
        spans = [(at[first], at[last]) for first, last in self.pairs if first in at and last in at]
        is_tangled = any(a >= b or any(a < c < b < d for c, d in spans) for a, b in spans)
        return len(at) == len(order) and chained == sorted(chained) and not is_tangled


def has_words(translation: str) -> bool:
    return any(map(str.isalpha, re.sub(rf"{STAND_IN}[0-9]+", "", translation)))


def size(text: str) -> int:
    """Without spaces, which a tokenizer adds and drops."""
    return len("".join(text.split()))
