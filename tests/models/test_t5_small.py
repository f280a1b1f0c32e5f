"""The real t5-small on the sample corpus, against transformers."""

from importlib.resources import files

import pytest
import torch

from seqrl.data import read_corpus
from seqrl.errors import InputError
from seqrl.models import AutoTranslator
from seqrl.models.tuned.encoded import TunedEncoded
from seqrl.search import SearchOptions
from tests.scripted import outputs_of, rescore


@pytest.fixture(scope="module")
def translator():
    return AutoTranslator("google-t5/t5-small", "translate English to German: ").eval()


@pytest.fixture(scope="module")
def corpus():
    return read_corpus(str(files("seqrl.data") / "sample/train.tsv"))


def no_commas(batch_id, input_ids):
    return NOT_A_COMMA


NOT_A_COMMA = [token for token in range(1, 32000) if token != 6]
RULES = {"no_repeat_ngram_size": 2, "repetition_penalty": 1.3, "bad_words_ids": [[67], [292, 1]]}


@pytest.mark.parametrize(
    ("beam_size", "count", "rules"),
    [(1, 200, {}), (5, 20, {}), (5, 10, RULES), (2, 4, {"prefix_allowed_tokens_fn": no_commas})],
)
@torch.no_grad()
def test_search_equals_generate(translator, corpus, beam_size, count, rules):
    examples = sorted(corpus[:count], key=lambda example: len(example.source))
    settings = {"num_beams": beam_size, "early_stopping": True} if beam_size > 1 else {}
    for start in range(0, count, 50):
        batch = translator.collate(examples[start : start + 50])
        encoded = translator.encode(batch)
        assert type(encoded) is TunedEncoded
        found = SearchOptions(beam_size, min_len=0, **rules).build()(encoded)
        generated = translator.model.generate(
            batch.source.tokens, attention_mask=batch.source.mask, max_new_tokens=200, **settings, **rules
        )
        expected = [tuple(row[1 : row.index(1) + 1]) for row in generated.tolist()]
        assert [outputs_of(found, source)[0] for source in range(len(batch))] == expected


def test_rescoring_gives_the_samplers_log_probabilities(translator, corpus):
    encoded = translator.encode(translator.collate(corpus[:4]))
    searcher = SearchOptions(sampling=True, beam_size=4, temperature=0.9, sampling_topk=20, min_len=3).build()
    samples = searcher(encoded)
    torch.testing.assert_close(rescore(searcher, encoded, samples).log_probs, samples.log_probs, rtol=1e-4, atol=1e-4)


def test_a_text_that_the_tokenizer_would_change_is_refused(translator):
    exact_tokens = translator.vocabulary.exact_tokens
    assert exact_tokens(["Ra\u0308der  hier"], "prefix") == exact_tokens(["Räder hier"], "prefix")
    for text, written in {"5 m²": "5 m2", "<extra_id_0>": ""}.items():
        with pytest.raises(InputError, match=f"turns them into {written!r}"):
            exact_tokens([text], "prefix")
