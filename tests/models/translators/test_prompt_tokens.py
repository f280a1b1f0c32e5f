"""A decoder-only model gets the tokens that its own template gives, on any day, and its reasoning is no output."""

from string import ascii_lowercase

import pytest
import torch
import transformers as hf

from seqrl.models import AutoTranslator, HFTranslator
from seqrl.records import Example, Sequences
from seqrl.search import SearchOptions, translate
from tests.tiny_others import CHAT, SMALL

INST = "[INST] {{ messages[0].content }} [/INST]{% for m in messages[1:] %} {{ m.content }}<end>{% endfor %}"
OPENS = CHAT + "{% if add_generation_prompt %}<think>\n{% endif %}"
SWITCHED = (
    "{% for m in messages %}<start>{{ m.role[0] }}\n{% if m.role == 'assistant' %}<think>\n\n</think>\n\n{% endif %}"
    "{{ m.content }}<end>{% endfor %}{% if add_generation_prompt %}<start>a\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
PAIR = Example("hello", ["hallo"])


def parts(template=CHAT, special=()):
    """A model with SentencePiece, which puts a space before any text, and its tokenizer."""
    tokens = ["<unk>", "<s>", "</s>", "▁", *ascii_lowercase, "▁h", *(f"<0x{n:02X}>" for n in range(256))]
    tokenizer = hf.LlamaTokenizer({token: n for n, token in enumerate(tokens)}, [("▁", "h")], chat_template=template)
    tokenizer.add_special_tokens({"eos_token": "<end>", "pad_token": "</s>"})
    tokenizer.add_tokens(["<start>", *special], special_tokens=True)
    config = hf.LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **SMALL)
    return hf.AutoModelForCausalLM.from_config(config), tokenizer


def trained_on(translator, pair=PAIR):
    batch = translator.collate([pair])
    return [*batch.source.tokens[0].tolist(), *batch.target.tokens[0].tolist()]


def chat(tokenizer, *turns):
    messages = [{"role": role, "content": text} for role, text in zip(("user", "assistant"), turns, strict=False)]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=len(turns) == 1, return_dict=False)


def text_of(translator, output):
    tokens = Sequences.pad([translator.codec.tokenizer.encode(output, add_special_tokens=False)], 0)
    return translator.vocabulary.detokenize(Sequences(tokens.tokens[None], tokens.lengths[None]))[0][0]


@pytest.mark.parametrize(("template", "thinking"), [(CHAT, None), (INST, None), (SWITCHED, None), (SWITCHED, True)])
def test_a_pair_has_the_tokens_of_the_whole_chat(template, thinking):
    model, tokenizer = parts(template, ["<think>", "</think>"])
    assert trained_on(HFTranslator(model, tokenizer, thinking=thinking)) == chat(tokenizer, "hello", "hallo")


@pytest.mark.parametrize("reference", [" hallo", "\nhallo  du"])
def test_protect_leaves_a_reference_its_white_space(reference):
    model, tokenizer = parts()
    tokens = trained_on(HFTranslator(model, tokenizer, protect=True), Example("hello", [reference]))
    assert tokens == chat(tokenizer, "hello", reference)


@pytest.mark.parametrize(
    ("prompt", "whole"),
    [
        ("{source}", "hello hallo"),
        ("{source}\n", "hello\nhallo"),
        ("{source}\ngerman:", "hello\ngerman: hallo"),
        ("{source}\ngerman: ", "hello\ngerman: hallo"),
    ],
)
def test_without_chat_it_has_those_of_the_whole_text(prompt, whole, tmp_path):
    model, tokenizer = parts()
    HFTranslator(model, tokenizer, chat=False, prompt=prompt).save(tmp_path)
    expected = [*tokenizer.encode(whole), tokenizer.eos_token_id]
    assert trained_on(AutoTranslator(str(tmp_path))) == expected
    assert trained_on(AutoTranslator(str(tmp_path), prompt=prompt)) == expected


