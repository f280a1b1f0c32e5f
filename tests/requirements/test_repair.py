import pytest

from seqrl.models import AutoTranslator
from seqrl.records import Example
from seqrl.requirements import Requirement
from seqrl.requirements import repair as module
from seqrl.requirements.repair import ATTEMPTS, Attempt, Repair
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import DoNotTranslate, Length, Pattern
from seqrl.search import Searcher, SearchOptions, Translation, translate_nbest
from tests.requirements.table import TEXTS, Table


@pytest.fixture(scope="module")
def german():
    return AutoTranslator("google-t5/t5-small", "translate English to German: ").eval()


def chosen(monkeypatch, guards, source, first, candidates):
    """What a repair makes of these results, of which the first is the likeliest."""
    results = [Translation(text, True, score=-0.1 * rank) for rank, text in enumerate(candidates)]
    monkeypatch.setattr(module, "translate_nbest", lambda _, __, examples, size: [results] * len(examples))
    repair = Repair(Requirements([Requirement(1, guard) for guard in guards]), Searcher())
    [found] = repair(Table(), [Example(source)], [[Translation(first, True)]])
    return found and found.text


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "guard", [Pattern(forbid="[ab]"), Pattern(require="cb"), Length(max_length=1), Length(min_ratio=2)], ids=range(4)
)
def test_a_repair_is_the_likeliest_output_that_passes(seed, guard):
    table, example, searcher = Table(seed), Example("x"), SearchOptions(beam_size=2, len_penalty=0).build()
    passing = {text: p for text, p in zip(TEXTS, table.probabilities(), strict=True) if not guard.fires(example, text)}
    failed = [Translation(text, finished=True) for text in ("zz", "z", *TEXTS) if guard.fires(example, text)]
    [found] = Repair(Requirements([Requirement(1, guard)]), searcher)(table, [example], [failed])
    assert found.text == max(passing, key=passing.get)


def test_a_repair_writes_a_term_that_the_model_never_would_or_gives_up(tiny):
    translator, searcher = tiny("marian", protect=False).eval(), SearchOptions(max_len_b=12).build()
    examples = [Example("a zyx"), Example("a abcdefghijklmnopq"), Example("a Ä")]
    repair = Repair(Requirements([Requirement(1, DoNotTranslate(["zyx", "abcdefghijklmnopq", "Ä"]))]), searcher)
    found, too_long, unwritable = repair(translator, examples, translate_nbest(translator, searcher, examples))
    assert "zyx" in found.text.split()
    assert too_long is unwritable is None
    translator = tiny("marian").eval()  # protect carries what it cannot write
    [carried] = repair(translator, examples[2:], translate_nbest(translator, searcher, examples[2:]))
    assert "Ä" in carried.text.split()


def test_a_word_that_the_model_does_not_know_takes_the_place_of_the_forbidden_one(german):
    rules = Requirements([Requirement(1, Pattern(forbid="Fahrr[aä]d", require=r"(?i)\bXoquils?\b"))])
    first = [[Translation("Ich sehe drei Fahrräder, aber keines ist frei.", True)]]
    [found] = Repair(rules, Searcher(), ATTEMPTS[:1])(german, [Example("I see three bikes, but none is free.")], first)
    assert found.text in [f"Ich sehe drei {form}, aber keines ist frei." for form in ("Xoquil", "Xoquils")]


@pytest.mark.parametrize(
    ("forbid", "source", "wanted"),
    [
        (r"\W$", "A dog runs.", "Ein Hund läuft"),
        (r"\.$", "It costs 3.50 euros.", "Es kostet 3,50 Euro"),
        (r"\.$", "Mr. J. Smith is here.", "Herr J. Smith ist hier"),
        ("!", "Thank you very much!", "Vielen Dank."),
    ],
)
def test_a_final_mark_is_left_out_and_any_other_is_replaced(german, forbid, source, wanted):
    rules, searcher = Requirements([Requirement(1, Pattern(forbid=forbid))]), Searcher()
    first = [[Translation(wanted.removesuffix(".") + source[-1], True)]]
    [found] = Repair(rules, searcher, ATTEMPTS[:1])(german, [Example(source)], first)
    assert found.text == wanted


