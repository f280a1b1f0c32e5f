"""The cues of SRT and WebVTT files, and in each the words of one speaker, without the styles around them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

from seqrl.data.catalogues.text_file import LINE, TextFile
from seqrl.errors import InputError, require

TAG = re.compile(r"</?\w[^<>\n]*>|\{\\[^{}\n]*\}")
LINE_BREAK = re.compile(r"(?<!\s)\s*[\r\n]\s*")  # tried once for each run of spaces
_TIME = r"(?:(\d{1,6}):)?([0-5]?\d):([0-5]?\d)[,.](\d{1,3})"
_TIMES = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s.*)?")
_VTT_BLOCK = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_SPEAKER = re.compile(rf"(?:{TAG.pattern}|\s)*?(?:[-\u2010\u2013\u2014](?![-\d])|<v[ .]|>>|&gt;&gt;)")
_LEAD = re.compile(r"\s+|[-\u2010\u2013\u2014](?![-\d])|>>|&gt;&gt;|\{\\[^{}\n]*\}|<(\w+)[^<>\n]*>")
_LAST_TAG = re.compile(r"</(\w+)>\Z")
_STYLE_GOES_ON = re.compile(r"</(\w+)>\s*[\r\n]\s*<\1>")  # on the next line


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
    seconds: float = 0.0  # its share of the cue's


@dataclass(slots=True)
class Cue:
    times: tuple[int, int]
    span: tuple[int, int]  # without its last line break
    line: int
    turns: list[Turn]


def cues_of(file: TextFile, is_vtt: bool) -> Iterator[Cue]:
    numbered = enumerate(LINE.finditer(file.text), start=1)
    blocks = [list(lines) for has_text, lines in groupby(numbered, lambda one: bool(one[1][1].strip())) if has_text]
    if is_vtt:
        require(blocks[0][0][1][1].startswith("WEBVTT"), f"{file.path}:1: a WebVTT file starts with WEBVTT.")
        for number, line in blocks.pop(0):
            require("-->" not in line[1], f"{file.path}:{number}: a blank line must come before the first cue.")
    for block in _rejoined(blocks, file.text) if is_vtt else blocks:
        lines = [line for _, line in block]
        timed = next((place for place, line in enumerate(lines[:2]) if "-->" in line[1]), None)
        if is_vtt and timed is None and _VTT_BLOCK.match(lines[0][1]):
            continue
        number, line = block[timed or 0]
        if timed is None or not (found := _TIMES.fullmatch(line[1])):
            example = "00:01:02.500 --> 00:01:04.000".replace(".", "." if is_vtt else ",")
            raise InputError(f"{file.path}:{number}: expected a cue with times like {example}, not {line[1]!r:.60}.")
        times = _milliseconds(*found.groups()[:4]), _milliseconds(*found.groups()[4:])
        require(times[0] <= times[1], f"{file.path}:{number}: the cue ends before it starts.")
        for later, line in block[timed + 1 :]:
            require(not _TIMES.fullmatch(line[1]), f"{file.path}:{later}: a blank line must come before this cue.")
        turns = _turns(file.text, lines[timed + 1 :], times, number)
        yield Cue(times, (lines[0].start(), lines[-1].end(1)), number, turns)


Block = list[tuple[int, re.Match[str]]]  # lines with their numbers


def _rejoined(blocks: list[Block], text: str) -> list[Block]:
    """In WebVTT a line of spaces does not end a cue, and automatic captions have such lines."""
    joined: list[Block] = []
    for block in blocks:
        between = text[joined[-1][-1][1].end() : block[0][1].start()] if joined else ""
        is_new = any("-->" in line[1] for _, line in block[:2]) or _VTT_BLOCK.match(block[0][1][1])
        if between and not is_new and all(between.splitlines()):
            joined[-1] += block
        else:
            joined.append(block)
    return joined


def _turns(text: str, lines: list[re.Match[str]], times: tuple[int, int], number: int) -> list[Turn]:
    firsts = [place for place, line in enumerate(lines) if place == 0 or _SPEAKER.match(line[1])]
    turns = []
    for first, after in pairwise([*firsts, len(lines)]):
        start, end = _without_styles(text, lines[first].start(), lines[after - 1].end(1))
        words = LINE_BREAK.sub(" ", _STYLE_GOES_ON.sub("\n", text[start:end]))
        if any(map(str.isalpha, TAG.sub("", words))):
            lead = text[lines[first].start() : start]
            turns.append(Turn(words, (start, end), after - first, lead, len(firsts) == 1, times, number))
    for turn in turns:
        turn.seconds = (times[1] - times[0]) / 1000 * len(turn.text) / sum(len(other.text) for other in turns)
    return turns


def has_speaker(turn: Turn) -> bool:
    return _SPEAKER.match(turn.lead) is not None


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
