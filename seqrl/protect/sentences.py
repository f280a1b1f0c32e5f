"""A text as single sentences, since a model leaves some out if it gets several. Each branch of a choice is one."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

import regex
from babel.core import get_global
from sentencex import segment

from seqrl.errors import InputError, require
from seqrl.protect.all_spans import all_spans, tag_pairs
from seqrl.protect.placeholder_syntax import PATTERNS, Span, find_spans, tag_name
from seqrl.protect.slots import SPACING
from seqrl.protect.taking_out import MOST_SPANS

COUNT = "{#}"  # a plural's # as a placeholder that is one outside of the plural too
MOST_CHOICES, MOST_BRANCHES = 4, 256  # in one message, whose sentences multiply
BLOCKS = {"p", "div", "li", "ul", "ol", "td", "th", "tr", "h1", "h2", "h3", "h4", "h5", "h6"}

# In a masked text, each character of a span is one of these.
_WORD, _CLOSING_TAG, _BLOCK_END, _OPENING_TAG = "o", "\x01", "\x02", "\x03"
_END = regex.compile(
    r"(?P<mark>[\p{Sentence_Terminal}…\x02]++|:(?=[ \t]*+\r?\n)|(?<=\S)(?=[ \t]*+\r?\n[ \t]*+\r?\n))"
    r"(?P<closing>(?:[\x01\x02\p{Pe}\p{Pf}]|(?:[\p{Pi}\"']|[ \u00a0\u202f]»)(?!\w))*+)"
    r"(?P<between>[\s\p{So}\p{Emoji_Modifier}\ufe0f\u200d]*+)(?=(?:\x03++|\W){0,20}+(?P<next>\w{1,30}))"
)
_UNSPACED_END = re.compile("[\u3002\uff01\uff1f][\u300d\u300f\u201d\uff09]?$")  # as in Chinese and Japanese
# Before a small letter, a number or a placeholder these end no sentence. sentencex knows most others.
_SHORTENED = re.compile(r"approx|max|min|incl|excl|ca|esp|resp|etc|inc|avg|est|temp|config|[b-df-hj-np-tv-z]+", re.I)
# sentencex takes these for abbreviations, as of Oklahoma and Maine.
_MOSTLY_WORDS = {"ok", "me", "no", "id", "may", "miss", "art", "fed", "etc", "btw", "sec"}
_WITH_DOTTED_ORDINALS = {"cs", "da", "de", "et", "fi", "hr", "hu", "is", "lv", "nb", "no", "pl", "sk", "sl", "sr", "tr"}
_TARGET_TAG = re.compile(r"(?:>>\w+<<|<2\w+>) ?")  # of Marian or MADLAD
_APOSTROPHE = re.compile(r"(?<=[^\W\d])'(?=[{}]|\Z)")  # as in d'{name}, where ICU would start a quotation

Parts = list[str]
"""Sentences at the even places, and between them what is not translated."""


def split(
    text: str, language: str | None = None, terms: Sequence[str] = (), pattern: str | None = None, hoists: bool = True
) -> Parts:
    """No span is cut, and no pair of tags is parted. `hoists` moves what stands around a choice into its branches."""
    code = re.split("[-_]", language or "en")[0].lower()
    code = get_global("language_aliases").get(code, code)[:2]  # NLLB writes deu
    branches = _branches(text) if hoists else [text]
    pieces = ([part] if place % 2 else _sentences(part, code, terms, pattern) for place, part in enumerate(branches))
    return list(chain.from_iterable(pieces))


def sentences_in(parts: Parts) -> list[str]:
    """What the model gets. Each sentence needs the tag with which a text names its target language."""
    tag = _TARGET_TAG.match(next(filter(None, parts[::2]), ""))
    return [tag[0] + text if tag and text and not text.startswith(tag[0]) else text for text in parts[::2]]


def join(parts: Parts, translations: Sequence[str]) -> str:
    """The parts with translations in place of their sentences."""
    whole = _TARGET_TAG.sub("", "".join(parts))
    texts = [_escaped(text, source, whole) for text, source in zip(translations, parts[::2], strict=True)]
    if has_choice(parts):
        texts = [_APOSTROPHE.sub("\u2019", text).replace(COUNT, "#") for text in texts]
    betweens = map(_spacing, texts, parts[::2], parts[1::2])
    return "".join(chain.from_iterable(zip(texts, [*betweens, ""], strict=True)))


def has_choice(parts: Parts) -> bool:
    return any(between.startswith("}}") for between in parts[1::2])


def hoisted(text: str) -> str:
    """With what stands around a choice moved into each of its branches."""
    with suppress(InputError):
        return join(parts := _branches(text), parts[::2])
    return text


def _spacing(translation: str, source: str, between: str) -> str:
    """Only one of the two languages may put a space between sentences."""
    is_unspaced = bool(_UNSPACED_END.search(translation))
    if between.strip(" ") or is_unspaced == bool(_UNSPACED_END.search(source)):
        return between
    return "" if is_unspaced else " "


def _escaped(translation: str, source: str, whole: str) -> str:
    """A sentence does not show that the text around it is a format string or markup."""
    if "%" not in source and re.search(f"%%|{PATTERNS['printf']}", whole):
        translation = translation.replace("%", "%%")
    if "{" not in source and "{" in whole:
        translation = translation.replace("{", "(").replace("}", ")")
    if not re.search("[&<]", source) and re.search(rf"{PATTERNS['tag']}|&#?\w+;", whole):
        translation = translation.replace("&", "&amp;").replace("<", "&lt;")
    return translation


def _sentences(text: str, language: str, terms: Sequence[str], pattern: str | None) -> Parts:
    if not ("<" in text or "\\" in text or _END.search(text)):  # most texts need no closer look
        return [text]
    spans = all_spans(text, terms, pattern)
    pairs, masked = tag_pairs(spans), _masked(text, spans)
    parts, start = [], 0
    for end in _END.finditer(masked):
        cut, resume = end.span("between")
        is_inside = any(opening.start < cut < closing.end for opening, closing in pairs.items())
        if not is_inside and _ends_sentence(masked[start : end.start()], end, language):
            parts += [text[start:cut], text[cut:resume]]
            start = resume
    if parts:
        parts.append(text[start:])
        has_pairs = 0 < len(pairs) <= MOST_SPANS // 2
        pieces = (
            _sentences(p, language, terms, pattern) if has_pairs and n % 2 == 0 else [p] for n, p in enumerate(parts)
        )
        return list(chain.from_iterable(pieces))
    for opening, closing in pairs.items() if len(spans) <= MOST_SPANS else ():
        if not (text[: opening.start].strip() or text[closing.end :].strip()):  # tags around all of it
            inner = _sentences(text[opening.end : closing.start], language, terms, pattern)
            return ["", text[: opening.end], *inner, text[closing.start :], ""] if inner[1:] else [text]
    return [text]


def _masked(text: str, spans: Sequence[Span]) -> str:
    """As long as the text, without the punctuation in its spans. A whole choice is one word."""
    masked, choice_start = list(text), None
    for span in spans:
        start, filler = span.start, _WORD
        if span.kind == "choice" and not span.within:
            choice_start = span.start
        elif span.kind == "choice_end" and not span.within and choice_start is not None:
            start, choice_start = choice_start, None
        elif span.kind == "tag" and tag_name(span.text) == "br":
            filler = " "
        elif span.kind == "tag" and span.text.startswith(("</", "&lt;/")):
            filler = _BLOCK_END if tag_name(span.text) in BLOCKS else _CLOSING_TAG
        elif span.kind == "tag" and not span.text.endswith("/>"):
            filler = _OPENING_TAG
        elif span.kind == SPACING:
            masked[start : span.end] = span.text.replace(r"\n", " \n")
            continue
        masked[start : span.end] = filler * (span.end - start)
    return "".join(masked[:choice_start]).ljust(len(text), _WORD)


def _ends_sentence(before: str, end: regex.Match[str], language: str) -> bool:
    mark, closing, between, following = end.group("mark", "closing", "between", "next")
    if not regex.search(r"\p{L}", before):  # a list's number
        return False
    if _UNSPACED_END.search(mark) or _BLOCK_END in mark + closing or mark in ("", ":") or between.count("\n") > 1:
        return True
    if not between:
        return False
    if closing.strip(_CLOSING_TAG):  # as in: "Why?" he asked
        return not following.islower()
    word = re.split(r"[^\w.]", re.sub("['\u2019]", "", before[-30:]))[-1] or "word"
    if mark.endswith(("..", "…")):
        return following[0].isupper()
    if mark == ".":
        if _SHORTENED.fullmatch(word) and not following[0].isupper():
            return False
        if language == "en" and word.lower() in _MOSTLY_WORDS and following[0].isupper():
            return True
        if word.isdigit() and len(word) < 3 and language in _WITH_DOTTED_ORDINALS:
            return False
    # Only these words, or sentencex would take all between two apostrophes for a quotation. English knows initials.
    window = f"a {word}{mark} {following}"
    languages = {language, "en"} if len(word) == 1 else {language}
    return all(list(segment(code, window))[-1].strip() == following for code in languages)


def _branches(text: str) -> Parts:
    heads = list(find_spans(text, ("choice",))) if "," in text and COUNT not in text else []
    parts = _split(text.strip()) if 0 < sum(span.kind == "choice" for span in heads) <= MOST_CHOICES else None
    if not (parts and parts[1:]):
        return [text]
    parts[1] = text[: len(text) - len(text.lstrip())] + parts[1]
    parts[-2] += text[len(text.rstrip()) :]
    return parts


def _split(text: str) -> Parts | None:
    spans = list(find_spans(text))
    if (head := next((span for span in spans if span.kind == "choice"), None)) is None:
        return [text]
    if (end := next((span for span in spans if span.kind == "choice_end" and not span.within), None)) is None:
        return None
    before, after = text[: head.start], text[end.end :]
    is_plural = head.text.split(",")[1].strip() != "select"
    if is_plural and ("#" in before + after):  # it is literal, or belongs to another plural
        return None
    own = [span for span in spans if head.start < span.start < end.start and len(span.within) == 1]
    openings, closings = ([span for span in own if span.kind == kind] for kind in ("branch", "branch_end"))
    parts, lead = [""], head.text
    for opening, closing in zip(openings, closings, strict=False):
        inner = _with_counts(text, opening.end, closing.start, spans if is_plural else [])
        if (branch := _split(before + inner + after)) is None:
            return None
        parts, lead = [*parts, f"{lead} {opening.text}", *branch], "}"
        require(
            sum(map(bool, parts[::2])) <= max(MOST_BRANCHES, text.count("{")),
            f"its choices multiply to more than {MOST_BRANCHES} sentences. Make several messages of it",
        )
    return [*parts, "}}", ""] if parts[1:] else None


def _with_counts(text: str, start: int, end: int, spans: list[Span]) -> str:
    counts = {span.start for span in spans if span.kind == "count"}
    return "".join(COUNT if at in counts else text[at] for at in range(start, end))
