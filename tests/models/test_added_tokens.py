"""Added characters leave the rest of a model as it was, and can be told apart from the start."""

import pytest
import torch
import transformers as hf

from seqrl.hf.saving import describe_model, export
from seqrl.models import AutoTranslator, LoRA
from seqrl.objective import Objective
from seqrl.protect.characters import unknown_characters
from seqrl.records import Example, Sequences
from seqrl.search import SearchOptions, translate
from tests import naive
from tests.models.tiny_architectures import build
from tests.tiny import PIECES

ADDED = ["ä", "{", "}"]
TEXT = "der bär {ää}"


@pytest.fixture
def folder_of(tiny_folder, tmp_path):
    def folder_of(name):
        if name in ("t5", "t5-gated"):
            return tiny_folder(name)
        if name in ("bert2bert", "t5gemma"):
            model, tokenizer = build(name, tmp_path)
        else:
            tokens = [(token, -1.0) for token in ["<pad>", "</s>", "<unk>", *PIECES, "▁▁", "▁▁▁"]]
            tokenizer = hf.T5Tokenizer(tokens, extra_ids=0)
        if name in ("mt5", "mbart"):
            model = hf.AutoModelForSeq2SeqLM.from_pretrained(tiny_folder(name))
            model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
            model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
        if name == "phi":  # its output layer is untied, and has a bias
            sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
            model = hf.PhiForCausalLM(hf.PhiConfig(vocab_size=len(tokenizer), initializer_range=0.3, **sizes))
            torch.nn.init.normal_(model.lm_head.bias)
        model.save_pretrained(tmp_path / name)
        tokenizer.save_pretrained(tmp_path / name)
        return str(tmp_path / name)

    return folder_of


def logits(model, batch):
    return naive.logits(model.eval(), batch, 0, batch.target.tokens[0].tolist())


@pytest.mark.parametrize("lora", [LoRA(), LoRA(2, embeddings=True)], ids=["full", "lora"])
@pytest.mark.parametrize("name", ["t5", "t5-gated", "mt5", "mbart", "phi", "bert2bert", "t5gemma"])
def test_the_other_tokens_keep_their_logits_also_after_saving_and_export(folder_of, examples, tmp_path, name, lora):
    folder = folder_of(name)
    plain, grown = AutoTranslator(folder), AutoTranslator(folder, add_tokens=ADDED, lora=lora)
    batch, size = plain.collate(examples[:1]), plain.vocabulary.size
    expected = logits(grown.model, batch)
    assert expected.size(1) == grown.vocabulary.size >= size + len(ADDED)
    torch.testing.assert_close(expected[:, :size], logits(plain.model, batch))
    assert len(expected[0, size:].unique()) == grown.vocabulary.size - size

    grown.save(tmp_path / "saved")
    export(describe_model(grown, grown.save_settings), grown.state_dict(), tmp_path / "exported")
    for copy in ("saved", "exported"):
        torch.testing.assert_close(logits(AutoTranslator(str(tmp_path / copy)).model, batch), expected)

    batch = grown.collate([Example(TEXT, [TEXT])])
    written = grown.vocabulary.detokenize(Sequences(batch.target.tokens[:, None], batch.target.lengths[:, None]))
    assert written[0][0].replace(" ", "") == TEXT.replace(" ", "")
    Objective().cross_entropy(grown, batch).mean.backward()
    assert grown.model.get_output_embeddings().weight.grad[size:].abs().amax(1).all()


def test_new_rows_depend_on_no_seed_and_work_with_tags(tiny):
    first = tiny("t5-gated", add_tokens=ADDED)
    torch.manual_seed(1)
    tagged = tiny("t5-gated", add_tokens=ADDED, tags=["U", "L"])
    torch.testing.assert_close(first.model.lm_head.weight, tagged.model.lm_head.weight, rtol=0, atol=0)
    batch = tagged.collate([Example("ä", ["ä {"], extra={"tags": "U L"})])
    assert Objective().cross_entropy(tagged, batch).mean.isfinite()


