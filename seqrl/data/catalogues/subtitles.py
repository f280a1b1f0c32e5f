"""SRT and WebVTT. A sentence that spans cues is one unit, whose translation is shared out over them."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from typing import Self

import regex

from seqrl.data.catalogues.text_file import LINE, TextFile, spliced
from seqrl.data.catalogues.unit import Catalogue, Filling, Unit, conflict
from seqrl.data.readers.file_format import suffix_of
from seqrl.data.words import CUE_TAG, KANA_AND_HAN, MARKUP_COLUMN
from seqrl.errors import InputError, require
from seqrl.records import Example

LINE_BREAK = re.compile(r"(?<!\s)\s*[\r\n]\s*")  # tried once for each run of spaces
_TIME = r"(?:(\d{1,6}):)?([0-5]?\d):([0-5]?\d)[,.](\d{1,3})"
_TIMES = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
_WORD_TIME = re.compile(r"<[\d:]+\.\d+>")
_CUE_START = re.compile(r"\s*\d+\s*$|.*(?:-->|\d:\d\d:\d\d[,.]\d)")  # also of a broken one
_VTT_BLOCK = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_SPEAKER = re.compile(rf"(?:{CUE_TAG.pattern}|\s)*?(?:[-\u2010\u2013\u2014](?![-\d])|<v[ .]|>>|&gt;&gt;)")
_LEAD = re.compile(r"\s+|[-\u2010\u2013\u2014](?![-\d])|>>|&gt;&gt;|\{\\[^{}\n]*\}|<(\w+)[^<>\n]*>")
_LAST_TAG = re.compile(r"</(\w+)>\Z")
_STYLE_GOES_ON = re.compile(r"</(\w+)>\s*[\r\n]\s*<\1>")  # on the next line
LONGEST_PAUSE = 2000  # milliseconds, within a sentence
MOST_CUES = 6  # of a unit, for captions that have no full stops
LINE_WIDTH = 42
READING_SPEED = 20  # characters a second, above which a cue gets a note unless its source is as fast
CUE_DURATIONS, CUE_TEXTS = "cue_durations", "cue_texts"  # in `Example.extra`; the texts only of a file that is judged
PAUSE_BONUS = 6  # characters by which a cut may be further from its place, if it follows a comma or the like
NAME_PENALTY = 16  # and by which it must be nearer, if it parts two words with capitals, as in Google Drive
_FINAL = re.compile(r"[.!?\u2026\u3002\uff01\uff1f\u061f\u0964\u266a\])]['\"\u2019\u201c\u201d\u00bb\u300d]*\Z")
_TRAILS_OFF = ("...", "\u2026")
_PAUSES = ",;:.!?\u3001\u3002\uff0c"
_GAP = re.compile(rf"(?P<tag>{CUE_TAG.pattern})|[ \t]+|(?<=[{KANA_AND_HAN}\u3001\u3002\uff0c])(?=[{KANA_AND_HAN}])")
# No line starts like a speaker's, or next to the space that French has inside its punctuation.
_NO_CUT = regex.compile(r"[-\u2010\u2013\u2014:;!?%]|»(?!\w)|>>|&gt;|(?<=(?<!\S)« +)")
_IN_NAME = regex.compile(r"(?<=\p{Lu}\w* +)\w*\p{Lu}")
_NO_MARKUP = re.compile(rf"({CUE_TAG.pattern}|&#?\w+;)|[&<]|(?<=--)>")
_LEFT_OUT = "\0"  # which no file's text has
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}

Block = list[tuple[int, re.Match[str]]]  # lines with their numbers


@dataclass(slots=True)
class Turn:
    """What one speaker says in one cue."""

    text: str  # on one line
    span: tuple[int, int]
    lines: int
    lead: str  # the dash, voice and styles before it
    is_alone: bool  # in its cue
    times: tuple[int, int]  # the cue's, in milliseconds
    line: int
    has_word_times: bool
    seconds: float = 0.0  # its share of the cue's


@dataclass(slots=True)
class Cue:
    times: tuple[int, int]
    span: tuple[int, int]  # without its last line break
    line: int
    turns: list[Turn]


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
            note = "the times of single words are left out" * any(turn.has_word_times for turn in turns)
            self.units.append(Unit(example, tuple(next(keys) for _ in turns), note=note))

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
        if sorted(CUE_TAG.findall(text)) != sorted(CUE_TAG.findall(self.units[place].example.source)):
            text = CUE_TAG.sub("", text).strip() or self.units[place].example.source
            filling.notes.append("the translation lacked the styles of single words, so they are left out")
        if self._is_vtt:
            text = _NO_MARKUP.sub(lambda match: match[1] or _ENTITIES[match[0]], text)
        shares = shared_out(re.sub("--+>", "->", text), [turn.seconds for turn in turns])
        if len(shares) < len(turns):
            shares += shares[-1:] * (len(turns) - len(shares))
            filling.notes.append("the translation has too few words for its cues, so the last are repeated")
        filling.text = " ".join(shares)
        for turn, share in zip(turns, shares, strict=True):
            width = len(CUE_TAG.sub("", share))
            if width > max(READING_SPEED * turn.seconds, len(CUE_TAG.sub("", turn.text))):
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
    is_same_voice = not _SPEAKER.match(turn.lead) or ("<v" in turn.lead and turn.lead == last.lead)
    before, after = CUE_TAG.sub("", last.text).strip(), CUE_TAG.sub("", turn.text).strip()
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
        elif not (_NO_CUT.match(text, gap.end()) or (depth and not as_lines)):
            gaps.append(gap.span())
    count = min(len(weights), len(gaps) + 1)
    cuts, first = [(0, 0)], 0
    for done, weight in enumerate(accumulate(weights[: count - 1]), start=1):
        aim, free = len(text) * weight / sum(weights[:count]), range(first, len(gaps) - (count - 1 - done))
        costs = {n: abs(gaps[n][0] - aim) + _cost_of_cut(text, *gaps[n]) for n in free}
        first = min(costs, key=costs.__getitem__) + 1
        cuts.append(gaps[first - 1])
    return [text[start:end] for (_, start), (end, _) in pairwise([*cuts, (len(text), 0)])]


def _cost_of_cut(text: str, start: int, end: int) -> int:
    return NAME_PENALTY * bool(_IN_NAME.match(text, end)) - PAUSE_BONUS * (text[start - 1] in _PAUSES)


def cues_of(file: TextFile, is_vtt: bool) -> Iterator[Cue]:
    numbered = enumerate(LINE.finditer(file.text), start=1)
    blocks = [list(lines) for has_text, lines in groupby(numbered, lambda row: bool(row[1][1].strip())) if has_text]
    if is_vtt:
        require(blocks[0][0][1][1].startswith("WEBVTT"), f"{file.path}:1: a WebVTT file starts with WEBVTT.")
        for number, line in blocks.pop(0):
            require("-->" not in line[1], f"{file.path}:{number}: a blank line must come before the first cue.")
    for block in _rejoined(blocks, file.text, is_vtt):
        lines = [line for _, line in block]
        timed = next((place for place, line in enumerate(lines[:2]) if "-->" in line[1]), None)
        if is_vtt and timed is None and _VTT_BLOCK.match(lines[0][1]):
            continue
        number, line = block[timed or 0]
        if timed is None or not (stamps := _TIMES.fullmatch(line[1])):
            example = "00:01:02.500 --> 00:01:04.000".replace(".", "." if is_vtt else ",")
            raise InputError(f"{file.path}:{number}: expected a cue with times like {example}, not {line[1]!r:.60}.")
        times = _milliseconds(*stamps.groups()[:4]), _milliseconds(*stamps.groups()[4:])
        require(times[0] <= times[1], f"{file.path}:{number}: the cue ends before it starts.")
        for later, line in block[timed + 1 :]:
            require(not _TIMES.fullmatch(line[1]), f"{file.path}:{later}: a blank line must come before this cue.")
        turns = _turns(file.text, lines[timed + 1 :], times, number)
        yield Cue(times, (lines[0].start(), lines[-1].end(1)), number, turns)


def _rejoined(blocks: list[Block], text: str, is_vtt: bool) -> list[Block]:
    """In WebVTT a line of spaces does not end a cue. SRT's players take even an empty line for part of one."""
    joined = blocks[:1]
    for block in blocks[1:]:
        if is_vtt:
            is_new = any("-->" in line[1] for _, line in block[:2]) or bool(_VTT_BLOCK.match(block[0][1][1]))
            is_new = is_new or not all(text[joined[-1][-1][1].end() : block[0][1].start()].splitlines())
        else:
            is_new = any(_CUE_START.match(line[1]) for _, line in block[:2])
        if is_new:
            joined.append(block)
        else:
            joined[-1] += block
    return joined


