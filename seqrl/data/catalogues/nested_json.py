"""JSON catalogues: an object whose strings, at any depth, are messages."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Self

from seqrl.core.old_run import IS_OLD_RUN
from seqrl.data.catalogues.json_values import KeyPath, is_setting, merged, value_at
from seqrl.data.catalogues.text_file import TextFile, spliced
from seqrl.data.catalogues.unit import Catalogue, Filling, conflict
from seqrl.data.readers.examples import to_text
from seqrl.errors import InputError, require

TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}\[\],]')
MESSAGE_KEYS = ("message", "defaultMessage")  # of browser extensions and of FormatJS
ABOUT_A_MESSAGE = {"description", "placeholders"}
METADATA = ("@", "$schema")  # how such a key starts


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
        self._places: list[tuple[KeyPath, tuple[int, int]]] = []  # each unit's keys, and its span
        for keys, line, token in self._strings():
            is_message = not self._is_described or (len(keys) == 2 and keys[1] in MESSAGE_KEYS)
            if is_message and not any(str(key).startswith(METADATA) for key in keys):
                name = ".".join(map(str, keys))
                if source := to_text(json.loads(token[1]), name, f"{self.path}:{line}"):
                    is_locked = is_setting(keys, source) and not IS_OLD_RUN.get()
                    self._add(source, line, keys, {"unit": name}, "", "locked" if is_locked else "open")
                    self._places.append((keys, token.span(1)))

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
        self._output = output
        for unit, (keys, _) in zip(self.units, self._places, strict=True):
            for depth in (depth for depth, key in enumerate(keys) if isinstance(key, int)):
                ours, theirs = value_at(self._content, keys[:depth]), value_at(output._content, keys[:depth])
                if isinstance(theirs, list) and 0 < len(theirs) < len(ours):
                    raise conflict(output, f"the list around {unit.example.describe()} is shorter there")
            text, name = value_at(output._content, keys), unit.example.extra["unit"]
            is_open = text in (None, "") or output.drafts.is_outdated(name, unit.example.source, text)
            unit.state = unit.state if unit.state == "locked" else "open" if is_open else "unreviewed"
            unit.target = text if isinstance(text, str) else ""
        return self

    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        file = (self._output or self)._file
        escapes = file.text.isascii() and re.search(r"\\u(?!00[0-7])", file.text) is not None  # as the file does
        escapes = escapes or not file.can_hold("".join(filling.text for filling in fillings.values()))
        is_left = any(unit.state == "open" and place not in fillings for place, unit in enumerate(self.units))
        if self._output is None and not is_left:
            texts = {place: json.dumps(filling.text, ensure_ascii=escapes) for place, filling in fillings.items()}
            return file.encode(spliced(file.text, [(*self._places[place][1], text) for place, text in texts.items()]))
        content = self._merged(fillings)
        if self._output is not None and content == self._output._content:
            return file.encode(file.text)
        indent = re.search(r"[\r\n]([ \t]+)\S", file.text) or re.search(r"[\r\n]([ \t]+)\S", self._file.text)
        write = partial(json.dumps, content, indent=indent[1] if indent else None)
        text = write(ensure_ascii=escapes or not file.can_hold(write(ensure_ascii=False)))
        return file.encode(text.replace("\n", file.newline) + file.text[len(file.text.rstrip()) :])

    def _merged(self, fillings: Mapping[int, Filling]) -> dict[str, Any]:
        """A message that is still open is left out, so that a program falls back on another language."""
        translations = {
            keys: fillings[place].text if place in fillings else None
            for place, (keys, _) in enumerate(self._places)
            if self.units[place].state == "open"
        }
        earlier = self._output._content if self._output else {}
        content: dict[str, Any] = merged(self._content, earlier, translations)
        for (key, *_), text in translations.items() if self._is_described else ():
            if text is None and key not in earlier:  # a description alone is no valid entry
                del content[str(key)]
        return content


def _is_described(value: Any) -> bool:
    return isinstance(value, dict) and any(set(value) - ABOUT_A_MESSAGE == {key} for key in MESSAGE_KEYS)
