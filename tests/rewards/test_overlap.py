import random
from unittest import mock

import pytest
import sacrebleu
from sacrebleu.tokenizers import tokenizer_ja_mecab, tokenizer_ko_mecab

from seqrl.errors import InputError
from seqrl.records import Example
from seqrl.rewards import BLEU, ChrF, corpus_scores
from seqrl.rewards.lexical.sacre import bleu_metric, tokenizer_for

CHINESE, NEARLY = "我今天很想去公园散步。", "我今天很想去公园跑步。"


def random_corpus(outputs_each):
    rng = random.Random(0)

    def sentence(least):
        return " ".join(rng.choices(["the", "The", "cat", "sat,", "on", "mat."], k=rng.randint(least, 9)))

    examples = [Example("source", [sentence(1) for _ in range(rng.randint(1, 3))]) for _ in range(40)]
    return examples, [[sentence(0) for _ in range(outputs_each)] for _ in examples]


@pytest.mark.parametrize(
    ("reward", "metric"),
    [
        (BLEU(), sacrebleu.BLEU(smooth_method="add-k", smooth_value=1, effective_order=True)),
        (BLEU(smooth_method="exp", lowercase=True), sacrebleu.BLEU(lowercase=True, effective_order=True)),
        (
            BLEU(smooth_method="floor", tokenize="char"),
            sacrebleu.BLEU(smooth_method="floor", tokenize="char", effective_order=True),
        ),
        (ChrF(), sacrebleu.CHRF()),
        (ChrF(lowercase=True), sacrebleu.CHRF(lowercase=True)),
    ],
)
def test_scores_and_signatures_equal_sacrebleus(reward, metric):
    examples, outputs = random_corpus(4)
    for example, row, scores in zip(examples, outputs, reward(examples, outputs).total, strict=True):
        expected = [metric.sentence_score(text, example.references).score / 100 for text in row]
        assert scores.tolist() == pytest.approx(expected, abs=1e-6)
        assert reward.signature([example]) == str(metric.get_signature())
    assert reward.signature(examples).startswith("nrefs:var|")


@pytest.mark.parametrize("reward", [BLEU(), BLEU(smooth_method="exp"), BLEU(smooth_method="none"), ChrF()])
def test_a_short_perfect_match_scores_one_and_nothing_scores_zero(reward):
    assert reward.score([Example("source", ["a black cat"])] * 2, ["a black cat", ""]) == [1, 0]


def test_references_are_prepared_once_for_each_example():
    reward = ChrF()
    examples, outputs = random_corpus(4)
    with mock.patch.object(
        reward.metric, "_extract_reference_info", wraps=reward.metric._extract_reference_info
    ) as spy:
        reward(examples, outputs)
    assert spy.call_count == len(examples)


@pytest.mark.parametrize(
    ("codes", "tokenizer"),
    [
        (["zh", "zh_CN", "zh-CN", "ZH", "zho_Hans", "yue_Hant"], "zh"),
        (["ja", "ja_XX", "jpn_Jpan"], "ja-mecab"),
        (["ko", "ko_KR", "kor_Hang"], "ko-mecab"),
        (["de_DE", "jav_Latn", "kon_Latn", "", None], "13a"),
    ],
)
def test_language_codes(codes, tokenizer):
    assert {tokenizer_for(code) for code in codes} == {tokenizer}


def test_each_example_gets_its_languages_tokenizer():
    examples = [Example("source", [CHINESE], target_lang="zho_Hans"), Example("source", [CHINESE], target_lang="de")]
    expected = sacrebleu.sentence_bleu(NEARLY, [CHINESE], smooth_method="add-k", tokenize="zh").score / 100
    assert expected > 0.5
    assert BLEU().score(examples, [NEARLY, NEARLY]) == pytest.approx([expected, 0])
    assert "tok:zh" in BLEU().signature(examples[:1])


@pytest.mark.parametrize("reference", [CHINESE, "きょうはテレビを見ます。"])
def test_unsegmented_references_need_a_language_or_a_tokenizer(reference):
    examples = [Example("source", [reference])]
    with pytest.raises(InputError, match=r"`target_lang`.*`tokenize`"):
        BLEU().check(examples)
    assert "tok:char" in corpus_scores([Example("source", [reference])], [reference])["bleu"].signature
    BLEU(tokenize="char").check(examples)
    BLEU().check([Example("source", [reference], target_lang="zh")])
    BLEU().check([Example("source", ["Die Stadt 北京 ist groß."])])


@pytest.mark.parametrize(("language", "module"), [("ja", tokenizer_ja_mecab), ("ko", tokenizer_ko_mecab)])
def test_a_missing_extra_says_what_to_install(monkeypatch, language, module):
    monkeypatch.setattr(module, "MeCab", None)
    bleu_metric.cache_clear()
    with pytest.raises(InputError, match=rf"pip install 'sacrebleu\[{language}\]'"):
        BLEU().check([Example("source", ["reference"], target_lang=language)])


@pytest.mark.parametrize("option", ["tokenize", "smooth_method"])
def test_an_unknown_setting_lists_the_known_ones(option):
    with pytest.raises(InputError, match=f"{option} must be one of none, .*not 'best'"):
        BLEU(**{option: "best"})


def test_corpus_scores_equal_sacrebleus():
    examples, outputs = random_corpus(1)
    hypotheses = [text for (text,) in outputs]
    streams = [[e.references[n] if n < len(e.references) else None for e in examples] for n in range(3)]
    scores = corpus_scores(examples, hypotheses)
    for name, metric in {"bleu": sacrebleu.BLEU(), "chrf": sacrebleu.CHRF()}.items():
        assert scores[name].score == metric.corpus_score(hypotheses, streams).score > 0
        assert scores[name].signature == str(metric.get_signature())


def test_a_missing_second_reference_does_not_lift_the_brevity_penalty():
    examples = [Example("source", ["a b c d e f g h i j"]), Example("source", ["k l m n", "o p q r"])]
    expected = sacrebleu.corpus_bleu(["a b c d", "k l m n"], [["a b c d e f g h i j", "k l m n"]])
    assert corpus_scores(examples, ["a b c d", "k l m n"])["bleu"].score == expected.score < 50


def test_no_reference_counts_as_an_empty_one():
    hypotheses, stream = ["x y", "a b c d e"], ["", "a b c d e"]
    scores = corpus_scores([Example("source"), Example("source", stream[1:])], hypotheses)
    assert scores["bleu"].score == sacrebleu.corpus_bleu(hypotheses, [stream]).score
    assert scores["chrf"].score == sacrebleu.corpus_chrf(hypotheses, [stream]).score


def test_corpus_bleu_follows_the_language_unless_told_otherwise():
    examples = [Example("source", [CHINESE], target_lang="zh_CN")]
    expected = sacrebleu.corpus_bleu([NEARLY], [[CHINESE]], tokenize="zh").score
    assert corpus_scores(examples, [NEARLY])["bleu"].score == expected
    assert "tok:char" in corpus_scores(examples, [NEARLY], tokenize="char")["bleu"].signature


@pytest.mark.parametrize(
    ("languages", "outputs", "message"),
    [([], 0, "empty"), (["de"], 2, "2 outputs for 1 examples"), (["de", "zh"], 2, "different BLEU tokenizers")],
)
def test_bad_corpora_are_refused(languages, outputs, message):
    with pytest.raises(InputError, match=message):
        corpus_scores([Example("source", ["a"], target_lang=language) for language in languages], ["a"] * outputs)