def test_an_output_layer_that_was_stored_tied_is_tied_again_so_that_its_optimizer_fits(tiny):
    stored, resumed = (tiny("t5-gated", add_tokens=ADDED) for _ in range(2))
    resumed.load_state_dict(stored.state_dict())
    assert resumed.model.lm_head.weight is not resumed.model.shared.weight
    stored.model.tie_weights()  # as release 0.1 did
    resumed.load_state_dict(stored.state_dict())
    torch.optim.AdamW(resumed.parameters()).load_state_dict(torch.optim.AdamW(stored.parameters()).state_dict())
    assert resumed.model.lm_head.weight is resumed.model.shared.weight


def test_t5_small_copies_added_characters_untrained_and_writes_other_sentences_as_before():
    sources = ["The house is small.", "Two dogs play in the snow.", "<b>A man rides a bike.</b>"]
    options = ({}, {"add_tokens": ["{", "}", "<", "Ä", *map(chr, range(0x4E00, 0x4E28))]})  # more than its spare rows
    translators = (AutoTranslator("google-t5/t5-small", "translate English to German: ", **one) for one in options)
    before, after = ([one.text for one in translate(t, SearchOptions().build(), sources)] for t in translators)
    assert after[:2] == before[:2]
    assert (after[2][:3], after[2][-4:]) == ("<b>", "</b>")


def test_thousands_of_untrained_characters_stay_out_of_t5_smalls_sentences():
    sources = ["Two dogs play with an orange toy in tall grass.", "A woman with a pink purse is sitting on a bench."]
    options = ({}, {"add_tokens": list(map(chr, range(0x4E00, 0x4E00 + 2200)))})
    translators = (AutoTranslator("google-t5/t5-small", "translate English to German: ", **one) for one in options)
    before, after = ([one.text for one in translate(t, SearchOptions().build(), sources)] for t in translators)
    assert after == before


FRENCH = "Supprimer «\xa0x\xa0»\xa0? Chargement… l\u2019œil\u202f! 2\xa0m²"


def test_characters_that_the_tokenizer_normalises_away_survive_under_plain_transformers(tmp_path):
    AutoTranslator("google-t5/t5-small", add_tokens=["\xa0", "…", "œ"]).save(tmp_path / "first")
    AutoTranslator(str(tmp_path / "first"), add_tokens=["\u202f", "²", "\xa0"]).save(tmp_path / "second")
    saved, original = map(hf.AutoTokenizer.from_pretrained, (tmp_path / "second", "google-t5/t5-small"))
    assert saved.decode(saved.encode(FRENCH), skip_special_tokens=True) == FRENCH
    assert len(saved) == len(original) + 5
    other = "A ﬁle\twith  wide\u2003gaps\x85and <extra_id_0> ...\r\n"
    assert saved(other) == original(other)


def test_a_multilingual_tokenizer_keeps_its_languages_and_its_no_break_space(tiny, tmp_path):
    tiny("mbart", add_tokens=["\xa0"]).save(tmp_path)
    translator = AutoTranslator(str(tmp_path))
    [tokens] = translator.vocabulary.tokenize(["a\xa0b c"])
    plain = hf.AutoTokenizer.from_pretrained(tmp_path)
    assert (plain.decode(tokens), plain.tgt_lang) == ("a\xa0b c", "de_DE")


def test_adapters_stay_the_only_weights_that_are_trained(tiny):
    translator = tiny(add_tokens=ADDED, lora=LoRA(2))
    assert all("lora_" in name for name, weight in translator.named_parameters() if weight.requires_grad)


def test_an_unknown_character_is_no_eos_in_a_vocabulary_that_is_numbered_as_madlads(tiny_folder, tmp_path):
    pieces = [(piece, -1.0) for piece in ["<unk>", "<s>", "</s>", *PIECES]]
    tokenizer = hf.T5Tokenizer(pieces, pad_token="<s>", extra_ids=0)
    assert unknown_characters(tokenizer, ["a", "☃"]) == ["☃"]
    tokenizer.save_pretrained(tmp_path)
    translator = AutoTranslator(tiny_folder(), tokenizer=str(tmp_path))
    assert translator.collate([Example("a", ["c☃d"])]).target.tokens.tolist() == [[3, 6, 0, 7, 2]]
