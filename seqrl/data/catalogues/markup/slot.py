"""A segment of an XLIFF unit, in either version."""

from dataclasses import dataclass

from seqrl.data.catalogues.markup.tree import Element
from seqrl.data.catalogues.unit import State


@dataclass(slots=True)
class Slot:
    source: Element
    target: Element | None
    state: State  # if the target has text
    holder: Element | None = None  # of the state, where each segment has its own
