"""Words among a tokenizer's tokens. In Chinese and Japanese each character counts as one."""

import re
import unicodedata
from collections.abc import Mapping

import torch
from torch import Tensor

from seqrl.data.words import KANA_AND_HAN
from seqrl.errors import require

_CHARACTER = re.compile(rf"[{KANA_AND_HAN}]")
_MARKERS = ("##", "▁", "Ġ", "</w>")  # of WordPiece, SentencePiece, byte-level BPE and the original BPE
_FIRST_BYTES_OF_KANA_AND_HAN = "ãäåæçèé"  # as byte-level BPE spells them


class WordBoundaries:
    """Finds the words among token ids, by the marks in the vocabulary. Punctuation is a word of its own."""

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
