"""Translates with a run's model and without seqrl:  python deploy.py runs/quickstart/model "Unlock the bike."

Both ways give the text of seqrl's greedy search. The second needs: pip install ctranslate2
"""

import sys
from tempfile import TemporaryDirectory

import ctranslate2
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

MAX_TOKENS = 200  # as in seqrl

folder, *sources = sys.argv[1:]
model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
# The tokenizer and the generation config remember the languages. The prefix is in config.json.
inputs = [model.config.seqrl.get("source_prefix", "") + source for source in sources]

outputs = model.generate(**tokenizer(inputs, padding=True, return_tensors="pt"), max_length=1 + MAX_TOKENS)
print(*tokenizer.batch_decode(outputs, skip_special_tokens=True), sep="\n")

with TemporaryDirectory() as converted:  # to keep it: ct2-transformers-converter --model FOLDER --output_dir DIR
    ctranslate2.converters.TransformersConverter(folder).convert(converted, force=True)
    translator = ctranslate2.Translator(converted)
language = model.generation_config.forced_bos_token_id  # that of NLLB, M2M100 and mBART-50
results = translator.translate_batch(
    [tokenizer.convert_ids_to_tokens(tokenizer.encode(text)) for text in inputs],
    target_prefix=None if language is None else [tokenizer.convert_ids_to_tokens([language])] * len(inputs),
    beam_size=1,  # its default is 2
    max_decoding_length=MAX_TOKENS,
)
for result in results:
    print(tokenizer.decode(tokenizer.convert_tokens_to_ids(result.hypotheses[0]), skip_special_tokens=True))
