"""Fills a decoder-only model's prompt with a sentence, its glossary terms and its length limit."""

import logging
import math
import re
from collections.abc import Mapping, Sequence

from seqrl.data.glossary import Glossary
from seqrl.data.terms import Term
from seqrl.errors import InputError, require
from seqrl.models.settings import PROMPT_FIELDS, Settings
from seqrl.records import Example
from seqrl.rewards import Length

log = logging.getLogger(__name__)

SOURCE, TERMS, MAX_LENGTH = "{source}", PROMPT_FIELDS["prompt_glossary"], PROMPT_FIELDS["prompt_length"]


class PromptTemplate:
    def __init__(self, settings: Settings) -> None:
        self.text, entries = settings.prompt or SOURCE, settings.prompt_glossary
        require(SOURCE in self.text, f"prompt must contain {SOURCE}, and {self.text!r} does not")
        for option, field in PROMPT_FIELDS.items():
            require(field in self.text or not getattr(settings, option), f"{option} needs {field} in the prompt")
            if field in self.text and not getattr(settings, option):
                log.warning("The prompt's %s is left out, because there is no %s.", field, option)
        self._glossary = Glossary([Term(tuple(s), tuple(t), case) for s, t, case in entries]) if entries else None
        self._has_checked = False
        try:
            self._length = Length(**settings.prompt_length) if settings.prompt_length else None
        except TypeError as error:
            raise InputError(f"prompt_length takes the options of the guard Length: {error}") from error

    def check(self, examples: Sequence[Example]) -> None:
        """A mistyped column would leave the limit out of every prompt. Yet some files set none for some units."""
        if self._length is not None and examples and not self._has_checked:
            self._has_checked = True
            try:
                self._length.check(examples)
            except InputError as error:
                log.warning("prompt_length, for the first sentences: %s", error)

    def rules_of(self, example: Example) -> dict[str, str]:
        """The fields besides the source. One that the sentence has no use for is empty."""
        rules = {field: "" for field in PROMPT_FIELDS.values() if field in self.text}
        if self._glossary is not None:
            terms = self._glossary.terms_in(example.source)
            rules[TERMS] = "; ".join(f"{term.sources[0]} = {term.targets[0]}" for term in terms)
        if self._length is not None:
            _, most = self._length.limits(example)
            rules[MAX_LENGTH] = "" if most == math.inf else str(most)
        return rules

    def filled(self, source: str, rules: Mapping[str, str]) -> str:
        """Without the lines that have an empty field, apart from the source's."""
        empty, fields = [name for name, value in rules.items() if not value], {**rules, SOURCE: source}
        lines = (line for line in self.text.split("\n") if SOURCE in line or not any(name in line for name in empty))
        return re.sub(r"\{\w+\}", lambda field: fields.get(field[0], field[0]), "\n".join(lines))
