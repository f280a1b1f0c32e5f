import pytest

from seqrl.languages import closest, find_language, language_of, parse_code


@pytest.mark.parametrize(
    ("code", "tag", "locale"),
    [
        ("DE", "de", "de"),
        ("deu_Latn", "de", "de"),
        ("en_XX", "en", "en"),
        ("pt-br", "pt-BR", "pt_BR"),
        ("es-419", "es-419", "es_419"),
        ("zho_Hant", "zh-Hant", "zh_TW"),
        ("zho_Hans", "zh-Hans", "zh_CN"),
        ("zh-Hant-HK", "zh-Hant-HK", "zh_HK"),
        ("sr@latin", "sr-Latn", "sr@latin"),
        ("sr_RS@latin", "sr-Latn-RS", "sr_RS@latin"),
        ("srp_Cyrl", "sr-Cyrl", "sr"),
        ("ca@valencia", "ca-valencia", "ca@valencia"),
        ("", "", ""),
    ],
)
def test_a_code_is_spelled_for_each_kind_of_file(code, tag, locale):
    assert (parse_code(code).tag, parse_code(code).locale) == (tag, locale)


def test_spellings_of_one_language():
    assert [language_of(code) for code in ("iw", "heb_Hebr", "no", "nob_Latn", "cmn")] == ["he", "he", "nb", "nb", "zh"]


@pytest.mark.parametrize(
    ("code", "known", "of_a_file", "of_a_model"),
    [
        ("en", "EN-us de", "EN-us", "EN-us"),
        ("en-GB", "en-US de", None, "en-US"),
        ("en", "en-US en-GB", None, "en-US"),
        ("eng_Latn", "en-US de", "en-US", "en-US"),
        ("de-ch", "de de_CH", "de_CH", "de_CH"),
        ("de_AT", "de de_CH", "de", "de"),
        ("zho_Hant", "zh-CN en", None, "zh-CN"),
        ("zho_Hant", "zh-CN zh-TW", "zh-TW", "zh-TW"),
        ("zh_TW", "zho_Hans zho_Hant", "zho_Hant", "zho_Hant"),
        ("no", "nob_Latn nno_Latn", "nob_Latn", "nob_Latn"),
        ("it", "de fr", None, None),
    ],
)
def test_a_file_must_have_the_variety_and_a_model_only_the_language(code, known, of_a_file, of_a_model):
    assert (find_language(code, known.split()), closest(code, known.split())) == (of_a_file, of_a_model)
