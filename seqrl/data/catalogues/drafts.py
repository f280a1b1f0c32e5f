"""seqrl's translations in a file that cannot mark them. A hidden file beside it lists them, with their notes."""

import html
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from json import dumps
from pathlib import Path

from seqrl.data.readers.lines import stream_lines
from seqrl.data.readers.tables import parse_json_line
from seqrl.data.shown_text import CUE_TAG
from seqrl.errors import InputError


@dataclass
class Draft:
    unit: str
    source: str
    text: str
    notes: list[str]


class Drafts:
    def __init__(self, file: Path) -> None:
        self.path = file.with_name(f".{file.name:.200}.seqrl")
        self._drafts: list[Draft] = []
        for number, line in enumerate(stream_lines(self.path) if self.path.is_file() else (), start=1):
            try:
                self._drafts += [Draft(**parse_json_line(line, f"{self.path}:{number}"))] if line.strip() else []
            except TypeError:
                raise InputError(f"{self.path}:{number}: expected a draft's unit, source, text and notes.") from None
        self._wordings = {_wording(draft.text) for draft in self._drafts}
        self._latest = {draft.unit: draft for draft in self._drafts}

    def __contains__(self, text: str) -> bool:
        """A translation whose words a person has changed is no longer a draft."""
        return bool(self._wordings) and _wording(text) in self._wordings

    def is_outdated(self, unit: str, source: str, text: str) -> bool:
        """Whether the text is still a draft, of a source that the unit no longer has."""
        draft = self._latest.get(unit)
        return draft is not None and draft.text == text and draft.source != source

    def with_further(self, drafts: Iterable[Draft]) -> bytes:
        """The list's new content, with the latest last."""
        lines = [dumps(asdict(draft), ensure_ascii=False) for draft in [*self._drafts, *drafts]]
        return "".join(f"{line}\n" for line in reversed(dict.fromkeys(reversed(lines)))).encode()


def _wording(text: str) -> str:
    """What stays the same when a text is escaped, or shared out over cues."""
    return "".join(filter(str.isalnum, html.unescape(CUE_TAG.sub("", text)))) or text
