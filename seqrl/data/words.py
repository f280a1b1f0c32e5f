"""Words, in text and among a tokenizer's tokens. In Chinese and Japanese each character counts as one."""

import re
import unicodedata
from collections.abc import Mapping

import regex
import torch
from torch import Tensor

from seqrl.errors import require

KANA_AND_HAN = r"\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
_WORD = regex.compile(rf"[{KANA_AND_HAN}]|[^\W{KANA_AND_HAN}]+")  # `re` would split Hindi at every vowel sign
_WORD_OR_MARK = regex.compile(rf"{_WORD.pattern}|\S")
_PIECE = re.compile(rf"(?:[{KANA_AND_HAN}]|[^\s{KANA_AND_HAN}]+)\s*")
_CHARACTER = re.compile(rf"[{KANA_AND_HAN}]")
_MARKERS = ("##", "▁", "Ġ", "</w>")  # of WordPiece, SentencePiece, byte-level BPE and the original BPE
_FIRST_BYTES_OF_KANA_AND_HAN = "ãäåæçèé"  # as byte-level BPE spells them
# The forms of an article or a possessive that go by a noun's gender. In German, French, Spanish, Italian and Dutch.
_GERMAN_STEMS = ("ein", "kein", "mein", "dein", "sein", "ihr", "unser", "dies")
_ARTICLES = [
    *([stem + ending for ending in ("", "e", "en", "em", "er", "es")] for stem in _GERMAN_STEMS),
    *map(
        str.split, ["der die das den dem des", "zum zur", "le la el il", "un une una", "mon ma", "ce cette", "de het"]
    ),
]


def with_other_articles(text: str, place: int) -> list[str]:
    """The text with each other form of the article, if any, that stands just before the word around this place."""
    if not (article := re.search(r"\b(\w+) [\w-]*\Z", text[:place])):
        return []
    word, before, after = article[1], text[: article.start(1)], text[article.end(1) :]
    others = [form for forms in _ARTICLES if word.lower() in forms for form in forms if form != word.lower()]
    return [before + (form.capitalize() if word[0].isupper() else form) + after for form in others]


def bare_words(text: str) -> list[str]:
    """Words without case or punctuation, for comparing."""
    return _WORD.findall(unicodedata.normalize("NFC", text.casefold()))


def words_and_marks(text: str) -> list[str]:
    """Words as they are written, and each punctuation mark."""
    return _WORD_OR_MARK.findall(unicodedata.normalize("NFC", text))


def spaced_words(text: str) -> list[str]:
    """Words with their punctuation and the space after them, so that they can be joined in any order."""
    return _PIECE.findall(" ".join(text.split()) + " " * (" " in text.strip()))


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
