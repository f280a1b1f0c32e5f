"""gettext's PO and POT files. Each plural form is a unit. Libraries lay a file out anew, so none is used."""

import gettext
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from babel.messages.plurals import PLURALS

from seqrl.data.catalogues.text_file import LINE, Edit, TextFile, spliced
from seqrl.data.catalogues.unit import AUTHOR, Catalogue, Filling, Form, State, plural_form
from seqrl.data.readers.file_format import FileFormat
from seqrl.errors import InputError, require
from seqrl.languages import language_of, parse_code
from seqrl.protect.choices import ENDINGS

_HEADER = rb'msgid\s*""\s*msgstr\s*(?:"[^\r\n]*+\s*+)*?'  # up to any of its lines
CHARSET = re.compile(_HEADER + rb'"[^\r\n]*?charset=(?!CHARSET)([\w.:-]+)', re.IGNORECASE)
PLURAL_FORMS = re.compile(r"nplurals\s*=\s*(\d+)\s*;\s*plural\s*=([^;]+)")
TWO_FORMS = "nplurals=2; plural=(n != 1);"  # as gettext reads a file that names none
# Where gettext's own table, which msginit reads, differs from Babel's. It has no form for millions, for example.
GETTEXT_RULES = {
    **dict.fromkeys(("ca", "es", "he", "it", "pt", "pt_PT"), (2, "(n != 1)")),
    **dict.fromkeys(("fr", "pt_BR"), (2, "(n > 1)")),
    "ga": (3, "n==1 ? 0 : n==2 ? 1 : 2"),
    "lv": (3, "(n%10==1 && n%100!=11 ? 0 : n != 0 ? 1 : 2)"),
}
MOST_FORMS = 20
FEW = 5  # a form that serves more numbers than this must show the number, as msgfmt demands
NOTE = f"# {AUTHOR}: "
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
        lines = (comment.text[2:] for comment in self.comments if comment.text.startswith(("#,", "#=")))
        return [flag.strip() for line in lines for flag in line.split(",") if flag.strip()]

    @property
    def targets(self) -> list[str]:
        return [text for keyword, text in self.fields.items() if keyword.startswith("msgstr")]


