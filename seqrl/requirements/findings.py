"""What outputs show about each requirement, as plain data and in words, for the terminal, JSON and the report."""

import math
import re
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

from tabulate import tabulate

from seqrl.records import Example
from seqrl.requirements.requirement import Requirements

Finding = dict[str, Any]
SHOWN_LINES = 10
MOST_DIGITS = 8  # of a percentage, after the point


def findings(
    requirements: Requirements,
    examples: Sequence[Example],
    texts: Sequence[str],
    finished: Sequence[bool] | None = None,
) -> list[Finding]:
    """For one output of each example, as it stands. A requirement that applies to none has the rate 1."""
    rows = list(zip(examples, texts, finished or [True] * len(texts), strict=True))
    requirements.prepare((example, [text]) for example, text, _ in rows)
    results = []
    for name, rule in requirements.by_name.items():
        judged = {line: row for line, row in enumerate(rows, start=1) if rule.applies(row[0])}
        failing = [
            {"line": line, "origin": e.origin, "source": e.source, "output": text, "why": rule.guard.why(e, text)}
            for line, (e, text, is_finished) in judged.items()
            if rule.credit(e, text, is_finished) < 1
        ]
        passed = len(judged) - len(failing)
        rate = passed / len(judged) if judged else 1.0
        counts = {"applicable": len(judged), "passed": passed, "rate": rate}
        verdict = {"interval": _interval(rate, len(judged)), "met": rate >= rule.rate, "failing": failing}
        elsewhere = [line for line, (e, text, _) in enumerate(rows, start=1) if rule.guard.spreads(e, text)]
        results.append({"name": name, "required": rule.rate, **counts, **verdict, "elsewhere": elsewhere})
    return results


def _interval(rate: float, count: int) -> list[float]:
    """Wilson's 95% interval for the rate on other sentences of the same kind."""
    if not count:
        return [0.0, 1.0]
    weight = NormalDist().inv_cdf(0.975) ** 2 / count
    centre = (rate + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return [centre - reach if rate > 0 else 0.0, centre + reach if rate < 1 else 1.0]  # rounding could miss those ends


def verdict_table(results: Sequence[Finding], corpus: str = "") -> str:
    """It has a column for the rate before training, if the findings do."""
    earlier = ["before"] if "before" in results[0] else []
    rows = []
    for finding in results:
        cells = [percent(finding[key], finding["required"]) for key in [*earlier, "rate"]]
        cells += [" to ".join(map(percent, finding["interval"])), f"{finding['passed']} of {finding['applicable']}"]
        verdict = ("met" if finding["met"] else "MISSED") if finding["applicable"] else "not applicable"
        shown = [cell if finding["applicable"] else "" for cell in cells]
        rows.append([finding["name"], verdict, exact_percent(finding["required"]), *shown])
    first = f"{corpus} requirement".strip()
    table = _table(rows, [first, "verdict", "required", *earlier, "rate", "95% interval", "passed"], left=2)
    spread = [
        f"{finding['name']} does not apply to {len(lines):,} line(s) that have its word. "
        f"Read line(s) {', '.join(map(str, lines[:SHOWN_LINES]))}."
        for finding in results
        if (lines := finding["elsewhere"])
    ]
    return "\n".join([table, *spread])


def misses(results: Sequence[Finding]) -> list[str]:
    """Each missed rate in a few words, for a command's last line."""
    missed = [(finding["name"], finding["rate"], finding["required"]) for finding in results if not finding["met"]]
    return [f"{name} at {percent(rate, wanted)}, below {exact_percent(wanted)}" for name, rate, wanted in missed]


def failing_lines(results: Sequence[Finding], most: int) -> str:
    lines = []
    for finding in (finding for finding in results if finding["failing"] and most):
        lines.append(f"{finding['name']} fails on:")
        for failure in finding["failing"][:most]:
            lines.append(f"  {failure['origin'] or failure['line']}: {failure['source']!r:.200}")
            lines.append(f"    {failure['output']!r:.200}" + (f" ({failure['why']})" if failure.get("why") else ""))
        if (more := finding["applicable"] - finding["passed"] - most) > 0:
            lines.append(f"  and {more} more")
    return "\n".join(lines)


def outlook(requirements: Requirements, train: Sequence[Example], today: Mapping[str, Finding]) -> str:
    """Before training: how often each applies to `train` and passes in its references, and how it does `today`."""
    paired = [example for example in train if example.references]
    in_references = findings(requirements, paired, [example.references[0] for example in paired])
    rows, remarks = [], []
    for (name, rule), in_pairs in zip(requirements.by_name.items(), in_references, strict=True):
        share, stages = sum(map(rule.applies, train)) / len(train), (today.get(name, {}), in_pairs)
        rates = [percent(finding["rate"], rule.rate) if finding.get("applicable") else "" for finding in stages]
        rows.append([name, exact_percent(rule.rate), percent(share) if share else "not applicable", *rates])
        remarks += [f"{name}: {remark}" for remark in rule.guard.remarks(train)]
    headers = ["requirement", "required", "applies to", "passes today", "passes in the references"]
    shown = slice(None if paired else -1)
    return "\n".join([_table([row[shown] for row in rows], headers[shown], left=1), *remarks])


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
