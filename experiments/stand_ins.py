"""Models with the shapes of real ones and random weights, which cost what those do and need no download."""

import re
from collections import Counter
from itertools import product
from math import isqrt
from pathlib import Path

import tokenizers
import torch
import transformers as hf

import seqrl
from seqrl.hf.loading import quietly

SAMPLE = Path(seqrl.__file__).parent / "data/sample"
PREFIX = "translate English to German: "
CHAT_TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}: {{ message.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant:{% endif %}"
)
ENCODER_SIZES = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "vocab_size"
T5_SMALL = {"d_model": 512, "d_kv": 64, "d_ff": 2048, "num_layers": 6, "num_heads": 8, "vocab_size": 32_128}
LLAMA_1B = dict(zip(ENCODER_SIZES, (2048, 8192, 16, 32, 128_256), strict=True)) | {"num_key_value_heads": 8}
MINILM = dict(zip(ENCODER_SIZES, (384, 1536, 6, 12, 30_522), strict=True))
TINY_T5 = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2, "vocab_size": 1024}
TINY = dict(zip(ENCODER_SIZES, (16, 24, 1, 2, 1024), strict=True))


def save_all(folder: Path, tiny: bool, device: str) -> None:
    """Writes t5/, llama/ and encoder/."""
    for name, build in {"t5": _t5, "llama": _llama, "encoder": _encoder}.items():
        torch.manual_seed(0)
        with quietly():
            with torch.device(device):
                model, tokenizer = build(tiny)
            model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)


def _t5(tiny: bool) -> tuple:
    config = hf.T5Config(**TINY_T5 if tiny else T5_SMALL, decoder_start_token_id=0)
    model = hf.T5ForConditionalGeneration(config)
    model.shared.weight.data *= 0.2  # or it repeats its last token, and all samples are the same
    return model, hf.T5Tokenizer(_pieces(["<pad>", "</s>", "<unk>"], config.vocab_size), extra_ids=0)


def _llama(tiny: bool) -> tuple:
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 3}
    config = hf.LlamaConfig(**TINY if tiny else LLAMA_1B, **ids, tie_word_embeddings=True)
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "bos_token": "<s>"}
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram(_pieces([*special.values()], config.vocab_size), 2))
    backend.pre_tokenizer, backend.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=CHAT_TEMPLATE, **special)
    return hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16), tokenizer


def _encoder(tiny: bool) -> tuple:
    config = hf.BertConfig(**TINY if tiny else MINILM)
    pieces = [piece for piece, _ in _pieces(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"], config.vocab_size)]
    tokens = [*pieces[:5], *(piece[1:] if piece.startswith("▁") else f"##{piece}" for piece in pieces[5:])]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    return hf.BertForMaskedLM(config), hf.BertTokenizer(vocab=vocabulary, do_lower_case=False)


def _pieces(special: list[str], size: int) -> list[tuple[str, float]]:
    """The sample corpus's characters and words, and then pairs of its commonest words.

    Random outputs then share a few words with their references. If BLEU were 0 for all, seqrl would skip their loss.
    """
    text = " ".join([PREFIX, "user assistant €", *(path.read_text("utf-8") for path in sorted(SAMPLE.glob("*.tsv")))])
    characters = sorted(set("".join(text.split())))
    words = [word for word, _ in Counter(re.findall(r"\w{2,}", text)).most_common()]
    pairs = map("▁".join, product(words[: isqrt(size) + 1], repeat=2))
    starts = [*characters, *words, *pairs]
    return [(piece, -1.0) for piece in [*special, "▁", *characters, *(f"▁{start}" for start in starts)][:size]]
