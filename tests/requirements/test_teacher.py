import json
import re
from copy import deepcopy
from pathlib import Path

import pytest
import torch

from seqrl.data import read_corpus
from seqrl.errors import InputError
from seqrl.models import AutoTranslator, PerPair
from seqrl.objective import AnchorOptions, Objective, PriceOptions, Schedule, TeacherOptions
from seqrl.objective.counterexamples import counterexamples
from seqrl.records import Example
from seqrl.requirements import Requirement
from seqrl.requirements.repair import Repair
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import DoNotTranslate, Length, Pattern
from seqrl.search import SearchOptions, translate
from tests.requirements.table import TEXTS, Table
from tests.scripted import EOS

WARM_UP = Schedule(likelihood_steps=100)


def taught(*guards, **options):
    rules = [Requirement(1, guard) for guard in guards]
    return Objective(requirements=rules, schedule=WARM_UP, label_smoothing=0, **options)


def token_losses(translator, example):
    [scored] = translate(translator, SearchOptions(score_reference=True).build(), [example])
    return -torch.tensor(scored.token_scores), scored.tokens


def greedy(table):
    return translate(table, SearchOptions().build(), ["x"])[0].text


@pytest.mark.parametrize(
    ("guard", "example", "word", "start"),
    [
        (DoNotTranslate(["cat"]), Example("a cat", ["die cat da"]), "cat", 5),
        (Pattern(require=r"\bdu\b"), Example("you", ["dumm du"]), "du", 6),
    ],
)
def test_only_the_tokens_of_a_wanted_word_count_more(tiny, guard, example, word, start):
    translator = tiny(dropout=0)
    losses, tokens = token_losses(translator, example)
    assert tokens[start : start + len(word)] == list(word)
    wanted = (losses.sum() + 3 * losses[start : start + len(word)].sum()) / len(losses)
    objective = taught(guard, teacher=TeacherOptions(emphasis=3))
    assert objective(translator, translator.collate([example])).loss.item() == pytest.approx(float(wanted), rel=1e-4)


@pytest.mark.parametrize("sentence_avg", [False, True])
def test_a_reference_that_cannot_be_mended_counts_in_full(tiny, sentence_avg):
    translator, examples = tiny(dropout=0), [Example("a cat", ["katze"]), Example("a dog", ["ein hund"])]
    objective = taught(Length(max_length=5), sentence_avg=sentence_avg)
    short, long = (token_losses(translator, example)[0] for example in examples)
    wanted = (short.sum() + long.sum()) / (2 if sentence_avg else len(short) + len(long))
    assert objective(translator, translator.collate(examples)).loss.item() == pytest.approx(float(wanted), rel=1e-4)


def test_a_reference_that_a_search_can_mend_counts_in_full(german):
    objective = taught(Pattern(forbid=r"\.$"))
    given, mended = ([Example("Dog", ["Hund"]), Example("A bike.", [text])] for text in ("Dein Rad.", "Dein Rad"))
    wanted = objective.cross_entropy(german, german.collate(mended)).mean.item()
    assert objective(german, german.collate(given)).loss.item() == pytest.approx(wanted, rel=1e-5)


def test_an_untuned_output_that_fails_gives_way_to_the_likeliest_that_passes():
    start, student, example = Table(), Table(seed=1), Example("x")
    guard = Pattern(forbid=greedy(start)[0])
    objective = taught(guard, teacher=TeacherOptions(widest_beam=16))
    objective.start_from(start)
    passing = {text: p for text, p in zip(TEXTS, start.probabilities(), strict=True) if not guard.fires(example, text)}
    best = max(passing, key=passing.get)
    wanted = -student.probabilities()[TEXTS.index(best)].log() / (len(best) + 1)
    assert objective(student, student.collate([example])).loss.item() == pytest.approx(float(wanted), abs=1e-5)


