"""The limits that a catalogue sets for its units, as a requirement of `translate` and `check`."""

from collections.abc import Sequence

from seqrl.records import Example
from seqrl.requirements.requirement import Requirement, Requirements
from seqrl.rewards import Length

MAXWIDTH = "maxwidth"


def with_own_limits(requirements: Requirements, examples: Sequence[Example]) -> Requirements:
    """The room that a file gives its units holds, unless a requirement already names that column."""
    guard = Length(column=MAXWIDTH, name=MAXWIDTH)
    is_named = any(isinstance(other.guard, Length) and other.guard.column == MAXWIDTH for other in requirements)
    if is_named or not any(map(guard.applies, examples)):
        return requirements
    return Requirements([*requirements, Requirement(1, guard)])
