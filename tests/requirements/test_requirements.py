from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from seqrl.criteria import Risk
from seqrl.errors import InputError
from seqrl.objective import Objective, SamplingOptions
from seqrl.records import Example
from seqrl.requirements import LengthBudget, Requirement
from seqrl.requirements.files import REMEMBERED, as_files, read_requirements, remembered
from seqrl.requirements.findings import findings, verdict_table
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import ForbiddenTerms, Guard, Length, Pattern, Terms
from seqrl.search import SearchOptions, translate_nbest
from tests.requirements.table import TEXTS, Table, tallies
from tests.scripted import fits, rescore

RULE = "- rate: 0.9\n  guard: {class_path: Pattern, init_args: {forbid: a}}\n"


class Generous(Guard):
    def __init__(self, credit: float):
        self._credit = credit

    def fires(self, example, hypothesis):
        return True

    def credit(self, example, hypothesis):
        return self._credit


def store(requirements, folder):
    for name, content in as_files(Requirements(requirements)).items():
        Path(folder, name).write_bytes(content)


def test_the_rate_is_over_the_sentences_to_which_the_guard_applies():
    rules = Requirements([Requirement(0.5, Pattern(when="x", forbid="a")), Requirement(0.8, Pattern(forbid="a"))])
    examples = [Example(source) for source in ("x", "x", "x", "y", " ")]
    outputs = ["b", "a", "b", "b", "a"], [True, True, False, True, True]
    assert tallies(rules, examples, *outputs)[0] == ("pattern", 3, [1, 2])
    second = findings(rules, examples, *outputs)[1]
    assert (second["name"], second["rate"], second["met"]) == ("pattern_2", 0.5, False)


@pytest.mark.parametrize(("passed", "count", "published"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611))])
def test_the_interval_is_wilson_s(passed, count, published):
    """The figures are from Newcombe 1998."""
    rules = Requirements([Requirement(1, Pattern(require="a"))])
    [finding] = findings(rules, [Example("x")] * count, ["a"] * passed + ["b"] * (count - passed))
    assert finding["interval"] == pytest.approx(published, abs=5e-5)


def test_the_interval_of_a_rate_that_is_whole_ends_at_a_hundred_percent():
    rules = Requirements([Requirement(1, Pattern(require="a"))])
    assert "99.5% to 100.0%  823 of 823" in verdict_table(findings(rules, [Example("x")] * 823, ["a"] * 823))


