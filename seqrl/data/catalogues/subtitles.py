"""SRT and WebVTT. A sentence that spans cues is one unit, whose translation is shared out over them."""

import re
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise

from seqrl.data.catalogues.cues import TAG, Turn, has_speaker, turns_of
from seqrl.data.catalogues.text_file import TextFile, spliced
from seqrl.data.catalogues.unit import AUTHOR, Catalogue, Filling, Unit
from seqrl.data.readers.file_format import suffix_of
from seqrl.data.shown_text import MARKUP_COLUMN
from seqrl.data.words import KANA_AND_HAN
from seqrl.records import Example

LONGEST_PAUSE = 2000  # milliseconds, within a sentence
MOST_CUES = 6  # of a unit, for captions that have no full stops
LINE_WIDTH = 42
PAUSE_BONUS = 6  # characters by which a cut may be further from its place, if it follows a comma or the like
_FINAL = re.compile(r"[.!?\u2026\u3002\uff01\uff1f\u061f\u0964\u266a\])]['\"\u2019\u201c\u201d\u00bb\u300d]*\Z")
_TRAILS_OFF = ("...", "\u2026")
_PAUSES = ",;:.!?\u3001\u3002\uff0c"
_GAP = re.compile(rf"(?P<tag>{TAG.pattern})|[ \t]+|(?<=[{KANA_AND_HAN}\u3001\u3002\uff0c])(?=[{KANA_AND_HAN}])")
_LOOKS_LIKE_A_SPEAKER = re.compile(r"[-\u2010\u2013\u2014]|>>|&gt;")  # at the start of a line
_NO_MARKUP = re.compile(rf"({TAG.pattern}|&#?\w+;)|[&<]|(?<=--)>")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


class Subtitles(Catalogue):
    is_bilingual = False

    def _read(self) -> None:
        self._file = TextFile(self.path, self.format)
        self.holds_notes = self._is_vtt = suffix_of(self.path) != ".srt"
        self._sentences: list[list[Turn]] = []
        self._texts: dict[Hashable, str] = {}
        for turns in turns_of(self._file, self._is_vtt):
            for place, turn in enumerate(turns):
                if place == 0 and self._sentences and _goes_on(self._sentences[-1], turn):
                    self._sentences[-1].append(turn)
                else:
                    self._sentences.append([turn])
                self._texts[self._unique((turn.times, place, len(turns)))] = turn.text
        keys = iter(self._texts)
        for turns in self._sentences:
            extra = {"duration": round(sum(turn.seconds for turn in turns), 3), MARKUP_COLUMN: "cue"}
            source, origin = " ".join(turn.text for turn in turns), f"{self.path}:{turns[0].line}"
            example = Example(source, [], extra, len(self.units), origin, document=str(self.path))
            self.units.append(Unit(example, tuple(next(keys) for _ in turns)))

    def texts(self, finished_only: bool) -> dict[Hashable, str]:
        return self._texts  # by cue, since a translation's sentences may end elsewhere

    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        edits, newline = [], self._file.newline
        for place, filling in fillings.items():
            turns, text = self._sentences[place], re.sub(r"\s*[\r\n]\s*", " ", filling.text)
            if sorted(TAG.findall(text)) != sorted(TAG.findall(self.units[place].example.source)):
                text = TAG.sub("", text).strip() or self.units[place].example.source
                filling.notes.append("the translation lacked the styles of single words, so they are left out")
            if self._is_vtt:
                text = _NO_MARKUP.sub(lambda found: found[1] or _ENTITIES[found[0]], text)
            shares = _shared_out(re.sub("--+>", "->", text), [turn.seconds or 0.001 for turn in turns])
            if len(shares) < len(turns):
                shares += shares[-1:] * (len(turns) - len(shares))
                filling.notes.append("the translation has too few words for its cues, so the last are repeated")
            for turn, share in zip(turns, shares, strict=True):
                width = len(TAG.sub("", share))
                lines = 1 if width <= LINE_WIDTH // 2 else max(turn.lines, 1 + (turn.is_alone and width > LINE_WIDTH))
                edits.append((*turn.span, newline.join(_shared_out(share, [1] * lines, as_lines=True))))
            if filling.notes and self._is_vtt:
                note = f"NOTE {AUTHOR}: {'; '.join(filling.notes)}".replace("-->", "->")
                edits.append((turns[0].cue_start, turns[0].cue_start, note + newline * 2))
        return self._file.encode(spliced(self._file.text, edits))


def _goes_on(sentence: Sequence[Turn], turn: Turn) -> bool:
    last = sentence[-1]
    is_near = last.times[0] < turn.times[0] and turn.times[0] - last.times[1] <= LONGEST_PAUSE
    is_same_voice = not has_speaker(turn) or ("<v" in turn.lead and turn.lead == last.lead)
    before, after = TAG.sub("", last.text).strip(), TAG.sub("", turn.text).strip()
    if not (is_near and is_same_voice) or len(sentence) == MOST_CUES or after.startswith(("[", "(", "\u266a")):
        return False
    if before.endswith(_TRAILS_OFF):
        return after[0].islower()
    # A title or a sign has no full stop either, but ends in a capitalised word and is followed by one.
    is_title = before.split()[-1][0].isupper() and before[-1].isalnum() and after[0].isupper()
    return not (_FINAL.search(before) or is_title)


def _shared_out(text: str, weights: Sequence[float], as_lines: bool = False) -> list[str]:
    """Parts with lengths like the weights, or fewer if words run out. Only lines may break inside a style."""
    gaps, depth = [], 0
    for gap in _GAP.finditer(text) if len(weights) > 1 else ():
        if gap["tag"]:
            name = re.match(r"<(\w+)", gap[0])
            depth += -(gap[0].startswith("</") and depth > 0) + bool(name and f"</{name[1]}>" in text[gap.end() :])
        elif not (_LOOKS_LIKE_A_SPEAKER.match(text, gap.end()) or (depth and not as_lines)):
            gaps.append(gap.span())
    count = min(len(weights), len(gaps) + 1)
    cuts, first = [(0, 0)], 0
    for done, weight in enumerate(accumulate(weights[: count - 1]), start=1):
        aim, free = len(text) * weight / sum(weights[:count]), range(first, len(gaps) - (count - 1 - done))
        costs = {n: abs(gaps[n][0] - aim) - PAUSE_BONUS * (text[gaps[n][0] - 1] in _PAUSES) for n in free}
        first = min(costs, key=costs.__getitem__) + 1
        cuts.append(gaps[first - 1])
    return [text[start:end] for (_, start), (end, _) in pairwise([*cuts, (len(text), 0)])]
