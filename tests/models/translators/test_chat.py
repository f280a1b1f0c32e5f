"""Chat models as they are, and a sentence's rules in the prompt."""

import json
from collections import Counter

import pytest
import torch
import transformers as hf

from seqrl.errors import InputError
from seqrl.models import AutoTranslator, HFTranslator
from seqrl.records import Example, Sequences
from seqrl.search import SearchOptions
from seqrl.search.policy import policy_of
from tests import naive
from tests.scripted import fits, outputs_of
from tests.tiny_others import CHAT, SMALL, causal

THINKS = CHAT + "{% if add_generation_prompt and enable_thinking is false %}[]{% endif %}"
RULES = "use [{terms}]\nat most {max_length}\n{source}"


def chat_model(template=CHAT, **options):
    model, tokenizer = causal(hf.LlamaConfig, chat=True, **SMALL)
    tokenizer.chat_template = template
    return HFTranslator(model, tokenizer, **options)


def prompts(translator, *sources):
    """The texts that the tokenizer gets. The tiny one lacks digits."""
    texts, tokenizer = [], translator.codec.tokenizer
    translator.codec.tokenizer = type("Spy", (), {"__getattr__": lambda _, name: getattr(tokenizer, name)})()
    type(translator.codec.tokenizer).__call__ = lambda _, *own, **rest: texts.extend(own) or tokenizer(*own, **rest)
    translator.collate([source if isinstance(source, Example) else Example(source) for source in sources])
    translator.codec.tokenizer = tokenizer
    return texts[0]


def test_a_system_prompt_comes_first_and_thinking_is_off():
    [text] = prompts(chat_model(THINKS, system_prompt="be brief"), "hi")
    assert text == "<start>s\nbe brief<end><start>u\nhi<end><start>a\n[]"
    assert prompts(chat_model(THINKS, thinking=True), "hi") == ["<start>u\nhi<end><start>a\n"]


def test_a_saved_model_keeps_the_thinking_that_it_was_trained_with(tmp_path):
    chat_model(THINKS).save(tmp_path)
    assert prompts(AutoTranslator(str(tmp_path)), "hi")[0].endswith("[]")
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"seqrl": {}}))  # as release 0.1 wrote it
    assert not prompts(AutoTranslator(str(tmp_path)), "hi")[0].endswith("[]")


def test_each_sentence_gets_its_own_terms_and_limit_also_from_a_saved_folder(tiny, tmp_path):
    glossary = tmp_path / "terms.tsv"
    glossary.write_text("source\ttarget\ncat\tkatze|kater\nmat\tmatte\n")
    length = {"max_ratio": 1.5, "ignore_up_to": 7}
    options = {"prompt": RULES, "prompt_glossary": str(glossary), "prompt_length": length, "protect": True}
    tiny("llama", chat=False, **options).save(tmp_path / "model")
    glossary.unlink()
    first, second, third = prompts(AutoTranslator(str(tmp_path)), "cats on a mat", "{terms}", "a %(long_name)s")
    assert first == "use [cat = katze; mat = matte]\nat most 19\ncats on a mat"
    assert "\n" not in second
    assert third.startswith("at most 22\na ")
    assert "long_name" not in third


def test_a_field_that_nothing_fills_does_not_reach_the_model(tiny):
    assert prompts(tiny("llama", chat=False, prompt=RULES), "hi") == ["hi"]


def test_a_source_that_looks_like_a_field_stays_text(tiny):
    translator = tiny("llama", chat=False, prompt="{max_length} {source}", prompt_length={"column": "room"})
    assert prompts(translator, Example("{max_length}", extra={"room": 9})) == ["9 {max_length}"]


def test_any_stop_token_ends_a_sample(tiny, examples):
    translator = tiny("llama").eval()
    batch, vocabulary = translator.collate(examples[:1]), translator.vocabulary
    assert vocabulary.other_ends == (0,)
    with torch.no_grad():
        translator.model.lm_head.weight[0] = translator.model.lm_head.weight[vocabulary.eos] * 0.9
        probabilities = (naive.logits(translator.model, batch, 0, [0])[-1] / 3).softmax(0).tolist()
    expected = {(token,): probability for token, probability in enumerate(probabilities) if token}
    expected[vocabulary.eos,] += probabilities[0]
    searcher = SearchOptions(sampling=True, beam_size=20_000, temperature=3, min_len=0, max_len_b=1, seed=0).build()
    assert fits(Counter(outputs_of(searcher(translator.encode(batch)))), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chat": False, "system_prompt": "a"}, "system_prompt needs a model with a chat template"),
        ({"prompt_length": {"max_ratio": 2}}, "prompt_length needs {max_length} in the prompt"),
        ({"prompt": RULES, "prompt_length": {"ratio": 2}}, "prompt_length takes the options of the guard Length"),
        ({"template": "{{ raise_exception('No system role') }}", "system_prompt": "a"}, "No system role. Put the"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        chat_model(**options)


def test_the_divergence_and_a_beams_scores_count_every_stop_token(tiny, examples):
    translator, start = tiny("llama").eval(), tiny("llama").eval()
    batch, eos = translator.collate(examples[:1]), translator.vocabulary.eos
    with torch.no_grad():
        chances = [naive.logits(start.model, batch, 0, [0])[-1].softmax(0)]
        translator.model.lm_head.weight[0] = 2 * start.model.lm_head.weight[chances[0].argmax()]
        chances.append(naive.logits(translator.model, batch, 0, [0])[-1].softmax(0))
    old, new = (torch.cat([own[1:eos], own[eos : eos + 1] + own[0]]) for own in chances)
    sampler, output = (
        SearchOptions(sampling=True, min_len=0).build(),
        Sequences(torch.tensor([[[5]]]), torch.tensor([[1]])),
    )
    policies = [policy_of(one.encode(batch)) for one in (translator, start)]
    divergence = policies[0].score(output, sampler, start=policies[1]).kl.sum()
    assert divergence.item() == pytest.approx((new * (new / old).log()).sum().item(), rel=1e-3)
    assert divergence > 0.1
    found = SearchOptions(beam_size=2, min_len=0, max_len_b=1).build()(translator.encode(batch))
    torch.testing.assert_close(found.log_probs[0, :, 0], chances[1].log().topk(2).values, atol=1e-4, rtol=1e-4)


def test_a_new_prompt_takes_back_the_saved_options_that_it_does_not_use(tiny, tmp_path):
    tiny("llama", prompt="{max_length} {source}", prompt_length={"max_length": 9}, system_prompt="a").save(tmp_path)
    assert prompts(AutoTranslator(str(tmp_path), prompt="{source}", chat=False), "hi") == ["hi"]
    assert prompts(AutoTranslator(str(tmp_path), system_prompt=""), "hi")[0].startswith("<start>u\n9 hi")


def test_a_mistyped_column_of_limits_gets_a_warning(tiny, caplog):
    translator = tiny("llama", prompt="{max_length} {source}", prompt_length={"column": "rom"})
    translator.collate([Example("a", extra={"room": 9}, origin="in.tsv:2")])
    assert "no limit in a column 'rom'" in caplog.text
