"""gettext's PO and POT files. Each plural form is a unit."""

import gettext
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from seqrl.data.catalogues.locales import parts_of, plural_forms
from seqrl.data.catalogues.po_syntax import Entry, entries_of, obsolete_entries_of, statement
from seqrl.data.catalogues.text_file import TextFile, spliced
from seqrl.data.catalogues.unit import AUTHOR, Catalogue, Filling, State
from seqrl.data.readers.file_format import FileFormat
from seqrl.errors import InputError, require

_HEADER = rb'msgid\s*""\s*msgstr\s*(?:"[^\r\n]*+\s*+)*?'  # up to any of its lines
CHARSET = re.compile(_HEADER + rb'"[^\r\n]*?charset=(?!CHARSET)([\w.:-]+)', re.IGNORECASE)
PLURAL_FORMS = re.compile(r"nplurals\s*=\s*(\d+)\s*;\s*plural\s*=([^;]+)")
TWO_FORMS = "nplurals=2; plural=(n != 1);"  # as gettext reads a file that names none
MOST_FORMS = 20
FEW = 5  # a form that serves more numbers than this must show the number, as msgfmt demands
NOTE = f"# {AUTHOR}: "

Edit = tuple[int, int, str]


class Po(Catalogue):
    def _read(self) -> None:
        self._file = TextFile(self.path, self.format, CHARSET)
        entries = list(entries_of(self._file))
        self._header = next((e for e in entries if not e.fields["msgid"] and "msgctxt" not in e.fields), None)
        self.language = self._field("Language") or None
        self._has_plurals = any("msgid_plural" in entry.fields for entry in entries)
        self._entries: list[tuple[Entry, range]] = []  # with the places of their units
        for entry in entries:
            if entry.fields["msgid"].strip():
                first = len(self.units)
                self._add_entry(entry)
                self._entries.append((entry, range(first, len(self.units))))

    def _add_entry(self, entry: Entry) -> None:
        flags, targets, sources = entry.flags, entry.targets, [entry.fields["msgid"]]
        if "msgid_plural" in entry.fields:
            given = max((form + 1 for form, text in enumerate(targets) if text), default=0)
            count = given if all(targets) else max(given, self._plurals[0])
            sources = [self._source_of(entry, form) for form in range(count)]
        limits = [flag.partition(":")[2] for flag in flags if flag.startswith("max-length:")]  # Weblate's
        context = entry.fields.get("msgctxt", "")
        extra = {"flags": ",".join(flags), "msgctxt": context, "maxwidth": "".join(limits[:1])}
        for form, source in enumerate(sources):
            target = "".join(targets[form : form + 1])
            state: State = ("unreviewed" if "fuzzy" in flags else "finished") if target else "open"
            state = "locked" if "read-only" in flags else state
            self._add(source, entry.line, (*entry.key, form), extra, target, state)

    def _source_of(self, entry: Entry, form: int) -> str:
        """Russian's form for 1 serves 21 too, so "One file" cannot be its source."""
        one, many = entry.fields["msgid"], entry.fields["msgid_plural"]
        count, form_of_one, is_rare = self._plurals
        shows_number = all(one.count(mark) == many.count(mark) for mark in "%{")
        return one if not many.strip() or (count > 1 and form == form_of_one and (is_rare or shows_number)) else many

    @cached_property
    def _plural_rule(self) -> str | None:
        if PLURAL_FORMS.search(own := self._field("Plural-Forms")):
            return own
        return plural_forms(self.language or self.languages[1] or "")

    def check_fillable(self) -> None:
        for entry, places in () if self._plural_rule else self._entries:
            require(
                "msgid_plural" not in entry.fields or all(self.units[place].state != "open" for place in places),
                f"{self.path}:{entry.line}: this message needs the target language's plural forms, which are not "
                "known. Set target_lang, or Plural-Forms in the file's header.",
            )

    @cached_property
    def _plurals(self) -> tuple[int, int, bool]:
        """How many forms there are, which of them serves 1, and whether it serves few other numbers."""
        found = PLURAL_FORMS.search(self._plural_rule or TWO_FORMS)
        assert found is not None
        where = f"{self.path}:{self._header.line if self._header else 1}: Plural-Forms"
        require(1 <= int(found[1]) <= MOST_FORMS, f"{where} has {found[1]} forms.")
        try:
            forms = list(map(gettext.c2py(found[2].strip()), range(1000)))
        except (ValueError, ArithmeticError) as error:
            raise InputError(f"{where} is invalid ({error}).") from None
        return int(found[1]), forms[1], forms.count(forms[1]) <= FEW

    def _field(self, name: str) -> str:
        found = self._header and _header_line(name).search(self._header.targets[0])
        return found[1].strip() if found else ""

    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        return self._saved([edit for entry, places in self._entries for edit in self._edits(entry, places, fillings)])

    def opening(self, output: Path) -> Self:
        """It declares its encoding, which may be wider than that of this file."""
        return type(self)(output, FileFormat(), (self.languages[0], self.language or self.languages[1]))

    def _lacking(self, places: list[int], output: Self) -> list[int]:
        """The output has its own number of plural forms."""
        known = {entry.key for entry, _ in output._entries}
        return [own_places[0] for entry, own_places in self._entries if entry.key not in known]

    def _appended(self, places: Sequence[int], output: Self) -> bytes | None:
        firsts, newline, end = set(places), output._file.newline, len(output._file.text)
        entries = [entry for entry, own_places in self._entries if own_places[0] in firsts]
        if {entry.key for entry in entries} & {entry.key for entry in obsolete_entries_of(output._file)}:
            return None  # gettext refuses both at once, and msgmerge revives the old translation
        texts = [self._file.text[(e.comments[0] if e.comments else e).start : e.end] for e in entries]
        added = "".join(f"{newline}{text.replace(self._file.newline, newline)}{newline}" for text in texts)
        return output._saved([(end, end, newline * (not output._file.text.endswith(newline)) + added)])

    def _saved(self, edits: list[Edit]) -> bytes:
        is_widened = not self._file.can_hold("".join(new for _, _, new in edits))
        if is_widened:
            self._file.widen(mark=False)  # gettext refuses one
        header = self._header_edits(is_widened) if edits else ()
        return self._file.encode(spliced(self._file.text, [*header, *edits]))

    def _edits(self, entry: Entry, places: range, fillings: Mapping[int, Filling]) -> Iterator[Edit]:
        if not (own := [fillings[place] for place in places if place in fillings]):
            return
        newline, comments = self._file.newline, entry.comments
        texts = [fillings[place].text if place in fillings else self.units[place].target for place in places]
        sources = [self.units[place].example.source for place in places if place in fillings]
        if len(set(sources)) < len(sources):
            own[0].notes.append("several plural forms are translated from one source, and need their endings")
        notes = dict.fromkeys(note for filling in own for note in filling.notes)
        top = next((comment.start for comment in comments if comment.text[1:2].strip()), entry.start)
        yield top, top, "".join(f"{NOTE}{note}{newline}" for note in notes)
        yield from ((old.start, old.end, "") for old in comments if old.text.startswith(NOTE))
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
            changes["Language"] = "_".join(parts_of(self.languages[1]))
        if self._has_plurals and self._plural_rule and self._plural_rule != self._field("Plural-Forms"):
            changes["Plural-Forms"] = self._plural_rule
        text, newline = self._header.targets[0] if self._header else "", self._file.newline
        for name, value in changes.items():
            if found := _header_line(name).search(text):
                text = f"{text[: found.start(1)]} {value}{text[found.end(1) :]}"
            else:
                text = "".join(f"{line}\n" for line in [*text.splitlines(), f"{name}: {value}"])
        if self._header is None:
            yield 0, 0, f'msgid ""{newline}{statement("msgstr", text, newline)}{newline * 2}'
        elif changes:
            yield self._header.target_start, self._header.end, statement("msgstr", text, newline)


def _header_line(name: str) -> re.Pattern[str]:
    return re.compile(rf"^{name}:(.*)", re.IGNORECASE | re.MULTILINE)
