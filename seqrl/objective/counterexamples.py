"""Sources that only look as if a rule applied. A model that learns "char" for "car" would write it for "boat" too."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import torch

from seqrl.core.translator import Translator
from seqrl.core.vocabulary import Vocabulary
from seqrl.records import Example
from seqrl.requirements.requirement import Requirements

NEIGHBOURS = 100  # the words nearest to a cue, of which one is drawn. A random word is too easy to tell from it.


def counterexamples(
    model: Translator, requirements: Requirements, examples: Sequence[Example]
) -> Iterator[tuple[Example, Example]]:
    """Each example whose reference has a required word, and its copy with a similar word in place of the rule's cue."""
    for example in () if model.hears else examples:
        wanted = requirements.wanted_spans(example, text := example.references[0])
        words = dict.fromkeys(re.findall(r"\w+", example.source) if wanted else ())
        cue = next((w for w in words if requirements.wanted_spans(_swapped(example, w, "x"), text) < wanted), None)
        if cue and (near := _neighbours(model, model.vocabulary_for(example), cue)):
            changed = _swapped(example, cue, near[int(torch.randint(len(near), ()))])
            if requirements.wanted_spans(changed, text) < wanted and model.lengths([changed])[0] <= model.max_length:
                yield example, changed


def _swapped(example: Example, word: str, other: str) -> Example:
    return replace(example, source=re.sub(rf"\b{word}\b", other, example.source))


@torch.no_grad()
def _neighbours(model: Translator, vocabulary: Vocabulary, word: str) -> list[str]:
    """By the cosine of the model's embeddings."""
    words = _whole_words(vocabulary)
    table = next((w for w in model.parameters() if w.dim() == 2 and len(w) >= vocabulary.size), None)  # [V, D]
    if table is None or not words:
        return []
    nearness = table @ table[vocabulary.tokenize([f" {word}"])[0]].mean(0) / table.norm(dim=1)
    tokens = list(words)
    return [words[tokens[place]] for place in nearness[tokens].argsort(descending=True)[:NEIGHBOURS].tolist()]


@lru_cache(maxsize=4)
def _whole_words(vocabulary: Vocabulary) -> dict[int, str]:
    texts = enumerate(vocabulary.texts_of_tokens())
    return {token: text[1:] for token, text in texts if re.fullmatch(r" [^\W\d]{3,}", text) and text.islower()}
