import random
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest
import torch

from seqrl.core.encoded import Prefixes
from seqrl.errors import InputError
from seqrl.records import Example, Sequences
from seqrl.search import SearchOptions, translate
from tests.models.translators.training import SMALL, train
from tests.scripted import fits, outputs_of


@pytest.fixture
def tagger(tiny):
    translator = tiny("marian", tags=["U", "L", "X"]).eval()
    for parameter in translator.model.seqrl_tags.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return translator


def logits_after(translator, output):
    """Those of the next token and of the next tag."""
    targets = Sequences(torch.tensor([[[*output, 0]]]), torch.tensor([[len(output) + 1]]))
    logits = (
        translator.encode(translator.collate([Example("ab")])).force(Prefixes.of(targets))(slice(None))[-1].detach()
    )
    logits[translator.vocabulary.pad] = -torch.inf
    return logits.tensor_split([translator.vocabulary.size])


@pytest.mark.parametrize("topk", [None, 2])
def test_token_and_tag_are_drawn_independently_with_the_examples_settings(tagger, topk):
    def probabilities(logits):
        least = logits.topk(topk).values[-1] if topk else -torch.inf
        return (logits / 1.5).masked_fill(logits < least, -torch.inf).softmax(0).tolist()

    (tokens, tags), (size, eos) = (
        map(probabilities, logits_after(tagger, [])),
        (tagger.vocabulary.size, tagger.vocabulary.eos),
    )
    expected = {(n + size * (g + 1),): tokens[n] * tags[g] for n, g in product(range(size), range(3)) if n != eos}
    searcher = SearchOptions(sampling=True, beam_size=4000, max_len_b=1, min_len=0, seed=0).build()
    found = searcher(tagger.encode(tagger.collate([Example("ab", temperature=1.5, topk=topk)])))
    assert fits(Counter(outputs_of(found)), expected | {(eos,): tokens[eos]})


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"sampling": True, "beam_size": 2}])
def test_greedy_search_feeds_the_best_tag_back_and_scores_the_tokens_alone(tagger, options):
    output, total, size = [], 0.0, tagger.vocabulary.size
    for _ in range(5):
        tokens, tags = logits_after(tagger, output)
        log_probs = tokens.log_softmax(0).index_fill(0, torch.tensor(tagger.vocabulary.eos), -torch.inf)
        output.append(int(log_probs.argmax()) + size * (int(tags.argmax()) + 1))
        total += float(log_probs.max())
    examples = [Example("ab", temperature=0 if "sampling" in options else None), Example("a much longer one")]
    found, _ = translate(tagger, SearchOptions(max_len_b=5, min_len=5, **options).build(), examples)
    assert found.tokens == tagger.vocabulary.spell([n % size for n in output])
    assert found.tags == ["ULX"[n // size - 1] for n in output]
    assert found.score == pytest.approx(0 if "sampling" in options else total / 5, abs=1e-4)
    assert not torch.allclose(logits_after(tagger, [5 + size])[0], logits_after(tagger, [5 + 2 * size])[0])


def test_tags_of_words_spread_over_their_tokens(tagger):
    by_word, by_token = (Example("a", ["ab c"], {"tags": tags}) for tags in ("U X", ["U", "U", "U", "X", "X"]))
    assert torch.equal(*tagger.collate([by_word, by_token]).target.tokens)


@pytest.mark.parametrize(
    ("extra", "problem"),
    [
        ({"tags": "U L X"}, "3 tags, but its target has 5 tokens in 2 words"),
        ({}, "0 tags"),
        ({"tags": "U Q"}, "the tag 'Q'"),
    ],
)
def test_tags_that_do_not_fit_name_their_line(tagger, extra, problem):
    with pytest.raises(InputError, match=rf"a\.tsv:4 .* has {problem}"):
        list(tagger.read([Example("a", ["ab c"], extra, origin="a.tsv:4")]))


def test_a_beam_is_refused(tagger):
    with pytest.raises(InputError, match="takes no beam"):
        translate(tagger, SearchOptions(beam_size=2).build(), ["a"])


def test_a_small_model_learns_letters_and_their_case(tiny):
    """The source spells a capital with an x before the letter. The tokenizer knows no capitals."""
    words = ["".join(letters) for letters in product("abcABC", repeat=3)]
    random.Random(0).shuffle(words)
    corpus = [
        Example(
            "".join("x" * c.isupper() + c.lower() for c in w),
            [w.lower()],
            {"tags": ["L", *("LU"[c.isupper()] for c in w)]},
        )
        for w in words
    ]
    translator = train(tiny(tags=["U", "L"], **SMALL), corpus[30:], steps=400)
    found = translate(translator, SearchOptions(max_len_b=6).build(), [replace(e, extra={}) for e in corpus[:30]])
    cased = ["".join(c.upper() if tag == "U" else c for c, tag in zip(f.text, f.tags[1:], strict=False)) for f in found]
    assert sum(map(str.__eq__, cased, words)) >= 27
