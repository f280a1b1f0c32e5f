"""What a tokenizer cannot read is carried through, and what it cannot write is filled in or marked."""

import pytest
import transformers as hf

from seqrl.models import AutoTranslator
from seqrl.protect import put_back, take_out
from seqrl.protect.characters import decode
from seqrl.protect.taking_out import with_stand_ins
from seqrl.records import Example
from seqrl.search import SearchOptions, translate


@pytest.fixture(scope="module")
def t5():
    return AutoTranslator("google-t5/t5-small", "translate English to German: ")


@pytest.fixture(scope="module")
def tokenizer():
    return hf.AutoTokenizer.from_pretrained("google-t5/t5-small")


@pytest.mark.parametrize(
    ("source", "seen"),
    [
        ("Keep it ≤ 5 µm.", "Keep it X1 5 X2."),
        ("It costs ¥1,000.50 or 300₹, not €5.", "It costs X1 or X2, not €5."),
        ("Ask Łukasz Żółć in Kraków.", "Ask X1 X2 in Kraków."),
        ("50 m² of H₂O, and 10² more", "50 X1 of X2, and X3 more"),  # which the tokenizer reads as 102
        ("Windows™ runs", "Windows X1 runs"),
        ("We 👨\u200d👩\u200d👧 live in 東京.", "We X1 live in X2."),
        ("👍🏽 Great job 🎉🇨🇭", "Great job"),
        ("You have %d❤️", "You have X1"),
        ("The cafe\u0301 has a ﬁle", "The cafe\u0301 has a ﬁle"),
        ("· Select all", "Select all"),
        ("They gave $2 million to $1", "They gave $2 million to X1"),
        ("This is _very_ good", "This is _very_ good"),
    ],
)
def test_what_the_tokenizer_would_lose_comes_back(tokenizer, source, seen):
    found = take_out(source, tokenizer=tokenizer)
    assert found.text == seen
    assert tokenizer.unk_token_id not in tokenizer.encode(seen)
    assert put_back(seen, found) == source
    assert not found.is_foreign


def test_an_unknown_apostrophe_or_hyphen_stays_part_of_its_word(tokenizer):
    assert take_out("Don\u00b4t e\u2011mail Bob\u2019s", tokenizer=tokenizer).text == "Don't e-mail Bob\u2019s"


def test_an_ellipsis_and_a_no_break_space_are_spelled_as_in_the_source(tokenizer):
    assert put_back("Lade 10 kg...", take_out("Loading 10\xa0kg…", tokenizer=tokenizer)) == "Lade 10\xa0kg…"
    assert put_back("Lade...", take_out("Loading...", tokenizer=tokenizer)) == "Lade..."


def test_a_tokenizer_of_bytes_needs_no_stand_ins():
    assert take_out("Ask Łukasz ≤ 10² 🎉", tokenizer=hf.ByT5Tokenizer()).text == "Ask Łukasz ≤ 10² 🎉"


def test_a_reference_gets_stand_ins_only_for_what_it_copies(tokenizer):
    found = take_out("Łukasz pays ¥500 🎉", tokenizer=tokenizer)
    assert with_stand_ins("Änderung: ¥500 zahlt Łukasz 🎉", found) == "Änderung: X2 zahlt X1"
    assert with_stand_ins("Łukaszs ¥5000", found) == "Łukaszs ¥5000"


def test_text_that_spells_a_special_token_is_kept(tiny):
    assert tiny("mbart").as_seen(Example("use de_DE here")).source == "use X1 here"


def test_a_files_language_finds_the_models_own_code(tiny):
    assert tiny("nllb", source_lang="en", target_lang="fr_CA").codec.tokenizer.tgt_lang == "fra_Latn"


def test_a_language_tag_is_no_span():
    assert [take_out(f"{tag} a %s").text for tag in (">>fra<<", "<2de>")] == [">>fra<< a X1", "<2de> a X1"]


@pytest.mark.parametrize(
    "text",
    [
        "Ärzte empfehlen Äpfel, und Ältere Öl aus Ägypten.",
        "Öffnen Sie die „Änderungen“ in Österreich.",
        "À partir de Noël, sa sœur naïve met en œuvre un canoë.",
        "Și Țările",
    ],
)
def test_a_gap_in_a_known_word_is_filled(tokenizer, text):
    tokens = tokenizer.encode(text)
    assert tokenizer.decode(tokens, skip_special_tokens=True) != text
    assert decode(tokenizer, tokens) == text


@pytest.mark.parametrize("text", ["\u201alinks", "\u2039l'homme", "Ålesund", "Bjørn", "ein 🎉 Fest"])
def test_any_other_gap_is_not_guessed(tokenizer, text):
    assert "�" in decode(tokenizer, tokenizer.encode(text))


def test_t5_small_loses_no_character_by_default(t5):
    wanted = {
        "Doctors recommend apples.": "Ärzte empfehlen Äpfel.",
        "Changes saved": "Änderungen gespeichert",
        "Contact Łukasz Żółć in Kraków.": "Kontaktieren Sie Łukasz Żółć in Krakau.",
        "The price is ¥500 or ₹300.": "Der Preis ist ¥500 oder ₹300.",
        "Keep it ≤ 5 µm.": "Halten Sie es ≤ 5 µm.",
        "Thank you 🎉": "Vielen Dank 🎉",
    }
    outputs = translate(t5, SearchOptions().build(), list(wanted))
    assert [(output.text, output.gap) for output in outputs] == [(text, False) for text in wanted.values()]


def test_an_output_that_lacks_something_says_so(t5):
    searcher = SearchOptions(score_reference=True).build()
    examples = [
        Example("Ask Bjorn.", ["Frag Bjørn."]),
        Example("保存这个文件", ["X1"]),  # only copied
        Example("Great job %s", ["%s"]),
        Example("Great job %s", ["Gut gemacht %s"]),
        Example("東京", ["X1"]),
    ]
    assert [output.gap for output in translate(t5, searcher, examples)] == [True, True, True, False, False]
