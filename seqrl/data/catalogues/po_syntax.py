"""The entries of a gettext file, with the places of their parts. Libraries give none, and lay a file out anew."""

import re
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field

from seqrl.data.catalogues.text_file import LINE, TextFile
from seqrl.errors import InputError

_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"')
_STATEMENT = re.compile(rf"\s*(msgctxt|msgid_plural|msgid|msgstr(?:\[\d+\])?)?((?:\s*{_STRING.pattern})*+)\s*(?:#.*)?")
_ESCAPE = re.compile(r"((?:\\[0-3][0-7]{2}|\\[0-7]{1,2}|\\x[0-9a-fA-F]{1,2})+)|\\(.)")
_LETTERS = dict(zip('ntrabfv"\\', '\n\t\r\a\b\f\v"\\', strict=True))
_ESCAPED = str.maketrans({character: f"\\{letter}" for letter, character in _LETTERS.items()})


@dataclass(slots=True)
class Comment:
    start: int
    end: int  # after its line break
    text: str


@dataclass(slots=True)
class Entry:
    line: int
    start: int  # of its first keyword
    comments: list[Comment]
    fields: dict[str, str] = field(default_factory=dict)  # by keyword
    target_start: int = 0  # of its first msgstr
    end: int = 0  # of its last string

    @property
    def key(self) -> tuple[str | None, str]:
        return self.fields.get("msgctxt"), self.fields["msgid"]

    @property
    def flags(self) -> list[str]:
        lines = (comment.text[2:] for comment in self.comments if comment.text.startswith("#,"))
        return [flag.strip() for line in lines for flag in line.split(",") if flag.strip()]

    @property
    def targets(self) -> list[str]:
        return [text for keyword, text in self.fields.items() if keyword.startswith("msgstr")]


def entries_of(file: TextFile) -> Iterator[Entry]:
    """Without the obsolete ones."""
    entry: Entry | None = None
    comments: list[Comment] = []
    keyword, pieces = "", list[str]()  # the field that is being read
    for number, line in enumerate(LINE.finditer(file.text), start=1):
        if not (text := line[1].strip()):
            continue
        if text.startswith("#"):
            comments = [] if text.startswith("#~") else comments  # they were an obsolete entry's
            comments += [] if text.startswith("#~") else [Comment(line.start(), line.end(), text)]
            continue
        where = f"{file.path}:{number}"
        if not (statement := _STATEMENT.fullmatch(line[1])) or not (statement[1] or (keyword and not comments)):
            raise InputError(
                f"{where}: expected a keyword such as msgid, or text in quotation marks, not {text!r:.60}."
            )
        if statement[1]:
            if entry is not None:
                entry.fields[keyword] = _joined(pieces, file, entry)
            if statement[1] not in (expected := _after(keyword, entry)):
                raise InputError(f"{where}: expected {' or '.join(expected)}, not {statement[1]}.")
            if entry is None or (entry.target_start and statement[1] in ("msgctxt", "msgid")):
                yield from [entry] if entry else []
                entry = Entry(number, line.start(), comments)
            keyword, pieces, comments = statement[1], [], []
            if keyword.startswith("msgstr") and not entry.target_start:
                entry.target_start = line.start() + statement.start(1)
        assert entry is not None
        pieces += _STRING.findall(statement[2])
        entry.end = line.start() + statement.end(2)
    if entry is not None:
        entry.fields[keyword] = _joined(pieces, file, entry)
        if not entry.target_start:
            raise InputError(f"{file.path}:{entry.line}: the file ends before this entry's msgstr.")
        yield entry


def obsolete_entries_of(file: TextFile) -> Iterator[Entry]:
    revived = copy(file)
    lines = (line[1] for line in LINE.finditer(file.text))
    revived.text = "\n".join(line[2:] if re.match(r"#~\s", line) else "" for line in lines)
    return entries_of(revived)


def statement(keyword: str, text: str, newline: str) -> str:
    """As gettext writes it, with a line for each line of the text."""
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    quoted = [f'"{line.translate(_ESCAPED)}"' for line in (lines if len(lines) == 1 else ["", *lines])]
    return f"{keyword} {newline.join(quoted)}"


def _after(keyword: str, entry: Entry | None) -> tuple[str, ...]:
    if entry is not None and keyword.startswith("msgstr["):
        return f"msgstr[{len(entry.targets)}]", "msgctxt", "msgid"
    within = {"msgctxt": ("msgid",), "msgid": ("msgstr", "msgid_plural"), "msgid_plural": ("msgstr[0]",)}
    return within.get(keyword, ("msgctxt", "msgid"))


def _joined(pieces: list[str], file: TextFile, entry: Entry) -> str:
    def meaning(escape: re.Match[str]) -> str:
        if not escape[1]:
            return _LETTERS[escape[2]]
        codes = escape[1].split("\\")[1:]  # of bytes
        return bytes(int(code[1:], 16) if code[0] == "x" else int(code, 8) for code in codes).decode(file.encoding)

    if not pieces:
        raise InputError(f"{file.path}:{entry.line}: a keyword of this entry has no text in quotation marks.")
    try:
        return "".join(_ESCAPE.sub(meaning, piece) for piece in pieces)
    except (KeyError, UnicodeError):
        raise InputError(f"{file.path}:{entry.line}: this entry has a backslash that starts no valid escape.") from None
