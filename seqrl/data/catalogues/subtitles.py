"""SRT and WebVTT. A sentence that spans cues is one unit, whose translation is shared out over them."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Self

from seqrl.data.catalogues.cues import LINE_BREAK, TAG, Cue, Turn, cues_of, has_speaker
from seqrl.data.catalogues.text_file import TextFile, spliced
from seqrl.data.catalogues.unit import Catalogue, Filling, Unit, conflict
from seqrl.data.readers.file_format import suffix_of
from seqrl.data.shown_text import MARKUP_COLUMN
from seqrl.data.words import KANA_AND_HAN
from seqrl.records import Example

LONGEST_PAUSE = 2000  # milliseconds, within a sentence
MOST_CUES = 6  # of a unit, for captions that have no full stops
LINE_WIDTH = 42
READING_SPEED = 20  # characters a second, above which a cue gets a note unless its source is as fast
CUE_DURATIONS, CUE_TEXTS = "cue_durations", "cue_texts"  # in `Example.extra`; the texts only of a file that is judged
PAUSE_BONUS = 6  # characters by which a cut may be further from its place, if it follows a comma or the like
_FINAL = re.compile(r"[.!?\u2026\u3002\uff01\uff1f\u061f\u0964\u266a\])]['\"\u2019\u201c\u201d\u00bb\u300d]*\Z")
_TRAILS_OFF = ("...", "\u2026")
_PAUSES = ",;:.!?\u3001\u3002\uff0c"
_GAP = re.compile(rf"(?P<tag>{TAG.pattern})|[ \t]+|(?<=[{KANA_AND_HAN}\u3001\u3002\uff0c])(?=[{KANA_AND_HAN}])")
_LOOKS_LIKE_A_SPEAKER = re.compile(r"[-\u2010\u2013\u2014]|>>|&gt;")  # at the start of a line
_NO_MARKUP = re.compile(rf"({TAG.pattern}|&#?\w+;)|[&<]|(?<=--)>")
_LEFT_OUT = "\0"  # which no file's text has
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


class Subtitles(Catalogue):
    is_bilingual = False
    _output: Self | None

    def _read(self) -> None:
        self._file, self._is_vtt = TextFile(self.path, self.format), suffix_of(self.path) != ".srt"
        self.marks_drafts, self._output = False, None
        self._cues = {self._unique(cue.times): cue for cue in cues_of(self._file, self._is_vtt)}
        self.turns: dict[Hashable, Turn] = {}  # by key
        self._sentences: list[list[Turn]] = []
        for cue in self._cues.values():
            for place, turn in enumerate(cue.turns):
                if place == 0 and self._sentences and _goes_on(self._sentences[-1], turn):
                    self._sentences[-1].append(turn)
                else:
                    self._sentences.append([turn])
                self.turns[self._unique((cue.times, place, len(cue.turns)))] = turn
        keys = iter(self.turns)
        for turns in self._sentences:
            extra = {**timing(turns), MARKUP_COLUMN: "cue"}
            source, origin = " ".join(turn.text for turn in turns), f"{self.path}:{turns[0].line}"
            example = Example(source, [], extra, len(self.units), origin, document=str(self.path))
            self.units.append(Unit(example, tuple(next(keys) for _ in turns)))

    def texts(self, finished_only: bool) -> dict[Hashable, str]:
        """By cue, since a translation's sentences may end elsewhere."""
        return {key: turn.text for key, turn in self.turns.items()}

    def continued_in(self, output: Self) -> Self:
        self._output = output
        lacking = {cue.line for key, cue in self._cues.items() if key not in output._cues}
        if lacking and (moved := [cue for key, cue in output._cues.items() if key not in self._cues]):
            raise conflict(output, f"its cue on line {moved[0].line} has other times than any in {self.path}")
        for unit, turns in zip(self.units, self._sentences, strict=True):
            unit.state = "open" if any(turn.line in lacking for turn in turns) else "unreviewed"
            if output.turns.keys() >= set(unit.keys):
                texts = [output.turns[key].text for key in unit.keys]
                unit.target, unit.example.extra = " ".join(texts), {**unit.example.extra, CUE_TEXTS: texts}
        return self

    def _write(self, fillings: Mapping[int, Filling]) -> bytes:
        """A cue is left out until all its speakers are translated."""
        texts = {span: text for place, filling in fillings.items() for span, text in self._shares(place, filling)}
        ready = {key: self._translated(cue, texts) for key, cue in self._cues.items()}
        if (output := self._output) is None:
            edits = [(*cue.span, ready[key] or _LEFT_OUT) for key, cue in self._cues.items()]
            return self._file.encode(re.sub(rf"{_LEFT_OUT}\s*", "", spliced(self._file.text, edits)))
        newline = output._file.newline
        earlier = output._file.text.rstrip() + newline * 2
        edits, before = [], len(earlier)
        for key, text in reversed(ready.items()):
            if key in output._cues:
                before = output._cues[key].span[0]
            elif text:
                edits.append((before, before, text.replace(self._file.newline, newline) + newline * 2))
        return output._file.encode(spliced(earlier, reversed(edits)) if edits else output._file.text)

    def _translated(self, cue: Cue, texts: Mapping[tuple[int, int], str]) -> str | None:
        if not all(turn.span in texts for turn in cue.turns):
            return None
        start, end = cue.span
        edits = [(turn.span[0] - start, turn.span[1] - start, texts[turn.span]) for turn in cue.turns]
        return spliced(self._file.text[start:end], edits)

    def _shares(self, place: int, filling: Filling) -> Iterator[tuple[tuple[int, int], str]]:
        """The span of each of a unit's turns, with its lines of the translation."""
        turns, text = self._sentences[place], LINE_BREAK.sub(" ", filling.text)
        if sorted(TAG.findall(text)) != sorted(TAG.findall(self.units[place].example.source)):
            text = TAG.sub("", text).strip() or self.units[place].example.source
            filling.notes.append("the translation lacked the styles of single words, so they are left out")
        if self._is_vtt:
            text = _NO_MARKUP.sub(lambda found: found[1] or _ENTITIES[found[0]], text)
        shares = shared_out(re.sub("--+>", "->", text), [turn.seconds for turn in turns])
        if len(shares) < len(turns):
            shares += shares[-1:] * (len(turns) - len(shares))
            filling.notes.append("the translation has too few words for its cues, so the last are repeated")
        filling.text = " ".join(shares)
        for turn, share in zip(turns, shares, strict=True):
            width = len(TAG.sub("", share))
            if width > max(READING_SPEED * turn.seconds, len(TAG.sub("", turn.text))):
                filling.notes.append(f"{width} characters are too many to read in {turn.seconds:.1f} seconds")
            lines = 1 if width <= LINE_WIDTH // 2 else max(turn.lines, 1 + (turn.is_alone and width > LINE_WIDTH))
            yield turn.span, self._file.newline.join(shared_out(share, [1] * lines, as_lines=True))


def timing(turns: Sequence[Turn]) -> dict[str, object]:
    """How long a sentence is shown, as columns of its example."""
    seconds = [turn.seconds for turn in turns]
    return {"duration": round(sum(seconds), 3), CUE_DURATIONS: seconds}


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


def shared_out(text: str, weights: Sequence[float], as_lines: bool = False) -> list[str]:
    """Parts with lengths like the weights, or fewer if words run out. Only lines may break inside a style."""
    gaps, depth, weights = [], 0, [weight or 0.001 for weight in weights]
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
