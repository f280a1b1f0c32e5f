import pytest

from seqrl.models import AutoTranslator
from seqrl.records import Example
from seqrl.requirements import Requirement
from seqrl.requirements import repair as repair_module
from seqrl.requirements.repair import Repair
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import DoNotTranslate, Length, Pattern, Terms
from seqrl.search import Searcher, SearchOptions, Translation, translate
from seqrl.search.sentences import Split
from tests.requirements.table import TEXTS, Table


def mended(translator, guards, source, first=None, is_reference=False, widest_beam=4):
    [first] = [Translation(first, True)] if first else translate(translator, Searcher(), [source])
    repair = Repair(Requirements([Requirement(1, guard) for guard in guards]), Searcher(), widest_beam)
    [output] = repair(translator, [Example(source)], [first], is_reference)
    return output and output.text


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "guard", [Pattern(forbid="[ab]"), Pattern(require="cb"), Length(max_length=1), Length(min_ratio=2)], ids=range(4)
)
def test_a_repair_is_the_likeliest_output_that_passes(seed, guard):
    table, example, searcher = Table(seed), Example("x"), SearchOptions(beam_size=2, len_penalty=0).build()
    passing = {text: p for text, p in zip(TEXTS, table.probabilities(), strict=True) if not guard.fires(example, text)}
    repair = Repair(Requirements([Requirement(1, guard)]), searcher, 32)
    [output] = repair(table, [example], [Translation("", finished=False)])
    assert output.text == max(passing, key=passing.get)


def test_a_repair_writes_a_term_that_the_model_never_would_or_gives_up(tiny):
    translator, searcher = tiny("marian", protect=False).eval(), SearchOptions(max_len_b=12).build()
    examples = [Example("a zyx"), Example("a abcdefghijklmnopq"), Example("a Ä")]
    repair = Repair(Requirements([Requirement(1, DoNotTranslate(["zyx", "abcdefghijklmnopq", "Ä"]))]), searcher)
    found, too_long, unwritable = repair(translator, examples, translate(translator, searcher, examples))
    assert "zyx" in found.text.split()
    assert too_long is unwritable is None
    translator = tiny("marian").eval()  # protect carries what it cannot write, which then needs no search
    [carried] = translate(translator, searcher, examples[2:])
    assert ("Ä" in carried.text.split(), repair(translator, examples[2:], [carried])) == (True, [None])


@pytest.mark.parametrize(
    ("source", "first", "wanted"),
    [
        ("I see three bikes.", "Ich sehe drei Fahrräder.", "Ich sehe drei Xoquils."),
        ("Wait with your bike.", "Warten Sie mit Ihrem Fahrrad.", "Warten Sie mit Ihrem Xoquil."),
        ("How heavy is an e-bike?", "Wie schwer ist ein E-Fahrrad?", "Wie schwer ist ein E-Xoquil?"),
        ("The bike station is full.", "Die Fahrradstation ist voll.", "Die Xoquil-Station ist voll."),
        ("Can I keep the cargo bike?", "Kann ich das Frachtrad behalten?", None),
    ],
)
def test_a_word_that_the_model_does_not_know_goes_only_where_the_forbidden_one_was(german, source, first, wanted):
    assert mended(german, [Pattern(forbid="Fahrr[aä]d", require=r"(?i)\bXoquils?\b")], source, first) == wanted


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
    assert mended(german, [Pattern(forbid=forbid)], source, wanted.removesuffix(".") + source[-1]) == wanted


@pytest.mark.parametrize(("require", "wanted"), [("Gebühr", "eine Gebühr"), (r"\bXoquil\b", "ein Xoquil")])
def test_a_reference_keeps_the_words_that_the_model_would_not_choose(german, require, wanted):
    source = "We charge a fee if you leave your bike at the station."
    text = "Wir berechnen {}, wenn du dein Rad an der Radstation lässt.".format
    assert mended(german, [Pattern(forbid="Entgelt", require=require)], source, text("ein Entgelt"), True) == text(
        wanted
    )


def test_a_word_takes_anothers_place_in_a_reference_without_a_search(german, monkeypatch):
    searched, search = [], repair_module.translate_nbest
    monkeypatch.setattr(repair_module, "translate_nbest", lambda *given: searched.extend(given[2]) or search(*given))
    guard, source = Pattern(forbid=r"\bHerr\b", require=r"\bMann\b"), "An old man admires the view."
    text = "Ein betagter {0} bestaunt das Panorama.".format
    assert mended(german, [guard], source, text("Herr"), is_reference=True) == text("Mann")
    assert not searched
    mended(german, [Pattern(forbid="Sie", require=r"\bdu\b")], "Can you come?", "Können Sie kommen?", is_reference=True)
    assert searched  # "Können du" is wrong


def test_a_word_is_not_replaced_inside_another_that_the_rule_allows():
    text = "A man and many Germans."
    advice = Pattern(forbid=r"\bman\b", require=r"\bbloke\b").advise(Example("x"), text)
    assert advice.replaced(text, "bloke") == "A bloke and many Germans."


@pytest.mark.parametrize(
    ("forbid", "word", "source", "first", "wanted"),
    [
        ("Entgelt", "Gebühr", "We charge a fee.", "Wir berechnen ein Entgelt.", "Wir berechnen eine Gebühr."),
        ("Hund", "Dogge", "A dog runs.", "Ein Hund läuft.", "Eine Dogge läuft."),
        ("Fahrrad", "Velo", "The bike is broken.", "Das Fahrrad ist kaputt.", "Das Velo ist kaputt."),
    ],
)
def test_a_word_that_replaces_another_in_an_output_gets_its_own_article(german, forbid, word, source, first, wanted):
    assert mended(german, [Pattern(forbid=forbid, require=rf"\b{word}\b")], source, first) == wanted


