"""JSON catalogues: an object whose strings, at any depth, are messages. Each plural form is a unit."""

import json
import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.data.catalogues.text_file import TextFile, spliced
from seqrl.data.catalogues.unit import Catalogue, Filling, Form, conflict, plural_form
from seqrl.data.readers.tables import to_text
from seqrl.errors import InputError, require
from seqrl.protect.choices import CATEGORIES, ENDINGS, ORDINALS, plural_categories
from seqrl.protect.spans import CHOICE

TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}\[\],]')
MESSAGE_KEYS = ("message", "defaultMessage")  # of browser extensions and of FormatJS
ABOUT_A_MESSAGE = {"description", "placeholders"}
METADATA = ("@", "$schema")  # how such a key starts
_SETTING = re.compile(  # the last word of a key
    r"icon|image|img|logo|colou?r|font|class|css|id|slug|url|uri|href|src|link|path|route|locale|lang|dir|direction|format"
)
_WORDS_OF_KEY = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_CODE = re.compile(
    r"#(?:[0-9a-fA-F]{3,4}){1,2}"  # a colour
    r"|[a-z][a-z0-9]*(?:_[a-z0-9]+)+"  # an identifier
    r"|(?:\.{0,2}/|[a-z]+://)[\w./#?=&%~:-]+"  # a path
    r"|[\w./-]+\.(?:png|jpe?g|gif|svg|webp|ico|css|js|html)"
    r"|(?=.*?([DdMYyHhms])\1)(?:([DdMYyHhmsaAE])\2*+(?:[\s/.,:-]+|\Z)){2,}"  # the pattern of a date
)
PIPE = re.compile(r"((?:(?<!\s)\s++)?\|(?!'\s*\})\s*)")  # but not vue-i18n's literal {'|'}
_VUE_NUMBER = re.compile(r"(?<!\{)\{\s*(?:n|count)\s*\}")
_MILLIONS = [1_000_000]

KeyPath = tuple[str | int, ...]
Messages = Mapping[KeyPath, str]