def test_a_model_that_has_learned_a_prompt_with_a_space_keeps_it_and_gets_no_second():
    model, tokenizer = parts()
    model.config.seqrl = {"chat": False, "prompt": "{source}: "}
    tokens = trained_on(HFTranslator(model, tokenizer))
    assert tokens[: len(prompt := tokenizer.encode("hello: "))] == prompt
    assert tokenizer.decode(tokens, skip_special_tokens=True) == "hello: hallo"


def test_the_date_stands_still_also_under_plain_transformers(tmp_path):
    dated = "{% if strftime_now is defined %}{{ strftime_now('%d %b %Y') }}, {{ strftime_now(\"%Y\") }}{% endif %}"
    model, tokenizer = parts(dated + CHAT)
    (translator := HFTranslator(model, tokenizer)).save(tmp_path)
    prompt = translator.collate([PAIR]).source.tokens[0].tolist()
    assert tokenizer.decode(prompt).startswith("26 Jul 2024, 2024<start>")
    assert chat(hf.AutoTokenizer.from_pretrained(tmp_path), "hello") == prompt
    assert tokenizer.chat_template == dated + CHAT


@pytest.mark.parametrize("special", [(), ("<think>", "</think>")])
@pytest.mark.parametrize(("template", "start"), [(OPENS, ""), (SWITCHED, "<think>\n")])
def test_reasoning_is_no_part_of_an_output(template, start, special):
    translator = HFTranslator(*parts(template, special), thinking=True)
    assert text_of(translator, f"{start}a greeting\n</think>\n\nhallo<end>") == "hallo"
    assert text_of(translator, f"{start}a greeting\n</think>\n\nhal") == "hal"
    assert text_of(translator, f"{start}a greet") == ""
    assert text_of(translator, "hallo<end>") == "hallo"


def test_a_model_that_always_thinks_learns_a_reference_as_its_answer():
    model, tokenizer = parts(OPENS)
    translator = HFTranslator(model, tokenizer)
    tokens = torch.tensor([trained_on(translator)])
    assert tokenizer.decode(tokens[0]).endswith("<think>\n\n</think>\n\nhallo<end>")
    optimizer = torch.optim.Adam(model.parameters(), 2e-2)
    for _ in range(100):
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
    assert translate(translator.eval(), SearchOptions().build(), ["hello"])[0].text == "hallo"


@pytest.mark.parametrize("template", [OPENS, SWITCHED], ids=["opens", "switched"])
def test_thinking_stays_off_under_plain_transformers_and_can_be_switched_on_again(tmp_path, template):
    model, tokenizer = parts(template)
    HFTranslator(model, tokenizer, thinking=False).save(tmp_path)
    closed, opened = (AutoTranslator(str(tmp_path), thinking=value).collate([PAIR]) for value in (None, True))
    assert tokenizer.decode(closed.source.tokens[0]).endswith("a\n<think>\n\n</think>\n\n")
    assert closed.source.tokens[0].tolist() == chat(hf.AutoTokenizer.from_pretrained(tmp_path), "hello")
    assert opened.source.tokens[0].tolist() == chat(tokenizer, "hello")


def test_without_chat_any_special_stop_token_ends_a_text_though_it_is_the_padding():
    model, tokenizer = parts()
    model.generation_config.eos_token_id = [tokenizer.eos_token_id, tokenizer.pad_token_id, 9, 50256]
    translator = HFTranslator(model, tokenizer, chat=False, tuned=False).eval()
    assert translator.vocabulary.other_ends == (tokenizer.pad_token_id,)
    bonus = 50 * torch.eye(len(tokenizer))[tokenizer.pad_token_id]
    model.lm_head.register_forward_hook(lambda _, inputs, logits: logits + bonus)
    [output] = translate(translator, SearchOptions(min_len=0, max_len_b=5).build(), ["hello"])
    assert (output.tokens, output.finished) == (["<end>"], True)
