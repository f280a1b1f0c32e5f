"""Tiny random models of the real architectures, with real tokenizers that spell lower-case text letter by letter."""

import io
import json
from string import ascii_lowercase

import sentencepiece
import torch
import transformers as hf
from transformers.models.m2m_100 import tokenization_m2m_100
from transformers.models.mbart import tokenization_mbart
from transformers.models.nllb import tokenization_nllb

PIECES = ["▁", *ascii_lowercase]
FAIRSEQ_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
T5_FAMILIES = ["t5", "t5-gated", "mt5"]
FAMILIES = [*T5_FAMILIES, "marian", "bart", "mbart", "mbart50", "m2m100", "nllb"]
LANGUAGES = {
    "mbart": {"source_lang": "en_XX", "target_lang": "de_DE"},
    "mbart50": {"source_lang": "en_XX", "target_lang": "de_DE"},
    "m2m100": {"source_lang": "en", "target_lang": "de"},
    "nllb": {"source_lang": "eng_Latn", "target_lang": "deu_Latn"},
}


def save_tiny(family, folder):
    """Write a model and its tokenizer, as `from_pretrained` reads them."""
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = _tokenizer(family, folder)
    torch.manual_seed(0)
    model = hf.AutoModelForSeq2SeqLM.from_config(_config(family, tokenizer))
    with torch.no_grad():
        # Fresh biases are 0 and fresh norms 1, which would hide a weight that seqrl forgot.
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter += 0.2 * torch.randn_like(parameter)
        if family in T5_FAMILIES:
            model.shared.weight *= 0.2  # or the model repeats its last token for ever
        if family == "t5-gated":  # as in Flan-T5, whose output layer is not the embedding
            model.lm_head.weight = torch.nn.Parameter(0.3 * torch.randn_like(model.shared.weight))
        if hasattr(model, "final_logits_bias"):
            model.final_logits_bias.normal_(std=0.2)
            model.final_logits_bias[0, tokenizer.eos_token_id] += 1.5  # outputs then end at different lengths
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def _config(family, tokenizer):
    pad, eos = tokenizer.pad_token_id, tokenizer.eos_token_id
    used = [*tokenizer.get_vocab().values(), *getattr(tokenizer, "lang_code_to_id", {}).values()]
    ids = {"vocab_size": max(used) + 1, "pad_token_id": pad, "eos_token_id": eos}
    if family in T5_FAMILIES:
        sizes = {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": pad}
        buckets = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
        gated = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if family == "t5-gated" else {}
        return (hf.MT5Config if family == "mt5" else hf.T5Config)(**ids, **sizes, **buckets, **gated)
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 24, "layerdrop": 0.0}
    settings = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in sizes.items()}
    settings |= ids | {"d_model": 16, "max_position_embeddings": 128, "init_std": 0.3}
    if family == "marian":
        return hf.MarianConfig(
            **settings,
            decoder_start_token_id=pad,
            forced_eos_token_id=eos,
            scale_embedding=True,
            activation_function="swish",
        )
    if family == "bart":
        return hf.BartConfig(**settings)
    if family.startswith("mbart"):
        return hf.MBartConfig(**settings, scale_embedding=True, decoder_start_token_id=eos if "50" in family else None)
    return hf.M2M100Config(**settings)


def _tokenizer(family, folder):
    if family in T5_FAMILIES:
        return hf.T5Tokenizer(_scored(["<pad>", "</s>", "<unk>", *PIECES]), extra_ids=0)
    if family == "bart":
        return hf.BartTokenizer(numbered([*FAIRSEQ_SPECIALS, "Ġ", *ascii_lowercase, "<mask>"]), [])
    if family == "mbart":
        return hf.MBartTokenizer(_scored([*FAIRSEQ_SPECIALS, *PIECES, *tokenization_mbart.FAIRSEQ_LANGUAGE_CODES]))
    if family == "mbart50":
        return hf.MBart50Tokenizer(_scored(["<unk>", "<s>", "</s>", *PIECES]))
    if family == "nllb":
        codes = [code for code in tokenization_nllb.FAIRSEQ_LANGUAGE_CODES if code[:3] in ("eng", "deu", "fra")]
        return hf.NllbTokenizer(numbered([*FAIRSEQ_SPECIALS, *PIECES]), [], extra_special_tokens=codes)
    model, vocabulary = folder / "letters.spm", folder / "letters.json"
    model.write_bytes(sentencepiece_model())
    if family == "marian":
        vocabulary.write_text(json.dumps(numbered(["</s>", "<unk>", *PIECES, "<pad>"])))
        return hf.MarianTokenizer(str(model), str(model), str(vocabulary))
    vocabulary.write_text(json.dumps(numbered([*FAIRSEQ_SPECIALS, *PIECES])))
    codes = [f"__{code}__" for code in tokenization_m2m_100.FAIRSEQ_LANGUAGE_CODES["wmt21"]]
    return hf.M2M100Tokenizer(str(vocabulary), str(model), language_codes="wmt21", additional_special_tokens=codes)


def sentencepiece_model(symbols=()):
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(ascii_lowercase)]),
        model_writer=written,
        model_type="char",
        vocab_size=len(PIECES) + len(symbols) + 3,
        user_defined_symbols=list(symbols),
        minloglevel=2,
        **{"unk_id": 3 + len(symbols), "bos_id": 0, "pad_id": 1, "eos_id": 2, "hard_vocab_limit": False}
        if symbols
        else {},
    )
    return written.getvalue()


def _scored(tokens):
    return [(token, -1.0) for token in tokens]


def numbered(tokens):
    return {token: number for number, token in enumerate(tokens)}