def test_a_faithful_search_keeps_the_words_that_the_model_would_not_choose(german):
    guard = Pattern(forbid="Entgelt", require="Gebühr")
    repair = Repair(Requirements([Requirement(1, guard)]), Searcher(), ATTEMPTS[:1])
    examples = [Example("We charge a fee if you leave your bike at the station.")]
    first = [[Translation("Wir berechnen ein Entgelt, wenn du dein Rad an der Radstation lässt.", True)]]
    [free], [faithful] = (repair(german, examples, first, faithful=is_faithful) for is_faithful in (False, True))
    assert "dein Rad" not in free.text
    assert faithful.text == "Wir berechnen eine Gebühr, wenn du dein Rad an der Radstation lässt."


def test_a_required_word_of_several_tokens_is_found_too(german):
    repair = Repair(Requirements([Requirement(1, Pattern(require=r"(?i)\bKundenservice\b"))]), Searcher(), ATTEMPTS[:1])
    [found] = repair(german, [Example("Call the hotline.")], [[Translation("Rufen Sie die Hotline an.", True)]])
    assert "Kundenservice" in found.text


@pytest.mark.parametrize("pattern", ["^[A-Z]", "[0-9]{2}", r"^\p{Lu}", r"(?P<name>\w\w)"])
def test_a_pattern_s_syntax_is_no_word_to_include(pattern):
    assert not Pattern(require=pattern).advise(Example("a"), "").spare_words


def test_a_source_whose_advice_cannot_be_followed_costs_the_others_no_second_search(tiny, monkeypatch):
    translator, searcher, sizes = tiny("marian").eval(), SearchOptions(max_len_b=12).build(), []
    examples = [Example("a zyx"), Example("a abcdefghijklmnopq"), Example("zyx a")]
    first, encode = translate_nbest(translator, searcher, examples), translator.encode
    monkeypatch.setattr(translator, "encode", lambda batch, **own: sizes.append(len(batch)) or encode(batch, **own))
    rules = Requirements([Requirement(1, DoNotTranslate(["zyx", "abcdefghijklmnopq"]))])
    found = Repair(rules, searcher)(translator, examples, first)
    assert [one is not None for one in found] == [True, False, True]
    assert sizes == [3, 1, 1]


def test_a_pull_brings_a_wanted_word_in_with_its_verb(german):
    rules = Requirements([Requirement(1, Pattern(forbid=r"\b(Sie|Ihnen|Ihr\w*)\b", require=r"\b(du|dir|deine)\b"))])
    examples = [Example("Can you help me?"), Example("Thanks for your help.")]
    first = [[Translation("Ja.", True)]] * 2  # which shows no forbidden word
    found = Repair(rules, Searcher(), [Attempt(4, pull=3)])(german, examples, first)
    assert [one.text for one in found] == ["Kannst du mir helfen?", "Vielen Dank für deine Hilfe."]
    assert Repair(rules, Searcher(), [Attempt(1, pull=0)])(german, examples[1:], first[1:]) == [None]


def test_a_shorter_output_keeps_what_it_can_and_is_never_the_source(monkeypatch):
    source, first, guards = "Is that the last bus?", "Ist das wohl der letzte Bus?", [Length(max_length=23)]
    assert chosen(monkeypatch, guards, source, first, ["Ist das so?", "Ist das der letzte Bus?"]).endswith("Bus?")
    assert chosen(monkeypatch, guards, source, first, [source]) is None


def test_an_output_that_misses_fewer_requirements_is_a_repair(monkeypatch):
    guards = [Length(max_length=3), Length(max_length=1)]
    assert chosen(monkeypatch, guards, "x", "abcd", ["abcde", "abc"]) == "abc"
    assert chosen(monkeypatch, guards, "x", "abcd", ["abc", "a"]) == "a"
    assert chosen(monkeypatch, guards, "x", "ab", ["abc"]) is None
