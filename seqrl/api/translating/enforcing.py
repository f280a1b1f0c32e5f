"""Requirements in `translate`: which ones hold, a further search for the lines that fail, and which still do."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from seqrl.core.translator import Translator
from seqrl.errors import InputError, require
from seqrl.records import Example
from seqrl.requirements.files import given, remembered
from seqrl.requirements.findings import misses
from seqrl.requirements.repair import Repair, line_credits, prepare_lines
from seqrl.requirements.requirement import Requirements
from seqrl.search import Searcher, Translation
from seqrl.search.sentences import Split
from seqrl.search.translations import NBest

log = logging.getLogger(__name__)

NONE = "none"  # as --requirements, it sets a model's own aside
SHOWN_LINES = 50
ROWS_FOR_A_SOURCE = 8  # times the batch's size is how many rows a further search decodes at once


def chosen(rules: str | Requirements | None, models: Sequence[str], trust_code: bool) -> Requirements:
    """Those that are given or else, from a single model, those that it remembers."""
    if isinstance(rules, Requirements):
        return rules
    if rules is not None:
        return given(None if rules == NONE else rules)
    try:
        kept = remembered(models[0], trust_code) if len(models) == 1 else Requirements()
    except InputError as error:
        raise InputError(f"{error}. To go on without the model's requirements, give --requirements {NONE}") from None
    # The model has learned where such a rule applies, and a search would force it everywhere.
    if learned := [name for name, rule in kept.by_name.items() if rule.guard.uses_references]:
        names = ", ".join(learned)
        log.info("The model decides where %s applies. To force it on every line, give --requirements FILE.", names)
    return Requirements([rule for rule in kept if not rule.guard.uses_references])


class Enforcer:
    """It never sees a line's references, which are for scoring only.

    `is_given` tells a user's requirements from a model's own. Without `has_lines`, the output has units.
    """

    def __init__(
        self,
        requirements: Requirements,
        translator: Translator,
        searcher: Searcher,
        *,
        batch_size: int,
        widest_beam: int,
        is_given: bool,
        has_lines: bool,
        can_search_again: bool,
    ) -> None:
        self._is_given, self._is_checked = is_given, False
        is_judged = not searcher.score_reference
        require(is_judged or not self._is_given, "requirements cannot be combined with search.score_reference")
        self._requirements = requirements if is_judged else Requirements()
        self._translator, self._can_search_again = translator, can_search_again
        self._repair = Repair(self._requirements, searcher, widest_beam, ROWS_FOR_A_SOURCE * batch_size)
        self._judged, self._repaired = 0, list[int]()  # the numbers of the lines that were mended since the last report
        self._applicable, self._missed = Counter[str](), Counter[str]()  # lines, by requirement
        self._failing: dict[str, list[tuple[int, str]]] = {}  # the numbers and origins of those since the last report
        self._spread: dict[str, list[tuple[int, str]]] = {}  # likewise, of those with a word that they do not need
        self._has_lines = has_lines

    def check(self, lines: Sequence[Example]) -> None:
        """Only the first lines, which show the input's columns."""
        lines = [] if self._is_checked else list(map(_blind, lines))
        if lines and self._is_given and not any(any(self._requirements.applying(line)) for line in lines):
            for requirement in self._requirements:
                requirement.guard.check(lines)  # it may know why, as with a mistyped column
        elif lines:
            self._requirements.check_input(lines)
        self._is_checked = True

    def prepare(self, splits: Sequence[Split], candidates: Sequence[Sequence[NBest]]) -> None:
        """Before the lines' first outputs are judged one by one."""
        firsts = ([nbest[0] for nbest in lists] for lists in candidates)
        prepare_lines(self._requirements, zip(map(_blind_split, splits), firsts, strict=True))

    def is_final(self, split: Split, candidates: Sequence[NBest]) -> bool:
        """Whether no further search is due for a line whose sentences have these candidates."""
        if not (self._requirements and self._can_search_again):
            return True
        return min(line_credits(self._requirements, _blind_split(split), [nbest[0] for nbest in candidates])) == 1

    def repair(self, splits: Sequence[Split], candidates: Sequence[Sequence[NBest]]) -> list[Translation | None]:
        """For each line a better output than its first, from its candidates or from a further search."""
        repairs = self._repair.lines(self._translator, list(map(_blind_split, splits)), candidates)
        self._repaired += [split.line.id + 1 for split, repair in zip(splits, repairs, strict=True) if repair]
        return repairs

    def substituted(self, line: Example, outputs: NBest) -> NBest:
        return [replace(output, text=self._requirements.substituted(line, output.text)) for output in outputs]

    def marked(self, line: Example, outputs: NBest) -> NBest:
        """The outputs with what each one fails. The first one counts for the verdict."""
        if not self._requirements:
            return outputs
        line, names = _blind(line), list(self._requirements.by_name)
        table = self._requirements.credits(line, [o.text for o in outputs], [o.finished for o in outputs])
        failed = [[name for name, credit in zip(names, credits, strict=True) if credit < 1] for credits in table]
        self._judged += bool(line.source.strip())
        self._applicable.update(compress(names, self._requirements.applying(line)))
        self._missed.update(failed[0])
        for name in failed[0]:
            self._failing.setdefault(name, []).append((line.id + 1, line.origin))
        for name, rule in self._requirements.by_name.items():
            if rule.guard.spreads(line, outputs[0].text):
                self._spread.setdefault(name, []).append((line.id + 1, line.origin))
        return [replace(output, fails=fails) for output, fails in zip(outputs, failed, strict=True)]

    def report(self) -> None:
        """On the lines since the last call."""
        if self._repaired:
            where = f", on line(s) {_listed(sorted(self._repaired))}" * self._has_lines
            log.info("A further search has mended %s output(s)%s.", f"{len(self._repaired):,}", where)
        for name, lines in self._failing.items():
            log.warning("%s still fails on %s.", name, self._where(lines))
        for name, lines in self._spread.items():
            log.warning("%s does not apply, but its word is in %s. Read them.", name, self._where(lines))
        self._repaired, self._failing, self._spread = [], {}, {}

    def _where(self, lines: list[tuple[int, str]]) -> str:
        numbers, origins = zip(*sorted(lines), strict=True)
        if self._has_lines:
            return f"{len(numbers):,} line(s) of the output: {_listed(numbers)}"
        return f"{len(numbers):,} unit(s), such as {origins[0]}"

    def missed(self) -> list[str]:
        """The verdict on all lines: each rate that is missed."""
        if idle := [name for name in self._requirements.by_name if self._judged and not self._applicable[name]]:
            is_mistake = self._is_given and not self._applicable
            require(not is_mistake, f"no requirement applies to any line. Check the settings of {', '.join(idle)}")
            log.info("Not applicable to this input: %s.", ", ".join(idle))
        findings = []
        for name, count in self._applicable.items():
            rate, required = (count - self._missed[name]) / count, self._requirements.by_name[name].rate
            findings.append({"name": name, "rate": rate, "required": required, "met": rate >= required})
        return misses(findings)


def _blind(example: Example) -> Example:
    return replace(example, references=[])


def _blind_split(split: Split) -> Split:
    return replace(split, line=_blind(split.line), sentences=list(map(_blind, split.sentences)))


def _listed(numbers: Sequence[int]) -> str:
    more = ", and more, which --format jsonl marks" * (len(numbers) > SHOWN_LINES)
    return ", ".join(map(str, numbers[:SHOWN_LINES])) + more