def test_an_output_that_cannot_be_mended_teaches_nothing():
    objective, student = taught(Pattern(require="z")), Table(seed=1)
    objective.start_from(Table())
    objective(student, student.collate([Example("x")])).loss.backward()
    assert not student.weights.grad.any()


@pytest.mark.parametrize("is_from_table", [False, True])
def test_an_output_that_passes_is_held_by_the_starting_model_s_whole_distribution(tmp_path, is_from_table):
    start, student, example = Table(), Table(seed=1), Example("x")
    objective = taught(Pattern(forbid="z"), anchor=AnchorOptions(weight=2))
    objective.start_from(start)
    if is_from_table:
        objective(student, student.collate([example]))
        Path(tmp_path, "targets.jsonl").write_text(json.dumps(next(objective.teacher.table(start, [example]))))
        [example], objective = read_corpus(tmp_path / "targets.jsonl"), taught(Pattern(forbid="z"))
        assert example.references == [greedy(start)]
        objective.start_from(start)
    tokens = [*start.vocabulary.tokenize([greedy(start)])[0], EOS]
    now, then = (model.logits([tokens[:n] for n in range(len(tokens))]).log_softmax(-1) for model in (student, start))
    wanted = (AnchorOptions.weight if is_from_table else 2) * (now.exp() * (now - then)).sum(-1).mean()
    assert objective(student, student.collate([example])).loss.item() == pytest.approx(wanted.item(), rel=1e-4)


def test_the_teacher_works_once_for_each_source_also_after_a_resume(monkeypatch):
    table, searched, search = Table(), [], Repair.__call__
    monkeypatch.setattr(Repair, "__call__", lambda *given: searched.extend(given[2]) or search(*given))
    first, resumed = (taught(Pattern(forbid=greedy(table)[0])) for _ in range(2))
    loss = first(table, table.collate([Example("x")])).loss
    resumed.load_state_dict(first.state_dict())
    assert resumed(table, table.collate([Example("x", id=7, origin="a.txt:8")])).loss == loss
    assert len(searched) == 1


def test_the_table_shows_what_was_changed_and_what_could_not_be(german):
    objective = taught(Pattern(when="bike", forbid="Fahrr[aä]d", require=r"\bVelos?\b"))
    sources = ["Ten bikes are here.", "Thank you.", "The cargo bike is empty.", "Not yet seen."]
    examples = [Example(source, extra={"limit": "9"}) for source in sources]
    objective(german, german.collate(examples[:3]))
    changed, kept, failing = objective.teacher.table(german, examples)
    assert changed["target"] == changed["untuned"].replace("Fahrräder", "Velos") != changed["untuned"]
    assert kept == {
        "source": "Thank you.",
        "target": "Vielen Dank.",
        "untuned": "Vielen Dank.",
        "limit": "9",
    }
    assert failing["target"] == "" != failing["untuned"]


def drawn(model, guards, source, first, target):
    torch.manual_seed(0)
    rules, example = Requirements([Requirement(1, guard) for guard in guards]), Example(source, [target])
    return [changed.source for _ in range(60) for changed, _ in counterexamples(model, rules, example, first)]


def test_a_counterexample_has_a_similar_word_in_place_of_the_mended_rule_s_cues(german):
    guards = [
        Pattern(when=cue, require=word) for cue, word in [("dog", "Hund"), (r"\bcars?\b", "Wagen"), ("truck", "Z")]
    ]
    sources = drawn(german, guards, "A dog in my car sees cars.", "Ein Hund im Auto.", "Ein Hund im Wagen.")
    words = {re.fullmatch(r"A dog in my (\w+) sees \1\.", source)[1] for source in sources}
    assert not words & {"car", "cars", "truck", "trucks"}
    assert len(words & {"vehicle", "bike", "bus", "van", "taxi", "train", "boat", "wagon", "motorcycle"}) > 1


