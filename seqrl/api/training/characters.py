"""The characters that `fit` adds to a model, because its corpora or its rules need them."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from unicodedata import category, normalize

from jsonargparse import Namespace

from seqrl.core.translator import Translator
from seqrl.errors import require
from seqrl.hf.added_characters import addable, lacking, shown
from seqrl.lightning import TranslationData
from seqrl.models import HFTranslator
from seqrl.records import Example
from seqrl.requirements.requirement import Requirements
from seqrl.rewards import Guard, Pattern, Terms

log = logging.getLogger(__name__)

OPTION = "model.translator.init_args.add_tokens"
MOST_WITH_GAPS = 0.05  # the share of references, or of a rule's texts, that may need what cannot be added
_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|N\{[^}]+\})")
_SYNTAX = re.compile(r"\\[pP]\{[^}]*\}|\\[a-zA-Z]|\{[\d,]*\}|\(\?(?:P?<\w+>|<?[=!]|\w*[:)])|.-.|[][()|*+?.^$\\]")
_NEGATED = re.compile(r"\[\^(?:\\.|[^\]])*\]|\(\?<?![^)]*\)")

Needs = Counter[frozenset[str]]
"""How many texts need each set of characters that the tokenizer lacks."""


def keep_characters(options: Namespace, checkpoint: Mapping[str, Any]) -> None:
    """A checkpoint's weights fit only the characters that its run has added."""
    if checkpoint and options.get(OPTION, []) is None:
        options[OPTION] = checkpoint.get("run", {}).get("add_tokens") or []


def fill_characters(
    options: Namespace, translator: Translator, requirements: Requirements, data: TranslationData
) -> bool:
    """If `add_tokens` is open and some are needed, sets it. The translator must then be loaded again."""
    if options.get(OPTION, []) is not None or not (characters := _to_add(translator, requirements, data)):
        return False
    log.info("Adding characters that the tokenizer lacks, as model.translator.add_tokens: %s", shown(characters))
    options[OPTION] = characters
    return True


def _to_add(translator: Translator, requirements: Requirements, data: TranslationData) -> list[str]:
    if not (isinstance(translator, HFTranslator) and lacking(translator.codec.tokenizer, "\U0010fffd…")):
        return []  # a tokenizer of bytes has everything
    in_references, in_sources = _needs_of_pairs(translator, _examples(data, translator))
    needs = {"references": in_references}
    for name, requirement in requirements.by_name.items():
        texts = _wanted_texts(requirement.guard)
        lacked = frozenset(_lacking(translator, "".join(texts)))
        needs[f"texts of the requirement {name!r}"] = Counter(map(lacked.intersection, texts))
    wanted = sorted(in_sources.union(*(characters for counts in needs.values() for characters in counts)))
    characters = addable(translator.codec.tokenizer, wanted) if wanted else []
    for what, counts in needs.items():
        refused = sorted(set().union(*counts) - set(characters))
        # A reference is still of use with "..." for "…", but a rule that asks for "…" can never be met.
        refused = translator.unknown(refused) if counts is in_references else refused
        affected = sum(count for needed, count in counts.items() if not needed.isdisjoint(refused))
        require(
            affected <= MOST_WITH_GAPS * counts.total(),
            f"{affected:,} of {counts.total():,} {what} need characters that the model cannot write, and that a "
            f"{type(translator.codec.tokenizer).__name__} cannot be given: {shown(refused)}  Choose another model or "
            "replace them. To train without them, give --model.translator.add_tokens []",
        )
    return characters


def _examples(data: TranslationData, translator: Translator) -> Iterator[Example]:
    languages, level = (translator.source_lang, translator.target_lang), logging.root.manager.disable
    logging.disable(logging.WARNING)  # the corpora are read again, which says what there is to say of them
    try:
        for corpus in (*data.files["train"], *data.files["parallel"]):
            yield from corpus.stream(data.format, languages, translator.hears)
    finally:
        logging.disable(level)


def _needs_of_pairs(translator: HFTranslator, examples: Iterable[Example]) -> tuple[Needs, set[str]]:
    """Of the references and of the sources. What a reference copies is left to `protect`, which never loses it."""
    in_references: Needs = Counter()
    translated = Counter[str]()  # how much more often a source's letter stands in a translated word than in a name
    seen_characters, lacked = set[str](), set[str]()
    for example in (example for example in examples if example.references):
        source = "" if translator.hears else normalize("NFC", example.source)
        reference = normalize("NFC", "".join(example.references))
        characters = set(source + reference)
        if new_characters := characters - seen_characters:
            seen_characters |= new_characters
            lacked.update(_lacking(translator, "".join(new_characters)))
        if lacked.isdisjoint(characters):
            in_references[frozenset()] += 1
            continue
        written = normalize("NFC", "".join(translator.as_seen(example).references))
        in_references[frozenset(lacked.intersection(written))] += 1
        for letter in filter(str.isalpha, lacked.intersection(source)):
            translated[letter] += -1 if letter in reference else 1
    return in_references, set(translator.unknown(list(+translated)))


def _lacking(translator: HFTranslator, text: str) -> list[str]:
    printable = (c for c in set(text) if category(c) not in ("Cc", "Zl", "Zp") and c != " ")
    return lacking(translator.codec.tokenizer, list(printable))


def _wanted_texts(guard: Guard) -> Sequence[str]:
    """What a guard asks an output to hold."""
    if isinstance(guard, Terms):
        return [target for term in guard.glossary.terms for target in term.targets]
    if not isinstance(guard, Pattern):
        return []
    required, forbidden = (guard.given_arguments().get(name) or "" for name in ("require", "forbid"))
    pattern = _NEGATED.sub("", required) + "".join(_NEGATED.findall(forbidden))  # «(?!\u00a0) forbids its absence
    return [_SYNTAX.sub("", _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), pattern))]
