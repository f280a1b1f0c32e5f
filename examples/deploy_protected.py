"""Keeps placeholders and tags intact under plain transformers:  python deploy_protected.py MODEL "Open <b>%s</b>?"

`seqrl.protect` needs no torch, and works around CTranslate2 or any other runtime in the same way.
"""

import sys

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from seqrl.protect import put_back, take_out

folder, *sources = sys.argv[1:]
model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
settings = model.config.seqrl

found = [take_out(source, settings.get("protect_terms", ()), settings.get("protect_pattern")) for source in sources]
inputs = tokenizer([settings.get("source_prefix", "") + one.text for one in found], padding=True, return_tensors="pt")
outputs = tokenizer.batch_decode(model.generate(**inputs, max_length=201), skip_special_tokens=True)
print(*map(put_back, outputs, found), sep="\n")
