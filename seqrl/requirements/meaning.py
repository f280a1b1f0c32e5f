"""Whether a mended output still says what the first one said. In doubt it does not, and the line fails."""

import re
from collections.abc import Sequence
from dataclasses import replace

from seqrl.data.words import KANA_AND_HAN, bare_words
from seqrl.records import Example
from seqrl.rewards import Advice, CopiedSource, Markup, Numbers, Placeholders, Repetition
from seqrl.rewards.guards.cheating import is_rewriting
from seqrl.rewards.guards.length import SENTENCE_END

STEM = 4  # letters. A shorter word is taken for a function word, and words that share so many for forms of one.
DOUBT = 0.5  # nats by which an output's least likely token may fall short, if its words or its length have changed
MOST_COPIED = 1  # of the source's words may come in untranslated. Languages share some, and a phrase is no accident.
_LONG_ARTICLE = re.compile(r"\b[Ee]ine[mnrs]?\b")  # it would pass for a content word
# In English, German, Dutch, French, Spanish, Italian, Portuguese, Romanian, Russian, Chinese and Japanese.
_NEGATION = re.compile(
    r"\b(?:no|not|never|none|nothing|nobody|neither|without|cannot|nicht|nichts|kein\w*|nie|niemals|niemand\w*|nein|"
    r"ohne|weder|niet|geen|nooit|zonder|pas|non|aucune?|jamais|rien|sans|nunca|nada|nadie|ning[uú]n[oa]?|sin|nessun\w*|"
    r"senza|não|nenhuma?|sem|nu|fără|не|нет|без)\b|n['\u2019]t\b|[不没沒未无無]|ない|ません",
    re.IGNORECASE,
)


def keeps_facts(example: Example, first: str | None, text: str, advice: Sequence[Advice]) -> bool:
    """Negations, numbers, sentences and placeholders. A search also finds copies of the source, and stutters."""
    rewrites = is_rewriting([replace(example, references=[])])
    if first is None:  # it was cut, and so says nothing to keep
        return not CopiedSource(rewriting=rewrites).fires(example, text)
    if rewrites is None:  # without languages, the model's own output shows its job
        rewrites = CopiedSource().fires(example, first)
    guards = CopiedSource(rewriting=rewrites), Repetition(0), Placeholders(), Markup()
    before, after, in_source = (len(_NEGATION.findall(part)) for part in (first, text, example.source))
    return (
        after in (before, max(before, in_source))
        and len(SENTENCE_END.findall(text)) == len(SENTENCE_END.findall(first))
        and not Numbers(spelled_out=-1).fires(Example(outside_advice(first, advice)), text)
        and not _falls_back_on(example.source, first, outside_advice(text, advice))
        and _repeats(text) <= max(_repeats(first), _repeats(example.source))
        and not any(guard.fires(example, text) and not guard.fires(example, first) for guard in guards)
    )


def keeps_content(first: str, text: str, advice: Sequence[Advice], fall: float) -> bool:
    """Each content word stays or has another in its place. One may come or go, if the model finds that as natural.

    `fall` is by how much its least likely token is less likely than the first output's. Neither sign is enough alone:
    a filler may go, and a word that a rule forces is unlikely however right it is.
    """
    forbidden = sum(len(bare_words(phrase)) for part in advice for phrase in part.avoid)
    required = sum(bool(part.include_word and not part.avoid) for part in advice)  # a pattern may ask for a new word
    lost, gained = _missing(outside_advice(first, advice), text), _missing(text, first)
    # A required word in a forbidden one's place makes up for no other.
    stand_ins = _missing(outside_advice(text, [part for part in advice if part.avoid]), first)
    leeway = int(fall <= DOUBT)
    return lost - leeway <= stand_ins and gained <= lost + forbidden + required + leeway


def only_resizes(source: str, first: str, text: str, fall: float) -> bool:
    """In place of `keeps_content` where only the length is wrong, and no rule has forced an unlikely word.

    No content word may go, since a model finds an output without its last verb as likely as the whole one.
    """
    before, after = (_LONG_ARTICLE.sub("", part) for part in (first, text))
    lost = _missing(before, after) + max(0, _repeats(before) - _repeats(after))
    is_copy = _missing(after, f"{before} {source}") < (gained := _missing(after, before))  # a word is left untranslated
    return fall <= DOUBT and lost <= gained <= lost + 1 and not is_copy


def outside_advice(text: str, advice: Sequence[Advice], neighbours: int = 0) -> str:
    """A text without the words that the guards ask for or forbid, and so many more on either side of each."""
    spans = [span for part in advice for span in (*part.wanted_spans(text), *part.avoided_spans(text))]
    words = list(re.finditer(rf"[{KANA_AND_HAN}]|[^\s{KANA_AND_HAN}]+", text))
    named = [place for place, word in enumerate(words) if any(word.end() > a and word.start() < b for a, b in spans)]
    return " ".join(word[0] for place, word in enumerate(words) if all(abs(place - n) > neighbours for n in named))


def _content_words(text: str) -> list[str]:
    return [word for word in bare_words(text) if len(word) >= STEM or re.match(rf"[\d{KANA_AND_HAN}]", word)]


def _missing(text: str, other: str) -> int:
    return sum(word[:STEM] not in other.casefold() for word in _content_words(text))


def _falls_back_on(source: str, first: str, text: str) -> bool:
    """Whether it leaves a phrase untranslated. If the first output is mostly the source's words, that is the job."""
    in_source, before, after = (set(_content_words(part)) for part in (source, first, text))
    return len(after & in_source - before) > MOST_COPIED and len(before & in_source) < len(before) / 2


def _repeats(text: str) -> int:
    return len(words := _content_words(text)) - len(set(words))
