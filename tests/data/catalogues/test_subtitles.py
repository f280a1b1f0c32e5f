import html
import re
from pathlib import Path
from random import Random

import pytest
import srt
import webvtt

from seqrl.data import read_corpus
from seqrl.errors import InputError
from seqrl.records import Example
from seqrl.rewards import Length
from tests.data.catalogues.samples import SEEDS, cue, fill, opened, phrase, save, sources

WORDS = ["we", "go", "home,", "Größe", "it's", "100%", "<b>very much</b> so"]


def parsed(path):
    """Each cue's id, times and text."""
    text = Path(path).read_text(encoding="utf-8-sig")
    if str(path).endswith("srt"):
        return [(one.index, one.start, one.end, one.content) for one in srt.parse(text)]
    return [(one.identifier, one.start, one.end, one.raw_text) for one in webvtt.from_string(text)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("suffix", ["srt", "vtt"])
def test_round_trip(suffix, seed):
    rng, cues, sentences = Random(seed), [], []
    for _ in range(6):
        parts = [phrase(rng, WORDS, " \n").lower() for _ in range(rng.randint(1, 3))]
        parts[-1] += "."
        style = rng.choice(["{}", "<i>{}</i>", "<v Jo>{}" if suffix == "vtt" else "{{\\an8}}{}"])
        sentences.append((" ".join(parts).replace("\n", " "), len(parts), style))
        cues += [style.format(part) for part in parts]
    text = "".join(cue(n, one, seconds=rng.randint(1, 3)) for n, one in enumerate(cues, start=1))
    if suffix == "vtt":
        text = "WEBVTT\n\nSTYLE\n::cue { color: red }\n\nNOTE mine\n\n" + re.sub(r",(000)", r".\1", text)
        text = text.replace(".000\n", ".000 align:left\n")
    newline = rng.choice(["\n", "\r\n"])
    name = save(f"a.{suffix}", text, rng.choice(["utf-8", "utf-8-sig"]), newline)
    catalogue = opened(name)
    assert b"-->" not in catalogue.filled({})  # no cue passes for translated
    assert sources(catalogue) == [source for source, _, _ in sentences]

    texts = [f"Eins R&D drei {source.replace('go', 'gehen wir')}" for source in sources(catalogue)]
    path = fill(catalogue, texts, ["misses it"])
    assert set(re.findall(rb"\r?\n", path.read_bytes())) == {newline.encode()}
    assert [one[:3] for one in parsed(path)] == [one[:3] for one in parsed(name)]
    written = (one[3] for one in parsed(path))
    for text, (_, count, style) in zip(texts, sentences, strict=True):
        around = re.escape(style.format("@")).replace("@", "(.+)")
        shares = [re.fullmatch(around, next(written), re.DOTALL)[1] for _ in range(count)]
        assert html.unescape(" ".join(shares)).split() == text.split()
        assert all(share.count("<b>") == share.count("</b>") for share in shares)
    if suffix == "vtt":
        kept = "R&amp;D", "NOTE mine", "color: red", "align:left"
        assert list(map(path.read_text().count, kept)) == [6, 1, 1, len(cues)]


def test_speakers_titles_sounds_and_pauses_end_a_unit():
    texts = [
        "- Who is it?\n- Me, and",
        "my dog.",
        "Part Two",
        "We went",
        "[door slams]",
        "♪",
        "<i>so we</i>\n<i>ran</i>",
    ]
    text = "".join(cue(n, one) for n, one in enumerate(texts)) + cue(30, "far away")
    catalogue = opened(save("a.srt", text))
    wanted = ["Who is it?", "Me, and my dog.", "Part Two", "We went", "[door slams]", "so we ran", "far away"]
    assert sources(catalogue) == wanted
    written = [one[3] for one in parsed(fill(catalogue, ["Wer?", "Ich, und mein Hund.", *"abcde"]))]
    assert written == ["- Wer?\n- Ich,", "und mein Hund.", "a", "b", "c", "♪", "<i>d</i>", "e"]


@pytest.mark.parametrize(
    ("translation", "shares", "note"),
    [
        ("aa bb cc dd ee ff gg hh", ["aa bb", "cc dd ee ff gg hh"], ""),
        ("我们今天一起回家", ["我们", "今天一起回家"], ""),
        ("Heim", ["Heim", "Heim"], "the translation has too few words"),
        ("<i>a\n\n00:00:01,000 --> 00:00:02,000", ["a 00:00:01,000", "-> 00:00:02,000"], "styles"),
    ],
)
def test_a_sentence_is_shared_out_by_time(translation, shares, note):
    catalogue = opened(save("a.srt", cue(1, "We go", 0, 1) + cue(2, "home.", 1, 3)))
    notes = []
    written = [one[3] for one in parsed(fill(catalogue, [translation], into=notes))]
    assert written == shares or (note == "styles" and " ".join(written) == " ".join(shares))
    assert note in " ".join(notes)


def test_a_line_of_spaces_does_not_end_a_webvtt_cue():
    text = "WEBVTT\nKind: captions\n\n00:01.000 --> 00:02.000\n \nHello there.\n \n00:03.000 --> 00:04.000\nBye.\n"
    assert sources(opened(save("a.vtt", text))) == ["Hello there.", "Bye."]


@pytest.mark.parametrize(("translation", "is_noted"), [("x" * 20, False), ("x" * 21, True)])
def test_a_cue_that_is_too_fast_to_read_gets_a_note(translation, is_noted):
    fill(opened(save("a.srt", cue(1, "Go.", seconds=1))), [translation], into=(notes := []))
    assert notes == ["21 characters are too many to read in 1.0 seconds"] * is_noted


def test_characters_per_second():
    [example] = read_corpus(save("a.srt", cue(1, "We go", 0, 1) + cue(2, "home.", 1, 2)))
    guard = Length(max_per_second=3.5)
    assert (example.extra["duration"], guard.limits(example)) == (3, (0, 11))  # nobody sees the space between cues
    texts = "<i>012</i> 3456789", "012 3456789a", "0123 45"
    assert [guard.fires(example, text) for text in texts] == [False, True, True]
    assert guard.limits(Example("a", extra={"Duration": "2,0"})) == (0, 7)
    for extra, message in [({}, "no limit in a column 'duration'"), ({"duration": "long"}, "number of seconds")]:
        with pytest.raises(InputError, match=message):
            guard.check([Example("a", extra=extra)])


def test_an_empty_line_does_not_end_an_srt_cue():
    catalogue = opened(save("a.srt", cue(1, "The train is late,\n\nso we will walk.") + cue(2, "The road is long.")))
    assert sources(catalogue) == [content.replace("\n\n", " ") for *_, content in parsed("a.srt")]
    assert [content for *_, content in parsed(fill(catalogue, ["Wir gehen.", "Weit."]))] == ["Wir gehen.", "Weit."]


def test_the_times_of_words_are_left_out_with_a_note():
    text = "WEBVTT\n\n00:01.000 --> 00:04.000\nWe <00:02.000>ride\n\n00:04.000 --> 00:05.000\nat <00:00:04.200>dusk.\n"
    catalogue = opened(save("a.vtt", text))
    assert sources(catalogue) == ["We ride at dusk."]
    assert "<" not in fill(catalogue, ["Wir fahren am Abend."], into=(notes := [])).read_text()
    assert notes == ["the times of single words are left out"]


@pytest.mark.parametrize(
    ("translation", "whole"),
    [
        ("Cliquez tout de suite « Sauvegarder maintenant ».", "« Sauvegarder"),
        ("Cliquez sur « Sauvegarder » pour ne rien perdre ici.", "Sauvegarder »"),
        ("Voulez-vous le sauvegarder ? Cliquez ici pour le faire.", "sauvegarder ?"),
        ("Envoyez le fichier à Google Drive ou à votre serveur.", "Google Drive"),
    ],
)
def test_no_line_breaks_inside_french_punctuation_or_a_name(translation, whole):
    [(*_, content)] = parsed(fill(opened(save("a.srt", cue(1, "Save it\nnow.", seconds=5))), [translation]))
    assert (content.count("\n"), whole in content) == (1, True)
