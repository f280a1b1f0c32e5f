import re

import pytest
import torch

from seqrl.errors import InputError
from seqrl.models import AutoTranslator
from seqrl.objective import Objective, SamplingOptions
from seqrl.records import Example, Sequences
from seqrl.requirements import LengthBudget, Requirement
from seqrl.requirements.repair import Repair
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import DoNotTranslate, Length, Markup, Pattern, Placeholders, Reward
from seqrl.search import SearchOptions, Translation, translate, translate_nbest
from tests.scripted import rescore

PREFIX = "translate English to German: "
SOURCES = ["Copy %d files to %s?\n", "Click <b>Save <i>all</i></b> or {key}.", "_Open %(name)s", "No spans here."]
SEARCHES = [
    SearchOptions(max_len_b=25),
    SearchOptions(beam_size=3, nbest=3, max_len_b=25),
    SearchOptions(sampling=True, beam_size=6, nbest=6, temperature=2.0, seed=1, max_len_b=25),
    SearchOptions(max_len_b=2),
]


@pytest.fixture(scope="module")
def german():
    return AutoTranslator("google-t5/t5-small", PREFIX, protect=True).eval()


class Keeps(Reward):
    def __init__(self):
        super().__init__()
        self.seen = []

    def score(self, examples, hypotheses):
        self.seen += zip(examples, hypotheses, strict=True)
        return [len(text) / 100 for text in hypotheses]


def is_whole(source, text):
    return not any(guard.fires(Example(source), text) for guard in (Placeholders(), Markup()))


def test_an_untuned_model_translates_around_the_spans(german):
    found = translate(german, SEARCHES[0].build(), ["Click <b>Save</b> to keep {count} files.", "Cannot open %s\n"])
    assert re.fullmatch(r"Klicken Sie auf <b>\w+</b>,? um \{count\} Dateien zu \w+\.", found[0].text)
    assert found[1].text.endswith("\n")


@pytest.mark.parametrize("search", SEARCHES, ids=["greedy", "beam", "sampling", "cut"])
def test_every_output_has_every_span(german, search):
    for source, outputs in zip(SOURCES, translate_nbest(german, search.build(), SOURCES), strict=True):
        assert all(is_whole(source, one.text) for one in outputs), outputs


@pytest.mark.parametrize("family", ["marian", "gpt2"])
def test_a_random_model_s_outputs_have_them_too(tiny, family):
    found = translate(tiny(family, protect=True).eval(), SEARCHES[2].build(), SOURCES)
    assert all(map(is_whole, SOURCES, (one.text for one in found)))


def test_the_search_itself_bans_a_repeat_and_a_wrong_order(german):
    space, letter, one = german.vocabulary.tokenize(["X1"])[0]
    two = german.vocabulary.tokenize(["X2"])[0][-1]
    encoded = german.encode(german.collate([Example("%s in %s")]))
    rows = [[space, letter, first, space, letter, second] for first in (one, two) for second in (one, two)]
    outputs = Sequences(torch.tensor([rows]), torch.tensor([[6] * 4]))
    scores = rescore(SEARCHES[2].build(), encoded, outputs).log_probs.sum(-1)
    assert scores[0].isfinite().tolist() == [False, True, False, False]


def test_training_sees_stand_ins_and_rewards_see_the_restored_text(german):
    example, reward = Example("Delete <b>%s</b> now\n", ["<b>%s</b> jetzt löschen\n"]), Keeps()
    batch = german.collate([example])
    assert german.vocabulary.texts(batch.target.tokens.tolist()) == ["X1 jetzt löschen"]
    outcome = Objective([reward], search=SamplingOptions(temperature=1.5))(german, batch, 1)
    assert outcome.loss.isfinite()
    assert len(reward.seen) == 4
    [example] = german.with_languages([example])
    assert all(seen == example and "<b>%s</b>" in text and text.endswith("\n") for seen, text in reward.seen)


def test_a_model_remembers_it(tiny, tmp_path):
    tiny(protect_terms=["cat"], protect_pattern=r"\d+").save(tmp_path)
    assert AutoTranslator(str(tmp_path)).as_seen(Example("a cat 12 %s")).source == "a X1 X2 X3"
    assert AutoTranslator(str(tmp_path), protect=False).as_seen(Example("a %s")).source == "a %s"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protect_pattern": "("}, "protect_pattern is no regular expression"),
        ({"protect": False, "protect_terms": ["a"]}, "need protect"),
        ({"protect": True, "wait_k": 2}, "cannot be combined"),
    ],
)
def test_wrong_settings_are_refused(tiny, options, message):
    with pytest.raises(InputError, match=message):
        tiny(**options)


def test_a_length_budget_counts_the_spans_and_not_their_stand_ins(german):
    source, guard = "Cannot open {name_of_the_file} for writing", Length(max_length=36)
    [free] = translate(german, SearchOptions().build(), [source])
    [found] = translate(german, SearchOptions(rules=[LengthBudget(guard)]).build(), [source])
    assert len(free.text) > 36 >= len(found.text) > 30


def test_a_repair_does_not_write_a_protected_term_again():
    german, example = AutoTranslator("google-t5/t5-small", PREFIX, protect_terms=["Firefox"]), Example("Close Firefox")
    rules = Requirements([Requirement(1, DoNotTranslate(["Firefox"])), Requirement(1, Pattern(require="beenden"))])
    [found] = Repair(rules, SearchOptions().build(), 4)(
        german.eval(), [example], [Translation("Firefox schließen", finished=True)]
    )
    assert (found.text.count("Firefox"), "beenden" in found.text) == (1, True)