def test_a_failing_output_never_gets_the_credit_of_a_passing_one():
    assert Requirement(1, Generous(1)).credit(Example("x"), "y") == 0.5
    with pytest.raises(InputError, match="credit from 0 to 1, not nan"):
        Requirement(1, Generous(float("nan"))).credit(Example("x"), "y")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold a list"),
        (RULE.replace("0.9", "97"), "requirement 1: .* as in 0.97, not 97"),
        (f"{RULE}- rate: 1", "requirement 2 must have a rate and a guard"),
        (RULE.replace("forbid", "forbidden"), "requirement 1: .*forbidden"),
        (RULE.replace("Pattern", "BLEU"), "requirement 1: .*BLEU"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, message):
    Path(tmp_path, "rules.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"rules\.yaml.*{message}"):
        read_requirements(tmp_path / "rules.yaml")


def test_a_folder_remembers_requirements_with_their_files(tmp_path):
    Path(tmp_path, "terms.tsv").write_text("source\ttarget\nfile\tDatei\n")
    Path(tmp_path, "model").mkdir()
    rules = [
        Requirement(0.9, Terms(str(tmp_path / "terms.tsv"), compounds=True)),
        Requirement(1, ForbiddenTerms(["no"])),
    ]
    store(rules, tmp_path / "model")
    Path(tmp_path, "terms.tsv").unlink()
    kept = remembered(str(tmp_path), trust_code=False)
    assert tallies(kept, [Example("file")] * 2, ["Dateiname", "no"]) == [("terms", 2, [1]), ("forbidden_terms", 2, [1])]
    assert [rule.rate for rule in kept] == [0.9, 1]


def test_a_model_s_folder_runs_no_other_code_unasked(tmp_path):
    store([Requirement(1, Generous(0.5))], tmp_path)
    with pytest.raises(InputError, match="not seqrl's own"):
        remembered(str(tmp_path), trust_code=False)
    [rule] = read_requirements(tmp_path / REMEMBERED)
    assert rule.credit(Example("x"), "y") == 0.25


def test_a_budget_holds_in_the_search_and_the_loss_and_what_it_cuts_fails():
    table, guard = Table(), Length(max_length=1)
    searcher = SearchOptions(sampling=True, beam_size=400, rules=[LengthBudget(guard)]).build()
    encoded = table.encode(table.collate([Example("x")]))
    outputs = searcher(encoded, seed=0)
    [texts], whole = (
        searcher.texts(table.vocabulary, outputs),
        dict(zip(TEXTS, table.probabilities().tolist(), strict=True)),
    )
    begun = {letter: sum(p for text, p in whole.items() if text[0] == letter) for letter in "abc"}
    assert fits(Counter(texts), begun)
    scores = rescore(searcher, encoded, outputs).log_probs.sum(-1)[0]
    assert scores.exp().tolist() == pytest.approx([begun[text] for text in texts], rel=1e-4)
    scores.sum().backward()
    assert table.weights.grad.isfinite().all()
    wanted = [whole[text] > begun[text] / 2 for text in texts]
    assert outputs.finished[0].tolist() == wanted
    assert Requirement(1, guard).credit(Example("x"), texts[wanted.index(False)], finished=False) == 0


@pytest.mark.parametrize(("unit", "most"), [("characters", 5), ("characters_without_spaces", 4), ("words", 1)])
def test_a_budget_counts_as_its_guard_does(tiny, unit, most):
    guard = Length(max_length=most, unit=unit)
    searcher = SearchOptions(sampling=True, beam_size=50, nbest=50, temperature=3, rules=[LengthBudget(guard)]).build()
    [outputs] = translate_nbest(tiny().eval(), searcher, ["a dog"])
    assert max(guard.measure(one.text) for one in outputs) == most


@pytest.mark.parametrize(
    ("guard", "text"),
    [
        ("Pattern, init_args: {require: x, forbid: '#\\w+'}", "x #a"),
        ("Pattern, init_args: {require: x, forbid: 'null'}", "x null"),
        ("Pattern, init_args: {forbid: no}", "no"),
        ("ForbiddenTerms, init_args: {terms: [no, 123]}", "123"),
        ("Length, init_args: {max_length: 5}", " "),
    ],
)
def test_a_rule_means_what_was_typed_and_a_blank_output_fails(tmp_path, guard, text):
    Path(tmp_path, "rules.yaml").write_text(f"- rate: 1\n  guard: {{class_path: {guard}}}")
    [rule] = read_requirements(tmp_path / "rules.yaml")
    assert rule.credit(Example("a"), text) < rule.credit(Example("a"), "x") == 1


def test_a_model_s_folder_reads_no_file_elsewhere(tmp_path):
    Path(tmp_path, "model").mkdir()
    Path(tmp_path, "private.txt").write_text("secret\n")
    rule = "- {rate: 1, guard: {class_path: ForbiddenTerms, init_args: {terms: ../private.txt}}}"
    Path(tmp_path, "model", REMEMBERED).write_text(rule)
    with pytest.raises(InputError, match="not in that folder"):
        remembered(str(tmp_path), trust_code=False)


def test_a_frozen_dataclass_is_still_a_guard():
    @dataclass(frozen=True)
    class Longer(Guard):
        most: int

        def fires(self, example, hypothesis):
            return len(hypothesis) > self.most

    assert Longer(1).fires(Example("x"), "ab")


@pytest.mark.parametrize(
    "options",
    [{"search": SamplingOptions(sampling_topk=3)}, {"criterion": Risk(), "seq_keep_reference": True}],
    ids=["top-k", "reference"],
)
def test_the_starting_model_is_as_close_to_itself_as_can_be(tiny, tiny_folder, examples, options):
    translator, rules = tiny("marian"), [Requirement(1, Length(max_length=3))]
    objective = Objective(requirements=rules, kl_model=tiny_folder("marian"), max_decoding_len=6, **options)
    assert objective(translator, translator.collate(examples)).rewards.parts["closeness"].abs().max() < 1e-5
    assert objective.job.closeness(translator, examples[:1], ["a " * 200]) < objective.job.closeness(
        translator, examples[:1], [""]
    )
