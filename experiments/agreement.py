"""How often seqrl's search gives the same text as transformers' `generate`, on the start of Multi30k val."""

from pathlib import Path

import torch
from jsonargparse import auto_cli

from seqrl.data import read_corpus
from seqrl.models import AutoTranslator
from seqrl.search import SearchOptions, translate

PREFIX = "translate English to German: "


@torch.no_grad()
def main(source: Path = Path("data/multi30k/val.en"), sentences: int = 200, batch_size: int = 25) -> None:
    """Print the count for each setting."""
    translator = AutoTranslator("google-t5/t5-small", PREFIX, protect=False, split_sentences=False).eval()
    examples = sorted(read_corpus(source)[:sentences], key=lambda example: len(example.source))
    bad_words = translator.vocabulary.tokenize(["Mann", "einem", "mit einer"])
    allowed = [torch.tensor([token for token in range(1, 32000) if token % 7 != n or token == 1]) for n in range(2)]
    settings = {
        "greedy": (1, {}),
        "beam 5": (5, {}),
        "n-gram blocking": (5, {"no_repeat_ngram_size": 2}),
        "repetition penalty": (5, {"repetition_penalty": 1.3}),
        "bad words": (5, {"bad_words_ids": bad_words}),
        "allowed tokens": (5, {"prefix_allowed_tokens_fn": lambda _, input_ids: allowed[len(input_ids) % 2]}),
    }
    for name, (beam_size, rules) in settings.items():
        found = translate(translator, SearchOptions(beam_size, **rules).build(), examples, batch_size)
        beam, expected = {"num_beams": beam_size, "early_stopping": True} if beam_size > 1 else {}, []
        for start in range(0, len(examples), batch_size):
            inputs = translator.collate(examples[start : start + batch_size]).source
            outputs = translator.model.generate(
                inputs.tokens, attention_mask=inputs.mask, max_new_tokens=200, **beam, **rules
            )
            expected += translator.codec.tokenizer.batch_decode(outputs, skip_special_tokens=True)
        same = sum(ours.text == theirs.strip() for ours, theirs in zip(found, expected, strict=True))
        print(f"{name}: {same} of {len(examples)}", flush=True)


if __name__ == "__main__":
    auto_cli(main, as_positional=False)
