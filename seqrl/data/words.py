"""What a reader sees of a text, and its words. In Chinese and Japanese each character counts as one."""

import html
import re
import unicodedata

import regex

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.protect.spans import accelerator_in, find_spans, without_accelerator
from seqrl.records import Example

KANA_AND_HAN = r"\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
_WORD = regex.compile(rf"[{KANA_AND_HAN}]|[^\W{KANA_AND_HAN}]+")  # `re` would split Hindi at every vowel sign
_WORD_OR_MARK = regex.compile(rf"{_WORD.pattern}|\S")
_PIECE = re.compile(rf"(?:[{KANA_AND_HAN}]|[^\s{KANA_AND_HAN}]+)\s*")
# The forms of an article or a possessive that go by a noun's gender. In German, French, Spanish, Italian and Dutch.
_GERMAN_STEMS = ("ein", "kein", "mein", "dein", "sein", "ihr", "unser", "dies")
_ARTICLES = [
    *([stem + ending for ending in ("", "e", "en", "em", "er", "es")] for stem in _GERMAN_STEMS),
    *map(str.split, ["der die das den dem des", "zum zur", "le la el il", "un une una", "de het"]),
    *map(str.split, ["mon ma", "ton ta", "son sa", "ce cette", "quel quelle", "aucun aucune"]),
    *(["de la", "du", "del"], ["à la", "au"]),
]
_ARTICLE = re.compile(rf"\b({'|'.join(form for forms in _ARTICLES for form in forms)}) [\w-]*\Z", re.IGNORECASE)

MARKUP_COLUMN = "inline_markup"  # in `Example.extra`
CUE_TAG = re.compile(r"</?\w[^<>\n]*>|\{\\[^{}\n]*\}")
_TAGS = {"xml": re.compile(r"</?\w[^<>]*>"), "cue": CUE_TAG}
_ENTITY = re.compile(r"&#?\w+;")


def with_other_articles(text: str, place: int) -> list[str]:
    """The text with each other form of the article, if any, that stands just before the word around this place."""
    if not (article := _ARTICLE.search(text[:place])):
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


def shown(example: Example, text: str) -> str:
    """The source or a translation of it, without tags or an accelerator's mark, and with entities resolved.

    A `maxwidth` is room on a screen, where nobody sees a placeholder's name. So with one, each takes the room of %s.
    """
    for span in reversed(list(find_spans(text))) if example.extra.get("maxwidth") and not IS_OLD_RUN.get() else ():
        if span.kind in ("printf", "braces", "variable"):
            text = f"{text[: span.start]}%s{text[span.end :]}"
    text = without_accelerator(text) if accelerator_in(example.source) else text
    if (tags := _TAGS.get(str(example.extra.get(MARKUP_COLUMN)))) is None:
        return text
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), tags.sub("", text))
