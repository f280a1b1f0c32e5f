from dataclasses import replace
from itertools import pairwise

import pytest
import torch

from seqrl.errors import InputError
from seqrl.models import Ensemble
from seqrl.objective import Objective
from seqrl.records import Example, WaitK
from seqrl.search import SearchOptions, translate, translate_stream
from tests import naive

SEARCH = SearchOptions(max_len_b=14, min_len=13)


@pytest.mark.parametrize("name", ["t5", "marian", "bart", "mbart", "nllb"])
@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("k", [1, 3])
def test_a_step_depends_on_exactly_the_tokens_that_have_been_read(tiny, name, tuned, k):
    translator = tiny(name, wait_k=k, source_prefix="say ", tuned=tuned)
    sources = ["abcdefgh", *("abcdefgh"[:place] + "zz zzzzzz" for place in (3, 4, 6))]
    first, *others = translate(translator, SEARCH.build(), sources)
    for place, other in zip((3, 4, 6), others, strict=True):
        unchanged = place + 1 - k + 1  # the steps that see no more than the space and those letters
        assert other.tokens[:unchanged] == first.tokens[:unchanged]
        assert other.token_scores[:unchanged] == pytest.approx(first.token_scores[:unchanged], abs=1e-5)
        assert other.token_scores[unchanged] != pytest.approx(first.token_scores[unchanged], abs=1e-5)


def test_the_prefix_and_the_context_are_visible_from_the_start(tiny):
    translator = tiny(wait_k=1, context="sources")
    examples = [
        Example("a b", source_prefix=p, context=[c]) for p, c in (("so it ", "ab"), ("so is ", "ab"), ("so it ", "ac"))
    ]
    scores = [round(one.token_scores[0], 5) for one in translate(translator, SEARCH.build(), examples)]
    assert len(set(scores)) == 3
    assert translator.collate(examples).wait_k.lengths.tolist() == [4] * 3


@pytest.mark.parametrize("name", ["t5", "nllb"])
def test_both_paths_give_one_gradient_and_a_large_k_gives_the_plain_models(tiny, examples, name):
    def gradient(**options):
        translator = tiny(name, source_prefix="say ", **options).eval()
        return naive.flat(
            naive.gradients(Objective().cross_entropy(translator, translator.collate(examples)).mean, translator)
        )

    assert naive.relative_error(gradient(wait_k=2), gradient(wait_k=2, tuned=False)) < 1e-4
    assert naive.relative_error(gradient(wait_k=99), gradient()) < 1e-4
    assert naive.relative_error(gradient(wait_k=2), gradient()) > 0.01


@pytest.mark.parametrize("k", [1, 3, 20])
def test_average_lagging_follows_its_definition(k):
    def lagging(source, written):
        read = [min(k + step, source) for step in range(written)]
        read = read[: read.index(source) + 1] if source in read else read
        return sum(seen - step * source / written for step, seen in enumerate(read)) / len(read)

    sources, lengths = [1, 5, 12], [1, 4, 12, 30]
    found = WaitK(k, torch.zeros(3), torch.tensor(sources)).lags(torch.tensor([lengths] * 3))
    torch.testing.assert_close(found, torch.tensor([[lagging(s, n) for n in lengths] for s in sources]))


@pytest.mark.parametrize("ensemble", [False, True])
@pytest.mark.parametrize("size", [1, 4])
def test_a_stream_writes_the_whole_sources_translation_as_early_as_it_may(tiny, ensemble, size):
    translator, source = tiny("marian", wait_k=3, source_prefix="say "), "the cat sat on it"
    if ensemble:
        translator = Ensemble([translator, tiny("marian", wait_k=3, source_prefix="say ", random_weights=True)])
    searcher = replace(SEARCH, max_len_b=20, min_len=19, bad_words_ids=[[1], [2]]).build()  # one letter for each token
    pieces = [source[start : start + size] for start in range(0, len(source), size)]
    texts = list(translate_stream(translator, searcher, iter(pieces)))
    assert texts[-1] == translate(translator, searcher, [source])[0].text
    assert all(later.startswith(earlier) for earlier, later in pairwise(texts))
    for count, text in enumerate(texts[:-1], start=1):
        tokens_read = "".join(pieces[:count]).rfind(" ") + 1
        assert len(text) == max(0, tokens_read - 3 + 1)


def test_what_cannot_wait_is_refused(tiny):
    with pytest.raises(InputError, match="needs a translator with wait_k"):
        next(translate_stream(tiny(), SEARCH.build(), ["a"]))
    with pytest.raises(InputError, match="differ in: wait_k"):
        Ensemble([tiny(wait_k=1), tiny(wait_k=2)])
    with pytest.raises(InputError, match="wait_k must be at least 1"):
        tiny(wait_k=0)


def test_a_model_that_ignores_the_mask_is_refused(tiny, monkeypatch):
    monkeypatch.setattr("seqrl.models.generic.bias_hiding", lambda hidden, dtype: torch.zeros_like(hidden, dtype=dtype))
    with pytest.raises(InputError, match="sees source tokens that have not been read"):
        tiny(wait_k=2, tuned=False)


def test_a_stream_keeps_a_minimum_length_that_grows_with_the_source(tiny):
    translator, source = tiny("marian", wait_k=1), "the cat sat on the mat"
    searcher = SearchOptions(min_len_a=0.5, word_reward=-20.0).build()
    *_, last = translate_stream(translator, searcher, list(source))
    assert last == translate(translator, searcher, [source])[0].text
