"""The formats `text` and `jsonl`: one line out for each line in. A job that was stopped goes on where it was."""

import glob
import json
import logging
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, islice, takewhile
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

from seqrl.api.files import (
    behind_links,
    check_output,
    encoded,
    exit_on_signals,
    flaws_of,
    is_stream,
    write,
    write_bytes,
    writing,
)
from seqrl.api.translating.pipeline import Pipeline
from seqrl.errors import InputError
from seqrl.progress import progress_bar
from seqrl.records import Example
from seqrl.runs.atomic import create_like, place_beside, short_name
from seqrl.runs.results import json_line
from seqrl.search import Translation

log = logging.getLogger(__name__)

Keep = Callable[[int, Sequence[Translation]], None]
"""Is told of each line's number and final translations."""


class LineWriter:
    """Translates a window of lines at a time. `left_out` says of each one that stays blank where and why."""

    def __init__(self, pipeline: Pipeline, keep: Keep) -> None:
        self._pipeline, self._options, self._keep = pipeline, pipeline.options, keep
        self._target = None if self._options.output in (None, "-") else Path(str(self._options.output))
        self._is_typed = self._options.input == "-" and sys.stdin.isatty()
        self.left_out: list[str] = []

    def write(self, lines: Iterator[Example]) -> None:
        target, pipeline = self._target, self._pipeline
        partial = None if target is None or is_stream(target) else PartialLines(target, self._options.job)
        # A model that reads its earlier outputs would lack them.
        earlier = [] if partial is None or pipeline.reader.reads_outputs else partial.lines
        with progress_bar("Translating", "sentences", disable=self._is_typed) as bar:
            blocks = self._blocks(lines, earlier, bar)
            try:
                if self._options.output is None:
                    deque(blocks, maxlen=0)
                elif partial is None:
                    write(blocks, target)
                else:
                    partial.write(blocks)
            finally:  # the lines that were written have these faults, even if a later one stopped the work
                pipeline.report()

    def _blocks(self, lines: Iterator[Example], earlier: Sequence[str], bar: "tqdm[NoReturn]") -> Iterator[list[str]]:
        if earlier:
            log.info("Going on after the %s line(s) of a run that was stopped.", f"{len(earlier):,}")
            yield [self._taken_over(line, text) for text, line in zip(earlier, lines, strict=False)]
        size = 1 if self._is_typed else self._options.first_window
        while window := list(islice(lines, size)):
            if self._target is not None and self._pipeline.reader.hears:
                check_output(self._target, (line.audio_path for line in window))
            results: dict[int, Sequence[Translation]] = {}
            try:
                results.update(self._pipeline(window, bar.update))
            finally:  # after a stop, the lines up to the first that is not final
                bar.clear()  # standard output may be the same terminal
                if places := list(takewhile(results.__contains__, count())):
                    yield [self._rendered(window[place], results[place]) for place in places]
            if self._is_typed:
                self._pipeline.report()
            else:
                size = min(self._options.buffer_size, 2 * size)  # larger windows have less padding

    def _rendered(self, line: Example, nbest: Sequence[Translation]) -> str:
        self._keep(line.id, nbest)
        if self._options.format == "jsonl":
            return as_json(line, nbest)
        flaws = [] if self._options.keep_incomplete else flaws_of(nbest[0])
        return self._checked(line, "" if flaws else as_text(nbest), flaws)

    def _taken_over(self, line: Example, text: str) -> str:
        first = json.loads(text)["nbest"][0] if self._options.format == "jsonl" else {}
        translation = Translation(first.get("text", text), first.get("finished", True))
        self._pipeline.count(line, translation)
        self._keep(line.id, [translation])
        return self._checked(line, text)

    def _checked(self, line: Example, text: str, flaws: Sequence[str] = ()) -> str:
        if line.source and not (text.strip() or self._options.keep_incomplete):
            self.left_out.append(f"{line.origin}: {'; '.join(flaws) or 'the translation is empty'}")
        return text


def as_text(translations: Sequence[Translation]) -> str:
    return " ".join(translations[0].text.splitlines())


def as_json(line: Example, translations: Sequence[Translation]) -> str:
    nbest = [{name: value for name, value in vars(output).items() if value is not None} for output in translations]
    record = {"id": line.id, "source": line.source, "translation": as_text(translations), "nbest": nbest}
    flaws = flaws_of(translations[0])
    return json_line(record | ({"incomplete": flaws} if flaws else {})).rstrip("\n")


class PartialLines:
    """The lines that a job has finished for `path`. They wait in NAME.JOB.partial, for the same job to go on."""

    def __init__(self, path: Path, job: str) -> None:
        self._path, self._target = path, behind_links(path)
        self._stem = f"{short_name(self._target)}.{job}"
        self._earlier = list(self._target.parent.glob(f"{glob.escape(self._stem)}*.partial"))
        kept = max((partial.read_bytes() for partial in self._earlier), key=len, default=b"")
        self.lines = kept[: kept.rfind(b"\n") + 1].decode().split("\n")[:-1]

    def write(self, blocks: Iterable[list[str]]) -> None:
        """The blocks begin with `lines`. They stay in the partial file until the whole output is written."""
        with writing(self._path):
            places = (place_beside(self._target, f"{self._stem}{f'.{n}' * (n > 1)}.partial") for n in count(1))
            partial = next(place for place in places if not os.path.lexists(place))
            create_like(partial, self._target)
        with exit_on_signals(), partial.open("wb") as file:
            try:
                for block in blocks:
                    with writing(self._path):
                        file.write(encoded(block))
                        file.flush()
                    while self._earlier:
                        self._earlier.pop().unlink(missing_ok=True)
                write_bytes([partial.read_bytes()], self._path)
            except BaseException as error:
                with suppress(OSError):
                    file.close()
                if not (lines := _keep_whole_lines(partial)):
                    raise
                where = (
                    f"The first {lines:,} line(s) are in {partial}, and {self._path} is left as it was. "
                    "The same command goes on from there, if its files have not changed."
                )
                if isinstance(error, InputError):
                    raise InputError(f"{str(error).rstrip('.')}. {where}") from error
                log.warning("Stopped before the end. %s", where)
                raise
        partial.unlink(missing_ok=True)


def _keep_whole_lines(partial: Path) -> int:
    """Cuts off a line that was half written, and counts the others. Without any, the file is removed."""
    lines = 0
    with suppress(OSError):
        data = partial.read_bytes()
        if lines := data.count(b"\n"):
            os.truncate(partial, data.rfind(b"\n") + 1)
        else:
            partial.unlink()
    return lines
