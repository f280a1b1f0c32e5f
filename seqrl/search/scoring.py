"""How likely the plain model finds several texts for each source."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from seqrl.core.translator import Translator
from seqrl.nn.linear import fixed_weights
from seqrl.records import Example, Sequences
from seqrl.search.policy import policy_of
from seqrl.search.translations import batches_by_length


@torch.no_grad()
@fixed_weights()
def token_scores(translator: Translator, examples: Sequence[Example], batch_size: int) -> list[dict[str, list[float]]]:
    """For each example, its references' log-probabilities by token. A source is read once for all of them.

    A text is left out if the model cannot be given it, since it is too long or lacks its tags.
    """
    examples = list(translator.read(replace(example, references=_fitting(translator, example)) for example in examples))
    scores: list[dict[str, list[float]]] = [{} for _ in examples]
    scored = [place for place, example in enumerate(examples) if example.references]
    for members in batches_by_length(translator, [examples[place] for place in scored], batch_size):
        places = [scored[member] for member in members]
        rows = _score_batch(translator, [examples[place] for place in places])
        for place, row in zip(places, rows, strict=True):
            scores[place] = dict(zip(examples[place].references, row, strict=False))
    return scores


def _fitting(translator: Translator, example: Example) -> list[str]:
    if not (example.references and translator.vocabulary_for(example).only_text):
        return []
    lengths = translator.lengths([replace(example, references=[text]) for text in example.references])
    return [text for text, length in zip(example.references, lengths, strict=True) if length <= translator.max_length]


def _score_batch(translator: Translator, examples: Sequence[Example]) -> list[list[list[float]]]:
    """[B][K][tokens]. An example with fewer references repeats its last, which shares all prefixes and so is free."""
    count = max(len(example.references) for example in examples)
    pairs = [replace(e, references=e.references[: k + 1][-1:]) for e in examples for k in range(count)]
    flat = translator.collate(pairs).target  # [B * K, T]
    assert flat is not None
    targets = Sequences(flat.tokens.unflatten(0, (-1, count)), flat.lengths.view(-1, count))
    policy = policy_of(translator.encode(translator.collate(examples).to(translator.device)))
    log_probs = policy.score(targets.to(translator.device)).log_probs.cpu()  # [B, K, T]
    return [[log_probs[b, k, :end].tolist() for k, end in enumerate(ends)] for b, ends in enumerate(targets.lengths)]
