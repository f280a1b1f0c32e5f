"""A reward as a metric, whole and resampled, against sacreBLEU and against figures worked out by hand."""

import random
from statistics import fmean

import pytest
import sacrebleu
import torch

from seqrl.errors import InputError
from seqrl.records import Example
from seqrl.rewards import (
    BLEU,
    TER,
    WER,
    ChrF,
    ChrFPlusPlus,
    CorpusBLEU,
    ExactMatch,
    Function,
    Guard,
    Guarded,
    Reward,
    TRLFunction,
    WeightedSum,
    corpus_scores,
)
from seqrl.rewards.reward import Scorecard

REFERENCES = [" ".join(map(str, random.Random(n).sample(range(99), 2 + 2 * n))) for n in range(8)]
EXAMPLES = [Example("x", [text]) for text in REFERENCES]
OUTPUTS = [" ".join(text.split()[: 2 + n]) for n, text in enumerate(REFERENCES)]  # sentence n lacks n words


def word_error_rate(outputs, references):
    return 1 - len(" ".join(outputs).split()) / len(" ".join(references).split())


class Longest(Reward):
    def score(self, examples, hypotheses):
        return list(map(len, hypotheses))

    def corpus_score(self, examples, hypotheses):
        return max(map(len, hypotheses))


class Percent(WER):
    def corpus_score(self, examples, hypotheses):
        return 100 * super().corpus_score(examples, hypotheses)


class Squared(ChrF):
    def score(self, examples, hypotheses):
        return [score**2 for score in super().score(examples, hypotheses)]


class On(Guard):
    def __init__(self, *places):
        self.texts = [OUTPUTS[place] for place in places]

    def fires(self, example, hypothesis):
        return hypothesis in self.texts


DEFINITIONS = {
    BLEU(weight=2): lambda o, r: sacrebleu.corpus_bleu(o, [r]).score / 100,
    CorpusBLEU(): lambda o, r: sacrebleu.corpus_bleu(o, [r]).score / 100,
    ChrFPlusPlus(): lambda o, r: sacrebleu.corpus_chrf(o, [r], word_order=2).score / 100,
    TER(): lambda o, r: -sacrebleu.corpus_ter(o, [r]).score / 100,
    WER(weight=-3): lambda o, r: -word_error_rate(o, r),
    ExactMatch(weight=0): lambda o, r: fmean(map(str.__eq__, o, r)),
    Longest(): lambda o, r: max(map(len, o)),
    Percent(): lambda o, r: -100 * word_error_rate(o, r),
    Squared(): lambda o, r: fmean(
        (sacrebleu.sentence_chrf(a, [b]).score / 100) ** 2 for a, b in zip(o, r, strict=True)
    ),
    WeightedSum([WER(weight=2), Longest()], weight=5): lambda o, r: max(map(len, o)) - 2 * word_error_rate(o, r),
    Guarded(WER(weight=2), [On()], floor=-2, weight=5): lambda o, r: -2 * word_error_rate(o, r),
}


@pytest.mark.parametrize("reward", DEFINITIONS, ids=lambda reward: reward.name)
def test_a_corpus_and_a_resample_of_it_score_as_defined(reward):
    assert reward.corpus_score(EXAMPLES, OUTPUTS) == pytest.approx(DEFINITIONS[reward](OUTPUTS, REFERENCES))
    drawn = [0, 0, 0, 2, 3, 5, 5, 6]
    expected = DEFINITIONS[reward]([OUTPUTS[n] for n in drawn], [REFERENCES[n] for n in drawn])
    times = torch.tensor(drawn).bincount(minlength=8).double()
    assert Scorecard(EXAMPLES, OUTPUTS).tally(reward).of(times) == pytest.approx(expected)


def test_a_guard_lowers_a_corpus_score_by_its_share_and_never_raises_it():
    def score(guard, floor):
        return Guarded(WER(), [guard], floor=floor).corpus_score(EXAMPLES, OUTPUTS)

    assert score(On(0, 1), -1) == pytest.approx(-2 / 8 - 6 / 8 * word_error_rate(OUTPUTS[2:], REFERENCES[2:]))
    assert score(On(*range(8)), -1) == -1
    assert max(score(On(place), -0.4) for place in range(8)) <= -word_error_rate(OUTPUTS, REFERENCES)


def test_each_part_scores_each_output_once():
    seen = []
    reward = Guarded(WeightedSum([Function(lambda _, text: seen.append(text) or 1), ChrF()]), [On(1)])
    card = Scorecard(EXAMPLES, OUTPUTS)
    card.run(reward)
    assert card.tally(reward).score > 0
    assert seen == OUTPUTS


def test_guards_that_the_default_floor_would_leave_idle_are_refused():
    with pytest.raises(InputError, match="needs a `floor`"):
        Guarded(TER())


@pytest.mark.parametrize(
    ("reference", "language", "unknown"),
    [("วันนี้ฉันขี่จักรยานไปทำงาน", "tha_Thai", None), ("我今天骑自行车上班", "zh", "cn")],
)
def test_bleu_splits_a_script_without_spaces_or_refuses_it(reference, language, unknown):
    expected = sacrebleu.corpus_bleu([reference[:-1]], [[reference]], tokenize="char").score
    named, unnamed = ([Example("x", [reference], target_lang=code)] for code in (language, unknown))
    assert 100 * BLEU().corpus_score(named, [reference[:-1]]) == pytest.approx(expected)
    assert corpus_scores(unnamed, [reference[:-1]])["bleu"].score == pytest.approx(expected)
    with pytest.raises(InputError, match="without spaces"):
        BLEU().check(unnamed)


def test_unsplit_chinese_is_not_scored_by_words():
    unsplit, split = [Example("x", ["我今天骑自行车上班"])], [Example("x", ["我 今天 骑 自行车 上班"])]
    with pytest.raises(InputError, match="set `target_lang` to zh or ja"):
        TER().check(unsplit)
    for reward in (WER(normalize=False), ChrFPlusPlus()):
        with pytest.warns(UserWarning, match="sentence for one word"):
            reward.check(unsplit)
    TER().check(split)
    TER().check([Example("x", unsplit[0].references, target_lang="zh")])


def prompts_only(prompts):
    return [0] * len(prompts)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda _: Guarded(TER(), floor=0), "'ter' is never above their floor of 0"),
        (lambda _: Guarded(ChrF(), []), "guards is empty"),
        (lambda _: TRLFunction(prompts_only, "solution"), "reference_column has no effect"),
        (lambda folder: TRLFunction(prompts_only, tokenizer=folder), "tokenizer has no effect"),
    ],
)
def test_a_setting_without_effect_is_warned_of(make, named, tiny_folder):
    with pytest.warns(UserWarning, match=named):
        make(str(tiny_folder())).check(EXAMPLES)
