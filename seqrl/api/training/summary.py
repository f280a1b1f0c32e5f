"""What the rewards have added to fine-tuning, in a run that did both."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from seqrl.analysis.significance import FEWEST_SENTENCES, Measure, Outputs, compare, reward_measure, standard_measures
from seqrl.lightning.evaluation import SHORTFALL, Evaluation
from seqrl.records import by_corpus
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import Reward
from seqrl.rewards.lexical.corpus import TITLES
from seqrl.rewards.tally import Tally, ratio

SIGNIFICANT = 0.05
COLUMNS = ("untuned", "fine-tuned", "with rewards")


def p_values(
    tuned: Evaluation, rewarded: Evaluation, watched: Sequence[Reward], requirements: Requirements
) -> dict[str, float]:
    """By metric, for those that can be resampled: how often chance gives such a gap between the two."""
    return {name: p for name, p in _tests(tuned, rewarded, watched, requirements) if p is not None}


def summary(
    columns: Sequence[Evaluation], p: Mapping[str, float], monitor: str, sign: float, is_best: bool
) -> dict[str, Any]:
    """One split's rows, and its sentence. `is_best` says whether the rewards' phase has given the run's model."""
    _, tuned, rewarded = columns
    rows = [
        {"name": name, "values": [one.metrics[name] for one in columns], "p": p.get(name)}
        for name in rewarded.metrics
        if name not in (SHORTFALL, "truncated")
    ]
    judged = {name: sign for name in rewarded.metrics if monitor in (name, name.partition("/")[0])}  # by corpus too
    rates = {name: 1.0 for name in rewarded.metrics if name.startswith("requirement/")}
    if judged.keys() & p.keys():
        unmoved = "made no significant difference to fine-tuning"
    elif rates.keys() & p.keys():
        unmoved = "made no significant difference to the rates"
    else:
        unmoved = f"were not tested, which takes a metric such as BLEU and {FEWEST_SENTENCES} sentences"
    judged |= rates
    moves: dict[bool, list[str]] = {True: [], False: []}
    for name in (name for name in judged if p.get(name, 1) < SIGNIFICANT):
        old, new = tuned.metrics[name], rewarded.metrics[name]
        moves[judged[name] * (new - old) > 0].append(_move(name, old, new))
    sentence = _sentence(rewarded.split, moves[True], moves[False], unmoved, is_best)
    sentence += " Fine-tuning has followed the requirements too." * bool(rates)
    return {"split": rewarded.split, "rows": rows, "sentence": sentence}


def _sentence(split: str, better: list[str], worse: list[str], unmoved: str, is_best: bool) -> str:
    gains, losses = " and ".join(better), " and ".join(worse)
    if better:
        said = f"helped: {gains}" + f", but {losses}" * bool(worse)
    else:
        said = f"did harm: {losses}" if worse else unmoved
    return f"On {split}, the rewards {said}{'' if is_best else ', and the run keeps the fine-tuned model'}."


def _move(name: str, old: float, new: float) -> str:
    if name.startswith("requirement/"):
        return f"{name.partition('/')[2]} went from {old:.1%} to {new:.1%}"
    digits = 1 if name.partition("/")[0] in TITLES else 3
    return f"{TITLES.get(name, name)} went from {old:.{digits}f} to {new:.{digits}f}"


def _tests(
    tuned: Evaluation, rewarded: Evaluation, watched: Sequence[Reward], requirements: Requirements
) -> Iterator[tuple[str, float | None]]:
    examples = [example for example, _ in tuned.outputs]
    texts = [[text for _, text in one.outputs] for one in (tuned, rewarded)]

    def tested(measure: Measure, systems: Sequence[Outputs]) -> float | None:
        return compare(measure, [[outputs] for outputs in systems])[1].p_value

    for corpus, places in by_corpus(examples).items():
        if any(examples[place].references for place in places):
            for measure in standard_measures([examples[place] for place in places])[0]:
                p = tested(measure, [[own[place] for place in places] for own in texts])
                yield f"{measure.name}/{corpus}" if corpus else measure.name, p
    for reward in watched:
        yield reward.name, tested(reward_measure(reward, examples), texts)
    for (name, requirement), *found in zip(
        requirements.by_name.items(), tuned.findings, rewarded.findings, strict=True
    ):
        # The findings know which outputs were cut, and their texts do not.
        lines = [place + 1 for place, example in enumerate(examples) if requirement.applies(example)]
        failing = [{one["line"] for one in own["failing"]} for own in found]
        if lines:
            marks = [["" if line in own else "passed" for line in lines] for own in failing]
            yield f"requirement/{name}", tested(Measure(name, _passing), marks)


def _passing(marks: Outputs) -> Tally:
    return Tally.from_counts([[bool(mark), 1] for mark in marks], ratio)
