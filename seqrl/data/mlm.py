"""Batches for masked language modelling. Shapes: B examples, T padded length."""

import os
import random
import re
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, distributed
from torch.utils.data import get_worker_info

from seqrl.data.words import KANA_AND_HAN
from seqrl.errors import require

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Tokenised = Mapping[str, Any] | Sequence[int] | Tensor  # a tokenizer's output for one text, or just its ids
PadFn = Callable[[list[dict[str, list[int]]]], Mapping[str, Any]]

MODEL_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
IGNORED_LABEL = -100
MASKED_SHARE = 0.8
RANDOM_SHARE = 0.1

_CHARACTER = re.compile(rf"[{KANA_AND_HAN}]")
_MARKERS = ("##", "▁", "Ġ", "</w>")  # of WordPiece, SentencePiece, byte-level BPE and the original BPE
_FIRST_BYTES_OF_KANA_AND_HAN = "ãäåæçèé"  # as byte-level BPE spells them


class MLMCollator:
    """Pad tokenised examples and hide some of their tokens, as in BERT (Devlin et al. 2019).

    Of the chosen tokens, 80% become the mask token, 10% a random ordinary token, and 10% stay. Their labels are the
    original ids, and all other labels are -100.

    Args:
        tokenizer: Supplies the mask token, the special ids and the default padding.
        mlm_probability: The share of each example's ordinary tokens to choose. At least one is always chosen.
        whole_word: Choose words, not tokens. All tokens of a word are then masked, replaced or kept together.
        pad_fn: Replaces `tokenizer.pad`: takes a list of dicts of lists, and returns the same fields as [B, T].
        seed: Makes the masks reproducible; without it they follow `torch.manual_seed`. DataLoader workers also mix in
            the seed that torch gives them each epoch, so with workers, seed torch or the loader's generator too.
    """

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        mlm_probability: float = 0.15,
        *,
        whole_word: bool = False,
        pad_fn: PadFn | None = None,
        seed: int | None = None,
    ) -> None:
        name = tokenizer.name_or_path or type(tokenizer).__name__
        require_mask_token(tokenizer)
        require(
            tokenizer.pad_token is not None or pad_fn is not None,
            f"Tokenizer {name} has no pad token. Set one, or give MLMCollator a pad_fn.",
        )
        require(0 < mlm_probability <= 1, f"mlm_probability must be above 0 and at most 1, not {mlm_probability}.")
        self.tokenizer = tokenizer
        self.mlm_probability = mlm_probability
        self.pad_fn: PadFn = pad_fn or partial(tokenizer.pad, return_attention_mask=True)
        self.seed = seed

        # all_special_ids lacks tokens that were added as special without being given a role.
        added = {token_id for token_id, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._special_ids = added.union(tokenizer.all_special_ids)
        self._ordinary_ids = torch.tensor(sorted(set(tokenizer.get_vocab().values()) - self._special_ids))
        self._words = WordBoundaries(tokenizer.get_vocab(), name) if whole_word else None
        self._batches = 0
        self._parent_rank = 0

    def __call__(self, examples: Sequence[Tokenised]) -> dict[str, Tensor]:
        """`input_ids`, `attention_mask`, `labels` and any `token_type_ids`, each [B, T]."""
        rows = [self._fields(example) for example in examples]
        fields = list(rows[0])
        padded = self.pad_fn(rows)
        require(all(name in padded for name in fields), f"pad_fn must pad and return each of {fields}.")
        batch = {name: torch.as_tensor(padded[name], dtype=torch.long) for name in fields}

        candidates = batch["attention_mask"].bool() & ~batch.pop("special_tokens_mask").bool()
        if not candidates.any():
            warnings.warn("A batch holds only special tokens, so its loss is NaN. Remove empty texts.", stacklevel=2)
        generator = self._next_generator()
        ids = batch["input_ids"]
        begins = torch.ones_like(candidates) if self._words is None else self._words(ids, candidates)
        leaders = (torch.arange(ids.size(1)) * begins).cummax(dim=1).values  # [B, T] where each token's word begins
        chosen = _choose(candidates & begins, self.mlm_probability, generator).gather(1, leaders)
        return batch | {
            "input_ids": torch.where(chosen, self._corrupt(ids, leaders, generator), ids),
            "labels": torch.where(chosen, ids, IGNORED_LABEL),
        }

    def _fields(self, example: Tokenised) -> dict[str, list[int]]:
        """A copy of one example as lists, with both masks filled in."""
        require(not isinstance(example, str), "MLMCollator takes tokenised examples, not text.")
        given = example if isinstance(example, Mapping) else {"input_ids": example}
        require("input_ids" in given, f"MLMCollator takes tokenised examples with input_ids; found {list(given)}.")
        fields = {name: _as_list(given[name]) for name in (*MODEL_INPUTS, "special_tokens_mask") if name in given}
        fields.setdefault("attention_mask", [1] * len(fields["input_ids"]))
        fields.setdefault("special_tokens_mask", [int(token in self._special_ids) for token in fields["input_ids"]])
        return fields

    def _corrupt(self, ids: Tensor, leaders: Tensor, generator: torch.Generator) -> Tensor:
        """[B, T], what each token becomes if it is chosen."""
        draw = torch.rand(ids.shape, generator=generator).gather(1, leaders)
        random_ids = self._ordinary_ids[torch.randint(len(self._ordinary_ids), ids.shape, generator=generator)]
        unmasked = torch.where(draw < MASKED_SHARE + RANDOM_SHARE, random_ids, ids)
        return torch.where(draw < MASKED_SHARE, self.tokenizer.mask_token_id, unmasked)

    def _next_generator(self) -> torch.Generator:
        """A fresh stream for this batch. A stored generator would be copied into every worker, epoch and rank."""
        self._batches += 1
        draw = torch.randint(2**62, ()).item() if self.seed is None else (self.seed, self._batches)
        worker = get_worker_info()  # its seed differs by worker and by epoch
        key = (draw, self._rank(), worker.seed if worker else None)
        return torch.Generator().manual_seed(random.Random(repr(key)).getrandbits(63))

    def _rank(self) -> int:
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank()
        return int(os.environ.get("RANK", self._parent_rank))

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is outside the process group, so it learns its rank from the pickle.
        return vars(self) | {"_parent_rank": self._rank()}


def require_mask_token(tokenizer: "PreTrainedTokenizerBase") -> None:
    name = tokenizer.name_or_path or type(tokenizer).__name__
    require(tokenizer.mask_token is not None, f"Tokenizer {name} has no mask token, which MLMCollator needs.")


def _as_list(values: Any) -> list[int]:
    row = torch.atleast_1d(torch.as_tensor(values).squeeze())  # return_tensors="pt" gives [1, T]
    require(row.dim() == 1, f"MLMCollator takes one text per example, not ids of shape {list(row.shape)}.")
    return list(row.tolist())


def _choose(candidates: Tensor, probability: float, generator: torch.Generator) -> Tensor:
    """[B, T], true on a uniform choice of `probability` of each row's candidates, and on at least one.

    The count is rounded up or down at random, so the rate is exact for any row of at least 1 / probability candidates.
    Flipping a coin per token and topping up the rows that got none would raise it on all short sentences.
    """
    expected = probability * candidates.sum(dim=1, keepdim=True)  # [B, 1]
    counts = (expected + torch.rand(expected.shape, generator=generator)).floor().clamp(min=1)
    priority = torch.rand(candidates.shape, generator=generator).masked_fill(~candidates, torch.inf)
    places = priority.argsort(dim=1).argsort(dim=1)  # [B, T] each token's place in a shuffle, candidates first
    return candidates & (places < counts)


class WordBoundaries:
    """Finds the words among token ids, by the marks in the vocabulary. Punctuation is a word of its own.

    So is each character of Chinese and Japanese.
    """

    def __init__(self, vocabulary: Mapping[str, int], name: str) -> None:
        counts = {marker: sum(marker in token for token in vocabulary) for marker in _MARKERS}
        marker = max(counts, key=counts.__getitem__)
        require(counts[marker] > 0, f"whole_word: the tokens of {name} do not show where words begin or end.")
        edges = [(True, True)] * (max(vocabulary.values()) + 1)
        for token, token_id in vocabulary.items():
            edges[token_id] = _edges(token, marker)
        self._begins, self._ends = torch.tensor(edges).T  # [V] each

    def __call__(self, ids: Tensor, ordinary: Tensor) -> Tensor:
        """[B, T], true where a word begins. Tokens that are not `ordinary` belong to no word."""
        ids = ids * ordinary  # padding can be any number
        begins: Tensor = self._begins[ids] | ~ordinary
        begins[:, 1:] |= (self._ends[ids] | ~ordinary)[:, :-1]
        begins[:, 0] = True
        return begins


def _edges(token: str, marker: str) -> tuple[bool, bool]:
    """Whether a token is sure to begin a word, and to end one."""
    text = token.replace(marker, "")
    if marker == "Ġ":  # its other characters stand for bytes, and Ċ is a line break
        alone = bool(text) and all(c == "Ċ" or (c.isascii() and _is_punctuation(c)) for c in text)
        return alone or token[0] in "Ġ" + _FIRST_BYTES_OF_KANA_AND_HAN, alone
    alone = bool(text) and (all(map(_is_punctuation, text)) or bool(_CHARACTER.match(text)))
    if marker == "</w>":
        return alone, alone or token.endswith(marker)
    return alone or token.startswith(marker) == (marker == "▁"), alone


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")
