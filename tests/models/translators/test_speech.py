from functools import cache
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers as hf

from seqrl.analysis.significance import compare, reward_measure
from seqrl.data import Corpus, FileFormat
from seqrl.errors import InputError
from seqrl.models import Fusion
from seqrl.models.codecs.speech import load_audio
from seqrl.records import Example
from seqrl.rewards import CER, WER
from seqrl.search import SearchOptions, translate
from tests.scripted import outputs_of
from tests.tiny_others import SPEECH, sound_of


@pytest.mark.parametrize(
    ("family", "options"),
    [("whisper", {}), ("whisper", {"source_lang": "de", "target_lang": "en"}), ("speech2text", {})],
)
def test_greedy_output_equals_that_of_the_saved_folder_in_transformers(tiny, spoken, tmp_path, family, options):
    translator = tiny(family, **options)
    batch = translator.collate(spoken)
    found = SearchOptions(max_len_b=8, min_len=0).build()(translator.encode(batch))
    translator.save(folder := tmp_path / "saved")
    model, processor = hf.AutoModelForSpeechSeq2Seq.from_pretrained(folder), hf.AutoProcessor.from_pretrained(folder)
    for place, example in enumerate(spoken):
        inputs = processor(soundfile.read(example.source)[0], sampling_rate=16_000, return_tensors="pt")
        steps = 8 + (family == "speech2text")  # it counts the language
        generated = model.generate(**inputs, max_new_tokens=steps, return_dict_in_generate=True)["sequences"][
            0
        ].tolist()
        assert generated == [*batch.prompt[0].tolist(), *outputs_of(found, place)[0]]


def test_whisper_never_writes_what_it_was_released_not_to(tiny, spoken):
    translator = tiny("whisper")
    stored, searcher = (
        translator.model.generation_config,
        SearchOptions(sampling=True, beam_size=200, temperature=5.0, max_len_b=2),
    )
    samples = searcher.build()(translator.encode(translator.collate(spoken)))
    firsts, seconds = (set(column.flatten().tolist()) for column in samples.tokens.unbind(-1))
    assert seconds == set(range(translator.vocabulary.size)) - set(stored.suppress_tokens)
    assert firsts == seconds - set(stored.begin_suppress_tokens)


@pytest.mark.parametrize("family", SPEECH)
def test_eos_factor_coverage_alignment_and_fusion_work(tiny, spoken, tmp_path, family):
    translator = tiny(family)

    def search(model=translator, **options):
        return translate(model, SearchOptions(**{"beam_size": 3, "max_len_b": 12} | options).build(), spoken)

    def finished(**options):
        searcher = SearchOptions(sampling=True, beam_size=50, temperature=9.0, max_len_b=6, seed=0, **options).build()
        return int((searcher(translator.encode(translator.collate(spoken))).lengths < 6).sum())

    assert finished(eos_factor=1.0) < finished() / 2
    assert [one.score for one in search(coverage_weight=1.0, min_len=60, max_len_b=60)] != [
        one.score for one in search(min_len=60, max_len_b=60)
    ]
    for one in search(print_alignment="soft"):
        assert one.source_tokens is None
        assert len(one.alignment) == len(one.tokens)
        assert all(0 < sum(row) < 1.001 for row in one.alignment)

    config = hf.GPT2Config(vocab_size=translator.vocabulary.size, n_embd=8, n_layer=1, n_head=1, initializer_range=1.0)
    hf.GPT2LMHeadModel(config).save_pretrained(tmp_path / "lm")
    translator.codec.tokenizer.save_pretrained(tmp_path / "lm")
    plain, fused = (search(Fusion(translator, str(tmp_path / "lm"), weight)) for weight in (0.0, 2.0))
    assert [one.text for one in plain] != [one.text for one in fused]


@pytest.mark.parametrize(
    ("name", "rate", "channels"), [("a.flac", 44_100, 2), ("a.wav", 8_000, 1), ("a.ogg", 48_000, 1)]
)
def test_any_rate_format_and_channels_give_the_same_sound(tmp_path, name, rate, channels):
    soundfile.write(tmp_path / name, np.stack([sound_of("aaaa", rate)] * channels, axis=1), rate)
    found, expected = load_audio(Example(str(tmp_path / name)), 16_000, 30), sound_of("aaaa")
    assert np.corrcoef(found[: len(expected)], expected)[0, 1] > 0.99


