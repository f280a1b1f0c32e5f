import pytest

from seqrl.records import Example
from seqrl.search import Searcher, translate_nbest
from seqrl.search.translations import token_scores


@pytest.mark.parametrize("family", ["t5-gated", "bart", "llama"])
def test_texts_that_share_a_source_score_as_each_does_alone(tiny, family):
    translator, too_long = tiny(family).eval(), "die katze " * 2000
    examples = [
        Example("a dog", ["die katze"]),
        Example("the cat sat on the mat", ["die katze sass", too_long, "die katze lief", "hund"]),
        Example("home", [too_long]),
        Example("the dog ran home", ["hund lief", "hund"]),
    ]
    for example, scores in zip(examples, token_scores(translator, examples, batch_size=2), strict=True):
        assert list(scores) == [text for text in example.references if text != too_long]
        for text in scores:
            [[alone]] = translate_nbest(translator, Searcher(score_reference=True), [Example(example.source, [text])])
            assert scores[text] == pytest.approx(alone.token_scores, abs=1e-4)