class NestedJson(Catalogue):
    is_bilingual = False
    _output: Self | None

    def _read(self) -> None:
        self.marks_drafts, self._file = False, TextFile(self.path, self.format)
        try:
            content = json.loads(self._file.text)
        except json.JSONDecodeError as error:
            advice = " A file with an object on each line is named .jsonl." * (error.msg == "Extra data")
            raise InputError(f"{self.path}:{error.lineno}: invalid JSON ({error.msg}).{advice}") from None
        except (RecursionError, ValueError):
            raise InputError(f"{self.path}: the JSON is nested too deeply, or a number in it is too long.") from None
        require(
            isinstance(content, dict),
            f"{self.path}:1: a JSON catalogue is one object of messages. Rows of a corpus go into a .jsonl file.",
        )
        self._content, self._output = content, None
        self._is_described = all(_is_described(value) for key, value in content.items() if not key.startswith(METADATA))
        self._messages: dict[KeyPath, str] = {}
        self._places: dict[KeyPath, tuple[int, tuple[int, int]]] = {}  # a message's line and span
        for keys, line, token in self._strings():
            is_message = not self._is_described or (len(keys) == 2 and keys[1] in MESSAGE_KEYS)
            is_message = is_message and not any(str(key).startswith(METADATA) for key in keys)
            if is_message and (text := to_text(json.loads(token[1]), _name(keys), f"{self.path}:{line}")):
                self._messages[keys], self._places[keys] = text, (line, token.span(1))
        is_icu = any(CHOICE.search(text) or keys[-1] == "defaultMessage" for keys, text in self._messages.items())
        is_vue = any(map(is_vue_plural, self._messages.values()))
        self._flags = "icu-message-format" if is_icu else "vue-format" * is_vue
        self._add_units({})

    def follow(self, translation: Catalogue) -> None:
        self._add_units(translation._messages if isinstance(translation, NestedJson) else {})

    def texts(self, finished_only: bool) -> dict[Hashable, str]:
        """Each message whole, and each of its forms."""
        splits = ((keys, forms) for keys, text in self._messages.items() for forms in ([text], PIPE.split(text)[::2]))
        return {((keys, n, len(forms)), 1): form for keys, forms in splits for n, form in enumerate(forms)}

    def _add_units(self, translated: Messages) -> None:
        """For the target's plural forms, which are those of its language or of its messages in `translated`."""
        self.units, self._guessed_forms = [], []
        self._seen.clear()
        self._forms: dict[KeyPath, range] = {}  # the places of the units of each message that a translation has
        self._renewed: dict[KeyPath, list[str]] = {}  # for each key of i18next's plurals, those that take its place
        for keys, text in self._messages.items():
            if IS_OLD_RUN.get():
                self._add_message(keys, keys, [Form(text)], "")
            elif (plural := I18nextPlural.at(keys, self._messages, self.languages[0])) is None:
                self._add_message(keys, keys, *vue_forms(text, translated.get(keys, ""), self.languages[1]))
            else:
                forms = plural.forms(self.languages[1], translated) if keys == plural.key("other") else {}
                self._renewed[keys] = [str(new[-1]) for new in forms]
                for new, (form, note) in forms.items():
                    self._add_message(new, new if new in self._places else keys, [form], note, "i18next-format")
                    self._guessed_forms += [] if plural.categories(self.languages[1]) else self.units[-1:]

    def _add_message(self, keys: KeyPath, origin: KeyPath, forms: list[Form], note: str, flags: str = "") -> None:
        self._forms[keys] = range(len(self.units), len(self.units) + len(forms))
        is_locked = len(forms) == 1 and not flags and is_setting(keys, forms[0].source) and not IS_OLD_RUN.get()
        for place, (source, columns) in enumerate(forms):
            extra = {"unit": _name(keys) + f"|{place}" * (len(forms) > 1), "flags": flags or self._flags, **columns}
            key, line = (keys, place, len(forms)), self._places[origin][0]
            self._add(source, line, key, extra, "", "locked" if is_locked else "open").note = note

    def _strings(self) -> Iterator[tuple[KeyPath, int, re.Match[str]]]:
        """Each value that is a string. The parser has found the text valid, but tells no places."""
        text, line, counted = self._file.text, 1, 0
        keys: list[str | int] = []
        taken: list[set[str]] = []
        for token in TOKEN.finditer(text):
            line, counted = line + text.count(self._file.newline[-1], counted, token.start()), token.start()
            if token[2]:
                keys[-1] = key = json.loads(token[1])
                require(key not in taken[-1], f"{self.path}:{line}: the key {key!r:.50} is given twice.")
                taken[-1].add(key)
            elif token[1]:
                yield tuple(keys), line, token
            elif token[0] in "{[":
                keys.append("" if token[0] == "{" else 0)
                taken.append(set())
            elif token[0] != ",":
                del keys[-1], taken[-1]
            elif isinstance(keys[-1], int):
                keys[-1] += 1

    def continued_in(self, output: Self) -> Self:
        if output is not self._output:
            self.follow(output)
        self._output, texts = output, output.texts(finished_only=False)
        for keys, places in self._forms.items():
            for depth in (depth for depth, key in enumerate(keys) if isinstance(key, int)):
                ours, theirs = value_at(self._content, keys[:depth]), value_at(output._content, keys[:depth])
                if isinstance(theirs, list) and 0 < len(theirs) < len(ours):
                    around = self.units[places[0]].example.describe()
                    raise conflict(output, f"the list around {around} is shorter there")
            for unit in self.units[places.start : places.stop]:
                unit.target, example = texts.get(unit.keys[0], ""), unit.example
                is_open = not unit.target and (len(places) > 1 or value_at(output._content, keys) in (None, ""))
                is_open = is_open or output.drafts.is_outdated(example.extra["unit"], example.source, unit.target)
                unit.state = unit.state if unit.state == "locked" else "open" if is_open else "unreviewed"
        return self

    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        file, translations = (self._output or self)._file, dict(self._translations(fillings))
        escapes = file.text.isascii() and re.search(r"\\u(?!00[0-7])", file.text) is not None  # as the file does
        escapes = escapes or not file.can_hold("".join(filling.text for filling in fillings.values()))
        if self._output is None and all(translations.values()) and self._forms.keys() == self._messages.keys():
            texts = {keys: json.dumps(text, ensure_ascii=escapes) for keys, text in translations.items()}
            return file.encode(spliced(file.text, [(*self._places[keys][1], text) for keys, text in texts.items()]))
        content = self._merged(translations)
        if self._output is not None and content == self._output._content:
            return file.encode(file.text)
        indent = re.search(r"[\r\n]([ \t]+)\S", file.text) or re.search(r"[\r\n]([ \t]+)\S", self._file.text)
        write = partial(json.dumps, content, indent=indent[1] if indent else None)
        text = write(ensure_ascii=escapes or not file.can_hold(write(ensure_ascii=False)))
        return file.encode(text.replace("\n", file.newline) + file.text[len(file.text.rstrip()) :])

    def _translations(self, fillings: Mapping[int, Filling]) -> Iterator[tuple[KeyPath, str | None]]:
        """Of the messages with an open unit. It is None while one of its forms lacks a text."""
        for keys, places in self._forms.items():
            if any(self.units[place].state == "open" for place in places):
                forms = [fillings[place].text if place in fillings else self.units[place].target for place in places]
                pipe = PIPE.search(self._messages.get(keys, ""))
                yield keys, (pipe[0] if pipe else "").join(forms) if all(forms) else None

    def _merged(self, translations: Mapping[KeyPath, str | None]) -> dict[str, Any]:
        """A message that is still open is left out, so that a program falls back on another language."""
        earlier = self._output._content if self._output else {}
        content: dict[str, Any] = merged(_with_keys(self._content, self._renewed), earlier, translations)
        for (key, *_), text in translations.items() if self._is_described else ():
            if text is None and key not in earlier:  # a description alone is no valid entry
                del content[str(key)]
        return content