def test_paths_start_at_the_manifest(tiny, spoken, tmp_path, monkeypatch):
    (tmp_path / "m.tsv").write_text(f"Source\tAudio\ttarget\nwords\t{Path(spoken[1].source).name} \tein hund\n")
    monkeypatch.chdir(tmp_path.parent)
    [example] = tiny("whisper").read(Corpus(f"{tmp_path.name}/m.tsv").stream(FileFormat(), audio=True))
    assert example.audio_path == spoken[1].source


@pytest.mark.parametrize(
    ("write", "problem"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.write_bytes(b""), "cannot be read"),
        (lambda path: path.write_text("not a sound"), "cannot be read"),
        (lambda path: soundfile.write(path, np.zeros(10), 16_000), "is empty"),
        (lambda path: soundfile.write(path, np.zeros(33_000), 16_000), "lasts 2.06 seconds, and the model takes 2"),
        (
            lambda path: (
                soundfile.write(path, sound_of("abc" * 9), 16_000),
                path.write_bytes(path.read_bytes()[:5000]),
            ),
            "(cannot be read|is cut short)",
        ),
    ],
)
@pytest.mark.parametrize("family", SPEECH)
def test_an_unusable_file_is_named_with_its_line(tiny, tmp_path, family, write, problem):
    write(tmp_path / "bad.flac")
    with pytest.raises(InputError, match=rf"m\.tsv:7: the audio file .*bad\.flac {problem}"):
        list(tiny(family).read([Example("bad.flac", origin=f"{tmp_path}/m.tsv:7")]))


@pytest.mark.parametrize("family", SPEECH)
def test_silence_is_heard_as_any_sound(tiny, tmp_path, family):
    soundfile.write(tmp_path / "a.wav", np.zeros(4000), 16_000)
    assert torch.cat(tiny(family).collate([Example(str(tmp_path / "a.wav"))]).audio).isfinite().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source_lang": "xx"}, "source_lang must be one of the model's languages"),
        ({"target_lang": "de"}, "Whisper translates into English only"),
        ({"wait_k": 3}, "wait_k does not apply to a speech model"),
    ],
)
def test_settings_that_whisper_cannot_follow_are_refused(tiny, options, message):
    with pytest.raises(InputError, match=message):
        tiny("whisper", **options)


def test_without_the_extra_the_message_says_what_to_install(tiny, monkeypatch):
    tiny("whisper")
    monkeypatch.setitem(__import__("sys").modules, "soxr", None)
    with pytest.raises(InputError, match=r"pip install 'seqrl\[speech\]'"):
        tiny("whisper")


@cache
def edits(found, wanted):
    if not found or not wanted:
        return len(found) + len(wanted)
    rest = edits(found[1:], wanted[1:]) + (found[0] != wanted[0])
    return min(rest, edits(found[1:], wanted) + 1, edits(found, wanted[1:]) + 1)


def test_error_rates_follow_their_definition():
    references, outputs = ["the cat sat on the mat", "a dog", "we ran"], ["the cat on a mat mat", "", "we ran far away"]
    examples = [Example("", [text]) for text in references]
    for reward, units in ((WER(), lambda text: tuple(text.split())), (CER(normalize=False), str)):
        counts = [(edits(units(a), units(b)), len(units(b))) for a, b in zip(outputs, references, strict=True)]
        assert reward.score(examples, outputs) == pytest.approx([-wrong / length for wrong, length in counts])
        assert reward.corpus_score(examples, outputs) == pytest.approx(
            -sum(c[0] for c in counts) / sum(c[1] for c in counts)
        )
    [result] = compare(reward_measure(WER(), examples), [[outputs]], resamples=1)
    assert result.mean == pytest.approx(WER().corpus_score(examples, outputs))
    assert WER().score([Example("", ["no", "A dog."])] * 2, ["a dog", "..."]) == [0, -1]
    assert WER(normalize=False).score([Example("", ["A dog."])], ["a dog"]) == [-1]
    assert (WER().name, CER().name) == ("wer", "cer")