def _turns(text: str, lines: list[re.Match[str]], times: tuple[int, int], number: int) -> list[Turn]:
    firsts = [place for place, line in enumerate(lines) if place == 0 or _SPEAKER.match(line[1])]
    turns, is_alone = [], len(firsts) == 1
    for first, after in pairwise([*firsts, len(lines)]):
        start, end = _without_styles(text, lines[first].start(), lines[after - 1].end(1))
        words, word_times = _WORD_TIME.subn("", text[start:end])  # a translation has other words, perhaps in other cues
        words = LINE_BREAK.sub(" ", _STYLE_GOES_ON.sub("\n", words)).strip()
        if any(map(str.isalpha, CUE_TAG.sub("", words))):
            lead = text[lines[first].start() : start]
            turns.append(Turn(words, (start, end), after - first, lead, is_alone, times, number, word_times > 0))
    for turn in turns:
        turn.seconds = (times[1] - times[0]) / 1000 * len(turn.text) / sum(len(other.text) for other in turns)
    return turns


def _without_styles(text: str, start: int, end: int) -> tuple[int, int]:
    """Narrows a span until only the tags around a part of its words are left in it."""
    while True:
        end = start + len(text[start:end].rstrip())
        inner = _STYLE_GOES_ON.sub("\n", text[start:end])
        lead, last = _LEAD.match(text, start, end), _LAST_TAG.search(inner)
        if lead and (not lead[1] or f"</{lead[1]}>" not in inner):
            start = lead.end()
        elif lead and last and lead[1] == last[1] and inner.count(last[0]) == 1:
            start, end = lead.end(), end - len(last[0])
        elif last and f"<{last[1]}" not in inner:
            end -= len(last[0])
        else:
            return start, end


def _milliseconds(hours: str | None, minutes: str, seconds: str, fraction: str) -> int:
    return ((int(hours or 0) * 60 + int(minutes)) * 60 + int(seconds)) * 1000 + int(fraction.ljust(3, "0"))