@dataclass
class I18nextPlural:
    """Messages with a key for each form, such as file_one and file_other."""

    parent: KeyPath
    stem: str  # of its keys, which end in a category
    messages: Messages

    @classmethod
    def at(cls, keys: KeyPath, messages: Messages, source_lang: str | None) -> Self | None:
        """None unless the message is a form of a plural, which gender_other, say, is not."""
        stem, _, category = str(keys[-1]).rpartition("_")
        plural = cls(keys[:-1], stem, messages)
        if category not in CATEGORIES or not (other := plural.text("other")):
            return None
        given = {category for category in CATEGORIES if plural.text(category)} - {"zero"}
        has_all_forms = len(given) > 1 and given == set(plural.categories(source_lang or "en"))
        return plural if has_all_forms or re.search(r"\{\{\s*count\b", other) else None

    def key(self, category: str) -> KeyPath:
        return *self.parent, f"{self.stem}_{category}"

    def text(self, category: str) -> str:
        return self.messages.get(self.key(category), "")

    def categories(self, language: str | None) -> dict[str, list[int]]:
        return plural_categories(language, self.stem.endswith("_ordinal"))

    def forms(self, language: str | None, translated: Messages) -> dict[KeyPath, tuple[Form, str]]:
        """The form and the note for each of the target's keys. Without a language, the translation shows them."""
        shown = translated if self.key("other") in translated else self.messages
        unknown = {name: [1] * (name == "one") for name in CATEGORIES if self.key(name) in shown}
        served, forms = self.categories(language) or unknown, {}
        singular, plural = self.text("one") or self.text("other"), self.text("other")
        if self.text("zero") and served.get("zero", [0]) in ([0], []):  # i18next takes it for 0 in any language
            served = {name: _without_0(numbers) for name, numbers in served.items() if name != "zero"}
            forms["zero"] = Form(self.text("zero"))
        for name, numbers in served.items():
            forms[name] = plural_form(numbers, singular, plural, translated.get(self.key(name), ""))
        if self.stem.endswith("_ordinal"):
            return {self.key(name): (Form(form.source), ORDINALS) for name, form in forms.items()}
        usual = [form.source for name, form in forms.items() if served.get(name) != _MILLIONS]
        return {self.key(name): (form, ENDINGS * (usual.count(form.source) > 1)) for name, form in forms.items()}


def is_vue_plural(text: str) -> bool:
    """Pipes part its forms. Unlike "Home | Shop" it shows a number, or the forms differ only in their endings."""
    forms = PIPE.split(text)[::2]
    if len(forms) not in (2, 3) or not all(map(_is_text, forms)):
        return False
    is_alike = " | " in text and len({re.sub(r"(?:ie|e)?s\b|[ey]\b", "", form) for form in forms[-2:]}) == 1
    return is_alike or _VUE_NUMBER.search(forms[-1]) is not None


