import random
from itertools import combinations

import pytest
import sacrebleu

from seqrl.errors import InputError
from seqrl.records import Example
from seqrl.rewards import BLEU, TER, ChrFPlusPlus, CorpusBLEU, ExactMatch, RougeL, TargetLength, TRLFunction

EXAMPLE = Example("A big dog runs.", ["Ein großer Hund läuft.", "Der große Hund rennt weg."], {"style": "plain"})
TEXTS = ["Ein Hund läuft.", "ein großer hund läuft.", "", "weg rennt Der große Hund da und dort und hier"]


def scores(reward, texts=TEXTS, example=EXAMPLE):
    return reward([example], [texts]).total[0].tolist()


def test_chrf_plus_plus_and_ter_equal_sacrebleus():
    references = EXAMPLE.references
    chrf = [sacrebleu.sentence_chrf(text, references, word_order=2).score / 100 for text in TEXTS]
    assert scores(ChrFPlusPlus()) == pytest.approx(chrf)
    for lowercase in (True, False):
        ter = [sacrebleu.sentence_ter(text, references, case_sensitive=not lowercase).score for text in TEXTS]
        assert scores(TER(lowercase=lowercase)) == pytest.approx([-rate / 100 for rate in ter])
    assert scores(TER(), ["我喜欢狗"], Example("", ["我喜欢猫"], target_lang="zh")) == [-0.25]


def test_rouge_l_equals_brute_force_in_any_script():
    def f_measure(found, wanted):
        parts = [{part for n in range(7) for part in combinations(words, n)} for words in (found, wanted)]
        return 2 * max(map(len, parts[0] & parts[1])) / (len(found) + len(wanted))

    generator = random.Random(0)
    for _ in range(30):
        found, *wanted = (
            generator.choices(["für", "fär", "करता", "करती", "猫"], k=generator.randint(1, 6)) for _ in range(3)
        )
        example = Example("", [" ".join(words) for words in wanted])
        expected = max(f_measure(found, words) for words in wanted)
        assert scores(RougeL(), [", ".join(found).upper(), ""], example) == pytest.approx([expected, 0])


def test_exact_match_ignores_spacing_and_how_accents_are_encoded():
    texts = [" Ein  großer Hund la\u0308uft.", "der große hund rennt weg.", "Ein großer Hund läuft"]
    assert scores(ExactMatch(), texts) == [1, 0, 0]
    assert scores(ExactMatch(lowercase=True), texts) == [1, 1, 0]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [3 / 4, 1, 0, 5 / 10]),
        ({"length": 6}, [3 / 6, 4 / 6, 0, 6 / 10]),
        ({"source_ratio": 2, "unit": "characters"}, [15 / 30, 22 / 30, 0, 30 / 45]),
    ],
)
def test_target_length(options, expected):
    assert scores(TargetLength(**options)) == pytest.approx(expected)
    assert TargetLength(**options).needs_references == (not options)


def test_corpus_bleu_is_what_an_output_adds_to_the_other_sources(examples):
    rows = [["die katze sass da", "die katze"], ["ein hund", "hund ja"], ["wir liefen nach hause", "wir"], ["ja", "a"]]
    found = CorpusBLEU()(examples, rows).total

    def bleu(pairs):
        metric = sacrebleu.BLEU(smooth_method="add-k", effective_order=True)
        return metric.corpus_score([text for _, text in pairs], [[e.references[0] for e, _ in pairs]]).score / 100

    for b, example in enumerate(examples):
        others = [(other, text) for other, row in zip(examples, rows, strict=True) if other != example for text in row]
        expected = [7 * bleu([*others, (example, text)]) - 6 * bleu(others) for text in rows[b]]
        assert found[b].tolist() == pytest.approx(expected, abs=1e-6)
    assert scores(CorpusBLEU()) == pytest.approx(scores(BLEU()))


def test_corpus_bleu_orders_policies_as_the_corpus_score_does_where_sentence_bleu_does_not():
    """Getting the short sentences right wins on the mean of sentence BLEU, but the long ones hold most of the words."""
    short, long = "a b c", " ".join(map(str, range(20)))
    examples = [Example("", [text]) for text in [short, long] * 20]
    for_short, for_long = [short, long.replace("1", "x")] * 20, ["x y z", long] * 20

    def gain(reward):
        means = reward(examples, list(zip(for_short, for_long, strict=True))).total.mean(0)
        return means[1] - means[0]

    corpus = [sacrebleu.corpus_bleu(texts, [[short, long] * 20]).score / 100 for texts in (for_short, for_long)]
    assert gain(CorpusBLEU()) == pytest.approx(corpus[1] - corpus[0], abs=0.02)
    assert gain(BLEU()) < 0 < gain(CorpusBLEU())


def test_corpus_bleu_makes_up_for_a_short_corpus_where_sentence_bleu_prefers_the_short_output():
    """Words past the reference's length only lower sentence BLEU, but they ease the corpus's brevity penalty."""
    reference, cut = "a b c d e f g h i j", "a b c d e f"
    examples = [Example("", [reference]) for _ in range(10)]
    shorter, longer = reference, f"{reference} x y z"
    rows = [[shorter, longer], *[[cut, cut]] * 9]

    def gain(reward):
        return reward(examples, rows).total[0].diff().item()

    corpus = [sacrebleu.corpus_bleu([text, *[cut] * 9], [[reference] * 10]).score for text in (shorter, longer)]
    assert corpus[1] > corpus[0]
    assert gain(BLEU()) < 0 < gain(CorpusBLEU())


def test_a_trl_function_gets_trls_arguments(tiny_folder, tiny):
    def reward(prompts, completions, completion_ids, solution, **columns):
        assert prompts == [EXAMPLE.source] * 2
        assert solution == EXAMPLE.references[:1] * 2
        assert columns == {"style": ["plain"] * 2}
        assert completion_ids == tiny().vocabulary.tokenize(completions)
        return [len(completions[0]), None]

    assert scores(TRLFunction(reward, "solution", tokenizer=tiny_folder()), ["a dog", "no"]) == pytest.approx(
        [5, float("nan")], nan_ok=True
    )


def test_a_trl_function_may_be_asynchronous_and_read_messages():
    async def size(completions):
        return [len(message["content"]) * (message["role"] == "assistant") for [message] in completions]

    reward = TRLFunction(size, conversational=True)
    assert (reward.name, scores(reward)) == ("size", list(map(len, TEXTS)))


def test_a_trl_function_that_needs_a_missing_column_is_refused_before_training():
    with pytest.raises(InputError, match=r"'answer'.*style, target, prompts, completions"):
        TRLFunction(lambda completions, answer, **_: []).check([EXAMPLE])
    optional = TRLFunction(lambda completions, style: [value is None for value in style])
    optional.check([EXAMPLE, Example("no style")])
    assert scores(optional, ["a"], Example("no style")) == [1]