@pytest.mark.parametrize(
    ("first", "wanted"),
    [
        ("Il dort dans une voiture.", "Il dort dans un char."),
        ("Il dort dans une char.", "Il dort dans un char."),
        ("Il sort d'une char.", "Il sort d'un char."),
        ("Il sort de la char.", "Il sort du char."),
    ],
)
def test_a_forbidden_article_is_replaced_and_not_dropped(first, wanted):
    french = AutoTranslator("google-t5/t5-small", target_lang="fr").eval()
    guard = Pattern(forbid=r"voiture|\b(une|la) char\b", require=r"\bchar\b")
    source = "He sleeps in a car." if "dort" in first else "He gets out of the car."
    assert mended(french, [guard], source, first) == wanted


def test_a_sign_takes_a_word_s_place_in_a_reference_whose_other_words_the_model_dislikes(german):
    source, reference = "As an apology you get 3 euros of credit.", "Als Entschuldigung erhältst du 3 Euro Guthaben."
    guard = Pattern(forbid="Euro", require="€")
    assert mended(german, [guard], source, reference, is_reference=True) == reference.replace("Euro", "€")


def test_a_search_finds_a_shorter_wording(german):
    source = "A man with a red life jacket sits in a small boat."
    wanted = "Ein Mann mit roter Lebensjacke sitzt in einem kleinen Boot."
    assert mended(german, [Length(max_length=62)], source, widest_beam=8) == wanted


@pytest.mark.parametrize(
    ("source", "lie"),
    [
        ("But playing can be tough.", "Aber es kann hart sein."),
        (
            "A man holding a small child who is wearing a backpack.",
            "Ein Mann hat ein kleines Kind, das einen Rucksack trägt.",
        ),
    ],
)
def test_a_shorter_wording_that_has_lost_a_word_is_refused(german, source, lie):
    assert mended(german, [Length(max_length=len(lie))], source) != lie


def test_a_required_word_of_several_tokens_is_found_too(german):
    source, first, word = "Call the hotline.", "Rufen Sie die Hotline an.", r"(?i)\bKundenservice\b"
    assert "Kundenservice" in mended(german, [Pattern(require=word)], source, first)


@pytest.mark.parametrize("pattern", ["^[A-Z]", "[0-9]{2}", r"^\p{Lu}", r"(?P<name>\w\w)"])
def test_a_pattern_s_syntax_is_no_word_to_include(pattern):
    assert not Pattern(require=pattern).advise(Example("a"), "").spare_words


def test_a_source_whose_advice_cannot_be_followed_costs_the_others_no_second_search(tiny, monkeypatch):
    translator, searcher, sizes = tiny("marian").eval(), SearchOptions(max_len_b=12).build(), []
    examples = [Example("a zyx"), Example("a abcdefghijklmnopq"), Example("zyx a")]
    firsts, encode = translate(translator, searcher, examples), translator.encode

    def counting(batch, **options):
        sizes.extend([len(batch)] if batch.target is None else [])  # or it is scored, and not searched
        return encode(batch, **options)

    monkeypatch.setattr(translator, "encode", counting)
    rules = Requirements([Requirement(1, DoNotTranslate(["zyx", "abcdefghijklmnopq"]))])
    outputs = Repair(rules, searcher, widest_beam=32)(translator, examples, firsts)
    assert [output is not None for output in outputs] == [True, False, True]
    assert sizes == [3, 1, 1]


@pytest.mark.parametrize(
    ("source", "wanted"),
    [("Can you help me?", "Kannst du mir helfen?"), ("Thanks for your help.", "Vielen Dank für deine Hilfe.")],
)
def test_a_pull_brings_a_wanted_word_in_with_its_verb(german, source, wanted):
    guard = Pattern(forbid=r"\b(Sie|Ihnen|Ihr\w*)\b", require=r"\b(du|dir|deine)\b")
    assert mended(german, [guard], source) == wanted


def test_french_labels_keep_their_meaning_and_their_capital(tmp_path):
    french = AutoTranslator("google-t5/t5-small", "translate English to French: ").eval()
    terms = "source\ttarget\nfolder\tdossier|dossiers\nlocation\templacement\ndownload\ttélécharger\n"
    (tmp_path / "terms.tsv").write_text(terms)
    guards = [Pattern(when="^Choose", forbid=r"^\w+ez\b"), Terms(str(tmp_path / "terms.tsv"))]
    wanted = {
        "Choose Folder": "Choisir le dossier",
        "Location unknown": "Emplacement inconnu",
        "Download": "Télécharger",
    }
    assert {source: mended(french, guards, source) for source in wanted} == wanted
    assert mended(french, [Length(max_length=16)], "No Results Found", widest_beam=8) in (None, "Aucun résultat")


def test_the_first_search_s_other_outputs_must_keep_the_meaning_too(german):
    texts = ["Das ist ja nun nicht der letzte Bus.", "Das ist der letzte Bus.", "Das ist nicht der letzte Bus."]
    outputs = [Translation(text, True, score=-0.1 * rank) for rank, text in enumerate(texts)]
    repair = Repair(Requirements([Requirement(1, Length(max_length=30))]), Searcher())
    assert repair.lines(german, [Split.whole(Example("That is not the last bus."))], [[outputs]]) == outputs[2:]


def test_an_output_that_misses_fewer_requirements_is_a_repair():
    table, never = Table(), Pattern(require="z")
    assert len(mended(table, [Length(max_length=1), never], "x", "ab", widest_beam=32)) == 1
    assert mended(table, [Length(max_length=2), never], "x", "ab", widest_beam=32) is None
