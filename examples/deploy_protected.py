"""Translates under plain transformers as seqrl does:  python deploy_protected.py MODEL "Hi. Open <b>%s</b>?"

`seqrl.protect` needs no torch. It splits a text into sentences, and keeps its placeholders, tags and signs intact.
"""

import sys

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from seqrl.protect import decode, translate_with

folder, *sources = sys.argv[1:]
model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
settings = model.config.seqrl


def generate(texts):
    inputs = tokenizer([settings.get("source_prefix", "") + text for text in texts], padding=True, return_tensors="pt")
    return [decode(tokenizer, tokens) for tokens in model.generate(**inputs, max_length=201)]


print(*translate_with(generate, sources, settings, tokenizer), sep="\n")
