"""What a file says of itself holds without being asked: its target language, and the room that its units have."""

from collections.abc import Sequence
from contextlib import suppress

from jsonargparse import Namespace

from seqrl.errors import InputError, require
from seqrl.hf.loading import SAVED_SETTINGS, load_config, model_folder
from seqrl.languages import language_of
from seqrl.records import Example
from seqrl.requirements.requirement import Requirement, Requirements
from seqrl.rewards import Length

MAXWIDTH = "maxwidth"


def with_own_limits(requirements: Requirements, examples: Sequence[Example]) -> Requirements:
    """Unless a requirement already names the column, at a rate of the user's choice."""
    guard = Length(column=MAXWIDTH, name=MAXWIDTH)
    is_named = any(isinstance(other.guard, Length) and other.guard.column == MAXWIDTH for other in requirements)
    if is_named or not any(map(guard.applies, examples)):
        return requirements
    return Requirements([*requirements, Requirement(1, guard)])


def offer_language(options: Namespace, language: str | None) -> None:
    """Makes a file's language the `target_lang`, unless the user or a model's training has set one."""
    check_language(options.target_lang, language, "target_lang is")
    if options.target_lang is None and language and not any(_remembers_one(name, options) for name in options.model):
        options.target_lang = language


def check_language(code: str | None, language: str | None, whose: str = "the model translates into") -> None:
    require(
        not (code and language) or language_of(str(code)) == language_of(str(language)),
        f"the file is for translations into {language}, but {whose} {code}. Set another target_lang, model or file",
    )


def _remembers_one(model: str, options: Namespace) -> bool:
    with suppress(InputError):  # a folder of several models has no config, and loading reports any other fault
        config = load_config(model_folder(model), options.trust_remote_code)
        return bool(getattr(config, SAVED_SETTINGS, {}).get("target_lang"))
    return False
