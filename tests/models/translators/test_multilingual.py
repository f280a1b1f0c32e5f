from dataclasses import replace

import numpy as np
import pytest

from seqrl.data.batching import Batching
from seqrl.errors import InputError
from seqrl.models import AutoTranslator, PerPair
from seqrl.records import Example
from seqrl.search import SearchOptions, translate

SEARCHER = SearchOptions(max_len_b=6).build()
PREFIXES = {"de": "to german ", "fr": "to french "}


@pytest.mark.parametrize("kind", ["prefixes", "tokens", "models"])
def test_each_sentence_is_translated_as_by_a_model_for_its_pair_alone(tiny, examples, kind):
    if kind == "prefixes":
        alone, one = (
            {code: tiny(source_prefix=text) for code, text in PREFIXES.items()},
            tiny(language_prefixes=PREFIXES),
        )
    elif kind == "tokens":
        alone, one = {code: tiny("nllb", target_lang=code) for code in ("deu_Latn", "fra_Latn")}, tiny("nllb")
    else:
        alone = {
            code: tiny(name, source_lang="en", target_lang=code) for code, name in (("de", "marian"), ("fr", "gpt2"))
        }
        one = PerPair(list(alone.values()))
    corpus = [replace(example, target_lang=code) for example in examples for code in alone]
    expected = [translate(alone[example.target_lang], SEARCHER, [example.source])[0] for example in corpus]
    found = translate(one, SEARCHER, corpus)
    assert [f.tokens for f in found] == [f.tokens for f in expected]
    assert [f.score for f in found] == pytest.approx([f.score for f in expected], abs=1e-4)


def test_an_unknown_language_names_its_line(tiny):
    router = PerPair([tiny(source_lang="en", target_lang=code) for code in PREFIXES])
    for translator in (tiny(language_prefixes=PREFIXES), tiny("nllb"), router):
        with pytest.raises(InputError, match=r"a\.tsv:9 .*target_lang.*'xx'"):
            list(translator.read([Example("a", origin="a.tsv:9", target_lang="xx")]))
    with pytest.raises(InputError, match="must pick one of the pairs en-de, en-fr"):
        translate(router, SEARCHER, ["a"])


@pytest.mark.parametrize("max_tokens", [None, 12])
def test_training_batches_hold_one_group_and_every_example_once(max_tokens):
    groups, lengths = np.random.default_rng(0).integers(1, 4, (2, 50))
    epoch = Batching([20, 30], 8, max_tokens and lengths, max_tokens, groups=groups).epoch(0, 0)
    batches = [epoch.batch(number) for number in range(len(epoch))]
    assert sorted(np.concatenate(batches)) == list(range(50))
    assert all(len(set(groups[batch])) == 1 for batch in batches)
    assert [groups[batch[0]] for batch in batches] != sorted(groups[batch[0]] for batch in batches)


def test_language_prefixes_replace_a_saved_prefix(tiny, tmp_path):
    tiny(source_prefix="say ").save(tmp_path)
    models = AutoTranslator(str(tmp_path), language_prefixes=PREFIXES), tiny(source_prefix=PREFIXES["fr"])
    assert len({str(model.collate([Example("a", target_lang="fr")]).source) for model in models}) == 1
