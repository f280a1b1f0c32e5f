"""What outputs show about each requirement, as plain data and in words, for the terminal, JSON and the report."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from seqrl.records import Example
from seqrl.requirements.requirement import Requirements, Tally

Finding = dict[str, Any]
MOST_DIGITS = 8  # of a percentage, after the point


def findings(
    requirements: Requirements,
    examples: Sequence[Example],
    texts: Sequence[str],
    finished: Sequence[bool] | None = None,
) -> list[Finding]:
    def finding(tally: Tally) -> Finding:
        failing = [
            {
                "line": place + 1,
                "origin": examples[place].origin,
                "source": examples[place].source,
                "output": texts[place],
                "why": requirements.by_name[tally.name].guard.why(examples[place], texts[place]),
            }
            for place in tally.failing
        ]
        counts = {"applicable": tally.applicable, "passed": tally.passed, "rate": tally.rate}
        verdict = {"interval": list(tally.interval), "met": not tally.shortfall, "failing": failing}
        return {"name": tally.name, "required": tally.target, **counts, **verdict}

    return [finding(tally) for tally in requirements.tally(examples, texts, finished)]


def verdict_table(found: Sequence[Finding], corpus: str = "") -> str:
    """It has a column for the rate before training, if the findings do."""
    earlier = ["before"] if "before" in found[0] else []
    rows = []
    for one in found:
        cells = [percent(one[key], one["required"]) for key in [*earlier, "rate"]]
        cells += [" to ".join(map(percent, one["interval"])), f"{one['passed']} of {one['applicable']}"]
        verdict = ("met" if one["met"] else "MISSED") if one["applicable"] else "not applicable"
        shown = [cell if one["applicable"] else "" for cell in cells]
        rows.append([one["name"], verdict, exact_percent(one["required"]), *shown])
    first = f"{corpus} requirement".strip()
    return _table(rows, [first, "verdict", "required", *earlier, "rate", "95% interval", "passed"], left=2)


def misses(found: Sequence[Finding]) -> list[str]:
    """Each missed rate in a few words, for a command's last line."""
    return [
        f"{one['name']} at {percent(one['rate'], one['required'])}, below {exact_percent(one['required'])}"
        for one in found
        if not one["met"]
    ]


def failing_lines(found: Sequence[Finding], most: int) -> str:
    parts = []
    for one in filter(lambda one: one["failing"] and most, found):
        more = one["applicable"] - one["passed"] - most
        lines = [
            f"  {f['origin'] or f['line']}: {f['source']!r:.200}\n    {f['output']!r:.200}"
            + (f" ({f['why']})" if f.get("why") else "")
            for f in one["failing"][:most]
        ]
        parts.append("\n".join([f"{one['name']} fails on:", *lines, *[f"  and {more} more"] * (more > 0)]))
    return "\n".join(parts)


def outlook(requirements: Requirements, train: Sequence[Example], today: Mapping[str, Finding]) -> str:
    """Before training: how often each applies to `train` and passes in its references, and how it does `today`."""
    paired = [example for example in train if example.references]
    in_references = requirements.tally(paired, [example.references[0] for example in paired])
    applying = [requirements.applying(example) for example in train]
    rows, remarks = [], []
    for place, (tally, requirement) in enumerate(zip(in_references, requirements, strict=True)):
        now, share = today.get(tally.name, {}), sum(row[place] for row in applying) / len(train)
        rates = [
            percent(share) if share else "not applicable",
            percent(now["rate"], tally.target) if now.get("applicable") else "",
            percent(tally.rate, tally.target) if tally.applicable else "",
        ]
        rows.append([tally.name, exact_percent(tally.target), *rates])
        remarks += [f"{tally.name}: {remark}" for remark in requirement.guard.remarks(train)]
    headers = ["requirement", "required", "applies to", "passes today", "passes in the references"]
    return "\n".join([_table(rows, headers, left=1), *remarks])


def percent(share: float, required: float = 1.0) -> str:
    """With as many digits as it takes to show on which side of `required` the share is."""
    digits = 1
    while digits < MOST_DIGITS and (_rounded(share, digits) < _rounded(required, MOST_DIGITS)) != (share < required):
        digits += 1
    return f"{share:.{digits}%}"


def exact_percent(required: float) -> str:
    """As the user wrote it: 99.95% is not 100.0%."""
    return re.sub(r"(?<=\d)0+%", "%", f"{required:.{MOST_DIGITS}%}")


def _rounded(share: float, digits: int) -> float:
    return round(100 * share, digits)


def _table(rows: list[list[str]], headers: list[str], left: int) -> str:
    alignment = ["left"] * left + ["right"] * (len(headers) - left)
    return tabulate(rows, headers, disable_numparse=True, colalign=alignment)
