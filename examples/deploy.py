"""Translates with a run's model in other runtimes:  python deploy.py runs/quickstart/model "Unlock the bike."

`translate_with` adds the prefix, splits sentences and keeps placeholders, so both ways give the text of seqrl's greedy
search. The second needs: pip install ctranslate2
"""

import sys
from tempfile import TemporaryDirectory

import ctranslate2
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from seqrl.protect import decode, translate_with

MAX_TOKENS = 200  # as in seqrl

folder, *sources = sys.argv[1:]
model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
# The tokenizer and the generation config remember the languages. The other settings are in config.json.
settings = model.config.seqrl

with TemporaryDirectory() as converted:  # to keep it: ct2-transformers-converter --model FOLDER --output_dir DIR
    ctranslate2.converters.TransformersConverter(folder).convert(converted, force=True)
    translator = ctranslate2.Translator(converted)


def in_transformers(texts):
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    return [decode(tokenizer, tokens) for tokens in model.generate(**inputs, max_length=1 + MAX_TOKENS)]


def in_ctranslate2(texts):
    language = model.generation_config.forced_bos_token_id  # that of NLLB, M2M100 and mBART-50
    results = translator.translate_batch(
        [tokenizer.convert_ids_to_tokens(tokenizer.encode(text)) for text in texts],
        target_prefix=None if language is None else [tokenizer.convert_ids_to_tokens([language])] * len(texts),
        beam_size=1,  # its default is 2
        max_decoding_length=MAX_TOKENS,
    )
    return [decode(tokenizer, tokenizer.convert_tokens_to_ids(result.hypotheses[0])) for result in results]


for generate in (in_transformers, in_ctranslate2):
    print(*translate_with(generate, sources, settings, tokenizer), sep="\n")
