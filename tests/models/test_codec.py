"""Added characters, and examples that bring their own prefix and languages."""

from dataclasses import replace

import pytest
import torch

from seqrl.errors import InputError
from seqrl.models import AutoTranslator
from seqrl.objective import Objective
from seqrl.records import Example, Sequences

TEXT = "der bär señor ää ä"


def written_back(translator):
    target = translator.collate([Example("a", [TEXT])]).target
    return translator.vocabulary.detokenize(Sequences(target.tokens[:, None], target.lengths[:, None]))[0][0]


@pytest.mark.parametrize("name", ["t5", "t5-gated", "mbart", "mbart50", "nllb"])
def test_added_characters_are_written_inside_words_also_after_saving(tiny, examples, tmp_path, name):
    plain, translator = tiny(name), tiny(name, add_tokens=["ä", "a", "ñ"])
    assert plain.unknown(["a", "ä", "ñ"]) == ["ä", "ñ"]
    translator.save(tmp_path)
    loaded = AutoTranslator(str(tmp_path))
    assert written_back(plain) != written_back(translator) == written_back(loaded) == TEXT
    for part in (lambda batch: batch.source.tokens, lambda batch: batch.prompt):
        assert len({str(part(one.collate(examples))) for one in (plain, translator, loaded)}) == 1
    batch = translator.collate([Example(TEXT, [TEXT])])
    torch.testing.assert_close(*(Objective().cross_entropy(one.eval(), batch).mean for one in (translator, loaded)))


def test_a_tokenizer_that_cannot_take_a_character_says_so(tiny):
    with pytest.raises(InputError, match="add_tokens cannot add ä to a M2M100Tokenizer"):
        tiny("m2m100", add_tokens=["ä"])


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("t5", {"source_prefix": "zz "}),
        ("mbart", {"source_lang": "de_DE", "target_lang": "fr_XX"}),
        ("m2m100", {"source_lang": "de", "target_lang": "cs"}),
        ("nllb", {"source_lang": "deu_Latn", "target_lang": "fra_Latn"}),
    ],
)
def test_an_examples_own_settings_act_as_the_translators_would(tiny, examples, name, own):
    usual, other, example = tiny(name), tiny(name, **own), examples[0]
    mixed = usual.collate([replace(example, **own), example])
    for row, alone in enumerate([other.collate([example]), usual.collate([example])]):
        assert mixed.source.tokens[row, : mixed.source.lengths[row]].tolist() == alone.source.tokens[0].tolist()
        assert mixed.prompt[row].tolist() == alone.prompt[0].tolist()
    assert not torch.equal(*mixed.source.tokens)
