"""What a run ends with: its scores, what the rewards have added to fine-tuning, and its verdicts on requirements."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import ne
from pathlib import Path
from typing import Any

from sacrebleu import corpus_chrf
from tabulate import tabulate

from seqrl.analysis.significance import FEWEST_SENTENCES, Measure, Outputs, compare, reward_measure, standard_measures
from seqrl.hf.folders import MODEL_FOLDER
from seqrl.lightning.evaluation import DAMAGE, SHORTFALL, Evaluation
from seqrl.objective.prices import Prices
from seqrl.records import by_corpus
from seqrl.requirements.findings import failing_lines, misses, percent, verdict_table
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import Repetition, Reward
from seqrl.rewards.lexical.sacre import TITLES
from seqrl.rewards.reward import Tally, ratio

SIGNIFICANT = 0.05
# With requirements the first phase is no plain fine-tuning: it learns from the teacher's targets.
FINE_TUNED, TAUGHT = "fine-tuned", "taught"
SHOWN_FAILURES, KEPT_FAILURES = 3, 10  # for each requirement, on the terminal and for the report

SHOWN_CHANGES = 2
MOST_LOOPING = 0.02  # of the outputs

Verdict = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """A run that has ended. Under several processes, only the first has the verdicts."""

    folder: Path  # with its config, logs, checkpoints and report
    step: int  # that of the best model
    scores: dict[str, dict[str, float]]  # the best model's, by split and metric, as in scores["val"]["chrf"]
    before: dict[str, dict[str, float]] = field(repr=False)  # the starting model's
    verdicts: list[Verdict] = field(repr=False)  # for each split, its findings on the requirements

    @property
    def model(self) -> Path:
        """The best model, as a plain Hugging Face folder."""
        return self.folder / MODEL_FOLDER

    @property
    def missed(self) -> list[str]:
        """Each rate that was missed, and any damage beyond its bound, in words."""
        return [
            f"{miss} on {verdict['split']}"
            for verdict in self.verdicts
            for miss in filter(None, [*misses(verdict["findings"]), verdict["too_damaged"]])
        ]

    @property
    def met(self) -> bool:
        return not self.missed


def p_values(
    tuned: Evaluation, rewarded: Evaluation, watched: Sequence[Reward], requirements: Requirements
) -> dict[str, float]:
    """By metric, for those that can be resampled: how often chance gives such a gap between the two."""
    return {name: p for name, p in _tests(tuned, rewarded, watched, requirements) if p is not None}


def gain(
    columns: Sequence[Evaluation], p: Mapping[str, float], monitor: str, sign: float, is_best: bool
) -> dict[str, Any]:
    """One split's rows, and its sentence. `is_best` says whether the rewards' phase has given the run's model."""
    _, tuned, rewarded = columns
    rows = [
        {"name": name, "values": [column.metrics[name] for column in columns], "p": p.get(name)}
        for name in rewarded.metrics
        if name not in (SHORTFALL, "truncated")
    ]
    judged = {name: sign for name in rewarded.metrics if monitor in (name, name.partition("/")[0])}  # by corpus too
    rates = {name: 1.0 for name in rewarded.metrics if name.startswith("requirement/")}
    if judged.keys() & p.keys():
        unmoved = f"made no significant difference to {'the first phase' if rewarded.findings else 'fine-tuning'}"
    elif rates.keys() & p.keys():
        unmoved = "made no significant difference to the rates"
    else:
        unmoved = f"were not tested, which takes {FEWEST_SENTENCES} sentences that have references or fall under a rule"
    judged |= rates
    moves: dict[bool, list[str]] = {True: [], False: []}
    for name in (name for name in judged if p.get(name, 1) < SIGNIFICANT):
        old, new = tuned.metrics[name], rewarded.metrics[name]
        moves[judged[name] * (new - old) > 0].append(_move(name, old, new))
    sentence = _sentence(rewarded.split, moves[True], moves[False], unmoved)
    first_phase = TAUGHT if rewarded.findings else FINE_TUNED
    sentence += "." if is_best else f", and the run keeps the {first_phase} model."
    return {"split": rewarded.split, "first_phase": first_phase, "rows": rows, "sentence": sentence}


def _sentence(split: str, better: list[str], worse: list[str], unmoved: str) -> str:
    gains, losses = " and ".join(better), " and ".join(worse)
    if better:
        said = f"helped: {gains}" + f", but {losses}" * bool(worse)
    else:
        said = f"did harm: {losses}" if worse else unmoved
    return f"On {split}, the rewards {said}"


def _move(name: str, old: float, new: float) -> str:
    if name.startswith("requirement/"):
        return f"{name.partition('/')[2]} went from {old:.1%} to {new:.1%}"
    digits = 1 if name.partition("/")[0] in TITLES else 3
    return f"{TITLES.get(name, name)} went from {old:.{digits}f} to {new:.{digits}f}"


