"""JSON catalogues: an object whose strings, at any depth, are messages."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from seqrl.data.catalogues.text_file import TextFile, spliced
from seqrl.data.catalogues.unit import Catalogue, Filling
from seqrl.data.readers.examples import to_text
from seqrl.errors import InputError, require

TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}\[\],]')
MESSAGE_KEYS = ("message", "defaultMessage")  # of browser extensions and of FormatJS
ABOUT_A_MESSAGE = {"description", "placeholders"}
METADATA = ("@", "$schema")  # how such a key starts

KeyPath = tuple[str | int, ...]


class NestedJson(Catalogue):
    is_bilingual = False

    def _read(self) -> None:
        self.holds_notes, self._file = False, TextFile(self.path, self.format)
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
        is_described = all(_is_described(value) for key, value in content.items() if not key.startswith(METADATA))
        self._spans: list[tuple[int, int]] = []
        for keys, line, token in self._strings():
            is_message = not is_described or (len(keys) == 2 and keys[1] in MESSAGE_KEYS)
            if is_message and not any(str(key).startswith(METADATA) for key in keys):
                name = ".".join(map(str, keys))
                if source := to_text(json.loads(token[1]), name, f"{self.path}:{line}"):
                    self._add(source, line, keys, {"unit": name}, "", "open")
                    self._spans.append(token.span(1))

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

    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        text = self._file.text
        escapes = text.isascii() and re.search(r"\\u(?!00[0-7])", text) is not None  # as the file does
        escapes = escapes or not self._file.can_hold("".join(filling.text for filling in fillings.values()))
        edits = [(*self._spans[place], json.dumps(one.text, ensure_ascii=escapes)) for place, one in fillings.items()]
        return self._file.encode(spliced(text, edits))


def _is_described(value: Any) -> bool:
    return isinstance(value, dict) and any(set(value) - ABOUT_A_MESSAGE == {key} for key in MESSAGE_KEYS)
