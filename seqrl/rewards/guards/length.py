"""Guards for an output that does not fit its space, or has left something out."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Literal, get_args

from seqrl.data.catalogues.subtitles import CUE_DURATIONS, CUE_TEXTS, shared_out
from seqrl.data.readers.file_format import plain
from seqrl.data.words import shown, spaced_words
from seqrl.errors import InputError, require
from seqrl.records import Example
from seqrl.rewards.guards.guard import Guard

LengthUnit = Literal["characters", "characters_without_spaces", "words"]
DURATION = "duration"
ROUNDING = 1e-9  # 1.1 · 10 is a little over 11
# A mark that ends a sentence. One after a digit or a short word is taken for an ordinal or an abbreviation.
SENTENCE_END = re.compile(r"(?:(?<=[^\W\d]{3})\.|[!?])[\"'\u201c\u201d\u00bb)]*\s+(?=\S)|[\u3002\uff01\uff1f]\s*(?=\S)")


class Length(Guard):
    """Fires on an output that is outside any of the limits given. The tags of XLIFF and subtitles do not count.

    Args:
        max_ratio: The most length of an output, over that of its source.
        min_ratio: The least.
        max_length: A limit for every output.
        column: The corpus's column with each output's own limit. An empty cell sets none.
        unit: What is counted.
        ignore_up_to: The ratios do not hold for a source of up to this length.
        name: The name in the logs. By default length.
        max_per_second: The most length for each second of the corpus's column `duration`, which subtitles have.
            There it holds for each cue.
    """

    def __init__(
        self,
        *,
        max_ratio: float | None = None,
        min_ratio: float | None = None,
        max_length: int | None = None,
        column: str | None = None,
        unit: LengthUnit = "characters",
        ignore_up_to: int = 0,
        name: str | None = None,
        max_per_second: float | None = None,
    ) -> None:
        self.name = name or self.name
        limits = {
            "max_ratio": max_ratio,
            "min_ratio": min_ratio,
            "max_length": max_length,
            "max_per_second": max_per_second,
        }
        owner = f"the guard {self.name!r}"
        for option, value in limits.items():
            require(value is None or 0 < value < math.inf, f"{option} of {owner} must be above 0, not {value}")
        require(
            any([*limits.values(), column]),
            f"{owner} needs max_ratio, min_ratio, max_length or column, or max_per_second",
        )
        require((min_ratio or 0) <= (max_ratio or math.inf), f"min_ratio of {owner} is above its max_ratio")
        require(bool(min_ratio or max_ratio) or not ignore_up_to, f"ignore_up_to of {owner} needs a ratio")
        require(unit in get_args(LengthUnit), f"unit is one of {', '.join(get_args(LengthUnit))}, not {unit!r}")
        self.max_ratio, self.min_ratio, self.max_length = max_ratio, min_ratio, max_length
        self.column, self.unit, self.ignore_up_to = column, unit, ignore_up_to
        self.max_per_second = max_per_second

    def check(self, examples: Sequence[Example]) -> None:
        for example in examples:
            self._cell(example)
            self._by_duration(example)
        names = dict.fromkeys(name for example in examples for name in example.extra)
        for column in (self.column, DURATION if self.max_per_second else None):
            if column is not None and plain(column) not in map(plain, names):
                has = f"the other columns are {', '.join(names):.150}" if names else "the input has no further columns"
                raise InputError(f"the guard {self.name!r} finds no limit in a column {column!r}: {has}")

    def applies(self, example: Example) -> bool:
        return self.limits(example) != (0, math.inf)

    def fires(self, example: Example, hypothesis: str) -> bool:
        return self._miss(example, hypothesis) is not None

    def credit(self, example: Example, hypothesis: str) -> float:
        """It falls to 0 for an output that misses by half of the limit."""
        length, limit = self._miss(example, hypothesis) or (0, 0)
        return max(0.0, 1 - 2 * abs(length - limit) / max(1, limit))

    def limits(self, example: Example) -> tuple[float, float]:
        """The least and the most length of an output."""
        source = self.measure(shown(example, example.source))
        has_ratios = source > self.ignore_up_to
        least = math.ceil(self.min_ratio * source - ROUNDING) if self.min_ratio and has_ratios else 0
        by_ratio = math.floor(self.max_ratio * source + ROUNDING) if self.max_ratio and has_ratios else None
        uppers = by_ratio, self.max_length, self._cell(example), self._by_duration(example)
        return least, min((n for n in uppers if n is not None), default=math.inf)

    def measure(self, text: str) -> int:
        if self.unit == "words":
            return len(spaced_words(text))
        return len(unicodedata.normalize("NFC", text.strip() if self.unit == "characters" else "".join(text.split())))

    def why(self, example: Example, hypothesis: str) -> str:
        if (miss := self._miss(example, hypothesis)) is None:
            return ""
        length, limit = miss
        where = " in one cue" * (length != self.measure(shown(example, hypothesis)))
        return (
            f"{length} {self.unit.replace('_', ' ')}{where}, for at {'most' if length > limit else 'least'} {limit:.0f}"
        )

    def _miss(self, example: Example, hypothesis: str) -> tuple[int, float] | None:
        """The length of the output or of one of its cues, and the limit that it misses."""
        (least, most), length = self.limits(example), self.measure(shown(example, hypothesis))
        if not least <= length <= most:
            return length, most if length > most else least
        durations, texts = _cue_durations(example), example.extra.get(CUE_TEXTS) or []
        if self.max_per_second is None or len(durations) < 2:
            return None
        texts = texts if " ".join(texts) == hypothesis else shared_out(hypothesis, durations)
        for text, seconds in zip(texts, durations, strict=False):
            if (length := self.measure(shown(example, text))) > (most := self.max_per_second * seconds + ROUNDING):
                return length, math.floor(most)
        return None

    def _cell(self, example: Example) -> int | None:
        if (cell := _value(example, self.column)) is None:
            return None
        # pandas writes 30.0 in a column with gaps.
        if not (number := re.fullmatch(r"0*([1-9][0-9]{0,8})(?:[.,]00?)?", str(cell).strip())):
            raise InputError(f"{example.origin}: {self.column!r} must be a whole number above 0, not {cell!r:.50}")
        return int(number[1])

    def _by_duration(self, example: Example) -> int | None:
        if self.max_per_second is None or (cell := _value(example, DURATION)) is None:
            return None
        if not re.fullmatch(r"[0-9]{0,9}[.,]?[0-9]{1,20}", seconds := str(cell).strip()):
            raise InputError(f"{example.origin}: {DURATION!r} must be a number of seconds, not {cell!r:.50}")
        unseen = len(_cue_durations(example)[1:]) if self.unit == "characters" else 0  # the spaces between cues
        return math.floor(self.max_per_second * float(seconds.replace(",", ".")) + ROUNDING) + unseen


def _cue_durations(example: Example) -> list[float]:
    return durations if isinstance(durations := example.extra.get(CUE_DURATIONS), list) else []


def _value(example: Example, column: str | None) -> object:
    """None for an empty cell."""
    cell = next((cell for name, cell in example.extra.items() if column and plain(name) == plain(column)), None)
    return cell if cell is not None and str(cell).strip() else None


class Omissions(Guard):
    """Fires on an output that has probably left out a sentence, or much of one. It judges by length, not by meaning.

    That is one with under `share` of the expected length. It is also one with fewer sentences than its source, and
    as much too short as the source's shortest sentence is long.

    Args:
        ratio: A whole translation's usual length in characters, over its source's. From English to German it is 1.2.
        share: The least share of that length.
        slack: Characters by which the share may be missed, which matters for short texts.
    """

    def __init__(self, ratio: float = 1.0, share: float = 0.7, slack: int = 5) -> None:
        require(0 < ratio < math.inf, f"ratio must be above 0, not {ratio}")
        require(0 < share <= 1, f"share must be above 0 and at most 1, not {share}")
        require(slack >= 0, f"slack must be at least 0, not {slack}")
        self.ratio, self.share, self.slack = ratio, share, slack

    def fires(self, example: Example, hypothesis: str) -> bool:
        source, output = example.source.strip(), hypothesis.strip()
        expected, sentences = self.ratio * len(source), SENTENCE_END.split(source)
        lost_one = len(SENTENCE_END.findall(output)) < len(sentences) - 1
        is_short = len(output) < max(self.share * expected - self.slack, min(len(source), 1))
        return is_short or (lost_one and len(output) <= expected - self.ratio * min(map(len, sentences)))

    def credit(self, example: Example, hypothesis: str) -> float:
        return min(1.0, len(hypothesis.strip()) / max(1, self.ratio * len(example.source.strip())))