def _tests(
    tuned: Evaluation, rewarded: Evaluation, watched: Sequence[Reward], requirements: Requirements
) -> Iterator[tuple[str, float | None]]:
    examples = [example for example, _ in tuned.outputs]
    texts = [[text for _, text in evaluation.outputs] for evaluation in (tuned, rewarded)]

    def tested(measure: Measure, systems: Sequence[Outputs]) -> float | None:
        return compare(measure, [[outputs] for outputs in systems])[1].p_value

    for corpus, places in by_corpus(examples).items():
        if any(examples[place].references for place in places):
            for measure in standard_measures([examples[place] for place in places])[0]:
                p = tested(measure, [[outputs[place] for place in places] for outputs in texts])
                yield f"{measure.name}/{corpus}" if corpus else measure.name, p
    for reward in watched:
        yield reward.name, tested(reward_measure(reward, examples), texts)
    for (name, requirement), *findings in zip(
        requirements.by_name.items(), tuned.findings, rewarded.findings, strict=True
    ):
        # The findings know which outputs were cut, and their texts do not.
        lines = [place + 1 for place, example in enumerate(examples) if requirement.applies(example)]
        failing = [{failure["line"] for failure in finding["failing"]} for finding in findings]
        if lines:
            marks = [["" if line in failed else "passed" for line in lines] for failed in failing]
            yield f"requirement/{name}", tested(Measure(name, _passing), marks)


def _passing(marks: Outputs) -> Tally:
    return Tally.from_counts([[bool(mark), 1] for mark in marks], ratio)


def verdicts(prices: Prices, before: Mapping[str, Evaluation], after: Mapping[str, Evaluation]) -> list[Verdict]:
    """For each split: every requirement's finding, and sentences on what was missed and what it has cost."""
    return [_verdict(prices, before[split], after[split]) for split in after if after[split].findings]


def describe(verdict: Verdict) -> str:
    findings = verdict["findings"]
    parts = [verdict_table(findings, verdict["split"]), *verdict["sentences"], failing_lines(findings, SHOWN_FAILURES)]
    return "\n".join(filter(None, parts))


def _verdict(prices: Prices, before: Evaluation, after: Evaluation) -> Verdict:
    findings, sentences = [], []
    for earlier, finding in zip(before.findings, after.findings, strict=True):
        findings.append(finding | {"before": earlier["rate"], "failing": finding["failing"][:KEPT_FAILURES]})
        if not finding["met"]:
            is_near = finding["interval"][1] >= finding["required"] and after.split != "val"
            why = "Chance could explain that on so few lines." if is_near else prices.why_missed(finding["name"])
            sentences.append(f"{finding['name']} is missed, at {percent(finding['rate'], finding['required'])}. {why}")
    sentences += _quality(before, after)
    if (damage := after.metrics.get(DAMAGE)) is not None:
        change = f"lost {damage:.1f}" if damage >= 0 else f"gained {-damage:.1f}"
        sentences.append(
            f"Damage: apart from the rules' own words, chrF has {change}. It may lose {after.max_damage:g}."
        )
    too_damaged = f"the damage is {damage:.1f} chrF, above {after.max_damage:g}" if after.is_damaged else None
    return {"split": after.split, "findings": findings, "sentences": sentences, "too_damaged": too_damaged}


def _quality(before: Evaluation, after: Evaluation) -> list[str]:
    """A rate that is met says nothing of the text, so some of that is shown too."""
    pairs = zip(before.outputs, after.outputs, strict=True)
    rows = [(example, old, new) for (example, old), (_, new) in pairs if old != new]
    sentences, guard = [_cost(before, after)], Repetition()
    sentences += [f"For example, {old!r} became {new!r}." for _, old, new in rows[:SHOWN_CHANGES]]
    looping = [new for example, old, new in rows if guard.fires(example, new) and not guard.fires(example, old)]
    if len(looping) > MOST_LOOPING * len(after.outputs):
        sentences.append(
            f"Warning: {len(looping)} output(s) have begun to repeat themselves, such as {looping[0]!r}. "
            "Lower the learning rate, or give references that show the rule."
        )
    return sentences


def _cost(before: Evaluation, after: Evaluation) -> str:
    if "chrf" in after.metrics:
        moves = (f"{TITLES[n]} went from {before.metrics[n]:.1f} to {after.metrics[n]:.1f}" for n in ("bleu", "chrf"))
        return f"Quality: {', and '.join(moves)}."
    old, new = ([text for _, text in evaluation.outputs] for evaluation in (before, after))
    changed = sum(map(ne, old, new))
    return (
        f"Quality: {changed} of {len(new)} outputs changed. With the starting model's outputs as references, which "
        f"would give that model 100, chrF is {corpus_chrf(new, [old]).score:.1f}."
    )


def score_table(
    columns: Mapping[str, Mapping[str, Evaluation]], p_values: Mapping[str, Mapping[str, float]] | None = None
) -> str:
    """A column for each set of evaluations by split, and a row for each metric that the last column has.

    `p_values` are by split and metric.
    """
    rows = []
    for split, evaluation in list(columns.values())[-1].items():
        for name in evaluation.metrics:
            values = [column[split].metrics[name] for column in columns.values()]
            if (name != "truncated" or any(values)) and name != SHORTFALL:
                metric, _, corpus = name.partition("/")
                cells = [f"{value:.{2 if metric in TITLES else 3}f}" for value in values]
                title = f"{split} {TITLES.get(metric, metric)} {corpus}".strip()
                p = (p_values or {}).get(split, {}).get(name)
                row = {"": title} | dict(zip(columns, cells, strict=True))
                rows.append(row | {"p": "" if p is None else f"{p:.3f}", "signature": evaluation.signatures.get(name)})
    titles = [title for title in ("", *columns, "p", "signature") if any(row[title] for row in rows)]
    alignment = ["left" if title in ("", "signature") else "right" for title in titles]
    table = [[row[title] for title in titles] for row in rows]
    return tabulate(table, titles, disable_numparse=True, colalign=alignment) if rows else ""
