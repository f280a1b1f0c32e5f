"""A text as single sentences, since a model leaves some out if it gets several. Each branch of a choice is one."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import regex
from sentencex import segment

from seqrl.languages import language_of
from seqrl.protect.choices import COUNT, Parts, branches_of
from seqrl.protect.spans import SPACING, Span, closes, kept_spans, syntax_of, tag_name, tag_pairs, target_tag
from seqrl.protect.taking_out import MOST_SPANS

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


def split(text: str, settings: Mapping[str, Any], extra: Mapping[str, Any] | None = None, hoists: bool = True) -> Parts:
    """As a model's settings ask. No span is cut, and no pair of tags is parted. `hoists` takes choices apart too."""
    splits, protects = settings.get("split_sentences"), bool(settings.get("protect"))
    branches = branches_of(text, settings.get("target_lang"), protects) if hoists and (splits or protects) else [text]
    if not splits:
        return branches
    terms, pattern = settings.get("protect_terms") or (), settings.get("protect_pattern")
    find = partial(kept_spans, syntax=syntax_of(text, extra), terms=terms, pattern=pattern)
    return _in_sentences(branches, language_of(settings.get("source_lang") or "en"), find)


def sentences_in(parts: Parts) -> list[str]:
    """What the model gets. Each sentence needs the tag with which a text names its target language."""
    tag = target_tag(next(filter(None, parts[::2]), ""))
    return [text if not text or text.startswith(tag) else tag + text for text in parts[::2]]


def join(parts: Parts, translations: Sequence[str]) -> str:
    """The parts with translations in place of their sentences."""
    betweens = map(_spacing, translations, parts[::2], parts[1::2])
    text = "".join(chain.from_iterable(zip(translations, [*betweens, ""], strict=True)))
    return COUNT.sub(lambda count: count[2] or "#", text) if has_choice(parts) else text


def has_choice(parts: Parts) -> bool:
    return any(between.startswith("}}") for between in parts[1::2])


def _spacing(translation: str, source: str, between: str) -> str:
    """Only one of the two languages may put a space between sentences."""
    is_unspaced = bool(_UNSPACED_END.search(translation))
    if between.strip(" ") or is_unspaced == bool(_UNSPACED_END.search(source)):
        return between
    return "" if is_unspaced else " "


def _in_sentences(parts: Parts, language: str, find: Callable[[str], list[Span]]) -> Parts:
    pieces = ([part] if place % 2 else _sentences(part, language, find) for place, part in enumerate(parts))
    return list(chain.from_iterable(pieces))


def _sentences(text: str, language: str, find: Callable[[str], list[Span]]) -> Parts:
    if not ("<" in text or "\\" in text or _END.search(text)):  # most texts need no closer look
        return [text]
    spans = find(text)
    pairs, masked, in_choice = tag_pairs(spans), _masked(text, spans), [span for span in spans if span.head]
    uncut = [*pairs.items(), *zip(in_choice[:1], in_choice[-1:], strict=True)]
    parts, start = [], 0
    for end in _END.finditer(masked):
        cut, resume = end.span("between")
        is_inside = any(opening.start < cut < closing.end for opening, closing in uncut)
        if not is_inside and _ends_sentence(masked[start : end.start()], end, language):
            parts += [text[start:cut], text[cut:resume]]
            start = resume
    if parts:
        parts.append(text[start:])
        return _in_sentences(parts, language, find) if 0 < len(pairs) <= MOST_SPANS // 2 else parts
    for opening, closing in pairs.items() if len(spans) <= MOST_SPANS else ():
        if not (text[: opening.start].strip() or text[closing.end :].strip()):  # tags around all of it
            inner = _sentences(text[opening.end : closing.start], language, find)
            return ["", text[: opening.end], *inner, text[closing.start :], ""] if inner[1:] else [text]
    return [text]


def _masked(text: str, spans: Sequence[Span]) -> str:
    """As long as the text, without the punctuation in its spans."""
    masked = list(text)
    for span in spans:
        filler = _WORD
        if span.kind == "tag" and tag_name(span) == "br":
            filler = " "
        elif span.kind == "tag" and closes(span):
            filler = _BLOCK_END if tag_name(span) in BLOCKS else _CLOSING_TAG
        elif span.kind == "mark" or (span.kind == "tag" and not span.text.endswith("/>")):
            filler = _OPENING_TAG
        spacing = span.text.replace(r"\n", " \n")
        masked[span.start : span.end] = spacing if span.kind == SPACING else filler * len(span.text)
    return "".join(masked)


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
