"""A requirement, and how outputs fare against several."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real

from seqrl.errors import InputError, require
from seqrl.records import Example
from seqrl.rewards import Advice, Guard, Length, Substitution
from seqrl.rewards.guards.terms import share_names
from seqrl.rewards.named import describe_output

PARTIAL = 0.5  # the most credit of an output that fails, so that passing is always worth a step more
MAXWIDTH = "maxwidth"  # the column in which a catalogue sets a unit's limit


@dataclass(frozen=True)
class Requirement:
    """A rule, and how often it must hold.

    Args:
        rate: The share of the sentences to which the guard applies that must pass, such as 0.97.
        guard: The rule, such as Pattern, Length or Terms, or your own by class path.
    """

    rate: float
    guard: Guard

    def __post_init__(self) -> None:
        require(isinstance(self.guard, Guard), f"a requirement's guard must be a Guard, not {self.guard!r:.50}")
        require(0 < self.rate <= 1, f"a requirement's rate is a share above 0 and up to 1, as in 0.97, not {self.rate}")

    @property
    def advises(self) -> bool:
        return type(self.guard).advise is not Guard.advise

    def applies(self, example: Example) -> bool:
        return bool(example.source.strip() and self.guard.applies(example))

    def credit(self, example: Example, text: str, finished: bool = True) -> float:
        """1 for an output that passes, and at most PARTIAL for any other. One that is blank or cut gets 0."""
        if not (finished and text.strip()):
            return 0.0
        if not self.guard.fires(example, text):
            return 1.0
        credit = self.guard.credit(example, text)
        if not (isinstance(credit, Real) and 0 <= credit <= 1):
            where = describe_output(example, text)
            raise InputError(
                f"the guard {self.guard.name!r} must give a credit from 0 to 1, not {credit!r}, for {where}"
            )
        return PARTIAL * float(credit)


class Requirements:
    """Requirements by name. Guards that share one are numbered, as in pattern and pattern_2."""

    def __init__(self, requirements: Sequence[Requirement] = ()) -> None:
        self.by_name: dict[str, Requirement] = {}
        for requirement in requirements:
            require(isinstance(requirement, Requirement), "requirements is a list of {rate, guard}")
            name = stem = requirement.guard.name
            is_plain = bool(re.fullmatch(r"[\w.-]+", stem))
            require(is_plain, f"a guard's name takes letters, digits, . _ and -, not {stem!r}")
            for number in range(2, len(self.by_name) + 2):
                name = f"{stem}_{number}" if name in self.by_name else name
            self.by_name[name] = requirement
        share_names([requirement.guard for requirement in self])

    def __iter__(self) -> Iterator[Requirement]:
        return iter(self.by_name.values())

    def __len__(self) -> int:
        return len(self.by_name)

    def check(self, examples: Sequence[Example], corpus: str) -> None:
        """Refuse a corpus that a guard cannot judge, or to which no requirement applies."""
        self.check_input(examples)
        if self.by_name and not any(any(self.applying(example)) for example in examples):
            for requirement in self:
                requirement.guard.check(examples)  # it may know why, as with a mistyped column
            names = ", ".join(map(repr, self.by_name))
            raise InputError(f"no requirement applies to any sentence of {corpus}. Check the settings of {names}")

    def check_input(self, examples: Sequence[Example]) -> None:
        """A guard that applies to nothing here may lack its input, so that one file of rules serves every corpus."""
        for requirement in self:
            try:
                requirement.guard.check(examples)
            except InputError:
                if any(map(requirement.applies, examples)):
                    raise

    def applying(self, example: Example) -> list[bool]:
        return [requirement.applies(example) for requirement in self]

    def advice(self, example: Example, text: str) -> list[Advice]:
        return [rule.guard.advise(example, text) for rule in self if rule.advises and rule.applies(example)]

    def is_mendable(self, example: Example, text: str) -> bool:
        """Whether it fails a guard that can name the words to change."""
        text = self.substituted(example, text)
        return any(rule.advises and rule.applies(example) and rule.credit(example, text) < 1 for rule in self)

    @property
    def substitutions(self) -> list[Substitution]:
        return [requirement.guard for requirement in self if isinstance(requirement.guard, Substitution)]

    def substituted(self, example: Example, text: str) -> str:
        for substitution in self.substitutions:
            text = substitution.substituted(example, text)
        return text

    def prepare(self, rows: Iterable[tuple[Example, Iterable[str]]]) -> None:
        """Before many outputs are judged, so that a guard can score them in one batch. A row is one example's."""
        if batching := [rule for rule in self if type(rule.guard).prepare is not Guard.prepare]:
            outputs = [(example, text) for example, texts in rows for text in texts if text.strip()]
            for requirement in batching:
                requirement.guard.prepare([output for output in outputs if requirement.applies(output[0])])

    def credits(self, example: Example, texts: Sequence[str], finished: Sequence[bool]) -> list[list[float]]:
        """[texts][requirements] for a model's outputs, after the substitutions. 1 where a rule does not apply."""
        texts = [self.substituted(example, text) for text in texts]
        self.prepare([(example, texts)])
        judges = list(zip(self, self.applying(example), strict=True))
        outputs = list(zip(texts, finished, strict=True))
        judged = {out: [rule.credit(example, *out) if does else 1.0 for rule, does in judges] for out in set(outputs)}
        return [judged[output] for output in outputs]

    def passes(self, example: Example, text: str, finished: bool = True) -> bool:
        return min(self.credits(example, [text], [finished])[0], default=1) == 1


def with_own_limits(requirements: Requirements, examples: Sequence[Example]) -> Requirements:
    """The room that a file gives its units holds, unless a requirement already names that column."""
    guard = Length(column=MAXWIDTH, name=MAXWIDTH)
    is_named = any(isinstance(other.guard, Length) and other.guard.column == MAXWIDTH for other in requirements)
    if is_named or not any(map(guard.applies, examples)):
        return requirements
    return Requirements([*requirements, Requirement(1, guard)])
