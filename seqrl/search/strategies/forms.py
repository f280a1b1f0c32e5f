"""A constraint's forms: how each is found in a text, which tokens write it, and why none may."""

import logging
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from seqrl.core.translator import Translator
from seqrl.core.vocabulary import Obstacle, Vocabulary, describe_obstacles
from seqrl.data.glossary import Glossary
from seqrl.data.terms import TermForm, splits_a_word, tidied
from seqrl.errors import CorpusWarning, InputError, require
from seqrl.records import Example

log = logging.getLogger(__name__)

Tokens = tuple[int, ...]
Reading = Callable[[str], str]  # from a text to what is compared of it
_MARKS = ("-", "'", "(", "\n")  # a tokenizer may merge one of them with a word, but hardly all


@dataclass(frozen=True)
class Form:
    reading: Reading
    key: str  # the form, so read
    is_stem: bool  # whether its last word may go on, as "Rad" does in "Radweg". A glossary's term may not.
    spaced: Tokens = ()  # after a space
    joined: Tokens = ()  # without one, as in "l'école" or at the start, if that takes other tokens
    obstacle: Obstacle | None = None  # if the model can write neither

    @property
    def spellings(self) -> list[Tokens]:
        return [tokens for tokens in (self.spaced, self.joined) if tokens]

    def end_in(self, text: str, start: int = 0) -> int:
        """Where it first ends, from the start of a word, in a text that is so read; or 0.

        Places count no spaces, in which readings differ.
        """
        at = text.find(self.key)
        while at >= 0:
            end = at + len(self.key)
            is_apart = not splits_a_word(text, at) and (self.is_stem or not splits_a_word(text, end))
            if is_apart and at - text.count(" ", 0, at) >= start:
                return end - text.count(" ", 0, end)
            at = text.find(self.key, at + 1)
        return 0


def writable_forms(example: Example, vocabulary: Vocabulary) -> list[list[Form]]:
    """Those of each constraint. A constraint without any is refused."""
    _refuse_unwritable([(example, vocabulary)])
    constraints = ([_form(text, vocabulary) for text in texts] for texts in _texts(example))
    return [[form for form in forms if not form.obstacle] for forms in constraints]


def check_constraints(examples: Sequence[Example], translator: Translator) -> None:
    """Name all the constraints that the model cannot write, before any time is spent."""
    lines = [(e, translator.vocabulary_for(e)) for e in examples if e.constraints and e.source.strip()]
    _refuse_unwritable(lines)
    if obstacles := {text: why for line in lines for text, why in unwritable_forms(*line).items()}:
        message = f"some constraints are met by their other forms, because {describe_obstacles(obstacles)}"
        warnings.warn(message, CorpusWarning, stacklevel=1)


def unwritable_forms(example: Example, vocabulary: Vocabulary) -> dict[str, Obstacle]:
    """Without a glossary's, which `check_glossary` names."""
    given = (text for texts in _texts(example) for text in texts if not isinstance(text, TermForm))
    return _obstacles(given, vocabulary)


def check_glossary(glossary: Glossary, vocabulary: Vocabulary) -> None:
    """Only a warning, because the input may need none of these terms."""
    texts = [form for term in glossary.terms for form in term.forms()]
    # Tokenising all at once is much quicker, and clears nearly all.
    rows = zip(texts, vocabulary.tokenize(list(texts)), strict=True)
    if obstacles := _obstacles((text for text, tokens in rows if vocabulary.obstacle(text, tokens)), vocabulary):
        log.warning(
            "Of the glossary's terms, %s A line that needs such a term is refused, unless the term has another form.",
            describe_obstacles(obstacles),
        )


def _refuse_unwritable(lines: Sequence[tuple[Example, Vocabulary]]) -> None:
    obstacles: dict[str, Obstacle] = {}
    refused = []
    for example, vocabulary in lines:
        if lost := [texts for texts in _texts(example) if all(_form(text, vocabulary).obstacle for text in texts)]:
            obstacles |= _obstacles((text for texts in lost for text in texts), vocabulary)
            refused.append(example)
    if refused:
        others = f" and of {len(refused) - 1:,} more line(s)" * (len(refused) > 1)
        raise InputError(f"the constraints of {refused[0].describe()}{others}: {describe_obstacles(obstacles)}")


def _obstacles(texts: Iterable[str], vocabulary: Vocabulary) -> dict[str, Obstacle]:
    return {text: obstacle for text in texts if (obstacle := _form(text, vocabulary).obstacle)}


def _texts(example: Example) -> list[Sequence[str]]:
    """Each constraint's alternatives."""
    if not example.constraints:
        return []
    what = f"the constraints of {example.describe()}"
    require(not isinstance(example.constraints, str), f"{what} must be a list of phrases, not one string")
    by_phrase = [[phrase] if isinstance(phrase, str) else phrase for phrase in example.constraints]
    require(all(texts and all(text.strip() for text in texts) for texts in by_phrase), f"{what} hold an empty phrase")
    return by_phrase


@lru_cache(maxsize=4096, typed=True)
def _form(text: str, vocabulary: Vocabulary) -> Form:
    reading = text.reading() if isinstance(text, TermForm) else tidied
    is_stem, text = not isinstance(text, TermForm), text.strip()
    spaced = _tokens_after(("a",), f" {text}", vocabulary) or tuple(vocabulary.tokenize([f" {text}"])[0])
    joined = _tokens_after(_MARKS, text, vocabulary)
    form, obstacle = Form(reading, reading(text), is_stem), vocabulary.obstacle(text, spaced, reading)
    if joined != spaced and not vocabulary.obstacle(text, joined, reading):
        form = replace(form, joined=joined)
    if obstacle:
        return form if form.joined else replace(form, obstacle=obstacle)
    # A tokenizer may space a text in its own way, as BERT's does "l ' école".
    return replace(form, key=reading(vocabulary.texts([list(spaced)])[0]), spaced=spaced)


def _tokens_after(starts: Sequence[str], text: str, vocabulary: Vocabulary) -> Tokens:
    """Those of a text that follows one of `starts`, or none if the tokenizer merges it with each."""
    for start in starts:
        before, whole = vocabulary.tokenize([start, start + text])
        if before and whole[: len(before)] == before:
            return tuple(whole[len(before) :])
    return ()
