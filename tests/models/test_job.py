"""Which models count as translating between languages, and what follows from that."""

import json
from shutil import copytree

import pytest
from transformers import AutoConfig, AutoTokenizer

from seqrl.errors import InputError
from seqrl.models import AutoTranslator, Ensemble
from seqrl.models.settings import require_known_job

GERMAN = "translate English to German: "


def defaults(translator):
    return bool(translator.layout.get("protect")), translator.splits_sentences


@pytest.mark.parametrize(
    ("family", "settings", "expected"),
    [
        ("t5", {"source_prefix": GERMAN}, (True, True)),
        ("t5", {"source_prefix": "<2de> "}, (True, True)),
        ("t5", {"language_prefixes": {"de": "a "}, "target_lang": "de"}, (True, True)),
        ("t5", {"source_lang": "en", "target_lang": "de"}, (True, True)),
        ("marian", {}, (True, True)),
        ("nllb", {}, (True, True)),
        ("gpt2", {"prompt": "Übersetze ins Deutsche: {source}"}, (True, True)),
        ("gpt2", {"prompt": "English: {source}\nGerman:"}, (True, True)),
        ("t5", {}, (False, False)),
        ("t5", {"target_lang": "de"}, (False, False)),  # which may only pick BLEU's tokenizer
        ("t5", {"source_prefix": "summarize: ", "source_lang": "en", "target_lang": "de"}, (False, False)),
        ("t5", {"source_prefix": "translate English to SQL: "}, (False, False)),
        ("mbart", {"target_lang": "en_XX"}, (False, False)),
        ("gpt2", {"prompt": "Rewrite this politely: {source}"}, (False, False)),
        ("whisper", {"source_lang": "de", "target_lang": "en"}, (False, False)),
        ("t5", {"source_prefix": GERMAN, "wait_k": 2}, (False, False)),
        ("t5", {"source_prefix": GERMAN, "tags": ["a", "b"]}, (False, False)),
        ("t5", {"source_prefix": GERMAN, "context": "sources"}, (True, False)),
        ("t5", {"source_prefix": GERMAN, "protect": False}, (False, True)),
        ("t5", {"source_prefix": GERMAN, "split_sentences": False}, (True, False)),
        ("t5", {"split_sentences": True}, (False, True)),
    ],
)
def test_the_job_decides(tiny, family, settings, expected):
    assert defaults(tiny(family, **settings)) == expected


def test_a_saved_model_remembers_both_until_it_gets_another_job(tiny, tmp_path):
    tiny(source_prefix=GERMAN).save(tmp_path)
    saved = json.loads((tmp_path / "config.json").read_text())["seqrl"]
    assert saved["protect"] is saved["split_sentences"] is True
    assert not AutoTranslator(str(tmp_path), "summarize: ").splits_sentences
    assert defaults(AutoTranslator(str(tmp_path), wait_k=2)) == (False, False)
    assert defaults(AutoTranslator(str(tmp_path), context="sources")) == (True, False)

    tiny(source_prefix=GERMAN, protect=False, split_sentences=False).save(tmp_path)
    assert defaults(AutoTranslator(str(tmp_path), "translate English to French: ")) == (False, False)


def test_a_catalogue_asks_for_a_translation(tiny):
    for translator, expected in [
        (Ensemble([tiny(), tiny()]), (True, True)),
        (tiny(protect=False), (False, True)),
        (tiny(split_sentences=False), (True, False)),
        (tiny(context="sources"), (True, False)),
    ]:
        translator.expect_catalogues()
        assert defaults(translator) == expected
    with pytest.raises(InputError, match="protect cannot be combined with wait_k"):
        tiny(wait_k=2).expect_catalogues()


@pytest.mark.parametrize(("family", "settings"), [("t5", {"context": "sources"}), ("whisper", {})])
def test_splitting_is_refused_where_it_cannot_work(tiny, family, settings):
    with pytest.raises(InputError, match="split_sentences"):
        tiny(family, split_sentences=True, **settings)


def test_t5_takes_its_own_prefix_for_the_target_language(tiny_folder, tmp_path):
    folder, saved = str(copytree(tiny_folder(), tmp_path / "t5")), str(tmp_path / "saved")
    config = AutoConfig.from_pretrained(folder)
    config.task_specific_params = {"translation_en_to_de": {"prefix": GERMAN}}
    config.save_pretrained(folder)
    assert AutoTranslator(folder, target_lang="de_DE").layout["source_prefix"] == GERMAN
    assert AutoTranslator(folder, "", target_lang="de").layout["source_prefix"] == ""
    assert AutoTranslator(folder, source_lang="fr", target_lang="de").layout["source_prefix"] == ""
    AutoTranslator(folder).save(saved)  # it has learned to do without
    assert AutoTranslator(saved, target_lang="de").layout["source_prefix"] == ""


@pytest.mark.parametrize(
    ("family", "settings", "languages"),
    [
        ("t5", {"source_prefix": GERMAN}, ("en", "de")),
        ("t5", {"source_prefix": GERMAN, "target_lang": "de_CH"}, ("en", "de_CH")),
        ("gpt2", {"prompt": "You are to translate into formal French: {source}"}, (None, "fr")),
        ("gpt2", {"prompt": "Translate into Norwegian: {source}", "target_lang": "nb"}, (None, "nb")),
        ("gpt2", {"prompt": "Translate to German, and keep links to English pages: {source}"}, (None, None)),
        ("gpt2", {"prompt": "Reply to German customers: {source}"}, (None, None)),
    ],
)
def test_an_instruction_names_the_languages(tiny, family, settings, languages):
    translator = tiny(family, **settings)
    assert (translator.source_lang, translator.target_lang) == languages


def test_a_new_prefix_replaces_a_saved_language_and_refuses_a_given_one(tiny, tmp_path):
    tiny(source_prefix=GERMAN).save(tmp_path)
    assert AutoTranslator(str(tmp_path), "translate English to French: ").target_lang == "fr"
    with pytest.raises(InputError, match="target_lang is fr, but the prefix or prompt asks for German"):
        AutoTranslator(str(tmp_path), target_lang="fr")


def test_marian_knows_its_languages(tiny_folder, tmp_path):
    folder = str(copytree(tiny_folder("marian"), tmp_path / "marian"))
    AutoTokenizer.from_pretrained(folder, source_lang="deu", target_lang="eng").save_pretrained(folder)
    translator = AutoTranslator(folder)
    assert (translator.source_lang, translator.target_lang) == ("de", "en")
    other = AutoTranslator(folder, target_lang="fr")  # training may teach it
    with pytest.raises(InputError, match="translates into en"):
        require_known_job(other.codec.settings, other.model.config, other.codec.tokenizer)
