"""Sources that only look as if a rule applied. A model that learns "char" for "car" would write it for "boat" too."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import torch

from seqrl.core.translator import Translator
from seqrl.core.vocabulary import Vocabulary
from seqrl.records import Example
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import Advice, Pattern

NEIGHBOURS = 100  # the words nearest to a cue, of which one is drawn. A random word is too easy to tell from it.


def counterexamples(
    model: Translator, requirements: Requirements, example: Example, first: str
) -> Iterator[tuple[Example, Advice]]:
    """For each pattern that got its word into the reference, which was `first` before it was mended.

    Gives the example with a similar word in place of the pattern's cue, and the advice that no longer holds for it.
    """
    patterns = [rule.guard for rule in requirements if type(rule.guard) is Pattern and not model.hears]
    for guard in patterns:
        advice, cues = guard.advise(example, first), guard.cues(example)
        if not (cues and guard.fires(example, first) and advice.wanted_spans(example.references[0])):
            continue
        if near := _neighbours(model, example, cues[0].strip()):
            changed = replace(example, source=guard.without_cues(example, near[int(torch.randint(len(near), ()))]))
            # The anchor will write the forbidden word for it, or the untaught one for another rule's cue.
            is_clash = any(
                other is guard or not other.applies(example) or {*other.advise(changed, first).avoid} & {*advice.avoid}
                for other in patterns
                if other.applies(changed)
            )
            if not is_clash and model.lengths([changed])[0] <= model.max_length:
                yield changed, advice


@torch.no_grad()
def _neighbours(model: Translator, example: Example, word: str) -> list[str]:
    """By the cosine of the embeddings, in the innermost translator that has the example's vocabulary."""
    vocabulary, parts = model.vocabulary_for(example), (m for m in model.modules() if isinstance(m, Translator))
    *_, owner = model, *(part for part in parts if part.vocabulary_for(example) is vocabulary)
    table = next((w for w in owner.parameters() if w.dim() == 2 and len(w) >= vocabulary.size), None)  # [V, D]
    if table is None or not (words := _whole_words(vocabulary, word.islower())):
        return []
    nearness = table @ table[vocabulary.tokenize([f" {word}"])[0]].mean(0) / table.norm(dim=1)
    tokens = list(words)
    return [words[tokens[place]] for place in nearness[tokens].argsort(descending=True)[:NEIGHBOURS].tolist()]


@lru_cache(maxsize=4)
def _whole_words(vocabulary: Vocabulary, is_lower: bool) -> dict[int, str]:
    texts = enumerate(vocabulary.texts_of_tokens())
    return {n: text[1:] for n, text in texts if re.fullmatch(r" [^\W\d]{3,}", text) and text.islower() == is_lower}