class Po(Catalogue):
    def _read(self) -> None:
        self._file = TextFile(self.path, self.format, CHARSET)
        entries = list(entries_of(self._file))
        self._header = next((e for e in entries if not e.fields["msgid"] and "msgctxt" not in e.fields), None)
        self.language = self._field("Language") or None
        self._has_plurals = any("msgid_plural" in entry.fields for entry in entries)
        self._is_template = not self.language and not any(any(e.targets) for e in entries if e is not self._header)
        self._entries: list[tuple[Entry, range]] = []  # with the places of their units
        for entry in entries:
            if entry.fields["msgid"].strip():
                first = len(self.units)
                self._add_entry(entry)
                self._entries.append((entry, range(first, len(self.units))))

    def _add_entry(self, entry: Entry) -> None:
        flags, is_plural = entry.flags, "msgid_plural" in entry.fields
        limits = [flag.partition(":")[2] for flag in flags if flag.startswith("max-length:")]  # Weblate's
        extra = {"flags": ",".join(flags), "msgctxt": entry.fields.get("msgctxt", ""), "maxwidth": "".join(limits[:1])}
        forms = list(self._forms(entry)) if is_plural else [(Form(entry.fields["msgid"]), entry.targets[0])]
        untranslated = [form.source for form, target in forms if not target]
        for place, ((source, columns), target) in enumerate(forms):
            state: State = ("unreviewed" if "fuzzy" in flags else "finished") if target else "open"
            state = "locked" if "read-only" in flags else state
            unit = self._add(source, entry.line, (*entry.key, place), {**extra, **columns}, target, state)
            unit.note = ENDINGS if untranslated.count(source) > 1 else ""
            self._guessed_forms += [unit] if is_plural and not self._plural_rule else []

    def _forms(self, entry: Entry) -> Iterator[tuple[Form, str]]:
        """Each of a plural's forms, with its target."""
        singular, plural, targets = entry.fields["msgid"], entry.fields["msgid_plural"], entry.targets
        given = max((form + 1 for form, text in enumerate(targets) if text), default=0)
        is_complete = all(targets) and self._plural_rule != self._field("Plural-Forms")  # a header may ask for more
        for form in range(given if is_complete else max(given, len(self._numbers))):
            numbers, target = self._numbers.get(form, []), "".join(targets[form : form + 1])
            if target and "fuzzy" not in entry.flags and 1 in numbers and len(numbers) <= FEW:
                numbers = [1]  # a person may leave the number out
            yield plural_form(numbers, singular, plural if plural.strip() else singular, target), target

    @cached_property
    def _plural_rule(self) -> str | None:
        """A template's own rule is that of its sources."""
        stated = self._field("Plural-Forms") if PLURAL_FORMS.search(self._field("Plural-Forms")) else None
        usual = plural_forms(self.language or self.languages[1] or "")
        return (usual or stated) if self._is_template else (stated or usual)

    @cached_property
    def _numbers(self) -> dict[int, list[int]]:
        """Those up to 1,000 that each form serves."""
        count, expression = PLURAL_FORMS.findall(self._plural_rule or TWO_FORMS)[0]
        where = f"{self.path}:{self._header.line if self._header else 1}: Plural-Forms"
        require(1 <= int(count) <= MOST_FORMS, f"{where} has {count} forms.")
        try:
            forms = list(map(gettext.c2py(expression.strip()), range(1000)))
        except (ValueError, ArithmeticError) as error:
            raise InputError(f"{where} is invalid ({error}).") from None
        return {form: [number for number, chosen in enumerate(forms) if chosen == form] for form in range(int(count))}

    def _field(self, name: str) -> str:
        line = self._header and _header_line(name).search(self._header.targets[0])
        return line[1].strip() if line else ""

    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        return self._saved([edit for entry, places in self._entries for edit in self._edits(entry, places, fillings)])

    def opening(self, output: Path) -> Self:
        """It declares its encoding, which may be wider than that of this file."""
        return type(self)(output, FileFormat(), (self.languages[0], self.language or self.languages[1]))

    def _lacking(self, places: list[int], output: Self) -> list[int]:
        """The output has its own number of plural forms."""
        known = {entry.key for entry, _ in output._entries}
        return [its_places[0] for entry, its_places in self._entries if entry.key not in known]

    def _appended(self, places: Sequence[int], output: Self) -> bytes | None:
        firsts, newline, end = set(places), output._file.newline, len(output._file.text)
        entries = [entry for entry, its_places in self._entries if its_places[0] in firsts]
        if {entry.key for entry in entries} & {entry.key for entry in obsolete_entries_of(output._file)}:
            return None  # gettext refuses both at once, and msgmerge revives the old translation
        texts = [self._file.text[(e.comments[0] if e.comments else e).start : e.end] for e in entries]
        added = "".join(f"{newline}{text.replace(self._file.newline, newline)}{newline}" for text in texts)
        return output._saved([(end, end, newline * (not output._file.text.endswith(newline)) + added)])

    def _saved(self, edits: list[Edit]) -> bytes:
        is_widened = not self._file.can_hold("".join(new for _, _, new in edits))
        if is_widened:
            self._file.widen(mark="")  # gettext refuses one
        header = self._header_edits(is_widened) if edits else ()
        return self._file.encode(spliced(self._file.text, [*header, *edits]))

    def _edits(self, entry: Entry, places: range, fillings: Mapping[int, Filling]) -> Iterator[Edit]:
        if not (new := [fillings[place] for place in places if place in fillings]):
            return
        newline, comments = self._file.newline, entry.comments
        texts = [fillings[place].text if place in fillings else self.units[place].target for place in places]
        notes = dict.fromkeys(note for filling in new for note in filling.notes)
        top = next((comment.start for comment in comments if comment.text[1:2].strip()), entry.start)
        yield top, top, "".join(f"{NOTE}{note}{newline}" for note in notes)
        outdated = (NOTE, "#|") if len(new) == len(places) else NOTE  # the previous msgid goes with the old text
        yield from ((old.start, old.end, "") for old in comments if old.text.startswith(outdated))
        if "fuzzy" not in entry.flags:
            if flags := [comment for comment in comments if comment.text.startswith("#,")]:
                after_mark = self._file.text.index("#,", flags[-1].start) + 2
                yield after_mark, after_mark, " fuzzy,"
            else:
                place = next((comment.start for comment in comments if comment.text.startswith("#|")), entry.start)
                yield place, place, f"#, fuzzy{newline}"
        is_plural = "msgid_plural" in entry.fields
        lines = [statement(f"msgstr[{n}]" if is_plural else "msgstr", text, newline) for n, text in enumerate(texts)]
        yield entry.target_start, entry.end, newline.join(lines)

    def _header_edits(self, is_widened: bool) -> Iterator[Edit]:
        """Only what a template leaves open, and gettext needs."""
        changes = {}
        if is_widened or not re.search(r"(?i)charset=(?!CHARSET)\w", self._field("Content-Type")):
            changes["Content-Type"] = f"text/plain; charset={self._file.encoding.upper()}"
        if not self.language and self.languages[1]:
            changes["Language"] = parse_code(self.languages[1]).locale
        if self._has_plurals and self._plural_rule and self._plural_rule != self._field("Plural-Forms"):
            changes["Plural-Forms"] = self._plural_rule
        text, newline = self._header.targets[0] if self._header else "", self._file.newline
        for name, value in changes.items():
            if line := _header_line(name).search(text):
                text = f"{text[: line.start(1)]} {value}{text[line.end(1) :]}"
            else:
                text = "".join(f"{row}\n" for row in [*text.splitlines(), f"{name}: {value}"])
        if self._header is None:
            yield 0, 0, f'msgid ""{newline}{statement("msgstr", text, newline)}{newline * 2}'
        elif changes:
            yield self._header.target_start, self._header.end, statement("msgstr", text, newline)


def plural_forms(code: str) -> str | None:
    """The value of gettext's Plural-Forms."""
    rules, language = PLURALS | GETTEXT_RULES, language_of(code)
    rule = rules.get(f"{language}_{parse_code(code).region}") or rules.get(language)
    return rule and f"nplurals={rule[0]}; plural={rule[1]};"


def _header_line(name: str) -> re.Pattern[str]:
    return re.compile(rf"^{name}:(.*)", re.IGNORECASE | re.MULTILINE)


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
        if not (match := _STATEMENT.fullmatch(line[1])) or not (match[1] or (keyword and not comments)):
            raise InputError(
                f"{where}: expected a keyword such as msgid, or text in quotation marks, not {text!r:.60}."
            )
        if match[1]:
            if entry is not None:
                entry.fields[keyword] = _joined(pieces, file, entry)
            if match[1] not in (expected := _after(keyword, entry)):
                raise InputError(f"{where}: expected {' or '.join(expected)}, not {match[1]}.")
            if entry is None or (entry.target_start and match[1] in ("msgctxt", "msgid")):
                yield from [entry] if entry else []
                entry = Entry(number, line.start(), comments)
            keyword, pieces, comments = match[1], [], []
            if keyword.startswith("msgstr") and not entry.target_start:
                entry.target_start = line.start() + match.start(1)
        assert entry is not None
        pieces += _STRING.findall(match[2])
        entry.end = line.start() + match.end(2)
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