def test_the_similar_words_are_those_of_the_pair_s_own_model():
    members = [AutoTranslator("google-t5/t5-small", source_lang="en", target_lang=name) for name in ("fr", "de")]
    torch.nn.init.normal_(members[0].model.shared.weight)
    case = [Pattern(when="car", require="Wagen")], "My car.", "Mein Auto.", "Mein Wagen."
    assert drawn(PerPair(members, "en", "de"), *case) == drawn(members[1], *case) != drawn(members[0], *case)


def test_a_counterexample_teaches_nothing_that_another_rule_forbids(german):
    du, texts = (
        Pattern(when=r"\byou\b", forbid="Ihnen", require="dir"),
        ("I help you.", "Ich helfe Ihnen.", "Ich helfe dir."),
    )
    assert drawn(german, [du], *texts)
    assert not drawn(german, [du, Pattern(forbid="Ihnen")], *texts)


def test_a_user_s_guard_never_sees_an_invented_source(german):
    class ByTable(Pattern):
        def applies(self, example):
            return {"I help you.": True}[example.source]

    guards = [Pattern(when=r"\byou\b", require="dir"), ByTable(forbid="z")]
    assert drawn(german, guards, "I help you.", "Ich helfe Ihnen.", "Ich helfe dir.")


@pytest.mark.parametrize("references", [[], ["Ich sehe das Fahrrad heute."]])
def test_a_counterexample_holds_the_word_and_its_article_to_the_starting_model(german, monkeypatch, references):
    monkeypatch.setattr("seqrl.objective.counterexamples._neighbours", lambda *_: ["boat"])
    student, example = deepcopy(german), Example("I see the bike today.", references)
    with torch.no_grad():
        student.model.decoder.final_layer_norm.weight.mul_(0.8)
    objective = taught(Pattern(when="bike", forbid="Fahrrad", require="Velo"), anchor=AnchorOptions(counterexamples=3))
    objective.start_from(german)
    loss = objective(student, student.collate([example]), step=0).terms["anchor_loss"][1]

    [row], tokenizer = objective.teacher.table(german, [example]), german.codec.tokenizer
    inputs = tokenizer("translate English to German: I see the boat today.", text_target=row["target"])
    now, then = (
        model.model(**{name: torch.tensor([ids]) for name, ids in inputs.items()}).logits[0].log_softmax(-1)
        for model in (student, german)
    )
    tokens = tokenizer.convert_ids_to_tokens(inputs["labels"])
    start, pieces = tokens.index("▁das"), 1 + len(tokenizer.tokenize("Velo"))
    wanted = 3 * (now.exp() * (now - then))[start : start + pieces].sum()
    assert loss.mean.item() == pytest.approx(wanted.item() / len(tokens), rel=1e-3)
    assert wanted > 1e-2


def test_without_references_the_starting_model_stays_after_a_warm_up():
    table, rules = Table(), [Requirement(1, Length(max_length=1))]
    objective = Objective(lambda_ratio=1, requirements=rules, schedule=Schedule(likelihood_steps=1))
    objective.start_from(table)
    student = Table(seed=1)
    assert objective(student, student.collate([Example("x")]), step=1).rewards.parts["closeness"].abs().max() > 1e-3


def test_a_price_keeps_to_its_settings():
    table, rules = Table(), [Requirement(1, Pattern(require="z"))]
    objective = Objective(lambda_ratio=1, requirements=rules, prices=PriceOptions(start=0.2, step=0.3, limit=0.7))
    prices = [objective(table, table.collate([Example("x")])).metrics["multiplier/pattern"].item() for _ in range(2)]
    assert prices == pytest.approx([0.5, 0.7])


@pytest.mark.parametrize(
    ("kind", "name"), [(TeacherOptions, "emphasis"), (AnchorOptions, "weight"), (PriceOptions, "start")]
)
def test_a_negative_setting_is_refused_by_name(kind, name):
    with pytest.raises(InputError, match=name):
        kind(**{name: -1})
