"""Where a text is split into sentences, and how their translations are joined."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqrl.errors import InputError
from seqrl.protect import translate_with
from seqrl.protect.sentences import join, sentences_in
from seqrl.protect.sentences import split as split_as_set

SETTINGS = {"split_sentences": True, "protect": True}


def split(text, language=None, **settings):
    return split_as_set(text, {**SETTINGS, "source_lang": language, **settings})


@pytest.mark.parametrize(
    ("language", "marked"),
    [
        ("en", "Hi. |Can you help me? |Thanks."),
        ("en", "Call me. |John is ok... |I am not (yet). |Bye…"),
        ("en", "hi. |can you help? |thanks"),
        ("en", "It's Tom's. |It's ok. |I don't. |OK."),
        ("en", "Dr. Smith is here. |See No. 5, e.g. Fig. 3. |I said no. |Then I left."),
        ("en", "It takes approx. five days. |Max. %d files. |Apples etc. |Then go."),
        ("en", "J. K. Rowling lives in the U.S. |She writes. |The U.S. Army came."),
        ("en", "1. Open it. |2. Close it. |I have 3. |You have 4."),
        ("en", "Use .NET 4.5 and file.Name now. |Wait... what? |Yahoo! is big."),
        ("en", '"Why?" he asked. |She said "Go." |Then (it was late.) |He left.'),
        ("en", "Saved %s. |%d are left. |See https://a.b/c.D?E. |Or write to A.B@c.de!"),
        ("en", "The order has arrived. 📦 |Open the door!🎉|Done. 👍🏽 |I ❤ New York. 🎉"),
        ("en", "One is\nwrapped, Mr.\nSmith. |Usage:\n  |Three\n\n|Four.\\n|Five.<br/>|Six"),
        ("en", "<b>Note.</b> |Click <i>here. Then</i> go. |<a href='x. Y'>Help</a> is near."),
        ("en", "Run `make. Then` it. |See [A. B](c.md). |Open notes.txt. |_Go."),
        ("de", "Am 3. Oktober z. B. Das ist ca. 5 Euro. |Der 2. Platz. |„Gut.“ |Ja."),
        ("deu_Latn", "Der 2. Platz bzw. Rang. |Gut."),
        ("fr", "M. Dupont est là. |Quoi\u00a0? |« Bien. » |Fin."),
        ("zh", "你好。|你好吗\uff1f|“好。”|谢谢"),
        ("hi", "नमस्ते। |आप कैसे हैं? |ठीक"),
    ],
)
def test_it_cuts_at_the_bars(language, marked):
    parts = split(marked.replace("|", ""), language)
    assert "".join("|" * (place > 0 and place % 2 == 0) + part for place, part in enumerate(parts)) == marked


def test_the_users_own_spans_are_not_cut():
    text = "Try Go! Bikes and [[A. Be. Ce]]. Now."
    assert split(text, protect_terms=["Go! Bikes"], protect_pattern=r"\[\[.*?\]\]")[::2] == [
        "Try Go! Bikes and [[A. Be. Ce]].",
        "Now.",
    ]


def test_tags_around_whole_sentences_stay_between_them():
    text = "<div><p>Title</p><p>Hi. <b>Go.</b></p></div> <i>One. Two.</i>\n"
    parts = split(text)
    assert list(filter(None, parts[::2])) == ["<p>Title</p>", "Hi.", "<b>Go.</b>", "One.", "Two."]
    assert join(parts, parts[::2]) == text


def test_each_branch_of_a_choice_is_split_too():
    parts = split("{n, plural, one {# file} other {# files}} failed. Try again.")
    assert list(filter(None, parts[::2])) == ["{#1} file failed.", "Try again.", "{#13} files failed.", "Try again."]
    assert join(parts, parts[::2]) == "{n, plural, one {# file failed. Try again.} other {# files failed. Try again.}}"


PIECES = ["Hi", "go", ".", "!", " ", "\n", "<b>", "</b>", "<p>", "</p>", "<br>", "%s", '"', "🎉", "\u00a0", "3", "\\n"]


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_nothing_is_lost_between_the_parts(text):
    parts = split(text)
    assert "".join(parts) == join(parts, parts[::2]) == text
    assert not any(word in between for between in parts[1::2] for word in ("Hi", "go", "%s", "3"))


def test_the_space_between_sentences_is_that_of_the_target():
    assert join(split("你好。谢谢。"), ["Hi.", "Thanks."]) == "Hi. Thanks."
    assert join(split("Hi. Thanks."), ["你好。", "谢谢。"]) == "你好。谢谢。"


@pytest.mark.parametrize(
    ("source", "flags", "written", "wanted"),
    [
        ("Half is done. Wait for %s.", "", ["50% fertig.", "Warte auf X1."], "50%% fertig. Warte auf %s."),
        ("<p>You and I. Go.</p>", "", ["Du & ich.", "Los."], "<p>Du &amp; ich. Los.</p>"),
        ("It failed. See {0}.", "java-format", ["C'est raté.", "Voir X1."], "C''est raté. Voir {0}."),
        ("Got %s. Put %d in %s.", "c-format", ["X1 da.", "In X2 tu X1 jetzt."], "%s da. In %d %s tu jetzt."),
    ],
)
def test_a_sentence_has_the_syntax_of_the_text_around_it(source, flags, written, wanted):
    assert translate_with(lambda texts: written, [source], SETTINGS, flags=flags) == [wanted]


def test_a_choice_that_stays_whole_is_not_cut():
    text = "{n, plural, one {A cat. It} other {Cats. They}} ran. Thanks."
    assert split_as_set(text, SETTINGS, hoists=False)[::2] == [text.removesuffix(" Thanks."), "Thanks."]


@pytest.mark.parametrize(
    ("settings", "seen"),
    [
        ({"source_prefix": "to German: "}, "to German: Hi"),
        ({"language_prefixes": {"deu": ">>deu<< ", "fra": ">>fra<< "}, "target_lang": "fr_CA"}, ">>fra<< Hi"),
        ({"prompt": "English: {source} German:"}, "English: Hi German:"),
    ],
)
def test_another_runtime_gets_the_prefix_or_prompt(settings, seen):
    assert translate_with(lambda texts: texts, ["Hi"], settings) == [seen]


def test_a_model_that_another_runtime_cannot_serve_is_refused():
    with pytest.raises(InputError, match="with context"):
        translate_with(lambda texts: texts, ["Hi"], {"context": "sources"})


def test_another_runtime_gets_single_sentences_without_spans():
    seen = []

    def generate(texts):
        seen.extend(texts)
        return [text.upper() for text in texts]

    sources = ["Hi. Open %s in Firefox. Hi.", "", "One"]
    remembered = {"split_sentences": True, "protect": True, "protect_terms": ["Firefox"]}
    assert translate_with(generate, sources, remembered) == ["HI. OPEN %s IN Firefox. HI.", "", "ONE"]
    assert seen == ["Hi.", "Open X1 in X2.", "One"]
    assert translate_with(generate, sources, {}) == [source.upper() for source in sources]


@pytest.mark.parametrize("tag", [">>fra<< ", "<2fr> "])
def test_each_sentence_gets_the_tag_of_the_target_language(tag):
    parts = split(f"{tag}Hi. Go on.")
    assert sentences_in(parts) == [f"{tag}Hi.", f"{tag}Go on."]
    assert join(parts, ["Salut.", "Toi & moi."]) == "Salut. Toi & moi."