def vue_forms(text: str, translation: str, language: str | None) -> tuple[list[Form], str]:
    """Each part of a message's translation, and a note on them."""
    parts, targets = PIPE.split(text)[::2], PIPE.split(translation)[::2] if translation else []
    if not is_vue_plural(text):
        is_parted = " | " in text and all(map(_is_text, parts)) and len(targets) in (0, len(parts))
        return list(map(Form, parts if is_parted else [text])), ""
    *zero, singular, plural = parts
    served = _vue_numbers(language, has_zero=bool(zero))
    if targets and len(targets) != len(served):  # by vue-i18n's default rule
        served = [[0]] * (len(targets) > 2) + [[1]] * (len(targets) > 1) + [[2]] * max(1, len(targets) - 2)
    pairs = zip(served, targets or [""] * len(served), strict=True)
    forms = [plural_form(numbers, singular, plural, target) for numbers, target in pairs]
    if zero and len(forms) > 2:
        forms[0] = Form(zero[0])
    firsts = ", ".join(str(numbers[0]) for numbers in served)
    return forms, f"{ENDINGS}. pluralRules must pick them in the order of {firsts}" * (len(served) > 3)


def _vue_numbers(language: str | None, has_zero: bool) -> list[list[int]]:
    """The numbers that each form is worded for. vue-i18n's own rule takes three forms for 0, 1 and more."""
    served = [numbers for numbers in plural_categories(language).values() if numbers not in ([], _MILLIONS)]
    served = served or [[1], [0, 2]]
    if not has_zero and (len(served) == 1 or (len(served) == 2 and served[0] == [1])):
        return served
    others = sorted(filter(None, map(_without_0, served)))
    return [next(numbers for numbers in served if 0 in numbers), *(others if others[1:] else served * 2)]


def _without_0(numbers: list[int]) -> list[int]:
    return [number for number in numbers if number]


def _is_text(part: str) -> bool:
    """Whether the pipes around it are outside of any braces, tag or code."""
    is_closed = all(part.count(start) == part.count(end) for start, end in ("{}", "<>")) and part.count("`") % 2 == 0
    return is_closed and re.search(r"\w", part) is not None


def _name(keys: KeyPath) -> str:
    return ".".join(map(str, keys))


def _with_keys(content: Any, renewed: Mapping[KeyPath, list[str]], keys: KeyPath = ()) -> Any:
    """With the renewed keys in the place of the old."""
    if not isinstance(content, dict | list):
        return content
    members = {key: _with_keys(part, renewed, (*keys, key)) for key, part in _members(content).items()}
    values = {new: part for key, part in members.items() for new in renewed.get((*keys, key), [key])}
    return values if isinstance(content, dict) else list(values.values())


def _is_described(value: Any) -> bool:
    return isinstance(value, dict) and any(set(value) - ABOUT_A_MESSAGE == {key} for key in MESSAGE_KEYS)


def is_setting(keys: KeyPath, text: str) -> bool:
    """Whether a program reads the value, as in "icon": "arrow-left". A label differs, as in "icon": "Icon"."""
    words = [word.lower() for word in _WORDS_OF_KEY.findall(str(keys[-1]))]
    is_token = re.fullmatch(r"[a-z][A-Za-z0-9_:./-]*", text) is not None and text not in (keys[-1], *words)
    is_named = bool(words) and _SETTING.fullmatch(words[-1]) is not None
    is_named = is_named and not (words[-1] in ("link", "image") and text.isalpha())  # as in "link": "here"
    return (is_token and is_named and not text.startswith(words[-1][:3])) or _CODE.fullmatch(text) is not None


def value_at(content: Any, keys: KeyPath) -> Any:
    """None if there is none. A value of another shape on the way counts, since it leaves no room for one."""
    for key in keys:
        if not isinstance(content, list if isinstance(key, int) else dict):
            break
        content = _members(content).get(key)
    return content


def merged(source: Any, earlier: Any, translations: Mapping[KeyPath, str | None], keys: KeyPath = ()) -> Any:
    """The earlier value, with what it lacks of the source's. A message whose translation is None is left out."""
    if keys in translations:
        return translations[keys] or earlier
    if not isinstance(source, dict | list) or not (earlier is None or type(earlier) is type(source)):
        return source if earlier is None else earlier
    members, kept = _members(source), _members(earlier)
    values = kept | {key: merged(part, kept.get(key), translations, (*keys, key)) for key, part in members.items()}
    if isinstance(source, list):
        return list(values.values())
    # A new key follows the one that it follows in the source.
    places, previous = {key: place for place, key in enumerate(kept)}, -1
    for key in members:
        previous = places.setdefault(key, previous)
    order = sorted(values, key=places.__getitem__)
    return {key: values[key] for key in order if values[key] is not None or key in kept or members[key] is None}


def _members(value: Any) -> dict[Any, Any]:
    return dict(enumerate(value)) if isinstance(value, list) else value or {}
