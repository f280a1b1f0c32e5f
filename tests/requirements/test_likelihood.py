from pathlib import Path

import pytest

from seqrl.models import AutoTranslator
from seqrl.objective import Objective, Schedule
from seqrl.objective.emphasis import EMPHASIS
from seqrl.objective.likelihood import FAILING_WEIGHT
from seqrl.records import Example
from seqrl.requirements import Requirement
from seqrl.rewards import DoNotTranslate, Length, Pattern, Terms
from seqrl.search import SearchOptions, translate
from tests.requirements.table import TEXTS, Table

WARM_UP = Schedule(likelihood_steps=100)


@pytest.fixture
def terms(tmp_path):
    Path(tmp_path, "terms.tsv").write_text("source\ttarget\ncat\tKatze\ndog\tHund\nfish\tFisch\nrun\tlaufen\n")
    return Terms(str(tmp_path / "terms.tsv"))


def test_only_the_tokens_of_a_term_count_more_in_cross_entropy(tiny):
    translator, rules = tiny(dropout=0), [Requirement(1, DoNotTranslate(["cat"]))]
    batch = translator.collate([Example("a cat", ["die cat da"]), Example("a dog", ["cat"]), Example("cat", ["katze"])])
    objective = Objective(requirements=rules, max_decoding_len=2)
    terms = objective(translator, batch).terms
    [scored] = translate(translator, SearchOptions(score_reference=True).build(), batch.examples[:1])
    assert scored.tokens[5:8] == list("cat")
    first, second, failing = batch.target.lengths.tolist()
    tokens = first + second + FAILING_WEIGHT * failing
    wanted = -EMPHASIS * objective.lagrangian.multipliers["do_not_translate"] * sum(scored.token_scores[5:8])
    assert float(terms["emphasis_loss"][1].mean.detach()) == pytest.approx(wanted / tokens, rel=1e-4)
    assert "emphasis_loss" not in Objective(requirements=rules, control="likelihood")(translator, batch).terms


def test_the_first_word_that_a_pattern_requires_counts_more_too(tiny):
    translator, example = tiny(dropout=0), Example("you", ["dumm du du"])
    objective = Objective(requirements=[Requirement(1, Pattern(require=r"\bdu\b"))], max_decoding_len=2)
    loss = objective(translator, translator.collate([example])).terms["emphasis_loss"][1].mean.item()
    [scored] = translate(translator, SearchOptions(score_reference=True).build(), [example])
    assert scored.tokens[6:8] == list("du")
    wanted = -EMPHASIS * objective.lagrangian.multipliers["pattern"] * sum(scored.token_scores[6:8])
    assert loss == pytest.approx(wanted / len(scored.token_scores), rel=1e-4)


def test_a_reference_that_a_search_can_mend_counts_in_full():
    translator = AutoTranslator("google-t5/t5-small", "translate English to German: ").eval()
    rules = [Requirement(1, Pattern(forbid=r"\.$"))]
    objective = Objective(requirements=rules, schedule=WARM_UP)
    given, mended = ([Example("Dog", ["Hund"]), Example("A bike.", [text])] for text in ("Dein Rad.", "Dein Rad"))
    wanted = objective.cross_entropy(translator, translator.collate(mended)).mean.item()
    assert objective(translator, translator.collate(given)).loss.item() == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("sentence_avg", [False, True])
def test_a_failing_reference_counts_as_a_tenth_of_a_passing_one(tiny, sentence_avg):
    translator, rules = tiny(dropout=0), [Requirement(1, Length(max_length=5))]
    short, long = Example("a cat", ["katze"]), Example("a dog", ["ein hund"])
    objective = Objective(requirements=rules, schedule=WARM_UP, sentence_avg=sentence_avg)
    for own, repeated in (([short, long], [*[short] * 10, long]), ([long], [long])):
        wanted = objective.cross_entropy(translator, translator.collate(repeated)).mean
        assert objective(translator, translator.collate(own)).loss.item() == pytest.approx(wanted.item(), rel=1e-5)


@pytest.mark.parametrize("guard", [Pattern(forbid="c"), Pattern(require="z")], ids=["reachable", "not"])
def test_without_references_a_warm_up_learns_the_starting_model_s_best_passing_output(guard):
    table, example = Table(), Example("x")
    objective = Objective(requirements=[Requirement(1, guard)], schedule=WARM_UP, label_smoothing=0)
    objective.check([example])
    objective.start_from(table)
    means = {text: p.log() / (len(text) + 1) for text, p in zip(TEXTS, table.probabilities(), strict=True)}
    best = max((text for text in TEXTS if not guard.fires(example, text)), key=means.get, default=None)
    assert best != max(TEXTS, key=means.get)
    student = Table(seed=1)
    wanted = -student.probabilities()[TEXTS.index(best)].log() / (len(best) + 1) if best else 0
    loss = objective(student, student.collate([example])).loss
    assert loss.item() == pytest.approx(float(wanted), abs=1e-5)
    loss.backward()


def test_without_references_the_starting_model_stays_after_a_warm_up():
    table, rules = Table(), [Requirement(1, Length(max_length=1))]
    objective = Objective(lambda_ratio=1, requirements=rules, schedule=Schedule(likelihood_steps=1))
    objective.start_from(table)
    student = Table(seed=1)
    assert objective(student, student.collate([Example("x")]), step=1).rewards.parts["closeness"].abs().max() > 1e-3


def test_a_warm_up_learns_the_pairs_as_they_were_given(tiny, terms):
    translator, corpus = tiny(dropout=0), [Example(f"a cat {n}", ["eine Katze"]) for n in range(20)]
    objective, batch = Objective(requirements=[Requirement(1, terms)], schedule=WARM_UP), translator.collate(corpus)
    objective.check(corpus)
    plain = objective.cross_entropy(translator, batch).mean.item()
    assert objective(translator, batch, step=0).metrics["ce_loss"].item() == pytest.approx(plain, rel=1e-6)
